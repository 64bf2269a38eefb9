//! The leader's decisions for one serving Secret: a snapshot goes in, and writes and the next
//! deadline come out.
//!
//! `docs/rules.md` explains the rules, and comments here cite them by name. Start reading at
//! `decide.rs`. The modules below each add the methods for one subject to the `Planner`, and call
//! only into modules that come later in this list:
//!
//! - `secrets`, `foreign`, `bundle` and `stalls` are the steps of a plan.
//! - `ca_list`, `new_ca`, `leaf`, `retire`, `ends` and `forced` each choose a write to a Secret.
//! - `peers`, `trust`, `renewal`, `coverage`, `pods`, `anchors`, `ca_state` and `user_ca` answer
//!   questions.
//!
//! `apply.rs` orders the live reads and the writes that carry a plan out.

pub mod action;
mod anchors;
pub mod apply;
pub mod awaited;
pub mod bundle;
mod ca_list;
mod ca_state;
mod coverage;
mod decide;
mod ends;
mod forced;
pub mod foreign;
pub mod history;
mod leaf;
pub mod left_alone;
mod new_ca;
mod output;
mod peers;
mod planner;
mod pods;
mod renewal;
mod retire;
mod secrets;
mod stalls;
#[cfg(test)]
pub mod tests;
pub mod trust;
mod user_ca;

#[cfg(feature = "cli")]
pub use decide::observe;
pub use decide::plan;
pub use output::Plan;
