//! kube-webhook-certgen: one Job that makes the Secret, and one that patches the targets.

use serde_json::Value;

use super::remove_workload;
use crate::{
    inject::{Notes, locate::Webhook, manifests::Manifests, notes::When},
    model::json::{Json, pod},
    settings::{Flags, KeyNames},
};

pub struct Job {
    index: usize,
    flags: Flags,
    creates: bool,
}

pub fn is_job(object: &Value) -> bool {
    steps(0, object).next().is_some()
}

pub fn jobs(manifests: &Manifests<'_>, namespace: &str, secret: &str) -> Vec<Job> {
    let all = manifests
        .within(namespace)
        .flat_map(|(index, object)| steps(index, object));
    all.filter(|job| job.flags.text("secret-name") == Some(secret))
        .collect()
}

pub fn secrets_for(manifests: &Manifests<'_>, webhook: &Webhook) -> Vec<String> {
    let secret = |job: Job| {
        let is_for_us = job
            .flags
            .text("host")?
            .split(',')
            .any(|name| name.split('.').next() == Some(&webhook.service));
        if is_for_us {
            job.flags.text("secret-name").map(String::from)
        } else {
            None
        }
    };
    manifests
        .within(&webhook.namespace)
        .flat_map(|(index, object)| steps(index, object))
        .filter_map(secret)
        .collect()
}

pub fn key_names(manifests: &Manifests<'_>, namespace: &str, secret: &str) -> Option<KeyNames> {
    let job = jobs(manifests, namespace, secret)
        .into_iter()
        .find(|job| job.creates)?;
    let name = |flag: &str, usual: &str| job.flags.text(flag).unwrap_or(usual).to_owned();
    Some(KeyNames {
        cert: name("cert-name", "cert"),
        key: name("key-name", "key"),
        ca: name("ca-name", "ca"),
    })
}

/// Those for our targets go even where the Secret stays.
pub fn remove_patch_jobs(
    manifests: &mut Manifests<'_>,
    webhook: &Webhook,
    secret: &str,
    notes: &mut Notes,
) {
    for job in jobs(manifests, &webhook.namespace, secret) {
        for (_, index) in webhook
            .targets
            .iter()
            .filter(|(id, _)| job.flags.text("webhook-name") == Some(&id.name))
        {
            // It also set the failure policy, which the manifests often leave at Ignore until then.
            if let Some(policy) = job
                .flags
                .text("patch-failure-policy")
                .filter(|it| matches!(*it, "Fail" | "Ignore"))
            {
                manifests[*index]
                    .each_mut("/webhooks")
                    .for_each(|hook| *hook.at("failurePolicy") = policy.into());
            }
            if pod::containers(&manifests.template(job.index)["spec"]).count() == 1 {
                remove_workload(
                    manifests,
                    job.index,
                    &webhook.namespace,
                    When::AfterRollout,
                    notes,
                );
            }
        }
    }
}

pub fn remove_jobs(
    manifests: &mut Manifests<'_>,
    namespace: &str,
    secret: &str,
    notes: &mut Notes,
) {
    while let Some(job) = jobs(manifests, namespace, secret).pop() {
        remove_workload(manifests, job.index, namespace, When::AfterRollout, notes);
    }
}

/// One Job may take both steps.
fn steps(index: usize, object: &Value) -> impl Iterator<Item = Job> {
    let spec = if object.kind() == "Job" {
        &object["spec"]["template"]["spec"]
    } else {
        &Value::Null
    };
    pod::containers(spec).filter_map(move |container| {
        let (flags, does) = (pod::flags(container), |verb| {
            pod::words(container).take(2).any(|word| word == verb)
        });
        let creates = does("create") && flags.contains("host");
        ((creates || does("patch")) && flags.contains("secret-name")).then_some(Job {
            index,
            flags,
            creates,
        })
    })
}
