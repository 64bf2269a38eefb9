//! Every decision about what to write, and when.
//!
//! The code here is pure. It takes what is known of the cluster ([`crate::model`]), the settings
//! and the time, and returns values that say what to do. [`crate::runtime`] calls it in loops, and
//! [`crate::cluster`] sends the requests. Unit tests and the simulation therefore run the same
//! decisions as production, with no API server.
//!
//! Start with [`rotation`], whose rules are in `docs/rules.md`.
//!
//! | Module | Decides |
//! |---|---|
//! | [`rotation`] | The next writes to one webhook's CA Secret, serving Secret and bundles |
//! | [`delivery`] | Which pair a replica serves, what a Pod reports, and when to wake a Pod |
//! | [`restart`] | When to restart a workload whose Pods keep serving an old leaf |
//! | [`election`] | When to take, renew or give up the Lease |
//! | `services` | Which labelled Services the controller serves, and with what settings |
//! | `certificates` | What cert-manager's Certificates and Issuers ask for, and their statuses |
//! | `assist` | Which Pods of an unmanaged webhook to wake or restart |
//! | [`ownership`] | Which existing object needs an owner reference, or its label back |
//! | [`permissions`] | Which permissions need an access review, and what the answers mean |
//! | [`live_pods`] | Which Pods of a live list count when a plan is confirmed |
//! | [`writes`] | What the request for a planned write holds |
//! | [`lease_writes`] | What the requests that take, renew and release the Lease hold |
//! | `handover` | What `certkeel uninstall` does while the old issuer takes over |
//! | `uninstall` | What `certkeel uninstall` deletes, and what it only unmarks |

#[cfg(test)]
mod arbitrary_input;
#[cfg(feature = "cli")]
pub mod assist;
#[cfg(feature = "cli")]
pub mod certificates;
pub mod delivery;
pub mod election;
#[cfg(feature = "cli")]
pub mod handover;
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
