//! How far the second API server really is behind the first. The promise holds only while that is within `--settle`.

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

/// When one API server first showed each version of a webhook configuration.
type Arrivals = Arc<Mutex<BTreeMap<String, Instant>>>;

pub struct LagMeter {
    prompt: Arrivals,
    lagging: Arrivals,
}

impl LagMeter {
    pub fn start(lagging: &Client) -> Self {
        Self {
            prompt: record(CLIENT.clone()),
            lagging: record(lagging.clone()),
        }
    }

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

fn record(client: Client) -> Arrivals {
    let arrivals = Arrivals::default();
    let recorded = arrivals.clone();
    RUNTIME.spawn(async move {
        let configurations = Api::<ValidatingWebhookConfiguration>::all(client);
        // Any other list would wait for the lagging cache to catch up.
        let config = watcher::Config::default().any_semantic();
        let mut changes = watcher(configurations, config)
            .default_backoff()
            .applied_objects()
            .boxed();
        while let Some(change) = changes.next().await {
            if let Some(version) = change
                .ok()
                .and_then(|configuration| configuration.resource_version())
            {
                recorded
                    .lock()
                    .unwrap()
                    .entry(version)
                    .or_insert_with(Instant::now);
            }
        }
    });
    arrivals
}
