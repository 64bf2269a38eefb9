//! What is to be done for one webhook. It changes nothing.

use serde_json::Value;

use super::{
    Caution, Notes, Options,
    files::{self, Files},
    issuers::{Issuer, cert_manager, rotator},
    manifests::Manifests,
    programs,
    source::Source,
};
use crate::{
    Error,
    model::json::{Json, pod, tls_files},
    settings::{Flags, WebhookSpec, flags},
};

pub struct Conversion {
    pub source: Source,
    /// The Secret that certkeel keeps.
    pub secret: String,
    pub renaming: Renaming,
    pub files: Files,
    /// Those of `run`, apart from the ones that depend on the Pod.
    pub flags: Flags,
    pub spec: WebhookSpec,
    /// The old Certificate's spec.
    pub certificate: Option<Value>,
}

/// Who follows from the old Secret to the new one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renaming {
    Nobody,
    OwnPods,
    Everybody,
}

pub fn plan(
    manifests: &Manifests<'_>,
    source: Source,
    options: &Options,
    notes: &mut Notes,
) -> Result<Conversion, Error> {
    match source.program {
        Some(program) => program
            .refusal
            .iter()
            .for_each(|why| notes.refuse(format!("it is {}, and {why}", program.name))),
        None if source.issuer != Issuer::Certkeel && !source.keeps_issuer => {
            rotator::check(manifests, &source, notes)
        }
        None => {}
    }
    // The first cause is the one to mend. What follows from it would only bury it.
    let mut unsaid = Notes::default();
    let notes = if notes.has_refused() && options.caution != Caution::Force {
        &mut unsaid
    } else {
        notes
    };
    let files = files::decide(manifests, &source, options, notes);
    let (secret, renaming) = choose_secret(manifests, &source, &files, options, notes);
    let certificate = match source.issuer {
        _ if source.keeps_issuer || source.present.is_some() => None,
        Issuer::CertManager(index) => Some(manifests[index]["spec"].clone()),
        Issuer::CertManagerOutside { .. } if source.secret.is_some() => Some(Value::Null),
        _ => None,
    };
    let (spec, flags) = (WebhookSpec::new("", ""), Flags::default());
    let mut conversion = Conversion {
        source,
        secret,
        renaming,
        files,
        flags,
        spec,
        certificate,
    };
    conversion.flags = conversion.wanted_flags(manifests, options, notes);
    conversion.spec = spec_of(&conversion.flags, &conversion.source.webhook.namespace)?;
    conversion.check_other_users(manifests, options, notes);
    conversion.describe(manifests, notes);
    Ok(conversion)
}

/// The spec that a sidecar with these flags runs with.
pub fn spec_of(given: &Flags, namespace: &str) -> Result<WebhookSpec, Error> {
    let mut given = given.clone();
    given.retain(|_, text| pod::is_literal(text));
    given.insert(flags::NAMESPACE.name, namespace);
    let spec = WebhookSpec::from_flags(&given)?;
    spec.check().map(|()| spec)
}

fn choose_secret(
    manifests: &Manifests<'_>,
    source: &Source,
    files: &Files,
    options: &Options,
    notes: &mut Notes,
) -> (String, Renaming) {
    let webhook = &source.webhook;
    let wished = options
        .secret
        .clone()
        .filter(|name| Some(name) != source.secret.as_ref() && source.present.is_none());
    let fresh = || {
        wished
            .clone()
            .unwrap_or_else(|| unused_name(manifests, &webhook.service))
    };
    let Some(before) = &source.secret else {
        return (fresh(), Renaming::Nobody);
    };
    let is_shared = source.has_neighbour
        || source
            .program
            .is_some_and(|program| program.shares_its_secret);
    if source.present.is_some() || source.keeps_issuer {
        return (before.clone(), Renaming::Nobody);
    }
    if options.controller {
        if is_shared || *files != Files::Mounted || wished.is_some() {
            notes.refuse(
                "its Pods must change to get a Secret of their own: leave out --controller".into(),
            );
        }
        return (before.clone(), Renaming::Nobody);
    }
    let store = format!("{before}-ca");
    let lacks_a_store = manifests
        .find("Secret", &webhook.namespace, &store)
        .is_some()
        || cert_manager::certificate_of(manifests, &webhook.namespace, &store).is_some();
    match files {
        Files::AddAndTell(_) if is_shared => (fresh(), Renaming::Nobody),
        _ if is_shared => (fresh(), Renaming::OwnPods),
        _ if source.issuer.lives_on()
            || wished.is_some()
            || lacks_a_store
            || options.run.contains(flags::CA_SECRET.name) =>
        {
            (fresh(), Renaming::Everybody)
        }
        _ => (before.clone(), Renaming::Nobody),
    }
}

impl Conversion {
    /// Whether the Secret is only the webhook's.
    fn check_other_users(&self, manifests: &Manifests<'_>, options: &Options, notes: &mut Notes) {
        let Source {
            webhook,
            issuer,
            program,
            ..
        } = &self.source;
        let Some(before) = self
            .source
            .secret
            .as_ref()
            .filter(|_| *issuer != Issuer::Certkeel && !self.source.keeps_issuer)
        else {
            return;
        };
        if let (Issuer::CertManagerOutside { reference, .. }, None) = (issuer, program)
            && !options.run.contains(flags::CERT_LIFETIME.name)
        {
            notes.doubt(format!("Certificate {reference} is not in the input, so cert-manager's defaults are assumed: add it, or pass --cert-lifetime"));
        }
        if *before != self.secret && self.renaming != Renaming::Everybody {
            return;
        }
        let image = programs::repository(webhook.workloads[0].container(manifests)["image"].text());
        for (index, _, container) in manifests.containers(&webhook.namespace) {
            let is_known = program.is_some_and(|it| {
                it.is_plain() || programs::repository(container["image"].text()) == image
            });
            let mounts = tls_files::mounts(&manifests.template(index)["spec"], container);
            if !is_known
                && webhook.workloads.iter().all(|it| it.index != index)
                && mounts.iter().any(|mount| mount.secret == *before)
            {
                let (kind, name) = (manifests[index].kind(), manifests[index].name());
                notes.doubt(format!(
                    "{kind} {name} also mounts Secret {before}, and gets each change up to 2 minutes late. If it uses \
                     that for mTLS, use `certkeel controller --certificates`; if not, pass --program plain"
                ));
            }
        }
    }

    fn describe(&self, manifests: &Manifests<'_>, notes: &mut Notes) {
        let (
            Source {
                webhook,
                program,
                secret: before,
                ..
            },
            keys,
        ) = (&self.source, &self.spec.keys);
        let program = program
            .map(|program| format!(", which is {}", program.name))
            .unwrap_or_default();
        notes.found(format!(
            "Service {}/{}{program}",
            webhook.namespace, webhook.service
        ));
        webhook.shared_with.iter().for_each(|name| {
            notes.found(format!("Service {name}, which has the same certificate"))
        });
        let renamed = before
            .as_ref()
            .filter(|name| **name != self.secret)
            .map(|name| format!(", in place of {name}"));
        notes.found(format!(
            "Secret {}{}, with {}, {} and {}",
            self.secret,
            renamed.unwrap_or_default(),
            keys.cert,
            keys.key,
            keys.ca
        ));
        webhook
            .targets
            .iter()
            .for_each(|(id, _)| notes.found(id.to_string()));
        for workload in &webhook.workloads {
            let object = &manifests[workload.index];
            notes.found(format!(
                "{} {}, container {}, port {}",
                object.kind(),
                object.name(),
                workload.container,
                workload.port
            ));
        }
    }
}

fn unused_name(manifests: &Manifests<'_>, service: &str) -> String {
    let objects = manifests
        .all()
        .filter(|(_, it)| it.kind() != "CustomResourceDefinition");
    let text: String = objects.map(|(_, it)| it.to_string()).collect();
    // The CA Secret's name must be free too.
    let is_free = |name: &String| {
        !text.contains(&format!("\"{name}\"")) && !text.contains(&format!("\"{name}-ca\""))
    };
    let names = [format!("{service}-tls"), format!("{service}-certkeel-tls")].into_iter();
    names
        .chain((2..).map(|number| format!("{service}-tls-{number}")))
        .find(is_free)
        .unwrap_or_default()
}
