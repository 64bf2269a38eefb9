//! Who in the cluster could renew a Certificate: certkeel's controllers, and cert-manager.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    clock::{Unix, rfc3339, seconds},
    model::lease::Lease,
    plan::certificates::scope::CertificateScope,
    settings::{Runner, flags},
    text::{list_first_few, sanitize},
};

/// The seconds by which the renewal of a Lease may be late.
const GRACE_SECONDS: i64 = 5;

#[derive(Default)]
pub struct Renewers {
    /// `None` if Leases may not be listed.
    pub controllers: Option<Vec<ControllerState>>,
    /// Why a controller leaves all Certificates alone, if it would. The text completes "since".
    pub why_stand_back: Option<String>,
    /// The namespaces in which a Lease of cert-manager's is held, each with text that says so.
    pub cert_manager_leases: BTreeMap<String, String>,
}

/// One installation of the controller, as its Lease shows it. The JSON form is an item of
/// `controllers` in `status -A -o json`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ControllerState {
    pub namespace: String,
    pub running: bool,
    /// The namespaces that it serves. An empty list means all.
    pub namespaces: Vec<String>,
    /// Whether it has `--certificates`. Release `3704765` publishes neither this nor `namespaces`.
    pub certificates: Option<bool>,
    /// Its state in words.
    pub state: String,
    #[serde(skip)]
    pub resource_namespace: String,
}

impl Renewers {
    /// Why a controller leaves the Certificates of `namespace` alone, if it would.
    pub fn why_stand_back_in(&self, namespace: &str) -> Option<&String> {
        self.why_stand_back
            .as_ref()
            .or(self.cert_manager_leases.get(namespace))
    }

    /// Whether cert-manager seems to run. Another user's Lease is no evidence for `namespace`.
    pub fn is_cert_manager_running_for(&self, namespace: &str) -> bool {
        self.why_stand_back_in(namespace).is_some() && !self.cert_manager_leases.is_empty()
    }

    /// The controller that serves the Certificates of `namespace`. One that runs comes first. One
    /// that does not say counts only for a Secret that `is_certified`, which a controller has kept.
    pub fn controller_for_certificates(
        &self,
        namespace: &str,
        is_certified: bool,
    ) -> Option<&ControllerState> {
        let controllers = self.controllers.iter().flatten();
        controllers
            .filter(|controller| {
                controller.certificates.unwrap_or(is_certified) && controller.serves(namespace)
            })
            .max_by_key(|controller| (controller.running, controller.certificates))
    }
}

impl ControllerState {
    pub fn from_lease(lease: &Lease, why_stand_back: Option<&str>, now: Unix) -> Self {
        let published = lease.flags().unwrap_or_default();
        let certificates = published.text(flags::CERTIFICATES.name);
        let resource_namespace = flags::CLUSTER_RESOURCE_NAMESPACE.read(&published);
        let namespaces = flags::NAMESPACES.read(&published).unwrap_or_default();
        let mut controller = Self {
            namespace: lease.metadata.namespace.clone(),
            running: is_renewed(lease, now) && !is_given_up(lease, now),
            namespaces: namespaces.iter().map(|name| sanitize(name)).collect(),
            certificates: certificates.map(|text| text == "true"),
            state: String::new(),
            resource_namespace: resource_namespace.unwrap_or_default(),
        };
        controller.state = sanitize(&controller.describe(lease, why_stand_back));
        controller
    }

    /// Which Certificates it serves. The defaults that it does not publish are the usual ones.
    pub fn certificate_scope(&self) -> CertificateScope {
        let mut scope = CertificateScope::whole_cluster(&self.resource_namespace);
        scope.namespaces.clone_from(&self.namespaces);
        scope.defaults.runner = Runner::Controller(self.namespace.clone());
        scope
    }

    fn serves(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|served| served == namespace)
    }

    fn describe(&self, lease: &Lease, why_stand_back: Option<&str>) -> String {
        if !self.running {
            let renewed = rfc3339(lease.renewed().unwrap_or(0));
            return format!("not running since {renewed}");
        }
        let Some(has_certificates) = self.certificates else {
            return "running an earlier release, which does not say what it serves".into();
        };
        let scope = if self.namespaces.is_empty() {
            "all namespaces".to_owned()
        } else {
            format!("namespace {}", list_first_few(&self.namespaces))
        };
        match why_stand_back {
            _ if !has_certificates => format!("serving labelled Services in {scope}"),
            None => format!("serving labelled Services and Certificates in {scope}"),
            Some(reason) => format!(
                "serving labelled Services in {scope}, and standing back from Certificates, since {reason}"
            ),
        }
    }
}

/// Another replica takes a released Lease at once.
fn is_given_up(lease: &Lease, now: Unix) -> bool {
    lease.holder().is_none()
        && lease
            .renewed()
            .is_none_or(|released| now - released > GRACE_SECONDS)
}

/// One look cannot time a Lease, so this goes by its timestamp. A Lease that has just been released
/// counts too, since the next holder needs a moment to take it.
pub fn is_renewed(lease: &Lease, now: Unix) -> bool {
    let is_recent = |renewed: Unix| now - renewed <= seconds(lease.duration()) + GRACE_SECONDS;
    lease.renewed().is_some_and(is_recent)
}
