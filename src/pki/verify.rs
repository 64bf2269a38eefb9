//! Decides whether an API server would accept a certificate chain under a `caBundle`.
//!
//! API servers verify with Go's crypto/x509, so this follows Go's rules and not those of rustls.
//! `tests/cluster/chain_verdicts.rs` compares the results with those of a real API server.

use std::{collections::BTreeSet, fmt};

use super::{cert::Cert, chain::Chain, name::Name, signature::Signature};
use crate::clock::{Unix, rfc3339};

/// Go gives up its search after this many signature checks.
const MAX_SIGNATURE_CHECKS: u32 = 100;

/// What an API server would do with a chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verification {
    /// It would accept the chain.
    Accepted,
    /// Nothing was found wrong, but a signature uses an algorithm that certkeel cannot check.
    Undecided,
    /// It would reject the chain.
    Rejected(Rejection),
}

/// Why an API server would reject a chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// No signatures lead from the leaf to a certificate in the bundle.
    UnknownAuthority,
    /// The leaf is not valid for this host.
    LacksName(Name),
    /// This certificate, of the chain or of the bundle, has this defect.
    Defective(Cert, Defect),
}

/// What is wrong with one certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Defect {
    /// Go cannot parse it. The text completes the sentence "It has ...".
    Malformed(&'static str),
    /// It has a critical extension that Go does not handle.
    UnknownCriticalExtension,
    /// It has expired, or is not valid yet.
    OutOfDate,
    /// Its extended key usages leave out `serverAuth`.
    NotForServers,
    /// It signed another certificate, but may not.
    NotCa,
    /// It is signed with SHA-1 or MD5.
    WeakSignature,
    /// There are more intermediates below it than its path length constraint allows.
    PathTooLong,
    /// Its name constraints forbid this name of the leaf.
    ForbidsName(Name),
}

/// Verifies `chain` against the CAs in `bundle`, for a client that calls `host`. Without a `host`,
/// the result holds for every name that the leaf has.
pub fn verify(chain: &Chain, host: Option<&Name>, bundle: &[Cert], now: Unix) -> Verification {
    let leaf = chain.leaf();
    // Go parses every certificate that a server sends, also one that the path does not need.
    for cert in chain.certs() {
        if let Some(flaw) = cert.constraints.malformed {
            return Verification::defective(cert, Defect::Malformed(flaw));
        }
    }
    if let Some(defect) = defect_in_any_position(leaf, now) {
        return Verification::defective(leaf, defect);
    }
    if let Some(host) = host
        && !leaf.covers(host)
    {
        return Verification::Rejected(Rejection::LacksName(host.clone()));
    }
    if bundle.contains(leaf) {
        return Verification::Accepted;
    }
    let mut search = PathSearch {
        chain,
        bundle,
        now,
        signature_checks: 0,
    };
    search.extend(&[leaf])
}

/// Why an API server that trusts `ca` would reject every leaf with these `names` that `ca` signed.
/// Dates are not checked.
pub(super) fn defect_as_issuer(ca: &Cert, names: &BTreeSet<Name>) -> Option<Defect> {
    let intermediates_below = 0;
    defect_in_any_position(ca, ca.not_before)
        .or_else(|| defect_as_parent(ca, ParentKind::Root, names, intermediates_below))
}

impl Verification {
    /// The reason, if the chain is certain to be rejected.
    pub fn rejection(self) -> Option<Rejection> {
        match self {
            Self::Rejected(rejection) => Some(rejection),
            Self::Accepted | Self::Undecided => None,
        }
    }

    /// Whether no reason for a rejection is known.
    pub fn may_work(&self) -> bool {
        !matches!(self, Self::Rejected(_))
    }

    fn defective(cert: &Cert, defect: Defect) -> Self {
        Self::Rejected(Rejection::Defective(cert.clone(), defect))
    }

    /// Orders the results of different paths, with the best highest. Of two rejections, the one
    /// that names a certificate helps the user more.
    fn rank(&self) -> u8 {
        match self {
            Self::Rejected(Rejection::UnknownAuthority) => 0,
            Self::Rejected(_) => 1,
            Self::Undecided => 2,
            Self::Accepted => 3,
        }
    }
}

/// Where a candidate for the next certificate on a path comes from.
#[derive(Clone, Copy, PartialEq)]
enum ParentKind {
    /// From the bundle, so the path ends with it.
    Root,
    /// From the chain, so it needs a parent of its own.
    Intermediate,
}

/// A depth-first search for a path. A path starts at the leaf, and each certificate on it is
/// followed by its parent: the one that signed it.
struct PathSearch<'a> {
    chain: &'a Chain,
    bundle: &'a [Cert],
    now: Unix,
    /// How many candidate parents have counted towards [`MAX_SIGNATURE_CHECKS`].
    signature_checks: u32,
}

impl<'a> PathSearch<'a> {
    /// The best result of all the paths that begin with `path`.
    fn extend(&mut self, path: &[&'a Cert]) -> Verification {
        let mut best = Verification::Rejected(Rejection::UnknownAuthority);
        for (candidates, kind) in [
            (self.bundle, ParentKind::Root),
            (self.chain.intermediates(), ParentKind::Intermediate),
        ] {
            for parent in candidates {
                let is_on_path = path.iter().any(|cert| cert.has_same_identity_as(parent));
                if is_on_path {
                    continue;
                }
                let result = self.extend_with(path, parent, kind);
                if result == Verification::Accepted {
                    return result;
                }
                if result.rank() > best.rank() {
                    best = result;
                }
            }
        }
        best
    }

    /// The best result of all the paths that begin with `path` and then `parent`.
    fn extend_with(
        &mut self,
        path: &[&'a Cert],
        parent: &'a Cert,
        kind: ParentKind,
    ) -> Verification {
        let child = path[path.len() - 1];
        let signature = child.signature_by(parent);
        if signature == Signature::Invalid || self.signature_checks == MAX_SIGNATURE_CHECKS {
            return Verification::Rejected(Rejection::UnknownAuthority);
        }
        self.signature_checks += 1;
        if signature == Signature::Weak {
            return Verification::defective(child, Defect::WeakSignature);
        }

        let leaf_names = &self.chain.leaf().names;
        let intermediates_below = path.len() - 1;
        let defect = defect_in_any_position(parent, self.now)
            .or_else(|| defect_as_parent(parent, kind, leaf_names, intermediates_below));
        if let Some(defect) = defect {
            return Verification::defective(parent, defect);
        }

        let rest_of_path = match kind {
            ParentKind::Root => Verification::Accepted,
            ParentKind::Intermediate => self.extend(&[path, &[parent]].concat()),
        };
        if rest_of_path == Verification::Accepted && signature == Signature::Unchecked {
            return Verification::Undecided;
        }
        rest_of_path
    }
}

/// The checks that apply alike to a leaf, an intermediate and a root.
fn defect_in_any_position(cert: &Cert, now: Unix) -> Option<Defect> {
    if let Some(flaw) = cert.constraints.malformed {
        Some(Defect::Malformed(flaw))
    } else if cert.constraints.has_unknown_critical_extension {
        Some(Defect::UnknownCriticalExtension)
    } else if !cert.is_valid_at(now) {
        Some(Defect::OutOfDate)
    } else if cert.constraints.rules_out_servers {
        Some(Defect::NotForServers)
    } else {
        None
    }
}

/// The checks that apply only to a certificate that signed another.
fn defect_as_parent(
    ca: &Cert,
    kind: ParentKind,
    leaf_names: &BTreeSet<Name>,
    intermediates_below: usize,
) -> Option<Defect> {
    let is_version_1_root = ca.constraints.is_version_1 && kind == ParentKind::Root;
    let is_ca = ca.constraints.is_ca || is_version_1_root;
    if !is_ca || ca.constraints.rules_out_signing {
        return Some(Defect::NotCa);
    }
    if let Some(allowed) = ca.constraints.path_length
        && intermediates_below > allowed as usize
    {
        return Some(Defect::PathTooLong);
    }
    let forbidden = leaf_names.iter().find(|name| !ca.permits(name))?;
    Some(Defect::ForbidsName(forbidden.clone()))
}

impl fmt::Display for Rejection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cert, defect) = match self {
            Self::UnknownAuthority => return write!(out, "no CA in the bundle signed it"),
            Self::LacksName(name) => return write!(out, "it lacks the name {name}"),
            Self::Defective(cert, defect) => (cert, defect),
        };
        write!(out, "certificate {cert} ({}) ", cert.subject)?;
        match defect {
            Defect::Malformed(flaw) => write!(out, "has {flaw}"),
            Defect::UnknownCriticalExtension => {
                write!(out, "has a critical extension that API servers do not know")
            }
            Defect::OutOfDate => {
                write!(
                    out,
                    "is valid only from {} to {}",
                    rfc3339(cert.not_before),
                    rfc3339(cert.not_after)
                )
            }
            Defect::NotForServers => write!(out, "has an extended key usage without serverAuth"),
            Defect::NotCa => write!(
                out,
                "is not a CA: it needs CA:TRUE, and may not rule out keyCertSign"
            ),
            Defect::WeakSignature => write!(out, "is signed with SHA-1 or MD5"),
            Defect::PathTooLong => write!(out, "allows fewer intermediates below it"),
            Defect::ForbidsName(name) => write!(out, "has name constraints that forbid {name}"),
        }
    }
}
