//! One process's watches, which lag, freeze and miss versions.

use std::time::Duration;

use super::{
    cluster::{Cluster, TARGET_COUNT, target_id},
    history::watch_bits,
    timeline::{Tick, Timeline, TimelineEntry},
};
use crate::{model::snapshot::Snapshot, plan::election::LeaseRecord};

/// One watch for each object of the [`Cluster`].
pub struct Watches {
    serving_secret: LaggingWatch,
    ca_secret: LaggingWatch,
    pods: LaggingWatch,
    targets: [LaggingWatch; TARGET_COUNT],
    lease: LaggingWatch,
}

impl Watches {
    /// Each watch starts with a list, and then gets every version `lag` after it was written.
    pub fn new(lag: Tick) -> Self {
        let watch = LaggingWatch {
            lag,
            last_delivered: None,
            frozen_until: 0,
            must_relist: false,
        };
        Self {
            serving_secret: watch,
            ca_secret: watch,
            pods: watch,
            targets: [watch; TARGET_COUNT],
            lease: watch,
        }
    }

    /// Stops the watches in `mask`, which is made of [`watch_bits`], until a tick.
    pub fn freeze(&mut self, mask: u8, until: Tick, relist: bool) {
        let freeze = |bit: u8, watch: &mut LaggingWatch| {
            if mask & bit != 0 {
                watch.frozen_until = until;
                watch.must_relist = relist;
            }
        };
        freeze(watch_bits::SERVING_SECRET, &mut self.serving_secret);
        freeze(watch_bits::CA_SECRET, &mut self.ca_secret);
        freeze(watch_bits::PODS, &mut self.pods);
        for (bit, watch) in watch_bits::TARGETS.into_iter().zip(&mut self.targets) {
            freeze(bit, watch);
        }
        freeze(watch_bits::LEASE, &mut self.lease);
    }

    /// Makes the watches that only a leader needs start again with a list.
    pub fn restart_leader_watches(&mut self) {
        self.ca_secret.last_delivered = None;
        self.pods.last_delivered = None;
    }

    /// Applies what has arrived to the snapshot. Returns whether anything has.
    pub fn update(&mut self, snapshot: &mut Snapshot, cluster: &Cluster, now: Duration) -> bool {
        let tick = cluster.tick;
        let mut has_changed = false;
        if let Some(secret) = self
            .serving_secret
            .poll_latest(&cluster.serving_secret, tick)
        {
            snapshot.serving = secret.clone();
            has_changed = true;
        }
        if let Some(secret) = self.ca_secret.poll_latest(&cluster.ca_secret, tick) {
            snapshot.ca_secret = secret.clone();
            has_changed = true;
        }
        if let Some(pods) = self.pods.poll_latest(&cluster.pods, tick) {
            snapshot.pods = Some(pods.clone());
            has_changed = true;
        }
        // Each version of a target matters, because the time since which it has held a CA carries
        // over from one version to the next. After a list, that time starts again.
        for (index, watch) in self.targets.iter_mut().enumerate() {
            let batch = watch.poll(&cluster.targets[index], tick);
            for version in batch.versions {
                let known = &mut snapshot.targets.get_mut(&target_id(index)).unwrap().known;
                let previous = if batch.is_list { None } else { known.get() };
                let target = version.value.target.clone();
                *known = target.map(|target| target.after(previous, now)).into();
                has_changed = true;
            }
        }
        has_changed
    }

    /// The newest version of the Lease that has arrived, if any has. A deletion is `Some(None)`.
    pub fn poll_lease(&mut self, cluster: &Cluster) -> Option<Option<LeaseRecord>> {
        self.lease
            .poll_latest(&cluster.lease, cluster.tick)
            .cloned()
    }
}

#[derive(Clone, Copy)]
struct LaggingWatch {
    lag: Tick,
    /// An index into the timeline. `None` before the first list.
    last_delivered: Option<usize>,
    frozen_until: Tick,
    /// After the freeze it lists afresh, and the versions in between are never seen.
    must_relist: bool,
}

/// The versions that one watch receives in one tick.
struct WatchBatch<'a, T> {
    versions: &'a [TimelineEntry<T>],
    /// It comes from a list, so versions before it may have been missed.
    is_list: bool,
}

impl LaggingWatch {
    fn poll<'a, T>(&mut self, timeline: &'a Timeline<T>, tick: Tick) -> WatchBatch<'a, T> {
        let nothing = WatchBatch {
            versions: &[],
            is_list: false,
        };
        // A freeze does not hold back the list that starts a watch.
        if self.last_delivered.is_some() && tick < self.frozen_until {
            return nothing;
        }
        let versions = timeline.versions();
        let is_list = self.last_delivered.is_none() || self.must_relist;
        let range = match self.last_delivered {
            Some(delivered) if !is_list => {
                let newest_arrived = timeline.index_at(tick.saturating_sub(self.lag));
                delivered + 1..newest_arrived + 1
            }
            // A list has no lag, and returns only the latest version.
            _ => versions.len() - 1..versions.len(),
        };
        if range.is_empty() {
            return nothing;
        }
        self.last_delivered = Some(range.end - 1);
        self.frozen_until = 0;
        self.must_relist = false;
        WatchBatch {
            versions: &versions[range],
            is_list,
        }
    }

    fn poll_latest<'a, T>(&mut self, timeline: &'a Timeline<T>, tick: Tick) -> Option<&'a T> {
        let newest = self.poll(timeline, tick).versions.last()?;
        Some(&newest.value)
    }
}
