//! One process's watches, which lag, freeze and miss versions.

use std::time::Duration;

use super::cluster::{Cluster, Timeline, target_id};
use crate::{model::snapshot::Snapshot, plan::election::LeaseRecord};

pub struct Watches {
    serving: Watch,
    store: Watch,
    pods: Watch,
    targets: [Watch; 2],
    lease: Watch,
}

#[derive(Clone, Copy)]
struct Watch {
    lag: u32,
    /// The index of the last version delivered.
    seen: Option<usize>,
    frozen_until: u32,
    /// After the freeze it lists afresh, and the versions in between are never seen.
    relists: bool,
}

struct Delivery<'a, T> {
    versions: &'a [(u32, T)],
    follows_a_gap: bool,
}

impl Watches {
    pub fn new(lag: u32) -> Self {
        let watch = Watch {
            lag,
            seen: None,
            frozen_until: 0,
            relists: false,
        };
        Self {
            serving: watch,
            store: watch,
            pods: watch,
            targets: [watch; 2],
            lease: watch,
        }
    }

    /// `mask` has one bit for each watch.
    pub fn freeze(&mut self, mask: u8, until: u32, relists: bool) {
        let [first, second] = &mut self.targets;
        let all = [
            &mut self.serving,
            &mut self.store,
            &mut self.pods,
            first,
            second,
            &mut self.lease,
        ];
        for (_, watch) in all
            .into_iter()
            .enumerate()
            .filter(|(bit, _)| mask >> bit & 1 == 1)
        {
            watch.frozen_until = until;
            watch.relists = relists;
        }
    }

    pub fn restart_those_of_the_leader(&mut self) {
        self.store.seen = None;
        self.pods.seen = None;
    }

    /// Returns whether anything arrived.
    pub fn update(&mut self, view: &mut Snapshot, cluster: &Cluster, now: Duration) -> bool {
        let mut arrived = false;
        if let Some((_, secret)) = self
            .serving
            .deliver(&cluster.serving, cluster.tick)
            .versions
            .last()
        {
            view.serving = secret.clone();
            arrived = true;
        }
        if let Some((_, secret)) = self
            .store
            .deliver(&cluster.store, cluster.tick)
            .versions
            .last()
        {
            view.ca_secret = secret.clone();
            arrived = true;
        }
        if let Some((_, pods)) = self
            .pods
            .deliver(&cluster.pods, cluster.tick)
            .versions
            .last()
        {
            view.pods = Some(pods.clone());
            arrived = true;
        }
        for (index, watch) in self.targets.iter_mut().enumerate() {
            let delivery = watch.deliver(&cluster.targets[index], cluster.tick);
            for (_, bundles) in delivery.versions {
                let known = &mut view.targets.get_mut(&target_id(index)).unwrap().known;
                let before = if delivery.follows_a_gap {
                    None
                } else {
                    known.get()
                };
                *known = bundles
                    .target
                    .clone()
                    .map(|target| target.after(before, now))
                    .into();
                arrived = true;
            }
        }
        arrived
    }

    pub fn lease(&mut self, cluster: &Cluster) -> Option<Option<LeaseRecord>> {
        self.lease
            .deliver(&cluster.lease, cluster.tick)
            .versions
            .last()
            .map(|(_, lease)| lease.clone())
    }
}

impl Watch {
    fn deliver<'a, T>(&mut self, timeline: &'a Timeline<T>, tick: u32) -> Delivery<'a, T> {
        let count = timeline.versions.len();
        let (range, follows_a_gap) = match self.seen {
            Some(_) if tick < self.frozen_until => (0..0, false),
            Some(seen) if !self.relists => (
                seen + 1..timeline.index_at(tick.saturating_sub(self.lag)) + 1,
                false,
            ),
            _ => (count - 1..count, true),
        };
        if range.is_empty() {
            return Delivery {
                versions: &[],
                follows_a_gap,
            };
        }
        *self = Self {
            seen: Some(range.end - 1),
            frozen_until: 0,
            relists: false,
            ..*self
        };
        Delivery {
            versions: &timeline.versions[range],
            follows_a_gap,
        }
    }
}
