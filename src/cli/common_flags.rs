//! Reads and checks the flags that several subcommands take and the library does not.

use std::net::{Ipv4Addr, SocketAddr};

use crate::{
    error::Error,
    settings::{FlagValue, Flags, flags},
};

/// The two ends of the front, the proxy that terminates TLS for a webhook that speaks plain HTTP.
#[derive(Clone, Copy)]
pub struct FrontAddresses {
    /// Where the front accepts TLS.
    pub listen: SocketAddr,
    /// The webhook's own port, always on a loopback address.
    pub forward: SocketAddr,
}

/// Reads `--listen` and `--forward`. Returns `None` if neither is given.
pub fn front_addresses(given: &Flags) -> Result<Option<FrontAddresses>, Error> {
    let listen = flags::LISTEN.read(given)?;
    let given_forward = flags::FORWARD.read(given)?;
    if listen.is_none() && given_forward.is_none() {
        return Ok(None);
    }
    let (Some(listen), Some(given_forward)) = (listen, given_forward) else {
        return Err(Error::Settings(
            "--listen and --forward go together, as in --listen :8443 --forward 127.0.0.1:8080"
                .into(),
        ));
    };

    let mut forward = given_forward;
    if forward.ip().is_unspecified() {
        forward.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let forwards_to_itself = forward.port() == listen.port()
        && (listen.ip().is_unspecified() || listen.ip() == forward.ip());
    if !forward.ip().is_loopback() || forward.port() == 0 || forwards_to_itself {
        let fix = "plain HTTP must stay in the Pod: use the webhook's own loopback port, such as 127.0.0.1:8080";
        return Err(Error::flag(
            flags::FORWARD.name,
            &given_forward.to_text(),
            fix,
        ));
    }
    Ok(Some(FrontAddresses { listen, forward }))
}

/// Reads `--image`, which has no default.
pub fn image(given: &Flags) -> Result<String, Error> {
    let image = flags::IMAGE.read(given)?.unwrap_or_default();
    if image.is_empty() || !image.bytes().all(|byte| byte.is_ascii_graphic()) {
        let fix = "name certkeel's image, as in --image example.com/certkeel:0.2.0";
        return Err(Error::flag("image", &image, fix));
    }
    Ok(image)
}
