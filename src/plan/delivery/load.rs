//! The checks that a certificate must pass before a Pod may load it.
//!
//! A replica and the controller both use these. A check that fails returns what it waits for.

use std::{slice, time::Duration};

use super::{context::DeliveryContext, hold::Hold, secret_leaf::SecretLeaf};
use crate::{
    clock::NextWake,
    model::{
        entry::{Destination, Since},
        snapshot::Origin,
        target::Target,
    },
    pki::{Author, Cert, Chain, Name, verify},
    plan::rotation::trust::SettleSkip,
};

/// How much longer than the leader a replica waits for a blocked target.
const BLOCKED_TARGET_MARGIN: Duration = Duration::from_secs(2);

/// Checks that a leaf is valid now.
pub fn check_validity(leaf: &Cert, context: &mut DeliveryContext<'_>) -> Result<(), Hold> {
    if context.next_wake.has_reached(leaf.not_after) {
        return Err(Hold::Expired(leaf.clone()));
    }
    if !context.next_wake.has_reached(leaf.not_before) {
        return Err(Hold::NotYetValid(leaf.clone()));
    }
    Ok(())
}

/// Checks that a leaf has the names by which the webhook is called.
pub fn check_names(leaf: &Cert, context: &DeliveryContext<'_>) -> Result<(), Hold> {
    let mut needed = context.spec.needed_names();
    // Another issuer need not name a Service that no entry calls.
    let is_service_called = context
        .snapshot
        .present_targets()
        .flat_map(|(_, target)| &target.entries)
        .any(|entry| matches!(entry.destination, Destination::Service { .. }));
    if needed.len() > 1 && !is_service_called {
        needed.remove(&Name::Dns(context.spec.host()));
    }
    match needed.iter().find(|name| !leaf.covers(name)) {
        Some(name) => Err(Hold::Unmet(leaf.clone(), format!("the name {name}"))),
        None => Ok(()),
    }
}

/// The rule "Hold untrusted pairs": a chain that works is not given up for one that does not yet.
pub fn check_switch(
    present: &Chain,
    next: &Chain,
    secret_leaf: &SecretLeaf,
    context: &mut DeliveryContext<'_>,
) -> Result<(), Hold> {
    let next_seen_at = secret_leaf.first_seen(next.leaf());
    if is_switch_overdue(present.leaf(), next_seen_at, context) {
        return Ok(());
    }
    if check_names(present.leaf(), context).is_ok() {
        check_names(next.leaf(), context)?;
    }

    let snapshot = context.snapshot;
    for (id, target) in snapshot.present_targets() {
        // A target that refuses the present chain has nothing to lose.
        if !target.trusts(present, context.now.wall) {
            continue;
        }
        let anchors_both =
            |ca: &Cert| present.is_anchored_by(ca) && next.is_anchored_by(ca) && target.holds(ca);
        let needs_no_wait = target.cas().any(anchors_both);
        let is_trusted = target.trusts(next, context.now.wall)
            && (needs_no_wait
                || has_settled(
                    target,
                    next,
                    SettleSkip::Never,
                    context.spec.settle,
                    &mut context.next_wake,
                ));
        if !is_trusted {
            return Err(Hold::Trust {
                target: id.clone(),
                leaf: next.leaf().clone(),
            });
        }
    }
    Ok(())
}

/// Whether `next` is valid now, and may replace `present`.
pub fn may_switch(
    present: &Chain,
    next: &Chain,
    secret_leaf: &SecretLeaf,
    context: &mut DeliveryContext<'_>,
) -> bool {
    check_validity(next.leaf(), context).is_ok()
        && check_switch(present, next, secret_leaf, context).is_ok()
}

/// "Waking needs trust": whether a Pod of which nothing is known could load `chain` without harm.
#[cfg(feature = "cli")]
pub fn is_safe_for_any_pod(chain: &Chain, context: &mut DeliveryContext<'_>) -> bool {
    let snapshot = context.snapshot;
    for (_, target) in snapshot.present_targets() {
        // An empty bundle refuses whatever the Pod serves now.
        if target.cas().next().is_none() {
            continue;
        }
        if !target.trusts(chain, context.now.wall) {
            return false;
        }
        // certkeel's own leaves follow the rule "Trust first". Those of another issuer may not,
        // even once they are adopted.
        let skip = SettleSkip::IfAlreadyThere;
        if snapshot.origin() != Origin::Issued
            && !has_settled(
                target,
                chain,
                skip,
                context.spec.settle,
                &mut context.next_wake,
            )
        {
            return false;
        }
    }
    true
}

/// Whether API servers have had time to learn of a CA for `chain` in this target.
pub fn has_settled(
    target: &Target,
    chain: &Chain,
    skip: SettleSkip,
    settle: Duration,
    next_wake: &mut NextWake,
) -> bool {
    if target.verifying().next().is_none() {
        return true;
    }
    let now = next_wake.now().wall;
    let settled_at: Option<Duration> = target
        .cas()
        .filter(|ca| verify(chain, None, slice::from_ref(*ca), now).may_work())
        .filter_map(|ca| target.since(ca))
        .map(|since| match since {
            Since::Found(_) if skip == SettleSkip::IfAlreadyThere => Duration::ZERO,
            since => since.settled_at(settle, Duration::ZERO),
        })
        .min();
    settled_at.is_some_and(|moment| next_wake.has_passed(moment))
}

/// Whether the present leaf is too close to its end to wait for trust any longer.
fn is_switch_overdue(
    present: &Cert,
    next_seen_at: Option<Duration>,
    context: &mut DeliveryContext<'_>,
) -> bool {
    // In a leaf's last sixth the leader leaves a blocked target behind, and a replica must follow.
    let last_sixth = present.last_sixth_starts_at(Author::Certkeel);
    let longest_wait = context.spec.settle + BLOCKED_TARGET_MARGIN;
    // The controller cannot take a wake back, so it follows only certkeel's own leaves.
    let may_follow =
        !context.spec.rules().probes_from_outside || context.snapshot.origin() == Origin::Issued;
    if may_follow
        && context.next_wake.has_reached(last_sixth)
        && let Some(seen_at) = next_seen_at
        && context.next_wake.has_passed(seen_at + longest_wait)
    {
        return true;
    }
    context.next_wake.has_reached(present.not_after)
}
