//! `certkeel rotate` for a Service: records a request on a Secret, and can follow it to the end.

use std::sync::Arc;

use tokio::sync::watch;

use super::stage::PrintedStage;
use crate::{
    cli::{
        discover::{DiscoveredWebhook, Discovery, RunningWatcher},
        terminal,
    },
    cluster::{api::Api, write::request_rotation},
    error::Error,
    model::{meta::ResourceVersion, secret::Rotation, snapshot::ManagedObject, view::View},
    pki::Cert,
    settings::WebhookSpec,
    verdict::{assessment, rotation},
};

pub struct RotateService<'a> {
    pub discovery: &'a Discovery,
    pub rotation: Rotation,
    pub stage: &'a mut PrintedStage,
}

/// The state of the cluster just before the request was written.
struct BeforeRequest {
    /// The Secret that carries the request.
    secret: ManagedObject,
    version: ResourceVersion,
    leaf: Option<Cert>,
}

impl RotateService<'_> {
    /// Requests the rotation and, with `wait`, prints its stages until it is complete.
    pub async fn run(&mut self, wait: bool) -> Result<(), Error> {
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
            self.stage
                .enter("Waiting for a Pod with the new flags to lead".into())?;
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
            self.stage.enter(stage)?;
            let _ = views.changed().await;
        }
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
