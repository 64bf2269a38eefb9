//! The CAs of the leaves that a Pod serves, remembered in case a restore takes them out of the cluster.

use crate::{
    clock::Unix,
    model::snapshot::Snapshot,
    pki::{Cert, Chain},
};

/// Besides those in use. A leaf may be loaded a while after it has left the Secret.
const MOST_UNUSED: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Memory {
    leaves: Vec<Remembered>,
}

#[derive(Clone, Debug)]
struct Remembered {
    leaf: Cert,
    issued: Unix,
    anchor: Cert,
}

impl Memory {
    /// What every bundle needs: the Secret's CAs, and those of served leaves that are newer than the Secret's.
    ///
    /// A leaf that is merely old gets no help here, since its CA may have been forced out.
    pub fn cas_to_trust(&mut self, snapshot: &Snapshot, in_use: &[&Chain], now: Unix) -> Vec<Cert> {
        let mut cas = snapshot.cas_of_secret(now);
        let Some(pair) = snapshot.pair() else {
            return cas;
        };
        let issued = pair.cert().issued_at(snapshot.author());
        let is_in_use = |leaf: &Cert| in_use.iter().any(|chain| chain.leaf() == leaf);
        if self.leaves.iter().all(|known| known.leaf != *pair.cert())
            && let Some(anchor) = snapshot.find_anchor(pair.chain(), now)
        {
            if self.leaves.len() >= in_use.len() + MOST_UNUSED
                && let Some(oldest) = self.leaves.iter().position(|known| !is_in_use(&known.leaf))
            {
                self.leaves.remove(oldest);
            }
            self.leaves.push(Remembered {
                leaf: pair.cert().clone(),
                issued,
                anchor: anchor.clone(),
            });
        }
        for known in self
            .leaves
            .iter()
            .filter(|known| is_in_use(&known.leaf) && known.issued > issued)
        {
            if known.anchor.not_after > now && !cas.contains(&known.anchor) {
                cas.push(known.anchor.clone());
            }
        }
        cas
    }
}
