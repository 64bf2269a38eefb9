//! The kinds of object that certkeel asks for, and their URLs.

use k8s_openapi::{
    Resource,
    api::{admissionregistration::v1 as admission, apps::v1 as apps, authorization::v1 as auth, coordination, core},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};

use crate::settings::TargetKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl Kind {
    pub const SECRET: Self = Self::of::<core::v1::Secret>(true);
    pub const SERVICE: Self = Self::of::<core::v1::Service>(true);
    pub const POD: Self = Self::of::<core::v1::Pod>(true);
    pub const EVENT: Self = Self::of::<core::v1::Event>(true);
    pub const LEASE: Self = Self::of::<coordination::v1::Lease>(true);
    pub const RULES_REVIEW: Self = Self::of::<auth::SelfSubjectRulesReview>(false);
    pub const OWN_ACCESS_REVIEW: Self = Self::of::<auth::SelfSubjectAccessReview>(false);
    pub const ACCESS_REVIEW: Self = Self::of::<auth::SubjectAccessReview>(false);
    pub const WORKLOADS: [Self; 3] =
        [Self::of::<apps::Deployment>(true), Self::of::<apps::StatefulSet>(true), Self::of::<apps::DaemonSet>(true)];

    pub const fn of<K: Resource>(namespaced: bool) -> Self {
        Self { name: K::KIND, group: K::GROUP, api_version: K::API_VERSION, plural: K::URL_PATH_SEGMENT, namespaced }
    }

    pub fn path(self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = if self.namespaced { format!("/namespaces/{}", escape(namespace)) } else { String::new() };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }
}

impl From<TargetKind> for Kind {
    fn from(kind: TargetKind) -> Self {
        match kind {
            TargetKind::Validating => Self::of::<admission::ValidatingWebhookConfiguration>(false),
            TargetKind::Mutating => Self::of::<admission::MutatingWebhookConfiguration>(false),
            TargetKind::Crd => Self::of::<CustomResourceDefinition>(false),
            TargetKind::ApiService => Self::of::<APIService>(false),
        }
    }
}

/// Makes text safe as one path segment or query value.
pub(super) fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
