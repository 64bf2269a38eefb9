//! Where each webhook's certificate comes from today, and which Services have the same one.

use std::collections::BTreeSet;

use super::{
    Caution, Notes, Options, Program, files,
    issuers::{self, Issuer},
    locate::{self, Webhook, only},
    manifests::Manifests,
    programs::Reads,
    sidecar,
};
use crate::{
    Error,
    model::{
        json::{Json, pod, tls_files, tls_files::Mount},
        service::MANAGED,
    },
    settings::{Flags, flags},
};

pub struct Source {
    pub webhook: Webhook,
    pub program: Option<&'static Program>,
    /// The flags of the sidecar that an earlier run has added.
    pub present: Option<Flags>,
    pub secret: Option<String>,
    /// Of that Secret, in the webhook's container.
    pub mount: Option<Mount>,
    pub issuer: Issuer,
    /// Only its name suggests that the Secret is this webhook's.
    pub is_guess: bool,
    /// The Secret is also another webhook's, in other Pods.
    pub has_neighbour: bool,
    /// `--inject-only`, from this run or from an earlier one.
    pub keeps_issuer: bool,
}

/// One for each certificate that is to be kept.
pub fn find_all(
    manifests: &Manifests<'_>,
    options: &Options,
    notes: &mut Notes,
) -> Result<Vec<Source>, Error> {
    let asked =
        locate::asked(manifests, options, notes).map_err(|error| explain(manifests, error))?;
    let mut sources = Vec::new();
    for webhook in asked {
        notes.turn_to(&webhook.service);
        let source = Source::of(manifests, webhook, options);
        sources.push(source.map_err(|error| {
            if options.caution == Caution::Force {
                error
            } else {
                explain(manifests, error)
            }
        })?);
    }
    // A Service that was not asked for comes along if it has the same files.
    let others = locate::others(
        manifests,
        sources.iter().map(|source| &source.webhook),
        options,
    );
    let others = others
        .into_iter()
        .filter_map(|webhook| Source::of(manifests, webhook, &Options::default()).ok());
    let mut groups: Vec<Source> = Vec::new();
    let all = sources
        .into_iter()
        .map(|source| (source, true))
        .chain(others.map(|source| (source, false)));
    for (mut source, is_asked) in all {
        let same_secret = |group: &&mut Source| {
            group.webhook.namespace == source.webhook.namespace
                && group.secret.is_some()
                && group.secret == source.secret
        };
        let mut sharing: Vec<&mut Source> = groups.iter_mut().filter(same_secret).collect();
        if let Some(group) = sharing
            .iter_mut()
            .find(|group| group.webhook.has_pods_of(&source.webhook))
        {
            if !group.would_mistake(&source) {
                group.join(source, notes);
                continue;
            }
            let insecure = if source.webhook.is_insecure {
                &mut source
            } else {
                &mut **group
            };
            insecure.forget_secret();
        } else {
            source.has_neighbour = !sharing.is_empty();
            sharing
                .iter_mut()
                .for_each(|group| group.has_neighbour = true);
        }
        groups.extend(is_asked.then_some(source));
    }
    match options.flag_for_one_webhook() {
        Some(flag) if groups.len() > 1 => {
            let names = groups.iter().map(|group| &group.webhook.service);
            only(
                names,
                &format!("which Service --{flag} is for"),
                flags::SERVICE.name,
            )
            .map(|_| Vec::new())
        }
        _ => Ok(groups),
    }
}

/// Where a program cannot be converted, that says more than a missing flag.
fn explain(manifests: &Manifests<'_>, error: Error) -> Error {
    let containers = manifests
        .all()
        .filter_map(|(_, it)| pod::template(it))
        .flat_map(|it| it["spec"]["containers"].items());
    let mut programs =
        containers.filter_map(|container| Program::of_image(container["image"].text()));
    match programs.find_map(|program| Some((program.name, program.refusal?))) {
        Some((name, why)) if matches!(error, Error::Settings(_)) => {
            Error::Settings(format!("{error}\n{name} cannot be converted: {why}"))
        }
        _ => error,
    }
}

impl Source {
    fn of(manifests: &Manifests<'_>, webhook: Webhook, options: &Options) -> Result<Self, Error> {
        let workload = &webhook.workloads[0];
        let (spec, container) = (
            &workload.pod(manifests)["spec"],
            workload.container(manifests),
        );
        let program = options
            .program
            .or_else(|| Program::of_image(container["image"].text()));
        let present = sidecar::present(spec, &webhook.service)?;
        let service = &manifests[webhook.service_index]["metadata"];
        let is_labelled = service["labels"][MANAGED] == "true";

        let earlier = present
            .as_ref()
            .and_then(|present| present.text(flags::INJECT_ONLY.name));
        let earlier = earlier.or(service["annotations"]["certkeel.io/inject-only"].as_str());
        let keeps_issuer = matches!(
            options.run.text(flags::INJECT_ONLY.name).or(earlier),
            Some("true" | "1")
        );

        let mounts = tls_files::mounts(spec, container);
        let is_mounted = |name: &String| mounts.iter().any(|mount| mount.secret == *name);
        let issued = issuers::issued_for(manifests, &webhook);
        let named: Option<String> = match (&present, program.map(|program| program.reads)) {
            (Some(flags), _) => Some(sidecar::secret_of(flags)),
            (None, Some(Reads::Api(flag))) => pod::flags(container).text(flag).map(String::from),
            _ if is_labelled && options.secret.is_none() => {
                service["annotations"]["certkeel.io/secret"]
                    .as_str()
                    .map(String::from)
            }
            _ => options
                .secret
                .clone()
                .filter(|name| is_mounted(name) || issued.contains(name)),
        };
        let mut likely = tls_files::likely_mounts(spec, container);
        // With a `--secret` that is not mounted, only a Secret that the program is known to serve gets that name.
        likely.retain(|mount| options.secret.is_none() || files::is_served(container, mount));
        let rounds: [BTreeSet<String>; 4] = [
            named.into_iter().collect(),
            issued
                .iter()
                .filter(|name| is_mounted(name))
                .cloned()
                .collect(),
            issued,
            likely.into_iter().map(|mount| mount.secret).collect(),
        ];
        let is_guess = rounds[..3].iter().all(BTreeSet::is_empty);
        let secret = match rounds.into_iter().find(|names| !names.is_empty()) {
            Some(names) => Some(only(
                names,
                "the Secret with the certificate",
                flags::SECRET.name,
            )?),
            None => options.secret.clone(),
        };
        let issuer = match Issuer::of(manifests, &webhook, secret.as_deref()) {
            Issuer::Unknown if present.is_some() || is_labelled => Issuer::Certkeel,
            issuer => issuer,
        };
        let mount = mounts
            .iter()
            .find(|mount| Some(&mount.secret) == secret.as_ref())
            .cloned();
        Ok(Self {
            webhook,
            program,
            present,
            secret,
            mount,
            issuer,
            is_guess,
            has_neighbour: false,
            keeps_issuer,
        })
    }

    /// A port that nobody verifies today most likely has a certificate of its own making.
    fn would_mistake(&self, other: &Self) -> bool {
        let is_unproven = |source: &Self| {
            source.webhook.is_insecure && source.is_guess && source.program.is_none()
        };
        self.port() != other.port() && (is_unproven(self) || is_unproven(other))
    }

    fn forget_secret(&mut self) {
        self.secret = None;
        self.mount = None;
        self.issuer = Issuer::Unknown;
    }

    fn join(&mut self, mut other: Self, notes: &mut Notes) {
        // The Service that has a sidecar or that calls depend on stays the first.
        let leads = |source: &Self| {
            let first = source
                .present
                .as_ref()
                .and_then(|present| present.text(flags::SERVICE.name));
            (
                first == Some(&source.webhook.service),
                !source.webhook.is_insecure,
            )
        };
        if leads(&other) > leads(self) {
            other.has_neighbour = self.has_neighbour;
            other.program = self.program.or(other.program);
            std::mem::swap(self, &mut other);
        }
        if self.port() != other.port() && other.is_guess && self.program.is_none() {
            let (service, port) = (&other.webhook.service, other.port());
            notes.doubt(format!(
                "Service {service} calls port {port}: check that it serves the same Secret as port {}",
                self.port()
            ));
        }
        notes.merge(&other.webhook.service);
        self.webhook.share_with(other.webhook);
    }

    fn port(&self) -> u16 {
        self.webhook.workloads[0].port
    }
}
