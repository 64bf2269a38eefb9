//! The cluster as the planner sees it.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    counted_pod::CountedPod,
    family::Family,
    kind::{Kind, ObjectRef},
    target::{Target, TargetSlot},
};
use crate::{
    clock::Unix,
    pki::{Author, Cert, Chain, Fingerprint, Key, Pair, PkiError, verify},
    settings::{Schedule, TargetId, WebhookSpec},
};

pub use super::known::Known; // SHIM
pub use super::meta::ResourceVersion; // SHIM

/// Everything that decisions are made from.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub serving: Known<ServingSecret>,
    pub ca_secret: Known<CaSecret>,
    /// The Secret of `--ca-secret`: its CA, or why that cannot be used.
    pub user_ca: Known<Result<Pair, PkiError>>,
    pub targets: BTreeMap<TargetId, TargetSlot>,
    /// The counted Pods, if they could be read.
    pub pods: Option<Vec<Arc<CountedPod>>>,
    /// The Service was there and is gone, so the webhook is being uninstalled.
    pub uninstalling: bool,
    // Only a Certificate has these three.
    pub schedule: Option<Schedule>,
    pub family: Arc<Family>,
    /// The roots that its Issuer's Secret lists, those to come and those to go included.
    pub issuer_roots: Vec<Cert>,
}

/// What both of our Secrets carry.
#[derive(Clone, Debug, Default)]
pub struct SecretMeta {
    pub version: ResourceVersion,
    pub unwritable: Option<Unwritable>,
    /// The owner references.
    pub owners: Arc<[OwnerReference]>,
}

/// Why a Secret must not be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unwritable {
    Immutable,
    /// It has the CA Secret's name, and holds something else.
    Unrelated,
    /// A later release wrote it, so nothing may be decided from it either. The text says so.
    LaterFormat(String),
}

#[derive(Clone, Debug, Default)]
pub struct ServingSecret {
    pub meta: SecretMeta,
    pub pair: Option<Pair>,
    /// Why there is no pair although the keys hold something.
    pub parse_error: Option<PkiError>,
    pub cas: Vec<Cert>,
    pub origin: Origin,
    /// Our keys hold something that certkeel did not write, usable or not.
    pub holds_foreign_data: bool,
    /// It has held a leaf that certkeel issued or adopted.
    pub was_ours: bool,
    /// `pair` is ours, and is not under every one of our keys.
    pub lacks_our_keys: bool,
    pub copies: Copies,
    pub renewal_requested: bool,
    /// The field of a Certificate's spec that `pair` does not follow.
    pub unmet_field: Option<&'static str>,
    /// When the pair was put there, as far as can be told.
    pub written_at: Unix,
}

/// The keys under which other revisions have the same contents. Rule 9: each write keeps them up to date.
#[derive(Clone, Debug, Default)]
pub struct Copies {
    pub certs: Vec<String>,
    pub keys: Vec<String>,
    pub cas: Vec<String>,
}

/// Who made the leaf in the serving Secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    Issued,
    Adopted,
    #[default]
    Foreign,
}

#[derive(Clone, Debug, Default)]
pub struct CaSecret {
    pub meta: SecretMeta,
    pub list: CaList,
    pub request: Option<CaRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaRequest {
    Staged,
    Forced,
}

/// The CAs that every bundle gets.
#[derive(Clone, Debug, Default)]
pub struct CaList {
    /// On its way into the bundles. It has signed nothing yet.
    pub next: Option<Ca>,
    /// Signs new leaves.
    pub current: Option<Ca>,
    pub old: Vec<Ca>,
    /// After the switch, old CAs go whatever the Pods report.
    pub forced: bool,
    pub linger: Linger,
    /// The CAs that went by force, oldest first.
    pub revoked: Vec<Fingerprint>,
}

/// Nobody waits for a scheduled rotation, so it keeps old CAs for workers that no handshake has met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linger {
    #[default]
    No,
    /// The time starts once the Pods have reported.
    AfterReports,
    Until(Unix),
}

/// A CA, with its key for as long as that is ours and needed.
#[derive(Clone, Debug)]
pub struct Ca {
    pub cert: Cert,
    pub key: Option<Key>,
}

impl Unwritable {
    pub fn explain(&self, secret: &str) -> String {
        match self {
            Self::Immutable => {
                format!(
                    "Secret {secret} is immutable: delete it, and certkeel makes one that can be updated"
                )
            }
            Self::Unrelated => {
                format!(
                    "Secret {secret} belongs to something else: delete it, or pick another --secret"
                )
            }
            Self::LaterFormat(why) => why.clone(),
        }
    }
}

impl Origin {
    pub fn author(self) -> Author {
        if self == Self::Issued {
            Author::Certkeel
        } else {
            Author::Other
        }
    }
}

impl Snapshot {
    pub fn pair(&self) -> Option<&Pair> {
        self.serving.get()?.pair.as_ref()
    }

    pub fn leaf(&self) -> Option<&Cert> {
        self.pair().map(Pair::cert)
    }

    pub fn origin(&self) -> Origin {
        self.serving
            .get()
            .map_or(Origin::Foreign, |secret| secret.origin)
    }

    /// Whether the Secret's leaves are backdated as a webhook's are. A Certificate's are not.
    pub fn author(&self) -> Author {
        if self.schedule.is_some() {
            Author::Other
        } else {
            self.origin().author()
        }
    }

    /// When one of the Secret's leaves is renewed.
    pub fn renewal_due_at(&self, leaf: &Cert) -> Unix {
        self.schedule.map_or_else(
            || leaf.renewal_due_at(self.author()),
            |schedule| schedule.due(leaf),
        )
    }

    /// `None` for a target, and for a Secret that is not there.
    pub fn secret_meta(&self, object: &ManagedObject) -> Option<&SecretMeta> {
        match object {
            ManagedObject::ServingSecret => self.serving.get().map(|secret| &secret.meta),
            ManagedObject::CaSecret => self.ca_secret.get().map(|secret| &secret.meta),
            ManagedObject::Target(_) => None,
        }
    }

    pub fn version(&self, object: &ManagedObject) -> Option<&ResourceVersion> {
        match object {
            ManagedObject::Target(id) => self
                .targets
                .get(id)?
                .known
                .get()
                .map(|target| &target.version),
            secret => self.secret_meta(secret).map(|stored| &stored.version),
        }
    }

    /// The targets that exist, as last seen.
    pub fn present_targets(&self) -> impl Iterator<Item = (&TargetId, &Target)> {
        self.targets
            .iter()
            .filter_map(|(id, slot)| Some((id, slot.known.get()?)))
    }

    /// The CA list in the serving Secret.
    pub fn ca_crt(&self) -> &[Cert] {
        self.serving.get().map_or(&[], |secret| &secret.cas)
    }

    /// Every CA in any of our entries, with repeats.
    pub fn cas_in_bundles(&self) -> impl Iterator<Item = &Cert> {
        self.present_targets().flat_map(|(_, target)| target.cas())
    }

    /// A CA that vouches for `chain`, from the serving Secret or a bundle. One under which it works comes first.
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

    /// What a bundle needs in order to trust the serving Secret: its CA list, and the signer of its leaf.
    ///
    /// A signer that is nowhere to be found is replaced by the top of the chain, which API servers accept too.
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

impl CaList {
    pub fn all(&self) -> impl Iterator<Item = &Ca> {
        self.next.iter().chain(&self.current).chain(&self.old)
    }

    /// The CA that signs, or is about to.
    pub fn newest(&self) -> Option<&Ca> {
        self.next.as_ref().or(self.current.as_ref())
    }

    pub fn certs(&self) -> Vec<Cert> {
        self.all().map(|ca| ca.cert.clone()).collect()
    }

    pub fn contains(&self, cert: &Cert) -> bool {
        self.all().any(|ca| ca.cert == *cert)
    }

    /// The CA that vouches for `chain`. `next` is not asked: it is not in use, even if it has the same key.
    pub fn signer_of(&self, chain: &Chain) -> Option<&Ca> {
        self.current
            .iter()
            .chain(&self.old)
            .find(|ca| chain.is_anchored_by(&ca.cert))
    }
}

impl Ca {
    pub fn keyless(cert: &Cert) -> Self {
        Self {
            cert: cert.clone(),
            key: None,
        }
    }
}

/// An object that plans write.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ManagedObject {
    ServingSecret,
    CaSecret,
    Target(TargetId),
}

impl ManagedObject {
    pub fn name(&self, spec: &WebhookSpec) -> String {
        match self {
            Self::ServingSecret => spec.secret.clone(),
            Self::CaSecret => spec.ca_secret_name(),
            Self::Target(id) => id.name.clone(),
        }
    }
}

pub fn object_ref(object: &ManagedObject, spec: &WebhookSpec) -> ObjectRef {
    let kind = match object {
        ManagedObject::Target(id) => id.kind.into(),
        ManagedObject::ServingSecret | ManagedObject::CaSecret => Kind::SECRET,
    };
    kind.named(&spec.namespace, &object.name(spec))
}
