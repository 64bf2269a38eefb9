//! Names the targets, which are the objects that have a `caBundle`.

use std::fmt;

use super::{flag::Repeated, flags};
use crate::text::sanitize;

/// Identifies a target. All targets are cluster-scoped, so there is no namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetId {
    pub kind: TargetKind,
    pub name: String,
}

/// The four kinds of object that have a `caBundle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetKind {
    Validating,
    Mutating,
    Crd,
    ApiService,
}

impl TargetKind {
    pub const ALL: [Self; 4] = [
        Self::Validating,
        Self::Mutating,
        Self::Crd,
        Self::ApiService,
    ];

    /// The target of this kind that has this name.
    pub fn named(self, name: impl Into<String>) -> TargetId {
        TargetId {
            kind: self,
            name: name.into(),
        }
    }

    /// The flag that lists the targets of this kind.
    pub fn flag(self) -> Repeated<String> {
        match self {
            Self::Validating => flags::VALIDATING,
            Self::Mutating => flags::MUTATING,
            Self::Crd => flags::CRD,
            Self::ApiService => flags::API_SERVICE,
        }
    }

    /// The `kind` as the Kubernetes API spells it.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Validating => "ValidatingWebhookConfiguration",
            Self::Mutating => "MutatingWebhookConfiguration",
            Self::Crd => "CustomResourceDefinition",
            Self::ApiService => "APIService",
        }
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind.kind(), sanitize(&self.name))
    }
}
