//! The half that every replica runs: annotate, watch files, load, report.

pub mod file_watcher;
pub mod files;
pub mod witness;

use std::{future::pending, sync::Arc, time::Duration};

use crate::plan::delivery::{
    hold::Hold,
    replica::{DeliveryContext, OwnPod, Replica, ReplicaActions},
};
use file_watcher::FileWatcher;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::watch;

use super::{channel::publish, context::Context, health::ReplicaState};
use crate::{
    Certificate, EventKind,
    api_error::ApiError,
    clock::rfc3339,
    cluster::{apply::Written, lookup, pods::annotate},
    model::{counted_pod::Outage, kind::Kind, pod_report::PodUpdate, snapshot::Known, view::View},
    pki::Pair,
    plan::rotation::{
        action::Action,
        apply::{ApplyOutcome, Writer},
    },
    settings::ReplicaOptions,
    tls::Resolver,
};

/// What a replica shares with the rest of its process.
pub struct Local {
    pub options: ReplicaOptions,
    pub resolver: Arc<Resolver>,
    pub certificate: watch::Sender<Option<Certificate>>,
}

/// Requests run on the side, so that a slow API server never delays a load.
enum Finished {
    Annotating(PodUpdate, Result<(), ApiError>),
    AddingTrust(Writer),
    Seizing,
}

struct Runner<'a> {
    context: &'a Context,
    local: &'a Local,
    replica: Replica,
    state: ReplicaState,
    last_hold: Option<Hold>,
    requests: FuturesUnordered<BoxFuture<'a, Finished>>,
    is_annotating: bool,
    is_adding_trust: bool,
}

impl Local {
    pub fn new(options: ReplicaOptions) -> Self {
        Self {
            options,
            resolver: Arc::default(),
            certificate: watch::Sender::default(),
        }
    }
}

/// It never ends.
pub async fn run(context: Context, local: Arc<Local>) {
    let mut files = match &local.options.cert_dir {
        Some(directory) if local.options.is_mounted() => {
            Some(FileWatcher::new(directory, &context.spec.keys))
        }
        _ => None,
    };
    let (witness_says, mut findings) = watch::channel(witness::Findings::default());
    let mut witness = match (local.options.verify_port, local.options.forward) {
        (Some(port), _) => witness::shake_hands(
            port,
            &context.watcher,
            local.certificate.subscribe(),
            &witness_says,
        )
        .boxed(),
        (None, Some(webhook)) => witness::knock(webhook, &witness_says).boxed(),
        (None, None) => pending().boxed(),
    };
    let mut runner = Runner {
        context: &context,
        local: &local,
        replica: Replica::new(fastrand::f64()),
        state: ReplicaState::default(),
        last_hold: None,
        requests: FuturesUnordered::new(),
        is_annotating: false,
        is_adding_trust: false,
    };
    if local.options.forward.is_some() {
        runner.replica.outage = Some(Outage::NotListening);
        witness_says.send_modify(|findings| findings.outage = runner.replica.outage);
    }
    let mut views = context.watcher.subscribe();
    let mut resolver_in_use = local.resolver.in_use.subscribe();
    loop {
        runner.replica.ends_tls = *resolver_in_use.borrow_and_update();
        let view = views.borrow_and_update().clone();
        let wake = runner.step(view);
        let next_files = async {
            if let Some(files) = &mut files {
                files.next().await
            } else {
                pending().await
            }
        };
        tokio::select! {
            _ = views.changed() => {}
            _ = resolver_in_use.changed() => {}
            pair = next_files => runner.files_changed(pair),
            _ = findings.changed() => {
                runner.replica.witnessed = findings.borrow().witnessed.clone();
                runner.replica.outage = findings.borrow().outage;
            }
            Some(finished) = runner.requests.next() => runner.finish(finished),
            () = &mut witness => {}
            () = context.api.sleep_until(wake) => {}
        }
    }
}

impl Runner<'_> {
    /// Decides and acts. Returns when to do so again.
    fn step(&mut self, view: Arc<View>) -> Duration {
        let context = self.context;
        let now = context.api.now().mono;
        let mut orders = self.decide(&view);
        if !view.lease.is_read() && self.replica.loaded.is_none() {
            orders.load = None;
            orders.hold = Some(Hold::FirstRead(format!("Lease {}", context.spec.secret)));
        }
        let current = orders
            .load
            .as_ref()
            .or(self.replica.loaded.as_ref())
            .cloned();
        if let Some(Err(hold)) = current.map(|pair| self.hand_over(&view, pair)) {
            orders.hold = Some(hold);
            orders.wake = orders.wake.min(now + Duration::from_secs(1));
        } else if let Some(pair) = orders.load.take() {
            let message = format!(
                "loaded leaf {}, which ends at {}",
                pair.cert(),
                rfc3339(pair.cert().not_after)
            );
            context
                .health
                .announce(EventKind::CertificateLoaded, message);
            self.replica.loaded = Some(pair);
            orders = self.decide(&view);
        }
        if let Some(annotation) = orders.annotate
            && !self.is_annotating
        {
            self.is_annotating = true;
            self.replica.annotator.sending(&annotation, now);
            self.requests
                .push(annotate_own_pod(context, &self.local.options, annotation).boxed());
        }
        if !orders.trust.is_empty() && !self.is_adding_trust {
            self.is_adding_trust = true;
            let adding = add_trust(
                context,
                self.replica.trust.writer.clone(),
                view,
                orders.trust,
            );
            self.requests
                .push(adding.map(Finished::AddingTrust).boxed());
        }
        if orders.seize_lease {
            self.replica.challenger.attempted(now);
            self.requests.push(seize_lease(context).boxed());
        }
        self.tell(orders.hold);
        orders.wake
    }

    fn decide(&mut self, view: &View) -> ReplicaActions {
        let options = &self.local.options;
        let pod = match (&options.pod_name, &view.own_pod) {
            (None, _) | (_, Known::Absent) => None,
            (Some(_), Known::Unread) => Some(OwnPod {
                seen: None,
                ready: false,
                terminating: false,
            }),
            (Some(name), Known::Present(member)) => {
                let is_watched = view.watch_error(Kind::POD, name).is_none();
                Some(OwnPod {
                    seen: is_watched.then_some(&member.reports),
                    ready: member.ready,
                    terminating: member.termination.is_some(),
                })
            }
        };
        let Context {
            spec,
            api,
            candidate,
            ..
        } = self.context;
        let others_lease = view
            .lease
            .get()
            .filter(|lease| lease.holder().is_some_and(|it| it != candidate.identity));
        let leader = others_lease.and_then(|lease| lease.spec());
        let mut situation = DeliveryContext::new(&view.snapshot, spec, options, api.now());
        situation.leader = leader.as_ref();
        self.replica.decide(situation, pod)
    }

    /// Gives the pair and the Secret's CAs to whoever serves: the files first, since only they can fail.
    fn hand_over(&self, view: &View, pair: Pair) -> Result<(), Hold> {
        let Local {
            options,
            resolver,
            certificate,
        } = self.local;
        let mut cas = view.snapshot.cas_of_secret(self.context.api.now().wall);
        if let Some(before) = certificate
            .borrow()
            .as_ref()
            .filter(|before| before.pair == pair)
        {
            if cas.is_empty() {
                cas.clone_from(&before.cas);
            }
            if cas == before.cas {
                return Ok(());
            }
        }
        if let Some(directory) = &options.cert_dir
            && !options.is_mounted()
        {
            // A Pod's volume is private to it, and its containers often run as different users.
            let key_mode = if options.pod_name.is_some() {
                0o644
            } else {
                0o600
            };
            files::write(directory, &self.context.spec.keys, &pair, &cas, key_mode).map_err(
                |error| Hold::Unwritable {
                    directory: directory.clone(),
                    error: error.to_string(),
                },
            )?;
        }
        resolver.load(&pair);
        certificate.send_replace(Some(Certificate { pair, cas }));
        Ok(())
    }

    /// Rule 5: whatever happens to the files, `loaded` stays.
    fn files_changed(&mut self, pair: Result<Option<Pair>, String>) {
        if let Err(why) = &pair {
            tracing::warn!("ignoring the files in {why}");
            self.context.health.metrics.error("load_files");
        }
        self.replica.files = pair.ok().flatten();
    }

    fn finish(&mut self, finished: Finished) {
        let now = self.context.api.now().mono;
        match finished {
            Finished::Annotating(annotation, result) => {
                self.is_annotating = false;
                match &result {
                    Ok(()) => self.replica.annotator.succeeded(annotation, now),
                    Err(fault) => {
                        self.replica.annotator.failed(now);
                        if self.state.pod_fault.is_none() {
                            tracing::warn!(
                                "our Pod cannot be annotated, so files come slowly and old CAs stay: {fault}"
                            );
                        }
                    }
                }
                self.state.pod_fault = result.err();
            }
            Finished::Seizing => {}
            Finished::AddingTrust(writer) => {
                self.is_adding_trust = false;
                self.replica.trust.writer = writer;
            }
        }
    }

    fn tell(&mut self, hold: Option<Hold>) {
        let Context { api, health, .. } = self.context;
        let has_witness = self.local.options.verify_port.is_some();
        let served = if has_witness {
            self.replica.witnessed.latest.as_ref()
        } else {
            self.replica.loaded.as_ref().map(Pair::chain)
        };
        let served = served.map(|chain| chain.leaf().clone());
        if served != self.state.served {
            if let Some(offered) = served
                .as_ref()
                .and_then(|leaf| self.replica.offered_at(leaf))
                && self.state.served.is_some()
            {
                health
                    .metrics
                    .delivery
                    .observe(api.now().mono.saturating_sub(offered).as_secs_f64());
            }
            match &served {
                _ if !has_witness => {}
                Some(leaf) => tracing::info!("the webhook serves leaf {leaf}"),
                None => tracing::warn!("the webhook answers no handshake on --verify-port"),
            }
        }
        if hold != self.last_hold {
            if matches!(hold, Some(Hold::Unwritable { .. })) {
                health.metrics.error("write_files");
            }
            // A first read that fails has its own line.
            if let Some(hold) = hold
                .as_ref()
                .filter(|hold| !matches!(hold, Hold::FirstRead(_)))
            {
                tracing::info!("waiting for {hold}");
            }
        }
        if let Some(outage) = self.replica.outage
            && self.state.outage != Some(outage)
            && (outage != Outage::NoHandshake || self.state.served.is_none())
        {
            tracing::info!("this Pod {}", outage.explain());
        }
        self.state.outage = self.replica.outage;
        self.state.started = self.replica.loaded.is_some();
        self.state.served = served;
        self.state.awaited = hold.as_ref().map(Hold::to_string);
        self.last_hold = hold;
        publish(&health.replica, self.state.clone());
    }
}

async fn annotate_own_pod(
    context: &Context,
    options: &ReplicaOptions,
    annotation: PodUpdate,
) -> Finished {
    let pod = Kind::POD.named(
        &context.spec.namespace,
        options.pod_name.as_deref().unwrap_or_default(),
    );
    let result = annotate(&context.api, &pod, &annotation).await;
    Finished::Annotating(annotation, result)
}

/// Rule 7. Returns the writer, with what it has learnt.
pub async fn add_trust(
    context: &Context,
    mut writer: Writer,
    view: Arc<View>,
    actions: Vec<Action>,
) -> Writer {
    let on_written = |Written { action, .. }: Written<'_>| {
        context.health.decided(
            action.milestone,
            format!("updated a bundle without the leader: {}", action.reason),
        );
    };
    let outcome = context
        .driver(&|| true, &on_written)
        .carry_out(&mut writer, &view, actions)
        .await;
    if let ApplyOutcome::Unconfirmed { retry_at, .. } = outcome {
        context.api.sleep_until(retry_at).await;
    }
    writer
}

/// A replica whose own CA is unusable could do no better than the leader.
async fn seize_lease(context: &Context) -> Finished {
    let Context {
        api,
        spec,
        candidate,
        ..
    } = context;
    if let Some(name) = spec.signer.user_ca_secret() {
        let ca = lookup::secret(api, &spec.namespace, name)
            .await
            .ok()
            .flatten()
            .and_then(|it| it.user_ca(spec).ok());
        if !ca.is_some_and(|ca| ca.cert().is_valid_at(api.now().wall)) {
            return Finished::Seizing;
        }
    }
    tracing::warn!(
        "taking the Lease, since its holder has other settings and leaves us without a usable leaf"
    );
    candidate.seize.notify_one();
    Finished::Seizing
}
