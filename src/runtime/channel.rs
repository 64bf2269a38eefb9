//! Sharing a value between tasks through a `watch` channel.

use tokio::sync::watch;

/// Stores `value` in the channel, and wakes its readers only if the value has changed.
pub fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|stored| {
        let has_changed = *stored != value;
        *stored = value;
        has_changed
    });
}

/// Waits until the channel's value meets `condition`, or until its sender is gone.
pub async fn wait_until<T>(channel: &mut watch::Receiver<T>, condition: impl FnMut(&T) -> bool) {
    // The sender outlives the tasks that read it, so an error means that they are being stopped.
    let _ = channel.wait_for(condition).await;
}

/// Waits until the channel has a value that this receiver has not seen, or its sender is gone.
pub async fn wait_for_change<T>(channel: &mut watch::Receiver<T>) {
    // As in `wait_until`, an error means that the tasks are being stopped.
    let _ = channel.changed().await;
}
