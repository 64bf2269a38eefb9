//! The kinds of object that certkeel reads and writes, and the URL paths of its requests.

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

/// A Kubernetes kind, with what is needed to build its URL paths and RBAC rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    /// Empty for the core group.
    pub group: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

/// Names one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectRef {
    pub kind: Kind,
    /// Ignored for a cluster-scoped kind.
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

/// Which objects of a kind a query selects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Selector {
    All,
    Name(String),
    /// A label selector, such as `app=webhook,tier=web`.
    Labels(String),
}

impl Kind {
    pub const SECRET: Self = Self::of::<core::v1::Secret>();
    pub const SERVICE: Self = Self::of::<core::v1::Service>();
    pub const POD: Self = Self::of::<core::v1::Pod>();
    pub const EVENT: Self = Self::of::<core::v1::Event>();
    pub const LEASE: Self = Self::of::<coordination::v1::Lease>();
    /// Asks for all of our own permissions in one namespace.
    pub const RULES_REVIEW: Self = Self::of::<auth::SelfSubjectRulesReview>().cluster_wide();
    /// Asks whether we have one permission.
    pub const OWN_ACCESS_REVIEW: Self = Self::of::<auth::SelfSubjectAccessReview>().cluster_wide();
    /// Asks whether another account has one permission.
    #[cfg(feature = "cli")]
    pub const ACCESS_REVIEW: Self = Self::of::<auth::SubjectAccessReview>().cluster_wide();
    /// The kinds that run a webhook's Pods, and that certkeel can restart.
    pub const WORKLOADS: [Self; 3] = [
        Self::of::<apps::Deployment>(),
        Self::of::<apps::StatefulSet>(),
        Self::of::<apps::DaemonSet>(),
    ];

    /// The kind of a `k8s_openapi` type. It is taken to be namespaced; see [`Kind::cluster_wide`].
    pub const fn of<K: Resource>() -> Self {
        Self {
            name: K::KIND,
            group: K::GROUP,
            api_version: K::API_VERSION,
            plural: K::URL_PATH_SEGMENT,
            namespaced: true,
        }
    }

    /// The same kind, with no namespace in its paths and with its RBAC rules in a ClusterRole.
    pub const fn cluster_wide(self) -> Self {
        Self {
            namespaced: false,
            ..self
        }
    }

    /// Names one object. `namespace` is ignored for a cluster-scoped kind.
    pub fn named(self, namespace: &str, name: &str) -> ObjectRef {
        ObjectRef {
            kind: self,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Selects all objects in `namespace`, or all objects of a cluster-scoped kind.
    pub fn within(self, namespace: &str) -> Query {
        Query {
            namespace: self.namespaced.then(|| namespace.to_owned()),
            ..self.everywhere()
        }
    }

    /// Selects all objects in the cluster.
    pub fn everywhere(self) -> Query {
        Query {
            kind: self,
            namespace: None,
            selector: Selector::All,
        }
    }

    /// The URL path of the collection, in one namespace or in the whole cluster.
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
    /// Selects only this object.
    pub fn query(&self) -> Query {
        Query {
            selector: Selector::Name(self.name.clone()),
            ..self.kind.within(&self.namespace)
        }
    }

    /// The URL path of the object.
    pub fn path(&self) -> String {
        let collection = self.kind.path(Some(&self.namespace));
        format!("{collection}/{}", escape(&self.name))
    }
}

impl Query {
    /// One query for each namespace, or one for the whole cluster if `namespaces` is empty.
    #[cfg(feature = "cli")]
    pub fn in_each(kind: Kind, namespaces: &[String]) -> Vec<Self> {
        if namespaces.is_empty() {
            return vec![kind.everywhere()];
        }
        namespaces
            .iter()
            .map(|namespace| kind.within(namespace))
            .collect()
    }

    /// Replaces the selector with a label selector.
    pub fn labelled(self, selector: String) -> Self {
        Self {
            selector: Selector::Labels(selector),
            ..self
        }
    }

    /// How many objects to list at once. Pages of CRDs are small, because one CRD can be a
    /// megabyte.
    pub fn page_size(&self) -> u32 {
        if self.kind == TargetKind::Crd.into() {
            4
        } else {
            100
        }
    }

    /// The URL path and query string of the first page.
    pub fn path(&self, page_size: u32) -> String {
        let selector = match &self.selector {
            Selector::All => String::new(),
            Selector::Name(name) => {
                let fields = format!("metadata.name={name}");
                format!("&fieldSelector={}", escape(&fields))
            }
            Selector::Labels(labels) => format!("&labelSelector={}", escape(labels)),
        };
        let collection = self.kind.path(self.namespace.as_deref());
        format!("{collection}?limit={page_size}{selector}")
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
