//! The forms of a response: an error, a stream of lines, and the headers that all have.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::Json;
use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cairn_runtime::sinks::http::{gzip, takes_gzip};
use serde_json::json;
use tokio::sync::mpsc;

/// The page runs only its own scripts, loads nothing from elsewhere, cannot be framed, and cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
/// A shorter body is not worth compressing.
const SHORT: u64 = 1500;

/// A status, and what to tell the caller.
#[derive(Debug)]
pub struct Failure(pub StatusCode, pub String);

impl Failure {
    pub fn wrong(why: impl ToString) -> Failure {
        Failure(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub fn unavailable(why: impl ToString) -> Failure {
        Failure(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
    }
}

/// The ranger's refusals are text, which names what is wrong with the request.
impl From<cairn_runtime::Error> for Failure {
    fn from(error: cairn_runtime::Error) -> Failure {
        Failure::wrong(error)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Failure {
        Failure::wrong(format!("{error:#}"))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer realm=\"cairn\"")]);
        (self.0, challenge, Json(json!({ "error": self.1 }))).into_response()
    }
}

/// The writing end of a body that is sent as it is made, for a thread that may wait.
#[derive(Clone)]
pub struct Outlet(mpsc::Sender<io::Result<Bytes>>);

struct Parts(mpsc::Receiver<io::Result<Bytes>>);

impl futures_core::Stream for Parts {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_recv(cx)
    }
}

impl Outlet {
    /// The response ends when every clone of the outlet has gone.
    pub fn new(content_type: &'static str) -> (Outlet, Response) {
        let (sender, receiver) = mpsc::channel(4);
        // The second header keeps nginx from holding lines back.
        let headers = [("content-type", content_type), ("x-accel-buffering", "no")];
        (Outlet(sender), (headers, Body::from_stream(Parts(receiver))).into_response())
    }

    /// False if the caller has gone.
    pub fn send(&self, bytes: Vec<u8>) -> bool {
        self.0.blocking_send(Ok(bytes.into())).is_ok()
    }

    pub fn line(&self, value: &impl serde::Serialize) -> bool {
        let mut line = serde_json::to_vec(value).unwrap_or_default();
        writeln!(line).is_ok() && self.send(line)
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    /// Breaks the connection, so that what was sent cannot be taken for the whole.
    pub fn abort(&self, why: String) {
        _ = self.0.blocking_send(Err(io::Error::other(why)));
    }
}

/// Gives every response its headers, every error the one form, and compresses what is whole and long.
pub async fn finish(request: Request, next: Next) -> Response {
    let packs = takes_gzip(request.headers());
    let mut response = next.run(request).await;
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    let (status, length) = (response.status(), response.body().size_hint().exact());
    if status.is_client_error() && !is_json {
        let (head, body) = response.into_parts();
        let text = String::from_utf8_lossy(&to_bytes(body, usize::MAX).await.unwrap_or_default()).into_owned();
        response = Failure(status, if text.is_empty() { status.to_string() } else { text }).into_response();
        response.headers_mut().extend(head.headers.get(header::ALLOW).map(|allowed| (header::ALLOW, allowed.clone())));
    } else if packs && length > Some(SHORT) {
        let (mut head, body) = response.into_parts();
        let plain = to_bytes(body, usize::MAX).await.unwrap_or_default();
        let Ok(Ok(packed)) = tokio::task::spawn_blocking(move || gzip(&plain)).await else {
            return Failure(StatusCode::INTERNAL_SERVER_ERROR, "cannot compress the answer".into()).into_response();
        };
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        response = Response::from_parts(head, packed.into());
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
