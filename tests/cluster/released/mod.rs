//! Checks on a cluster that this build stays compatible with the released commits.
//!
//! A pin is a file under `tests/released` that records what a release stored or showed. The README
//! there lists them.

mod annotations;
mod controller_stored;
mod controller_upgrade;
mod crds;
mod pins;
mod releases;
mod sidecar;
mod two_webhooks;
