//! The cluster as the planner sees it.

use std::sync::Arc;

use super::{Fault, Object, Target};
use crate::{
    clock::Unix,
    pki::{Cert, Chain, Key, Pair},
    settings::TargetId,
};

/// A `resourceVersion`.
pub type Version = Arc<str>;

/// What is known of one object. A failed read is not a missing object.
#[derive(Debug, Default)]
pub enum Known<T> {
    #[default]
    Unread,
    Absent,
    Present(Arc<T>),
}

/// Everything that decisions are made from.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub serving: Known<ServingSecret>,
    pub store: Known<CaSecret>,
    /// The Secret of `--ca-secret`: its CA, or why that cannot be used.
    pub user_ca: Known<Result<Pair, String>>,
    pub targets: Vec<TargetSlot>,
    /// The counted Pods, if they could be read.
    pub pods: Option<Vec<Arc<Pod>>>,
    /// The Service was there and is gone, so the webhook is being uninstalled.
    pub uninstalling: bool,
}

/// One named target.
#[derive(Clone, Debug)]
pub struct TargetSlot {
    pub id: TargetId,
    pub known: Known<Target>,
    /// Why the watch fails, while it does. `known` is then the last state seen.
    pub fault: Option<Fault>,
}

/// What both of our Secrets carry.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub version: Version,
    /// Why this Secret must not be written: it is immutable, or not of our format.
    pub frozen: Option<String>,
    /// Its format is unknown to this release, so nothing may be decided from it.
    pub unknown_format: bool,
    pub owners: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Default)]
pub struct ServingSecret {
    pub stored: Stored,
    pub pair: Option<Pair>,
    /// Why there is no pair although the keys hold something.
    pub flaw: Option<String>,
    pub cas: Vec<Cert>,
    pub origin: Origin,
    pub renewal_requested: bool,
    /// When the pair was put there, as far as can be told.
    pub written: Unix,
}

/// Who made the leaf in the serving Secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    Issued,
    Adopted,
    #[default]
    Stranger,
}

#[derive(Clone, Debug, Default)]
pub struct CaSecret {
    pub stored: Stored,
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
}

/// A CA, with its key for as long as that is ours and needed.
#[derive(Clone, Debug)]
pub struct Ca {
    pub cert: Cert,
    pub key: Option<Key>,
}

/// A Pod behind the Service that is on a node and has not ended.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub runs_certkeel: bool,
    pub serves: Option<Chain>,
}

impl<T> Known<T> {
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Present(object) => Some(object),
            _ => None,
        }
    }

    pub fn is_read(&self) -> bool {
        !matches!(self, Self::Unread)
    }
}

impl<T> From<Option<T>> for Known<T> {
    fn from(object: Option<T>) -> Self {
        object.map_or(Self::Absent, |object| Self::Present(Arc::new(object)))
    }
}

impl<T> Clone for Known<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Unread => Self::Unread,
            Self::Absent => Self::Absent,
            Self::Present(object) => Self::Present(object.clone()),
        }
    }
}

impl Snapshot {
    pub fn pair(&self) -> Option<&Pair> {
        self.serving.get()?.pair.as_ref()
    }

    pub fn version(&self, object: Object) -> Option<&Version> {
        match object {
            Object::Serving => self.serving.get().map(|secret| &secret.stored.version),
            Object::Store => self.store.get().map(|secret| &secret.stored.version),
            Object::Target(index) => self.targets.get(index)?.known.get().map(|target| &target.version),
        }
    }

    /// The CA list in the serving Secret.
    pub fn published(&self) -> &[Cert] {
        self.serving.get().map_or(&[], |secret| &secret.cas)
    }

    /// Every CA in any of our entries, with repeats.
    pub fn bundled(&self) -> impl Iterator<Item = &Cert> {
        self.targets.iter().filter_map(|slot| slot.known.get()).flat_map(Target::cas)
    }

    /// A CA that vouches for `chain`, from the serving Secret or a bundle.
    pub fn find_anchor(&self, chain: &Chain, now: Unix) -> Option<&Cert> {
        self.published().iter().chain(self.bundled()).find(|ca| ca.not_after > now && chain.anchored_by(ca))
    }

    /// What a bundle needs in order to trust the serving Secret: its CA list, and the signer of its leaf.
    ///
    /// A signer that is nowhere to be found is replaced by the top of the chain, which API servers accept too.
    pub fn cas_of_secret(&self, now: Unix) -> Vec<Cert> {
        let Some(pair) = self.pair() else { return Vec::new() };
        let mut cas: Vec<Cert> = self.published().iter().filter(|ca| ca.not_after > now).cloned().collect();
        let anchor = self.find_anchor(pair.chain(), now).unwrap_or(pair.chain().top());
        if anchor.not_after > now && !cas.contains(anchor) {
            cas.push(anchor.clone());
        }
        cas
    }

    /// The counted Pods that do not report the Secret's leaf.
    ///
    /// An earlier leaf of the same CA will not do: if that CA came back into use, another CA's leaf may be on its way.
    pub fn pods_behind(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let leaf = self.pair().map(Pair::cert);
        self.pods.iter().flatten().filter(move |pod| pod.serves.as_ref().is_none_or(|chain| Some(chain.leaf()) != leaf))
    }

    /// There are counted Pods, and none is behind.
    pub fn all_pods_current(&self) -> bool {
        self.pods.as_ref().is_some_and(|pods| !pods.is_empty()) && self.pods_behind().next().is_none()
    }
}

impl CaList {
    pub fn all(&self) -> impl Iterator<Item = &Ca> {
        self.next.iter().chain(&self.current).chain(&self.old)
    }

    pub fn certs(&self) -> Vec<Cert> {
        self.all().map(|ca| ca.cert.clone()).collect()
    }

    pub fn contains(&self, cert: &Cert) -> bool {
        self.all().any(|ca| ca.cert == *cert)
    }

    /// The CA that vouches for `chain`. `next` is not asked: it is not in use, even if it has the same key.
    pub fn signer_of(&self, chain: &Chain) -> Option<&Ca> {
        self.current.iter().chain(&self.old).find(|ca| chain.anchored_by(&ca.cert))
    }
}

impl Ca {
    pub fn keyless(cert: &Cert) -> Self {
        Self { cert: cert.clone(), key: None }
    }
}
