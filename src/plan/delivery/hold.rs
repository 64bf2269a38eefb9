//! Why a replica does not take a certificate into use yet.

use std::{fmt, path::PathBuf};

use crate::{clock::rfc3339, pki::Cert, settings::TargetId};

/// What a replica waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The object with this kind and name has not been read.
    FirstRead(String),
    /// The Secret with this name holds no pair.
    EmptySecret(String),
    /// The Secret's pair has not reached the mounted directory.
    Kubelet { secret: String, directory: PathBuf },
    /// The leaf has expired.
    Expired(Cert),
    /// The leaf lacks what the text names.
    Unmet(Cert, String),
    /// The leaf's validity has not begun.
    NotYetValid(Cert),
    /// The target has no CA for the leaf, or API servers may not have seen that CA yet.
    Trust { target: TargetId, leaf: Cert },
    /// Direct delivery cannot write the files.
    Unwritable { directory: PathBuf, error: String },
}

/// The text follows the words "waiting for".
impl fmt::Display for Hold {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FirstRead(object) => write!(out, "a first read of {object}"),
            Self::EmptySecret(secret) => write!(out, "a certificate in Secret {secret}"),
            Self::Kubelet { secret, directory } => {
                let directory = directory.display();
                write!(out, "the kubelet to put Secret {secret} into {directory}")
            }
            Self::Expired(leaf) => {
                let end = rfc3339(leaf.not_after);
                write!(out, "a new certificate, since leaf {leaf} expired at {end}")
            }
            Self::Unmet(leaf, lack) => {
                write!(out, "a new certificate, since leaf {leaf} lacks {lack}")
            }
            Self::NotYetValid(leaf) => {
                let start = rfc3339(leaf.not_before);
                write!(out, "leaf {leaf} to become valid at {start}")
            }
            Self::Trust { target, leaf } => write!(out, "{target} to trust leaf {leaf}"),
            Self::Unwritable { directory, error } => {
                let directory = directory.display();
                write!(
                    out,
                    "{directory} to be writable ({error}): mount an emptyDir there"
                )
            }
        }
    }
}
