//! Keeps a burst of work from crowding out the Lease and the probes, which share its thread and its API server.

use std::{pin::pin, time::Duration};

use tokio::sync::Semaphore;

/// Lets a few pieces of work begin at once, in the order of arrival.
pub struct Turns {
    free: Semaphore,
    /// Work that takes longer goes on without its turn, so that a peer that hangs holds up nobody else.
    longest: Duration,
}

impl Turns {
    pub const fn new(at_once: usize, longest: Duration) -> Self {
        Self { free: Semaphore::const_new(at_once), longest }
    }

    pub async fn take<T>(&self, work: impl Future<Output = T>) -> T {
        let turn = self.free.acquire().await;
        let mut work = pin!(work);
        if let Ok(result) = tokio::time::timeout(self.longest, &mut work).await {
            return result;
        }
        drop(turn);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// The millisecond at which each piece of work begins, with two turns of 100 ms at most.
    async fn beginnings(millis_of_work: [u64; 5]) -> Vec<u128> {
        let (turns, start) = (Turns::new(2, Duration::from_millis(100)), Instant::now());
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
        assert_eq!(beginnings([9000, 9000, 10, 10, 10]).await, [0, 0, 100, 100, 110]);
    }
}
