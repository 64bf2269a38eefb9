//! `certkeel rotate`: records a request for the leader on a Secret, and can follow it to the end.

use std::sync::Arc;

use tokio::sync::watch;

use super::{
    discover::{DiscoveredWebhook, Discovery, RunningWatcher},
    terminal,
};
use crate::{
    cluster::{api::Api, write::request_rotation},
    error::Error,
    model::{
        meta::ResourceVersion,
        secret::Rotation,
        snapshot::{CaRequest, ManagedObject},
        view::View,
    },
    pki::Cert,
    settings::{Flags, WebhookSpec, flags},
    text::sanitize,
    verdict::{assessment, rotation},
};

/// Requests the rotation and, with `--wait`, prints its stages until it is complete.
pub async fn run(given: &Flags) -> Result<(), Error> {
    let rotation = rotation_from_flags(given)?;
    let wait = flags::WAIT.read(given)?;
    let timeout = flags::TIMEOUT.read(given)?;
    let discovery = Discovery::connect(given).await?;
    let mut command = RotateCommand {
        discovery: &discovery,
        rotation,
        stage: "the API server".into(),
    };
    let finished = tokio::time::timeout(timeout, command.run(wait)).await;
    finished.unwrap_or_else(|_| {
        Err(Error::Cluster(format!(
            "--timeout ran out, and a request that was made stands. {}",
            command.stage
        )))
    })
}

struct RotateCommand<'a> {
    discovery: &'a Discovery,
    rotation: Rotation,
    /// What the command is waiting for, which the message of a timeout repeats.
    stage: String,
}

/// The state of the cluster just before the request was written.
struct BeforeRequest {
    /// The Secret that carries the request.
    secret: ManagedObject,
    version: ResourceVersion,
    leaf: Option<Cert>,
}

impl RotateCommand<'_> {
    async fn run(&mut self, wait: bool) -> Result<(), Error> {
        let watcher = self.watch_with_current_flags().await?;
        let spec = watcher.spec();
        let api = &self.discovery.api;
        let mut views = watcher.subscribe();
        let before = write_request(api, spec, self.rotation, &mut views).await?;

        let what = match self.rotation {
            Rotation::Leaf => "certificate",
            Rotation::Ca(_) => "CA",
        };
        terminal::print(&format!("A new {what} is requested.\n"))?;
        if let Some(problem) = assessment::unrenewed_lease(&watcher.view(), spec, api.now().wall) {
            terminal::print_stderr(&format!("warning: {}", problem.message));
        }
        if wait {
            self.follow(spec, &before, &mut views).await?;
        }
        Ok(())
    }

    /// Finds the webhook and watches it.
    ///
    /// Right after a rollout that added `--adopt`, an old Pod may still lead. This waits until a
    /// new one does.
    async fn watch_with_current_flags(&mut self) -> Result<RunningWatcher, Error> {
        loop {
            let webhook = self.discovery.find().await?;
            let watcher = self.discovery.start_watcher(&webhook);
            let view = watcher.complete_view().await;
            if !self.leader_has_outdated_flags(&webhook, &view).await {
                return Ok(watcher);
            }
            self.stage = "Waiting for a Pod with the new flags to lead".into();
            terminal::print(&format!("{}\n", self.stage))?;
            self.discovery.wait_for_new_flags(&webhook).await;
        }
    }

    /// Whether the leader's flags rule the rotation out while those in the Pod templates allow it.
    async fn leader_has_outdated_flags(&self, webhook: &DiscoveredWebhook, view: &View) -> bool {
        if !rotation::needs_other_flags(view, &webhook.spec) {
            return false;
        }
        let rolled_out = self.discovery.rolled_out_spec().await;
        rolled_out.is_some_and(|spec| !rotation::needs_other_flags(view, &spec))
    }

    /// Prints each new stage until the rotation is complete.
    async fn follow(
        &mut self,
        spec: &WebhookSpec,
        before: &BeforeRequest,
        views: &mut watch::Receiver<Arc<View>>,
    ) -> Result<(), Error> {
        // A view from before the request would look like a rotation that is complete.
        let shows_request =
            |view: &Arc<View>| view.snapshot.version(&before.secret) != Some(&before.version);
        // The channel stays open while the watcher lives, so neither wait here can fail.
        let _ = views.wait_for(shows_request).await;
        loop {
            let view = views.borrow_and_update().clone();
            if rotation::is_overtaken(&view, before.leaf.as_ref()) {
                let secret = &spec.secret;
                return Err(Error::Cluster(format!(
                    "something else has replaced the certificate in Secret {secret}: stop it, and rotate again"
                )));
            }
            let now = self.discovery.api.now();
            let Some(stage) = rotation::progress(&view, spec, self.rotation, now) else {
                return terminal::print("Done.\n");
            };
            if stage != self.stage {
                terminal::print(&format!("{}\n", sanitize(&stage)))?;
                self.stage = stage;
            }
            let _ = views.changed().await;
        }
    }
}

fn rotation_from_flags(given: &Flags) -> Result<Rotation, Error> {
    let ca = flags::CA.read(given)?;
    let force = flags::FORCE.read(given)?;
    match (ca, force) {
        (false, false) => Ok(Rotation::Leaf),
        (true, false) => Ok(Rotation::Ca(CaRequest::Staged)),
        (true, true) => Ok(Rotation::Ca(CaRequest::Forced)),
        (false, true) => Err(Error::Settings(
            "--force needs --ca, as in: certkeel rotate --ca --force".into(),
        )),
    }
}

/// Writes the request. If the Secret has changed meanwhile, it tries again on the next view.
async fn write_request(
    api: &Api,
    spec: &WebhookSpec,
    rotation: Rotation,
    views: &mut watch::Receiver<Arc<View>>,
) -> Result<BeforeRequest, Error> {
    loop {
        // The channel stays open while the watcher lives, so neither wait here can fail.
        let _ = views.wait_for(|view| view.is_complete).await;
        let view = views.borrow_and_update().clone();
        let (request, version) =
            rotation::request(&view, spec, rotation).map_err(Error::Cluster)?;
        match request_rotation(api, spec, request, &version).await {
            Ok(()) => {
                return Ok(BeforeRequest {
                    secret: request.object(),
                    version,
                    leaf: view.snapshot.leaf().cloned(),
                });
            }
            Err(error) if error.is_stale_read() => {
                let _ = views.changed().await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}
