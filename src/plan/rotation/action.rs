//! What a plan asks for, and the writes that this becomes once keys are made.

use crate::{
    clock::Unix,
    model::snapshot::{Ca, CaList, ManagedObject},
    pki,
    pki::{Cert, LeafSpec, Pair, PkiError},
    settings::{TargetId, WebhookSpec},
};

/// One conditional write, with the reason for it.
#[derive(Clone, Debug)]
pub struct Action {
    pub change: Change,
    pub required_reads: RequiredReads,
    pub reason: String,
    pub milestone: Option<Milestone>,
}

#[derive(Clone, Debug)]
pub enum Change {
    /// Stores the list, with a new CA as its `next`.
    NewCa(CaList),
    Issue {
        spec: LeafSpec,
        issuer: Pair,
        cas: Vec<Cert>,
    },
    /// The same two for a Certificate, which may keep the `present` key.
    NewRoot {
        list: CaList,
        present: Option<Pair>,
    },
    Certify {
        present: Option<Pair>,
        issuer: Pair,
        cas: Vec<Cert>,
    },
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
            Change::NewCa(_) | Change::NewRoot { .. } | Change::Write(Write::CaList { .. }) => {
                ManagedObject::CaSecret
            }
            Change::Write(Write::Bundles { target, .. }) => ManagedObject::Target(target.clone()),
            _ => ManagedObject::ServingSecret,
        }
    }
}

impl Change {
    /// Makes the keys. With RSA this takes seconds.
    pub fn into_write(self, webhook: &WebhookSpec, now: Unix) -> Result<Write, PkiError> {
        let with_next = |list, ca: Pair| {
            let next = Some(Ca {
                cert: ca.cert().clone(),
                key: Some(ca.key().clone()),
            });
            Write::CaList {
                list: CaList { next, ..list },
                answers_request: true,
            }
        };
        let certify = |present: Option<Pair>, ca: Option<Pair>| match &webhook.certificate {
            Some(certificate) => certificate
                .profile
                .issue(present.as_ref(), ca.as_ref(), now),
            None => Err(PkiError::CannotIssue("no Certificate asks for it".into())),
        };
        Ok(match self {
            Self::NewCa(list) => with_next(
                list,
                pki::new_ca(webhook.key_type, webhook.ca_lifetime, now)?,
            ),
            Self::NewRoot { list, present } => with_next(list, certify(present, None)?),
            Self::Certify {
                present,
                issuer,
                cas,
            } => Write::Leaf {
                pair: certify(present, Some(issuer))?,
                cas,
            },
            Self::Issue { spec, issuer, cas } => Write::Leaf {
                pair: pki::new_leaf(&spec, &issuer, now)?,
                cas,
            },
            Self::Write(write) => write,
        })
    }
}

impl From<Write> for Change {
    fn from(write: Write) -> Self {
        Self::Write(write)
    }
}
