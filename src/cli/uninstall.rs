//! `certkeel uninstall`: hands one webhook back to its old issuer, and removes certkeel's objects.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    discover::{DiscoveredWebhook, Discovery},
    terminal,
};
use crate::{
    Error,
    cluster::{pods::wake_all, uninstall},
    model::{
        secret::Rotation,
        snapshot::{CaRequest, Origin},
        view::View,
    },
    pki::{self, Name},
    plan::uninstall::is_only_user_of_secret,
    runtime::channel::{wait_for_change, wait_until},
    settings::{Flags, WebhookSpec, flags, is_subdomain},
    text::sanitize,
    verdict::rotation,
};

/// The kubelet's own copy of a Secret can lag, so each Pod is woken more than once.
const WAKES: u32 = 3;
/// The pause between two wakes, and between two looks at the rollout.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The longest wait for the controller to see that a Service has lost its label.
const MAX_CONTROLLER_LAG: Duration = Duration::from_secs(5);
/// The CA's name becomes a common name, which X.509 limits to this many characters.
const MAX_CA_NAME: usize = 64;

/// The steps that come before anything is removed.
struct Preparation<'a> {
    discovery: &'a Discovery,
    spec: &'a WebhookSpec,
    views: watch::Receiver<Arc<View>>,
    /// The last line of progress that was printed.
    last_line: String,
}

/// Removes nothing unless the webhook has been handed back within `--timeout`.
pub async fn run(given: &Flags) -> Result<(), Error> {
    let time_limit = flags::TIMEOUT.read(given)?;
    let rotator_ca = read_rotator_ca(given)?;
    let discovery = Discovery::connect(given).await?;
    let webhook = discovery.find().await?;
    let watcher = discovery.start_watcher(&webhook);

    let mut preparation = Preparation {
        discovery: &discovery,
        spec: &webhook.spec,
        views: watcher.subscribe(),
        last_line: String::new(),
    };
    let steps = async {
        let view = watcher.complete_view().await;
        check_is_kept_by_certkeel(&webhook, &view)?;
        if let Some(name) = &rotator_ca
            && is_only_user_of_secret(&view, &webhook.spec)
        {
            preparation.rotate_to_rotator_ca(name).await?;
        }
        preparation.wait_for_sidecars_to_go().await
    };
    let Ok(result) = timeout(time_limit, steps).await else {
        return Err(Error::Cluster(format!(
            "--timeout ran out, and nothing was removed: run this again. {}",
            preparation.last_line
        )));
    };
    result?;

    let api = &discovery.api;
    let spec = &webhook.spec;
    uninstall::release_services(api, spec).await?;
    if spec.runner.is_controller() {
        // Until it has seen the label go, the controller would create the CA Secret again.
        sleep(spec.settle.min(MAX_CONTROLLER_LAG)).await;
    }
    let view = watcher.view();
    for object in uninstall::remove_all(api, spec, &view).await? {
        terminal::print(&format!("Deleted {} {}\n", object.kind.name, object.name))?;
    }
    if !is_only_user_of_secret(&view, spec) {
        let secret = &spec.secret;
        return terminal::print(&format!(
            "Done. The Service is released. Secret {secret} is not this webhook's alone, and was left as it is.\n"
        ));
    }
    terminal::print("Done. certkeel no longer renews this certificate.\n")
}

fn read_rotator_ca(given: &Flags) -> Result<Option<String>, Error> {
    let name = flags::ROTATOR_CA.read(given)?;
    if let Some(name) = &name
        && !is_subdomain(&name.to_lowercase(), MAX_CA_NAME)
    {
        let advice = "use the rotator's CAName, such as gatekeeper-ca";
        return Err(Error::flag(flags::ROTATOR_CA.name, name, advice));
    }
    Ok(name)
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

impl Preparation<'_> {
    /// cert-controller's rotator replaces any CA that is unlike its own, and the bundles with it,
    /// which would fail requests. So certkeel first rotates to such a CA, and hands over its key.
    async fn rotate_to_rotator_ca(&mut self, name: &str) -> Result<(), Error> {
        let api = &self.discovery.api;
        let spec = self.spec;
        let staged = Rotation::Ca(CaRequest::Staged);
        loop {
            let view = self.views.borrow_and_update().clone();
            let Some(ca_secret) = view.snapshot.ca_secret.get() else {
                return Ok(());
            };
            // An adopted certificate is still the rotator's own.
            if view.snapshot.origin() != Origin::Issued {
                return Ok(());
            }
            rotation::request(&view, spec, staged).map_err(Error::Cluster)?;

            if let Some(newest) = ca_secret.list.newest()
                && newest.cert.covers(&Name::from_host(name))
                && let Some(key) = &newest.key
            {
                let Some(progress) = rotation::progress(&view, spec, staged, api.now()) else {
                    uninstall::hand_over_key(api, spec, key).await?;
                    return Ok(());
                };
                self.print_progress(&progress)?;
            } else {
                let ca = pki::issue_cert_controller_ca(name, api.now().wall)
                    .map_err(|error| Error::Local(error.to_string()))?;
                // After a conflict, the next view brings another try.
                if let Err(error) = uninstall::offer_ca(api, spec, &view, ca_secret, &ca).await
                    && !error.is_stale_read()
                {
                    return Err(error.into());
                }
                self.print_progress("Requested: waiting for the leader")?;
            }
            wait_for_change(&mut self.views).await;
        }
    }

    /// Meanwhile it wakes the Pods whenever the old issuer writes the Secret, since the new Pods
    /// have no sidecar to do that.
    async fn wait_for_sidecars_to_go(&mut self) -> Result<(), Error> {
        let spec = self.spec;
        let mut leaf = self.views.borrow().snapshot.leaf().cloned();
        let mut wakes_left = 0;
        loop {
            let view = self.views.borrow_and_update().clone();
            if view.snapshot.leaf() != leaf.as_ref() {
                leaf = view.snapshot.leaf().cloned();
                wakes_left = WAKES;
            }
            if wakes_left > 0 {
                wakes_left -= 1;
                wake_all(&self.discovery.api, &spec.namespace, &spec.secret, &[]).await?;
            } else if self.have_sidecars_gone(&view).await {
                return Ok(());
            }
            self.print_progress(
                "Now apply the manifests without certkeel. Waiting for the last sidecar to go",
            )?;
            let new_leaf = wait_until(&mut self.views, |view| {
                view.snapshot.leaf() != leaf.as_ref()
            });
            // A timeout only means that it is time to look again.
            let _ = timeout(POLL_INTERVAL, new_leaf).await;
        }
    }

    /// Whether no Pod runs certkeel, and no workload would start one that does.
    async fn have_sidecars_gone(&self, view: &View) -> bool {
        let spec = self.spec;
        let has_sidecar = view
            .each_selected_pod()
            .any(|pod| pod.runs_replica(&spec.namespace, spec.owner.name(), Some(&spec.secret)));
        !has_sidecar && self.discovery.rolled_out_spec().await.is_none()
    }

    /// Prints a line, unless it is the same as the last one.
    fn print_progress(&mut self, line: &str) -> Result<(), Error> {
        if self.last_line == line {
            return Ok(());
        }
        self.last_line = line.to_owned();
        terminal::print(&format!("{}\n", sanitize(line)))
    }
}
