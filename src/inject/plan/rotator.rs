//! Detects a certificate rotator that `inject` does not know, from what RBAC lets it write.

use serde_json::Value;

use crate::{
    inject::{
        config_file::ConfigFile,
        issuers::{cert_manager, certgen},
        manifests::{Manifests, is_job, kind_and_name},
        notes::Notes,
        permissions::{AppPermissions, UPDATE_VERBS},
        references,
        setup::{CurrentIssuer, CurrentSetup},
        webhook::WebhookService,
    },
    model::{json::pod, kind::Kind},
    settings::{TargetId, TargetKind},
};

const WRITE_VERBS: &[&str] = &["create", "update", "patch"];
const HOW_TO_SWITCH_OFF: &str = "Switch it off and pass --program plain, or name a known program with --program. If its chart can ask cert-manager instead, set that value";

/// Refuses, or warns of, each workload that seems to write the webhook's Secret or bundles.
pub fn check(manifests: &Manifests<'_>, setup: &CurrentSetup, notes: &mut Notes) {
    let webhook = &setup.webhook;
    // If the manifests already show who writes something, a permission to write it proves little.
    let is_switched_off = is_rotation_switched_off(manifests, webhook);
    let secret_is_explained = is_switched_off || setup.issuer != CurrentIssuer::Unknown;
    let bundles_are_explained = is_switched_off || has_known_injector(manifests, setup);
    // Rotators ship their Secret empty, since they may not create it.
    let ships_secret = setup
        .secret
        .as_ref()
        .is_some_and(|name| manifests.contains("Secret", &webhook.namespace, name));

    for (_, object) in manifests.in_namespace(&webhook.namespace) {
        let Some(signs) = RotatorSigns::of(manifests, object, setup) else {
            continue;
        };
        let name = kind_and_name(object);
        let makes_secret = !secret_is_explained && (signs.writes_secret || signs.names_secret);
        let may_write_bundles =
            signs.writes_bundles || (!secret_is_explained && signs.could_write_both);

        if is_job(object) && (signs.names_ca_bundle || makes_secret) {
            notes.refuse(format!(
                "{name} seems to make the certificate or its bundle, and may make others from the same CA. If not, or once you have taken it out, pass --program plain"
            ));
        } else if !secret_is_explained && signs.suggest_rotator(ships_secret, setup.mount.is_some())
        {
            notes.refuse(format!(
                "{name} seems to rotate the certificate itself, and would undo certkeel's writes. {HOW_TO_SWITCH_OFF}"
            ));
        } else if !bundles_are_explained && may_write_bundles {
            notes.warn(format!(
                "{name} may write the caBundle. If it does not, pass --program plain"
            ));
        }
    }
}

/// The signs that one workload manages the webhook's certificate.
struct RotatorSigns {
    /// A rule that names the resource lets it update a target.
    writes_bundles: bool,
    /// A rule that names the resource lets it write the Secret.
    writes_secret: bool,
    /// Any rules, such as cluster-admin's wildcards, let it write the Secret and a target.
    could_write_both: bool,
    /// One of its containers refers to the Secret.
    names_secret: bool,
    /// One of its command lines contains "caBundle".
    names_ca_bundle: bool,
}

impl RotatorSigns {
    /// Returns `None` for an object that cannot be an unknown rotator.
    fn of(manifests: &Manifests<'_>, object: &Value, setup: &CurrentSetup) -> Option<Self> {
        let template = pod::template(object)?;
        if certgen::is_certgen_job(object) || is_helm_test_or_delete_hook(object) {
            return None;
        }
        let webhook = &setup.webhook;
        let secret = setup.secret.as_deref().unwrap_or_default();

        let account = pod::account_of(template);
        let permissions = AppPermissions::of(manifests, &webhook.namespace, &[account]);
        let targets = telling_targets(webhook);
        let writes_bundles = targets
            .iter()
            .any(|id| permissions.allow_explicitly(id.kind.into(), UPDATE_VERBS, &id.name));
        let could_write_bundles = targets
            .iter()
            .any(|id| permissions.allow(id.kind.into(), UPDATE_VERBS, &id.name));
        let could_write_secret = permissions.allow(Kind::SECRET, WRITE_VERBS, secret);

        let containers = || pod::containers(&template["spec"]);
        let mentions = |text: &str| {
            containers()
                .flat_map(pod::words)
                .any(|word| word.contains(text))
        };
        let is_in_script = is_job(object) && !secret.is_empty() && mentions(secret);
        let is_referred_to =
            containers().any(|container| references::names_secret(container, secret));
        Some(Self {
            writes_bundles,
            writes_secret: permissions.allow_explicitly(Kind::SECRET, WRITE_VERBS, secret),
            could_write_both: could_write_secret && could_write_bundles,
            names_secret: is_in_script || is_referred_to,
            names_ca_bundle: mentions("caBundle"),
        })
    }

    fn suggest_rotator(&self, ships_secret: bool, mounts_secret: bool) -> bool {
        (self.writes_bundles && (self.could_write_both || !mounts_secret))
            || (self.writes_secret && self.names_secret)
            || (self.could_write_both && ships_secret)
    }
}

/// Operators write their CRDs for other reasons, so those count only if there is no other target.
fn telling_targets(webhook: &WebhookService) -> Vec<&TargetId> {
    let mut targets: Vec<&TargetId> = webhook.targets.iter().map(|target| &target.id).collect();
    if targets.iter().any(|id| id.kind != TargetKind::Crd) {
        targets.retain(|id| id.kind != TargetKind::Crd);
    }
    targets
}

/// Whether something that `inject` knows fills the bundles, or there are none to fill.
fn has_known_injector(manifests: &Manifests<'_>, setup: &CurrentSetup) -> bool {
    // A Certificate alone fills no bundle. That takes an annotation on the target.
    let issuer_fills_bundles = !matches!(
        setup.issuer,
        CurrentIssuer::Unknown | CurrentIssuer::CertManager(_)
    );
    issuer_fills_bundles
        || setup.webhook.targets.is_empty()
        || cert_manager::ca_injection(manifests, &setup.webhook).is_some()
}

/// Looks for the switches that programs built on OPA's cert-controller have in common.
fn is_rotation_switched_off(manifests: &Manifests<'_>, webhook: &WebhookService) -> bool {
    let workload = webhook.first_workload();
    let flags = pod::flags(workload.container(manifests));
    let config_files = ConfigFile::mounted_by(manifests, workload.index, &webhook.namespace);
    flags.text("disable-cert-rotation") == Some("true")
        || flags.text("enable-cert-rotation") == Some("false")
        || config_files
            .iter()
            .any(|file| file.disables("internalCertManagement"))
}

fn is_helm_test_or_delete_hook(object: &Value) -> bool {
    let Some(events) = object["metadata"]["annotations"]["helm.sh/hook"].as_str() else {
        return false;
    };
    events
        .split(',')
        .all(|event| event.contains("delete") || event.contains("test"))
}
