//! Runs the real planner, writer, election and replica logic against a model of a cluster, on
//! simulated time. It is built only for tests.
//!
//! A *history* is a set of Pods and a list of faults with the pauses between them. Playing it
//! advances the model in *ticks* of a quarter of a second, and checks it after each.
//!
//! # What is modelled
//!
//! | File | Models |
//! |---|---|
//! | `cluster` | The API server: both Secrets, two targets, the Pods and the Lease |
//! | `timeline` | Every version of an object, so that a reader can lag and a fault can restore |
//! | `watches` | A process's watches, which lag, freeze and miss versions |
//! | `process` | A certkeel process: its clock, and writes that take a tick each to arrive |
//! | `node` | A Pod: its kubelet, a webhook with two workers, and crashes and stalls |
//!
//! `history` lists the faults, `generate` makes random histories, and `player` plays one. The tests
//! are in `search` (random histories) and `situations` (fixed ones).
//!
//! Certificates, adoption and restarts have a model of their own in `certificates`. The async
//! runtime, HTTP, TLS handshakes and insecure APIServices are not modelled. The cluster tests cover
//! those.
//!
//! # What is checked
//!
//! - After every tick, each leaf that a Pod serves verifies against each version of each bundle
//!   that an API server may still have cached. This excuses a bundle that someone else broke, a CA
//!   that `--force` drops, a blocked target that is left behind, and a leaf's last 5 seconds.
//! - After every tick, each leaf has the names that its Pod needs.
//! - A process sends a leader's write only while it may hold the Lease.
//! - After the last fault, the cluster settles on one CA and the writes stop.
//!
//! The third is in `process`, and the others are in `checks`. To show that the checks can fail,
//! `without` switches one of certkeel's rules off, and tests expect a counterexample.
//!
//! # How to replay a seed
//!
//! The random search runs the seeds 0 to 3, and each seed always gives the same sequence of
//! histories. A failure prints its seed, the command that replays it, and the history, shrunk.
//!
//! ```sh
//! SIMULATE_SEED=2 SIMULATE_HISTORIES=50 cargo test --lib every_history -- --nocapture
//! ```
//!
//! | Variable | Effect |
//! |---|---|
//! | `SIMULATE_HISTORIES` | How many histories run, over all seeds. The default is 200 |
//! | `SIMULATE_SEED` | Runs only this seed, which may be any number |
//! | `SIMULATE_TRACE` | Prints each write to a Secret or a target: tick, process, object, reason |
//!
//! To debug a failure, copy the shrunk history into a test in `situations`, and run that test with
//! `SIMULATE_TRACE=1`. Keys are generated afresh, so fingerprints differ from run to run. `make
//! simulate` runs 100,000 histories in an optimized build.
//!
//! # How to extend it
//!
//! - For a new fault, add a variant to `history::Fault` and an arm to `Player::inflict`. Add it to
//!   `generate::fault` if the random search should use it. Any change to `generate` changes the
//!   histories of every seed.
//! - For a new rule, add a variant to `without::Without`, make the model hide from certkeel what
//!   the rule needs, and add a test to `situations` that calls `assert_needs`.

mod certificates;
mod checks;
mod cluster;
mod generate;
mod history;
mod node;
mod player;
mod process;
mod search;
mod situations;
mod timeline;
mod watches;
mod without;
