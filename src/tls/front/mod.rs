//! Ends TLS for a webhook that speaks plain HTTP on loopback. It copies bytes and does not read them.

mod connections;

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use connections::{Activity, LONGEST_REQUEST, Places};
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::net::{self, Occasional};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// While draining, a connection whose last bytes were an answer closes after this much silence.
const QUIET: Duration = Duration::from_millis(500);

/// Serves until `stop`, and then until the requests in flight have their answers.
pub async fn serve(
    listener: TcpListener,
    mut config: ServerConfig,
    forward: SocketAddr,
    stop: CancellationToken,
) {
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let mut places = Places::new();
    let mut warnings = Occasional::default();
    while let Some(stream) = stop.run_until_cancelled(net::accept(&listener)).await {
        wait_for_room(&mut places, &mut warnings).await;
        let (acceptor, stop) = (acceptor.clone(), stop.clone());
        places.admit(async move |activity| {
            drop(connect(acceptor, stream, &activity, forward, stop).await)
        });
    }
    drop(listener);
    drop(timeout(LONGEST_REQUEST, places.all_closed()).await);
}

async fn wait_for_room(places: &mut Places, warnings: &mut Occasional) {
    while let Some(limit) = places.reached_limit() {
        if warnings.is_due() {
            tracing::warn!(
                "the front is at its limit of {limit}: new ones wait until the longest idle ones give way"
            );
        }
        // A connection notices new bytes, and a closed one gives up its file descriptors, only when its task runs.
        tokio::task::yield_now().await;
        if !places.make_room(limit, Instant::now()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

async fn connect(
    acceptor: TlsAcceptor,
    stream: TcpStream,
    activity: &watch::Sender<Activity>,
    forward: SocketAddr,
    stop: CancellationToken,
) -> io::Result<()> {
    let client = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
    activity.send_replace(Activity::Opened(Instant::now()));
    let mut webhook = timeout(HANDSHAKE_TIMEOUT, TcpStream::connect(forward))
        .await?
        .inspect_err(|error| {
            tracing::warn!("the front cannot reach the webhook at {forward}: {error}");
        })?;
    webhook.set_nodelay(true)?;
    let ((from_client, mut to_client), (from_webhook, to_webhook)) =
        (tokio::io::split(client), webhook.split());
    let requests = async {
        pump(from_client, to_webhook, || {
            activity.send_modify(|last| *last = Activity::Asking(Instant::now()))
        })
        .await?;
        // The client has said all it has to say, and may still wait for the answer.
        tokio::time::sleep(LONGEST_REQUEST).await;
        Ok(())
    };
    let drained = async {
        stop.cancelled().await;
        let mut last = activity.subscribe();
        while timeout(QUIET, last.changed()).await.is_ok()
            || matches!(*last.borrow(), Activity::Asking(_))
        {}
    };
    tokio::select! {
        result = requests => return result,
        result = pump(from_webhook, &mut to_client, || activity.send_modify(|last| *last = Activity::Idle(Instant::now()))) => return result,
        () = drained => {}
    }
    to_client.shutdown().await
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    moved: impl Fn(),
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(16 << 10);
    while from.read_buf(&mut buffer).await? > 0 {
        moved();
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    to.shutdown().await
}
