//! The CA of `--ca-secret`.

use super::Planner;
use crate::{
    clock::rfc3339,
    model::problem::{Cause, Problem},
    pki::{Author, Pair},
};

impl<'a> Planner<'a> {
    /// The user's CA, if it can sign now.
    pub(super) fn user_ca(&self) -> Option<&'a Pair> {
        self.snapshot
            .user_ca
            .get()?
            .as_ref()
            .ok()
            .filter(|ca| ca.cert().is_valid_at(self.now.wall))
    }

    pub(super) fn note_unusable_user_ca(&mut self) {
        if !self.rules.reports_unusable_user_ca {
            return;
        }
        let Some(name) = self.spec.signer.user_ca_secret() else {
            return;
        };
        let why = match self.snapshot.user_ca.get() {
            None => "it does not exist".into(),
            Some(Err(flaw)) => flaw.to_string(),
            Some(Ok(ca)) if self.next_wake.has_reached(ca.cert().not_after) => {
                format!("its CA expired at {}", rfc3339(ca.cert().not_after))
            }
            Some(Ok(ca)) if !self.next_wake.has_reached(ca.cert().not_before) => {
                format!(
                    "its CA is not valid before {}",
                    rfc3339(ca.cert().not_before)
                )
            }
            Some(Ok(ca)) => {
                if self
                    .next_wake
                    .has_reached(ca.cert().last_sixth_starts_at(Author::Other))
                {
                    let end = rfc3339(ca.cert().not_after);
                    let message = format!("the CA in Secret {name} ends at {end}: replace it");
                    self.problems.push(Problem::new(
                        Cause::ForeignCertificateExpiring,
                        ca.cert(),
                        message,
                    ));
                }
                return;
            }
        };
        let message = format!(
            "Secret {name} of --ca-secret is refused: {why}. Put a valid CA in tls.crt and tls.key"
        );
        self.problems
            .push(Problem::new(Cause::InvalidCaSecret, name, message));
    }
}
