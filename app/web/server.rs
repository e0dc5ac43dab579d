//! Takes connections. Any user of this host can make them, so they are bounded before a token is seen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// One more ends the oldest that has shown no token, so strangers cannot keep users out.
const MOST_CONNECTIONS: usize = 256;
/// How long a connection may take over its handshake, or over the head of its next request.
const PATIENCE: Duration = Duration::from_secs(20);
const LARGEST_HEAD: usize = 64 << 10;

/// The other end of a connection.
pub struct Peer {
    pub ip: std::net::IpAddr,
    pub has_shown_token: AtomicBool,
}

pub async fn run(listener: TcpListener, tls: Option<TlsAcceptor>, routes: Router) -> anyhow::Result<()> {
    let mut open: Vec<(JoinHandle<()>, Arc<Peer>)> = Vec::new();
    loop {
        let Ok((socket, from)) = listener.accept().await else {
            // The process may be out of file descriptors, and would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() == MOST_CONNECTIONS {
            let stranger = open.iter().position(|(_, peer)| !peer.has_shown_token.load(Ordering::Relaxed));
            let Some(stranger) = stranger else { continue };
            open.remove(stranger).0.abort();
        }
        let peer = Arc::new(Peer { ip: from.ip(), has_shown_token: AtomicBool::new(false) });
        open.push((tokio::spawn(greet(socket, tls.clone(), routes.clone(), peer.clone())), peer));
    }
}

async fn greet(socket: TcpStream, tls: Option<TlsAcceptor>, routes: Router, peer: Arc<Peer>) {
    _ = socket.set_nodelay(true);
    // A browser whose machine has gone to sleep takes nothing, and must not keep its subscriptions for long.
    _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, 60_000);
    let routes = routes.layer(Extension(peer));
    match tls {
        None => talk(socket, routes).await,
        Some(tls) => {
            if let Ok(Ok(socket)) = timeout(PATIENCE, tls.accept(socket)).await {
                talk(socket, routes).await;
            }
        }
    }
}

async fn talk(socket: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LARGEST_HEAD);
    // A client's faults are its own to report.
    _ = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes)).await;
}
