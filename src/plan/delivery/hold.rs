//! Why a replica does not take a certificate into use yet.

use std::{fmt, path::PathBuf};

use crate::{clock::rfc3339, pki::Cert, settings::TargetId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The object that has not been read.
    FirstRead(String),
    EmptySecret(String),
    Kubelet {
        secret: String,
        directory: PathBuf,
    },
    Expired(Cert),
    /// The leaf, and what it lacks.
    Unmet(Cert, String),
    NotYetValid(Cert),
    Trust {
        target: TargetId,
        leaf: Cert,
    },
    Unwritable {
        directory: PathBuf,
        error: String,
    },
}

/// What is awaited, to follow "waiting for".
impl fmt::Display for Hold {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FirstRead(object) => write!(out, "a first read of {object}"),
            Self::EmptySecret(secret) => write!(out, "a certificate in Secret {secret}"),
            Self::Kubelet { secret, directory } => {
                write!(
                    out,
                    "the kubelet to put Secret {secret} into {}",
                    directory.display()
                )
            }
            Self::Expired(leaf) => {
                write!(
                    out,
                    "a new certificate, since leaf {leaf} expired at {}",
                    rfc3339(leaf.not_after)
                )
            }
            Self::Unmet(leaf, lack) => {
                write!(out, "a new certificate, since leaf {leaf} lacks {lack}")
            }
            Self::NotYetValid(leaf) => write!(
                out,
                "leaf {leaf} to become valid at {}",
                rfc3339(leaf.not_before)
            ),
            Self::Trust { target, leaf } => write!(out, "{target} to trust leaf {leaf}"),
            Self::Unwritable { directory, error } => {
                write!(
                    out,
                    "{} to be writable ({error}): mount an emptyDir there",
                    directory.display()
                )
            }
        }
    }
}
