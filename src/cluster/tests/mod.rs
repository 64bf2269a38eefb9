//! Tests of `cluster/` against a fake API server, on paused time.

mod applying;
mod fake_api;
mod golden;
mod permissions;
mod stored;
mod watching;
