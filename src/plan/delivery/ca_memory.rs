//! Remembers the CAs of the leaves that Pods serve, for the rule "Add missing trust".
//!
//! A restore of etcd can take such a CA out of the Secrets and the bundles while its leaf is
//! still served.

use crate::{
    clock::Unix,
    model::snapshot::Snapshot,
    pki::{Cert, Chain},
};

/// How many leaves are remembered besides those in use. A leaf may be loaded a while after it has
/// left the Secret.
const MOST_UNUSED: usize = 8;

/// The leaves that the Secret has held, each with its CA.
#[derive(Clone, Debug, Default)]
pub struct CaMemory {
    /// In the order of first sight.
    leaves: Vec<RememberedLeaf>,
}

#[derive(Clone, Debug)]
struct RememberedLeaf {
    leaf: Cert,
    issued_at: Unix,
    anchor: Cert,
}

impl CaMemory {
    /// The CAs that every bundle needs: the Secret's, and those of the leaves in use that are newer
    /// than the Secret's leaf.
    ///
    /// A CA that was forced out is left out. So is that of an older leaf, because it may have been.
    pub fn cas_to_trust(&mut self, snapshot: &Snapshot, in_use: &[&Chain], now: Unix) -> Vec<Cert> {
        let mut cas = snapshot.cas_of_secret(now);
        let Some(pair) = snapshot.pair() else {
            return cas;
        };
        let issued_at = snapshot.issued_at(pair.cert());
        let is_known = self.leaves.iter().any(|known| known.leaf == *pair.cert());
        if !is_known && let Some(anchor) = snapshot.find_anchor(pair.chain(), now) {
            self.make_room(in_use);
            self.leaves.push(RememberedLeaf {
                leaf: pair.cert().clone(),
                issued_at,
                anchor: anchor.clone(),
            });
        }

        for known in &self.leaves {
            let is_needed = known.is_in(in_use) && known.issued_at > issued_at;
            if is_needed && known.anchor.not_after > now && !cas.contains(&known.anchor) {
                cas.push(known.anchor.clone());
            }
        }
        cas.retain(|ca| !snapshot.forced_out.contains(ca));
        cas
    }

    /// Forgets the oldest leaf that is not in use, if the memory is full.
    fn make_room(&mut self, in_use: &[&Chain]) {
        if self.leaves.len() < in_use.len() + MOST_UNUSED {
            return;
        }
        let oldest_unused = self.leaves.iter().position(|known| !known.is_in(in_use));
        if let Some(index) = oldest_unused {
            self.leaves.remove(index);
        }
    }
}

impl RememberedLeaf {
    fn is_in(&self, chains: &[&Chain]) -> bool {
        chains.iter().any(|chain| chain.leaf() == &self.leaf)
    }
}
