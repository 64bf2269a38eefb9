//! Checks, with no cluster, that a program or script written for a release still works.
//!
//! `README.md` in this folder lists what each release has pinned.

mod api;
#[path = "3704765/api.rs"]
mod api_3704765;
mod flags;
