//! The cluster as the rotation planner sees it for one webhook.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    counted_pod::CountedPod,
    entry_ownership::EntryOwnership,
    family::Family,
    forced_out::ForcedOut,
    kind::{Kind, ObjectRef},
    known::Known,
    meta::ResourceVersion,
    target::{Target, TargetSlot},
};
use crate::{
    clock::Unix,
    pki::{Author, Cert, Chain, Fingerprint, Key, Pair, PkiError, verify},
    settings::{Schedule, TargetId, WebhookSpec},
};

/// Everything that the rotation planner decides from, apart from the settings and the time.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub serving: Known<ServingSecret>,
    pub ca_secret: Known<CaSecret>,
    /// The Secret of `--ca-secret` or of a Certificate's Issuer: its CA, or why that cannot be
    /// used.
    pub user_ca: Known<Result<Pair, PkiError>>,
    pub targets: BTreeMap<TargetId, TargetSlot>,
    pub entry_ownership: Arc<EntryOwnership>,
    /// The Pods that count, or `None` if they could not be read.
    pub pods: Option<Vec<Arc<CountedPod>>>,
    /// The Service or the Certificate is being deleted, or the Service existed and is gone.
    pub uninstalling: bool,
    /// When the leaf is renewed. Only for a Certificate.
    pub schedule: Option<Schedule>,
    /// The Certificates under the same root. Only for a Certificate.
    pub family: Arc<Family>,
    /// The roots that the Issuer's Secret lists, including those that are being added or retired.
    /// Only for a Certificate.
    pub issuer_roots: Vec<Cert>,
    /// The roots that `rotate --force` has named. Only for a Certificate.
    pub forced_out: ForcedOut,
}

/// The metadata that the planner needs of the serving Secret and the CA Secret.
#[derive(Clone, Debug, Default)]
pub struct SecretMeta {
    pub version: ResourceVersion,
    pub unwritable: Option<Unwritable>,
    pub owners: Arc<[OwnerReference]>,
}

/// Why a Secret must not be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unwritable {
    Immutable,
    /// It has the CA Secret's name, but holds something else.
    Unrelated,
    /// A write would replace a value that is not certkeel's to replace. This holds the message.
    Protected(String),
    /// A later release wrote it, so nothing may be decided from it either. This holds the message.
    LaterFormat(String),
}

/// The Secret that holds the webhook's pair. "Our keys" are the key names in the settings.
#[derive(Clone, Debug, Default)]
pub struct ServingSecret {
    pub meta: SecretMeta,
    pub pair: Option<Pair>,
    /// The private key under our keys, even if no certificate goes with it.
    pub key: Option<Key>,
    /// Why there is no pair although our keys hold something.
    pub parse_error: Option<PkiError>,
    /// The CA list, which is usually under `ca.crt`.
    pub cas: Vec<Cert>,
    pub origin: Origin,
    /// Our keys hold something that certkeel did not write, usable or not.
    pub holds_foreign_data: bool,
    /// It has held a leaf that certkeel issued or adopted.
    pub was_ours: bool,
    /// cert-manager has replaced certkeel's leaf while it seemed not to be installed.
    pub was_rewritten_by_cert_manager: bool,
    /// `pair` is certkeel's, but it or the CA list is missing from our keys and was found under
    /// others.
    pub lacks_our_keys: bool,
    pub copies: Copies,
    /// `certkeel rotate` or `cmctl renew` has asked for a new leaf.
    pub renewal_requested: bool,
    /// The field of a Certificate's spec that `pair` does not follow.
    pub unmet_field: Option<&'static str>,
    /// The further files that a Certificate asks for are missing, or are not made from `pair`.
    pub lacks_extra_files: bool,
    /// The keys that hold the certificate in a form that certkeel does not renew.
    pub stale_keys: Vec<String>,
    /// When the pair was put there, as far as can be told.
    pub written_at: Unix,
}

/// The keys under which other revisions of the webhook have the same contents. Each write keeps
/// them up to date, because the Pods of those revisions still read them.
#[derive(Clone, Debug, Default)]
pub struct Copies {
    pub certs: Vec<String>,
    pub keys: Vec<String>,
    pub cas: Vec<String>,
}

/// Who made the leaf in the serving Secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// certkeel issued it.
    Issued,
    /// Another issuer made it, and certkeel has taken it over.
    Adopted,
    /// Another issuer made it, or there is no leaf.
    #[default]
    Foreign,
}

/// The Secret in which certkeel keeps its CAs and the state of a CA rotation.
#[derive(Clone, Debug, Default)]
pub struct CaSecret {
    pub meta: SecretMeta,
    pub list: CaList,
    pub request: Option<CaRequest>,
}

/// A pending request from `certkeel rotate --ca`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaRequest {
    /// The old CA stays until the Pods have reported the new leaf.
    Staged,
    /// `--force`: the old CA is removed whatever the Pods report.
    Forced,
}

/// The CAs that every bundle gets.
#[derive(Clone, Debug, Default)]
pub struct CaList {
    /// The CA that is being added to the bundles. It has signed nothing yet.
    pub next: Option<Ca>,
    /// The CA that signs new leaves.
    pub current: Option<Ca>,
    /// The CAs that stay trusted because their leaves may still be served.
    pub old: Vec<Ca>,
    /// After the switch to the new CA, the old ones are removed whatever the Pods report.
    pub forced: bool,
    pub linger: Linger,
    /// The CAs that were removed by force, oldest first.
    pub revoked: Vec<Fingerprint>,
    /// The CAs that have reached their end and are still in a bundle. Only for a Certificate.
    pub ended: Vec<Fingerprint>,
    /// Someone asked for `next`, so peers get no notice of it. Only for a Certificate.
    pub is_next_requested: bool,
}

/// Whether old CAs stay for a further time after the Pods have reported the new leaf.
///
/// Nobody is waiting for a scheduled rotation to end, so it can afford this extra time for workers
/// that no probe has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linger {
    #[default]
    No,
    /// They do, and the time starts once the Pods have reported.
    AfterReports,
    /// They stay until this time.
    Until(Unix),
}

/// A CA, with its private key if that is certkeel's and is still needed.
#[derive(Clone, Debug)]
pub struct Ca {
    pub cert: Cert,
    pub key: Option<Key>,
    /// When the last leaf that it signed expires. Only for an old CA of a Certificate.
    pub end: Option<Unix>,
}

/// An object that a plan can write.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ManagedObject {
    ServingSecret,
    CaSecret,
    Target(TargetId),
}

impl Snapshot {
    /// The pair in the serving Secret.
    pub fn pair(&self) -> Option<&Pair> {
        self.serving.get()?.pair.as_ref()
    }

    /// The private key in the serving Secret, even if no certificate goes with it.
    pub fn key(&self) -> Option<&Key> {
        self.serving.get()?.key.as_ref()
    }

    /// The leaf in the serving Secret.
    pub fn leaf(&self) -> Option<&Cert> {
        self.pair().map(Pair::cert)
    }

    /// Who made the leaf in the serving Secret. `Foreign` if the Secret is absent or unread.
    pub fn origin(&self) -> Origin {
        self.serving
            .get()
            .map_or(Origin::Foreign, |secret| secret.origin)
    }

    /// The author to assume when reading the dates of the Secret's leaves. The lifetime of a
    /// Certificate's leaf counts from its `notBefore`, as that of another issuer's does.
    pub fn author(&self) -> Author {
        if self.schedule.is_some() {
            Author::Other
        } else {
            self.origin().author()
        }
    }

    /// When one of the serving Secret's leaves was issued.
    pub fn issued_at(&self, leaf: &Cert) -> Unix {
        match self.schedule {
            Some(schedule) => schedule.issued_at(leaf),
            None => leaf.issued_at(self.author()),
        }
    }

    /// When one of the serving Secret's leaves is due for renewal.
    pub fn renewal_due_at(&self, leaf: &Cert) -> Unix {
        match self.schedule {
            Some(schedule) => schedule.due(leaf),
            None => leaf.renewal_due_at(self.author()),
        }
    }

    /// The metadata of a Secret. `None` for a target, and for a Secret that is absent or unread.
    pub fn secret_meta(&self, object: &ManagedObject) -> Option<&SecretMeta> {
        match object {
            ManagedObject::ServingSecret => self.serving.get().map(|secret| &secret.meta),
            ManagedObject::CaSecret => self.ca_secret.get().map(|secret| &secret.meta),
            ManagedObject::Target(_) => None,
        }
    }

    /// The version at which an object was seen, if it is present.
    pub fn version(&self, object: &ManagedObject) -> Option<&ResourceVersion> {
        match object {
            ManagedObject::Target(id) => {
                let target = self.targets.get(id)?.known.get()?;
                Some(&target.version)
            }
            secret => self.secret_meta(secret).map(|meta| &meta.version),
        }
    }

    /// The targets that exist, as last seen.
    pub fn present_targets(&self) -> impl Iterator<Item = (&TargetId, &Target)> {
        self.targets
            .iter()
            .filter_map(|(id, slot)| Some((id, slot.known.get()?)))
    }

    /// The certificate with whose expiry the first call to a server of `chain` would fail.
    pub fn first_to_expire<'a>(&'a self, chain: &'a Chain, now: Unix) -> &'a Cert {
        let entries = self
            .present_targets()
            .flat_map(|(_, target)| target.verifying());
        let per_entry = entries.map(|entry| entry.first_to_expire(chain, now));
        per_entry
            .min_by_key(|cert| cert.not_after)
            .unwrap_or(chain.leaf())
    }

    /// The CA list in the serving Secret.
    pub fn ca_crt(&self) -> &[Cert] {
        self.serving.get().map_or(&[], |secret| &secret.cas)
    }

    /// Every CA in any of the webhook's entries, with repeats.
    pub fn cas_in_bundles(&self) -> impl Iterator<Item = &Cert> {
        self.present_targets().flat_map(|(_, target)| target.cas())
    }

    /// The CAs in the bundles that are this webhook's to retire, with repeats. That leaves out
    /// read-only entries, other tasks' CAs, and those of other certificates that the Pods serve.
    pub fn cas_of_our_own_in_bundles(&self) -> impl Iterator<Item = &Cert> {
        let entries = self
            .present_targets()
            .flat_map(|(_, target)| &target.entries);
        let cas = entries
            .filter(|entry| !entry.is_read_only)
            .flat_map(|entry| &entry.cas);
        cas.filter(|ca| {
            !self.entry_ownership.other_cas.contains(ca) && !self.is_used_on_another_port(ca)
        })
    }

    /// Whether `ca` is behind a certificate that a Pod serves on a called port, and that does not
    /// come from the Secret. Such a CA is not certkeel's to retire.
    pub fn is_used_on_another_port(&self, ca: &Cert) -> bool {
        let pods = self.pods.iter().flatten();
        let details = pods.filter_map(|pod| pod.details.as_ref());
        let mut chains = details.flat_map(|details| &details.other_chains);
        chains.any(|stored| stored.0.is_anchored_by(ca))
    }

    /// An unexpired CA that anchors `chain`, from the serving Secret or a bundle. One under which
    /// the chain may also verify is preferred.
    pub fn find_anchor(&self, chain: &Chain, now: Unix) -> Option<&Cert> {
        let anchors = || {
            self.ca_crt()
                .iter()
                .chain(self.cas_in_bundles())
                .filter(|ca| ca.not_after > now && chain.is_anchored_by(ca))
        };
        anchors()
            .find(|ca| verify(chain, None, std::slice::from_ref(ca), now).may_work())
            .or_else(|| anchors().next())
    }

    /// The unexpired CAs that a bundle needs in order to trust the serving Secret: its CA list, and
    /// the anchor of its leaf.
    ///
    /// If no anchor can be found, the top of the chain stands in, which API servers accept too.
    pub fn cas_of_secret(&self, now: Unix) -> Vec<Cert> {
        let Some(pair) = self.pair() else {
            return Vec::new();
        };
        let mut cas: Vec<Cert> = self
            .ca_crt()
            .iter()
            .filter(|ca| ca.not_after > now)
            .cloned()
            .collect();
        let anchor = self
            .find_anchor(pair.chain(), now)
            .unwrap_or(pair.chain().top());
        if anchor.not_after > now && !cas.contains(anchor) {
            cas.push(anchor.clone());
        }
        cas
    }
}

impl Unwritable {
    /// A message for the user about the Secret with the name `secret`.
    pub fn explain(&self, secret: &str) -> String {
        match self {
            Self::Immutable => {
                format!(
                    "Secret {secret} is immutable: \
                     delete it, and certkeel makes one that can be updated"
                )
            }
            Self::Unrelated => {
                format!(
                    "Secret {secret} belongs to something else: \
                     delete it, or name another Secret"
                )
            }
            Self::Protected(why) | Self::LaterFormat(why) => why.clone(),
        }
    }
}

impl Origin {
    /// Who signed the leaf. An adopted leaf was signed by another issuer.
    pub fn author(self) -> Author {
        if self == Self::Issued {
            Author::Certkeel
        } else {
            Author::Other
        }
    }
}

impl CaList {
    /// The next CA, the current one, and then the old ones.
    pub fn all(&self) -> impl Iterator<Item = &Ca> {
        self.next.iter().chain(&self.current).chain(&self.old)
    }

    /// The CA that signs, or is about to.
    pub fn newest(&self) -> Option<&Ca> {
        self.next.as_ref().or(self.current.as_ref())
    }

    /// The certificates, in the order of [`CaList::all`].
    pub fn certs(&self) -> Vec<Cert> {
        self.all().map(|ca| ca.cert.clone()).collect()
    }

    /// The end of each old CA.
    pub fn ends(&self) -> impl Iterator<Item = Option<Unix>> {
        self.old.iter().map(|old| old.end)
    }

    pub fn contains(&self, cert: &Cert) -> bool {
        self.all().any(|ca| ca.cert == *cert)
    }

    /// The current or old CA that anchors `chain`. `next` is left out because it has signed
    /// nothing, even if it has the same key.
    pub fn signer_of(&self, chain: &Chain) -> Option<&Ca> {
        self.current
            .iter()
            .chain(&self.old)
            .find(|ca| chain.is_anchored_by(&ca.cert))
    }
}

impl Ca {
    /// A CA that is only trusted, and cannot sign.
    pub fn keyless(cert: &Cert) -> Self {
        Self {
            cert: cert.clone(),
            key: None,
            end: None,
        }
    }

    /// A CA that can sign.
    pub fn with_key(pair: &Pair) -> Self {
        Self {
            key: Some(pair.key().clone()),
            ..Self::keyless(pair.cert())
        }
    }
}

impl ManagedObject {
    /// The object's `metadata.name`.
    pub fn name(&self, spec: &WebhookSpec) -> String {
        match self {
            Self::ServingSecret => spec.secret.clone(),
            Self::CaSecret => spec.ca_secret_name(),
            Self::Target(id) => id.name.clone(),
        }
    }
}

/// The reference with which to request `object`.
pub fn object_ref(object: &ManagedObject, spec: &WebhookSpec) -> ObjectRef {
    let kind = match object {
        ManagedObject::Target(id) => id.kind.into(),
        ManagedObject::ServingSecret | ManagedObject::CaSecret => Kind::SECRET,
    };
    kind.named(&spec.namespace, &object.name(spec))
}
