//! How to reach the cluster.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

/// How to reach the cluster. `Settings` was released as unwind safe, which kube's types do not claim to be.
#[derive(Clone)]
pub enum Connection {
    /// As kubectl finds it.
    Infer {
        context: Option<String>,
    },
    Config(Arc<AssertUnwindSafe<kube::Config>>),
    Client(Arc<AssertUnwindSafe<kube::Client>>),
}

/// It shows no credentials.
impl fmt::Debug for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Infer { context } => out.debug_struct("Infer").field("context", context).finish(),
            Self::Config(_) => out.write_str("Config"),
            Self::Client(_) => out.write_str("Client"),
        }
    }
}
