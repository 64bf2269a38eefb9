//! The rule "Wait for a certificate": whether a replica may start with a pair.

use super::{context::DeliveryContext, hold::Hold, load, secret_leaf::SecretLeaf};
use crate::{
    model::known::Known,
    pki::{Cert, Pair},
    plan::rotation::{history::WriterHistory, trust::SettleSkip},
};

/// Checks the first pair that a replica would load. `history` tells which targets are blocked.
pub fn check_first_pair(
    pair: &Pair,
    secret_leaf: &SecretLeaf,
    history: &WriterHistory,
    context: &mut DeliveryContext<'_>,
) -> Result<(), Hold> {
    load::check_validity(pair.cert(), context)?;
    load::check_names(pair.cert(), context)?;

    let snapshot = context.snapshot;
    if !snapshot.serving.is_read() {
        return Err(why_no_pair(context));
    }
    let cas = snapshot.cas_of_secret(context.now.wall);
    if let Some(in_secret) = snapshot.pair() {
        // Only a CA that is still in the Secret is sure to stay in the bundles.
        if !cas.iter().any(|ca| pair.chain().is_anchored_by(ca)) {
            return Err(why_no_pair(context));
        }
        // A webhook that never reloads would keep the kubelet's older copy, and need a second
        // restart.
        if in_secret != pair
            && context.spec.restart_after.is_some()
            && load::may_switch(pair.chain(), in_secret.chain(), secret_leaf, context)
        {
            return Err(why_no_pair(context));
        }
    }
    check_targets(pair, &cas, history, context)
}

/// What a replica waits for while it has no pair to start with.
pub fn why_no_pair(context: &DeliveryContext<'_>) -> Hold {
    let secret = context.spec.secret.clone();
    if !context.snapshot.serving.is_read() {
        return Hold::FirstRead(format!("Secret {secret}"));
    }
    if let Some(directory) = &context.options.cert_dir
        && context.snapshot.pair().is_some()
    {
        let directory = directory.clone();
        return Hold::Kubelet { secret, directory };
    }
    Hold::EmptySecret(secret)
}

/// Checks that every target trusts the pair. A target that is blocked, or from which a rival
/// removes the Secret's CAs, may never do so, and is left out.
fn check_targets(
    pair: &Pair,
    secret_cas: &[Cert],
    history: &WriterHistory,
    context: &mut DeliveryContext<'_>,
) -> Result<(), Hold> {
    let snapshot = context.snapshot;
    for (id, slot) in &snapshot.targets {
        if history.blockage(id, slot).is_some() {
            continue;
        }
        let target = match &slot.known {
            Known::Unread => return Err(Hold::FirstRead(id.to_string())),
            Known::Absent => continue,
            Known::Present(target) => target,
        };
        let has_rival = secret_cas
            .iter()
            .any(|ca| target.contested_until(ca).is_some());
        if has_rival {
            continue;
        }
        let skip = SettleSkip::IfAlreadyThere;
        if !load::has_settled(
            target,
            pair.chain(),
            skip,
            context.spec.settle,
            &mut context.next_wake,
        ) {
            return Err(Hold::Trust {
                target: id.clone(),
                leaf: pair.cert().clone(),
            });
        }
    }
    Ok(())
}
