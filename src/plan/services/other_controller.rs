//! Decides whether a Service is left to another controller that has served it first.
//!
//! The claim is the `controller` in the Service's published settings. Whoever edits the Service can
//! forge that, so it affects no other Service, and it lapses before the leaf could expire.

use super::{assign::Assignment, labelled::LabelledService};
use crate::{
    clock::NextWake,
    model::{
        known::Known,
        lease::ObservedLease,
        problem::{Cause, Problem},
        service::Service,
    },
    settings::{WebhookSpec, flags},
};

/// The other controller gets this many seconds to renew a leaf that has become due.
const SECONDS_TO_RENEW: i64 = 3;

/// The namespace of the controller that claims the Service, unless that is `own_namespace`.
pub fn other_controller_namespace(service: &Service, own_namespace: &str) -> Option<String> {
    let published = service.published_flags()?;
    let namespace = published.text(flags::CONTROLLER.name)?;
    (namespace != own_namespace).then(|| namespace.to_owned())
}

/// The assignment that takes the place of `assignment` while the claim of the controller in
/// namespace `other_namespace` holds. `lease` is that controller's, and is unread outside `--namespaces`.
pub fn yield_to(
    other_namespace: &str,
    lease: &Known<ObservedLease>,
    labelled: &LabelledService,
    assignment: &Assignment,
    next_wake: &mut NextWake,
) -> Option<Assignment> {
    let service = &labelled.service.metadata;
    let has_lapsed = match lease {
        Known::Present(lease) => !serves(lease, &service.namespace, next_wake),
        Known::Absent => true,
        Known::Unread => false,
    };
    let can_wait = match assignment {
        Assignment::Serve(spec, _) => !is_leaf_overdue(labelled, spec, next_wake),
        Assignment::Wait(_) => true,
        _ => false,
    };
    if has_lapsed || !can_wait {
        return None;
    }
    let message = format!(
        "the controller in namespace {other_namespace} serves Service {}, so this one leaves it alone. \
         Give each namespace to one controller. If that one is gone, remove the Service's \
         annotation certkeel.io/settings",
        service.name
    );
    Some(Assignment::LeaveToOther(Problem::new(
        Cause::OtherController,
        other_namespace,
        message,
    )))
}

fn serves(ObservedLease(lease): &ObservedLease, namespace: &str, next_wake: &mut NextWake) -> bool {
    let published = lease.flags().unwrap_or_default();
    let served = flags::NAMESPACES.read(&published).unwrap_or_default();
    let is_served = served.is_empty() || served.iter().any(|served| served == namespace);
    is_served && lease.is_renewed(next_wake)
}

/// A leaf that is missing counts as overdue.
fn is_leaf_overdue(
    labelled: &LabelledService,
    spec: &WebhookSpec,
    next_wake: &mut NextWake,
) -> bool {
    let Some(secret) = labelled.secret(&spec.secret) else {
        return matches!(labelled.secrets.get(&spec.secret), Some(Known::Absent));
    };
    if secret.holds_data() && !secret.consents_to(labelled.name()) {
        // No controller may use it, so there is nothing to be late with.
        return false;
    }
    let serving = secret.as_serving_secret(&spec.keys);
    serving.pair.is_none_or(|pair| {
        let due = pair.cert().renewal_due_at(serving.origin.author());
        next_wake.has_reached(due + SECONDS_TO_RENEW)
    })
}
