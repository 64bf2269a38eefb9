//! The objects that have a `caBundle`.

use super::{Repeated, flags};

/// An object with `caBundle` fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetId {
    pub kind: TargetKind,
    pub name: String,
}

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

    pub fn named(self, name: impl Into<String>) -> TargetId {
        TargetId {
            kind: self,
            name: name.into(),
        }
    }

    pub fn flag(self) -> Repeated<String> {
        match self {
            Self::Validating => flags::VALIDATING,
            Self::Mutating => flags::MUTATING,
            Self::Crd => flags::CRD,
            Self::ApiService => flags::API_SERVICE,
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Validating => "ValidatingWebhookConfiguration",
            Self::Mutating => "MutatingWebhookConfiguration",
            Self::Crd => "CustomResourceDefinition",
            Self::ApiService => "APIService",
        }
    }
}

impl std::fmt::Display for TargetId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "{} {}",
            self.kind.kind(),
            crate::text::sanitize(&self.name)
        )
    }
}
