//! Manifests in, manifests with certkeel out. It needs no cluster.

mod access;
mod cleanup;
mod locate;
mod manifests;
mod rotators;
mod sidecar;
mod storage;
pub mod stream;
#[cfg(test)]
mod tests;

use crate::{
    Error,
    diagnose::hooks,
    objects::{Json, matches, pod},
    settings::WebhookSpec,
    text::plain,
};
use locate::Webhook;
use manifests::Manifests;

#[derive(Clone, Default)]
pub struct Options {
    pub image: String,
    pub service: Option<String>,
    pub namespace: Option<String>,
    pub container: Option<String>,
    pub port: Option<u16>,
    pub secret: Option<String>,
    pub no_policy: bool,
}

/// The summary for standard error.
#[derive(Default)]
pub struct Notes {
    found: Vec<String>,
    changes: Vec<String>,
    warnings: Vec<String>,
    /// Commands that delete what stays behind in the cluster.
    leftovers: Vec<String>,
}

pub fn inject(input: &[u8], options: &Options) -> Result<(String, Notes), Error> {
    let stream = stream::read(input)?;
    let (mut manifests, mut notes) = (Manifests::of(&stream), Notes::default());
    if manifests.all().next().is_none() {
        return Err(Error::Local("the input holds no objects: check the file, or the command that feeds it".into()));
    }
    let webhook = locate::webhook(&manifests, options, &mut notes)?;
    let mut storage = storage::find(&manifests, &webhook, options, &mut notes)?;
    storage.client_auth |= rotators::switch_off(&mut manifests, &webhook, &storage, &mut notes);
    storage.may_restart = !options.no_policy && access::policy_can_confine_restarts(&manifests, &webhook);
    let settings = sidecar::settings(&manifests, &webhook, &storage)?;
    cleanup::run(&mut manifests, &webhook, &storage, &settings, &mut notes);
    for workload in &webhook.workloads {
        sidecar::add(&mut manifests, workload, &webhook, &storage, &options.image, &mut notes);
    }
    access::grant(&mut manifests, &webhook, &settings, !options.no_policy, &mut notes)?;
    warn(&manifests, &webhook, &settings, &mut notes);
    let output = manifests.print(&stream);
    notes.changes = manifests.changes();
    Ok((output, notes))
}

fn warn(manifests: &Manifests, webhook: &Webhook, settings: &WebhookSpec, notes: &mut Notes) {
    let templates: Vec<_> = webhook.workloads.iter().filter_map(|it| pod::template(&manifests[it.index])).collect();
    let namespace = manifests.all().find(|(_, it)| it.kind() == "Namespace" && it.name() == webhook.namespace);
    let labels = namespace.map(|(_, it)| it["metadata"]["labels"].clone()).unwrap_or_default();
    let shipped = manifests.find("Secret", &webhook.namespace, &settings.secret);
    let secret_labels = shipped.map(|index| manifests[index]["metadata"]["labels"].clone()).unwrap_or_default();
    for (id, index) in &webhook.targets {
        for block in hooks::self_blocks(&manifests[*index], settings, &labels, &secret_labels, &templates) {
            notes.warnings.push(format!("in {id}, {}: {}", block.cause(), block.fix(&webhook.namespace)));
        }
    }
    if webhook.targets.is_empty() {
        notes
            .warnings
            .push("no entry here points at the Service: name each target in the sidecar's flags and RBAC".into());
    }
    for (_, policy) in manifests.of_kind("NetworkPolicy", &webhook.namespace) {
        let spec = &policy["spec"];
        let egress = spec["policyTypes"].items().contains(&"Egress".into()) || !spec["egress"].items().is_empty();
        if egress && templates.iter().any(|it| matches(&spec["podSelector"], &it["metadata"]["labels"])) {
            notes.warnings.push(format!(
                "NetworkPolicy {} limits egress: it must let the Pods reach the API server",
                policy.name()
            ));
        }
    }
}

impl Notes {
    pub fn render(&self) -> String {
        let unchanged = ["nothing: certkeel is already there".to_owned()];
        let sections = [
            ("Found", &self.found[..]),
            ("Changed", if self.changes.is_empty() { &unchanged } else { &self.changes[..] }),
            ("Warnings", &self.warnings),
            ("Once the rollout is over, delete the leftovers", &self.leftovers),
        ];
        let section = |(title, lines): &(&str, &[String])| {
            format!("{title}:\n{}", lines.iter().map(|line| format!("  {}\n", plain(line))).collect::<String>())
        };
        sections.iter().filter(|(_, lines)| !lines.is_empty()).map(section).collect()
    }

    fn leftover(&mut self, resource: &str, name: &str, namespace: Option<&str>) {
        let plain_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:_".contains(&byte));
        let name = if plain_word { name.to_owned() } else { format!("'{}'", name.replace('\'', r"'\''")) };
        let scope = namespace.map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        self.leftovers.push(format!("kubectl delete --ignore-not-found{scope} {resource}/{name}"));
    }
}
