//! The model for Certificates: many Secrets, chains of CAs, several namespaces, and restarts.
//!
//! The model one level up has a single Secret, and varies what goes wrong between a process and
//! the API server. This one takes watches to be prompt, and varies the objects. It stores them as
//! JSON, so the real parsers and the real patches run too. Time advances in seconds.
//!
//! | File | Contents |
//! |---|---|
//! | `api` | The API server |
//! | `workload` | A Deployment or StatefulSet, with its Pods and their kubelets |
//! | `controller` | The controller's passes, and the tasks of each Certificate or labelled Service |
//! | `world` | All of those on one clock, with the checks |
//! | `objects`, `user` | What a user creates, and what they do to it later |
//! | `fields` | What a Certificate's fields do to its Secret and its status |
//! | `situations`, `leaks`, `search` | Fixed histories, those with `--force`, and random ones |
//!
//! # What is checked
//!
//! After every second:
//!
//! - Each called Service has a ready Pod, and what each ready Pod serves verifies against every
//!   version of the bundle that an API server may have cached. That API server's clock may lag.
//! - Peers verify each other through the `ca.crt` that they have loaded.
//! - No bundle holds more CAs than the history allows.
//!
//! Once the faults have ended, the bundles stop being written, apart from scheduled rotations.
//! `SIMULATE_SEED`, `SIMULATE_HISTORIES` and `SIMULATE_TRACE` work as one level up.

mod api;
mod controller;
mod fields;
mod leaks;
mod objects;
mod search;
mod situations;
mod user;
mod workload;
mod world;
