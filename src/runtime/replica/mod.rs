//! What every replica does for its own Pod: it wakes the kubelet, watches the files, loads the
//! pair and reports what is served. `plan::delivery` has the rules.

mod file_watcher;
mod files;
pub mod handover;
mod probe;
mod status;

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::watch;

use super::{
    context::Context,
    requests::{DeliveryRequests, FinishedRequest},
};
use crate::{
    EventKind,
    clock::rfc3339,
    cluster::secrets,
    model::{kind::Kind, known::Known, view::View},
    pki::Pair,
    plan::delivery::{
        context::{DeliveryContext, PodState},
        hold::Hold,
        replica::{Replica, ReplicaActions},
    },
};
use file_watcher::FileWatcher;
use handover::Handover;
use probe::WebhookState;
use status::StatusPublisher;

/// How soon a directory that cannot be written is tried again.
const WRITE_RETRY: Duration = Duration::from_secs(1);

/// The state of the loop.
struct ReplicaLoop<'a> {
    context: &'a Context,
    handover: &'a Handover,
    replica: Replica,
    status: StatusPublisher<'a>,
    requests: DeliveryRequests<'a>,
    /// Attempts to take the Lease over. They read a Secret first, which must not delay a load.
    takeovers: FuturesUnordered<BoxFuture<'a, ()>>,
}

/// Delivers certificates to this Pod's webhook. It never returns.
pub async fn run(context: Context, handover: Arc<Handover>) {
    let options = &handover.options;
    let mut files = match &options.cert_dir {
        Some(directory) if options.is_mounted() => {
            Some(FileWatcher::new(directory, &context.spec.keys))
        }
        _ => None,
    };
    let webhook_state = watch::Sender::new(WebhookState::at_start(options));
    let mut probing = pin!(probe::run(&context, &handover, &webhook_state));
    let mut this = ReplicaLoop {
        context: &context,
        handover: &handover,
        replica: Replica::new(fastrand::f64()),
        status: StatusPublisher::new(&context, options),
        requests: DeliveryRequests::new(&context),
        takeovers: FuturesUnordered::new(),
    };

    let mut views = context.watcher.subscribe();
    let mut webhook_states = webhook_state.subscribe();
    let mut resolver_in_use = handover.resolver.in_use.subscribe();
    loop {
        let webhook = webhook_states.borrow_and_update().clone();
        this.replica.probed = webhook.served;
        this.replica.outage = webhook.outage;
        this.replica.terminates_tls = *resolver_in_use.borrow_and_update();
        let view = views.borrow_and_update().clone();
        let wake_at = this.step(view);

        let files_changed = async {
            match &mut files {
                Some(files) => files.next().await,
                None => pending().await,
            }
        };
        tokio::select! {
            _ = views.changed() => {}
            _ = webhook_states.changed() => {}
            _ = resolver_in_use.changed() => {}
            pair = files_changed => this.files_changed(pair),
            request = this.requests.next_finished() => this.request_finished(request),
            Some(()) = this.takeovers.next() => {}
            () = &mut probing => {}
            () = context.api.sleep_until(wake_at) => {}
        }
    }
}

impl ReplicaLoop<'_> {
    /// Decides and acts. Returns when to do so again, on the monotonic clock.
    fn step(&mut self, view: Arc<View>) -> Duration {
        let actions = self.decide_and_load(&view);
        if let Some(update) = actions.annotate
            && let Some(pod) = &self.handover.options.pod_name
        {
            self.requests
                .annotate(pod, &mut self.replica.annotator, update);
        }
        self.requests
            .add_trust(&self.replica.trust, view, actions.add_trust);
        if actions.take_over_lease {
            self.replica.takeover.attempted(self.context.api.now().mono);
            self.takeovers.push(take_over_lease(self.context).boxed());
        }
        self.status.publish(&self.replica, actions.hold);
        actions.wake_at
    }

    /// Loads a new pair if one is due. Returns what else there is to do.
    fn decide_and_load(&mut self, view: &View) -> ReplicaActions {
        let context = self.context;
        let mut actions = self.decide(view);
        // A replica that cannot even read the Lease could never lead, so it must not pass startup.
        if self.replica.loaded.is_none() && !view.lease.is_read() {
            let lease = format!("Lease {}", context.spec.secret);
            actions.load = None;
            actions.hold = Some(Hold::FirstRead(lease));
        }

        // The pair in use is handed over again, because the CAs that go with it may have changed.
        let Some(pair) = actions.load.as_ref().or(self.replica.loaded.as_ref()) else {
            return actions;
        };
        let now = context.api.now();
        let cas = view.snapshot.cas_of_secret(now.wall);
        if let Err(hold) = self.handover.deliver(pair, cas, &context.spec.keys) {
            actions.hold = Some(hold);
            actions.wake_at = actions.wake_at.min(now.mono + WRITE_RETRY);
            return actions;
        }

        let Some(pair) = actions.load.take() else {
            return actions;
        };
        let leaf = pair.cert();
        let expiry = rfc3339(leaf.not_after);
        let message = format!("loaded leaf {leaf}, which ends at {expiry}");
        let announcer = &context.announcer;
        announcer.announce(EventKind::CertificateLoaded, message);
        self.replica.loaded = Some(pair);
        // The Pod's report depends on the pair that is loaded.
        self.decide(view)
    }

    fn decide(&mut self, view: &View) -> ReplicaActions {
        let Context { spec, api, .. } = self.context;
        let mut leader_spec = None;
        if let Some(lease) = view.lease.get()
            && let Some(holder) = lease.holder()
            && holder != self.context.candidate.identity
        {
            leader_spec = lease.spec();
        }
        let options = &self.handover.options;
        let mut inputs = DeliveryContext::new(&view.snapshot, spec, options, api.now());
        inputs.leader = leader_spec.as_ref();
        let pod = self.own_pod(view);
        self.replica.decide(inputs, pod)
    }

    /// `None` if this replica runs in no Pod, or its Pod does not exist.
    fn own_pod<'v>(&self, view: &'v View) -> Option<PodState<'v>> {
        let name = self.handover.options.pod_name.as_ref()?;
        match &view.own_pod {
            Known::Absent => None,
            Known::Unread => Some(PodState {
                reports: None,
                ready: false,
                terminating: false,
            }),
            Known::Present(pod) => {
                let mut state = PodState::of(pod);
                if view.watch_error(Kind::POD, name).is_some() {
                    state.reports = None;
                }
                Some(state)
            }
        }
    }

    /// This leaves `loaded` alone, by the rule "Keep the last good pair".
    fn files_changed(&mut self, pair: Result<Option<Pair>, String>) {
        self.replica.files = match pair {
            Ok(pair) => pair,
            Err(reason) => {
                // The reason starts with the path.
                tracing::warn!("ignoring the files in {reason}");
                self.context.metrics.count_error("load_files");
                None
            }
        };
    }

    fn request_finished(&mut self, request: FinishedRequest) {
        match request {
            FinishedRequest::Annotation { update, result, .. } => {
                let now = self.context.api.now().mono;
                match &result {
                    Ok(()) => self.replica.annotator.succeeded(update, now),
                    Err(_) => self.replica.annotator.failed(now),
                }
                self.status.set_pod_error(result.err());
            }
            FinishedRequest::Trust(writer) => self.replica.trust.writer = writer,
        }
    }
}

/// Applies the rule "Take over the Lease", unless this replica could do no better than the leader.
async fn take_over_lease(context: &Context) {
    if !can_sign(context).await {
        return;
    }
    tracing::warn!(
        "taking the Lease, since its holder has other settings and leaves us without a usable leaf"
    );
    context.candidate.take_over.notify_one();
}

/// certkeel can always make a CA of its own. A user's CA must be readable and valid.
async fn can_sign(context: &Context) -> bool {
    let Context { api, spec, .. } = context;
    let Some(name) = spec.signer.user_ca_secret() else {
        return true;
    };
    let Ok(Some(secret)) = secrets::get(api, &spec.namespace, name).await else {
        return false;
    };
    let Ok(ca) = secret.user_ca(spec) else {
        return false;
    };
    ca.cert().is_valid_at(api.now().wall)
}
