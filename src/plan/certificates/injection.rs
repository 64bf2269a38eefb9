//! Which entries get which CAs, under cainjector's rules, and whose Pods they call.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    objects::CertificateObjects,
    resolve::{Resolution, Resolutions, ResolvedCertificate},
};
use crate::{
    clock::{NextWake, Unix},
    model::{
        certificate::spec,
        entry::{Destination, Entry},
        name::NamespacedName,
        pending_write::PendingWrite,
        target_object::{InjectionSource, TargetObject, Targets, WatchedTarget},
    },
    pki::Cert,
    plan::rotation::bundle::with_trust,
    settings::{TargetId, is_subdomain},
};

#[derive(Default)]
pub struct Injection {
    /// By Certificate.
    pub by_certificate: BTreeMap<NamespacedName, Part>,
    /// For the CAs that no Certificate of ours keeps. They are only copied.
    pub copies: Vec<PendingWrite>,
}

/// What falls to one Certificate.
#[derive(Default)]
pub struct Part {
    pub targets: Targets,
    /// The Services that serve its leaf.
    pub services: BTreeSet<String>,
}

/// Where a target's CAs come from.
struct Origin<'a> {
    secret: NamespacedName,
    /// The Certificate that certkeel issues into that Secret.
    keeper: Option<(&'a NamespacedName, &'a ResolvedCertificate)>,
}

pub fn secrets_named_by(targets: &Targets) -> Vec<NamespacedName> {
    let named = |watched: &WatchedTarget| match &watched.object.source {
        Some(InjectionSource::Secret(reference)) => place(reference),
        _ => None,
    };
    targets.values().filter_map(named).collect()
}

pub fn assign_targets(
    objects: &CertificateObjects,
    resolved: &Resolutions,
    next_wake: &mut NextWake,
    now: Unix,
) -> Injection {
    let mut kept = Vec::new();
    for (place, outcome) in resolved {
        if let Resolution::Accepted(order) = outcome {
            kept.push((place, order.as_ref()));
        }
    }
    let mut injection = Injection::default();
    for (
        id,
        WatchedTarget {
            object,
            watch_error: fault,
        },
    ) in &objects.targets
    {
        let Some(origin) = object
            .source
            .as_ref()
            .and_then(|source| origin(source, objects, &kept))
        else {
            continue;
        };
        let mut entries = BTreeMap::<&NamespacedName, Vec<Arc<Entry>>>::new();
        // An APIService that skips verification can have no bundle, and its chart owns that choice.
        for entry in object.target.entries.iter().filter(|entry| !entry.insecure) {
            let server = server(entry, &origin, &kept);
            if let (
                Some(place),
                Destination::Service {
                    namespace, name, ..
                },
            ) = (server, &entry.destination)
                && *namespace == place.namespace
            {
                injection
                    .by_certificate
                    .entry(place.clone())
                    .or_default()
                    .services
                    .insert(name.clone());
            }
            for place in BTreeSet::from_iter(
                server
                    .into_iter()
                    .chain(origin.keeper.map(|(place, _)| place)),
            ) {
                entries.entry(place).or_default().push(entry.clone());
            }
        }
        for (place, entries) in entries {
            let slot = WatchedTarget {
                object: Arc::new(object.with_only(entries)),
                watch_error: fault.clone(),
            };
            injection
                .by_certificate
                .entry(place.clone())
                .or_default()
                .targets
                .insert(id.clone(), slot);
        }
        if let (None, Some(secret), None) =
            (origin.keeper, objects.secret(&origin.secret).get(), fault)
        {
            injection
                .copies
                .extend(copy(id, object, secret.ca_crt(), next_wake, now));
        }
    }
    injection
}

/// `None` where cainjector would refuse.
fn origin<'a>(
    source: &InjectionSource,
    objects: &CertificateObjects,
    kept: &[(&'a NamespacedName, &'a ResolvedCertificate)],
) -> Option<Origin<'a>> {
    match source {
        InjectionSource::Secret(reference) => {
            let secret = place(reference)?;
            let keeper = kept
                .iter()
                .find(|(_, order)| order.secret == secret)
                .copied();
            objects
                .secret(&secret)
                .get()?
                .allows_injection()
                .then_some(Origin { secret, keeper })
        }
        InjectionSource::Certificate(reference) => {
            let named = place(reference)?;
            let secret = spec::secret_of(objects.certificates.get(&named)?)?;
            let keeper = kept.iter().find(|(place, _)| **place == named).copied();
            let is_its_own = objects
                .secret(&secret)
                .get()
                .is_some_and(|it| it.certificate_name() == Some(&named.name));
            (keeper.is_some() || is_its_own).then_some(Origin { secret, keeper })
        }
    }
}

/// The Certificate whose leaf answers this entry: the one that it names, or else the only one below that could.
fn server<'a>(
    entry: &Entry,
    origin: &Origin<'a>,
    kept: &[(&'a NamespacedName, &'a ResolvedCertificate)],
) -> Option<&'a NamespacedName> {
    let host = entry.destination.host();
    if let Some((place, _)) = origin
        .keeper
        .filter(|(_, order)| order.shape().can_serve(&host))
    {
        return Some(place);
    }
    // Under a ClusterIssuer, any namespace can ask for any name. It must not get to write another's bundle.
    let home = match &entry.destination {
        Destination::Service { namespace, .. } => namespace,
        Destination::Url { .. } => &origin.secret.namespace,
    };
    let mut below = kept.iter().filter(|(name, order)| {
        name.namespace == *home
            && order.above.contains(&origin.secret)
            && order.shape().can_serve(&host)
    });
    let (only, _) = below.next()?;
    below.next().is_none().then_some(*only)
}

/// Adds what is missing, and drops only what has expired.
fn copy(
    id: &TargetId,
    object: &TargetObject,
    cas: &[Cert],
    next_wake: &mut NextWake,
    now: Unix,
) -> Option<PendingWrite> {
    let cas: Vec<Cert> = cas
        .iter()
        .filter(|ca| ca.not_after > now)
        .cloned()
        .collect();
    let mut entries = with_trust(&object.target, &cas);
    entries
        .iter_mut()
        .for_each(|(_, bundle)| bundle.retain(|ca| ca.not_after > now));
    let is_due = !entries.is_empty() && object.target.may_change(&cas, next_wake);
    is_due.then(|| PendingWrite::bundles(id, &object.target.version, &entries))
}

fn place(reference: &str) -> Option<NamespacedName> {
    let (namespace, name) = reference.split_once('/')?;
    (is_subdomain(namespace, 63) && is_subdomain(name, 253))
        .then(|| NamespacedName::new(namespace, name))
}
