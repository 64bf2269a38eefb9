//! Opens connections to the API server from a kubeconfig or a service account, as kubectl does.
//!
//! kube's own client builder is not used. It installs a process-wide crypto provider, and it speaks
//! only HTTP/1.1, which costs one TLS connection for each watch. Each file here says where else
//! kube differs from kubectl, and `tests/connect` tests those cases.
//!
//! [`kubeconfig`] finds the configuration. [`endpoint`] makes clients from it, which log in with
//! [`credentials`] and run over a [`socket`] that may go through a [`proxy`]. A [`gate`] keeps a
//! new client from opening a connection for each request.

pub mod credentials;
pub mod endpoint;
mod gate;
pub mod kubeconfig;
mod proxy;
mod socket;
