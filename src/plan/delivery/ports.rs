//! Combines the probes of a Pod's called ports into one result for the Secret.
//!
//! A Pod may serve the Secret's leaf on one port and another certificate on a second port, or for
//! a second host name. That other certificate is not stale, and its CA must stay in the bundles.

use std::collections::{BTreeMap, BTreeSet};

use super::handshakes::{ProbeResult, ServedChains};
use crate::{
    model::called_port::CalledPort,
    pki::{Cert, Chain, Fingerprint},
};

/// Remembers which ports of one Pod serve from the Secret.
#[derive(Clone, Debug, Default)]
pub struct SecretPorts {
    known: BTreeSet<CalledPort>,
    /// The first leaf that each port was seen to serve.
    first_leaves: BTreeMap<CalledPort, Fingerprint>,
}

/// What the probes of all ports show about one Pod.
#[derive(Clone, Debug, Default)]
pub struct PodProbes {
    /// The ports that serve from the Secret, taken together.
    pub result: ProbeResult,
    /// Those ports.
    pub ports: Vec<CalledPort>,
    /// The chains on the other ports.
    pub other_chains: Vec<Chain>,
}

impl SecretPorts {
    /// Starts from the ports in the report that an earlier leader wrote.
    pub fn from_report(ports: &[CalledPort]) -> Self {
        Self {
            known: ports.iter().cloned().collect(),
            ..Self::default()
        }
    }

    /// `results` must have every called port of the Pod.
    pub fn combine(
        &mut self,
        results: &BTreeMap<CalledPort, ProbeResult>,
        secret_leaf: &Cert,
    ) -> PodProbes {
        self.learn(results, secret_leaf);
        let mut probes = PodProbes::default();
        let mut from_secret = Vec::new();
        for (port, result) in results {
            // Until one port has shown the Secret's leaf, any of them may be the stale one.
            if self.known.is_empty() || self.known.contains(port) {
                probes.ports.push(port.clone());
                from_secret.push(&result.served);
            } else {
                let chains = result.served.chains();
                probes.other_chains.extend_from_slice(chains);
            }
            probes.result.failure = probes.result.failure.or(result.failure);
            probes.result.only_on_other_address |= result.only_on_other_address;
        }
        // A port that shows nothing may serve under any CA, so the Pod as a whole is unknown.
        if results
            .values()
            .all(|result| result.served.latest.is_some())
        {
            probes.result.served = ServedChains::combine(&from_secret, secret_leaf);
        }
        probes
    }

    /// A port serves from the Secret if it has shown the Secret's leaf. So does one that began with
    /// the same leaf as such a port, even if it has never reloaded.
    fn learn(&mut self, results: &BTreeMap<CalledPort, ProbeResult>, secret_leaf: &Cert) {
        self.known.retain(|port| results.contains_key(port));
        for (port, result) in results {
            for leaf in result.served.chains().iter().map(Chain::leaf) {
                self.first_leaves
                    .entry(port.clone())
                    .or_insert(leaf.fingerprint);
                if leaf == secret_leaf {
                    self.known.insert(port.clone());
                }
            }
        }
        let known_ports = self.known.iter();
        let earlier_leaves: Vec<&Fingerprint> = known_ports
            .filter_map(|port| self.first_leaves.get(port))
            .collect();
        for (port, leaf) in &self.first_leaves {
            if earlier_leaves.contains(&leaf) && results.contains_key(port) {
                self.known.insert(port.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use super::*;
    use crate::{
        pki::{
            Name,
            tests::{NOW, ca},
        },
        plan::{
            delivery::handshakes::ProbeFailure,
            rotation::tests::{issue_leaf, settings},
        },
        settings::WebhookSpec,
    };

    fn own_chain(issued_at: i64) -> Chain {
        issue_leaf(&settings(), &ca(), issued_at).chain().clone()
    }

    fn other_chain() -> Chain {
        let spec = WebhookSpec::new("ns", "other");
        issue_leaf(&spec, &ca(), NOW).chain().clone()
    }

    /// The results for the ports 1 and 2. A port with no chain has refused the connection.
    fn results(chains: [Option<&Chain>; 2]) -> BTreeMap<CalledPort, ProbeResult> {
        let mut results = BTreeMap::new();
        for (port, chain) in (1..).zip(chains) {
            let mut result = ProbeResult::default();
            match chain {
                Some(chain) => result.served = ServedChains::of(vec![chain.clone()]),
                None => {
                    let kind = ErrorKind::ConnectionRefused;
                    result.failure = Some(ProbeFailure { port, kind });
                }
            }
            let host = Name::from_host("hook.ns.svc");
            results.insert(CalledPort { port, host }, result);
        }
        results
    }

    #[test]
    fn another_certificate_on_a_second_port_is_not_stale() {
        let own = own_chain(NOW);
        let other = other_chain();
        let probes =
            SecretPorts::default().combine(&results([Some(&own), Some(&other)]), own.leaf());
        assert!(probes.result.served.is_only(own.leaf()));
        assert_eq!(probes.ports.len(), 1);
        assert_eq!(probes.other_chains, [other]);
    }

    #[test]
    fn an_older_leaf_with_the_same_names_may_be_another_certificate() {
        let twin = own_chain(NOW);
        let own = own_chain(NOW + 100);
        let probes =
            SecretPorts::default().combine(&results([Some(&own), Some(&twin)]), own.leaf());
        assert!(probes.result.served.is_only(own.leaf()));
    }

    #[test]
    fn of_two_ports_that_began_alike_the_one_that_has_not_reloaded_is_stale() {
        let old = own_chain(NOW);
        let new = own_chain(NOW + 100);
        let mut ports = SecretPorts::default();
        ports.combine(&results([Some(&old), Some(&old)]), new.leaf());
        let after_reload = results([Some(&new), Some(&old)]);
        let probes = ports.combine(&after_reload, new.leaf());
        assert_eq!(probes.result.served.to_report(Some(new.leaf())), Some(&old));
        assert!(!probes.result.served.seems_only(new.leaf()));

        let next_leader =
            SecretPorts::from_report(&probes.ports).combine(&after_reload, new.leaf());
        assert_eq!(next_leader.result, probes.result);
    }

    #[test]
    fn a_port_that_served_an_adopted_leaf_stays_the_secrets() {
        let adopted = other_chain();
        let new = own_chain(NOW);
        let mut ports = SecretPorts::default();
        ports.combine(&results([Some(&adopted), Some(&adopted)]), adopted.leaf());
        let probes = ports.combine(&results([Some(&new), Some(&adopted)]), new.leaf());
        let reported = probes.result.served.to_report(Some(new.leaf()));
        assert_eq!(reported, Some(&adopted));
    }

    #[test]
    fn a_port_without_a_handshake_leaves_the_whole_pod_unknown() {
        let own = own_chain(NOW);
        let probes = SecretPorts::default().combine(&results([Some(&own), None]), own.leaf());
        assert_eq!(probes.result.served.to_report(Some(own.leaf())), None);
        assert_eq!(probes.result.failure.map(|failure| failure.port), Some(2));
    }

    #[test]
    fn each_port_needs_a_proof_of_its_own() {
        let own = own_chain(NOW);
        let mut results = results([Some(&own), Some(&own)]);
        results.values_mut().next().unwrap().served.is_proven = false;
        let probes = SecretPorts::default().combine(&results, own.leaf());
        assert!(probes.result.served.seems_only(own.leaf()));
        assert!(!probes.result.served.is_only(own.leaf()));
    }
}
