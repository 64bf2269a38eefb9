//! The user's choice of how to reach the cluster.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

/// How to reach the cluster.
///
/// The public `Settings` holds one, and was released as unwind safe. kube's types do not claim to
/// be, hence `AssertUnwindSafe`.
#[derive(Clone)]
pub enum Connection {
    /// Find the cluster as kubectl does: in the kubeconfig, or else by the Pod's service account.
    Infer { context: Option<String> },
    /// Open our own connections with this configuration.
    Config(Arc<AssertUnwindSafe<kube::Config>>),
    /// Send every request through this client.
    Client(Arc<AssertUnwindSafe<kube::Client>>),
}

/// Leaves the configuration out, because it holds credentials.
impl fmt::Debug for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Infer { context } => out.debug_struct("Infer").field("context", context).finish(),
            Self::Config(_) => out.write_str("Config"),
            Self::Client(_) => out.write_str("Client"),
        }
    }
}
