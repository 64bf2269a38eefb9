//! An issuer that `inject` does not know, told by what the manifests let it write.

use serde_json::Value;

use super::{Issuer, cert_manager, certgen};
use crate::{
    inject::{
        Notes,
        manifests::Manifests,
        references,
        rights::{CHANGE, Rights},
        source::Source,
        switch,
    },
    model::{
        json::{Json, pod},
        kind::Kind,
    },
    settings::TargetKind,
};

const WRITE: &[&str] = &["create", "update", "patch"];
const SWITCH_OFF: &str = "Switch it off and pass --program plain, or name a known program with --program. If its \
                          chart can ask cert-manager instead, set that value";

/// What one workload may do to the webhook's certificate.
struct Suspect {
    name: String,
    is_job: bool,
    /// By rules that were written for those kinds.
    writes_bundles: bool,
    writes_secret: bool,
    /// By any rule, such as cluster-admin's.
    could_write_both: bool,
    names_secret: bool,
    names_bundles: bool,
}

pub fn check(manifests: &Manifests<'_>, source: &Source, notes: &mut Notes) {
    let webhook = &source.webhook;
    let is_filled = source.issuer != Issuer::Unknown || is_switched_off(manifests, source);
    let is_injected = source.issuer != Issuer::Unknown
        && !matches!(source.issuer, Issuer::CertManager(_))
        || webhook.targets.is_empty()
        || cert_manager::asked_for(manifests, webhook).is_some()
        || is_switched_off(manifests, source);
    // Rotators ship their Secret empty, since they may not create it.
    let is_shipped = source
        .secret
        .as_ref()
        .is_some_and(|name| manifests.find("Secret", &webhook.namespace, name).is_some());
    for suspect in manifests
        .within(&webhook.namespace)
        .filter_map(|(index, _)| Suspect::of(manifests, index, source))
    {
        let name = &suspect.name;
        if suspect.is_job
            && (suspect.names_bundles
                || !is_filled && (suspect.writes_secret || suspect.names_secret))
        {
            notes.refuse(format!(
                "{name} seems to make the certificate or its bundle, and may make others from the same CA. If not, or \
                 once you have taken it out, pass --program plain"
            ));
        } else if !is_filled && suspect.rotates(is_shipped, source.mount.is_some()) {
            notes.refuse(format!(
                "{name} seems to rotate the certificate itself, and would undo certkeel's writes. {SWITCH_OFF}"
            ));
        } else if !is_injected && (suspect.writes_bundles || !is_filled && suspect.could_write_both)
        {
            notes.doubt(format!(
                "{name} may write the caBundle. If it does not, pass --program plain"
            ));
        }
    }
}

impl Suspect {
    fn of(manifests: &Manifests<'_>, index: usize, source: &Source) -> Option<Self> {
        let (object, webhook) = (&manifests[index], &source.webhook);
        let template = pod::template(object)
            .filter(|_| !certgen::is_job(object) && !runs_only_to_test_or_delete(object))?;
        let rights = Rights::of(manifests, &webhook.namespace, &[pod::account_of(template)]);
        let secret = source.secret.as_deref().unwrap_or_default();
        // Operators write their CRDs for other reasons, so those count only where there is no other target.
        let mut targets: Vec<_> = webhook.targets.iter().map(|(id, _)| id).collect();
        if targets.iter().any(|id| id.kind != TargetKind::Crd) {
            targets.retain(|id| id.kind != TargetKind::Crd);
        }
        let words: Vec<&str> = pod::containers(&template["spec"])
            .flat_map(pod::words)
            .collect();
        let is_job = object.kind().ends_with("Job");
        let is_in_a_script =
            is_job && !secret.is_empty() && words.iter().any(|word| word.contains(secret));
        Some(Self {
            name: format!("{} {}", object.kind(), object.name()),
            is_job,
            writes_bundles: targets
                .iter()
                .any(|id| rights.are_meant_for(id.kind.into(), CHANGE, &id.name)),
            writes_secret: rights.are_meant_for(Kind::SECRET, WRITE, secret),
            could_write_both: rights.allow_for(Kind::SECRET, WRITE, secret)
                && targets
                    .iter()
                    .any(|id| rights.allow_for(id.kind.into(), CHANGE, &id.name)),
            names_secret: is_in_a_script
                || pod::containers(&template["spec"])
                    .any(|it| references::names_secret(it, secret)),
            names_bundles: words.iter().any(|word| word.contains("caBundle")),
        })
    }

    fn rotates(&self, is_shipped_empty: bool, is_mounted: bool) -> bool {
        self.writes_bundles && (self.could_write_both || !is_mounted)
            || self.writes_secret && self.names_secret
            || self.could_write_both && is_shipped_empty
    }
}

/// The switches that users of cert-controller have in common.
fn is_switched_off(manifests: &Manifests<'_>, source: &Source) -> bool {
    let workload = &source.webhook.workloads[0];
    let flags = pod::flags(workload.container(manifests));
    flags.text("disable-cert-rotation") == Some("true")
        || flags.text("enable-cert-rotation") == Some("false")
        || switch::is_disabled(
            manifests,
            workload.index,
            &source.webhook.namespace,
            "internalCertManagement",
        )
}

fn runs_only_to_test_or_delete(object: &Value) -> bool {
    let hooks = object["metadata"]["annotations"]["helm.sh/hook"].as_str();
    hooks.is_some_and(|hooks| {
        hooks
            .split(',')
            .all(|hook| hook.contains("delete") || hook.contains("test"))
    })
}
