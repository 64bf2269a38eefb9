//! The front's open connections: how many there may be, and which gives way to a new one.

use std::{
    collections::HashMap,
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

/// What a connection did last, and when.
#[derive(Clone, Copy)]
pub enum Activity {
    ShakingHands(Instant),
    /// Its last bytes were a request.
    Asking(Instant),
    Idle(Instant),
}

pub struct Places {
    pub limit: usize,
    tasks: JoinSet<()>,
    open: HashMap<Id, (AbortHandle, Arc<watch::Sender<Activity>>)>,
}

impl Places {
    pub fn new() -> Self {
        let limit = MOST_CONNECTIONS.min((most_open_files().saturating_sub(OTHER_FILES) / 2).max(4));
        Self { limit, tasks: JoinSet::new(), open: HashMap::new() }
    }

    pub fn admit<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        serve: impl FnOnce(Arc<watch::Sender<Activity>>) -> F,
    ) {
        let activity = Arc::new(watch::Sender::new(Activity::ShakingHands(Instant::now())));
        let task = self.tasks.spawn(serve(activity.clone()));
        self.open.insert(task.id(), (task, activity));
    }

    pub fn is_full(&mut self) -> bool {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        self.open.len() >= self.limit
    }

    /// At the limit the oldest handshake gives way, so that stalled clients cannot lock the API server out.
    pub fn limit_handshakes(&mut self) {
        let began = |activity| if let Activity::ShakingHands(began) = activity { Some(began) } else { None };
        if self.open.len() >= MOST_HANDSHAKES && self.candidates(began).count() >= MOST_HANDSHAKES {
            self.close_oldest(began);
        }
    }

    /// Closes the connection that has been of no use for longest. `false` if each has a request in flight.
    pub fn close_an_idle_one(&mut self) -> bool {
        self.close_oldest(|activity| match activity {
            Activity::Asking(since) if since.elapsed() < LONGEST_REQUEST => None,
            Activity::Asking(since) | Activity::Idle(since) | Activity::ShakingHands(since) => Some(since),
        })
    }

    pub async fn all_closed(mut self) {
        while self.tasks.join_next().await.is_some() {}
    }

    fn close_oldest(&mut self, since: impl Fn(Activity) -> Option<Instant>) -> bool {
        let oldest = self.candidates(since).min_by_key(|(_, since)| *since);
        oldest.and_then(|(id, _)| self.open.remove(&id)).inspect(|(task, _)| task.abort()).is_some()
    }

    fn candidates(&self, since: impl Fn(Activity) -> Option<Instant>) -> impl Iterator<Item = (Id, Instant)> {
        self.open.iter().filter_map(move |(id, (_, activity))| Some((*id, since(*activity.borrow())?)))
    }
}

/// The soft limit. Asking the kernel directly would take `unsafe`, or a crate for this one call.
fn most_open_files() -> usize {
    let limits = std::fs::read_to_string("/proc/self/limits").unwrap_or_default();
    let soft = limits.lines().find_map(|line| line.strip_prefix("Max open files")?.split_whitespace().next());
    soft.and_then(|number| number.parse().ok()).unwrap_or(usize::MAX)
}
