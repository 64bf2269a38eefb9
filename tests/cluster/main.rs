//! Scenarios on a real API server and kubelet. `make test` starts the lab for them.

mod adoption;
mod awkward_pods;
mod certificates;
mod connection;
mod controller;
mod delivery;
mod doctor;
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
mod strangers;
#[path = "../support/mod.rs"]
mod support;
mod survey;
mod targets;
mod uninstall;
mod verdict;
mod whole_cluster;
