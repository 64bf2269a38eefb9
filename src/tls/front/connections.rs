//! The front's open connections: how many there may be, and which gives way to a new one.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::watch,
    task::{AbortHandle, Id, JoinSet},
};

/// A connection takes up to 100 KB, so this many fit the shipped memory limit of 64 MiB.
const MOST_CONNECTIONS: usize = 400;
const MOST_HANDSHAKES: usize = 256;
/// File descriptors for everything but the connections, which take two each.
const OTHER_FILES: usize = 48;
/// The longest that an API server waits for a webhook.
pub const LONGEST_REQUEST: Duration = Duration::from_secs(30);

/// How long a connection must be silent before it gives way. A busy API server pauses between the steps of a call, and
/// does not repeat one whose connection was closed.
const IDLE_PATIENCE: Duration = Duration::from_secs(1);
/// In a burst, hundreds of handshakes share the CPU, and a step up to the first request can take over a second.
const OPENING_PATIENCE: Duration = Duration::from_secs(3);
/// With few places there is less patience, so that the kernel's queue of 128 new connections passes in about 3 s.
const MOST_PATIENCE_PER_PLACE: Duration = Duration::from_millis(25);

/// What a connection did last, and when.
#[derive(Clone, Copy)]
pub enum Activity {
    ShakingHands(Instant),
    /// Its handshake is done, and its first request is still to come.
    Opened(Instant),
    /// Its last bytes were a request.
    Asking(Instant),
    Idle(Instant),
}

/// A limit that keeps a new connection out.
#[derive(Clone, Copy)]
pub enum Limit {
    Connections(usize),
    Handshakes,
}

impl Limit {
    /// Since when a connection has been silent, if it may give way at this limit.
    fn gives_way(self, activity: Activity, now: Instant) -> Option<Instant> {
        let most = match self {
            Self::Connections(places) => MOST_PATIENCE_PER_PLACE * places as u32,
            Self::Handshakes => OPENING_PATIENCE,
        };
        let (since, patience) = match (self, activity) {
            (_, Activity::ShakingHands(since)) => (since, OPENING_PATIENCE.min(most)),
            (Self::Handshakes, _) => return None,
            (Self::Connections(_), Activity::Opened(since)) => (since, OPENING_PATIENCE.min(most)),
            (Self::Connections(_), Activity::Idle(since)) => (since, IDLE_PATIENCE.min(most)),
            (Self::Connections(_), Activity::Asking(since)) => (since, LONGEST_REQUEST),
        };
        (now.duration_since(since) >= patience).then_some(since)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connections(places) => write!(
                formatter,
                "{places} connections, set by memory and open files"
            ),
            Self::Handshakes => write!(formatter, "{MOST_HANDSHAKES} handshakes at once"),
        }
    }
}

pub struct Places {
    limit: usize,
    tasks: JoinSet<()>,
    open: HashMap<Id, (AbortHandle, Arc<watch::Sender<Activity>>)>,
}

impl Places {
    pub fn new() -> Self {
        let limit =
            MOST_CONNECTIONS.min((most_open_files().saturating_sub(OTHER_FILES) / 2).max(4));
        Self {
            limit,
            tasks: JoinSet::new(),
            open: HashMap::new(),
        }
    }

    pub fn admit<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        serve: impl FnOnce(Arc<watch::Sender<Activity>>) -> F,
    ) {
        let activity = Arc::new(watch::Sender::new(Activity::ShakingHands(Instant::now())));
        let task = self.tasks.spawn(serve(activity.clone()));
        self.open.insert(task.id(), (task, activity));
    }

    /// `None` if there is room for a new connection.
    pub fn reached_limit(&mut self) -> Option<Limit> {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.open
                .remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        let handshakes = self
            .activities()
            .filter(|(_, activity)| matches!(activity, Activity::ShakingHands(_)));
        if self.open.len() >= self.limit {
            Some(Limit::Connections(self.limit))
        } else if self.open.len() >= MOST_HANDSHAKES && handshakes.count() >= MOST_HANDSHAKES {
            Some(Limit::Handshakes)
        } else {
            None
        }
    }

    /// Closes the connection that has been silent for longest. `false` if none may give way yet.
    pub fn make_room(&mut self, limit: Limit, now: Instant) -> bool {
        let candidates = self
            .activities()
            .filter_map(|(id, activity)| Some((id, limit.gives_way(activity, now)?)));
        let Some((oldest, _)) = candidates.min_by_key(|(_, since)| *since) else {
            return false;
        };
        if let Some((task, _)) = self.open.remove(&oldest) {
            task.abort();
        }
        true
    }

    pub async fn all_closed(mut self) {
        while self.tasks.join_next().await.is_some() {}
    }

    fn activities(&self) -> impl Iterator<Item = (Id, Activity)> {
        self.open
            .iter()
            .map(|(id, (_, activity))| (*id, *activity.borrow()))
    }
}

/// The soft limit. Asking the kernel directly would take `unsafe`, or a crate for this one call.
fn most_open_files() -> usize {
    let limits = std::fs::read_to_string("/proc/self/limits").unwrap_or_default();
    let soft = limits.lines().find_map(|line| {
        line.strip_prefix("Max open files")?
            .split_whitespace()
            .next()
    });
    soft.and_then(|number| number.parse().ok())
        .unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_gives_way_only_once_it_has_been_silent_for_long_enough() {
        let since = Instant::now();
        for (limit, activity, milliseconds) in [
            (Limit::Connections(400), Activity::ShakingHands(since), 3000),
            (Limit::Connections(400), Activity::Opened(since), 3000),
            (Limit::Connections(400), Activity::Idle(since), 1000),
            (Limit::Connections(400), Activity::Asking(since), 30_000),
            (Limit::Connections(8), Activity::ShakingHands(since), 200),
            (Limit::Connections(8), Activity::Idle(since), 200),
            (Limit::Connections(8), Activity::Asking(since), 30_000),
            (Limit::Handshakes, Activity::ShakingHands(since), 3000),
        ] {
            let after = |milliseconds| {
                limit.gives_way(activity, since + Duration::from_millis(milliseconds))
            };
            assert_eq!(after(milliseconds - 1), None, "at {limit}");
            assert_eq!(after(milliseconds), Some(since), "at {limit}");
        }
    }

    #[test]
    fn only_a_handshake_gives_way_to_a_handshake() {
        let since = Instant::now();
        for activity in [
            Activity::Opened(since),
            Activity::Idle(since),
            Activity::Asking(since),
        ] {
            assert_eq!(
                Limit::Handshakes.gives_way(activity, since + Duration::from_secs(3600)),
                None
            );
        }
    }
}
