//! Keeps one namespace from taking the thread that all webhooks share.
//!
//! A *step* is one poll of a task, during which it holds the thread. The limits on objects bound
//! each step, but not how often a user can cause one. So after
//! a slow step, all tasks of that namespace pause.

use std::{
    collections::BTreeMap,
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

/// A step of an ordinary webhook takes about a millisecond.
const SLOW_STEP: Duration = Duration::from_millis(100);
/// A pause of this many times the step leaves three quarters of the thread to the others.
const PAUSE_FACTOR: u32 = 3;
/// A step also seems slow if the whole process was frozen during it.
const MAX_PAUSE: Duration = Duration::from_secs(3);

/// When the pause of each paused namespace ends. A clone shares them.
#[derive(Clone, Default)]
pub struct NamespacePacer(Arc<Mutex<BTreeMap<String, Instant>>>);

impl NamespacePacer {
    /// Runs `task`, except while `namespace` is paused.
    pub async fn run(
        self,
        namespace: Arc<str>,
        mut task: Pin<Box<dyn Future<Output = ()> + Send>>,
    ) {
        let mut pause = pin!(sleep_until(Instant::now()));
        let step = |context: &mut Context<'_>| {
            let paused_until = self.pauses().get(&*namespace).copied();
            if let Some(end) = paused_until.filter(|end| *end > Instant::now()) {
                pause.as_mut().reset(end);
                if pause.as_mut().poll(context).is_pending() {
                    return Poll::Pending;
                }
            }
            let began = std::time::Instant::now();
            let result = task.as_mut().poll(context);
            self.record_step(&namespace, began.elapsed());
            result
        };
        std::future::poll_fn(step).await;
    }

    fn record_step(&self, namespace: &str, duration: Duration) {
        if duration < SLOW_STEP {
            return;
        }
        let now = Instant::now();
        let mut pauses = self.pauses();
        pauses.retain(|_, end| *end > now);
        pauses.insert(
            namespace.to_owned(),
            now + MAX_PAUSE.min(PAUSE_FACTOR * duration),
        );
    }

    fn pauses(&self) -> MutexGuard<'_, BTreeMap<String, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_step_pauses_only_its_own_namespace() {
        let pacer = NamespacePacer::default();
        pacer.record_step("slow", Duration::from_millis(200));
        pacer.record_step("quick", Duration::from_millis(20));
        let start = Instant::now();
        for (namespace, millis) in [("quick", 0), ("slow", 600)] {
            pacer
                .clone()
                .run(namespace.into(), Box::pin(async {}))
                .await;
            assert_eq!(start.elapsed().as_millis(), millis);
        }
    }
}
