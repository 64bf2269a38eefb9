//! What a webhook waits for, and the stage that follows from it.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{
    clock::{Unix, rfc3339},
    model::name::NamespacedName,
    pki::{Cert, PkiError},
    settings::TargetId,
    text::list_first_few,
};

/// What the leader waits for. Its `Display` completes "waiting for ...".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// A Secret has not been read yet.
    FirstRead,
    /// A later release wrote a Secret in a format that this one does not know. The text says so.
    Upgrade(String),
    /// Another issuer must put a usable pair into `secret`. `flaw` is what is wrong with its data.
    OtherIssuer {
        secret: String,
        flaw: Option<PkiError>,
    },
    /// The Service is gone, and no Secret is created without it.
    Service,
    /// The next CA cannot sign.
    CaKey(Cert),
    /// There is no leaf, and no CA that could sign one.
    AnyCa,
    /// The write that puts the leaf's signer into the CA list.
    CaListRebuilt,
    /// The write that puts a new CA into the CA list.
    NewCaStored,
    /// These targets are not known to hold `ca`.
    Trust { ca: Cert, targets: Vec<TargetId> },
    /// The targets hold this CA, but not yet for `--settle`.
    ApiServers(Cert),
    /// A scheduled CA sits in a Certificate's `ca.crt` until this time, before it signs.
    Notice(Cert, Unix),
    /// This Certificate is under the same root, and lacks the CA in its `ca.crt`.
    Peer(Cert, NamespacedName),
    /// The Pods of the Certificates under the same root have not had time to read this CA.
    PeersToRead(Cert),
    /// The write of a new leaf.
    LeafWritten,
    /// The Pods of these names have not reported the new leaf.
    Reports(Vec<String>),
    /// This old CA is kept on purpose until this time.
    Linger(Cert, Unix),
    /// The writes that remove this old CA.
    Removal(Cert),
    /// No report shows that this old CA is unused, so it stays until it expires.
    Expiry(Cert),
}

/// Where the webhook is on the path that every rotation takes, as shown in `docs/rotation.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Nothing can be decided yet.
    Waiting,
    Steady,
    StoringCa,
    AddingTrust,
    Settling,
    Switching,
    Retiring,
}

impl Awaited {
    /// The stage that this wait belongs to.
    pub fn stage(&self) -> Stage {
        match self {
            Self::FirstRead
            | Self::Upgrade(_)
            | Self::OtherIssuer { .. }
            | Self::Service
            | Self::CaKey(_)
            | Self::AnyCa => Stage::Waiting,
            Self::CaListRebuilt | Self::NewCaStored => Stage::StoringCa,
            Self::Trust { .. } => Stage::AddingTrust,
            Self::ApiServers(_) | Self::Notice(..) | Self::Peer(..) | Self::PeersToRead(_) => {
                Stage::Settling
            }
            Self::LeafWritten => Stage::Switching,
            Self::Reports(_) | Self::Linger(..) | Self::Removal(_) | Self::Expiry(_) => {
                Stage::Retiring
            }
        }
    }

    /// Whether the new leaf is in place, and only the old CA's removal is still to come.
    pub fn is_only_cleanup(&self) -> bool {
        self.stage() == Stage::Retiring
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FirstRead => write!(out, "a first read of the Secrets"),
            Self::Upgrade(why) => write!(out, "{why}"),
            Self::OtherIssuer { secret, flaw: None } => {
                write!(out, "another issuer to fill Secret {secret}")
            }
            Self::OtherIssuer {
                secret,
                flaw: Some(flaw),
            } => {
                write!(out, "another issuer to fill Secret {secret} ({flaw})")
            }
            Self::Service => write!(out, "the Service to exist again"),
            Self::CaKey(ca) => write!(out, "the key of CA {ca}"),
            Self::AnyCa => write!(out, "a CA that can sign"),
            Self::CaListRebuilt => write!(out, "the CA Secret to be written"),
            Self::NewCaStored => write!(out, "the new CA to be stored"),
            Self::Trust { ca, targets } => {
                write!(out, "CA {ca} to be in {}", list_first_few(targets))
            }
            Self::ApiServers(ca) => write!(out, "API servers to pick up CA {ca}"),
            Self::Notice(ca, end) => write!(out, "{}, when CA {ca} begins to sign", rfc3339(*end)),
            Self::Peer(ca, peer) => write!(
                out,
                "Certificate {peer}, under the same root, to get CA {ca} in its ca.crt"
            ),
            Self::PeersToRead(ca) => write!(out, "Pods to read CA {ca} from their ca.crt"),
            Self::LeafWritten => write!(out, "the new leaf to be written"),
            Self::Reports(pods) => {
                write!(
                    out,
                    "the new leaf to be reported by Pod {}",
                    list_first_few(pods)
                )
            }
            Self::Linger(ca, end) => write!(out, "{}, when CA {ca} goes", rfc3339(*end)),
            Self::Removal(ca) => write!(out, "CA {ca} to leave every bundle"),
            Self::Expiry(ca) => write!(
                out,
                "CA {ca} to expire, since no Pod reports what it serves"
            ),
        }
    }
}

impl Stage {
    /// Part of `status -o json`, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "Waiting",
            Self::Steady => "Steady",
            Self::StoringCa => "StoringCa",
            Self::AddingTrust => "AddingTrust",
            Self::Settling => "Settling",
            Self::Switching => "Switching",
            Self::Retiring => "Retiring",
        }
    }
}

impl Serialize for Stage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
