//! Limits how much costly work runs at once, and shares that limit out between namespaces.
//!
//! One namespace cannot take every permit. Two busy ones can, and other work then takes turns with
//! theirs. Work that is no longer wanted leaves the queue when its future is dropped.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
    time::Duration,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::clock::Unix;

/// Work with no due time of its own is served in the order of arrival.
const IN_ORDER_OF_ARRIVAL: Unix = 0;

/// A semaphore for all namespaces, and a smaller one for each.
pub struct Limiter {
    total: usize,
    per_namespace: usize,
    shared_queue: OnceLock<Queue>,
    /// A namespace's queue lives while some work of it waits or runs.
    namespace_queues: Mutex<BTreeMap<String, Weak<Queue>>>,
}

/// The right to run one piece of work, until it is dropped.
pub struct Permit {
    _namespace_queue: Arc<Queue>,
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Limiter {
    pub const fn new(total: usize, per_namespace: usize) -> Self {
        Self {
            total,
            per_namespace,
            shared_queue: OnceLock::new(),
            namespace_queues: Mutex::new(BTreeMap::new()),
        }
    }

    /// Waits for a permit. Callers are served in the order of their arrival.
    pub async fn acquire(&self, namespace: &str) -> Permit {
        self.acquire_oldest_first(namespace, IN_ORDER_OF_ARRIVAL)
            .await
    }

    /// Waits for a permit. Work that has been due for longer goes first, however late it arrives.
    pub async fn acquire_oldest_first(&self, namespace: &str, due_since: Unix) -> Permit {
        let namespace_queue = self.queue_of(namespace);
        let namespace_permit = namespace_queue.acquire(due_since).await;
        let shared_queue = self.shared_queue.get_or_init(|| Queue::new(self.total));
        let shared_permit = shared_queue.acquire(due_since).await;
        Permit {
            _namespace_queue: namespace_queue,
            _permits: [shared_permit, namespace_permit],
        }
    }

    fn queue_of(&self, namespace: &str) -> Arc<Queue> {
        let mut queues = lock(&self.namespace_queues);
        if let Some(queue) = queues.get(namespace).and_then(Weak::upgrade) {
            return queue;
        }
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::new(Queue::new(self.per_namespace));
        queues.insert(namespace.to_owned(), Arc::downgrade(&queue));
        queue
    }
}

impl Permit {
    /// Runs `work`, and gives the permit back after `max_hold` at the latest. Work that hangs then
    /// goes on without it, and holds up nobody else.
    pub async fn run_for_up_to<T>(self, max_hold: Duration, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(result) = tokio::time::timeout(max_hold, &mut work).await {
            return result;
        }
        drop(self);
        work.await
    }
}

/// A semaphore that serves the oldest work first.
struct Queue {
    permits: Arc<Semaphore>,
    /// How many callers are waiting, by the time since which their work is due.
    waiting: Mutex<BTreeMap<Unix, usize>>,
}

impl Queue {
    fn new(permits: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(permits)),
            waiting: Mutex::default(),
        }
    }

    /// The semaphore is never closed, so this is never `None`.
    async fn acquire(&self, due_since: Unix) -> Option<OwnedSemaphorePermit> {
        let waiter = Waiter::join(self, due_since);
        loop {
            let permit = self.permits.clone().acquire_owned().await.ok();
            if waiter.is_oldest() {
                return permit;
            }
            // The permit passes down the queue until it reaches the oldest.
            drop(permit);
            tokio::task::yield_now().await;
        }
    }
}

/// Counts one caller in [`Queue::waiting`] until it is dropped.
struct Waiter<'a> {
    queue: &'a Queue,
    due_since: Unix,
}

impl<'a> Waiter<'a> {
    fn join(queue: &'a Queue, due_since: Unix) -> Self {
        *lock(&queue.waiting).entry(due_since).or_default() += 1;
        Self { queue, due_since }
    }

    fn is_oldest(&self) -> bool {
        lock(&self.queue.waiting).keys().next() == Some(&self.due_since)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiting = lock(&self.queue.waiting);
        let count = waiting.remove(&self.due_since).unwrap_or(0);
        if count > 1 {
            waiting.insert(self.due_since, count - 1);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    /// A piece of work: its namespace, since when it is due, and its length in milliseconds.
    type Job = (&'static str, Unix, u64);

    /// Runs a job with a permit of 100 ms at most, and returns the millisecond at which it began.
    async fn run(limiter: &Limiter, start: Instant, (namespace, due_since, millis): Job) -> u128 {
        let permit = limiter.acquire_oldest_first(namespace, due_since).await;
        let began = start.elapsed().as_millis();
        permit
            .run_for_up_to(
                Duration::from_millis(100),
                sleep(Duration::from_millis(millis)),
            )
            .await;
        began
    }

    async fn beginnings(limiter: Limiter, jobs: [Job; 5]) -> Vec<u128> {
        let start = Instant::now();
        join_all(jobs.map(|job| run(&limiter, start, job))).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_so_many_run_at_once() {
        let jobs = ["a", "b", "c", "d", "e"].map(|namespace| (namespace, 0, 10));
        assert_eq!(
            beginnings(Limiter::new(2, 2), jobs).await,
            [0, 0, 10, 10, 20]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_with_a_long_queue_of_older_work_delays_no_other() {
        let jobs = [
            ("a", 0, 90),
            ("a", 0, 90),
            ("a", 0, 90),
            ("a", 0, 90),
            ("b", 5, 90),
        ];
        assert_eq!(
            beginnings(Limiter::new(3, 2), jobs).await,
            [0, 0, 90, 90, 0]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_hangs_gives_up_its_permit_and_still_ends() {
        let jobs = [9000, 9000, 10, 10, 10].map(|millis| ("a", 0, millis));
        assert_eq!(
            beginnings(Limiter::new(2, 2), jobs).await,
            [0, 0, 100, 100, 110]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_work_goes_first_and_one_that_gives_up_holds_nobody_back() {
        let limiter = Limiter::new(1, 1);
        let start = Instant::now();
        let patient =
            join_all([9, 8, 5, 8, 2].map(|due_since| run(&limiter, start, ("a", due_since, 10))));
        let impatient = timeout(Duration::from_millis(5), run(&limiter, start, ("a", 1, 10)));
        let (mut began, gave_up) = tokio::join!(biased; patient, impatient);
        assert!(gave_up.is_err());
        assert_eq!([began[0], began[4], began[2]], [0, 10, 20]);
        began.sort_unstable();
        assert_eq!(began, [0, 10, 20, 30, 40]);
    }
}
