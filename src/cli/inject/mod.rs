//! `certkeel inject`: manifests in, manifests with certkeel out. It needs no cluster.

mod access;
mod cleanup;
mod locate;
mod manifests;
mod rotators;
mod sidecar;
mod storage;
mod stream;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io::{IsTerminal, Read},
};

use super::{
    Given,
    objects::{Json, hooks, matches, pod},
    terminal,
};
use crate::{Error, settings::check_label, text::plain};
use locate::Webhook;
use manifests::Manifests;

const LARGEST: u64 = 64 << 20;

#[derive(Clone, Default)]
struct Options {
    image: String,
    service: Option<String>,
    namespace: Option<String>,
    container: Option<String>,
    port: Option<u16>,
    secret: Option<String>,
    no_policy: bool,
}

/// The summary for standard error.
#[derive(Default)]
struct Notes {
    found: Vec<String>,
    changes: Vec<String>,
    warnings: Vec<String>,
    /// Commands that delete what stays behind in the cluster.
    leftovers: Vec<String>,
}

pub fn run(given: &Given<'_>) -> Result<(), Error> {
    let image = given.text("image").unwrap_or_default();
    if image.is_empty() || !image.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::flag("image", &image, "name certkeel's image, as in --image example.com/certkeel:0.1.0"));
    }
    let options = Options {
        image,
        service: given.text("service"),
        namespace: given.text("namespace"),
        container: given.text("container"),
        port: given.port("port")?,
        secret: given.text("secret"),
        no_policy: given.is_on("no-policy")?,
    };
    options.service.iter().try_for_each(|name| check_label("service", name))?;
    options.namespace.iter().try_for_each(|name| check_label("namespace", name))?;
    let (output, notes) = inject(&read(given.text("file").filter(|path| path != "-"))?, &options)?;
    terminal::print(&output)?;
    terminal::say(&notes.render());
    Ok(())
}

fn read(path: Option<String>) -> Result<Vec<u8>, Error> {
    let name = plain(path.as_deref().unwrap_or("standard input"));
    let unreadable = |error| Error::Local(format!("cannot read {name}: {error}"));
    let source: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(path).map_err(unreadable)?),
        None if std::io::stdin().is_terminal() => {
            return Err(Error::Settings("name a FILE, or pipe the manifests in".into()));
        }
        None => Box::new(std::io::stdin()),
    };
    let mut bytes = Vec::new();
    if source.take(LARGEST + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > LARGEST {
        return Err(Error::Local(format!("{name} is over the limit of 64 MiB: pass only the webhook's manifests")));
    }
    Ok(bytes)
}

fn inject(input: &[u8], options: &Options) -> Result<(String, Notes), Error> {
    let stream = stream::read(input)?;
    let (mut manifests, mut notes) = (Manifests::of(&stream), Notes::default());
    if manifests.all().next().is_none() {
        return Err(Error::Local("the input holds no objects: check the file, or the command that feeds it".into()));
    }
    let webhook = locate::webhook(&manifests, options, &mut notes)?;
    let mut storage = storage::find(&manifests, &webhook, options, &mut notes)?;
    storage.client_auth |= rotators::switch_off(&mut manifests, &webhook, &storage, &mut notes);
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

fn warn(manifests: &Manifests, webhook: &Webhook, settings: &crate::Settings, notes: &mut Notes) {
    let templates: Vec<_> = webhook.workloads.iter().filter_map(|it| pod::template(&manifests[it.index])).collect();
    let namespace = manifests.all().find(|(_, it)| it.kind() == "Namespace" && it.name() == webhook.namespace);
    let labels = namespace.map(|(_, it)| it["metadata"]["labels"].clone()).unwrap_or_default();
    for (id, index) in &webhook.targets {
        for block in hooks::self_blocks(&manifests[*index], settings, &labels, &templates) {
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
    fn render(&self) -> String {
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
