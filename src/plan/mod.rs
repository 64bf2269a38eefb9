//! Decisions.

#[cfg(feature = "cli")]
pub mod certificates;
pub mod delivery;
pub mod election;
pub mod lease_writes;
pub mod live_pods;
pub mod ownership;
pub mod permissions;
pub mod restart;
pub mod rotation;
#[cfg(feature = "cli")]
pub mod services;
#[cfg(feature = "cli")]
pub mod uninstall;
pub mod writes;
