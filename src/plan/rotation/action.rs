//! What a plan asks for, and the writes that this becomes once keys are made.

use crate::{
    clock::Unix,
    model::snapshot::{Ca, CaList, ManagedObject},
    pki::{Cert, Pair, PkiError, Profile},
    settings::TargetId,
};

/// One conditional write, with the reason for it.
#[derive(Clone, Debug)]
pub struct Action {
    pub change: Change,
    pub required_reads: RequiredReads,
    pub reason: String,
    pub milestone: Option<Milestone>,
}

/// What an action changes. The first two variants need a key, which is made just before the write.
#[derive(Clone, Debug)]
pub enum Change {
    /// Stores `list` with a new CA as its `next`.
    NewCa {
        list: CaList,
        profile: Profile,
        /// The Secret's pair, whose key the profile may keep.
        present: Option<Pair>,
    },
    /// Writes a new leaf that `issuer` signs, with `cas` as its `ca.crt`.
    Issue {
        profile: Profile,
        /// The Secret's pair, whose key the profile may keep.
        present: Option<Pair>,
        issuer: Pair,
        cas: Vec<Cert>,
    },
    /// A write that needs no new key.
    Write(Write),
}

/// A change that needs no new key.
#[derive(Clone, Debug)]
pub enum Write {
    /// `answers_request` marks the pending `rotate --ca` done.
    CaList { list: CaList, answers_request: bool },
    /// A new leaf, which also marks a pending `rotate` done.
    Leaf { pair: Pair, cas: Vec<Cert> },
    /// The serving Secret's CA list alone.
    Publish(Vec<Cert>),
    /// The Secret's own pair, under the keys that lack it.
    Copy { pair: Pair, cas: Vec<Cert> },
    /// Marks this leaf as ours.
    Adopt(Cert),
    /// New bundles by entry index. An insecure entry stops being so.
    Bundles {
        target: TargetId,
        entries: Vec<(usize, Vec<Cert>)>,
    },
}

/// What must be confirmed by live reads before a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequiredReads {
    /// It only adds trust, so the write's own condition is enough.
    None,
    /// The serving Secret alone, for a replica that does not follow the CA Secret.
    ServingSecret,
    Secrets,
    /// A renewal: the Secrets, and the Pods for the names that they need.
    Pods,
    /// A switch or a removal: the Secrets, the targets and the Pods.
    Everything,
}

/// A write that users are told about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    Issued,
    Renewed,
    CaRotationStarted,
    BundleRepaired,
}

impl Action {
    pub fn new(change: impl Into<Change>, proof: RequiredReads, reason: impl Into<String>) -> Self {
        Self {
            change: change.into(),
            required_reads: proof,
            reason: reason.into(),
            milestone: None,
        }
    }

    /// A write of the CA list that leaves a pending request pending.
    pub fn store(list: CaList, proof: RequiredReads, reason: impl Into<String>) -> Self {
        Self::new(
            Write::CaList {
                list,
                answers_request: false,
            },
            proof,
            reason,
        )
    }

    pub fn marking(self, milestone: Milestone) -> Self {
        Self {
            milestone: Some(milestone),
            ..self
        }
    }

    pub fn object(&self) -> ManagedObject {
        match &self.change {
            Change::NewCa { .. } | Change::Write(Write::CaList { .. }) => ManagedObject::CaSecret,
            Change::Write(Write::Bundles { target, .. }) => ManagedObject::Target(target.clone()),
            _ => ManagedObject::ServingSecret,
        }
    }
}

impl Change {
    /// Generates the key and issues the certificate. With RSA this takes seconds.
    pub fn into_write(self, now: Unix) -> Result<Write, PkiError> {
        match self {
            Self::NewCa {
                mut list,
                profile,
                present,
            } => {
                let ca = profile.issue(present.as_ref(), None, now)?;
                list.next = Some(Ca {
                    cert: ca.cert().clone(),
                    key: Some(ca.key().clone()),
                });
                Ok(Write::CaList {
                    list,
                    answers_request: true,
                })
            }
            Self::Issue {
                profile,
                present,
                issuer,
                cas,
            } => {
                let pair = profile.issue(present.as_ref(), Some(&issuer), now)?;
                Ok(Write::Leaf { pair, cas })
            }
            Self::Write(write) => Ok(write),
        }
    }
}

impl From<Write> for Change {
    fn from(write: Write) -> Self {
        Self::Write(write)
    }
}
