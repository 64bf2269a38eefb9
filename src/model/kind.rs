//! The kinds of object that certkeel asks for, and their URLs.

use k8s_openapi::{
    Resource,
    api::{
        admissionregistration::v1 as admission, apps::v1 as apps, authorization::v1 as auth,
        coordination, core,
    },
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

/// One object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectRef {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

/// What a list or a watch selects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    pub kind: Kind,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    pub selector: Selector,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Selector {
    All,
    Name(String),
    Labels(String),
}

impl Kind {
    pub const SECRET: Self = Self::of::<core::v1::Secret>();
    pub const SERVICE: Self = Self::of::<core::v1::Service>();
    pub const POD: Self = Self::of::<core::v1::Pod>();
    pub const EVENT: Self = Self::of::<core::v1::Event>();
    pub const LEASE: Self = Self::of::<coordination::v1::Lease>();
    pub const RULES_REVIEW: Self = Self::of::<auth::SelfSubjectRulesReview>().cluster_wide();
    pub const OWN_ACCESS_REVIEW: Self = Self::of::<auth::SelfSubjectAccessReview>().cluster_wide();
    pub const ACCESS_REVIEW: Self = Self::of::<auth::SubjectAccessReview>().cluster_wide();
    pub const WORKLOADS: [Self; 3] = [
        Self::of::<apps::Deployment>(),
        Self::of::<apps::StatefulSet>(),
        Self::of::<apps::DaemonSet>(),
    ];

    pub const fn of<K: Resource>() -> Self {
        Self {
            name: K::KIND,
            group: K::GROUP,
            api_version: K::API_VERSION,
            plural: K::URL_PATH_SEGMENT,
            namespaced: true,
        }
    }

    pub const fn cluster_wide(self) -> Self {
        Self {
            namespaced: false,
            ..self
        }
    }

    /// The namespace is ignored for a kind that has none.
    pub fn named(self, namespace: &str, name: &str) -> ObjectRef {
        ObjectRef {
            kind: self,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn within(self, namespace: &str) -> Query {
        Query {
            namespace: self.namespaced.then(|| namespace.to_owned()),
            ..self.everywhere()
        }
    }

    pub fn everywhere(self) -> Query {
        Query {
            kind: self,
            namespace: None,
            selector: Selector::All,
        }
    }

    pub fn path(self, namespace: Option<&str>) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = match namespace {
            Some(namespace) if self.namespaced => format!("/namespaces/{}", escape(namespace)),
            _ => String::new(),
        };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }
}

impl ObjectRef {
    pub fn query(&self) -> Query {
        Query {
            selector: Selector::Name(self.name.clone()),
            ..self.kind.within(&self.namespace)
        }
    }

    pub fn path(&self) -> String {
        format!(
            "{}/{}",
            self.kind.path(Some(&self.namespace)),
            escape(&self.name)
        )
    }
}

impl Query {
    /// With no `namespaces`, one for the whole cluster.
    pub fn in_each(kind: Kind, namespaces: &[String]) -> Vec<Self> {
        if namespaces.is_empty() {
            return vec![kind.everywhere()];
        }
        namespaces
            .iter()
            .map(|namespace| kind.within(namespace))
            .collect()
    }

    pub fn labelled(self, selector: String) -> Self {
        Self {
            selector: Selector::Labels(selector),
            ..self
        }
    }

    /// A CRD can be a megabyte.
    pub fn page_size(&self) -> u32 {
        if self.kind == TargetKind::Crd.into() {
            4
        } else {
            100
        }
    }

    /// The first page.
    pub fn path(&self) -> String {
        let selector = match &self.selector {
            Selector::All => String::new(),
            Selector::Name(name) => format!(
                "&fieldSelector={}",
                escape(&format!("metadata.name={name}"))
            ),
            Selector::Labels(labels) => format!("&labelSelector={}", escape(labels)),
        };
        format!(
            "{}?limit={}{selector}",
            self.kind.path(self.namespace.as_deref()),
            self.page_size()
        )
    }
}

impl From<TargetKind> for Kind {
    fn from(kind: TargetKind) -> Self {
        match kind {
            TargetKind::Validating => {
                Self::of::<admission::ValidatingWebhookConfiguration>().cluster_wide()
            }
            TargetKind::Mutating => {
                Self::of::<admission::MutatingWebhookConfiguration>().cluster_wide()
            }
            TargetKind::Crd => Self::of::<CustomResourceDefinition>().cluster_wide(),
            TargetKind::ApiService => Self::of::<APIService>().cluster_wide(),
        }
    }
}

/// Makes text safe as one path segment or query value.
pub fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
