//! The page's own files, which are part of the program. They hold nothing about the cluster, so they need no token.

use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

use super::reply::Failure;

/// Each file under `page/` with its path, from the build script.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/page.rs"));
/// The first part of each view's address. The page itself reads the rest.
const VIEWS: [&str; 7] = ["", "host", "graph", "jobs", "job", "fabric", "explore"];

pub async fn serve(method: Method, uri: Uri) -> Result<Response, Failure> {
    let path = uri.path().trim_start_matches('/');
    let name = if VIEWS.contains(&path) { "index.html" } else { path };
    let found = FILES.iter().find(|file| file.0 == name).filter(|_| [Method::GET, Method::HEAD].contains(&method));
    let missing =
        || Failure(StatusCode::NOT_FOUND, format!("there is no {method} /{path}; /openapi.json lists the routes"));
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/json",
    };
    Ok(([(header::CONTENT_TYPE, kind)], found.ok_or_else(missing)?.1).into_response())
}
