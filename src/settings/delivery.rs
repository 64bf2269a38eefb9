//! The two ways in which a certificate reaches a replica.

/// How the certificate gets from the Secret to a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// Through the Secret's volume, which the kubelet fills.
    Mount,
    /// Straight from a watch of the Secret.
    Direct,
}
