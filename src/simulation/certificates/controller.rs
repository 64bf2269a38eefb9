//! The controller: the real decisions, with the model in place of watches and requests.
//!
//! This file stands in for the loops in `runtime::controller`. When one of them changes what it
//! feeds to a decision, this file must follow.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use serde_json::json;

use super::{
    api::{CERTKEEL, ModelApi, known},
    workload::{ModelWorkload, POD_PORT},
};
use crate::{
    api_error::ApiError,
    clock::NextWake,
    cluster::pods::annotations_for,
    model::{
        assigned::AssignedObjects,
        call::CalledService,
        kind::Kind,
        known::Known,
        lease::REPORT,
        name::NamespacedName,
        pending_write::{PendingWrite, Request},
        pod_report::WAKE,
        problem::Problem,
        report::Report,
        snapshot::{ManagedObject, object_ref},
        view::{View, project},
        watched_objects::WatchedObjects,
    },
    pki::Chain,
    plan::{
        certificates::{
            claims,
            injection::{self, CalledServices, Injection},
            objects::{CertificateObjects, WatchedSecret},
            resolve::{Resolution, resolve},
            scope::CertificateScope,
            status::StatusPlanner,
        },
        delivery::{
            ca_memory::CaMemory,
            context::{DeliveryContext, PodState},
            handshakes::{ProbeFailure, ServedChains},
            pod_agent::PodAgent,
            ports::PodProbes,
            trust::TrustKeeper,
            waker::Waker,
        },
        restart::Restarter,
        rotation::{
            self,
            action::{Action, Write},
            apply::{ApplyOutcome, ConditionalWrite, Step, Writer},
        },
        writes::{WriteRequest, request_for, restart_patch},
    },
    settings::{ReplicaOptions, Runner, WebhookSpec},
};

/// `--cluster-resource-namespace`.
pub const RESOURCE_NAMESPACE: &str = "cert-manager";

/// One leader, from its election to its end.
pub struct ModelController {
    /// By the name of the Secret that they keep.
    pub tasks: BTreeMap<NamespacedName, ModelTasks>,
    /// When to make a pass even if nothing changes.
    pub wake_at: Duration,
    pub scope: CertificateScope,
}

/// What the tasks of one Certificate or labelled Service remember.
pub struct ModelTasks {
    /// The causes of `Degraded`.
    pub problems: Vec<Problem>,
    spec: WebhookSpec,
    writer: Writer,
    agents: BTreeMap<String, PodAgent>,
    trust: TrustKeeper,
    ca_memory: CaMemory,
    restarter: Option<Restarter>,
    waker: Waker,
}

impl ModelController {
    pub fn new() -> Self {
        let defaults = WebhookSpec {
            runner: Runner::Controller("home".into()),
            restart_after: Some(Duration::from_secs(3600)),
            ..WebhookSpec::new("", "sample")
        };
        Self {
            tasks: BTreeMap::new(),
            wake_at: Duration::ZERO,
            scope: CertificateScope {
                namespaces: Vec::new(),
                resource_namespace: RESOURCE_NAMESPACE.into(),
                defaults,
            },
        }
    }

    /// The objects as the reconciler of Certificates reads them.
    pub fn read(&self, api: &ModelApi) -> CertificateObjects {
        let mut objects = CertificateObjects {
            certificates: api.certificates.clone(),
            issuers: api.issuers.clone(),
            targets: api.targets.clone(),
            ..CertificateObjects::default()
        };
        for name in objects.secrets_to_read(&self.scope) {
            let watched = WatchedSecret {
                secret: known(&api.secrets, &name),
                watch_error: None,
            };
            objects.secrets.insert(name, watched);
        }
        for name in objects.passwords_to_read() {
            let stored = api.get(&Kind::SECRET.named(&name.namespace, &name.name));
            let passwords = stored.map(|body| serde_json::from_value(body.clone()).unwrap());
            objects.passwords.insert(name, Known::from(passwords));
        }
        objects
    }

    /// Runs both reconcilers once, and then each loop of each webhook once.
    pub fn pass(&mut self, api: &mut ModelApi, workloads: &[ModelWorkload]) {
        let now = api.now();
        let mut next_wake = NextWake::new(now);
        let mut objects = self.read(api);
        for (name, service) in &api.services {
            if service.is_managed() {
                objects
                    .labelled_services
                    .insert(name.clone(), format!("{}-own", name.name));
            }
        }
        let resolutions = resolve(&objects, &self.scope);
        let claims = claims::find(&objects, &resolutions);
        let services = read_services(injection::services_to_read(&claims), api);
        let mut injection = injection::assign(&claims, &objects, &services, &mut next_wake);

        let mut webhooks = self.labelled_webhooks(&objects, &injection, api);
        for resolution in resolutions.values() {
            if let Resolution::Accepted(accepted) = resolution {
                let assigned = injection.objects_for(accepted, &objects, &services);
                webhooks.push((accepted.webhook_spec(&self.scope), assigned));
            }
        }

        let mut writes = injection.copies;
        let mut statuses = StatusPlanner {
            objects: &objects,
            scope: &self.scope,
            next_wake: &mut next_wake,
            now: now.wall,
        };
        for (name, resource) in &objects.certificates {
            writes.extend(statuses.certificate(resource, &resolutions[name], &Report::default()));
        }
        for write in writes {
            send_pending(write, api);
        }

        let mut before = std::mem::take(&mut self.tasks);
        for (spec, assigned) in webhooks {
            let name = NamespacedName::new(&spec.namespace, &spec.secret);
            let mut tasks = match before.remove(&name) {
                Some(tasks) if tasks.spec == spec => tasks,
                _ => ModelTasks::new(spec, api),
            };
            tasks.step(&assigned, api, workloads, &mut next_wake);
            self.tasks.insert(name, tasks);
        }
        self.wake_at = next_wake.at();
    }

    /// Each labelled Service has the Secret `<name>-own`, and is never restarted.
    fn labelled_webhooks(
        &self,
        objects: &CertificateObjects,
        injection: &Injection,
        api: &ModelApi,
    ) -> Vec<(WebhookSpec, AssignedObjects)> {
        let mut webhooks = Vec::new();
        for (name, secret) in &objects.labelled_services {
            let spec = WebhookSpec {
                secret: secret.clone(),
                runner: self.scope.defaults.runner.clone(),
                ..WebhookSpec::new(&name.namespace, &name.name)
            };
            let entry_ownership = injection.by_labelled_service.get(name).cloned();
            let assigned = AssignedObjects {
                services: vec![api.services[name].clone()],
                targets: api.targets.clone(),
                entry_ownership: Arc::new(entry_ownership.unwrap_or_default()),
                ..AssignedObjects::default()
            };
            webhooks.push((spec, assigned));
        }
        webhooks
    }
}

impl ModelTasks {
    fn new(spec: WebhookSpec, api: &ModelApi) -> Self {
        Self {
            problems: Vec::new(),
            spec,
            writer: Writer::new(api.now().mono),
            agents: BTreeMap::new(),
            trust: TrustKeeper::new(0.5),
            ca_memory: CaMemory::default(),
            restarter: None,
            waker: Waker::default(),
        }
    }

    fn step(
        &mut self,
        assigned: &AssignedObjects,
        api: &mut ModelApi,
        workloads: &[ModelWorkload],
        next_wake: &mut NextWake,
    ) {
        let view = self.view(assigned, api);
        self.problems.clear();
        next_wake.no_later_than(self.rotate(&view, api));
        next_wake.no_later_than(self.deliver(&view, api, workloads));
        next_wake.no_later_than(self.restart(&view, api));
        if self.spec.owner.certificate().is_some() {
            next_wake.no_later_than(self.wake_mounting_pods(&view, api));
        }
    }

    fn view(&self, assigned: &AssignedObjects, api: &ModelApi) -> View {
        let spec = &self.spec;
        let in_namespace = |name: &str| NamespacedName::new(&spec.namespace, name);
        let mut inputs = WatchedObjects {
            serving: known(&api.secrets, &in_namespace(&spec.secret)),
            ca_secret: known(&api.secrets, &in_namespace(&spec.ca_secret_name())),
            ..WatchedObjects::default()
        };
        if let (Some(name), Some(certificate)) =
            (spec.signer.user_ca_secret(), spec.owner.certificate())
        {
            inputs.user_ca = known(
                &api.secrets,
                &NamespacedName::new(&certificate.ca_namespace, name),
            );
        }
        assigned.add_to(&mut inputs);
        let mut selected = api.pods_in(&spec.namespace);
        selected.retain(|pod| assigned.services.iter().any(|service| service.selects(pod)));
        for id in selected.iter().filter_map(|pod| pod.workload.as_ref()) {
            inputs
                .workloads
                .insert(id.clone(), known(&api.workloads, &in_namespace(&id.name)));
        }
        inputs.selected = Some(selected);
        project(spec, inputs, None)
    }

    /// Returns when to plan again.
    fn rotate(&mut self, view: &View, api: &mut ModelApi) -> Duration {
        let now = api.now();
        let plan = rotation::plan(&view.snapshot, &self.spec, &self.writer.history, now);
        self.writer.history.planned(&view.snapshot, &plan, now.mono);
        self.problems.extend(plan.problems);
        let retry_at = carry_out(&mut self.writer, plan.actions, view, &self.spec, api);
        plan.next_wake.min(retry_at)
    }

    /// Probes and annotates the Pods, and adds missing trust. Returns when to do so again.
    fn deliver(
        &mut self,
        view: &View,
        api: &mut ModelApi,
        workloads: &[ModelWorkload],
    ) -> Duration {
        let now = api.now();
        let options = ReplicaOptions::default();
        let mut context = DeliveryContext::new(&view.snapshot, &self.spec, &options, now);
        let mut in_use = Vec::new();
        for pod in &view.counted_pods {
            if !pod.mounts(&self.spec.secret) {
                continue;
            }
            let chain = probe(&self.spec.namespace, &pod.name, workloads);
            let mut probes = PodProbes::default();
            match chain {
                Some(chain) => probes.result.served = ServedChains::of(vec![chain.clone()]),
                None => {
                    let kind = io::ErrorKind::ConnectionRefused;
                    probes.result.failure = Some(ProbeFailure {
                        port: POD_PORT,
                        kind,
                    });
                }
            }
            in_use.extend(chain);
            let agent = self.agents.entry(pod.name.clone()).or_default();
            agent.probed = Some(probes);
            if let Some(update) = agent.decide(PodState::of(pod), &mut context) {
                let patch = json!({"metadata": {"annotations": annotations_for(&update)}});
                api.patch(
                    &Kind::POD.named(&self.spec.namespace, &pod.name),
                    patch,
                    CERTKEEL,
                )
                .unwrap();
                agent.annotator.sending(&update, now.mono);
                agent.annotator.succeeded(update, now.mono);
            }
        }
        let mut next_wake = context.next_wake;
        let cas = self
            .ca_memory
            .cas_to_trust(&view.snapshot, &in_use, now.wall);
        let actions = self
            .trust
            .missing(&view.snapshot, &cas, now, &mut next_wake);
        let retry_at = carry_out(&mut self.trust.writer, actions, view, &self.spec, api);
        next_wake.at().min(retry_at)
    }

    /// Returns when to decide again.
    fn restart(&mut self, view: &View, api: &mut ModelApi) -> Duration {
        let spec = &self.spec;
        let Some(restart_after) = spec.restart_after else {
            return Duration::MAX;
        };
        let stored = Report::stored_in(view).restarts;
        let restarter = self
            .restarter
            .get_or_insert_with(|| Restarter::new(restart_after, stored.clone()));
        let decision = restarter.decide(view, spec, 3, api.now());
        self.problems.extend(decision.problems);
        if let Some((id, mark)) = decision.start {
            let workload = id.kind.named(&spec.namespace, &id.name);
            let result = api.patch(&workload, restart_patch(&mark), CERTKEEL);
            restarter.started(&id, result, api.now());
        }
        if restarter.records != stored {
            let report = json!({"restarts": restarter.records}).to_string();
            let patch = json!({"metadata": {"annotations": {REPORT: report}}});
            // While the CA Secret is missing, the next pass tries again.
            let _ = api.patch(&object_ref(&ManagedObject::CaSecret, spec), patch, CERTKEEL);
        }
        decision.decide_again_at
    }

    /// Returns when to decide again.
    fn wake_mounting_pods(&mut self, view: &View, api: &mut ModelApi) -> Duration {
        let options = ReplicaOptions::default();
        let mut context = DeliveryContext::new(&view.snapshot, &self.spec, &options, api.now());
        let Some(round) = self.waker.decide(view, &mut context) else {
            return context.next_wake.at();
        };
        for pod in api.pods_in(&self.spec.namespace) {
            if pod.mounts(&self.spec.secret) && !round.except.contains(&pod.name) {
                let patch =
                    json!({"metadata": {"annotations": {WAKE: api.last_version.to_string()}}});
                api.patch(
                    &Kind::POD.named(&self.spec.namespace, &pod.name),
                    patch,
                    CERTKEEL,
                )
                .unwrap();
            }
        }
        context.next_wake.at()
    }
}

fn read_services(wanted: BTreeMap<NamespacedName, bool>, api: &ModelApi) -> CalledServices {
    let mut services = CalledServices::new();
    for (name, needs_pods) in wanted {
        let service = known(&api.services, &name);
        let mut pods = api.pods_in(&name.namespace);
        pods.retain(|pod| service.get().is_some_and(|service| service.selects(pod)));
        let called = CalledService {
            service,
            pods: needs_pods.then_some(pods),
            slices: None,
        };
        services.insert(name, called);
    }
    services
}

/// What a handshake with the Pod shows.
fn probe<'a>(namespace: &str, name: &str, workloads: &'a [ModelWorkload]) -> Option<&'a Chain> {
    let reachable = workloads
        .iter()
        .filter(|workload| workload.is_reachable && workload.name.namespace == namespace);
    let pod = reachable
        .flat_map(|workload| &workload.pods)
        .find(|pod| pod.name == name)?;
    Some(&pod.loaded.as_ref()?.chain)
}

/// Makes the live reads and the writes of one plan. Returns when to try again.
fn carry_out(
    writer: &mut Writer,
    actions: Vec<Action>,
    view: &View,
    spec: &WebhookSpec,
    api: &mut ModelApi,
) -> Duration {
    let now = api.now();
    let mut step = writer.begin(&view.snapshot, actions, now);
    loop {
        step = match step {
            Step::ReadVersions(objects, round) => {
                let mut versions = Vec::new();
                for object in objects {
                    let stored = api.get(&object_ref(&object, spec));
                    let version =
                        stored.and_then(|body| body["metadata"]["resourceVersion"].as_str());
                    versions.push((object, Ok(version.map(Into::into))));
                }
                round.versions_read(writer, versions, spec, now)
            }
            Step::ReadPods(round) => round.pods_read(writer, view.snapshot.pods.clone()),
            Step::Write(requests, round) => {
                for request in requests {
                    let object = request.action.object();
                    let result = send(request, view, spec, api);
                    writer.record(object, result.as_ref(), now.mono);
                }
                round.written(writer)
            }
            Step::Done(ApplyOutcome::Unconfirmed { retry_at, .. }) => return retry_at,
            Step::Done(ApplyOutcome::Idle { until }) => return until,
            Step::Done(ApplyOutcome::Wrote) => return now.mono + Duration::from_secs(1),
        };
    }
}

fn send(
    request: ConditionalWrite,
    view: &View,
    spec: &WebhookSpec,
    api: &mut ModelApi,
) -> Result<Write, ApiError> {
    let ConditionalWrite { action, replaces } = request;
    let object = object_ref(&action.object(), spec);
    if std::env::var_os("SIMULATE_TRACE").is_some() {
        let task = format!("{}/{}", spec.namespace, spec.owner.name());
        println!(
            "{} {task} writes {}: {}",
            api.second, object.name, action.reason
        );
    }
    let write = action.change.into_write(api.now().wall).unwrap();
    match request_for(spec, view, &write, replaces.as_ref())? {
        WriteRequest::Patch { object, patch } => api.patch(&object, patch, CERTKEEL)?,
        WriteRequest::CreateSecret(body) => api.create(&object, body, CERTKEEL)?,
    }
    Ok(write)
}

/// A write that fails is wanted again by the next pass. Events are dropped.
fn send_pending(write: PendingWrite, api: &mut ModelApi) {
    if let Request::Patch(patch) | Request::PatchStatus(patch) = write.request {
        let _ = api.patch(&write.object, patch, CERTKEEL);
    }
}
