//! Ends TLS for a webhook that speaks plain HTTP on loopback. It copies bytes and does not read them.

use std::{collections::VecDeque, io, net::SocketAddr, sync::Arc, time::Duration};

use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{oneshot, watch},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::net;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 256;
/// The longest that an API server waits for a webhook.
const LONGEST_DRAIN: Duration = Duration::from_secs(30);
/// While draining, a connection whose last bytes were an answer closes after this much silence.
const QUIET: Duration = Duration::from_millis(500);

/// Serves until `stop`, and then until the requests in flight have their answers.
pub async fn serve(listener: TcpListener, mut config: ServerConfig, forward: SocketAddr, stop: CancellationToken) {
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let (mut connections, mut shaking) = (JoinSet::new(), VecDeque::<oneshot::Sender<()>>::new());
    while let Some(stream) = stop.run_until_cancelled(net::accept(&listener)).await {
        while connections.try_join_next().is_some() {}
        // At the limit the oldest handshake gives way, so that stalled clients cannot lock the API server out.
        shaking.retain(|place| !place.is_closed());
        if shaking.len() >= MOST_HANDSHAKES {
            shaking.pop_front();
        }
        let (place, evicted) = oneshot::channel();
        shaking.push_back(place);
        connections.spawn(connect(acceptor.clone(), stream, evicted, forward, stop.clone()));
    }
    drop(listener);
    drop(timeout(LONGEST_DRAIN, connections.join_all()).await);
}

async fn connect(
    acceptor: TlsAcceptor,
    stream: TcpStream,
    evicted: oneshot::Receiver<()>,
    forward: SocketAddr,
    stop: CancellationToken,
) -> io::Result<()> {
    let client = tokio::select! {
        client = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)) => client??,
        _ = evicted => return Ok(()),
    };
    let mut webhook = timeout(HANDSHAKE_TIMEOUT, TcpStream::connect(forward)).await?.inspect_err(|error| {
        tracing::warn!("the front cannot reach the webhook at {forward}: {error}");
    })?;
    webhook.set_nodelay(true)?;
    let ((from_client, mut to_client), (from_webhook, to_webhook)) = (tokio::io::split(client), webhook.split());
    let asked = watch::Sender::new(false);
    let requests = async {
        pump(from_client, to_webhook, || asked.send_modify(|asked| *asked = true)).await?;
        // The client has said all it has to say, and may still wait for the answer.
        tokio::time::sleep(LONGEST_DRAIN).await;
        Ok(())
    };
    let drained = async {
        stop.cancelled().await;
        let mut asked = asked.subscribe();
        while timeout(QUIET, asked.changed()).await.is_ok() || *asked.borrow() {}
    };
    tokio::select! {
        result = requests => return result,
        result = pump(from_webhook, &mut to_client, || asked.send_modify(|asked| *asked = false)) => return result,
        () = drained => {}
    }
    to_client.shutdown().await
}

async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, moved: impl Fn()) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(16 << 10);
    while from.read_buf(&mut buffer).await? > 0 {
        moved();
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    to.shutdown().await
}
