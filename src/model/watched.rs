//! What a watch cache needs from the objects that it holds.

use serde::de::DeserializeOwned;
use std::time::Duration;

/// The slim form of an object.
pub trait Watched: DeserializeOwned + Send + Sync + 'static {
    /// Carries over what only a sequence of versions shows. `before` is `None` if versions may have been missed.
    fn after(self, _before: Option<&Self>, _now: Duration) -> Self {
        self
    }

    /// Whether the listeners need to hear that this has replaced `before`.
    fn is_news(&self, _before: &Self) -> bool {
        true
    }
}
