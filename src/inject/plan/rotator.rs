//! Detects a certificate rotator that `inject` does not know, from what RBAC lets it write.

use serde_json::Value;

use crate::{
    inject::{
        config_file::{ConfigFile, ROTATOR_SECTIONS},
        issuers::{cert_manager, certgen},
        manifests::{Manifests, is_job, kind_and_name},
        notes::Notes,
        options::Options,
        permissions::{AppPermissions, UPDATE_VERBS},
        references,
        setup::{CurrentIssuer, CurrentSetup},
        webhook::WebhookService,
    },
    model::{json::pod, kind::Kind},
    settings::{TargetId, TargetKind},
};

const WRITE_VERBS: &[&str] = &["create", "update", "patch"];
const IF_THERE_IS_NO_SWITCH: &str = "leave its manifests as they are, and install the controller with `certkeel manifests --unmanaged assist`";

/// Refuses, or warns of, each workload that seems to write the webhook's Secret or bundles.
pub fn check(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    options: &Options,
    notes: &mut Notes,
) {
    let webhook = &setup.webhook;
    let targets = telling_targets(webhook, options);
    // If the manifests already show who writes something, a permission to write it proves little.
    let is_switched_off = find_switches(manifests, webhook)
        .iter()
        .any(|switch| switch.is_off);
    let secret_is_explained = is_switched_off || setup.issuer != CurrentIssuer::Unknown;
    let bundles_are_explained = is_switched_off || has_known_injector(manifests, setup);
    let may_renew_shipped_pair = setup.issuer == CurrentIssuer::Shipped && !is_switched_off;
    // Rotators ship their Secret empty, since they may not create it.
    let ships_secret = setup
        .secret
        .as_ref()
        .is_some_and(|name| manifests.contains("Secret", &webhook.namespace, name));

    for (_, object) in manifests.in_namespace(&webhook.namespace) {
        let Some(signs) = RotatorSigns::of(manifests, object, setup, &targets) else {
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
            let advice = how_to_switch_off(manifests, setup);
            notes.refuse(format!(
                "{name} seems to rotate the certificate itself, and would undo certkeel's writes. {advice}"
            ));
        } else if may_renew_shipped_pair && signs.writes_secret && signs.writes_bundles {
            notes.warn(format!(
                "{name} may write the Secret and the caBundle, and so may renew the certificate that the manifests ship. If it does, {IF_THERE_IS_NO_SWITCH}. If not, pass --program plain"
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
    fn of(
        manifests: &Manifests<'_>,
        object: &Value,
        setup: &CurrentSetup,
        known_targets: &[TargetId],
    ) -> Option<Self> {
        let template = pod::template(object)?;
        if certgen::is_certgen_job(object) || is_helm_test_or_delete_hook(object) {
            return None;
        }
        let webhook = &setup.webhook;
        let secret = setup.secret.as_deref().unwrap_or_default();

        let account = pod::account_of(template);
        let permissions = AppPermissions::of(manifests, &webhook.namespace, &[account]);
        let mut targets = known_targets.to_vec();
        if targets.is_empty() {
            // The program makes its configuration at run time, so any that it may write counts.
            for kind in [TargetKind::Validating, TargetKind::Mutating] {
                targets.extend(
                    permissions
                        .names(kind.into(), UPDATE_VERBS)
                        .map(|name| kind.named(name)),
                );
            }
        }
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
fn telling_targets(webhook: &WebhookService, options: &Options) -> Vec<TargetId> {
    let mut targets = options.named_targets();
    targets.extend(webhook.targets.iter().map(|target| target.id.clone()));
    if targets.iter().any(|id| id.kind != TargetKind::Crd) {
        targets.retain(|id| id.kind != TargetKind::Crd);
    }
    targets
}

/// Whether something that `inject` knows fills the bundles.
fn has_known_injector(manifests: &Manifests<'_>, setup: &CurrentSetup) -> bool {
    // A Certificate alone fills no bundle. That takes an annotation on the target.
    let issuer_fills_bundles = !matches!(
        setup.issuer,
        CurrentIssuer::Unknown | CurrentIssuer::CertManager(_)
    );
    // A target outside the input may have that annotation.
    let has_unseen_targets =
        setup.webhook.targets.is_empty() && setup.issuer != CurrentIssuer::Unknown;
    issuer_fills_bundles
        || has_unseen_targets
        || cert_manager::ca_injection(manifests, &setup.webhook).is_some()
}

/// A setting with which programs built on OPA's cert-controller turn it off.
struct RotatorSwitch {
    is_off: bool,
    /// What the user sets to turn the rotator off.
    setting: String,
}

fn find_switches(manifests: &Manifests<'_>, webhook: &WebhookService) -> Vec<RotatorSwitch> {
    let mut switches = Vec::new();
    let workload = webhook.first_workload();
    let flags = pod::flags(workload.container(manifests));
    for (flag, off) in [
        ("disable-cert-rotation", "true"),
        ("enable-cert-rotation", "false"),
    ] {
        if let Some(value) = flags.text(flag) {
            switches.push(RotatorSwitch {
                is_off: value == off,
                setting: format!("--{flag}={off}"),
            });
        }
    }
    for file in ConfigFile::mounted_by(manifests, workload.index, &webhook.namespace) {
        for section in ROTATOR_SECTIONS {
            if file.content[section].is_object() {
                let config_map = kind_and_name(&manifests[file.config_map_index]);
                switches.push(RotatorSwitch {
                    is_off: file.disables(section),
                    setting: format!("{section}.enable to false in {config_map}"),
                });
            }
        }
    }
    switches
}

fn how_to_switch_off(manifests: &Manifests<'_>, setup: &CurrentSetup) -> String {
    if let Some(switch) = find_switches(manifests, &setup.webhook).first() {
        return format!("Set {}", switch.setting);
    }
    let with_cert_manager = "If its chart can ask cert-manager instead, set that value";
    if setup.mount.is_none() {
        return format!(
            "It mounts no certificate, and such a rotator seldom has a switch. {with_cert_manager}. Otherwise {IF_THERE_IS_NO_SWITCH}"
        );
    }
    format!(
        "Switch that off, often with --disable-cert-rotation, and pass --program plain, or name a known program with --program. {with_cert_manager}. If it has no switch, {IF_THERE_IS_NO_SWITCH}"
    )
}

fn is_helm_test_or_delete_hook(object: &Value) -> bool {
    let Some(events) = object["metadata"]["annotations"]["helm.sh/hook"].as_str() else {
        return false;
    };
    events
        .split(',')
        .all(|event| event.contains("delete") || event.contains("test"))
}
