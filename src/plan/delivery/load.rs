//! Which pair a replica takes into use, and when.

use std::time::Duration;

use super::{
    hold::Hold,
    replica::{DeliveryContext, Replica},
};
use crate::{
    model::{
        entry::{Destination, Since},
        snapshot::{Known, Origin},
        target::Target,
    },
    pki::{Author, Cert, Chain, Name, Pair, verify},
    plan::rotation::trust::SettleSkip,
};

/// How much longer than the leader a replica waits for a blocked target.
const MARGIN: Duration = Duration::from_secs(2);

impl Replica {
    /// The pair to load now, if there is a new one.
    pub(super) fn next_pair(
        &self,
        situation: &mut DeliveryContext<'_>,
    ) -> Result<Option<Pair>, Hold> {
        let in_secret = situation.snapshot.pair();
        let is_mounted = situation.options.is_mounted();
        let delivered = if is_mounted {
            self.files.as_ref()
        } else {
            in_secret
        };
        let Some(present) = &self.loaded else {
            let pair = delivered.ok_or_else(|| situation.why_nothing())?;
            self.may_start_with(pair, situation)?;
            return Ok(Some(pair.clone()));
        };
        let Some(pair) = delivered.filter(|pair| *pair != present) else {
            return Ok(None);
        };
        situation.in_date(pair.cert())?;
        if is_mounted && !self.ends_tls {
            // The webhook reads the volume itself, so there is nothing left to decide.
            return Ok(Some(pair.clone()));
        }
        // A kubelet can fall back to an old copy, whose CA we may have already let go.
        if pair.cert().not_before < present.cert().not_before && in_secret != Some(pair) {
            return Ok(None);
        }
        self.may_move(present, pair, situation)?;
        Ok(Some(pair.clone()))
    }

    pub(super) fn may_move(
        &self,
        present: &Pair,
        next: &Pair,
        situation: &mut DeliveryContext<'_>,
    ) -> Result<(), Hold> {
        situation.may_move(present.chain(), next.chain(), self.offered_at(next.cert()))
    }

    fn may_start_with(&self, pair: &Pair, situation: &mut DeliveryContext<'_>) -> Result<(), Hold> {
        situation.in_date(pair.cert())?;
        situation.has_our_names(pair.cert())?;
        let snapshot = situation.snapshot;
        // The leader drops no CA that is still in the Secret.
        let cas = snapshot.cas_of_secret(situation.now.wall);
        let is_vouched_for = cas.iter().any(|ca| pair.chain().is_anchored_by(ca));
        if !snapshot.serving.is_read() || snapshot.pair().is_some() && !is_vouched_for {
            return Err(situation.why_nothing());
        }
        // A webhook that never reloads would keep the kubelet's older copy, and need a second restart.
        if let Some(newer) = snapshot
            .pair()
            .filter(|newer| *newer != pair && situation.spec.restart_after.is_some())
            && situation.in_date(newer.cert()).is_ok()
            && self.may_move(pair, newer, situation).is_ok()
        {
            return Err(situation.why_nothing());
        }
        for (id, slot) in &snapshot.targets {
            let target = match &slot.known {
                _ if self.trust.writer.history.blockage(id, slot).is_some() => continue,
                Known::Unread => return Err(Hold::FirstRead(id.to_string())),
                Known::Absent => continue,
                Known::Present(target) => target,
            };
            let contested = cas.iter().any(|ca| target.contested_until(ca).is_some());
            if !contested
                && !situation.has_settled(target, pair.chain(), SettleSkip::IfAlreadyThere)
            {
                return Err(Hold::Trust {
                    target: id.clone(),
                    leaf: pair.cert().clone(),
                });
            }
        }
        Ok(())
    }
}

impl DeliveryContext<'_> {
    /// Rule 3: a chain that works is not given up for one that does not work yet. `next` was first seen at `offered`.
    pub(super) fn may_move(
        &mut self,
        present: &Chain,
        next: &Chain,
        offered: Option<Duration>,
    ) -> Result<(), Hold> {
        // The leader goes past a blocked target when the leaf is about to end, and so must we.
        let patience = self.spec.settle + MARGIN;
        let overdue = self
            .next_wake
            .has_reached(present.leaf().last_sixth_starts_at(Author::Certkeel))
            && offered.is_some_and(|seen| self.next_wake.has_passed(seen + patience));
        if overdue || self.next_wake.has_reached(present.leaf().not_after) {
            return Ok(());
        }
        if self.has_our_names(present.leaf()).is_ok() {
            self.has_our_names(next.leaf())?;
        }
        for (id, target) in self.snapshot.present_targets() {
            if !target.trusts(present, self.now.wall) {
                continue;
            }
            let signs_both = |ca: &Cert| {
                present.is_anchored_by(ca) && next.is_anchored_by(ca) && target.holds(ca)
            };
            if !target.cas().any(signs_both) && !self.has_settled(target, next, SettleSkip::Never) {
                return Err(Hold::Trust {
                    target: id.clone(),
                    leaf: next.leaf().clone(),
                });
            }
        }
        Ok(())
    }

    pub(super) fn in_date(&mut self, leaf: &Cert) -> Result<(), Hold> {
        if self.next_wake.has_reached(leaf.not_after) {
            return Err(Hold::Expired(leaf.clone()));
        }
        if !self.next_wake.has_reached(leaf.not_before) {
            return Err(Hold::NotYetValid(leaf.clone()));
        }
        Ok(())
    }

    fn has_our_names(&self, leaf: &Cert) -> Result<(), Hold> {
        let mut needed = self.spec.needed_names();
        // Another issuer need not name a Service that no entry calls.
        let mut entries = self
            .snapshot
            .present_targets()
            .flat_map(|(_, target)| &target.entries);
        if needed.len() > 1
            && !entries.any(|entry| matches!(entry.destination, Destination::Service { .. }))
        {
            needed.remove(&Name::Dns(self.spec.host()));
        }
        match needed.iter().find(|name| !leaf.covers(name)) {
            Some(name) => Err(Hold::Unmet(leaf.clone(), format!("the name {name}"))),
            None => Ok(()),
        }
    }

    /// For a Pod of which nothing is known: whether it could load `chain` without harm.
    pub(super) fn is_settled_everywhere(&mut self, chain: &Chain) -> bool {
        let is_ours = self.snapshot.origin() != Origin::Foreign;
        is_ours
            || self
                .snapshot
                .present_targets()
                .all(|(_, target)| self.has_settled(target, chain, SettleSkip::IfAlreadyThere))
    }

    /// Whether API servers have had time to learn of a CA for `chain` in this target.
    fn has_settled(&mut self, target: &Target, chain: &Chain, proven: SettleSkip) -> bool {
        let anchors = target
            .cas()
            .filter(|ca| verify(chain, None, std::slice::from_ref(ca), self.now.wall).may_work());
        let moments = anchors
            .filter_map(|ca| target.since(ca))
            .map(|since| match since {
                Since::Found(_) if proven == SettleSkip::IfAlreadyThere => Duration::ZERO,
                since => since.settled_at(self.spec.settle, Duration::ZERO),
            });
        target.verifying().next().is_none()
            || moments
                .min()
                .is_some_and(|moment| self.next_wake.has_passed(moment))
    }

    fn why_nothing(&self) -> Hold {
        let secret = self.spec.secret.clone();
        match &self.options.cert_dir {
            _ if !self.snapshot.serving.is_read() => Hold::FirstRead(format!("Secret {secret}")),
            Some(directory) if self.snapshot.pair().is_some() => Hold::Kubelet {
                secret,
                directory: directory.clone(),
            },
            _ => Hold::EmptySecret(secret),
        }
    }
}
