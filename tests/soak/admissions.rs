//! Sends admission requests for one webhook through both API servers, and counts the results of all
//! webhooks.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{faults::Fault, fleet::WebhookKind, lagging_server::LaggingServer, support::*};

/// The time between two requests for one webhook through one API server.
const PAUSE: Duration = Duration::from_millis(500);

/// The threads that send one webhook's requests. They end when this is dropped.
pub struct Admissions(Arc<Mutex<Count>>);

/// The results of the requests during some number of rotations.
#[derive(Clone, Default)]
pub struct Count {
    rotations: usize,
    sent: usize,
    /// For each failed request, the kind of error and the API server.
    failures: Vec<String>,
}

/// The results of the whole soak, by fault and by kind of webhook.
#[derive(Default)]
pub struct Tally(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    by_fault: BTreeMap<String, Count>,
    by_webhook: BTreeMap<String, Count>,
    total: Count,
}

impl Admissions {
    /// Waits until both API servers call the webhook, and starts a thread for each.
    pub fn start(hook: &TestWebhook, lagging: &LaggingServer) -> Self {
        let count = Arc::new(Mutex::new(Count::default()));
        for (server, client) in [
            ("prompt", CLIENT.clone()),
            ("lagging", lagging.client.clone()),
        ] {
            let ns = hook.ns.clone();
            let count = Arc::downgrade(&count);
            wait_until("the API server to call the webhook", || {
                check_admission(&client, &ns, &ns, Expected::Denied).is_ok()
            });
            std::thread::spawn(move || {
                for expected in [Expected::Admitted, Expected::Denied].into_iter().cycle() {
                    let result = check_admission(&client, &ns, &ns, expected);
                    let Some(count) = count.upgrade() else { return };
                    count.lock().unwrap().record(&ns, server, result);
                    // Do not keep the count alive while sleeping.
                    drop(count);
                    std::thread::sleep(PAUSE);
                }
            });
        }
        Self(count)
    }

    /// Returns the results since the last call.
    pub fn take(&self) -> Count {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Count {
    fn record(&mut self, ns: &str, server: &str, result: Result<(), String>) {
        self.sent += 1;
        let Err(error) = result else { return };
        println!(
            "{} FAILED in {ns}, through the {server} API server: {error}",
            jiff::Timestamp::now()
        );
        let kinds = [
            "x509",
            "connection refused",
            "connection reset",
            "deadline exceeded",
            "no route",
            "admitted",
        ];
        let kind = kinds
            .into_iter()
            .find(|kind| error.contains(kind))
            .unwrap_or("other");
        self.failures.push(format!("{kind}, {server} API server"));
    }

    fn add_rotation(&mut self, other: &Self) {
        self.rotations += 1;
        self.sent += other.sent;
        self.failures.extend_from_slice(&other.failures);
    }

    fn print(&self, label: &str) {
        let mut causes = BTreeMap::<&str, usize>::new();
        for cause in &self.failures {
            *causes.entry(cause).or_default() += 1;
        }
        let causes: Vec<String> = causes
            .iter()
            .map(|(cause, count)| format!("{count}: {cause}"))
            .collect();
        println!(
            "| {label} | {} | {} | {} | {} |",
            self.rotations,
            self.sent,
            self.failures.len(),
            causes.join("; ")
        );
    }
}

impl Tally {
    /// Adds the results of one rotation.
    pub fn add(&self, webhook_kind: &WebhookKind, fault: Fault, rotation: Count) {
        let mut tables = self.0.lock().unwrap();
        tables
            .by_fault
            .entry(format!("{fault:?}"))
            .or_default()
            .add_rotation(&rotation);
        let webhook = format!("{:?}, {:?}", webhook_kind.manager, webhook_kind.reloading);
        tables
            .by_webhook
            .entry(webhook)
            .or_default()
            .add_rotation(&rotation);
        tables.total.add_rotation(&rotation);
    }

    /// Prints the tables, and returns how many requests failed.
    pub fn print(&self) -> usize {
        let tables = self.0.lock().unwrap();
        for (title, table) in [("Fault", &tables.by_fault), ("Webhook", &tables.by_webhook)] {
            println!(
                "\n| {title} | CA rotations | Admissions | Failed | Errors |\n|---|---|---|---|---|"
            );
            for (label, count) in table {
                count.print(label);
            }
            tables.total.print("All");
        }
        tables.total.failures.len()
    }
}
