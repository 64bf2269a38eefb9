//! The admissions of one webhook, through both API servers, and the count of all.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{faults::Fault, fleet::Member, lagging_server::LaggingServer, support::*};

/// Between two admissions of one webhook through one API server.
const PAUSE: Duration = Duration::from_millis(500);

/// They are sent until this is dropped.
pub struct Admissions(Arc<Mutex<Count>>);

#[derive(Clone, Default)]
pub struct Count {
    rotations: usize,
    sent: usize,
    /// The API server and the kind of error, for each.
    failures: Vec<String>,
}

#[derive(Default)]
pub struct Tally(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    by_fault: BTreeMap<String, Count>,
    by_webhook: BTreeMap<String, Count>,
    total: Count,
}

impl Admissions {
    pub fn start(hook: &Hook, lagging: &LaggingServer) -> Self {
        let count = Arc::new(Mutex::new(Count::default()));
        for (server, client) in [
            ("prompt", CLIENT.clone()),
            ("lagging", lagging.client.clone()),
        ] {
            let ns = hook.ns.clone();
            let count = Arc::downgrade(&count);
            until("the API server to call the webhook", || {
                check_admission(&client, &ns, &ns, Wanted::Denied).is_ok()
            });
            std::thread::spawn(move || {
                for wanted in [Wanted::Admitted, Wanted::Denied].into_iter().cycle() {
                    let result = check_admission(&client, &ns, &ns, wanted);
                    let Some(count) = count.upgrade() else { return };
                    count.lock().unwrap().record(&ns, server, result);
                    drop(count);
                    std::thread::sleep(PAUSE);
                }
            });
        }
        Self(count)
    }

    /// Those since the last call.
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
        self.failures
            .iter()
            .for_each(|cause| *causes.entry(cause).or_default() += 1);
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
    pub fn add(&self, member: &Member, fault: Fault, rotation: Count) {
        let mut tables = self.0.lock().unwrap();
        tables
            .by_fault
            .entry(format!("{fault:?}"))
            .or_default()
            .add_rotation(&rotation);
        let webhook = format!("{:?}, {:?}", member.runner, member.shape);
        tables
            .by_webhook
            .entry(webhook)
            .or_default()
            .add_rotation(&rotation);
        tables.total.add_rotation(&rotation);
    }

    /// Returns how many failed.
    pub fn print(&self) -> usize {
        let tables = self.0.lock().unwrap();
        for (title, table) in [("Fault", &tables.by_fault), ("Webhook", &tables.by_webhook)] {
            println!(
                "\n| {title} | CA rotations | Admissions | Failed | Errors |\n|---|---|---|---|---|"
            );
            table.iter().for_each(|(label, count)| count.print(label));
            tables.total.print("All");
        }
        tables.total.failures.len()
    }
}
