//! Compares what the commands and the leader say of a webhook with what the API server's calls do.
//!
//! A seed gives a [`case::Case`]: who manages the webhook, its size, and up to two quirks. A quirk
//! is a fault, or something unusual that is still right. `make verdicts` runs 300 seeds, and
//! `make verdicts SEEDS=17,42` repeats some.

mod build;
mod calls;
mod case;
mod compare;
mod firewall;
mod quirks;
mod scenarios;
mod user;

use std::{collections::BTreeMap, panic::catch_unwind, sync::Mutex};

use case::Case;

/// None of these has an APIService, since a broken one disturbs the other tests.
const FIXED_SEEDS: [u64; 5] = [6, 11, 12, 14, 232];
/// A case mostly waits for its Pods.
const CASES_AT_ONCE: usize = 4;

#[test]
fn generated_webhooks_get_the_verdict_of_the_api_server() {
    let (seeds, workers) = match std::env::var("VERDICT_SEEDS") {
        Ok(text) => (parse_seeds(&text), CASES_AT_ONCE),
        Err(_) => (FIXED_SEEDS.to_vec(), 1),
    };
    let remaining = Mutex::new(seeds.iter());
    let counts = Mutex::new(BTreeMap::<String, usize>::new());
    let failed = Mutex::new(Vec::new());
    let next_seed = || remaining.lock().unwrap().next().copied();
    let work = || {
        while let Some(seed) = next_seed() {
            let case = Case::from_seed(seed);
            let outcomes = catch_unwind(|| compare::run(&case));
            eprintln!(
                "{case:?}: {}",
                if outcomes.is_ok() { "agrees" } else { "FAILED" }
            );
            match outcomes {
                Ok(outcomes) => {
                    for outcome in outcomes {
                        *counts.lock().unwrap().entry(outcome).or_default() += 1;
                    }
                }
                Err(_) => failed.lock().unwrap().push(seed),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(work);
        }
    });

    for (outcome, count) in counts.into_inner().unwrap() {
        eprintln!("{count:4} {outcome}");
    }
    let failed = failed.into_inner().unwrap();
    assert!(
        failed.is_empty(),
        "of {} seeds, these failed: {failed:?}",
        seeds.len()
    );
}

/// Parses `FIRST..END`, or seeds with commas between.
fn parse_seeds(text: &str) -> Vec<u64> {
    match text.split_once("..") {
        Some((first, end)) => (first.parse().unwrap()..end.parse().unwrap()).collect(),
        None => text.split(',').map(|seed| seed.parse().unwrap()).collect(),
    }
}
