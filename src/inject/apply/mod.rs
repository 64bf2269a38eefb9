//! The third phase: edits the manifests as the plans say.

mod access;
mod controller;
mod hazards;
mod health_port;
mod known_program;
mod mesh;
mod peers;
mod policy;
mod resources;
mod sidecar;
mod sidecar_group;
mod targets;
mod volumes;

use super::{
    conversion::{ConversionPlan, Renaming},
    issuers,
    manifests::Manifests,
    notes::Notes,
    options::Options,
    references,
};
use crate::error::Error;

/// Carries out all plans. Each step is finished for every webhook before the next begins, because
/// webhooks may share a Secret, an issuer or a service account.
pub fn apply_plans(
    manifests: &mut Manifests<'_>,
    plans: &[ConversionPlan],
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    for plan in plans {
        notes.set_service(plan.service());
        peers::check(manifests, plan, plans, notes);
        hazards::check_input(manifests, plan, options, notes);
    }
    for plan in plans {
        notes.set_service(plan.service());
        targets::release_bundles(manifests, plan, plans, options, notes);
        switch_to_new_secret(manifests, plan);
        if let Some(program) = plan.setup.program
            && !plan.setup.keeps_issuer
        {
            known_program::switch_off_rotator(manifests, plan, program, notes);
        }
        if options.controller {
            controller::hand_over(manifests, plan, notes);
        } else {
            sidecar::add_or_update(manifests, plan, options, notes)?;
        }
    }
    for plan in plans {
        if !plan.setup.keeps_issuer {
            notes.set_service(plan.service());
            issuers::remove(manifests, plan, notes);
        }
    }
    if !options.controller {
        access::grant(manifests, plans, options, notes)?;
    }
    for plan in plans {
        notes.set_service(plan.service());
        hazards::check_output(manifests, plan, options, notes);
    }
    Ok(())
}

fn switch_to_new_secret(manifests: &mut Manifests<'_>, plan: &ConversionPlan) {
    let Some(old_secret) = &plan.setup.secret else {
        return;
    };
    let webhook = &plan.setup.webhook;
    match plan.renaming {
        Renaming::Nobody => {}
        Renaming::OwnPods => {
            for workload in &webhook.workloads {
                references::rename(&mut manifests[workload.index], old_secret, &plan.secret);
            }
        }
        Renaming::Everybody => {
            references::rename_everywhere(manifests, &webhook.namespace, old_secret, &plan.secret)
        }
    }
}
