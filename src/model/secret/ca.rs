//! Reads CAs from a Secret: certkeel's own CA Secret, a user's CA, or the CA of an Issuer.

use super::{
    annotations::{ENDS, FORCED, FORCED_OUT, LEAF, LINGER, REVOKED, ROTATE},
    ends,
    parsed::Secret,
};
use crate::{
    clock::parse_rfc3339,
    model::{
        forced_out::ForcedOut,
        meta::FORMAT_KEY,
        snapshot::{Ca, CaList, CaRequest, CaSecret, Linger, Unwritable},
    },
    pki::{self, Cert, Fingerprint, Pair, PkiError, Shape},
    settings::WebhookSpec,
};

impl Secret {
    /// Interprets it as certkeel's CA Secret.
    pub fn as_ca_secret(&self) -> CaSecret {
        let list = CaList {
            next: self.cas_in_role("next").into_iter().next(),
            current: self.cas_in_role("current").into_iter().next(),
            old: self.cas_in_role("old"),
            forced: self.has_annotation(FORCED),
            linger: self.linger(),
            revoked: self.revoked(),
            ..CaList::default()
        };
        let mut meta = self.secret_meta();
        let holds_a_ca = list.all().next().is_some();
        // A serving Secret has the format annotation too.
        let is_ca_secret = self.has_annotation(FORMAT_KEY) && !self.has_annotation(LEAF);
        if self.holds_data() && !holds_a_ca && !is_ca_secret {
            meta.unwritable = Some(Unwritable::Unrelated);
        }
        CaSecret {
            meta,
            list,
            request: self.ca_request(),
        }
    }

    /// Interprets it as the CA Secret of a Certificate, whose old CAs each have an end.
    pub fn as_certificates_ca_secret(&self) -> CaSecret {
        let mut secret = self.as_ca_secret();
        ends::decode_into(&mut secret.list, self.metadata.annotation(ENDS));
        secret
    }

    /// Interprets it as the Secret of `--ca-secret`: its CA, if that may sign the webhook's names.
    pub fn user_ca(&self, spec: &WebhookSpec) -> Result<Pair, PkiError> {
        let ca = self.tls_pair()?;
        pki::check_issuer(&ca, &spec.needed_names())?;
        Ok(ca)
    }

    /// Interprets it as an Issuer's Secret: its CA, if that may sign a certificate of this shape.
    /// The chain includes the intermediates that are only in `ca.crt`.
    pub fn ca_for(&self, shape: &Shape) -> Result<Pair, PkiError> {
        let ca = self.with_intermediates()?;
        // certkeel replaces a root that it issues by itself, and that root signs until then.
        let is_kept_by_user = !self.records_as_ours(ca.cert());
        if is_kept_by_user
            && self
                .forced_out()
                .keys
                .contains(&ca.cert().key_fingerprint())
        {
            return Err(PkiError::ForcedOut);
        }
        pki::check_issuer_for(&ca, shape)?;
        Ok(ca)
    }

    /// What a leaf under this Issuer's CA gets in its `ca.crt`: the Issuer's own `ca.crt`, and the
    /// top of its chain if no CA in that list anchors the chain.
    ///
    /// The intermediates go into `tls.crt` instead. But one that the leaf's `ca.crt` has `already`
    /// stays there, since release `3704765` issued leaves without it.
    pub fn announced(&self, already: &[Cert]) -> Vec<Cert> {
        let Ok(ca) = self.with_intermediates() else {
            return Vec::new();
        };
        let chain = ca.chain();
        let mut roots = self.ca_crt().to_vec();
        if !roots.iter().any(|root| chain.is_anchored_by(root)) {
            roots.push(chain.top().clone());
        }
        let top = chain.top();
        let is_below_top = |cert: &Cert| cert != top && chain.without_root().any(|own| own == cert);
        if roots.contains(top) {
            roots.retain(|cert| !is_below_top(cert) || already.contains(cert));
        }
        roots
    }

    /// The pair, with its chain completed from `ca.crt`.
    fn with_intermediates(&self) -> Result<Pair, PkiError> {
        let pair = self.tls_pair()?;
        Pair::new(
            pair.chain().completed_from(self.ca_crt()),
            pair.key().clone(),
        )
    }

    /// The CAs that were forced out in favour of the CA whose key it holds.
    pub fn forced_out(&self) -> ForcedOut {
        ForcedOut::parse(self.metadata.annotation(FORCED_OUT))
    }

    /// The CAs under `ROLE.crt`, each with its private key if that is under `ROLE.key`.
    fn cas_in_role(&self, role: &str) -> Vec<Ca> {
        let key_value = self.values.get(&format!("{role}.key"));
        let keys = key_value
            .and_then(|value| value.keys.as_deref().ok())
            .unwrap_or_default();
        let with_key = |cert: &Cert| Ca {
            key: keys.iter().find(|key| key.matches(cert)).cloned(),
            ..Ca::keyless(cert)
        };
        let certs = self.certs(&format!("{role}.crt"));
        certs.iter().map(with_key).collect()
    }

    fn linger(&self) -> Linger {
        let Some(text) = self.metadata.annotation(LINGER) else {
            return Linger::No;
        };
        parse_rfc3339(text).map_or(Linger::AfterReports, Linger::Until)
    }

    fn revoked(&self) -> Vec<Fingerprint> {
        let list = self.metadata.annotation(REVOKED).unwrap_or_default();
        list.split(',')
            .filter_map(|hex| Fingerprint::try_from(hex.to_owned()).ok())
            .collect()
    }

    fn ca_request(&self) -> Option<CaRequest> {
        let request = self.metadata.annotation(ROTATE)?;
        if request.starts_with("ca-force") {
            Some(CaRequest::Forced)
        } else {
            Some(CaRequest::Staged)
        }
    }
}
