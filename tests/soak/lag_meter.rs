//! Measures how far the second API server really lags behind the first. certkeel's guarantee holds
//! only while that lag is within `--settle`.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{
    Api, Client, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};

use crate::support::*;

/// When one API server first showed each `resourceVersion` of a webhook configuration.
type Arrivals = Arc<Mutex<BTreeMap<String, Instant>>>;

/// Watches the webhook configurations through both API servers.
pub struct LagMeter {
    prompt: Arrivals,
    lagging: Arrivals,
}

impl LagMeter {
    /// Starts both watches. `lagging` is a client for the second API server.
    pub fn start(lagging: &Client) -> Self {
        Self {
            prompt: record(CLIENT.clone()),
            lagging: record(lagging.clone()),
        }
    }

    /// Prints the median and the longest lag so far.
    pub fn print(&self) {
        let prompt = self.prompt.lock().unwrap();
        let lagging = self.lagging.lock().unwrap();
        let lag_of = |(version, late): (&String, &Instant)| {
            Some(late.saturating_duration_since(*prompt.get(version)?))
        };
        let mut lags: Vec<Duration> = lagging.iter().filter_map(lag_of).collect();
        lags.sort();
        let count = lags.len();
        let median = lags[lags.len() / 2];
        let longest = lags[lags.len() - 1];
        println!(
            "\nThe second API server's lag in {count} changes: median {median:.1?}, longest {longest:.1?}"
        );
    }
}

/// Starts a watch that records when each change arrives through `client`.
fn record(client: Client) -> Arrivals {
    let arrivals = Arrivals::default();
    let recorded = arrivals.clone();
    RUNTIME.spawn(async move {
        let configurations = Api::<ValidatingWebhookConfiguration>::all(client);
        // Accept any `resourceVersion`, because a consistent list would wait for the lagging cache
        // to catch up.
        let config = watcher::Config::default().any_semantic();
        let mut changes = watcher(configurations, config)
            .default_backoff()
            .applied_objects()
            .boxed();
        while let Some(change) = changes.next().await {
            if let Ok(configuration) = change
                && let Some(version) = configuration.resource_version()
            {
                let mut arrivals = recorded.lock().unwrap();
                arrivals.entry(version).or_insert_with(Instant::now);
            }
        }
    });
    arrivals
}
