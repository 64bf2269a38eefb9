//! The port and host name of a call, as a Pod's report stores them.

use serde::{Deserialize, Serialize};

use crate::pki::Name;

/// A Pod's port, and the host name that an API server asks for on it. A server may present a
/// different certificate for each. The field names are stored in a Pod's report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CalledPort {
    pub port: u16,
    pub host: Name,
}
