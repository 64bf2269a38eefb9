//! `certkeel uninstall`: hands one webhook back to its old issuer, and removes certkeel's objects.

mod mounted;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use self::mounted::MountedSecrets;
use super::{
    discover::{DiscoveredWebhook, Discovery},
    terminal,
};
use crate::{
    Error,
    clock::NextWake,
    cluster::{pods::wake_all, uninstall},
    model::{
        secret::Rotation,
        snapshot::{CaRequest, Origin},
        view::View,
    },
    pki::{self, Name},
    plan::{
        handover::{HandoverPlanner, HandoverStep},
        uninstall::is_only_user_of_secret,
    },
    runtime::channel::wait_for_change,
    settings::{Flags, WebhookSpec, flags, is_subdomain},
    text::sanitize,
    verdict::rotation,
};

/// The pause between two looks at the rollout.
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
    /// The sidecars have gone, and only the old issuer is still awaited.
    awaits_only_issuer: bool,
    /// The last view in which the Secret held certkeel's pair, if another has been copied into it.
    view_before_copy: Option<Arc<View>>,
}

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
        awaits_only_issuer: false,
        view_before_copy: None,
    };
    let mut is_only_user = false;
    let steps = async {
        let view = watcher.complete_view().await;
        check_is_kept_by_certkeel(&webhook, &view)?;
        is_only_user = is_only_user_of_secret(&view, spec);
        if !is_only_user {
            return Ok(());
        }
        if let Some(name) = &rotator_ca {
            preparation.rotate_to_rotator_ca(name).await?;
        }
        preparation.hand_over(expects_issuer).await
    };
    match timeout(time_limit, Box::pin(steps)).await {
        Ok(result) => result?,
        Err(_) if preparation.awaits_only_issuer && !needs_issuer => {
            terminal::print_stderr("warning: no other issuer has taken over within --timeout");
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
    let view = preparation
        .view_before_copy
        .unwrap_or_else(|| watcher.view());
    for object in uninstall::remove_all(api, spec, &view).await? {
        terminal::print(&format!("Deleted {} {}\n", object.kind.name, object.name))?;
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

    /// Waits until the sidecars have gone and, if it `expects_issuer`, until that has taken over.
    /// Meanwhile it delivers the issuer's pair, since nobody else would.
    async fn hand_over(&mut self, expects_issuer: bool) -> Result<(), Error> {
        let api = &self.discovery.api;
        let spec = self.spec;
        let mut handover = HandoverPlanner::new(&self.views.borrow());
        let mut mounted = MountedSecrets::default();
        let mut look_at = Duration::ZERO;
        loop {
            let view = self.views.borrow_and_update().clone();
            let secrets = mounted.read(&self.discovery.caches, &spec.namespace, &view);
            let mut next_wake = NextWake::new(api.now());
            match handover.next_step(&view, &secrets, spec, &mut next_wake) {
                HandoverStep::Wake => {
                    self.print_progress("Waking the Pods, since the bundles trust a new leaf")?;
                    // The failing webhook may itself refuse this, and the kubelet's own sync then ends the gap.
                    if let Err(error) = wake_all(api, &spec.namespace, &spec.secret, &[]).await {
                        terminal::print_stderr(&format!("warning: a Pod cannot be woken: {error}"));
                    }
                    continue;
                }
                HandoverStep::Copy(write) => {
                    uninstall::copy_pair(api, spec, &view, &write).await?;
                    self.view_before_copy.get_or_insert(view);
                }
                HandoverStep::KeepWaking => {}
                // A look at the rollout takes several requests, so it is not made at every change.
                step if next_wake.has_passed(look_at) => {
                    look_at = api.now().mono + POLL_INTERVAL;
                    next_wake.no_later_than(look_at);
                    let awaits_issuer = expects_issuer && matches!(step, HandoverStep::AwaitIssuer);
                    self.awaits_only_issuer = self.have_sidecars_gone(&view).await;
                    let awaited = match (self.awaits_only_issuer, awaits_issuer) {
                        (true, false) => return Ok(()),
                        (true, true) => "the old issuer",
                        (false, _) => "the last sidecar to go",
                    };
                    self.print_progress(&format!(
                        "Now apply the manifests without certkeel. Waiting for {awaited}"
                    ))?;
                }
                HandoverStep::AwaitIssuer | HandoverStep::Done => {}
            }
            tokio::select! {
                () = wait_for_change(&mut self.views) => {}
                () = mounted.changed.notified() => {}
                () = api.sleep_until(next_wake.at()) => {}
            }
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
