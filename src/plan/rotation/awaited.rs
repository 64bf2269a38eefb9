//! What a webhook waits for, and the stage that follows from it.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{
    clock::{Unix, rfc3339},
    pki::{Cert, PkiError},
    settings::TargetId,
    text::list_first_few,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaited {
    FirstRead,
    /// A Secret has a later format, as the text explains.
    Upgrade(String),
    OtherIssuer {
        secret: String,
        flaw: Option<PkiError>,
    },
    /// The Service is gone, and no Secret is made without it.
    Service,
    CaKey(Cert),
    AnyCa,
    CaListRebuilt,
    NewCaStored,
    Trust {
        ca: Cert,
        targets: Vec<TargetId>,
    },
    ApiServers(Cert),
    /// A scheduled CA sits in a Certificate's `ca.crt` until this time.
    Notice(Cert, Unix),
    Peers(Cert),
    LeafWritten,
    /// The names of the Pods that have not reported the new leaf.
    Reports(Vec<String>),
    /// A scheduled rotation keeps the old CA until this time.
    Linger(Cert, Unix),
    Removal(Cert),
    Expiry(Cert),
}

/// Where the webhook is on the path that every rotation takes. It is for people; no step decides by it.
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
    pub fn stage(&self) -> Stage {
        match self {
            Self::FirstRead | Self::Upgrade(_) | Self::OtherIssuer { .. } | Self::Service => {
                Stage::Waiting
            }
            Self::CaKey(_) | Self::AnyCa => Stage::Waiting,
            Self::CaListRebuilt | Self::NewCaStored => Stage::StoringCa,
            Self::Trust { .. } => Stage::AddingTrust,
            Self::ApiServers(_) | Self::Notice(..) | Self::Peers(_) => Stage::Settling,
            Self::LeafWritten => Stage::Switching,
            Self::Reports(_) | Self::Linger(..) | Self::Removal(_) | Self::Expiry(_) => {
                Stage::Retiring
            }
        }
    }

    /// The new leaf is in place, and only the old CA's end is still to come.
    pub fn is_only_cleanup(&self) -> bool {
        matches!(
            self,
            Self::Reports(_) | Self::Linger(..) | Self::Removal(_) | Self::Expiry(_)
        )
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
            Self::Peers(ca) => write!(
                out,
                "every Certificate under the same root to get CA {ca} in its ca.crt"
            ),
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
