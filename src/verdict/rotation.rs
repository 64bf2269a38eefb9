//! Whether a rotation can be asked for, and how far it has come.

use crate::{
    clock::Now,
    model::{
        counted_pod::CountedPod,
        kind::Kind,
        meta::ResourceVersion,
        pod::PodInfo,
        secret::Rotation,
        snapshot::{CaRequest, ManagedObject, Origin},
        view::View,
    },
    pki::Cert,
    plan::rotation,
    settings::{WebhookSpec, flags},
    text::list_first_few,
};

/// The request to leave and the version to leave it on, or why none can be made.
pub fn request(
    view: &View,
    spec: &WebhookSpec,
    asked: Rotation,
) -> Result<(Rotation, ResourceVersion), String> {
    let snapshot = &view.snapshot;
    if let Some(watch) = view
        .watch_errors
        .iter()
        .find(|watch| watch.kind == Kind::SECRET)
    {
        return Err(watch.error.to_string());
    }
    let name = &spec.secret;
    if let Some(problem) = view.consent_problems.first() {
        return Err(problem.message.clone());
    }
    // The Service's editor chooses its selector, and so which Secret a command finds.
    if let Some(secret) = view.secret(&ManagedObject::ServingSecret)
        && let Some(other) = secret.made_for()
        && !spec.services().any(|service| secret.consents_to(service))
    {
        return Err(format!(
            "Secret {name} belongs to Service {other}: name that with --service"
        ));
    }
    let Some(serving) = snapshot.serving.get() else {
        return Err(format!(
            "Secret {name} does not exist in namespace {}: check --service and -n",
            spec.namespace
        ));
    };
    if let Some(secret) = view.secret(&ManagedObject::ServingSecret)
        && let Some(certificate) = secret.certificate_name()
        && secret.is_certified()
        && secret.made_for().is_none()
    {
        return Err(format!(
            "Secret {name} belongs to Certificate {certificate}: name that with --certificate"
        ));
    }
    if needs_other_flags(view, spec) {
        return Err(format!(
            "certkeel did not issue Secret {name}: ask its issuer, or set {}",
            spec.setting(flags::ADOPT.name)
        ));
    }
    if let (Some(user), Rotation::Ca(_)) = (spec.signer.user_ca_secret(), asked) {
        return Err(format!(
            "the CA is your own, by {}: put a new one in Secret {user}",
            spec.setting(flags::CA_SECRET.name)
        ));
    }
    if let Some(frozen) = &serving.meta.unwritable {
        return Err(frozen.explain(name));
    }
    match (asked, snapshot.ca_secret.get()) {
        (Rotation::Ca(CaRequest::Forced), None) => Err(format!(
            "Secret {} does not exist yet: see certkeel status",
            spec.ca_secret_name()
        )),
        // Before adoption there is no CA Secret, and a new leaf brings a new CA anyway.
        (Rotation::Leaf, _) | (_, None) => Ok((Rotation::Leaf, serving.meta.version.clone())),
        (Rotation::Ca(_), Some(store)) => {
            if let Some(frozen) = &store.meta.unwritable {
                return Err(frozen.explain(&spec.ca_secret_name()));
            }
            let stays_forced = store.request == Some(CaRequest::Forced);
            Ok((
                if stays_forced {
                    Rotation::Ca(CaRequest::Forced)
                } else {
                    asked
                },
                store.meta.version.clone(),
            ))
        }
    }
}

/// The leader leaves the Secret to another issuer.
pub fn needs_other_flags(view: &View, spec: &WebhookSpec) -> bool {
    spec.signer.is_other_issuer()
        || !spec.signer.flags().adopt
            && view
                .snapshot
                .serving
                .get()
                .is_some_and(|secret| secret.holds_foreign_data)
}

/// Whether someone else has written a leaf since the Secret held `before`, so that it is not the request's result.
pub fn is_overtaken(view: &View, before: Option<&Cert>) -> bool {
    let snapshot = &view.snapshot;
    let is_filled = snapshot.pair().is_some()
        || snapshot
            .serving
            .get()
            .is_some_and(|secret| secret.holds_foreign_data);
    is_filled && snapshot.origin() != Origin::Issued && snapshot.leaf() != before
}

/// The stage and what it waits for, or `None` when the rotation is over.
pub fn progress(view: &View, spec: &WebhookSpec, asked: Rotation, now: Now) -> Option<String> {
    let snapshot = &view.snapshot;
    let plan = rotation::observe(snapshot, spec, now);
    let mut is_under_way = snapshot
        .serving
        .get()
        .is_none_or(|secret| secret.renewal_requested || secret.origin != Origin::Issued);
    if asked != Rotation::Leaf {
        let has_one_ca = snapshot
            .ca_secret
            .get()
            .is_some_and(|it| it.request.is_none() && it.list.all().count() == 1);
        is_under_way |= !has_one_ca || plan.awaited.is_some();
    }
    if is_under_way {
        return Some(match &plan.awaited {
            Some(awaited) => format!("{}: waiting for {awaited}", awaited.stage().name()),
            None => "Requested: waiting for the leader".into(),
        });
    }
    let is_behind = |member: &&PodInfo| {
        let is_attended = view.is_probed_by_controller(member, spec);
        let will_report = |pod: &CountedPod| {
            is_attended
                || pod.leaf().is_some()
                || pod.details.as_ref().is_some_and(|it| it.is_witness)
        };
        member.takes_calls()
            && member
                .counted_for(spec)
                .iter()
                .any(|pod| will_report(pod) && pod.leaf() != snapshot.leaf())
    };
    let behind: Vec<&String> = view
        .each_selected_pod()
        .filter(is_behind)
        .map(|member| &member.name)
        .collect();
    if asked == Rotation::Leaf && !behind.is_empty() {
        return Some(format!(
            "Delivering: waiting for Pod {} to serve the new leaf",
            list_first_few(&behind)
        ));
    }
    let untrusting = snapshot.present_targets().find(|(_, it)| {
        snapshot
            .pair()
            .is_some_and(|pair| !it.trusts(pair.chain(), now.wall))
    });
    untrusting.map(|(id, _)| format!("Delivering: waiting for {id} to trust the new leaf"))
}
