//! How a webhook gets its certificate in the input. This is the result of the `find` phase.

use serde_json::Value;

use super::{programs::Program, webhook::WebhookService};
use crate::{
    error::Error,
    model::json::{Json, pod, tls_files::Mount},
    settings::Flags,
};

/// A webhook with its Secret and its issuer, before any change.
pub struct CurrentSetup {
    pub webhook: WebhookService,
    pub program: Option<&'static Program>,
    /// The flags of the sidecar that an earlier run of `inject` has added.
    pub sidecar_flags: Option<Flags>,
    /// The serving Secret, if there is one.
    pub secret: Option<String>,
    /// Where the webhook's container mounts that Secret.
    pub mount: Option<Mount>,
    pub issuer: CurrentIssuer,
    /// Whether only names suggest that the Secret is this webhook's.
    pub is_secret_guessed: bool,
    /// Whether another webhook, in other Pods, serves the same Secret.
    pub shares_secret_with_other_pods: bool,
    /// Whether `--inject-only` was given, in this run or in an earlier one.
    pub keeps_issuer: bool,
}

/// What fills the serving Secret in the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CurrentIssuer {
    /// The manifests have been converted before.
    Certkeel,
    /// cert-manager, through the Certificate at this index.
    CertManager(usize),
    /// cert-manager, through a Certificate or a Secret that is not in the input.
    CertManagerOutside(CaInjection),
    /// The Jobs of kube-webhook-certgen.
    Certgen,
    /// OpenShift's service CA.
    OpenShift,
    /// The manifests hold the pair and the bundles, as Helm's `genCA` makes them.
    Shipped,
    /// Nothing that the manifests show. The program may have a rotator of its own.
    Unknown,
}

/// The annotation with which a target asks cert-manager's CA injector for a bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaInjection {
    pub annotation: &'static str,
    /// The `namespace/name` of a Certificate or a Secret.
    pub reference: String,
}

impl CurrentSetup {
    /// Whether the program is known to use the Secret in its other components too.
    pub fn program_shares_secret(&self) -> bool {
        self.program
            .is_some_and(|program| program.shares_its_secret)
    }
}

impl CurrentIssuer {
    /// Whether it goes on writing its Secret for as long as the cluster has its objects.
    pub fn keeps_writing(&self) -> bool {
        matches!(
            self,
            Self::CertManager(_) | Self::CertManagerOutside(_) | Self::OpenShift
        )
    }
}

/// Returns the flags of the sidecar in a Pod spec. It fails if the Pod runs certkeel as a library.
pub fn existing_sidecar_flags(pod_spec: &Value, service: &str) -> Result<Option<Flags>, Error> {
    if pod_runs_library(pod_spec, service) {
        return Err(Error::Local(format!(
            "the Pods of Service {service} run certkeel as a library, and need no sidecar"
        )));
    }
    let mut init_containers = pod_spec["initContainers"].items().iter();
    Ok(init_containers.find_map(|container| pod::certkeel_flags(container, service)))
}

fn pod_runs_library(pod_spec: &Value, service: &str) -> bool {
    let mut containers = pod_spec["containers"].items().iter();
    containers.any(|container| pod::certkeel_flags(container, service).is_some())
}
