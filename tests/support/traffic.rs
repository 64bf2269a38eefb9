//! Sends admission requests through the API server, to find out whether any fails.
//!
//! The test webhooks close every TLS connection, so each request needs a new handshake and notices
//! a leaf that the bundle does not trust.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::Duration,
};

use serde_json::{Value, json};

use super::{CLIENT, TestWebhook, call_through, wait_until};

/// A thread that sends about 20 admission requests a second until this is dropped. Every other
/// request must be denied, so that a webhook that is not called counts as a failure too.
pub struct Traffic {
    stop: Arc<AtomicBool>,
    sent: Arc<AtomicUsize>,
    /// The sending thread, which returns a message for each request that failed.
    failures: Option<JoinHandle<Vec<String>>>,
}

/// The answer that the webhook should give to a request.
#[derive(Clone, Copy)]
pub enum Expected {
    Admitted,
    Denied,
}

/// Creates a ConfigMap with one `key` as a dry run, labelled so that the webhook configuration
/// named `configuration` is called. The test webhooks deny the key `password` and allow any other.
pub fn try_admission(ns: &str, configuration: &str, key: &str) -> Result<Value, String> {
    try_admission_through(&CLIENT, ns, configuration, key)
}

fn try_admission_through(
    client: &kube::Client,
    ns: &str,
    configuration: &str,
    key: &str,
) -> Result<Value, String> {
    let object = json!({
        "metadata": {"name": "probe", "labels": {"probe": configuration}},
        "data": {key: "x"},
    });
    call_through(
        client,
        None,
        "POST",
        &format!("/api/v1/namespaces/{ns}/configmaps?dryRun=All"),
        Some(&object),
    )
}

/// Sends one request that should get the `expected` answer, and returns an error if it does not.
pub fn check_admission(
    client: &kube::Client,
    ns: &str,
    configuration: &str,
    expected: Expected,
) -> Result<(), String> {
    match expected {
        Expected::Admitted => {
            try_admission_through(client, ns, configuration, "colour")?;
            Ok(())
        }
        Expected::Denied => match try_admission_through(client, ns, configuration, "password") {
            Err(error) if error.contains("denied the request") => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err("admitted".into()),
        },
    }
}

impl Traffic {
    /// Starts traffic to the test's own webhook configuration.
    pub fn start(hook: &TestWebhook) -> Self {
        Self::to(hook, &hook.ns)
    }

    /// Starts traffic to the webhook configuration with that name.
    pub fn to(hook: &TestWebhook, configuration: &str) -> Self {
        let configuration = configuration.to_owned();
        let stop = Arc::new(AtomicBool::new(false));
        let sent = Arc::new(AtomicUsize::new(0));
        let ns = hook.ns.clone();
        let stopped = stop.clone();
        let count = sent.clone();
        let failures = std::thread::spawn(move || {
            let mut failures = Vec::new();
            while !stopped.load(Relaxed) {
                let number = count.fetch_add(1, Relaxed);
                let expected = [Expected::Admitted, Expected::Denied][number % 2];
                if let Err(error) = check_admission(&CLIENT, &ns, &configuration, expected) {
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

    /// The number of requests sent so far.
    pub fn sent(&self) -> usize {
        self.sent.load(Relaxed)
    }

    /// Waits until that many more requests have been sent.
    pub fn wait_for_requests(&self, requests: usize) {
        let goal = self.sent() + requests;
        wait_until("more requests", || self.sent() >= goal);
    }

    /// Sends a few more requests and then stops. Returns the number sent and the failures.
    pub fn finish(mut self) -> (usize, Vec<String>) {
        self.wait_for_requests(10);
        self.stop.store(true, Relaxed);
        let failures = self.failures.take().unwrap().join().unwrap();
        (self.sent(), failures)
    }

    /// Stops the traffic as `finish` does, and asserts that every request got the expected answer.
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
