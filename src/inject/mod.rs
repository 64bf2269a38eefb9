//! Manifests in, manifests with certkeel out. It needs no cluster.
//!
//! It finds the webhooks (`locate`, `source`), makes a `plan` for each, and applies those. Nothing is handed over
//! once a step has recorded a refusal.

mod access;
mod apply;
mod calls;
mod files;
mod hazards;
mod issuers;
mod locate;
mod manifests;
mod mesh;
mod notes;
mod options;
mod peers;
mod plan;
mod policy;
mod programs;
mod references;
mod resources;
mod rights;
mod sidecar;
mod source;
pub mod stream;
mod switch;
mod targets;
#[cfg(test)]
mod tests;
mod volumes;
mod wanted;
mod yaml;

use manifests::Manifests;
pub use notes::Notes;
pub use options::{Caution, Options};
pub use programs::Program;
pub use resources::Amounts;

use crate::Error;

pub fn inject(input: &[u8], options: &Options) -> Result<(String, Notes), Error> {
    let stream = stream::read(input)?;
    let (mut manifests, mut notes) = (Manifests::of(&stream), Notes::default());
    if manifests.all().next().is_none() {
        return Err(Error::Local(
            "the input holds no objects: check the file, or the command that feeds it".into(),
        ));
    }
    let sources = source::find_all(&manifests, options, &mut notes)?;
    let mut conversions = Vec::new();
    for source in sources {
        notes.turn_to(&source.webhook.service);
        conversions.push(plan::plan(&manifests, source, options, &mut notes)?);
    }
    apply::apply(&mut manifests, &conversions, options, &mut notes)?;
    notes.verdict(options.caution)?;
    notes.changes = manifests.changes();
    Ok((manifests.print(&stream), notes))
}
