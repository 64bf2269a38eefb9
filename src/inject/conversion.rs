//! What is to be done for one webhook. This is the result of the `plan` phase.

use super::setup::CurrentSetup;
use crate::{
    error::Error,
    model::json::pod,
    settings::{Flags, WebhookSpec, flags},
};

/// The decisions that the `apply` phase carries out for one webhook.
pub struct ConversionPlan {
    pub setup: CurrentSetup,
    /// The serving Secret that certkeel will keep.
    pub secret: String,
    pub renaming: Renaming,
    pub cert_access: CertAccess,
    /// The flags of `certkeel run`, except those that depend on the Pod.
    pub flags: Flags,
    /// What those flags amount to.
    pub spec: WebhookSpec,
}

/// Which users of the old Secret are switched to the new one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renaming {
    Nobody,
    /// Only the webhook's workloads.
    OwnPods,
    /// Every object in the namespace.
    Everybody,
}

/// How the webhook's container will get at the certificate.
#[derive(Clone, PartialEq, Eq)]
pub enum CertAccess {
    /// It mounts the Secret already.
    Mounted,
    /// It gets a mount at this directory, where it already looks.
    AddMount(String),
    /// It gets a mount at this directory, and the flags that name the files.
    AddMountAndFlags(String),
    /// It reads the Secret from the API server.
    FromApi,
    /// It needs none, because the sidecar terminates TLS.
    Front,
}

impl ConversionPlan {
    /// The name of the webhook's main Service.
    pub fn service(&self) -> &str {
        self.spec.owner.name()
    }
}

/// Returns the spec that a sidecar with these flags runs with. Flags whose value only the kubelet
/// can fill in are left out.
pub fn spec_from_flags(run_flags: &Flags, namespace: &str) -> Result<WebhookSpec, Error> {
    let mut literal_flags = run_flags.clone();
    literal_flags.retain(|_, text| pod::is_literal(text));
    literal_flags.insert(flags::NAMESPACE.name, namespace);
    let spec = WebhookSpec::from_flags(&literal_flags)?;
    spec.check()?;
    Ok(spec)
}
