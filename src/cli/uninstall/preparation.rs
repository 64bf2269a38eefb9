//! The state that the steps before the removal share.

use std::sync::Arc;

use tokio::sync::watch;

use crate::{
    Error,
    cli::{discover::Discovery, terminal},
    model::view::View,
    settings::WebhookSpec,
    text::sanitize,
};

/// The steps that come before anything is removed.
pub struct Preparation<'a> {
    pub discovery: &'a Discovery,
    pub spec: &'a WebhookSpec,
    pub views: watch::Receiver<Arc<View>>,
    /// The last line of progress that was printed.
    pub last_line: String,
    /// Once this is set, only the old issuer can still be awaited.
    pub have_sidecars_gone: bool,
    /// The serving Secret has held a copy of the issuer's pair.
    pub holds_copy: bool,
}

impl Preparation<'_> {
    /// Prints a line, unless it is the same as the last one.
    pub fn print_progress(&mut self, line: &str) -> Result<(), Error> {
        if self.last_line == line {
            return Ok(());
        }
        self.last_line = line.to_owned();
        terminal::print(&format!("{}\n", sanitize(line)))
    }
}
