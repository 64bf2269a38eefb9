//! The one verdict on a chain: would an API server accept it? `tests/cluster/verdict.rs` asks a real one.

use std::{collections::BTreeSet, fmt};

use super::{Cert, Chain, Name, signature::Signature};
use crate::clock::{Unix, rfc3339};

/// Go gives up after as many signature checks.
const MOST_CANDIDATES: u32 = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Works,
    /// Nothing is wrong, but a signature uses an algorithm that certkeel lacks.
    CannotTell,
    Fails(Rejection),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    UnknownAuthority,
    LacksName(Name),
    /// This certificate of the chain or the bundle is at fault.
    Because(Cert, Defect),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Defect {
    Malformed(&'static str),
    UnknownCriticalExtension,
    OutOfDate,
    NotForServers,
    NotCa,
    WeakSignature,
    PathTooLong,
    ForbidsName(Name),
}

/// Whether `chain` works under `bundle`. Without a `host`, that is for each name that its leaf has.
pub fn verify(chain: &Chain, host: Option<&Name>, bundle: &[Cert], now: Unix) -> Verdict {
    let leaf = chain.leaf();
    for cert in chain.certs() {
        if let Some(flaw) = cert.limits.malformed {
            return Verdict::Fails(Rejection::Because(cert.clone(), Defect::Malformed(flaw)));
        }
    }
    if let Some(defect) = defect_in_any_role(leaf, now) {
        return Verdict::Fails(Rejection::Because(leaf.clone(), defect));
    }
    if let Some(host) = host.filter(|host| !leaf.covers(host)) {
        return Verdict::Fails(Rejection::LacksName(host.clone()));
    }
    if bundle.contains(leaf) {
        return Verdict::Works;
    }
    Search {
        chain,
        bundle,
        now,
        candidates: 0,
    }
    .upwards(&[leaf])
}

/// Why no leaf with these names would work under `ca`.
pub fn defect_as_issuer(ca: &Cert, names: &BTreeSet<Name>) -> Option<Defect> {
    defect_in_any_role(ca, ca.not_before).or_else(|| defect_as_parent(ca, names, 0, Role::Root))
}

impl Verdict {
    pub fn rejection(self) -> Option<Rejection> {
        match self {
            Self::Fails(rejection) => Some(rejection),
            Self::Works | Self::CannotTell => None,
        }
    }

    pub fn may_work(&self) -> bool {
        !matches!(self, Self::Fails(_))
    }

    /// The better of two paths. Of two failures, one that names a culprit says more.
    fn or(self, other: Self) -> Self {
        let rank = |verdict: &Self| match verdict {
            Self::Works => 3,
            Self::CannotTell => 2,
            Self::Fails(Rejection::UnknownAuthority) => 0,
            Self::Fails(_) => 1,
        };
        if rank(&other) > rank(&self) {
            other
        } else {
            self
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Root,
    Intermediate,
}

struct Search<'a> {
    chain: &'a Chain,
    bundle: &'a [Cert],
    now: Unix,
    candidates: u32,
}

impl<'a> Search<'a> {
    /// The best verdict on any path that begins with `path`, which starts at the leaf.
    fn upwards(&mut self, path: &[&'a Cert]) -> Verdict {
        let roots = self.bundle.iter().map(|root| (root, Role::Root));
        let intermediates = self.chain.certs()[1..]
            .iter()
            .map(|cert| (cert, Role::Intermediate));
        let mut best = Verdict::Fails(Rejection::UnknownAuthority);
        for (parent, role) in roots.chain(intermediates) {
            if best != Verdict::Works && !path.iter().any(|below| below.is_twin_of(parent)) {
                best = best.or(self.through(path, parent, role));
            }
        }
        best
    }

    fn through(&mut self, path: &[&'a Cert], parent: &'a Cert, role: Role) -> Verdict {
        let child = path[path.len() - 1];
        let signature = child.signature_by(parent);
        if signature == Signature::Invalid || self.candidates == MOST_CANDIDATES {
            return Verdict::Fails(Rejection::UnknownAuthority);
        }
        self.candidates += 1;
        if signature == Signature::Weak {
            return Verdict::Fails(Rejection::Because(child.clone(), Defect::WeakSignature));
        }
        let defect = defect_in_any_role(parent, self.now)
            .or_else(|| defect_as_parent(parent, &self.chain.leaf().names, path.len() - 1, role));
        if let Some(defect) = defect {
            return Verdict::Fails(Rejection::Because(parent.clone(), defect));
        }
        let above = if role == Role::Root {
            Verdict::Works
        } else {
            self.upwards(&[path, &[parent]].concat())
        };
        if above == Verdict::Works && signature == Signature::Unchecked {
            Verdict::CannotTell
        } else {
            above
        }
    }
}

fn defect_in_any_role(cert: &Cert, now: Unix) -> Option<Defect> {
    if let Some(flaw) = cert.limits.malformed {
        Some(Defect::Malformed(flaw))
    } else if cert.limits.has_unknown_critical_extension {
        Some(Defect::UnknownCriticalExtension)
    } else if !cert.valid_at(now) {
        Some(Defect::OutOfDate)
    } else if cert.limits.rules_out_servers {
        Some(Defect::NotForServers)
    } else {
        None
    }
}

fn defect_as_parent(
    ca: &Cert,
    names: &BTreeSet<Name>,
    intermediates_below: usize,
    role: Role,
) -> Option<Defect> {
    let limits = &ca.limits;
    let is_ca = limits.is_ca || limits.is_version_1 && role == Role::Root;
    if !is_ca || limits.rules_out_signing {
        return Some(Defect::NotCa);
    }
    if limits
        .path_length
        .is_some_and(|most| intermediates_below > most as usize)
    {
        return Some(Defect::PathTooLong);
    }
    names
        .iter()
        .find(|name| !limits.permits(name))
        .cloned()
        .map(Defect::ForbidsName)
}

impl fmt::Display for Rejection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cert, defect) = match self {
            Self::UnknownAuthority => return write!(out, "no CA in the bundle signed it"),
            Self::LacksName(name) => return write!(out, "it lacks the name {name}"),
            Self::Because(cert, defect) => (cert, defect),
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
