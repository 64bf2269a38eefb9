//! Why the Secret's leaf must be replaced. Each check returns the reason for the log.

use super::{coverage::is_permitted, planner::Planner};
use crate::{
    model::snapshot::Origin,
    pki::{Cert, KeyEncoding, Pair, verify},
    settings::LeafRule,
};

impl Planner<'_> {
    /// Why `issuer` should sign a new leaf. `None` stands for a CA that is still to be created.
    pub(super) fn why_renew(&mut self, issuer: Option<&Pair>) -> Option<String> {
        match self.rules.leaf {
            LeafRule::CoversNames => self.why_renew_for_names(issuer),
            LeafRule::MatchesProfile(_) => self.why_renew_for_profile(),
        }
    }

    /// Why a leaf that must match a profile should be replaced.
    pub(super) fn why_renew_for_profile(&mut self) -> Option<String> {
        let leaf = self.snapshot.leaf()?;
        if let Some(reason) = self.why_renew_early_for_profile() {
            return Some(reason);
        }
        let due_at = self.snapshot.renewal_due_at(leaf);
        if self.next_wake.has_reached(due_at) {
            return Some(format!("leaf {leaf} has reached its renewalTime"));
        }
        None
    }

    /// Why a leaf that must match a profile cannot wait for its `renewalTime`.
    pub(super) fn why_renew_early_for_profile(&self) -> Option<String> {
        let leaf = self.snapshot.leaf()?;
        if let Some(reason) = self.why_renew_at_once(leaf) {
            return Some(reason);
        }
        let field = self.snapshot.serving.get()?.unmet_field?;
        Some(format!(
            "leaf {leaf} does not match the Certificate's {field}"
        ))
    }

    /// Why no bundle could make a foreign leaf work for this webhook.
    pub(super) fn why_unusable(&self) -> Option<String> {
        let pair = self.snapshot.pair()?;
        let leaf = pair.cert();
        if let Some(missing) = self.spec.unmet_by(leaf) {
            return Some(format!("leaf {leaf} lacks {missing}"));
        }
        let cas = self.snapshot.cas_of_secret(self.now.wall);
        let rejection = verify(pair.chain(), None, &cas, self.now.wall).rejection()?;
        Some(format!("API servers refuse leaf {leaf}: {rejection}"))
    }

    fn why_renew_for_names(&mut self, issuer: Option<&Pair>) -> Option<String> {
        let pair = self.snapshot.pair()?;
        let leaf = pair.cert();
        if let Some(reason) = self.why_renew_at_once(leaf) {
            return Some(reason);
        }
        if let Some(missing) = self.spec.unmet_by(leaf) {
            return Some(format!("leaf {leaf} lacks {missing}"));
        }
        if self.snapshot.origin() == Origin::Issued
            && let Some(reason) = self.why_renew_own_leaf(pair, issuer)
        {
            return Some(reason);
        }
        let due_at = self.snapshot.renewal_due_at(leaf);
        let is_due = self.next_wake.has_reached(due_at);
        let would_last_longer =
            issuer.is_none_or(|issuer| issuer.cert().not_after > leaf.not_after);
        if is_due && would_last_longer {
            return Some(format!("leaf {leaf} has passed two thirds of its lifetime"));
        }
        None
    }

    /// The reasons that apply to every kind of leaf.
    fn why_renew_at_once(&self, leaf: &Cert) -> Option<String> {
        if self.snapshot.serving.get()?.renewal_requested {
            return Some("a renewal was requested".into());
        }
        if self.now.wall < leaf.not_before {
            return Some(format!("leaf {leaf} is not valid yet"));
        }
        None
    }

    /// The reasons that apply only to a leaf that certkeel issued.
    fn why_renew_own_leaf(&self, pair: &Pair, issuer: Option<&Pair>) -> Option<String> {
        let leaf = pair.cert();
        // An adopted leaf is spared this check. Other tools leave out the short forms of the
        // Service's name, which no API server asks for.
        if let Some(issuer) = issuer {
            for name in self.spec.names().iter() {
                if !leaf.covers(name) && is_permitted(name, issuer) {
                    return Some(format!("leaf {leaf} lacks the name {name}"));
                }
            }
        }
        // A program that needs PKCS#1 cannot start without it. No program needs PKCS#8, and to
        // enforce that too would make two revisions replace each other's key for ever.
        let needs_pkcs1 = self.spec.key_encoding == KeyEncoding::Pkcs1;
        if needs_pkcs1 && pair.key().encoding() != KeyEncoding::Pkcs1 {
            return Some(format!("the key of leaf {leaf} is not in PKCS#1"));
        }
        None
    }
}
