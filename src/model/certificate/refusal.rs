//! Why a Certificate or an Issuer is not ready.

/// Why an object is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The reason of its `Ready` condition.
    pub reason: &'static str,
    /// The cause and the fix.
    pub message: String,
}

impl Refusal {
    pub const UNSUPPORTED: &str = "Unsupported";

    pub fn new(reason: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            reason,
            message: crate::text::sanitize(message.as_ref()),
        }
    }

    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new("InvalidSpec", message)
    }

    pub fn unsupported(what: &str) -> Self {
        Self::new(
            Self::UNSUPPORTED,
            format!("certkeel does not support {what}: remove that, or use cert-manager"),
        )
    }
}
