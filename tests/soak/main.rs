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
    /// The rotations that are left for Certificates. Theirs take longest, so without a share of
    /// their own they would get few.
    certificate_rotations: Remaining,
    other_rotations: Remaining,
    controller: Controller,
    lagging: LaggingServer,
    tally: Tally,
}

/// A number of rotations that several threads take from.
struct Remaining(AtomicU64);

impl Remaining {
    /// Takes one rotation, and returns how many are left after it. `None` if there was none.
    fn take(&self) -> Option<u64> {
        let before = self
            .0
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        before.ok().map(|left| left - 1)
    }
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
    let a_third = rotations.div_ceil(3);
    let soak = Soak {
        certificate_rotations: Remaining(a_third.into()),
        other_rotations: Remaining((rotations - a_third).into()),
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
    /// Installs one webhook, and rotates its CA until no rotation is left for its kind.
    fn keep_rotating(&self, webhook_kind: &WebhookKind, mut random: fastrand::Rng) {
        let mut hook = webhook_kind.install();
        let admissions = Admissions::start(&hook, &self.lagging);
        let possible = faults::possible_for(webhook_kind);
        let remaining = if webhook_kind.has_certificate() {
            &self.certificate_rotations
        } else {
            &self.other_rotations
        };
        while let Some(left) = remaining.take() {
            let fault = possible[random.usize(..possible.len())];
            println!(
                "{} {} rotates with {fault:?}; {left} left",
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
