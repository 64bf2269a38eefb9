//! `certkeel uninstall`: hands one webhook back to its old issuer, and removes certkeel's objects.

mod handover;
mod mounted;
mod preparation;
mod rotator_ca;

use std::time::Duration;

use tokio::time::{sleep, timeout};

use self::{preparation::Preparation, rotator_ca::read_rotator_ca};
use super::{
    discover::{DiscoveredWebhook, Discovery},
    terminal,
};
use crate::{
    Error,
    cluster::uninstall,
    model::view::View,
    plan::uninstall::is_only_user_of_secret,
    settings::{Flags, flags},
};

/// The longest wait for the controller to see that a Service has lost its label.
const MAX_CONTROLLER_LAG: Duration = Duration::from_secs(5);

/// Removes nothing unless the sidecars have gone within `--timeout`.
pub async fn run(given: &Flags) -> Result<(), Error> {
    let time_limit = flags::TIMEOUT.read(given)?;
    let rotator_ca = read_rotator_ca(given)?;
    let needs_issuer = flags::WAIT_FOR_ISSUER.read(given)?;
    let discovery = Discovery::connect(given).await?;
    let webhook = discovery.find().await?;
    let watcher = discovery.start_watcher(&webhook);
    let spec = &webhook.spec;
    // `--adopt` shows that there was another issuer. One that keeps the CA needs no help.
    let expects_issuer = needs_issuer || (spec.signer.flags().adopt && rotator_ca.is_none());

    let mut preparation = Preparation {
        discovery: &discovery,
        spec,
        views: watcher.subscribe(),
        last_line: String::new(),
        have_sidecars_gone: false,
        holds_copy: false,
    };
    let mut is_only_user = false;
    let steps = async {
        let view = watcher.complete_view().await;
        check_is_kept_by_certkeel(&webhook, &view)?;
        is_only_user = is_only_user_of_secret(&view, spec);
        if !is_only_user {
            return Ok(());
        }
        warn_of_leaked_cas(&view);
        if let Some(name) = &rotator_ca {
            preparation.rotate_to_rotator_ca(name).await?;
        }
        preparation.hand_over(expects_issuer).await
    };
    match timeout(time_limit, Box::pin(steps)).await {
        Ok(result) => result?,
        Err(_) if preparation.have_sidecars_gone && !needs_issuer => {
            terminal::print_stderr(
                "warning: no other issuer has taken over within --timeout. `certkeel doctor` may \
                 say why. If one does later, calls can fail until the kubelet has synced the Secret",
            );
        }
        Err(_) => {
            return Err(Error::Cluster(format!(
                "--timeout ran out, and nothing was removed: run this again. {}",
                preparation.last_line
            )));
        }
    }

    let api = &discovery.api;
    uninstall::release_services(api, spec).await?;
    if !is_only_user {
        let secret = &spec.secret;
        return terminal::print(&format!(
            "Done. The Service is released. Secret {secret} is not this webhook's alone, and was \
             left as it is.\n"
        ));
    }
    if spec.runner.is_controller() {
        // Until it has seen the label go, the controller would create the CA Secret again.
        sleep(spec.settle.min(MAX_CONTROLLER_LAG)).await;
    }
    for object in uninstall::remove_all(api, spec, &watcher.view(), preparation.holds_copy).await? {
        terminal::print(&format!("Deleted {} {}\n", object.kind.name, object.name))?;
    }
    terminal::print("Done. certkeel no longer renews this certificate.\n")
}

/// Only certkeel knows that a CA was forced out, and the old issuer may still have it.
fn warn_of_leaked_cas(view: &View) {
    let ca_secret = view.snapshot.ca_secret.get();
    if ca_secret.is_some_and(|secret| !secret.list.revoked.is_empty()) {
        terminal::print_stderr(
            "warning: `rotate --force` has removed a CA of this webhook. If the old issuer still \
             has that CA, the bundles will trust the CA again. Give that issuer a new CA first",
        );
    }
}

/// A Certificate's Secret has certkeel's annotations too, and this command must leave it alone.
fn check_is_kept_by_certkeel(webhook: &DiscoveredWebhook, view: &View) -> Result<(), Error> {
    if let Some(watch) = view.watch_errors.first() {
        return Err(watch.error.clone().into());
    }
    let ca_secret = view.snapshot.ca_secret.get();
    let has_own_ca = ca_secret.is_some_and(|secret| secret.list.all().next().is_some());
    if webhook.uses_certkeel() || has_own_ca {
        return Ok(());
    }
    Err(Error::Cluster(format!(
        "no sidecar or controller keeps Service {}: check --service and -n",
        webhook.spec.owner.name()
    )))
}
