//! Simulated time, and the versions of one object over that time.

use std::time::Duration;

/// A moment, counted from the start of a history, or a length of time.
pub type Tick = u32;

pub const TICKS_PER_SECOND: Tick = 4;

/// How long this many ticks are.
pub fn duration_of(ticks: Tick) -> Duration {
    Duration::from_secs(ticks.into()) / TICKS_PER_SECOND
}

/// Every version of an object, oldest first. It is never empty.
pub struct Timeline<T> {
    versions: Vec<TimelineEntry<T>>,
}

/// One version of an object.
pub struct TimelineEntry<T> {
    pub written_at: Tick,
    pub value: T,
}

impl<T> Timeline<T> {
    /// A timeline whose first version is from tick 0.
    pub fn starting_with(value: T) -> Self {
        let first = TimelineEntry {
            written_at: 0,
            value,
        };
        Self {
            versions: vec![first],
        }
    }

    /// Adds a version. Ticks must not go back.
    pub fn push(&mut self, written_at: Tick, value: T) {
        self.versions.push(TimelineEntry { written_at, value });
    }

    pub fn versions(&self) -> &[TimelineEntry<T>] {
        &self.versions
    }

    pub fn latest(&self) -> &T {
        self.before_latest(0)
    }

    /// Changes the latest version in place, so that no watch sees a write.
    pub fn latest_mut(&mut self) -> &mut T {
        let last = self.versions.len() - 1;
        &mut self.versions[last].value
    }

    /// The version this many writes before the latest, or the first if there are fewer.
    pub fn before_latest(&self, writes: usize) -> &T {
        let index = self.versions.len().saturating_sub(writes + 1);
        &self.versions[index].value
    }

    /// The version that was current at `tick`.
    pub fn at(&self, tick: Tick) -> &T {
        &self.versions[self.index_at(tick)].value
    }

    /// The index of the version that was current at `tick`.
    pub fn index_at(&self, tick: Tick) -> usize {
        let written_by_then = self
            .versions
            .partition_point(|version| version.written_at <= tick);
        written_by_then.saturating_sub(1)
    }
}
