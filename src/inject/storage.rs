//! Which Secret holds the certificate, under which keys, and who has written it so far.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Notes, Options,
    locate::{Webhook, behind, only},
    manifests::Manifests,
    sidecar,
};
use crate::{
    Error,
    objects::{Json, pod, tls_files},
    settings::{Flags, KeyNames},
};

/// Annotations on a Service that make OpenShift write a Secret.
pub const SERVICE_CA: [&str; 2] =
    ["service.beta.openshift.io/serving-cert-secret-name", "service.alpha.openshift.io/serving-cert-secret-name"];
/// Where controller-runtime looks by default.
const USUAL_DIRECTORY: &str = "/tmp/k8s-webhook-server/serving-certs";

pub struct Storage {
    /// The Secret that certkeel takes over or replaces, if any.
    pub before: Option<String>,
    pub secret: String,
    pub keys: KeyNames,
    /// Where to mount the Secret in a container that does not have it yet.
    pub directory: String,
    pub adopt: bool,
    /// The sidecar may restart a webhook that does not reload.
    pub may_restart: bool,
    pub client_auth: bool,
    /// Further names that the old certificate had.
    pub dns_names: Vec<String>,
}

pub fn find(
    manifests: &Manifests<'_>,
    webhook: &Webhook,
    options: &Options,
    notes: &mut Notes,
) -> Result<Storage, Error> {
    let workload = &webhook.workloads[0];
    let (spec, container) = (&workload.pod(manifests)["spec"], workload.container(manifests));
    let present = sidecar::present(spec, &webhook.service)?;
    let mounts = tls_files::mounts(spec, container);
    let before = match (&present, &options.secret) {
        (Some(flags), _) => Some(flags.text("secret").map_or(format!("{}-tls", webhook.service), String::from)),
        (None, Some(name)) => Some(name.clone()),
        (None, None) => {
            let mounted = |name: &String| mounts.iter().any(|mount| mount.secret == *name);
            let issued = issued_for(manifests, webhook);
            let likely = tls_files::likely_mounts(spec, container).into_iter().map(|mount| mount.secret).collect();
            let rounds = [issued.iter().filter(|name| mounted(name)).cloned().collect(), issued, likely];
            let candidates: Option<BTreeSet<String>> =
                rounds.into_iter().find(|names: &BTreeSet<String>| !names.is_empty());
            candidates.map(|names| only(names, "the Secret with the certificate", "secret")).transpose()?
        }
    };
    let named = before.as_deref().unwrap_or_default();
    let mount = mounts.iter().find(|mount| mount.secret == named);
    let directory = mount.map(|mount| mount.path.clone()).or_else(|| directory_named(container));
    let job = certgen_jobs(manifests, &webhook.namespace, named).find(|(_, _, creates)| *creates);
    let shipped = manifests.find("Secret", &webhook.namespace, named).map(|index| data_keys(&manifests[index]));
    let from_flags = |flags: &Flags, usual: [&str; 3]| {
        let name = |flag: &str, usual: &str| flags.text(flag).unwrap_or(usual).to_owned();
        KeyNames { cert: name("cert-name", usual[0]), key: name("key-name", usual[1]), ca: name("ca-name", usual[2]) }
    };
    let keys = (present.as_ref().map(|flags| from_flags(flags, ["tls.crt", "tls.key", "ca.crt"])))
        .or_else(|| job.map(|(_, flags, _)| from_flags(&flags, ["cert", "key", "ca"])))
        .or_else(|| tls_files::keys_named(container, directory.as_ref()?, mount.map_or(&[], |mount| &mount.items)))
        .or_else(|| tls_files::layout_of(shipped.as_ref()?))
        .unwrap_or_default();

    let certificates: Vec<&Value> = certificates(manifests, &webhook.namespace, named).map(|(_, it)| it).collect();
    let service = &manifests[webhook.service_index]["metadata"]["annotations"];
    // Such an owner goes on writing its Secret for as long as the cluster has its objects.
    let lives_on =
        present.is_none() && (!certificates.is_empty() || SERVICE_CA.iter().any(|key| service[*key] == named));
    let neighbour = if present.is_some() { None } else { neighbour_on(manifests, webhook, named) };
    if let Some(other) = neighbour {
        notes.warnings.push(format!(
            "Secret {named} also serves Service {other}, so its issuer stays: it must not write our targets' caBundle"
        ));
    }
    let secret = match &before {
        Some(name) if !lives_on && neighbour.is_none() => name.clone(),
        _ => unused_name(manifests, &webhook.service),
    };
    let listed =
        |key: &str| certificates.iter().flat_map(|it| it["spec"][key].items()).map(Json::text).collect::<Vec<_>>();
    let usual = crate::settings::WebhookSpec::new(&webhook.namespace, &webhook.service).names();
    let extra = |name: &&str| {
        neighbour.is_none()
            && !usual.contains(&crate::pki::Name::from_host(name))
            && !name.contains(|it: char| it.is_uppercase() || it == '$')
    };
    if mount.is_none() && present.is_none() {
        let directory = directory.as_deref().unwrap_or(USUAL_DIRECTORY);
        notes.warnings.push(format!(
            "container {} mounted no certificate: it must serve {} and {} from {directory}, reload them, and make none itself",
            workload.container, keys.cert, keys.key
        ));
    }
    let renamed =
        before.as_ref().filter(|name| **name != secret).map(|name| format!(", in place of {name}")).unwrap_or_default();
    notes.found.push(format!("Service {}/{}", webhook.namespace, webhook.service));
    notes.found.push(format!("Secret {secret}{renamed}, with {}, {} and {}", keys.cert, keys.key, keys.ca));
    notes.found.extend(webhook.targets.iter().map(|(id, _)| id.to_string()));
    Ok(Storage {
        adopt: present.is_none() && before.as_ref() == Some(&secret),
        may_restart: false,
        client_auth: listed("usages").contains(&"client auth"),
        dns_names: listed("dnsNames").into_iter().filter(extra).map(Into::into).collect(),
        directory: directory.unwrap_or_else(|| USUAL_DIRECTORY.into()),
        before: if neighbour.is_some() { None } else { before },
        secret,
        keys,
    })
}

pub fn is_cert_manager(object: &Value, kind: &str) -> bool {
    object.kind() == kind && object["apiVersion"].text().starts_with("cert-manager.io/")
}

/// cert-manager's Certificates that write this Secret.
pub fn certificates<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &'a str,
    secret: &'a str,
) -> impl Iterator<Item = (usize, &'a Value)> {
    manifests
        .within(namespace)
        .filter(move |(_, it)| is_cert_manager(it, "Certificate") && it["spec"]["secretName"] == secret)
}

/// kube-webhook-certgen's Jobs for this Secret, with their flags and whether they create it.
pub fn certgen_jobs<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &'a str,
    secret: &'a str,
) -> impl Iterator<Item = (usize, Flags, bool)> {
    all_certgen_jobs(manifests, namespace).filter(move |(_, flags, _)| flags.text("secret-name") == Some(secret))
}

pub fn data_keys(secret: &Value) -> Vec<&str> {
    let maps = [&secret["data"], &secret["stringData"]].into_iter().filter_map(Value::as_object);
    maps.flat_map(|map| map.keys().map(String::as_str)).collect()
}

fn all_certgen_jobs<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &'a str,
) -> impl Iterator<Item = (usize, Flags, bool)> {
    manifests.of_kind("Job", namespace).flat_map(|(index, job)| {
        pod::containers(&job["spec"]["template"]["spec"]).filter_map(move |container| {
            let (flags, does) = (pod::flags(container), |verb| pod::words(container).take(2).any(|word| word == verb));
            let creates = does("create") && flags.contains("host");
            ((creates || does("patch")) && flags.contains("secret-name")).then_some((index, flags, creates))
        })
    })
}

/// The Secrets that something in the manifests fills for our Service or our targets.
fn issued_for(manifests: &Manifests<'_>, webhook: &Webhook) -> BTreeSet<String> {
    let (namespace, host) = (&webhook.namespace, format!("{}.{}.svc", webhook.service, webhook.namespace));
    let injected = |name: &str| {
        let from = format!("{namespace}/{name}");
        webhook
            .targets
            .iter()
            .any(|(_, index)| manifests[*index]["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == from)
    };
    let certificates = manifests.within(namespace).map(|(_, it)| it).filter(|it| {
        let names_us = it["spec"]["dnsNames"].items().iter().any(|name| *name == host);
        is_cert_manager(it, "Certificate") && (names_us || injected(it.name()) && it["spec"]["isCA"] != true)
    });
    let jobs = all_certgen_jobs(manifests, namespace).filter_map(|(_, flags, _)| {
        let for_us = flags.text("host")?.split(',').any(|name| name.split('.').next() == Some(&webhook.service));
        if for_us { flags.text("secret-name").map(String::from) } else { None }
    });
    let annotations = &manifests[webhook.service_index]["metadata"]["annotations"];
    let names = certificates.map(|it| &it["spec"]["secretName"]).chain(SERVICE_CA.map(|key| &annotations[key]));
    names.filter_map(Value::as_str).map(Into::into).chain(jobs).collect()
}

/// Another webhook, in other Pods, that mounts this Secret. One Secret and its Lease serve one Service.
fn neighbour_on<'a>(manifests: &Manifests<'_>, webhook: &'a Webhook, secret: &str) -> Option<&'a String> {
    let uses = |spec: &Value| {
        pod::containers(spec).flat_map(|it| tls_files::mounts(spec, it)).any(|mount| mount.secret == secret)
    };
    webhook.neighbours.iter().find(|name| {
        let service = manifests.find("Service", &webhook.namespace, name);
        let mut backing = service.into_iter().flat_map(|it| behind(manifests, &webhook.namespace, &manifests[it]));
        backing.any(|(index, _, spec)| webhook.workloads.iter().all(|it| it.index != index) && uses(spec))
    })
}

/// The directory that a container's flags give for its certificate.
fn directory_named(container: &Value) -> Option<String> {
    let mut paths = tls_files::named_paths(container);
    paths.retain(|(name, _)| {
        name.contains("cert") && !["metrics", "client", "ssl_cert"].iter().any(|other| name.contains(other))
    });
    let (name, path) = paths.into_iter().next()?;
    let is_file = name.contains("file") || [".crt", ".pem"].iter().any(|ending| path.ends_with(ending));
    let directory = if is_file { path.rsplit_once('/')?.0.into() } else { path };
    // A read-only volume must not take the place of the container's scratch space.
    Some(directory).filter(|directory: &String| !matches!(directory.trim_end_matches('/'), "" | "/tmp"))
}

fn unused_name(manifests: &Manifests<'_>, service: &str) -> String {
    let text: String = manifests
        .all()
        .filter(|(_, it)| it.kind() != "CustomResourceDefinition")
        .map(|(_, it)| it.to_string())
        .collect();
    // The CA Secret's name must be free too.
    let free = |name: &String| !text.contains(&format!("\"{name}\"")) && !text.contains(&format!("\"{name}-ca\""));
    let names = [format!("{service}-tls"), format!("{service}-certkeel-tls")].into_iter();
    names.chain((2..).map(|number| format!("{service}-tls-{number}"))).find(free).unwrap_or_default()
}
