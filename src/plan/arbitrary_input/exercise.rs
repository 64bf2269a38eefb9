//! Parses a set of objects as the watches would, and makes the controller's decisions from them.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    clock::{NextWake, Now},
    model::{
        cert_manager::CertManagerObject,
        known::Known,
        lease::{Lease, ObservedLease},
        name::NamespacedName,
        pod::PodInfo,
        report::Report,
        secret::{Passwords, Secret},
        service::Service,
        target_object::{TargetObject, WatchedTarget},
        view::project,
        watched::Watched,
        watched_objects::{AssignedCertificate, WatchedObjects},
    },
    pki,
    plan::{
        certificates::{
            claims, health, injection,
            objects::{CertificateObjects, WatchedSecret},
            presence,
            resolve::{accepted, resolve},
            scope::CertificateScope,
            status::StatusPlanner,
        },
        ownership,
        restart::Restarter,
        rotation::observe,
        services::{
            assign::{Assignment, assign},
            labelled::LabelledService,
            other_controller,
        },
        writes,
    },
    settings::{Flags, Runner, TargetKind, WebhookSpec, flags},
};

/// A day after the certificates of the fixtures were issued.
const NOW: Now = Now {
    wall: pki::tests::NOW + 86_400,
    mono: Duration::from_secs(60),
};

/// `objects` has one object under each of a few fixed names. Returns for how many webhooks a
/// rotation was planned.
pub fn all_decisions(mut objects: Value) -> usize {
    for object in objects
        .as_object_mut()
        .into_iter()
        .flat_map(|fields| fields.values_mut())
    {
        annotations_to_text(object);
    }
    read::<Passwords>(&objects["secret"]);
    if let Some(lease) = read::<Lease>(&objects["lease"]).get() {
        lease.spec();
        presence::is_held(lease, &mut NextWake::new(NOW));
    }
    let for_service = decide_for_service(&objects);
    let for_certificate = decide_for_certificate(&objects);
    for_service.iter().chain(&for_certificate).count()
}

fn annotations_to_text(object: &mut Value) {
    let annotations = object
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut);
    for value in annotations
        .into_iter()
        .flat_map(|fields| fields.values_mut())
    {
        if !value.is_string() {
            *value = value.to_string().into();
        }
    }
}

/// An object that cannot be parsed is unread.
fn read<T: Watched>(object: &Value) -> Known<T> {
    match T::read(&object.to_string()) {
        Ok(parsed) => Known::Present(Arc::new(parsed.after(None, Duration::ZERO))),
        Err(_) => Known::Unread,
    }
}

fn present<T: Watched>(object: &Value) -> Option<Arc<T>> {
    match read(object) {
        Known::Present(parsed) => Some(parsed),
        _ => None,
    }
}

fn decide_for_service(objects: &Value) -> Option<()> {
    let labelled = [LabelledService {
        service: present::<Service>(&objects["service"])?,
        pods: Vec::from_iter(present::<PodInfo>(&objects["pod"])),
        namespace_pods: Vec::new(),
        secrets: [("hook-tls".into(), read(&objects["secret"]))].into(),
        inherited: Flags::default(),
        is_called: true,
    }];
    let mut defaults = Flags::default();
    defaults.insert(flags::CONTROLLER.name, "home");
    let (_, assignment) = assign(&labelled, &defaults).pop_first()?;
    let lease = read::<ObservedLease>(&objects["lease"]);
    other_controller::yield_to(
        "other",
        &lease,
        &labelled[0],
        &assignment,
        &mut NextWake::new(NOW),
    );
    let Assignment::Serve(spec, _) = assignment else {
        return None;
    };
    decide_for_webhook(objects, &spec, None);
    Some(())
}

fn decide_for_certificate(objects: &Value) -> Option<()> {
    let resource = present::<CertManagerObject>(&objects["certificate"])?;
    let name = NamespacedName::new("ns", "hook");
    let mut all = CertificateObjects::default();
    all.certificates.insert(name.clone(), resource.clone());
    all.issuers.insert(
        NamespacedName::new("ns", "self"),
        present(&objects["issuer"])?,
    );
    if let Some(object) = present::<TargetObject>(&objects["target"]) {
        all.targets.insert(
            TargetKind::Validating.named("hook"),
            WatchedTarget {
                object,
                watch_error: None,
            },
        );
    }
    // Without this label, the Secret is not kept for a Service.
    let mut objects = objects.clone();
    if let Some(label) = objects.pointer_mut("/secret/metadata/labels") {
        *label = Value::Object(Default::default());
    }
    let secret = WatchedSecret {
        secret: read::<Secret>(&objects["secret"]),
        watch_error: None,
    };
    all.secrets
        .insert(NamespacedName::new("ns", "certificate-tls"), secret);

    let mut scope = CertificateScope::whole_cluster("resources");
    scope.defaults.runner = Runner::Controller("home".into());
    let resolutions = resolve(&all, &scope);
    let next_wake = &mut NextWake::new(NOW);
    injection::assign(
        &claims::find(&all, &resolutions),
        &all,
        &Default::default(),
        next_wake,
    );
    health::of_all(&all, &resolutions, next_wake);
    let mut statuses = StatusPlanner {
        objects: &all,
        scope: &scope,
        next_wake,
        now: NOW.wall,
    };
    statuses.certificate(&resource, &resolutions[&name], &Report::default());

    let certificate = accepted(&resolutions).next()?;
    let assigned = AssignedCertificate {
        resource,
        family: certificate.family.clone(),
    };
    decide_for_webhook(&objects, &certificate.webhook_spec(&scope), Some(assigned));
    Some(())
}

fn decide_for_webhook(
    objects: &Value,
    spec: &WebhookSpec,
    certificate: Option<AssignedCertificate>,
) {
    let pod = present::<PodInfo>(&objects["pod"]);
    let mut watched = WatchedObjects {
        serving: read(&objects["secret"]),
        ca_secret: read(&objects["caSecret"]),
        service: read(&objects["service"]),
        selected: Some(Vec::from_iter(pod.clone())),
        certificate,
        ..WatchedObjects::default()
    };
    watched.targets.insert(
        TargetKind::Validating.named("hook"),
        (read(&objects["target"]), None),
    );
    if let Some(id) = pod.and_then(|pod| pod.workload.clone()) {
        watched.workloads.insert(id, read(&objects["workload"]));
    }
    let view = project(spec, watched, None);
    for pod in view.each_selected_pod() {
        view.calls_to(pod);
    }
    ownership::next_write(&view, spec);
    let records = Report::stored_in(&view).restarts;
    Restarter::new(Duration::from_secs(1), records).decide(&view, spec, 3, NOW);

    let has_slow_keys = spec
        .owner
        .certificate()
        .is_some_and(|certificate| matches!(certificate.profile.algorithm, pki::Algorithm::Rsa(_)));
    if has_slow_keys {
        return;
    }
    for action in observe(&view.snapshot, spec, NOW).actions {
        if let Ok(write) = action.change.into_write(NOW.wall) {
            // The request may be refused, and only a panic would be a failure.
            let _ = writes::request_for(spec, &view, &write, None);
        }
    }
}
