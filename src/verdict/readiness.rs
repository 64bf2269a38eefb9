//! The `Ready` condition, decided from a view of the cluster.

use crate::{
    clock::{NextWake, Unix, rfc3339},
    model::{
        counted_pod::Outage,
        entry::{Destination, Entry},
        kind::Kind,
        known::Known,
        pod::PodInfo,
        report::{NotReady, NotReadyReason},
        target::TargetSlot,
        view::View,
    },
    pki::{Pair, Rejection},
    settings::{Runner, TargetId, TargetKind, WebhookSpec},
    text::list_first_few,
};

/// The first two steps of `Ready`: a certificate, and bundles that trust it.
pub fn provisioned(
    view: &View,
    spec: &WebhookSpec,
    next_wake: &mut NextWake,
    now: Unix,
) -> Result<(), NotReady> {
    provisioned_for(
        view.snapshot.targets.iter().collect(),
        view,
        spec,
        next_wake,
        now,
    )
}

/// `Ready` without the objects that an onlooker may not read, which are no fault of the webhook's.
#[cfg(feature = "cli")]
pub fn where_readable(
    view: &View,
    spec: &WebhookSpec,
    next_wake: &mut NextWake,
    now: Unix,
) -> Result<(), NotReady> {
    if view.snapshot.serving.is_read() || !view.consent_problems.is_empty() {
        let readable = view
            .snapshot
            .targets
            .iter()
            .filter(|(_, slot)| slot.known.is_read());
        provisioned_for(readable.collect(), view, spec, next_wake, now)?;
    }
    served(view, spec, next_wake, now)?;
    if view.selected_pods.is_some() {
        rolled_out(view, spec)
    } else {
        Ok(())
    }
}

fn provisioned_for(
    targets: Vec<(&TargetId, &TargetSlot)>,
    view: &View,
    spec: &WebhookSpec,
    next_wake: &mut NextWake,
    now: Unix,
) -> Result<(), NotReady> {
    let pair = issued(view, spec, next_wake).map_err(|why| {
        NotReadyReason::Certificate.because(format!("Secret {} {why}", spec.secret))
    })?;
    let mut lacking: Vec<String> = targets
        .into_iter()
        .filter_map(|(id, slot)| not_injected(id, slot, pair, spec, now))
        .collect();
    for (id, target) in &view.unnamed_targets {
        if let Some(rejection) = target.rejection(pair.chain(), now) {
            lacking.push(format!(
                "{id}, which is not a named target, does not trust the certificate: {rejection}"
            ));
        }
    }
    if lacking.is_empty() {
        Ok(())
    } else {
        Err(NotReadyReason::Bundle.because(list_first_few(&lacking)))
    }
}

/// The third step of `Ready`: a call to any ready Pod would succeed.
pub fn served(
    view: &View,
    spec: &WebhookSpec,
    next_wake: &mut NextWake,
    now: Unix,
) -> Result<(), NotReady> {
    let targets = || view.snapshot.present_targets().chain(&view.unnamed_targets);
    let by_service =
        |entry: &std::sync::Arc<Entry>| matches!(entry.destination, Destination::Service { .. });
    let is_called_by_service = targets().any(|(_, target)| target.entries.iter().any(by_service));
    // Where a bad leaf has taken every Pod out of the Service, that is the reason to give.
    let none_takes_calls = !view.each_selected_pod().any(PodInfo::takes_calls);
    let is_judged = |member: &&PodInfo| {
        member.takes_calls() || none_takes_calls && member.may_serve && member.termination.is_none()
    };
    for pod in view
        .each_selected_pod()
        .filter(is_judged)
        .flat_map(|member| member.counted_for(spec))
    {
        if let Some(outage) = pod.details.as_ref().and_then(|claims| claims.outage)
            && (outage != Outage::OnlyOnLoopback || is_called_by_service)
        {
            return Err(NotReadyReason::Serving.because(format!(
                "Pod {} {}",
                pod.name,
                outage.explain()
            )));
        }
        let Some(chain) = &pod.serves else { continue };
        next_wake.has_reached(chain.leaf().not_after);
        if let Some((id, rejection)) =
            targets().find_map(|(id, target)| Some((id, target.rejection(chain, now)?)))
        {
            let message = format!(
                "Pod {} serves leaf {}, which {id} refuses: {rejection}",
                pod.name,
                chain.leaf()
            );
            return Err(NotReadyReason::Serving.because(message));
        }
    }
    Ok(())
}

/// The last step of `Ready`: the workload behind the Service has rolled out.
pub fn rolled_out(view: &View, spec: &WebhookSpec) -> Result<(), NotReady> {
    // A Certificate has no workload of its own.
    if spec.owner.certificate().is_some() {
        return Ok(());
    }
    let behind_url = !spec.dns_names.is_empty() || !spec.ip_addresses.is_empty();
    let service = spec.owner.name();
    let live = || {
        view.each_selected_pod()
            .filter(|member| !member.ended && member.termination.is_none())
    };
    let mut reasons = Vec::new();
    match &view.service {
        Known::Absent if behind_url => {}
        Known::Absent => reasons.push(format!("Service {service} does not exist")),
        Known::Present(service) if service.pod_query().is_none() => {}
        _ if view.selected_pods.is_none() => reasons.push(format!(
            "the Pods behind Service {service} cannot be listed"
        )),
        _ if live().next().is_none() => reasons.push(format!("no Pod is behind Service {service}")),
        _ => {
            let mut workloads = view.workloads.iter();
            reasons.extend(
                workloads.find_map(|(id, it)| Some(format!("{id}: {}", it.get()?.unfinished()?))),
            );
            if let Some(member) = live().find(|member| !member.ready) {
                let trouble = member
                    .waiting_reason
                    .as_ref()
                    .map(|trouble| format!(" ({trouble})"))
                    .unwrap_or_default();
                reasons.push(format!("Pod {} is not ready{trouble}", member.name));
            }
            let is_unchecked = |member: &&PodInfo| {
                view.is_probed_by_controller(member, spec)
                    && member
                        .counted_for(spec)
                        .iter()
                        .all(|pod| pod.details.is_none())
            };
            if let Some(member) = live().filter(|member| member.ready).find(is_unchecked) {
                reasons.push(format!(
                    "the controller has not yet looked at Pod {}",
                    member.name
                ));
            }
        }
    }
    if reasons.is_empty() {
        Ok(())
    } else {
        Err(NotReadyReason::Workload.because(reasons.join("; ")))
    }
}

fn issued<'a>(
    view: &'a View,
    spec: &WebhookSpec,
    next_wake: &mut NextWake,
) -> Result<&'a Pair, String> {
    let secret = match (
        &view.snapshot.serving,
        view.watch_error(Kind::SECRET, &spec.secret),
    ) {
        (Known::Present(secret), _) => secret,
        (Known::Absent, _) => return Err("does not exist".into()),
        (Known::Unread, Some(fault)) => return Err(format!("cannot be read: {fault}")),
        (Known::Unread, None) if !view.consent_problems.is_empty() => {
            return Err("may not be used without consent".into());
        }
        (Known::Unread, None) => return Err("has not been read yet".into()),
    };
    let Some(pair) = &secret.pair else {
        let flaw = secret
            .parse_error
            .as_ref()
            .map_or("it is empty".into(), ToString::to_string);
        return Err(format!("holds no usable pair: {flaw}"));
    };
    if secret.lacks_our_keys {
        return Err(format!(
            "holds the pair under other keys than {} and {}",
            spec.keys.cert, spec.keys.key
        ));
    }
    let leaf = pair.cert();
    if next_wake.has_reached(leaf.not_after) {
        return Err(format!(
            "holds a certificate that expired at {}",
            rfc3339(leaf.not_after)
        ));
    }
    if !next_wake.has_reached(leaf.not_before) {
        return Err(format!(
            "holds a certificate that is not valid before {}",
            rfc3339(leaf.not_before)
        ));
    }
    match spec.needed_names().iter().find(|name| !leaf.covers(name)) {
        Some(name) => Err(format!("holds a certificate that lacks the name {name}")),
        None => Ok(pair),
    }
}

fn not_injected(
    id: &TargetId,
    slot: &TargetSlot,
    pair: &Pair,
    spec: &WebhookSpec,
    now: Unix,
) -> Option<String> {
    // A Job may run before the chart's other objects exist, and the controller's targets come and go.
    let optional = id.kind == TargetKind::Crd || spec.runner != Runner::Replica;
    let why = match &slot.known {
        Known::Unread => "cannot be read",
        Known::Absent if !optional => "does not exist",
        Known::Present(target) if target.entries.is_empty() && !optional => {
            "has no entry that points at the webhook"
        }
        Known::Present(target) => match target.rejection(pair.chain(), now)? {
            // An entry may name a CA and call one of its leaves.
            Rejection::LacksName(_)
                if spec
                    .owner
                    .certificate()
                    .is_some_and(|it| it.profile.shape.is_ca) =>
            {
                return None;
            }
            rejection => &format!("does not trust the certificate: {rejection}"),
        },
        _ => return None,
    };
    Some(format!("{id} {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        clock::Now,
        model::{view::project, watched_objects::WatchedObjects},
    };

    #[test]
    fn what_an_onlooker_may_not_read_hides_no_fault_in_the_rest() {
        let spec = WebhookSpec::new("ns", "hook");
        let reason = |inputs| {
            let next_wake = &mut NextWake::new(Now {
                wall: 0,
                mono: Default::default(),
            });
            where_readable(&project(&spec, inputs, None), &spec, next_wake, 0)
                .err()
                .map(|why| why.reason)
        };
        assert_eq!(reason(WatchedObjects::default()), None);
        assert_eq!(
            reason(WatchedObjects {
                serving: Known::Absent,
                ..WatchedObjects::default()
            }),
            Some(NotReadyReason::Certificate)
        );
        assert_eq!(
            reason(WatchedObjects {
                selected: Some(Vec::new()),
                ..WatchedObjects::default()
            }),
            Some(NotReadyReason::Workload)
        );
    }
}
