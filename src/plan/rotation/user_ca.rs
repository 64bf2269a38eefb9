//! The user's CA, from `--ca-secret` or a `ca` Issuer: whether it can sign, and what to report.

use super::planner::Planner;
use crate::{
    clock::rfc3339,
    model::problem::Cause,
    pki::{Author, Cert, Pair, PkiError},
};

impl<'a> Planner<'a> {
    /// The user's CA, if it can sign now.
    pub(super) fn user_ca(&self) -> Option<&'a Pair> {
        let ca = self.snapshot.user_ca.get()?.as_ref().ok()?;
        let can_sign = ca.cert().is_valid_at(self.now.wall) && !self.is_revoked(ca.cert());
        can_sign.then_some(ca)
    }

    /// Reports a user's CA that cannot sign, or that expires soon.
    pub(super) fn note_user_ca_problems(&mut self) {
        // Only this task's own list may still know that the CA was forced out.
        let stored = self.snapshot.user_ca.get().and_then(|ca| ca.as_ref().ok());
        let is_revoked = stored.is_some_and(|ca| self.is_revoked(ca.cert()));
        if !self.rules.reports_unusable_user_ca && !is_revoked {
            return;
        }
        let Some(secret) = self.user_ca_secret() else {
            return;
        };
        match self.check_user_ca() {
            Ok(ca) => self.note_expiring_user_ca(secret, ca),
            Err(why) => {
                let message = format!(
                    "the CA in Secret {secret} cannot sign: {why}. Put a valid CA in its tls.crt \
                     and tls.key"
                );
                self.note(Cause::InvalidCaSecret, secret, message);
            }
        }
    }

    /// The certificate of the user's CA, or why that CA cannot sign.
    fn check_user_ca(&mut self) -> Result<&'a Cert, String> {
        let ca = match self.snapshot.user_ca.get() {
            None => return Err("it does not exist".into()),
            Some(Err(error)) => return Err(error.to_string()),
            Some(Ok(pair)) => pair.cert(),
        };
        if self.is_revoked(ca) {
            return Err(PkiError::ForcedOut.to_string());
        }
        if self.next_wake.has_reached(ca.not_after) {
            return Err(format!("its CA expired at {}", rfc3339(ca.not_after)));
        }
        if !self.next_wake.has_reached(ca.not_before) {
            let start = rfc3339(ca.not_before);
            return Err(format!("its CA is not valid before {start}"));
        }
        Ok(ca)
    }

    fn note_expiring_user_ca(&mut self, secret: &str, ca: &Cert) {
        let warn_at = ca.last_sixth_starts_at(Author::Other);
        if self.next_wake.has_reached(warn_at) {
            let end = rfc3339(ca.not_after);
            let message = format!("the CA in Secret {secret} ends at {end}: replace it");
            self.note(Cause::ForeignCertificateExpiring, ca, message);
        }
    }
}
