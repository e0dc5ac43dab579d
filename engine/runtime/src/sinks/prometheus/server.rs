//! Serves the page over HTTP. A scraper gets a copy, so however slowly it reads, it holds up nothing.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use ring::digest::{SHA256, digest};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::table::Table;
use crate::sinks::http::{gzip, takes_gzip};

/// Each may hold a copy of the page. One more ends the oldest, so silent clients cannot keep a scraper out.
const MOST_CONNECTIONS: usize = 32;
/// A connection carries one request, and ends after this long.
const LONGEST_SCRAPE: Duration = Duration::from_secs(60);
const LARGEST_REQUEST: usize = 16 << 10;

pub(super) struct Server {
    pub table: Arc<Mutex<Table>>,
    pub tls: Option<TlsAcceptor>,
    /// The scheme and the credentials that a request's `Authorization` must have.
    pub login: Option<(&'static str, String)>,
}

impl Server {
    pub(super) async fn run(self, listener: TcpListener) {
        let server = Arc::new(self);
        let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // The process may be out of file descriptors, and would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            if open.len() == MOST_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
            }
            open.push_back(tokio::spawn(tokio::time::timeout(LONGEST_SCRAPE, Arc::clone(&server).greet(socket))));
        }
    }

    async fn greet(self: Arc<Self>, socket: TcpStream) {
        match &self.tls {
            None => self.serve(socket).await,
            Some(tls) => {
                if let Ok(socket) = tls.accept(socket).await {
                    self.serve(socket).await;
                }
            }
        }
    }

    async fn serve(&self, socket: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(self.answer(&request))));
        let mut http = http1::Builder::new();
        http.keep_alive(false).half_close(true).max_buf_size(LARGEST_REQUEST);
        // A client's faults are its own to report.
        _ = http.serve_connection(TokioIo::new(socket), service).await;
    }

    fn answer<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        if let Some((scheme, _)) =
            self.login.as_ref().filter(|(scheme, secret)| !shows(request.headers(), scheme, secret))
        {
            let challenge = if *scheme == "Basic" { "Basic realm=\"cairn\"" } else { "Bearer realm=\"cairn\"" };
            let text = "The credentials are missing or wrong.\n";
            return respond(StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, challenge)], text);
        }
        if request.uri().path() != "/metrics" {
            return respond(StatusCode::NOT_FOUND, [], "The page is at /metrics.\n");
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return respond(StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET, HEAD")], "Use GET.\n");
        }
        let page = self.table.lock().unwrap_or_else(PoisonError::into_inner).page(Instant::now());
        let kind = (header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
        let vary = (header::VARY, "Accept-Encoding");
        match takes_gzip(request.headers()).then(|| gzip(page.as_bytes())) {
            Some(Ok(packed)) => respond(StatusCode::OK, [kind, vary, (header::CONTENT_ENCODING, "gzip")], packed),
            _ => respond(StatusCode::OK, [kind, vary], page),
        }
    }
}

fn respond<const N: usize>(
    status: StatusCode,
    headers: [(HeaderName, &'static str); N],
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Compares digests, so that the time taken says nothing about the secret.
fn shows(headers: &HeaderMap, scheme: &str, secret: &str) -> bool {
    let shown = headers.get(header::AUTHORIZATION).and_then(|value| str::from_utf8(value.as_bytes()).ok());
    shown.and_then(|shown| shown.split_once(' ')).is_some_and(|(kind, shown)| {
        let [shown, secret] = [shown.trim(), secret].map(|text| digest(&SHA256, text.as_bytes()));
        kind.eq_ignore_ascii_case(scheme) && shown.as_ref() == secret.as_ref()
    })
}
