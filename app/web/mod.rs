//! The web page, and the HTTP API under it.
//!
//! The server is a client of the ranger in whose process it lives, on a thread of its own. It asks and subscribes only
//! while a request is open.

mod access;
mod api;
mod assets;
mod ranger;
mod reply;
mod server;

use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use cairn_core::Registry;
use cairn_runtime::client::Inside;
use tokio_rustls::TlsAcceptor;

use self::access::Tokens;
use self::ranger::Ranger;
use crate::fabric::Files;

/// Serves once the daemon has said that it runs. `announce` gets the address with the admin's token.
pub fn start(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    registry: Registry,
    announce: fn(String),
) -> Result<mpsc::Sender<Inside>> {
    let (sender, started) = mpsc::channel();
    let work = move || {
        let Ok(inside) = started.recv() else { return };
        if let Err(error) = serve(listener, tls, Ranger::new(inside, registry), announce) {
            tracing::error!("there is no web page: {error:#}");
        }
    };
    std::thread::Builder::new().name("web".into()).spawn(work).context("cannot start a thread")?;
    Ok(sender)
}

/// Serves only the views of a network, until the process is ended.
pub fn serve_files(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    files: Files,
    announce: impl Fn(String),
) -> Result<()> {
    let tokens = Tokens::fresh()?;
    announce(address(&listener, tls.is_some(), &tokens.viewer)?);
    run(listener, tls, api::for_files(files, Arc::new(tokens)))
}

fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, ranger: Ranger, announce: fn(String)) -> Result<()> {
    let tokens = Tokens::open(&ranger.inside)?;
    let for_admin = address(&listener, tls.is_some(), &tokens.admin)?;
    tracing::info!("web page: {for_admin}");
    tracing::info!("web page for viewers: {}", address(&listener, tls.is_some(), &tokens.viewer)?);
    announce(for_admin);
    run(listener, tls, api::routes(Arc::new(ranger), Arc::new(tokens)))
}

fn address(listener: &TcpListener, has_tls: bool, token: &str) -> Result<String> {
    let bound = listener.local_addr()?;
    let place = match bound.ip().is_unspecified() {
        true => format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port()),
        false => bound.to_string(),
    };
    Ok(format!("{}://{place}/#token={token}", if has_tls { "https" } else { "http" }))
}

fn run(listener: TcpListener, tls: Option<TlsAcceptor>, routes: axum::Router) -> Result<()> {
    if tls.is_none() && !listener.local_addr()?.ip().is_loopback() {
        tracing::warn!("the web page's tokens cross the network in the clear; give it --web-cert and --web-key");
    }
    let routes = routes.fallback(assets::serve).layer(axum::middleware::from_fn(reply::finish));
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build()?;
    runtime.block_on(async { server::run(tokio::net::TcpListener::from_std(listener)?, tls, routes).await })
}
