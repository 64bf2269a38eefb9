//! Scenarios on a real API server and kubelet. `make test` starts the lab for them.

mod adoption;
mod connection;
mod delivery;
mod doctor;
mod front;
mod install;
mod issuers;
mod library;
mod packaging;
mod policy;
mod released;
mod rotation;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod targets;
mod whole_cluster;
