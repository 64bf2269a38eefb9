//! `inject --controller`: labels and annotates a webhook's Services for certkeel's controller.

use crate::{
    inject::{
        conversion::ConversionPlan,
        manifests::Manifests,
        notes::{Notes, shell_quote},
        setup::CurrentIssuer,
    },
    model::{json::Json, service::MANAGED},
    settings::flags,
};

/// Marks the Services as managed. The controller finds the targets by itself, and takes the other
/// flags from annotations.
pub fn hand_over(manifests: &mut Manifests<'_>, plan: &ConversionPlan, notes: &mut Notes) {
    for service in plan.spec.services() {
        let Some(index) = manifests.find("Service", &plan.spec.namespace, service) else {
            continue;
        };
        let metadata = manifests[index].at("metadata");
        *metadata.at("labels").at(MANAGED) = "true".into();
        for (flag, text) in plan.flags.iter().filter(|(flag, _)| has_annotation(flag)) {
            let key = format!("certkeel.io/{flag}");
            *metadata.at("annotations").at(&key) = text.into();
        }
    }
    if plan.setup.issuer != CurrentIssuer::Certkeel {
        advise_consent(plan, notes);
        notes.remark(
            "nothing happens until the controller is installed: see `certkeel manifests`".into(),
        );
    }
}

fn has_annotation(flag: &str) -> bool {
    let is_about_certificate = flags::CERTIFICATE
        .iter()
        .any(|known| known.describe().name == flag);
    is_about_certificate || flag == flags::SECRET.name || flag == flags::RESTART_AFTER.name
}

/// The controller uses an existing Secret only if an annotation on the Secret names the Services.
fn advise_consent(plan: &ConversionPlan, notes: &mut Notes) {
    let namespace = &plan.spec.namespace;
    let services: Vec<&str> = plan.spec.services().map(String::as_str).collect();
    let services = services.join(",");
    for secret in std::iter::once(&plan.secret).chain(plan.spec.signer.user_ca_secret()) {
        let secret = shell_quote(secret);
        notes.run_before_apply(format!(
            "kubectl annotate secret {secret} -n {namespace} --overwrite certkeel.io/services={services}"
        ));
    }
}
