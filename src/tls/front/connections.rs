//! Limits how many connections the front has open, and chooses which to evict for a new one.
//!
//! A connection is evicted, which means closed by the front, only while a limit is reached, and
//! only after it has been silent for a grace period that depends on what it did last.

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
const MAX_CONNECTIONS: usize = 400;
/// This many are allowed however low the limit of open files is.
const MIN_CONNECTIONS: usize = 4;
/// How many connections may be in their TLS handshake at once.
const MAX_HANDSHAKES: usize = 256;

/// One socket to the client, and one to the webhook.
const FILES_PER_CONNECTION: usize = 2;
/// The file descriptors that are left for the rest of the process.
const RESERVED_FILES: usize = 48;

/// The longest that an API server waits for a webhook.
pub const LONGEST_REQUEST: Duration = Duration::from_secs(30);

/// The grace period after a response. It cannot be zero: a busy API server pauses between the steps
/// of a call, and does not retry a call whose connection was closed.
const IDLE_GRACE: Duration = Duration::from_secs(1);
/// The grace period before the first request. In a burst, hundreds of handshakes share the CPU, and
/// each step up to that request can take over a second.
const OPENING_GRACE: Duration = Duration::from_secs(3);
/// Both grace periods are capped at this much for each connection that is allowed. So even with a
/// low limit, the kernel's queue of 128 new connections is worked off in about 3 s.
const MAX_GRACE_PER_CONNECTION: Duration = Duration::from_millis(25);

/// What a connection is doing, and since when it has been silent.
#[derive(Clone, Copy)]
pub enum Activity {
    /// Its TLS handshake is under way.
    Handshaking(Instant),
    /// Its handshake is done, and no bytes have followed.
    AwaitingFirstRequest(Instant),
    /// Its last bytes came from the client, so a request is in flight.
    AwaitingResponse(Instant),
    /// Its last bytes came from the webhook.
    Idle(Instant),
}

/// A limit that keeps a new connection waiting.
#[derive(Clone, Copy)]
pub enum Limit {
    /// This many connections are allowed, and are open.
    Connections(usize),
    /// [`MAX_HANDSHAKES`] handshakes are under way.
    Handshakes,
}

impl Limit {
    /// If a connection may be evicted at this limit, the time since which it has been silent.
    fn evictable_since(self, activity: Activity, now: Instant) -> Option<Instant> {
        let (Activity::Handshaking(since)
        | Activity::AwaitingFirstRequest(since)
        | Activity::AwaitingResponse(since)
        | Activity::Idle(since)) = activity;
        if now.duration_since(since) < self.grace_period(activity)? {
            return None;
        }
        Some(since)
    }

    /// `None` if evicting such a connection would not make room under this limit.
    fn grace_period(self, activity: Activity) -> Option<Duration> {
        match self {
            Self::Handshakes => match activity {
                Activity::Handshaking(_) => Some(OPENING_GRACE),
                _ => None,
            },
            Self::Connections(allowed) => {
                let cap = MAX_GRACE_PER_CONNECTION * allowed as u32;
                Some(match activity {
                    Activity::Handshaking(_) | Activity::AwaitingFirstRequest(_) => {
                        OPENING_GRACE.min(cap)
                    }
                    Activity::Idle(_) => IDLE_GRACE.min(cap),
                    Activity::AwaitingResponse(_) => LONGEST_REQUEST,
                })
            }
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connections(allowed) => {
                write!(out, "{allowed} connections, set by memory and open files")
            }
            Self::Handshakes => write!(out, "{MAX_HANDSHAKES} handshakes at once"),
        }
    }
}

/// The front's open connections, each served by its own task. Dropping it closes them all.
pub struct OpenConnections {
    allowed: usize,
    tasks: JoinSet<()>,
    open: HashMap<Id, OpenConnection>,
}

struct OpenConnection {
    task: AbortHandle,
    activity: Arc<watch::Sender<Activity>>,
}

impl OpenConnections {
    /// Allows as many connections as both memory and the process's limit of open files permit.
    pub fn new() -> Self {
        let spare_files = open_files_limit().saturating_sub(RESERVED_FILES);
        Self {
            allowed: (spare_files / FILES_PER_CONNECTION).clamp(MIN_CONNECTIONS, MAX_CONNECTIONS),
            tasks: JoinSet::new(),
            open: HashMap::new(),
        }
    }

    /// Starts the task of a new connection. `serve` must report the connection's activity on the
    /// channel that it is given.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        serve: impl FnOnce(Arc<watch::Sender<Activity>>) -> F,
    ) {
        let activity = Arc::new(watch::Sender::new(Activity::Handshaking(Instant::now())));
        let task = self.tasks.spawn(serve(activity.clone()));
        self.open
            .insert(task.id(), OpenConnection { task, activity });
    }

    /// Stops counting the connections whose tasks have ended.
    pub fn forget_closed(&mut self) {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            let id = match ended {
                Ok((id, ())) => id,
                Err(error) => error.id(),
            };
            self.open.remove(&id);
        }
    }

    /// `None` if there is room for a new connection.
    pub fn reached_limit(&self) -> Option<Limit> {
        if self.open.len() >= self.allowed {
            return Some(Limit::Connections(self.allowed));
        }
        // The first test saves counting in the usual case of few connections.
        if self.open.len() >= MAX_HANDSHAKES && self.count_handshakes() >= MAX_HANDSHAKES {
            return Some(Limit::Handshakes);
        }
        None
    }

    /// Of the connections that may be evicted at `limit`, closes the one that has been silent for
    /// longest. Returns whether there was one.
    pub fn evict_one(&mut self, limit: Limit, now: Instant) -> bool {
        let candidates = self.open.iter().filter_map(|(id, connection)| {
            let since = limit.evictable_since(*connection.activity.borrow(), now)?;
            Some((*id, since))
        });
        let Some((id, _)) = candidates.min_by_key(|(_, since)| *since) else {
            return false;
        };
        if let Some(connection) = self.open.remove(&id) {
            connection.task.abort();
        }
        true
    }

    /// Waits until the task of every connection has ended.
    pub async fn wait_until_all_closed(mut self) {
        while !self.tasks.is_empty() {
            self.tasks.join_next().await;
        }
    }

    fn count_handshakes(&self) -> usize {
        self.open
            .values()
            .filter(|connection| matches!(*connection.activity.borrow(), Activity::Handshaking(_)))
            .count()
    }
}

/// The process's soft limit of open files, or `usize::MAX` if it has none or it cannot be read.
///
/// It is read from /proc, since calling `getrlimit` would take `unsafe` or another dependency.
fn open_files_limit() -> usize {
    let limits = std::fs::read_to_string("/proc/self/limits").unwrap_or_default();
    for line in limits.lines() {
        if let Some(columns) = line.strip_prefix("Max open files")
            && let Some(soft_limit) = columns.split_whitespace().next()
        {
            return soft_limit.parse().unwrap_or(usize::MAX);
        }
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_evicted_only_once_it_has_been_silent_for_long_enough() {
        let since = Instant::now();
        for (limit, activity, grace_ms) in [
            (Limit::Connections(400), Activity::Handshaking(since), 3000),
            (
                Limit::Connections(400),
                Activity::AwaitingFirstRequest(since),
                3000,
            ),
            (Limit::Connections(400), Activity::Idle(since), 1000),
            (
                Limit::Connections(400),
                Activity::AwaitingResponse(since),
                30_000,
            ),
            (Limit::Connections(8), Activity::Handshaking(since), 200),
            (Limit::Connections(8), Activity::Idle(since), 200),
            (
                Limit::Connections(8),
                Activity::AwaitingResponse(since),
                30_000,
            ),
            (Limit::Handshakes, Activity::Handshaking(since), 3000),
        ] {
            let after = |milliseconds| {
                limit.evictable_since(activity, since + Duration::from_millis(milliseconds))
            };
            assert_eq!(after(grace_ms - 1), None, "at {limit}");
            assert_eq!(after(grace_ms), Some(since), "at {limit}");
        }
    }

    #[test]
    fn only_a_handshake_is_evicted_at_the_limit_of_handshakes() {
        let since = Instant::now();
        for activity in [
            Activity::AwaitingFirstRequest(since),
            Activity::Idle(since),
            Activity::AwaitingResponse(since),
        ] {
            assert_eq!(
                Limit::Handshakes.evictable_since(activity, since + Duration::from_secs(3600)),
                None
            );
        }
    }
}
