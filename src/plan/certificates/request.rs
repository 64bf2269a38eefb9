//! What `certkeel rotate` writes for a Certificate or for a user's CA, or why it refuses.

use jiff::Timestamp;
use serde_json::json;

use super::{
    claims,
    objects::CertificateObjects,
    resolve::{Resolution, Resolutions, accepted},
    resolved::ResolvedCertificate,
};
use crate::{
    model::{
        forced_out::{ForcedOut, MOST_FORCED_OUT},
        kind::Kind,
        name::NamespacedName,
        pending_write::PendingWrite,
        secret::{FORCED_OUT, Rotation, Secret},
        snapshot::CaRequest,
    },
    pki::Cert,
    plan::writes::rotation_patch,
    settings::CA_SECRET_SUFFIX,
    text::list_first_few,
};

/// A request, and how to tell that it has been carried out.
pub struct RotationRequest {
    pub write: PendingWrite,
    pub goal: RotationGoal,
    /// What the user should know, as whole sentences.
    pub remarks: Vec<String>,
}

/// The state that a request leads to.
pub struct RotationGoal {
    /// The Certificate's Secret, or the Secret of the user's CA.
    pub secret: NamespacedName,
    pub change: AwaitedChange,
}

/// What must change.
pub enum AwaitedChange {
    /// This leaf is replaced. If it is a CA, the leaves below it follow.
    Leaf(Cert),
    /// The leaf comes from another CA than these.
    Ca(Vec<Cert>),
    /// Nothing trusts these CAs any more, and the new CA has another key.
    ForcedOut(Vec<Cert>),
}

/// Plans requests from the objects as the command has read them.
pub struct RequestPlanner<'a> {
    /// They must include the CA Secret of the Certificate in question.
    pub objects: &'a CertificateObjects,
    pub resolutions: &'a Resolutions,
    pub now: Timestamp,
}

/// The name of the Secret in which certkeel keeps the CAs of the Certificate that has `secret`.
pub fn ca_secret_of(secret: &NamespacedName) -> NamespacedName {
    NamespacedName::new(
        &secret.namespace,
        format!("{}{CA_SECRET_SUFFIX}", secret.name),
    )
}

impl RequestPlanner<'_> {
    /// The request of `rotate --certificate`.
    pub fn for_certificate(
        &self,
        name: &NamespacedName,
        asked: Rotation,
    ) -> Result<RotationRequest, String> {
        let certificate = self.accepted_certificate(name)?;
        let serving = self.writable(&certificate.secret)?;
        let leaf = match serving.tls_pair() {
            Ok(pair) if serving.is_certified() => pair.cert().clone(),
            _ => {
                return Err(format!(
                    "certkeel has not issued Certificate {name} yet: see kubectl get certificates -A -o wide"
                ));
            }
        };
        let is_ca = certificate.shape().is_ca;
        match (asked, certificate.issuer_secret()) {
            (Rotation::Ca(CaRequest::Forced), Some(_)) if is_ca => Err(format!(
                "Certificate {name} is an intermediate, and bundles hold only its root. To drop it, {}",
                self.how_to_rotate(certificate.root_secret(), true)
            )),
            (Rotation::Ca(request), Some(issuer)) if !is_ca => {
                let is_forced = request == CaRequest::Forced;
                let ca = if is_forced {
                    certificate.root_secret()
                } else {
                    issuer
                };
                let how = self.how_to_rotate(ca, is_forced);
                Err(format!(
                    "other Certificates may share the CA of Certificate {name}. To replace it for all, {how}"
                ))
            }
            (Rotation::Ca(CaRequest::Forced), None) => self.force_own_root(certificate),
            (Rotation::Ca(CaRequest::Staged), None) if !is_ca => {
                let ca_secret = self.writable(&ca_secret_of(&certificate.secret))?;
                let change = AwaitedChange::Ca(ca_secret.as_ca_secret().list.certs());
                Ok(self.unforced_request(certificate, ca_secret, asked, change))
            }
            // The leaf of a CA Certificate is the CA.
            _ => Ok(self.unforced_request(
                certificate,
                serving,
                Rotation::Leaf,
                AwaitedChange::Leaf(leaf),
            )),
        }
    }

    /// The request of `rotate --ca-secret NAME --force`.
    pub fn for_user_ca(&self, name: &NamespacedName) -> Result<RotationRequest, String> {
        let secret = self.existing(name)?;
        let mut certificates = accepted(self.resolutions);
        if let Some(owner) = certificates.find(|certificate| certificate.secret == *name) {
            return Err(format!(
                "certkeel issues Secret {name}, so {}",
                self.how_to_rotate(owner.root_secret(), true)
            ));
        }
        let pair = secret.tls_pair().map_err(|error| {
            format!("Secret {name} holds no CA ({error}): put the new one there first")
        })?;

        let mut old_cas = self.cas_trusted_under(name);
        for claims in claims::find(self.objects, self.resolutions) {
            if claims.source.is_some_and(|source| source.secret == *name) {
                old_cas.extend_from_slice(&claims.entry.cas);
            }
        }
        old_cas.retain(|ca| !pair.chain().is_anchored_by(ca));
        let root = pair.chain().completed_from(secret.ca_crt()).top().clone();
        if old_cas.is_empty() {
            return Err(format!(
                "nothing under Secret {name} trusts any root but its present one, {root} ({}): put \
                 a CA with a new key there first, and under a new root if it is an intermediate",
                root.subject
            ));
        }
        if old_cas.iter().any(|ca| pair.key().matches(ca)) {
            return Err(format!(
                "the CA in Secret {name} has the key of the old one: make one with a new key"
            ));
        }
        let mut request = self.force_out(name, secret, old_cas);
        request.remarks.push(format!(
            "The root {root} ({}) stays, since Secret {name} is under it.",
            root.subject
        ));
        Ok(request)
    }

    fn force_own_root(&self, certificate: &ResolvedCertificate) -> Result<RotationRequest, String> {
        let serving = self.writable(&certificate.secret)?;
        let ca_secret = self.writable(&ca_secret_of(&certificate.secret))?;
        let mut old_cas = ca_secret.as_ca_secret().list.certs();
        old_cas.extend_from_slice(serving.ca_crt());
        // A member with long leaves may still trust an earlier version of this root.
        let mut earlier = self.cas_trusted_under(&certificate.secret);
        earlier.retain(|ca| old_cas.iter().any(|old| old.subject == ca.subject));
        old_cas.extend(earlier);
        let root_key_secret = if certificate.shape().is_ca {
            serving
        } else {
            ca_secret
        };
        Ok(self.force_out(&certificate.secret, root_key_secret, old_cas))
    }

    /// Records `old_cas` on the Secret `root_key_secret`. `root` is the Secret at the top of the chain.
    fn force_out(
        &self,
        root: &NamespacedName,
        root_key_secret: &Secret,
        old_cas: Vec<Cert>,
    ) -> RotationRequest {
        let earlier = root_key_secret.forced_out();
        let now = self.now.as_second();
        let overdue = if now >= earlier.deadline() {
            &earlier.cas
        } else {
            &earlier.overdue
        };
        let mut record = ForcedOut {
            cas: Vec::new(),
            keys: old_cas
                .iter()
                .map(Cert::key_fingerprint)
                .chain(earlier.keys.iter().copied())
                .take(MOST_FORCED_OUT)
                .collect(),
            at: now,
            overdue: overdue.clone(),
        };
        for ca in old_cas.iter().map(|ca| ca.fingerprint).chain(earlier.cas) {
            if !record.cas.contains(&ca) && record.cas.len() < MOST_FORCED_OUT {
                record.cas.push(ca);
            }
        }
        let metadata = &root_key_secret.metadata;
        let annotations = json!({FORCED_OUT: json!(record).to_string()});
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations}});

        let mut keep_their_keys = Vec::new();
        for member in self.members_under(root) {
            let is_the_ca = member.secret == *root && member.shape().is_ca;
            if member.spec.profile.keeps_key && !is_the_ca {
                keep_their_keys.push(member.name());
            }
        }
        RotationRequest {
            write: PendingWrite::patch(
                Kind::SECRET.named(&metadata.namespace, &metadata.name),
                patch,
            ),
            goal: RotationGoal {
                secret: root.clone(),
                change: AwaitedChange::ForcedOut(old_cas),
            },
            remarks: remarks_on_kept_keys(&keep_their_keys),
        }
    }

    /// Leaves a request on `secret`, as `rotate` does for a Service.
    fn unforced_request(
        &self,
        certificate: &ResolvedCertificate,
        secret: &Secret,
        asked: Rotation,
        change: AwaitedChange,
    ) -> RotationRequest {
        let metadata = &secret.metadata;
        let patch = rotation_patch(asked, &metadata.resource_version, self.now);
        let mut remarks = Vec::new();
        if certificate.spec.profile.keeps_key {
            remarks = remarks_on_kept_keys(&[certificate.name()]);
        }
        if asked != Rotation::Leaf || certificate.shape().is_ca {
            remarks.push("The old CA stays trusted until its leaves have expired. After a leak, use --force.".into());
        }
        RotationRequest {
            write: PendingWrite::patch(
                Kind::SECRET.named(&metadata.namespace, &metadata.name),
                patch,
            ),
            goal: RotationGoal {
                secret: certificate.secret.clone(),
                change,
            },
            remarks,
        }
    }

    /// The words that tell the user how to replace the CA in the Secret `ca`.
    fn how_to_rotate(&self, ca: &NamespacedName, is_forced: bool) -> String {
        let NamespacedName { namespace, name } = ca;
        let force = if is_forced { " --force --wait" } else { "" };
        match accepted(self.resolutions).find(|certificate| certificate.secret == *ca) {
            Some(owner) => format!(
                "run: certkeel rotate --certificate {} -n {namespace} --ca{force}",
                owner.spec.name
            ),
            None if is_forced => format!(
                "put a new CA into Secret {ca}, and then run: certkeel rotate --ca-secret {name} -n {namespace}{force}"
            ),
            None => format!("put a new CA into Secret {ca}"),
        }
    }

    fn members_under(&self, root: &NamespacedName) -> impl Iterator<Item = &ResolvedCertificate> {
        accepted(self.resolutions).filter(move |certificate| certificate.is_under(root))
    }

    /// Every CA in the `ca.crt` of a Certificate under `root`, with repeats.
    fn cas_trusted_under(&self, root: &NamespacedName) -> Vec<Cert> {
        let mut cas = Vec::new();
        for member in self.members_under(root) {
            cas.extend_from_slice(
                self.objects
                    .secret(&member.secret)
                    .get()
                    .map_or(&[], Secret::ca_crt),
            );
        }
        cas
    }

    fn accepted_certificate(&self, name: &NamespacedName) -> Result<&ResolvedCertificate, String> {
        match self.resolutions.get(name) {
            Some(Resolution::Accepted(certificate)) => Ok(certificate),
            Some(Resolution::Refused(refusal)) => Err(format!(
                "certkeel does not serve Certificate {name}: {}",
                refusal.message
            )),
            Some(Resolution::Foreign) => Err(format!(
                "the issuer of Certificate {name} is of another API group: ask that issuer"
            )),
            Some(Resolution::Pending) => Err(format!(
                "the Secret of Certificate {name} cannot be read: try again"
            )),
            None => Err(format!(
                "Certificate {name} does not exist: check --certificate and -n"
            )),
        }
    }

    fn existing(&self, name: &NamespacedName) -> Result<&Secret, String> {
        let watched = self.objects.secrets.get(name);
        if let Some(error) = watched.and_then(|watched| watched.watch_error.as_ref()) {
            return Err(format!("Secret {name} cannot be read: {error}"));
        }
        let secret = watched.and_then(|watched| watched.secret.get());
        secret.ok_or_else(|| format!("Secret {name} does not exist: check the name and -n"))
    }

    /// A Secret that the controller would have to write.
    fn writable(&self, name: &NamespacedName) -> Result<&Secret, String> {
        let secret = self.existing(name)?;
        match secret.secret_meta().unwritable {
            Some(why) => Err(why.explain(&name.name)),
            None => Ok(secret),
        }
    }
}

fn remarks_on_kept_keys(certificates: &[NamespacedName]) -> Vec<String> {
    if certificates.is_empty() {
        return Vec::new();
    }
    let names = list_first_few(certificates);
    vec![format!(
        "Certificate {names} keeps its own key, since its rotationPolicy is Never. If that key has leaked, set Always and rotate again."
    )]
}
