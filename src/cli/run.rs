//! `certkeel run`: the sidecar, with or without the front.

use std::net::SocketAddr;

use tokio_util::sync::CancellationToken;

use super::terminal::{self, Signals};
use crate::{
    Error, Settings, net,
    settings::{FlagValue, Flags, flags},
    tls::front,
};

pub async fn run(given: &Flags) -> Result<(), Error> {
    let mut settings = Settings::from_flags(given)?;
    settings = settings.checked()?;
    let front = front_addresses(given)?;
    if front.is_some() && settings.replica.verify_port.is_some() {
        return Err(Error::Settings(
            "--verify-port and --listen exclude each other: keep one".into(),
        ));
    }
    settings.replica.forward = front.map(|(_, forward)| forward);
    terminal::start_logging(given)?;
    let mut signals = Signals::new()?;
    let front = match front {
        Some((listen, forward)) => Some((net::listen("listen", listen).await?, forward)),
        None => None,
    };
    let keel = settings.start().await?;
    let drain = CancellationToken::new();
    let front = front.map(|(listener, forward)| {
        tokio::spawn(front::serve(
            listener,
            keel.server_config(),
            forward,
            drain.clone(),
        ))
    });
    tokio::select! {
        failure = keel.stopped() => return failure,
        () = signals.next() => drain.cancel(),
    }
    let drained = async {
        keel.shutdown().await;
        if let Some(front) = front {
            front.await.unwrap_or_default();
        }
    };
    // The first signal drains, and the second aborts.
    tokio::select! {
        () = drained => Ok(()),
        () = signals.next() => Err(Error::Local("stopped by a second signal".into())),
    }
}

pub fn front_addresses(given: &Flags) -> Result<Option<(SocketAddr, SocketAddr)>, Error> {
    let (listen, asked) = match (flags::LISTEN.read(given)?, flags::FORWARD.read(given)?) {
        (None, None) => return Ok(None),
        (Some(listen), Some(forward)) => (listen, forward),
        _ => {
            return Err(Error::Settings(
                "--listen and --forward go together, as in --listen :8443 --forward 127.0.0.1:8080"
                    .into(),
            ));
        }
    };
    let mut forward = asked;
    if forward.ip().is_unspecified() {
        forward.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let circular = forward.port() == listen.port()
        && (listen.ip().is_unspecified() || listen.ip() == forward.ip());
    if !forward.ip().is_loopback() || forward.port() == 0 || circular {
        let fix = "plain HTTP must stay in the Pod: use the webhook's own loopback port, such as 127.0.0.1:8080";
        return Err(Error::flag(flags::FORWARD.name, &asked.to_text(), fix));
    }
    Ok(Some((listen, forward)))
}
