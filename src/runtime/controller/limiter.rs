//! Keeps a burst of work from crowding out the Lease and the probes, which share its thread and its API server.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::clock::Unix;

/// Lets a few pieces of work begin at once.
pub struct Limiter {
    free: Semaphore,
    /// Work that takes longer goes on without its turn, so that a peer that hangs holds up nobody else.
    longest: Duration,
    /// How many callers of `take_oldest_first` wait, by the time since which their work is due.
    waiting: Mutex<BTreeMap<Unix, usize>>,
}

/// Counts in `waiting` until it is dropped.
struct Waiter<'a> {
    turns: &'a Limiter,
    due_since: Unix,
}

impl Limiter {
    pub const fn new(at_once: usize, longest: Duration) -> Self {
        Self {
            free: Semaphore::const_new(at_once),
            longest,
            waiting: Mutex::new(BTreeMap::new()),
        }
    }

    /// In the order of arrival.
    pub async fn take<T>(&self, work: impl Future<Output = T>) -> T {
        let turn = self.free.acquire().await.ok();
        self.run(turn, work).await
    }

    /// Work that has been due for longer goes first, however late it arrives.
    pub async fn take_oldest_first<T>(&self, due_since: Unix, work: impl Future<Output = T>) -> T {
        let waiter = Waiter::join(self, due_since);
        let mut turn = self.free.acquire().await.ok();
        while !waiter.is_oldest() {
            // The turn passes down the queue until it reaches the oldest.
            drop(turn);
            tokio::task::yield_now().await;
            turn = self.free.acquire().await.ok();
        }
        drop(waiter);
        self.run(turn, work).await
    }

    async fn run<T>(&self, turn: Option<SemaphorePermit<'_>>, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(result) = tokio::time::timeout(self.longest, &mut work).await {
            return result;
        }
        drop(turn);
        work.await
    }

    fn waiting(&self) -> MutexGuard<'_, BTreeMap<Unix, usize>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> Waiter<'a> {
    fn join(turns: &'a Limiter, due_since: Unix) -> Self {
        *turns.waiting().entry(due_since).or_default() += 1;
        Self { turns, due_since }
    }

    fn is_oldest(&self) -> bool {
        self.turns.waiting().keys().next() == Some(&self.due_since)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiting = self.turns.waiting();
        if let Some(count @ 2..) = waiting.remove(&self.due_since) {
            waiting.insert(self.due_since, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    /// The millisecond at which each piece of work begins, with two turns of 100 ms at most.
    async fn beginnings(millis_of_work: [u64; 5]) -> Vec<u128> {
        let (turns, start) = (Limiter::new(2, Duration::from_millis(100)), Instant::now());
        let work = async |millis| {
            let began = start.elapsed().as_millis();
            sleep(Duration::from_millis(millis)).await;
            began
        };
        join_all(millis_of_work.map(|millis| turns.take(work(millis)))).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_so_many_run_at_once() {
        assert_eq!(beginnings([10; 5]).await, [0, 0, 10, 10, 20]);
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_hangs_gives_up_its_turn_and_still_ends() {
        assert_eq!(
            beginnings([9000, 9000, 10, 10, 10]).await,
            [0, 0, 100, 100, 110]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_work_goes_first_and_one_that_gives_up_holds_nobody_back() {
        let (turns, start) = (Limiter::new(1, Duration::from_secs(1)), Instant::now());
        let work = async || {
            let began = start.elapsed().as_millis();
            sleep(Duration::from_millis(10)).await;
            began
        };
        let patient =
            join_all([9, 8, 5, 8, 2].map(|due_since| turns.take_oldest_first(due_since, work())));
        let impatient = timeout(Duration::from_millis(5), turns.take_oldest_first(1, work()));
        let (mut began, gave_up) = tokio::join!(biased; patient, impatient);
        assert!(gave_up.is_err());
        assert_eq!([began[0], began[4], began[2]], [0, 10, 20]);
        began.sort_unstable();
        assert_eq!(began, [0, 10, 20, 30, 40]);
    }
}
