//! Decides when to restart a workload whose Pods do not load a new leaf.
//!
//! "Restarts" in `docs/rotation.md` explains the rules, and comments here cite them by name.

mod overdue;
mod planner;
mod restarter;
#[cfg(test)]
mod tests;

#[cfg(feature = "cli")]
pub use planner::RestartActions;
pub use restarter::Restarter;
