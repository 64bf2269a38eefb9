//! Admission requests. The test webhooks close every connection, so each request is a new handshake.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::Duration,
};

use serde_json::{Value, json};

use super::{CLIENT, Hook, call_through, until};

/// About 20 requests a second, until dropped.
pub struct Traffic {
    stop: Arc<AtomicBool>,
    sent: Arc<AtomicUsize>,
    failures: Option<JoinHandle<Vec<String>>>,
}

/// Every other request must be denied, so that a hook that is not called fails too.
#[derive(Clone, Copy)]
pub enum Wanted {
    Admitted,
    Denied,
}

/// A dry-run ConfigMap with one key, which the configuration named `probe` is called for.
pub fn review(ns: &str, probe: &str, key: &str) -> Result<Value, String> {
    review_through(&CLIENT, ns, probe, key)
}

fn review_through(
    client: &kube::Client,
    ns: &str,
    probe: &str,
    key: &str,
) -> Result<Value, String> {
    let object =
        json!({"metadata": {"name": "probe", "labels": {"probe": probe}}, "data": {key: "x"}});
    call_through(
        client,
        None,
        "POST",
        &format!("/api/v1/namespaces/{ns}/configmaps?dryRun=All"),
        Some(&object),
    )
}

/// Sends one request that the webhook should judge so.
pub fn check_admission(
    client: &kube::Client,
    ns: &str,
    probe: &str,
    wanted: Wanted,
) -> Result<(), String> {
    match wanted {
        Wanted::Admitted => review_through(client, ns, probe, "colour").map(drop),
        Wanted::Denied => match review_through(client, ns, probe, "password") {
            Err(error) if error.contains("denied the request") => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err("admitted".into()),
        },
    }
}

impl Traffic {
    pub fn start(hook: &Hook) -> Self {
        Self::to(hook, &hook.ns)
    }

    /// To the configuration named `probe`.
    pub fn to(hook: &Hook, probe: &str) -> Self {
        let probe = probe.to_owned();
        let stop = Arc::new(AtomicBool::new(false));
        let sent = Arc::new(AtomicUsize::new(0));
        let ns = hook.ns.clone();
        let stopped = stop.clone();
        let count = sent.clone();
        let failures = std::thread::spawn(move || {
            let mut failures = Vec::new();
            while !stopped.load(Relaxed) {
                let wanted = [Wanted::Admitted, Wanted::Denied][count.fetch_add(1, Relaxed) % 2];
                if let Err(error) = check_admission(&CLIENT, &ns, &probe, wanted) {
                    failures.push(format!("{} {error}", jiff::Timestamp::now()));
                }
                std::thread::sleep(Duration::from_millis(45));
            }
            failures
        });
        Self {
            stop,
            sent,
            failures: Some(failures),
        }
    }

    pub fn sent(&self) -> usize {
        self.sent.load(Relaxed)
    }

    pub fn let_through(&self, requests: usize) {
        let goal = self.sent() + requests;
        until("more requests", || self.sent() >= goal);
    }

    /// The number sent, and the failures.
    pub fn finish(mut self) -> (usize, Vec<String>) {
        self.let_through(10);
        self.stop.store(true, Relaxed);
        let failures = self.failures.take().unwrap().join().unwrap();
        (self.sent(), failures)
    }

    #[track_caller]
    pub fn assert_none_failed(self) {
        let (sent, failures) = self.finish();
        assert!(
            failures.is_empty(),
            "{} of {sent} admissions failed, first: {}",
            failures.len(),
            failures[0]
        );
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
