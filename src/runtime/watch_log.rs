//! Logging when watches begin to fail and when they recover.

use crate::api_error::ApiError;

/// Logs one line at the start of an outage and one at its end, however often the watches retry.
#[derive(Default)]
pub struct WatchLog {
    is_failing: bool,
}

impl WatchLog {
    /// `error` is that of any watch that fails at present.
    pub fn update(&mut self, error: Option<&ApiError>) {
        match error {
            Some(error) if !self.is_failing => {
                tracing::warn!("a watch failed and will be tried again: {error}");
            }
            None if self.is_failing => tracing::info!("the watches work again"),
            _ => {}
        }
        self.is_failing = error.is_some();
    }
}
