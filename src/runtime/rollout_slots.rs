//! Limits how many workloads one process restarts at once.

use std::collections::BTreeMap;

use tokio::sync::watch;

const MAX_ROLLOUTS: usize = 3;
/// One namespace's rollouts take at most this many slots from the other namespaces.
const MAX_ROLLOUTS_COUNTED_ELSEWHERE: usize = 2;

/// The number of running rollouts, by namespace and webhook.
type RolloutCounts = BTreeMap<(String, String), usize>;

/// Shares [`MAX_ROLLOUTS`] between the webhooks of one process.
#[derive(Default)]
pub struct RolloutSlots {
    in_use: watch::Sender<RolloutCounts>,
}

/// One webhook's use of the slots. Dropping it frees them.
pub struct SlotGuard<'a> {
    slots: &'a RolloutSlots,
    webhook: (String, String),
    changes: watch::Receiver<RolloutCounts>,
}

impl RolloutSlots {
    /// `webhook` is any name that no other webhook of the namespace has.
    pub fn guard(&self, namespace: &str, webhook: String) -> SlotGuard<'_> {
        SlotGuard {
            slots: self,
            webhook: (namespace.to_owned(), webhook),
            changes: self.in_use.subscribe(),
        }
    }
}

impl SlotGuard<'_> {
    pub fn available(&self) -> usize {
        available_slots(&self.slots.in_use.borrow(), &self.webhook)
    }

    pub fn occupy(&mut self, count: usize) {
        self.slots.in_use.send_if_modified(|in_use| {
            let before = if count == 0 {
                in_use.remove(&self.webhook)
            } else {
                in_use.insert(self.webhook.clone(), count)
            };
            before.unwrap_or(0) != count
        });
        // The caller need not wake for its own change.
        self.changes.mark_unchanged();
    }

    /// Waits until another webhook takes or frees a slot.
    pub async fn changed(&mut self) {
        // The channel stays open while `slots` lives.
        let _ = self.changes.changed().await;
    }
}

impl Drop for SlotGuard<'_> {
    fn drop(&mut self) {
        self.occupy(0);
    }
}

/// The number of slots that the other webhooks leave to `webhook`.
fn available_slots(in_use: &RolloutCounts, webhook: &(String, String)) -> usize {
    let mut by_namespace = BTreeMap::<&str, usize>::new();
    for (other, count) in in_use {
        if other != webhook {
            *by_namespace.entry(&other.0).or_default() += count;
        }
    }
    let mut used = by_namespace.remove(webhook.0.as_str()).unwrap_or(0);
    for count in by_namespace.into_values() {
        used += count.min(MAX_ROLLOUTS_COUNTED_ELSEWHERE);
    }
    MAX_ROLLOUTS.saturating_sub(used)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_take_the_last_slot_from_the_others() {
        let webhook = |namespace: &str, name: &str| (namespace.to_owned(), name.to_owned());
        let in_use = RolloutCounts::from([(webhook("a", "one"), 2), (webhook("a", "two"), 1)]);
        assert_eq!(available_slots(&in_use, &webhook("a", "three")), 0);
        assert_eq!(available_slots(&in_use, &webhook("a", "one")), 2);
        assert_eq!(available_slots(&in_use, &webhook("b", "one")), 1);
    }
}
