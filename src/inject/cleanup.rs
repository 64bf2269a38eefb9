//! Takes the old machinery out by following references. Whatever something else still uses stays.

use serde_json::Value;

use super::{
    Notes,
    locate::Webhook,
    manifests::Manifests,
    storage::{self, SERVICE_CA, Storage, is_cert_manager},
};
use crate::{
    diagnose::hooks,
    objects::{
        Json, matches,
        pod::{self, account_of},
    },
    plan::{Destination, Entry},
    settings::WebhookSpec,
};

struct Cleanup<'a, 'm> {
    manifests: &'a mut Manifests<'m>,
    namespace: &'a str,
    notes: &'a mut Notes,
}

pub fn run(
    manifests: &mut Manifests<'_>,
    webhook: &Webhook,
    storage: &Storage,
    settings: &WebhookSpec,
    notes: &mut Notes,
) {
    let mut cleanup = Cleanup { manifests, namespace: &webhook.namespace, notes };
    for (_, index) in &webhook.targets {
        cleanup.free_target(*index, settings);
    }
    let Some(before) = &storage.before else { return };
    cleanup.certgen(before, webhook);
    if *before != storage.secret {
        for key in SERVICE_CA {
            cleanup.unannotate(webhook.service_index, key);
        }
        cleanup.rename(before, &storage.secret);
        cleanup.cert_manager(before);
    }
    cleanup.shipped_secret(before, *before != storage.secret);
}

impl Cleanup<'_, '_> {
    /// Nothing else may write our entries' bundles: no injector, and no later apply.
    fn free_target(&mut self, index: usize, settings: &WebhookSpec) {
        let entries = hooks::entries(&self.manifests[index]);
        let name = format!("{} {}", self.manifests[index].kind(), self.manifests[index].name());
        let ours = |entry: &Entry| match &entry.destination {
            Destination::Service { namespace, name, .. } if namespace.is_empty() => *name == settings.service,
            destination => destination.is(settings),
        };
        let injected = hooks::INJECTORS.iter().filter(|key| self.unannotate(index, key)).count() > 0;
        if injected && !entries.iter().all(|entry| ours(entry)) {
            self.notes.warnings.push(format!(
                "{name} also calls another Service, whose caBundle is no longer injected: inject that one too"
            ));
        }
        for position in entries.iter().filter(|entry| ours(entry)).map(|entry| entry.index) {
            let target = &mut self.manifests[index];
            let places =
                [&format!("/webhooks/{position}/clientConfig"), "/spec/conversion/webhook/clientConfig", "/spec"];
            // Removing a mere placeholder also makes an apply remove the live bundle.
            let had_bundle = places.iter().any(|pointer| target.take_out(pointer, "caBundle").is_some());
            let insecure = target.take_out("/spec", "insecureSkipTLSVerify").is_some_and(|it| it == true);
            let warning = format!(
                "{name} set its own trust, which an apply now removes: calls fail until the first new Pod starts. \
                 To avoid that, pipe this output to `kubectl apply set-last-applied -f -` first"
            );
            if (insecure || had_bundle) && !self.notes.warnings.contains(&warning) {
                self.notes.warnings.push(warning);
            }
        }
    }

    fn unannotate(&mut self, index: usize, key: &str) -> bool {
        let object = &mut self.manifests[index];
        let removed = object.take_out("/metadata/annotations", key).is_some();
        if removed && object["metadata"]["annotations"].as_object().is_some_and(serde_json::Map::is_empty) {
            object.take_out("/metadata", "annotations");
        }
        removed
    }

    fn rename(&mut self, before: &str, secret: &str) {
        let users = self
            .manifests
            .within(self.namespace)
            .filter(|(_, it)| !it["apiVersion"].text().starts_with("cert-manager.io/"));
        let users = users.filter(|(_, it)| it.kind() != "CustomResourceDefinition");
        for index in users.map(|(index, _)| index).collect::<Vec<_>>() {
            if let Some(spec) = self.manifests[index].get_mut("spec") {
                rename_in(spec, "", before, secret);
            }
            for rule in self.manifests[index].each_mut("/rules").filter(|rule| rule["resources"].items() == ["secrets"])
            {
                rule.each_mut("/resourceNames").filter(|name| *name == before).for_each(|name| *name = secret.into());
            }
        }
    }

    /// A Certificate goes, then its Issuer if nothing else uses it, then that Issuer's own Certificate, and so on.
    fn cert_manager(&mut self, secret: &str) {
        let namespace = self.namespace;
        for index in
            storage::certificates(self.manifests, namespace, secret).map(|(index, _)| index).collect::<Vec<_>>()
        {
            let certificate = self.delete(index);
            let sources = [format!("{namespace}/{}", certificate.name()), format!("{namespace}/{secret}")];
            for (key, source) in hooks::INJECTORS.iter().zip(sources) {
                let asking = self.manifests.all().filter(|(_, it)| it["metadata"]["annotations"][*key] == source);
                for index in asking.map(|(index, _)| index).collect::<Vec<_>>() {
                    self.unannotate(index, key);
                }
            }
            // A ClusterIssuer may serve Certificates that are not in the input.
            let reference = &certificate["spec"]["issuerRef"];
            let name = reference["name"].text();
            let local =
                |reference: &Value| matches!(reference["kind"].text(), "" | "Issuer") && reference["name"] == name;
            let in_use = self.manifests.within(namespace).any(|(_, it)| {
                local(&it["spec"]["issuerRef"]) || it["metadata"]["annotations"]["cert-manager.io/issuer"] == name
            });
            let issuer =
                self.manifests.within(namespace).find(|(_, it)| is_cert_manager(it, "Issuer") && it.name() == name);
            if let Some(index) = issuer.map(|(index, _)| index)
                && local(reference)
                && !in_use
            {
                let issuer = self.delete(index);
                let ca = issuer["spec"]["ca"]["secretName"].text();
                if !ca.is_empty() && !self.is_secret_used(ca) {
                    self.cert_manager(ca);
                }
            }
            self.notes.leftover("secret", secret, Some(namespace));
        }
    }

    fn is_secret_used(&self, secret: &str) -> bool {
        let makers: Vec<(usize, &Value)> = storage::certificates(self.manifests, self.namespace, secret).collect();
        let names = makers.iter().map(|(_, it)| it.name()).chain([secret]);
        let sources: Vec<String> = names.map(|name| format!("{}/{name}", self.namespace)).collect();
        self.manifests.all().filter(|(index, _)| makers.iter().all(|(maker, _)| maker != index)).any(|(_, object)| {
            let mut probe = object["spec"].clone();
            rename_in(&mut probe, "", secret, "");
            let annotations = &object["metadata"]["annotations"];
            probe != object["spec"]
                || hooks::INJECTORS.iter().any(|key| sources.iter().any(|it| annotations[*key] == *it))
        })
    }

    fn certgen(&mut self, secret: &str, webhook: &Webhook) {
        let namespace = self.namespace;
        let mut pods = Vec::new();
        for (index, flags, _) in storage::certgen_jobs(self.manifests, namespace, secret).collect::<Vec<_>>() {
            // The patch Job also set the failure policy, which the manifests often leave at Ignore until then.
            if let Some(policy) = flags.text("patch-failure-policy").filter(|it| matches!(*it, "Fail" | "Ignore")) {
                for (_, index) in webhook.targets.iter().filter(|(id, _)| flags.text("webhook-name") == Some(&id.name))
                {
                    self.manifests[*index]
                        .each_mut("/webhooks")
                        .for_each(|hook| *hook.at("failurePolicy") = policy.into());
                }
            }
            if !self.manifests[index].is_null() {
                pods.push(self.delete(index)["spec"]["template"].clone());
            }
        }
        let remaining: Vec<Value> =
            self.manifests.within(namespace).filter_map(|(_, it)| pod::template(it)).cloned().collect();
        let selected = |policy: &Value, pods: &[Value]| {
            pods.iter().any(|it| matches(&policy["spec"]["podSelector"], &it["metadata"]["labels"]))
        };
        let policies = self
            .manifests
            .of_kind("NetworkPolicy", namespace)
            .filter(|(_, it)| selected(it, &pods) && !selected(it, &remaining));
        for index in policies.map(|(index, _)| index).collect::<Vec<_>>() {
            self.delete(index);
        }
        for account in pods
            .iter()
            .map(account_of)
            .filter(|it| *it != "default" && remaining.iter().all(|pod| account_of(pod) != *it))
        {
            if let Some(index) = self.manifests.find("ServiceAccount", namespace, account) {
                self.delete(index);
                self.unbind(account);
            }
        }
    }

    fn unbind(&mut self, account: &str) {
        let namespace = self.namespace;
        let is_binding = |object: &Value| matches!(object.kind(), "RoleBinding" | "ClusterRoleBinding");
        let bindings = self.manifests.all().filter(|(_, it)| is_binding(it) && binds(it, account, namespace));
        for index in bindings.map(|(index, _)| index).collect::<Vec<_>>() {
            let subjects = self.manifests[index].at("subjects").list();
            subjects.retain(|subject| !is_account(subject, account, namespace));
            if !subjects.is_empty() {
                continue;
            }
            let binding = self.delete(index);
            let (kind, name) = (binding["roleRef"]["kind"].text(), binding["roleRef"]["name"].text());
            let shared = self
                .manifests
                .all()
                .any(|(_, it)| is_binding(it) && it["roleRef"]["kind"] == kind && it["roleRef"]["name"] == name);
            let home = binding["metadata"]["namespace"].as_str().unwrap_or(namespace);
            if !shared && let Some(role) = self.manifests.find(kind, home, name) {
                self.delete(role);
            }
        }
    }

    /// A Secret that is shipped with data would be reset by every apply. An empty one does no harm.
    fn shipped_secret(&mut self, name: &str, renamed: bool) {
        let Some(index) = self.manifests.find("Secret", self.namespace, name) else { return };
        if renamed {
            self.manifests.remove(index);
        } else if !storage::data_keys(&self.manifests[index]).is_empty() || self.manifests[index]["immutable"] == true {
            self.manifests.remove(index);
            self.notes.warnings.push(format!(
                "Secret {name} is no longer in the manifests: do not prune it, since certkeel adopts it"
            ));
        }
    }

    fn delete(&mut self, index: usize) -> Value {
        let object = self.manifests.remove(index);
        let group =
            object["apiVersion"].text().split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
        let resource = format!("{}{group}", object.kind().to_lowercase())
            .replace(|it: char| !it.is_ascii_alphanumeric() && !".-".contains(it), "");
        let home = object["metadata"]["namespace"].as_str().filter(|it| crate::settings::check_label("", it).is_ok());
        let namespace = if object.kind().starts_with("Cluster") { None } else { home.or(Some(self.namespace)) };
        self.notes.leftover(&resource, object.name(), namespace);
        object
    }
}

pub fn binds(binding: &Value, account: &str, namespace: &str) -> bool {
    binding["subjects"].items().iter().any(|subject| is_account(subject, account, namespace))
}

fn is_account(subject: &Value, account: &str, namespace: &str) -> bool {
    subject["kind"] == "ServiceAccount"
        && subject["name"] == account
        && ["", namespace].contains(&subject["namespace"].text())
}

/// Changes the references to a Secret: fields, flags and variables whose name says "secret".
fn rename_in(value: &mut Value, context: &str, before: &str, secret: &str) {
    let says_secret = |text: &str| text.to_ascii_lowercase().contains("secret");
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rename_in(item, context, before, secret)),
        Value::Object(members) => {
            let own_name = members.get("name").map(Json::text).unwrap_or_default().to_owned();
            for (key, member) in members {
                let context = match key.as_str() {
                    "name" => context,
                    "value" => &own_name,
                    key => key,
                };
                rename_in(member, context, before, secret);
            }
        }
        Value::String(text) if text == before && says_secret(context) => *text = secret.into(),
        Value::String(text) => {
            if let Some(flag) =
                text.strip_suffix(before).filter(|it| it.starts_with('-') && it.ends_with('=') && says_secret(it))
            {
                *text = format!("{flag}{secret}");
            }
        }
        _ => {}
    }
}
