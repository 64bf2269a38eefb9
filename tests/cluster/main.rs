//! Scenarios on a real API server and kubelet. `make test` starts the lab for them.
//!
//! Each test installs a webhook in a namespace of its own, with the helpers in `tests/support`.
//! Many run under traffic: a thread sends admission requests throughout, and none of them may fail.

mod adoption;
mod certificates;
mod chain_verdicts;
mod connection;
mod controller;
mod delivery;
mod doctor;
mod foreign_secrets;
mod front;
mod inject;
mod install;
mod issuers;
mod library;
mod outages;
mod packaging;
mod policy;
mod released;
mod restarts;
mod revisions;
mod rotation;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod survey;
mod targets;
mod uninstall;
mod unmanaged;
mod unusual_pods;
mod verdicts;
mod whole_cluster;
