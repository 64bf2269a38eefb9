//! `certkeel uninstall`: hands one webhook back to its old issuer, and removes what certkeel has left.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{discover::Asked, terminal};
use crate::{
    Error,
    cluster::{pods::wake_all, uninstall},
    model::{
        secret::Rotation,
        snapshot::{CaRequest, Origin},
        view::View,
    },
    pki,
    pki::Name,
    settings::{Flags, WebhookSpec, flags},
    text::sanitize,
    verdict::rotation,
};

/// The kubelet's own copy of a Secret can lag, so each Pod is woken more than once.
const WAKES: u32 = 3;
const TICK: Duration = Duration::from_secs(1);

struct Handover<'a> {
    asked: &'a Asked,
    spec: &'a WebhookSpec,
    views: watch::Receiver<Arc<View>>,
    /// The last line that was printed.
    awaited: String,
}

pub async fn run(given: &Flags) -> Result<(), Error> {
    let (timeout, ca_name) = (flags::TIMEOUT.read(given)?, flags::ROTATOR_CA.read(given)?);
    if let Some(name) = ca_name
        .as_ref()
        .filter(|name| !crate::settings::is_subdomain(&name.to_lowercase(), 64))
    {
        return Err(Error::flag(
            flags::ROTATOR_CA.name,
            name,
            "use the rotator's CAName, such as gatekeeper-ca",
        ));
    }
    let asked = Asked::connect(given).await?;
    let webhook = asked.find().await?;
    let (watcher, _watching) = asked.watch(&webhook);
    let mut handover = Handover {
        asked: &asked,
        spec: &webhook.spec,
        views: watcher.subscribe(),
        awaited: String::new(),
    };
    let steps = async {
        drop(handover.views.wait_for(|view| view.is_complete).await);
        if let Some(watch) = watcher.view().watch_errors.first() {
            return Err(watch.error.clone().into());
        }
        // A Certificate's Secret has our marks too, and is not this command's to take apart.
        if !webhook.uses_certkeel
            && watcher
                .view()
                .snapshot
                .ca_secret
                .get()
                .is_none_or(|it| it.list.all().next().is_none())
        {
            return Err(Error::Cluster(format!(
                "no sidecar or controller keeps Service {}: check --service and -n",
                webhook.spec.owner.name()
            )));
        }
        if let Some(name) = &ca_name {
            handover.move_to_rotators_ca(name).await?;
        }
        handover.see_replicas_out().await
    };
    let late = |awaited| {
        Error::Cluster(format!(
            "--timeout ran out, and nothing was removed: run this again. {awaited}"
        ))
    };
    let result = tokio::time::timeout(timeout, steps).await;
    result.map_err(|_| late(&handover.awaited))??;

    let (api, spec) = (&asked.api, &webhook.spec);
    uninstall::release_services(api, spec).await?;
    if spec.runner.is_controller() {
        // Until it has seen the label go, the controller would make the CA Secret again.
        tokio::time::sleep(spec.settle.min(5 * TICK)).await;
    }
    for object in uninstall::remove_all(api, spec, &watcher.view()).await? {
        terminal::print(&format!("Deleted {} {}\n", object.kind.name, object.name))?;
    }
    terminal::print("Done. certkeel no longer renews this certificate.\n")
}

impl Handover<'_> {
    /// cert-controller replaces any CA that is not like its own, and the bundles with it. So it is given such a CA.
    async fn move_to_rotators_ca(&mut self, name: &str) -> Result<(), Error> {
        let (api, spec, staged) = (&self.asked.api, self.spec, Rotation::Ca(CaRequest::Staged));
        loop {
            let view = self.views.borrow_and_update().clone();
            // An adopted certificate is still the rotator's own.
            let Some(store) = view
                .snapshot
                .ca_secret
                .get()
                .filter(|_| view.snapshot.origin() == Origin::Issued)
            else {
                return Ok(());
            };
            rotation::request(&view, spec, staged).map_err(Error::Cluster)?;
            let offered = store
                .list
                .newest()
                .filter(|ca| ca.cert.covers(&Name::from_host(name)));
            if let Some(key) = offered.and_then(|ca| ca.key.as_ref()) {
                let Some(stage) = rotation::progress(&view, spec, staged, api.now()) else {
                    return Ok(uninstall::hand_over_key(api, spec, key).await?);
                };
                self.say(&stage)?;
            } else {
                let ca = pki::issue_cert_controller_ca(name, api.now().wall)
                    .map_err(|error| Error::Local(error.to_string()))?;
                match uninstall::offer_ca(api, spec, &view, store, &ca).await {
                    Err(fault) if !fault.is_stale_read() => return Err(fault.into()),
                    _ => self.say("Requested: waiting for the leader")?,
                }
            }
            drop(self.views.changed().await);
        }
    }

    /// The new Pods have nobody to wake their kubelet when the old issuer writes the Secret, so this does.
    async fn see_replicas_out(&mut self) -> Result<(), Error> {
        let (
            api,
            WebhookSpec {
                namespace, secret, ..
            },
        ) = (&self.asked.api, self.spec);
        let service = self.spec.owner.name();
        let (mut delivered, mut wakes) = (self.views.borrow().snapshot.leaf().cloned(), 0);
        loop {
            let view = self.views.borrow_and_update().clone();
            if view.snapshot.leaf() != delivered.as_ref() {
                delivered = view.snapshot.leaf().cloned();
                wakes = WAKES;
            }
            if wakes > 0 {
                wakes -= 1;
                wake_all(api, namespace, secret).await?;
            } else if !view
                .each_selected_pod()
                .any(|pod| pod.runs_replica(namespace, service, Some(secret)))
                && self.asked.rolled_out_spec().await.is_none()
            {
                return Ok(());
            }
            self.say(
                "Now apply the manifests without certkeel. Waiting for the last sidecar to go",
            )?;
            let new_leaf = self
                .views
                .wait_for(|view| view.snapshot.leaf() != delivered.as_ref());
            drop(tokio::time::timeout(TICK, new_leaf).await);
        }
    }

    fn say(&mut self, line: &str) -> Result<(), Error> {
        if self.awaited == line {
            return Ok(());
        }
        line.clone_into(&mut self.awaited);
        terminal::print(&format!("{}\n", sanitize(line)))
    }
}
