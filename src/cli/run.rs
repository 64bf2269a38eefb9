//! `certkeel run`: the sidecar, with or without the front.

use tokio_util::sync::CancellationToken;

use super::{
    common_flags::front_addresses,
    terminal::{self, Signals},
};
use crate::{builder::Settings, error::Error, net, settings::Flags, tls::front};

/// Runs until a signal or a fatal error. The first signal drains, and a second one aborts.
pub async fn run(given: &Flags) -> Result<(), Error> {
    let mut settings = Settings::from_flags(given)?.checked()?;
    let addresses = front_addresses(given)?;
    if addresses.is_some() && settings.replica.verify_port.is_some() {
        return Err(Error::Settings(
            "--verify-port and --listen exclude each other: keep one".into(),
        ));
    }
    settings.replica.forward = addresses.map(|addresses| addresses.forward);
    settings.replica.listen_port = addresses.map(|addresses| addresses.listen.port());
    terminal::start_logging(given)?;
    let mut signals = Signals::new()?;

    // Bind first, so that a port that is taken fails the command before anything has started.
    let listener = match addresses {
        Some(addresses) => Some(net::listen("listen", addresses.listen).await?),
        None => None,
    };
    let keel = settings.start().await?;
    let drain = CancellationToken::new();
    let mut front_task = None;
    if let (Some(listener), Some(addresses)) = (listener, addresses) {
        let config = keel.server_config();
        let serve = front::serve(listener, config, addresses.forward, drain.clone());
        front_task = Some(tokio::spawn(serve));
    }

    tokio::select! {
        result = keel.stopped() => return result,
        () = signals.next() => drain.cancel(),
    }
    let drained = async {
        keel.shutdown().await;
        if let Some(task) = front_task {
            // The process is exiting, so it does not matter how the task ended.
            let _ = task.await;
        }
    };
    tokio::select! {
        () = drained => Ok(()),
        () = signals.next() => Err(Error::Local("stopped by a second signal".into())),
    }
}
