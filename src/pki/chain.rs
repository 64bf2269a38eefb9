//! A certificate chain, as a `tls.crt` holds it or a server presents it.
//!
//! The methods here only follow signatures. Whether an API server would accept a chain also
//! depends on dates, names and constraints, which [`verify`](super::verify()) checks.

use super::{cert::Cert, error::PkiError, signature::Signature};

/// A path of signatures is followed through at most this many certificates, so that certificates
/// that signed each other cannot cause an endless loop.
const MAX_PATH_LENGTH: usize = 8;

/// A leaf, and then the certificates that are sent along with it. It is never empty.
///
/// In the chain of a CA, the "leaf" is that CA's own certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain(Vec<Cert>);

impl Chain {
    /// Fails if `certs` is empty.
    pub fn new(certs: Vec<Cert>) -> Result<Self, PkiError> {
        if certs.is_empty() {
            return Err(PkiError::NoCertificate);
        }
        Ok(Self(certs))
    }

    /// A chain of one certificate.
    pub fn of(cert: Cert) -> Self {
        Self(vec![cert])
    }

    /// The first certificate.
    pub fn leaf(&self) -> &Cert {
        &self.0[0]
    }

    /// All certificates, starting with the leaf.
    pub fn certs(&self) -> &[Cert] {
        &self.0
    }

    /// The certificates after the leaf.
    pub(super) fn intermediates(&self) -> &[Cert] {
        &self.0[1..]
    }

    /// The certificates that are not self-signed. For the chain of a CA, these are what a server
    /// must send along with a leaf that the CA signed.
    pub fn without_root(&self) -> impl Iterator<Item = &Cert> {
        self.0.iter().filter(|cert| !cert.is_signed_by(cert))
    }

    /// Whether `ca` is the leaf, or signatures lead from the leaf to `ca`.
    pub fn is_anchored_by(&self, ca: &Cert) -> bool {
        self.path().any(|cert| cert == ca || cert.is_signed_by(ca))
    }

    /// Whether a certificate names `ca` as its issuer, with a signature whose algorithm certkeel
    /// cannot check.
    pub fn has_unchecked_link_to(&self, ca: &Cert) -> bool {
        self.0
            .iter()
            .any(|cert| cert.signature_by(ca) == Signature::Unchecked)
    }

    /// The last certificate of the chain that signatures lead to from the leaf. That is the root,
    /// if the chain includes it.
    pub fn top(&self) -> &Cert {
        self.path().last().unwrap_or(self.leaf())
    }

    /// The same chain, followed by those of `others` that lead on from its top towards a root.
    pub fn completed_from(&self, others: &[Cert]) -> Self {
        let pool = Self([self.certs(), others].concat());
        let mut certs = self.0.clone();
        for cert in pool.path() {
            if !certs.contains(cert) {
                certs.push(cert.clone());
            }
            // A root that was renewed with its key would seem to have signed its predecessor.
            if cert.is_signed_by(cert) {
                break;
            }
        }
        Self(certs)
    }

    /// The leaf, the certificate in the chain that signed it, the one that signed that, and so on.
    fn path(&self) -> impl Iterator<Item = &Cert> {
        std::iter::successors(Some(self.leaf()), |cert| self.issuer_of(cert)).take(MAX_PATH_LENGTH)
    }

    fn issuer_of(&self, cert: &Cert) -> Option<&Cert> {
        self.intermediates()
            .iter()
            .find(|ca| *ca != cert && cert.is_signed_by(ca))
    }
}
