//! The steps Connection, Certificate and Trust, for one call of one entry.
//!
//! Where observations disagree, the failure wins.

use super::{
    codes::Code,
    evidence::{CalledEntry, Observation},
    finding::{Check, Finding},
    route::RoutedCall,
};
use crate::{
    clock::Unix,
    model::{call::Call, counted_pod::Outage},
    pki::{Chain, Defect, Rejection, Verification, verify},
};

/// Can the API server open a connection to the endpoint?
pub fn connection(routed: &RoutedCall, observations: &[Observation]) -> Check {
    let Call { pod, to, address } = &routed.call;
    if !routed.is_direct {
        let message = format!(
            "nothing shows that {} leads to Service {}",
            to.host, routed.service.name
        );
        return Err(Finding::new(Code::TestByHand, message));
    }
    let mut is_connected = false;
    let mut why_unknown = "it was not tried";
    for observation in observations {
        match observation {
            Observation::NotConnected(error) => {
                let message = format!(
                    "the API server cannot connect to Pod {pod} at {address}, port {}: {error}",
                    to.port
                );
                return Err(Finding::new(Code::NoConnection, message));
            }
            Observation::Outage(outage @ (Outage::OnlyOnLoopback | Outage::WrongIpFamily)) => {
                let message = format!(
                    "Pod {pod} {}. Calls go to its port {}",
                    outage.explain(),
                    to.port
                );
                return Err(Finding::new(Code::WrongAddress, message));
            }
            Observation::Connected | Observation::AskedForClientCertificate => is_connected = true,
            Observation::ProxyFailed(error) => why_unknown = error,
            _ => {}
        }
    }
    if is_connected {
        return Ok(());
    }
    let message = format!(
        "whether the API server can connect to Pod {pod} on port {} is unknown: {why_unknown}",
        to.port
    );
    Err(Finding::new(Code::NoProxy, message))
}

/// Does the endpoint present a chain on that port, for the entry's host name?
pub fn certificate(call: &Call, observations: &[Observation]) -> Check {
    let Call { pod, to, .. } = call;
    let mut is_served = false;
    let mut why_unknown = "no handshake was tried";
    for observation in observations {
        match observation {
            Observation::BadHandshake(error) => {
                let message = format!(
                    "Pod {pod} answers no TLS handshake on port {}: {error}",
                    to.port
                );
                return Err(Finding::new(Code::NoHandshake, message));
            }
            Observation::Outage(
                outage @ (Outage::NoHandshake | Outage::NotListening | Outage::Other),
            ) => {
                let message = format!(
                    "Pod {pod} {}. Calls go to its port {}",
                    outage.explain(),
                    to.port
                );
                return Err(Finding::new(Code::NoHandshake, message));
            }
            Observation::Served(_) => is_served = true,
            Observation::ProbeFailed(error) => why_unknown = error,
            _ => {}
        }
    }
    if is_served {
        return Ok(());
    }
    let message = format!(
        "what Pod {pod} serves on port {} is unknown: {why_unknown}",
        to.port
    );
    Err(Finding::new(Code::NoPortForward, message))
}

/// Checks chains against one entry's bundle. Most Pods serve the same chain, so it verifies each
/// chain only once.
pub struct TrustChecker<'a> {
    entry: &'a CalledEntry,
    now: Unix,
    verified: Vec<(&'a Chain, Verification)>,
}

impl<'a> TrustChecker<'a> {
    pub fn new(entry: &'a CalledEntry, now: Unix) -> Self {
        Self {
            entry,
            now,
            verified: Vec::new(),
        }
    }

    /// Does every chain that the endpoint serves verify? `None` if no chain is known.
    pub fn check(&mut self, call: &Call, observations: &'a [Observation]) -> Option<Check> {
        let mut result = None;
        for observation in observations {
            let (Observation::Served(chain) | Observation::MayBeServed(chain)) = observation else {
                continue;
            };
            let check = self.check_chain(call, chain);
            if check.as_ref().is_err_and(Finding::is_error) {
                return Some(check);
            }
            let is_undecided = matches!(result, Some(Err(_)));
            if matches!(observation, Observation::Served(_)) && !is_undecided {
                result = Some(check);
            }
        }
        // Whether the API server has a client certificate depends on its flags and files.
        if result == Some(Ok(())) && observations.contains(&Observation::AskedForClientCertificate)
        {
            let message = format!(
                "Pod {} seems to demand a client certificate, and it cannot be seen whether the API server \
                 has one for it",
                call.pod
            );
            return Some(Err(Finding::new(Code::TestByHand, message)));
        }
        result
    }

    fn check_chain(&mut self, call: &Call, chain: &'a Chain) -> Check {
        let CalledEntry { target, entry, .. } = self.entry;
        if entry.insecure {
            return Ok(());
        }
        let served = format!(
            "Pod {} serves leaf {} on port {}",
            call.pod,
            chain.leaf(),
            call.to.port
        );
        if entry.uses_system_roots() {
            let message = format!("{served}, and {target} goes by the API server's own roots");
            return Err(Finding::new(Code::TestByHand, message));
        }
        if entry.cas.is_empty() {
            return bundle(self.entry, self.now);
        }
        match self.verify(chain) {
            Verification::Accepted => Ok(()),
            Verification::Undecided => {
                let message = format!("{served}, whose signature certkeel cannot check");
                Err(Finding::new(Code::TestByHand, message))
            }
            Verification::Rejected(rejection) => {
                let code = match rejection {
                    Rejection::UnknownAuthority => Code::ServedUntrusted,
                    Rejection::Defective(_, Defect::OutOfDate) => Code::ServedOutOfDate,
                    Rejection::LacksName(_) | Rejection::Defective(..) => Code::ServedUnfit,
                };
                let message = format!("{served}, which {target} refuses: {rejection}");
                Err(Finding::new(code, message))
            }
        }
    }

    fn verify(&mut self, chain: &'a Chain) -> Verification {
        if let Some((_, result)) = self.verified.iter().find(|(seen, _)| *seen == chain) {
            return result.clone();
        }
        let entry = &self.entry.entry;
        let result = verify(chain, Some(&entry.destination.host()), &entry.cas, self.now);
        self.verified.push((chain, result.clone()));
        result
    }
}

/// The one failure of Trust that needs no chain: a bundle under which nothing can verify.
pub fn bundle(entry: &CalledEntry, now: Unix) -> Check {
    let CalledEntry { target, entry, .. } = entry;
    if entry.insecure || entry.uses_system_roots() || entry.cas.iter().any(|ca| ca.is_valid_at(now))
    {
        return Ok(());
    }
    let message = if entry.cas.is_empty() {
        format!("the caBundle of {target} is empty, or is not PEM that an API server can read")
    } else {
        format!("every CA in the caBundle of {target} has expired or is not valid yet")
    };
    Err(Finding::new(Code::NotTrusted, message))
}
