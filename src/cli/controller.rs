//! `certkeel controller`: one Deployment that keeps the certificates of many webhooks.

use super::terminal::{self, Signals};
use crate::{
    error::Error,
    runtime::controller::{self, options::ControllerOptions},
    settings::Flags,
};

/// Runs until a signal or a fatal error.
pub async fn run(given: &Flags) -> Result<(), Error> {
    let options = ControllerOptions::from_flags(given)?;
    terminal::start_logging(given)?;
    let mut signals = Signals::new()?;
    controller::run(options, signals.next()).await
}
