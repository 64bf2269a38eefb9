//! The line that says what `certkeel rotate --wait` is waiting for.

use crate::{cli::terminal, error::Error, text::sanitize};

/// The last stage that was printed, which the message of a timeout repeats.
pub struct PrintedStage(pub String);

impl PrintedStage {
    /// Prints `stage`, unless it is the last one again.
    pub fn enter(&mut self, stage: String) -> Result<(), Error> {
        let stage = sanitize(&stage);
        if stage != self.0 {
            terminal::print(&format!("{stage}\n"))?;
            self.0 = stage;
        }
        Ok(())
    }
}
