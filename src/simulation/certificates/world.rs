//! The API server, the workloads and the controller on one clock, and the checks of each second.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    api::ModelApi,
    controller::ModelController,
    workload::{LoadedFiles, ModelWorkload},
};
use crate::{
    model::{entry::Entry, name::NamespacedName},
    pki::{Cert, Chain, Name, verify},
};

/// An API server may act on a bundle from this many seconds ago. It is just under `--settle`.
const API_SERVER_LAG: u64 = 4;
/// Writes take milliseconds, so the controller gets through this many passes in a second.
const PASSES_PER_SECOND: usize = 4;
/// The seconds without a write to a bundle after which the writes count as stopped.
const QUIET_PERIOD: u64 = 90;
const DAY: u64 = 86_400;

/// One simulated cluster.
pub struct World {
    pub api: ModelApi,
    pub workloads: Vec<ModelWorkload>,
    pub controller: ModelController,
    /// No controller leads before this second.
    pub leaderless_until: u64,
    /// The seconds by which the API server that calls the webhooks is behind.
    pub clock_lag: i64,
    /// The most CAs that a bundle may hold.
    pub most_cas: usize,
    /// The namespaces in which calls and peers may fail.
    pub excused: Vec<String>,
    /// The Service behind each target, by the target's name.
    pub called_services: BTreeMap<String, NamespacedName>,
    /// For each target whose calls have begun to work, its entry in each of the last seconds.
    cached_entries: BTreeMap<String, Vec<Arc<Entry>>>,
    version_at_last_pass: u64,
}

impl World {
    /// An empty cluster with a controller.
    pub fn new() -> Self {
        Self {
            api: ModelApi::default(),
            workloads: Vec::new(),
            controller: ModelController::new(),
            leaderless_until: 0,
            clock_lag: 0,
            most_cas: 8,
            excused: Vec::new(),
            called_services: BTreeMap::new(),
            cached_entries: BTreeMap::new(),
            version_at_last_pass: 0,
        }
    }

    /// Runs for this long, and panics at the first check that fails.
    #[track_caller]
    pub fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.step();
            if let Err(why) = self.check() {
                panic!("at second {}, {why}", self.api.second);
            }
        }
    }

    /// Skips whole days, and stops after each for long enough to rotate.
    #[track_caller]
    pub fn run_days(&mut self, days: u64) {
        const STOP: u64 = 30;
        for _ in 0..days {
            self.api.second += DAY - STOP;
            self.run(STOP);
        }
    }

    /// Panics unless the bundles stop being written.
    #[track_caller]
    pub fn run_until_bundles_rest(&mut self) {
        for _ in 0..8 {
            let before = self.api.bundle_writes;
            self.run(QUIET_PERIOD);
            if self.api.bundle_writes == before {
                return;
            }
        }
        panic!("the bundles do not stop being written");
    }

    /// Whether every target has had calls that work.
    pub fn is_checking_every_target(&self) -> bool {
        self.cached_entries.len() == self.called_services.len()
    }

    fn step(&mut self) {
        self.api.second += 1;
        let mut has_loaded = false;
        for workload in &mut self.workloads {
            has_loaded |= workload.step(&mut self.api);
        }
        if self.api.second < self.leaderless_until {
            return;
        }
        let mut is_due = has_loaded || self.controller.wake_at <= self.api.now().mono;
        for _ in 0..PASSES_PER_SECOND {
            if !is_due && self.version_at_last_pass == self.api.last_version {
                return;
            }
            is_due = false;
            self.version_at_last_pass = self.api.last_version;
            self.controller.pass(&mut self.api, &self.workloads);
        }
    }

    fn check(&mut self) -> Result<(), String> {
        for (id, target) in &self.api.targets {
            let entry = &target.object.target.entries[0];
            if entry.cas.len() > self.most_cas {
                return Err(format!("{id} holds {} CAs", entry.cas.len()));
            }
            let service = &self.called_services[&id.name];
            if self.excused.contains(&service.namespace) {
                self.cached_entries.remove(&id.name);
                continue;
            }
            // The promise begins with the first call that works.
            if !self.cached_entries.contains_key(&id.name)
                && self.check_calls(service, entry).is_err()
            {
                continue;
            }
            let cached = self.cached_entries.entry(id.name.clone()).or_default();
            cached.insert(0, entry.clone());
            cached.truncate(API_SERVER_LAG as usize + 1);
            for entry in &self.cached_entries[&id.name] {
                self.check_calls(service, entry)?;
            }
        }
        self.check_peers()
    }

    fn check_calls(&self, service: &NamespacedName, entry: &Entry) -> Result<(), String> {
        let served = self.ready_pods(|workload| {
            workload.name.namespace == service.namespace && workload.service == service.name
        });
        if served.is_empty() {
            return Err(format!("Service {service} has no ready Pod"));
        }
        let host = entry.destination.host();
        for (pod, files) in served {
            self.verifies(&files.chain, Some(&host), &entry.cas)
                .map_err(|why| format!("a call to Pod {pod} fails: {why}"))?;
        }
        Ok(())
    }

    fn check_peers(&self) -> Result<(), String> {
        let peers = self.ready_pods(|workload| {
            workload.is_peer && !self.excused.contains(&workload.name.namespace)
        });
        for (client, client_files) in &peers {
            for (server, server_files) in &peers {
                self.verifies(&server_files.chain, None, &client_files.cas)
                    .map_err(|why| format!("peer {client} refuses {server}: {why}"))?;
            }
        }
        Ok(())
    }

    fn verifies(&self, chain: &Chain, host: Option<&Name>, cas: &[Cert]) -> Result<(), String> {
        let now = self.api.now().wall;
        for time in [now, now - self.clock_lag] {
            if let Some(rejection) = verify(chain, host, cas, time).rejection() {
                return Err(rejection.to_string());
            }
        }
        Ok(())
    }

    fn ready_pods(&self, is_wanted: impl Fn(&ModelWorkload) -> bool) -> Vec<(&str, &LoadedFiles)> {
        let mut ready = Vec::new();
        for workload in self.workloads.iter().filter(|workload| is_wanted(workload)) {
            for pod in workload.pods.iter().filter(|pod| pod.is_ready) {
                ready.extend(pod.loaded.as_ref().map(|files| (pod.name.as_str(), files)));
            }
        }
        ready
    }
}
