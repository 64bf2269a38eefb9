//! What belongs to one replica, and what belongs to one process.

use std::{net::SocketAddr, num::NonZeroU16, path::PathBuf, str::FromStr};

use super::{Flags, flags};
use crate::{Error, pki::KeyType};

/// How one replica gets the certificate, and how it learns what is served.
#[derive(Clone, Debug, Default)]
pub struct ReplicaOptions {
    pub cert_dir: Option<PathBuf>,
    pub delivery: Option<Delivery>,
    pub pod_name: Option<String>,
    /// Where a handshake shows what the webhook serves.
    pub verify_port: Option<u16>,
    /// The webhook behind the front.
    pub forward: Option<SocketAddr>,
}

/// How the certificate gets from the Secret to a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// Through the Secret's volume, which the kubelet fills.
    Mount,
    /// Straight from a watch of the Secret.
    Direct,
}

impl ReplicaOptions {
    pub fn from_flags(given: &Flags) -> Result<Self, Error> {
        Ok(Self {
            cert_dir: flags::CERT_DIR.read(given)?,
            delivery: flags::DELIVERY.read(given)?,
            pod_name: None,
            verify_port: flags::VERIFY_PORT.read(given)?.map(NonZeroU16::get),
            forward: None,
        })
    }

    /// Adds the flags that the Lease shows.
    pub fn write_flags(&self, all: &mut Flags) {
        let delivery = if self.is_mounted() {
            Delivery::Mount
        } else {
            Delivery::Direct
        };
        flags::CERT_DIR.write(all, self.cert_dir.as_ref());
        flags::DELIVERY.write(all, Some(&delivery));
    }

    pub fn is_mounted(&self) -> bool {
        self.cert_dir.is_some() && self.delivery != Some(Delivery::Direct)
    }
}

impl FromStr for Delivery {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        flags::DELIVERY.parse(text)
    }
}

impl FromStr for KeyType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        flags::KEY_TYPE.parse(text)
    }
}
