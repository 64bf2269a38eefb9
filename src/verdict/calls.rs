//! The verdict: every entry's call, followed through all five steps.

use serde::Serialize;

use super::{
    codes::Code,
    endpoint::{self, TrustChecker},
    evidence::{CalledEntry, Evidence, Observation, ServiceBehind},
    finding::{Check, Finding, add_new},
    route::{self, Route},
};
use crate::{
    clock::Unix,
    model::{call::Call, entry::Entry},
    pki::{Cert, Chain},
};

/// The questions that a call must pass, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum CallStep {
    /// Does the Service exist, and does it have the entry's port?
    Destination,
    /// Which Pods get the calls?
    Endpoints,
    /// Can the API server connect to each of them?
    Connection,
    /// What chain does each of them serve?
    Certificate,
    /// Does the entry's bundle accept that chain?
    Trust,
}

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum StepState {
    Failed,
    Unknown,
    Passed,
}

/// What the evidence says about the calls to one webhook.
#[derive(Default)]
pub struct Verdict {
    /// Entries of one target that have the same destination and bundle appear once.
    pub entries: Vec<EntryVerdict>,
    /// Why each step that has not passed has not, without repeats.
    pub findings: Vec<Finding>,
    /// The chains that the endpoints serve, once for each entry.
    pub served: Vec<ServedChain>,
}

#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub struct EntryVerdict {
    pub entry: CalledEntry,
    pub steps: Vec<(CallStep, StepState)>,
}

#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub struct ServedChain {
    pub call: Call,
    pub chain: Chain,
    /// The certificate, of the chain or of the bundle, at whose expiry the calls begin to fail.
    pub first_to_expire: Cert,
}

/// Decides whether the webhook's calls work at the time `now`.
pub fn judge(evidence: &Evidence, now: Unix) -> Verdict {
    let mut verdict = Verdict::default();
    for entry in &evidence.entries {
        let mut judged = verdict.entries.iter();
        if !judged.any(|other| makes_same_calls(&other.entry, entry)) {
            verdict.add_entry(entry, evidence, now);
        }
    }
    for gap in &evidence.gaps {
        verdict.findings.push(Finding::new(Code::Unreadable, gap));
    }
    if evidence.entries.is_empty() && evidence.gaps.is_empty() {
        let message = "no webhook configuration, CRD or APIService calls this Service";
        verdict
            .findings
            .push(Finding::new(Code::NoEntries, message));
    }
    verdict
}

impl Verdict {
    /// The worst state of `step` in any entry. With no entry it is unknown.
    #[cfg(feature = "cli")]
    pub fn state_of(&self, step: CallStep) -> StepState {
        let steps = self.entries.iter().flat_map(|entry| &entry.steps);
        let states = steps
            .filter(|(other, _)| *other == step)
            .map(|(_, state)| *state);
        states.min().unwrap_or(StepState::Unknown)
    }

    /// Whether there is an entry, no entry or endpoint can have been missed, and every step of each has passed.
    #[cfg(feature = "cli")]
    pub fn is_verified(&self) -> bool {
        let mut steps = self.entries.iter().flat_map(|entry| &entry.steps);
        self.findings.is_empty() && steps.all(|(_, state)| *state == StepState::Passed)
    }

    /// Whether any step has failed.
    pub fn has_failure(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    fn add_entry(&mut self, entry: &CalledEntry, evidence: &Evidence, now: Unix) {
        let route = route::follow(entry, evidence);
        let mut checks = check_endpoints(entry, &route, evidence, now);
        if !checks.trust.iter().flatten().any(has_failed) {
            let bundle = endpoint::bundle(entry, now);
            if bundle.is_err() {
                checks.trust.push(Some(bundle));
            }
        }
        self.note_served_chains(&entry.entry, &route, evidence, now);

        let endpoints = route.endpoints.into_iter().map(Some).collect();
        let steps = vec![
            self.conclude(CallStep::Destination, vec![Some(route.destination)]),
            self.conclude(CallStep::Endpoints, endpoints),
            self.conclude(CallStep::Connection, checks.connection),
            self.conclude(CallStep::Certificate, checks.certificate),
            self.conclude(CallStep::Trust, checks.trust),
        ];
        let entry = entry.clone();
        self.entries.push(EntryVerdict { entry, steps });
    }

    /// A step passes only if it has checks and all of them pass. `None` is a check that is unknown
    /// for a reason that another finding gives.
    fn conclude(&mut self, step: CallStep, checks: Vec<Option<Check>>) -> (CallStep, StepState) {
        let mut states = Vec::new();
        for check in checks {
            states.push(match &check {
                Some(Ok(())) => StepState::Passed,
                Some(check) if has_failed(check) => StepState::Failed,
                _ => StepState::Unknown,
            });
            add_new(&mut self.findings, check.and_then(Result::err));
        }
        (step, states.into_iter().min().unwrap_or(StepState::Unknown))
    }

    fn note_served_chains(&mut self, entry: &Entry, route: &Route, evidence: &Evidence, now: Unix) {
        for routed in &route.calls {
            for observation in evidence
                .observations
                .get(&routed.call)
                .into_iter()
                .flatten()
            {
                if let Observation::Served(chain) | Observation::MayBeServed(chain) = observation {
                    self.served.push(ServedChain {
                        call: routed.call.clone(),
                        chain: chain.clone(),
                        first_to_expire: entry.first_to_expire(chain, now).clone(),
                    });
                }
            }
        }
    }
}

/// The checks of the last three steps, with one item for each endpoint.
#[derive(Default)]
struct EndpointChecks {
    connection: Vec<Option<Check>>,
    certificate: Vec<Option<Check>>,
    trust: Vec<Option<Check>>,
}

fn check_endpoints(
    entry: &CalledEntry,
    route: &Route,
    evidence: &Evidence,
    now: Unix,
) -> EndpointChecks {
    let mut checks = EndpointChecks::default();
    let mut trust_checker = TrustChecker::new(entry, now);
    for routed in &route.calls {
        let observations = evidence.observations.get(&routed.call);
        let observations = observations.map_or(&[][..], Vec::as_slice);
        let connection = endpoint::connection(routed, observations);
        let certificate = endpoint::certificate(&routed.call, observations);
        let trust = trust_checker.check(&routed.call, observations);

        // Beside a failure, or on a route that is in doubt, what else is unknown helps nobody.
        let is_beside_the_point =
            !route.is_complete || has_failed(&connection) || has_failed(&certificate);
        let if_relevant = |check: Check| {
            let is_relevant = match &check {
                Ok(()) => route.is_complete,
                Err(finding) => finding.is_error() || !is_beside_the_point,
            };
            is_relevant.then_some(check)
        };
        checks.connection.push(if_relevant(connection));
        checks.certificate.push(if_relevant(certificate));
        checks.trust.push(trust.and_then(if_relevant));
    }
    checks
}

fn has_failed(check: &Check) -> bool {
    check.as_ref().is_err_and(Finding::is_error)
}

fn makes_same_calls(left: &CalledEntry, right: &CalledEntry) -> bool {
    left.target == right.target
        && left.entry.destination == right.entry.destination
        && left.entry.cas == right.entry.cas
        && left.entry.fails_open == right.entry.fails_open
        && left.behind.as_ref().map(ServiceBehind::name)
            == right.behind.as_ref().map(ServiceBehind::name)
}
