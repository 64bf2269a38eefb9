//! kube-webhook-certgen, whose `create` step makes the Secret and whose `patch` step fills the
//! bundles. Each step usually has a Job of its own.

use serde_json::Value;

use crate::{
    inject::{
        manifests::Manifests,
        notes::{DeleteWhen, Notes},
        removal::remove_workload,
        webhook::WebhookService,
    },
    model::json::{Json, pod},
    settings::{Flags, KeyNames},
};

const SECRET_FLAG: &str = "secret-name";

/// Whether the object is a Job that runs certgen.
pub fn is_certgen_job(object: &Value) -> bool {
    job_containers(object).any(|container| CertgenStep::parse(container).is_some())
}

/// Whether a certgen Job creates or reads the Secret.
pub fn handles_secret(manifests: &Manifests<'_>, namespace: &str, secret: &str) -> bool {
    !steps_for_secret(manifests, namespace, secret).is_empty()
}

/// Returns the Secrets that certgen makes for the webhook's host name.
pub fn issued_secrets(manifests: &Manifests<'_>, webhook: &WebhookService) -> Vec<String> {
    let is_service = |host: &str| host.split('.').next() == Some(&webhook.service);
    let mut secrets = Vec::new();
    for (_, step) in all_steps(manifests, &webhook.namespace) {
        if let Some(hosts) = step.flags.text("host")
            && hosts.split(',').any(is_service)
        {
            secrets.extend(step.flags.text(SECRET_FLAG).map(String::from));
        }
    }
    secrets
}

/// Returns the key names under which certgen writes the Secret.
pub fn key_names(manifests: &Manifests<'_>, namespace: &str, secret: &str) -> Option<KeyNames> {
    let steps = steps_for_secret(manifests, namespace, secret);
    let (_, step) = steps.iter().find(|(_, step)| step.creates_secret)?;
    let flag_or = |flag: &str, default: &str| step.flags.text(flag).unwrap_or(default).to_owned();
    Some(KeyNames {
        cert: flag_or("cert-name", "cert"),
        key: flag_or("key-name", "key"),
        ca: flag_or("ca-name", "ca"),
    })
}

/// Removes the Jobs that only patch the webhook's targets. They must go even if the Secret stays.
pub fn remove_patch_jobs(
    manifests: &mut Manifests<'_>,
    webhook: &WebhookService,
    secret: &str,
    notes: &mut Notes,
) {
    let namespace = &webhook.namespace;
    for (job_index, step) in steps_for_secret(manifests, namespace, secret) {
        for target in &webhook.targets {
            if step.flags.text("webhook-name") != Some(&target.id.name) {
                continue;
            }
            // The Job also set the failure policy, which manifests often leave at Ignore until then.
            if let Some(policy @ ("Fail" | "Ignore")) = step.flags.text("patch-failure-policy") {
                for entry in manifests[target.index].each_mut("/webhooks") {
                    *entry.at("failurePolicy") = policy.into();
                }
            }
            let is_only_step = pod::containers(&manifests.template(job_index)["spec"]).count() == 1;
            if is_only_step {
                remove_workload(
                    manifests,
                    job_index,
                    namespace,
                    DeleteWhen::AfterRollout,
                    notes,
                );
            }
        }
    }
}

/// Removes every certgen Job of the Secret.
pub fn remove_jobs(
    manifests: &mut Manifests<'_>,
    namespace: &str,
    secret: &str,
    notes: &mut Notes,
) {
    // One Job may hold both steps, so look again after each removal.
    while let Some((job_index, _)) = steps_for_secret(manifests, namespace, secret).pop() {
        remove_workload(
            manifests,
            job_index,
            namespace,
            DeleteWhen::AfterRollout,
            notes,
        );
    }
}

/// A container that runs `create` or `patch`.
struct CertgenStep {
    flags: Flags,
    creates_secret: bool,
}

impl CertgenStep {
    fn parse(container: &Value) -> Option<Self> {
        let flags = pod::flags(container);
        // The subcommand is the first word, or the second if `command` names the binary.
        let runs = |subcommand| pod::words(container).take(2).any(|word| word == subcommand);
        let creates_secret = runs("create") && flags.contains("host");
        let is_step = (creates_secret || runs("patch")) && flags.contains(SECRET_FLAG);
        is_step.then_some(Self {
            flags,
            creates_secret,
        })
    }
}

/// Returns the steps that name the Secret, each with the index of its Job.
fn steps_for_secret(
    manifests: &Manifests<'_>,
    namespace: &str,
    secret: &str,
) -> Vec<(usize, CertgenStep)> {
    let mut steps = all_steps(manifests, namespace);
    steps.retain(|(_, step)| step.flags.text(SECRET_FLAG) == Some(secret));
    steps
}

/// Returns the steps in a namespace, each with the index of its Job.
fn all_steps(manifests: &Manifests<'_>, namespace: &str) -> Vec<(usize, CertgenStep)> {
    let mut steps = Vec::new();
    for (index, object) in manifests.in_namespace(namespace) {
        for step in job_containers(object).filter_map(CertgenStep::parse) {
            steps.push((index, step));
        }
    }
    steps
}

/// Iterates over the containers of a Job. Any other object has none.
fn job_containers(object: &Value) -> impl Iterator<Item = &Value> {
    let pod_spec = if object.kind() == "Job" {
        &object["spec"]["template"]["spec"]
    } else {
        &Value::Null
    };
    pod::containers(pod_spec)
}
