//! Delivers the old issuer's pair until the sidecars have gone, as `plan::handover` decides.

use std::time::Duration;

use super::{mounted::MountedSecrets, preparation::Preparation};
use crate::{
    Error,
    cli::terminal,
    clock::NextWake,
    cluster::{pods::wake_all, uninstall},
    model::view::View,
    plan::handover::{self, HandoverPlanner, HandoverStep},
    runtime::channel::wait_for_change,
};

/// The pause between two checks of the rollout. Each takes several requests, so it is not made at
/// every change.
const ROLLOUT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Preparation<'_> {
    /// Waits until the sidecars have gone and, if it `expects_issuer`, until that has taken over.
    /// Meanwhile it delivers the issuer's pair, since nobody else would.
    pub async fn hand_over(&mut self, expects_issuer: bool) -> Result<(), Error> {
        let api = &self.discovery.api;
        let spec = self.spec;
        let mut planner = HandoverPlanner::new(&self.views.borrow());
        let mut mounted = MountedSecrets::default();
        let mut has_asked_to_apply = false;
        let mut next_rollout_check_at = Duration::ZERO;
        loop {
            let view = self.views.borrow_and_update().clone();
            let secrets = mounted.read(&self.discovery.caches, &spec.namespace, &view);
            self.holds_copy |= handover::holds_copy(&view, &secrets, spec);
            let mut next_wake = NextWake::new(api.now());
            let is_rollout_check_due = next_wake.has_passed(next_rollout_check_at);
            match planner.next_step(&view, &secrets, spec, &mut next_wake) {
                HandoverStep::Wake => {
                    self.wake_pods().await?;
                    continue;
                }
                HandoverStep::Copy(write) => uninstall::copy_pair(api, spec, &view, &write).await?,
                step @ (HandoverStep::AwaitIssuer | HandoverStep::Done) if is_rollout_check_due => {
                    next_rollout_check_at = api.now().mono + ROLLOUT_CHECK_INTERVAL;
                    next_wake.no_later_than(next_rollout_check_at);
                    let awaits_issuer = expects_issuer && matches!(step, HandoverStep::AwaitIssuer);
                    let Some(awaited) = self.what_is_awaited(&view, awaits_issuer).await else {
                        return Ok(());
                    };
                    if !has_asked_to_apply {
                        has_asked_to_apply = true;
                        self.print_progress("Now apply the manifests without certkeel")?;
                    }
                    self.print_progress(&format!("Waiting for {awaited}"))?;
                }
                HandoverStep::KeepWaking | HandoverStep::AwaitIssuer | HandoverStep::Done => {}
            }
            tokio::select! {
                () = wait_for_change(&mut self.views) => {}
                () = mounted.changed.notified() => {}
                () = api.sleep_until(next_wake.at()) => {}
            }
        }
    }

    async fn wake_pods(&mut self) -> Result<(), Error> {
        self.print_progress("Waking the Pods, since the bundles trust a new leaf")?;
        let spec = self.spec;
        // The failing webhook may itself refuse this, and the kubelet's own sync then ends the gap.
        if let Err(error) = wake_all(&self.discovery.api, &spec.namespace, &spec.secret, &[]).await
        {
            terminal::print_stderr(&format!("warning: a Pod cannot be woken: {error}"));
        }
        Ok(())
    }

    /// `None` if the handover is over.
    async fn what_is_awaited(&mut self, view: &View, awaits_issuer: bool) -> Option<String> {
        self.have_sidecars_gone = false;
        // A workload that is scaled to zero has its sidecar only in its template.
        let has_sidecar = if handover::runs_sidecar(view, self.spec) {
            Ok(true)
        } else {
            self.discovery.has_certkeel_in_a_template().await
        };
        match has_sidecar {
            Ok(true) => Some("the last sidecar to go".to_owned()),
            Err(error) => Some(format!("the workloads to be read: {error}")),
            Ok(false) => {
                self.have_sidecars_gone = true;
                let mut awaited = "the old issuer".to_owned();
                if handover::is_labelled(view, self.spec) {
                    let service = self.spec.owner.name();
                    let namespace = &self.spec.namespace;
                    awaited += &format!(
                        ". After the apply, remove the label if it is still there: kubectl label \
                         service {service} -n {namespace} certkeel.io/managed-"
                    );
                }
                awaits_issuer.then_some(awaited)
            }
        }
    }
}
