//! What a watch cache needs from the objects that it holds.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::limits;

/// The most JSON values in an object, unless its type says otherwise.
pub const MAX_VALUES: usize = 20_000;

/// A parsed object that a watch cache can hold.
pub trait Watched: DeserializeOwned + Send + Sync + 'static {
    /// Many queries may select one object, and their caches share one copy of it. A type that
    /// carries history in [`after`](Self::after) cannot do that.
    const IS_SHARED: bool = false;

    /// Parses one object. The error says which limit it is past, and follows the object's name.
    fn read(json: &str) -> Result<Self, String> {
        limits::parse_within(json, MAX_VALUES)
    }

    /// Prepares a new version for the cache: drops what need not be kept, and carries over history
    /// from the version `before`.
    ///
    /// `before` is `None` if versions may have been missed. `now` is on the monotonic clock.
    fn after(self, _before: Option<&Self>, _now: Duration) -> Self {
        self
    }

    /// Whether the cache's listeners must be notified that this version has replaced `before`.
    fn is_news(&self, _before: &Self) -> bool {
        true
    }
}
