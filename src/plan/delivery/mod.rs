//! Delivery.

pub mod annotate;
pub mod ca_memory;
pub mod handshakes;
pub mod hold;
pub mod load;
pub mod pod_agent;
pub mod replica;
pub mod takeover;
#[cfg(test)]
mod tests;
pub mod trust;
