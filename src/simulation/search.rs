//! The tests that play random histories.

use std::{env, thread};

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use super::{generate, history::History, player::play, without::Without};

/// Fixed, and not taken from the number of cores, so that every machine plays the same histories.
const DEFAULT_SEEDS: [u32; 4] = [0, 1, 2, 3];
const DEFAULT_HISTORIES: u32 = 200;

#[test]
fn every_history_keeps_the_promise_and_converges() {
    let histories = number_from_env("SIMULATE_HISTORIES").unwrap_or(DEFAULT_HISTORIES);
    let seeds = match number_from_env("SIMULATE_SEED") {
        Some(seed) => vec![seed],
        None => DEFAULT_SEEDS.to_vec(),
    };
    let per_seed = histories.div_ceil(seeds.len() as u32);
    thread::scope(|scope| {
        for seed in seeds {
            scope.spawn(move || {
                if let Err(failure) = search(seed, per_seed, Without::Nothing) {
                    panic!(
                        "seed {seed}: {failure}\nreplay: SIMULATE_SEED={seed} \
                         SIMULATE_HISTORIES={per_seed} cargo test --lib every_history"
                    );
                }
            });
        }
    });
    println!("{histories} histories, no counterexample");
}

#[test]
fn each_rule_is_needed() {
    for without in [
        Without::Settling,
        Without::Reports,
        Without::Conditions,
        Without::Outsiders,
        Without::WholePod,
    ] {
        let Err(TestError::Fail(why, _)) = search(0, 5000, without) else {
            panic!("no counterexample without {without:?}")
        };
        assert!(
            why.message().contains("does not verify"),
            "without {without:?}: {why}"
        );
        println!("without {without:?}: {why}");
    }
}

/// Plays the first `cases` histories of a seed, and stops at a counterexample.
fn search(seed: u32, cases: u32, without: Without) -> Result<(), TestError<History>> {
    // A counterexample that is expected is not worth the time to shrink it.
    let max_shrink_iters = if without == Without::Nothing { 2000 } else { 0 };
    let config = Config {
        cases,
        max_shrink_iters,
        rng_seed: RngSeed::Fixed(seed.into()),
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config).run(&generate::history(), |history| {
        play(&history, without).map_err(TestCaseError::fail)
    })
}

/// The number in an environment variable, if that is set.
pub fn number_from_env(name: &str) -> Option<u32> {
    let text = env::var(name).ok()?;
    match text.parse() {
        Ok(number) => Some(number),
        Err(error) => panic!("{name}={text}: {error}"),
    }
}
