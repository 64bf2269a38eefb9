//! What an API server's call is made of: a Service with its endpoints, a port and a host name.

use std::{net::IpAddr, sync::Arc};

use super::{
    called_port::CalledPort, endpoint_slice::EndpointSlice, known::Known, pod::PodInfo,
    service::Service,
};

/// A Service that an entry calls, and what is behind it.
#[derive(Clone, Default)]
pub struct CalledService {
    pub service: Known<Service>,
    /// The Pods behind it, or `None` if they have not been read.
    pub pods: Option<Vec<Arc<PodInfo>>>,
    /// Its EndpointSlices, or `None` if they have not been read. Only the commands read them.
    pub slices: Option<Vec<EndpointSlice>>,
}

/// One TLS connection that an API server makes to a Pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub pod: String,
    /// The Pod's address in the Service's first IP family.
    pub address: IpAddr,
    pub to: CalledPort,
}
