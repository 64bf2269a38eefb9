//! Serves one connection of the front: the TLS handshake with the client, and then the copying of
//! bytes between the client and the webhook.

use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::watch,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::connections::{Activity, LONGEST_REQUEST};

/// The limit for the client's TLS handshake, and again for connecting to the webhook.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// While the front drains, a connection without a request in flight is closed after this much
/// silence.
const DRAIN_SILENCE: Duration = Duration::from_millis(500);

/// The most that one TLS record holds.
const BUFFER_SIZE: usize = 16 << 10;

/// Proxies the client on `stream` to the webhook at `forward`, and keeps `activity` up to date.
/// After `stop`, it closes the connection once no request is in flight.
pub async fn serve_connection(
    acceptor: TlsAcceptor,
    stream: TcpStream,
    activity: &watch::Sender<Activity>,
    forward: SocketAddr,
    stop: CancellationToken,
) -> io::Result<()> {
    let client = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
    activity.send_replace(Activity::AwaitingFirstRequest(Instant::now()));
    let mut webhook = connect_to_webhook(forward).await?;

    let (from_client, mut to_client) = tokio::io::split(client);
    let (from_webhook, to_webhook) = webhook.split();
    let requests = async {
        copy(
            from_client,
            to_webhook,
            activity,
            Activity::AwaitingResponse,
        )
        .await?;
        // The client has closed its sending side, but may still be waiting for the response.
        tokio::time::sleep(LONGEST_REQUEST).await;
        Ok(())
    };
    tokio::select! {
        result = requests => return result,
        result = copy(from_webhook, &mut to_client, activity, Activity::Idle) => return result,
        () = wait_until_drained(activity, &stop) => {}
    }
    to_client.shutdown().await
}

async fn connect_to_webhook(address: SocketAddr) -> io::Result<TcpStream> {
    let connected = timeout(HANDSHAKE_TIMEOUT, TcpStream::connect(address)).await?;
    if let Err(error) = &connected {
        tracing::warn!("the front cannot reach the webhook at {address}: {error}");
    }
    let webhook = connected?;
    webhook.set_nodelay(true)?;
    Ok(webhook)
}

/// Copies until `from` ends, and then shuts `to` down. Whenever bytes arrive, `activity` is set to
/// `activity_on_bytes` with the time.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    activity: &watch::Sender<Activity>,
    activity_on_bytes: fn(Instant) -> Activity,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_SIZE);
    loop {
        let bytes_read = from.read_buf(&mut buffer).await?;
        if bytes_read == 0 {
            return to.shutdown().await;
        }
        activity.send_replace(activity_on_bytes(Instant::now()));
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
}

/// Waits for `stop`, and then until the connection is silent with no request in flight.
async fn wait_until_drained(activity: &watch::Sender<Activity>, stop: &CancellationToken) {
    stop.cancelled().await;
    let mut latest = activity.subscribe();
    loop {
        let was_silent = timeout(DRAIN_SILENCE, latest.changed()).await.is_err();
        let has_request_in_flight = matches!(*latest.borrow(), Activity::AwaitingResponse(_));
        if was_silent && !has_request_in_flight {
            return;
        }
    }
}
