//! `make soak`: twenty webhooks go through CA rotations under traffic, each rotation with a random
//! fault. No admission may fail.
//!
//! `SOAK_ROTATIONS` sets the number of rotations, and `SOAK_SEED` the random seed. `SOAK_LAG_MS`
//! sets how far the second API server lags. A lag longer than `--settle` shows that the test can
//! fail.

mod admissions;
mod faults;
mod fleet;
mod lag_meter;
mod lagging_server;
#[path = "../support/mod.rs"]
mod support;

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use admissions::{Admissions, Tally};
use fleet::{Controller, FLEET, SETTLE, WebhookKind};
use lag_meter::LagMeter;
use lagging_server::LaggingServer;
use support::{WAIT_SETTINGS, WaitSettings};

/// What the threads of all webhooks share.
struct Soak {
    rotations: u64,
    /// How many rotations all threads together have begun.
    begun: AtomicU64,
    controller: Controller,
    lagging: LaggingServer,
    tally: Tally,
}

fn main() {
    let rotations = number_from_env("SOAK_ROTATIONS", 300);
    let seed = number_from_env("SOAK_SEED", 1);
    // The last tenth of `--settle` is left for the API server's own work.
    let default_lag_ms = SETTLE.as_millis() as u64 * 9 / 10;
    let longest_lag = Duration::from_millis(number_from_env("SOAK_LAG_MS", default_lag_ms));
    // The webhooks saturate two cores. A Pod can then wait a minute until the controller has probed
    // it, and again after each change of leader. So wait longer than the cluster tests do.
    WAIT_SETTINGS
        .set(WaitSettings {
            pause: Duration::from_secs(1),
            limit: Duration::from_secs(480),
        })
        .unwrap();
    let (controller, _controller_namespace) = Controller::install();
    let lagging = LaggingServer::start(longest_lag, seed);
    let meter = LagMeter::start(&lagging.client);
    let soak = Soak {
        rotations,
        begun: AtomicU64::new(0),
        controller,
        lagging,
        tally: Tally::default(),
    };

    let stuck = std::thread::scope(|scope| {
        let mut random = fastrand::Rng::with_seed(seed);
        let threads = FLEET.each_ref().map(|webhook_kind| {
            let soak = &soak;
            let random = random.fork();
            scope.spawn(move || soak.keep_rotating(webhook_kind, random))
        });
        threads
            .into_iter()
            .filter_map(|thread| thread.join().err())
            .count()
    });
    let failed = soak.tally.print();
    meter.print();
    assert_eq!(stuck, 0, "webhooks got stuck");
    assert_eq!(failed, 0, "admissions failed");
}

fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

impl Soak {
    /// Installs one webhook, and rotates its CA until the soak has begun enough rotations.
    fn keep_rotating(&self, webhook_kind: &WebhookKind, mut random: fastrand::Rng) {
        let mut hook = webhook_kind.install();
        let admissions = Admissions::start(&hook, &self.lagging);
        let possible = faults::possible_for(webhook_kind);
        loop {
            let number = self.begun.fetch_add(1, Relaxed) + 1;
            if number > self.rotations {
                return;
            }
            let fault = possible[random.usize(..possible.len())];
            println!(
                "{} rotation {number}: {} with {fault:?}",
                jiff::Timestamp::now(),
                hook.ns
            );
            // The fault can come at any point of the rotation.
            let fault_delay = SETTLE.mul_f64(1.5 * random.f64());
            faults::rotate_with(
                fault,
                fault_delay,
                webhook_kind,
                &mut hook,
                &self.controller,
            );
            self.tally.add(webhook_kind, fault, admissions.take());
        }
    }
}
