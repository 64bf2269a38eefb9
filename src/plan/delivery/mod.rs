//! Which pair a replica serves, what a Pod reports, and when to wake a Pod's kubelet.
//!
//! The rules are under "Rules of a replica" in `docs/rules.md`. There are two entry points:
//! [`replica::Replica::decide`] for a replica in its own Pod, and [`pod_agent::PodAgent::decide`]
//! for the controller, which acts from outside for a Pod that has no replica.
//!
//! | File | Contents |
//! |---|---|
//! | `context` | The inputs of one decision |
//! | `secret_leaf` | Since when the Secret has held its leaf |
//! | `startup` | "Wait for a certificate" |
//! | `load` | "Hold untrusted pairs", and the other checks of a pair |
//! | `hold` | Why a pair is not loaded yet |
//! | `handshakes` | What a series of handshakes shows about a Pod |
//! | `ports` | Which of a Pod's ports serve from the Secret |
//! | `annotator` | "Wake the kubelet" and "Report what is served" |
//! | `waker` | "Wake the kubelet" for every Pod that mounts a Certificate's Secret |
//! | `trust`, `ca_memory` | "Add missing trust" |
//! | `takeover` | "Take over the Lease" |

pub mod annotator;
pub mod ca_memory;
pub mod context;
pub mod handshakes;
pub mod hold;
pub mod load;
#[cfg(feature = "cli")]
pub mod pod_agent;
#[cfg(feature = "cli")]
pub mod ports;
pub mod replica;
pub mod secret_leaf;
mod startup;
pub mod takeover;
#[cfg(test)]
mod tests;
pub mod trust;
#[cfg(feature = "cli")]
pub mod waker;
