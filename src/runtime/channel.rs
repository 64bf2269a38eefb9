//! Sharing a value between tasks.

use tokio::sync::watch;

/// Wakes the channel's readers only if the value is new.
pub fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|slot| {
        let differs = *slot != value;
        *slot = value;
        differs
    });
}
