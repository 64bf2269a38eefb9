//! The writes that a plan asks for, before and after their keys are generated.

use crate::{
    clock::Unix,
    model::snapshot::{Ca, CaList, ManagedObject},
    pki::{Cert, Key, Pair, PkiError, Profile},
    settings::TargetId,
};

/// One conditional write, with the reason for it.
#[derive(Clone, Debug)]
pub struct Action {
    pub change: Change,
    pub required_reads: RequiredReads,
    /// Why the write is made. The log says "<what was done>: <reason>".
    pub reason: String,
    pub milestone: Option<Milestone>,
}

/// What an action changes. Keys are generated just before the write, so that planning stays cheap.
#[derive(Clone, Debug)]
pub enum Change {
    /// Stores `list` with a new CA as its `next`.
    NewCa {
        list: CaList,
        profile: Profile,
        /// The Secret's key, which the profile may keep.
        present: Option<Key>,
    },
    /// Writes a new leaf that `issuer` signs, with `cas` as its `ca.crt`.
    Issue {
        profile: Profile,
        /// The Secret's key, which the profile may keep.
        present: Option<Key>,
        issuer: Pair,
        cas: Vec<Cert>,
    },
    /// A write that needs no new key.
    Write(Write),
}

/// A change that needs no new key.
#[derive(Clone, Debug)]
pub enum Write {
    /// Stores the list in the CA Secret. `answers_request` also clears a pending `rotate --ca`.
    CaList { list: CaList, answers_request: bool },
    /// Stores a new leaf with `cas` as its `ca.crt`, and clears a pending `rotate`.
    Leaf { pair: Pair, cas: Vec<Cert> },
    /// Changes the serving Secret's `ca.crt`, and leaves its pair.
    Publish(Vec<Cert>),
    /// Copies the Secret's own pair to the key names that lack it.
    Copy { pair: Pair, cas: Vec<Cert> },
    /// Marks this foreign leaf as ours.
    Adopt(Cert),
    /// Sets bundles by entry index, and turns off `insecureSkipTLSVerify` on those entries.
    Bundles {
        target: TargetId,
        entries: Vec<(usize, Vec<Cert>)>,
    },
}

/// "Confirm before writing": what must be read live before a write.
///
/// The order matters, because each variant includes the reads of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequiredReads {
    /// The write only adds trust, so its own `resourceVersion` condition is enough.
    None,
    /// The serving Secret alone, for a replica that does not watch the CA Secret.
    ServingSecret,
    /// The serving Secret and the CA Secret.
    Secrets,
    /// A renewal: the Secrets, and the Pods for the names that they need.
    Pods,
    /// A switch or a removal: the Secrets, the targets and the Pods.
    Everything,
}

/// A write that users are told about in an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// A leaf was written to a Secret that had no usable pair.
    Issued,
    /// A leaf replaced another.
    Renewed,
    CaRotationStarted,
    /// A CA that someone removed from a bundle was put back.
    BundleRepaired,
}

impl Action {
    /// An action with no milestone.
    pub fn new(
        change: impl Into<Change>,
        required_reads: RequiredReads,
        reason: impl Into<String>,
    ) -> Self {
        Self {
            change: change.into(),
            required_reads,
            reason: reason.into(),
            milestone: None,
        }
    }

    /// A write of the CA list that leaves a pending request pending.
    pub fn store(list: CaList, required_reads: RequiredReads, reason: impl Into<String>) -> Self {
        let write = Write::CaList {
            list,
            answers_request: false,
        };
        Self::new(write, required_reads, reason)
    }

    /// The same action, announced as `milestone`.
    pub fn marking(self, milestone: Milestone) -> Self {
        Self {
            milestone: Some(milestone),
            ..self
        }
    }

    /// The object that the action writes.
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
                list.next = Some(Ca::with_key(&ca));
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
