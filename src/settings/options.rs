//! The settings that concern one replica, as opposed to the webhook as a whole.

use std::{net::SocketAddr, num::NonZeroU16, path::PathBuf, str::FromStr};

use super::{delivery::Delivery, flag::Flags, flags};
use crate::{error::Error, pki::KeyType};

/// How one replica gets the certificate, and how it learns what is served.
#[derive(Clone, Debug, Default)]
pub struct ReplicaOptions {
    /// Where the Secret is mounted, or where direct delivery writes the files.
    pub cert_dir: Option<PathBuf>,
    /// `None` leaves the choice to [`is_mounted`](Self::is_mounted).
    pub delivery: Option<Delivery>,
    /// The replica's own Pod, from `POD_NAME`.
    pub pod_name: Option<String>,
    /// The webhook's TLS port, where a probe finds out what is served.
    pub verify_port: Option<u16>,
    /// The webhook's plain HTTP address, if certkeel ends TLS in front of it.
    pub forward: Option<SocketAddr>,
    /// The port on which certkeel then serves TLS.
    pub listen_port: Option<u16>,
}

impl ReplicaOptions {
    /// Reads the options. The caller sets `pod_name`, `forward` and `listen_port`.
    pub fn from_flags(given: &Flags) -> Result<Self, Error> {
        Ok(Self {
            cert_dir: flags::CERT_DIR.read(given)?,
            delivery: flags::DELIVERY.read(given)?,
            pod_name: None,
            verify_port: flags::VERIFY_PORT.read(given)?.map(NonZeroU16::get),
            forward: None,
            listen_port: None,
        })
    }

    /// Adds the flags that the leader publishes on the Lease.
    pub fn write_flags(&self, published: &mut Flags) {
        let delivery = if self.is_mounted() {
            Delivery::Mount
        } else {
            Delivery::Direct
        };
        flags::CERT_DIR.write(published, self.cert_dir.as_ref());
        flags::DELIVERY.write(published, Some(&delivery));
    }

    /// Whether the certificate arrives through the Secret's volume, which is the default when there
    /// is a `cert_dir`.
    pub fn is_mounted(&self) -> bool {
        self.cert_dir.is_some() && self.delivery != Some(Delivery::Direct)
    }
}

// These two are part of the public API. They are not beside their types, because `flags/`
// imports those.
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
