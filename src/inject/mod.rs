//! `certkeel inject`: turns a webhook's manifests into manifests that use certkeel.
//!
//! It needs no cluster and does no I/O. There are three phases, each with a folder:
//!
//! 1. `find` follows each *entry*, which is one `caBundle` with the address that it is for, to its
//!    Service, workloads and Secret. It gives a `CurrentSetup` for each webhook.
//! 2. `plan` decides on the Secret and the flags, and gives a `ConversionPlan`.
//! 3. `apply` edits the manifests.
//!
//! `issuers` knows the tools that certkeel replaces, and `programs` knows popular webhooks. A phase
//! that finds a problem records it in `Notes` and goes on, so that the user sees all problems at
//! once. The notes then decide whether the output is returned.

mod amounts;
mod apply;
mod cert_location;
mod config_file;
mod container_flags;
mod conversion;
mod find;
mod issuers;
mod manifests;
mod notes;
mod options;
mod permissions;
mod plan;
mod programs;
mod references;
mod removal;
mod setup;
pub mod stream;
#[cfg(test)]
mod tests;
mod validation;
mod webhook;
mod yaml;

pub use amounts::Amounts;
use manifests::Manifests;
pub use notes::Notes;
pub use options::{Caution, Options};
pub use programs::Program;

use crate::error::Error;

/// Returns the converted manifests, in the input's format, and the summary for the user.
///
/// Running it on its own output changes nothing.
pub fn inject(input: &[u8], options: &Options) -> Result<(String, Notes), Error> {
    let stream = stream::read(input)?;
    let mut manifests = Manifests::from_stream(&stream);
    if manifests.all().next().is_none() {
        return Err(Error::Local(
            "the input holds no objects: check the file, or the command that feeds it".into(),
        ));
    }

    let mut notes = Notes::default();
    let mut plans = Vec::new();
    for setup in find::find_setups(&manifests, options, &mut notes)? {
        notes.set_service(&setup.webhook.service);
        plans.push(plan::plan_conversion(
            &manifests, setup, options, &mut notes,
        )?);
    }
    apply::apply_plans(&mut manifests, &plans, options, &mut notes)?;

    notes.check(options.caution)?;
    notes.changes = manifests.describe_changes();
    Ok((manifests.render(&stream), notes))
}
