//! The health port: the kubelet's probes, `/metrics` and `/status`.

pub mod replica;
pub mod server;
