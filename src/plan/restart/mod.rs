//! Decides when to restart a workload whose Pods do not load a new leaf.
//!
//! See "Rules of a restart" in `docs/rules.md`. Comments here cite those rules by name.

mod overdue;
mod planner;
mod restarter;
#[cfg(test)]
mod tests;

#[cfg(feature = "cli")]
pub use planner::RestartActions;
pub use restarter::Restarter;
