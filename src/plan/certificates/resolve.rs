//! From Certificates and Issuers to what the controller runs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{issuer, objects::CertificateObjects, scope::CertificateScope};
use crate::{
    model::{
        cert_manager::CertManagerObject,
        certificate::{refusal::Refusal, spec},
        family::Family,
        name::NamespacedName,
        secret::Secret,
        snapshot::Known,
    },
    pki::{Cert, Shape},
    settings::{CertificateSpec, Owner, Signer, WebhookSpec},
};

pub type Resolutions = BTreeMap<NamespacedName, Resolution>;

pub enum Resolution {
    /// Its issuer is of another API group.
    Foreign,
    /// Its Secret is yet to be read.
    Pending,
    Refused(Refusal),
    Accepted(Box<ResolvedCertificate>),
}

/// A Certificate that certkeel can issue.
pub struct ResolvedCertificate {
    pub certificate: Arc<CertificateSpec>,
    pub secret: NamespacedName,
    /// The Secrets of the CAs above it, nearest first. There are none under a `selfSigned` Issuer.
    pub above: Vec<NamespacedName>,
    pub family: Arc<Family>,
}

pub fn resolve(objects: &CertificateObjects, scope: &CertificateScope) -> Resolutions {
    let owners = owners(objects);
    let mut resolved = Resolutions::new();
    let mut orders = BTreeMap::new();
    for (place, resource) in &objects.certificates {
        match order(resource, objects, scope, &owners) {
            _ if spec::is_foreign(resource) => {
                drop(resolved.insert(place.clone(), Resolution::Foreign))
            }
            Ok(order) => drop(orders.insert(place.clone(), order)),
            Err(refusal) => drop(resolved.insert(place.clone(), Resolution::Refused(refusal))),
        }
    }
    trace_ancestors(&mut orders);
    let families = families(
        orders.values().filter(|order| !order.is_in_a_circle()),
        objects,
    );
    for (place, mut order) in orders {
        order.family = families.get(order.top()).cloned().unwrap_or_default();
        let outcome = match objects
            .secrets
            .get(&order.secret)
            .map(|watched| (&watched.secret, &watched.watch_error))
        {
            _ if order.is_in_a_circle() => Resolution::Refused(order.circle()),
            Some((Known::Present(secret), _)) => match order.refusal_of(secret) {
                Some(refusal) => Resolution::Refused(refusal),
                None => Resolution::Accepted(Box::new(order)),
            },
            Some((Known::Absent, _)) => Resolution::Accepted(Box::new(order)),
            Some((Known::Unread, Some(fault))) if fault.is_refusal() => {
                Resolution::Refused(Refusal::new(
                    "PermissionsLost",
                    format!("its Secret cannot be read: {fault}"),
                ))
            }
            _ => Resolution::Pending,
        };
        resolved.insert(place, outcome);
    }
    resolved
}

impl ResolvedCertificate {
    pub fn shape(&self) -> &Shape {
        &self.certificate.profile.shape
    }

    pub fn webhook_spec(&self, scope: &CertificateScope) -> WebhookSpec {
        let lifetime = Duration::from_secs(self.shape().lifetime.unsigned_abs());
        let signer = match self.above.first() {
            Some(ca) => Signer::UserCa(ca.name.clone()),
            None if self.shape().is_ca => Signer::Itself,
            None => Signer::OwnCa { adopt: true },
        };
        WebhookSpec {
            owner: Owner::Certificate(self.certificate.clone()),
            signer,
            namespace: self.secret.namespace.clone(),
            secret: self.secret.name.clone(),

            cert_lifetime: lifetime,
            // A CA of certkeel's own is replaced with a third left, and so never ends before a leaf is due.
            ca_lifetime: scope.defaults.ca_lifetime.max(3 * lifetime),

            ..scope.defaults.clone()
        }
    }

    fn top(&self) -> &NamespacedName {
        self.above.last().unwrap_or(&self.secret)
    }

    fn is_in_a_circle(&self) -> bool {
        self.above.contains(&self.secret)
    }

    fn circle(&self) -> Refusal {
        let names: Vec<&str> = self.above.iter().map(|ca| ca.name.as_str()).collect();
        let message = format!(
            "its Issuers form a circle through Secret {}: let one of these Certificates use a selfSigned Issuer",
            names.join(", ")
        );
        Refusal::new("IssuerCircle", message)
    }

    fn refusal_of(&self, secret: &Secret) -> Option<Refusal> {
        let NamespacedName { namespace, name } = &self.secret;
        if let Some(service) = secret.made_for().filter(|_| secret.has_our_leaf()) {
            let message = format!(
                "certkeel keeps Secret {name} for Service {service}: pick another secretName, or stop that and run: \
                 kubectl label secret {name} -n {namespace} certkeel.io/service-"
            );
            return Some(Refusal::new("IncorrectCertificate", message));
        }
        let profile = &self.certificate.profile;
        if profile.keeps_key
            && secret
                .tls_pair()
                .is_ok_and(|pair| !profile.fits_key_of(&pair))
        {
            let message = format!(
                "the key in Secret {name} is not {}, and spec.privateKey.rotationPolicy is Never: make that Always",
                profile.algorithm
            );
            return Some(Refusal::new("CannotRegenerateKey", message));
        }
        None
    }
}

fn order(
    resource: &CertManagerObject,
    objects: &CertificateObjects,
    scope: &CertificateScope,
    owners: &Owners<'_>,
) -> Result<ResolvedCertificate, Refusal> {
    let (mut certificate, secret) = spec::read(resource)?;
    let secret = NamespacedName::new(&resource.metadata.namespace, secret);
    if let Some(owner) = owners
        .get(&secret)
        .filter(|owner| **owner != certificate.name)
    {
        let message = format!(
            "Secret {} belongs to Certificate {owner}: give this one another secretName",
            secret.name
        );
        return Err(Refusal::new("IncorrectCertificate", message));
    }
    let reference = &certificate.issuer;
    let named = format!("{} {}", reference.kind(), reference.name);
    let namespace = if reference.kind() == "Issuer" {
        secret.namespace.clone()
    } else {
        String::new()
    };
    let Some(found) = objects
        .issuers
        .get(&NamespacedName::new(namespace, &reference.name))
    else {
        return Err(Refusal::new(
            "IssuerNotFound",
            format!("{named} does not exist: create it, or correct spec.issuerRef"),
        ));
    };
    let ca = issuer::ca_secret(found, scope).map_err(|refusal| {
        Refusal::new(
            refusal.reason,
            format!("{named} cannot be used, since {}", refusal.message),
        )
    })?;
    if let Some(NamespacedName { namespace, .. }) = &ca {
        if !scope.serves(namespace) {
            let message = format!(
                "the CA of {named} is in namespace {namespace}: add that to the controller's --namespaces, or change \
                 its --cluster-resource-namespace"
            );
            return Err(Refusal::new("IssuerNotReady", message));
        }
        certificate.ca_namespace.clone_from(namespace);
    }
    Ok(ResolvedCertificate {
        certificate: Arc::new(certificate),
        secret,
        above: ca.into_iter().collect(),
        family: Arc::default(),
    })
}

/// By Secret: the name of the Certificate that may write it.
type Owners<'a> = BTreeMap<NamespacedName, &'a str>;

/// The one that the Secret names keeps it. Otherwise the oldest gets it.
fn owners(objects: &CertificateObjects) -> Owners<'_> {
    let mut claims = Vec::new();
    for resource in objects.certificates.values() {
        let Some(place) = spec::secret_of(resource) else {
            continue;
        };
        let name = resource.metadata.name.as_str();
        let is_named = objects
            .secret(&place)
            .get()
            .and_then(Secret::certificate_name)
            == Some(name);
        claims.push((
            !is_named,
            &resource.metadata.creation_timestamp,
            name,
            place,
        ));
    }
    claims.sort();
    // The last entry for a key stays.
    claims
        .into_iter()
        .rev()
        .map(|(.., name, place)| (place, name))
        .collect()
}

/// Follows each Issuer's CA up to one that no Certificate here has a CA sign, or round a circle once.
fn trace_ancestors(orders: &mut BTreeMap<NamespacedName, ResolvedCertificate>) {
    let parent =
        |order: &ResolvedCertificate| Some((order.secret.clone(), order.above.first()?.clone()));
    let parents: BTreeMap<NamespacedName, NamespacedName> =
        orders.values().filter_map(parent).collect();
    for order in orders.values_mut() {
        while let Some(next) = order
            .above
            .last()
            .and_then(|ca| parents.get(ca))
            .filter(|it| !order.above.contains(it))
        {
            order.above.push(next.clone());
        }
    }
}

/// By the Secret at the top of each.
fn families<'a>(
    orders: impl Iterator<Item = &'a ResolvedCertificate>,
    objects: &CertificateObjects,
) -> BTreeMap<NamespacedName, Arc<Family>> {
    let mut members = BTreeMap::<&NamespacedName, Vec<&ResolvedCertificate>>::new();
    orders.for_each(|order| members.entry(order.top()).or_default().push(order));
    members
        .into_iter()
        .map(|(top, members)| (top.clone(), Arc::new(family(&members, objects))))
        .collect()
}

fn family(members: &[&ResolvedCertificate], objects: &CertificateObjects) -> Family {
    let mut common: Option<Vec<Cert>> = None;
    let mut longest_leaf = 0;
    for order in members {
        let secret = objects.secret(&order.secret);
        let pair = secret.get().and_then(|secret| secret.tls_pair().ok());
        // A root without names is served by nobody.
        if !order.above.is_empty() || !order.shape().is_ca || !order.shape().names().is_empty() {
            let present = pair
                .as_ref()
                .map_or(0, |pair| pair.cert().not_after - pair.cert().not_before);
            longest_leaf = longest_leaf.max(present).max(order.shape().lifetime);
        }
        let trusted = match secret.get() {
            Some(secret) if pair.is_some() && order.refusal_of(secret).is_none() => secret.ca_crt(),
            None if !secret.is_read() => &[],
            _ => continue,
        };
        common
            .get_or_insert_with(|| trusted.to_vec())
            .retain(|ca| trusted.contains(ca));
    }
    Family {
        common: common.unwrap_or_default(),
        longest_leaf,
    }
}
