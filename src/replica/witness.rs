//! Finding out what the webhook beside a sidecar serves.

use std::time::Duration;

use tokio::sync::watch;

use crate::{Certificate, channel::publish, pki::Chain, tls};

const SOONEST: Duration = Duration::from_millis(20);
/// While the webhook has not come up or caught up.
const BEHIND: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(5);

/// Shakes hands from the first delivery on, and often after each. It never ends.
pub async fn run(
    port: u16,
    host: String,
    mut delivered: watch::Receiver<Option<Certificate>>,
    served: &watch::Sender<Option<Chain>>,
) {
    drop(delivered.wait_for(Option::is_some).await);
    let mut pause = SOONEST;
    let mut misses = 0;
    loop {
        let chain = tls::served_on(port, &host).await;
        let expected = delivered.borrow().clone();
        let current = chain.as_ref().map(Chain::leaf) == expected.as_ref().map(|delivered| delivered.pair.cert());
        // One lost handshake with a busy webhook must not take its Pod out of the Service.
        misses = if chain.is_some() { 0 } else { misses + 1 };
        if misses != 1 {
            publish(served, chain);
        }
        tokio::select! {
            _ = delivered.changed() => pause = SOONEST,
            () = tokio::time::sleep(if current { IDLE } else { pause }) => pause = pause.mul_f64(1.2).min(BEHIND),
        }
    }
}
