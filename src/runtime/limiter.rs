//! Limits how many probes run at once. All tasks share one thread, so a burst of handshakes would
//! delay the Lease's renewal and the health port's answers.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::clock::Unix;

/// A semaphore whose permits expire, so that a peer that hangs holds up nobody else.
pub struct Limiter {
    permits: Semaphore,
    /// Work that takes longer than this gives its permit back, and goes on without it.
    max_hold: Duration,
    /// How many callers of `run_oldest_first` are waiting, by the time since which their work is
    /// due.
    waiting: Mutex<BTreeMap<Unix, usize>>,
}

/// Counts one caller in [`Limiter::waiting`] until it is dropped.
struct Waiter<'a> {
    limiter: &'a Limiter,
    due_since: Unix,
}

impl Limiter {
    pub const fn new(permits: usize, max_hold: Duration) -> Self {
        Self {
            permits: Semaphore::const_new(permits),
            max_hold,
            waiting: Mutex::new(BTreeMap::new()),
        }
    }

    /// Runs `work` when a permit is free. Callers are served in the order of their arrival.
    #[cfg(any(feature = "cli", test))]
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let permit = self.acquire().await;
        self.run_with(permit, work).await
    }

    /// Runs `work` when a permit is free. Work that has been due for longer goes first, however
    /// late it arrives.
    pub async fn run_oldest_first<T>(&self, due_since: Unix, work: impl Future<Output = T>) -> T {
        let waiter = Waiter::join(self, due_since);
        let mut permit = self.acquire().await;
        while !waiter.is_oldest() {
            // The permit passes down the queue until it reaches the oldest.
            drop(permit);
            tokio::task::yield_now().await;
            permit = self.acquire().await;
        }
        drop(waiter);
        self.run_with(permit, work).await
    }

    /// The semaphore is never closed, so this is never `None`.
    async fn acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire().await.ok()
    }

    async fn run_with<T>(
        &self,
        permit: Option<SemaphorePermit<'_>>,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = pin!(work);
        if let Ok(result) = tokio::time::timeout(self.max_hold, &mut work).await {
            return result;
        }
        drop(permit);
        work.await
    }

    fn waiting(&self) -> MutexGuard<'_, BTreeMap<Unix, usize>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> Waiter<'a> {
    fn join(limiter: &'a Limiter, due_since: Unix) -> Self {
        *limiter.waiting().entry(due_since).or_default() += 1;
        Self { limiter, due_since }
    }

    fn is_oldest(&self) -> bool {
        self.limiter.waiting().keys().next() == Some(&self.due_since)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiting = self.limiter.waiting();
        let count = waiting.remove(&self.due_since).unwrap_or(0);
        if count > 1 {
            waiting.insert(self.due_since, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    /// The millisecond at which each piece of work begins, with two permits of 100 ms at most.
    async fn beginnings(millis_of_work: [u64; 5]) -> Vec<u128> {
        let limiter = Limiter::new(2, Duration::from_millis(100));
        let start = Instant::now();
        let work = async |millis| {
            let began = start.elapsed().as_millis();
            sleep(Duration::from_millis(millis)).await;
            began
        };
        join_all(millis_of_work.map(|millis| limiter.run(work(millis)))).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_so_many_run_at_once() {
        assert_eq!(beginnings([10; 5]).await, [0, 0, 10, 10, 20]);
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_hangs_gives_up_its_permit_and_still_ends() {
        assert_eq!(
            beginnings([9000, 9000, 10, 10, 10]).await,
            [0, 0, 100, 100, 110]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_work_goes_first_and_one_that_gives_up_holds_nobody_back() {
        let limiter = Limiter::new(1, Duration::from_secs(1));
        let start = Instant::now();
        let work = async || {
            let began = start.elapsed().as_millis();
            sleep(Duration::from_millis(10)).await;
            began
        };
        let patient =
            join_all([9, 8, 5, 8, 2].map(|due_since| limiter.run_oldest_first(due_since, work())));
        let impatient = timeout(
            Duration::from_millis(5),
            limiter.run_oldest_first(1, work()),
        );
        let (mut began, gave_up) = tokio::join!(biased; patient, impatient);
        assert!(gave_up.is_err());
        assert_eq!([began[0], began[4], began[2]], [0, 10, 20]);
        began.sort_unstable();
        assert_eq!(began, [0, 10, 20, 30, 40]);
    }
}
