//! Manifests in, manifests with certkeel out. It needs no cluster.
//!
//! It finds the webhooks (`locate`, `source`), makes a `plan` for each, and applies those. Nothing is handed over
//! once a step has recorded a refusal.

#[path = "apply/access.rs"]
mod access;
mod apply;
#[path = "find/calls.rs"]
mod calls;
#[path = "plan/files.rs"]
mod files;
#[path = "apply/hazards.rs"]
mod hazards;
mod issuers;
#[path = "find/locate.rs"]
mod locate;
mod manifests;
#[path = "apply/mesh.rs"]
mod mesh;
mod notes;
mod options;
#[path = "apply/peers.rs"]
mod peers;
mod plan;
#[path = "apply/policy.rs"]
mod policy;
mod programs;
mod references;
#[path = "apply/resources.rs"]
mod resources;
#[path = "permissions.rs"]
mod rights;
#[path = "apply/sidecar.rs"]
mod sidecar;
#[path = "find/setup.rs"]
mod source;
pub mod stream;
#[path = "apply/known_program.rs"]
mod switch;
#[path = "apply/targets.rs"]
mod targets;
#[cfg(test)]
mod tests;
#[path = "apply/volumes.rs"]
mod volumes;
#[path = "plan/run_flags.rs"]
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
