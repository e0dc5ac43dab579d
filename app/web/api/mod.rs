//! The routes of the HTTP API. `openapi.json` describes each, and a test holds the two together.

mod cluster;
mod fabric;
mod graph;
mod history;
mod jobs;
mod live;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};
use axum::{Extension, Router};
use cairn_core::graph::MAX_GRAPH_BYTES;

use super::access::{self, Caller, Tokens};
use super::ranger::Ranger;
use super::reply::Failure;

/// JSON may spell a character of a graph file with six bytes.
const LARGEST_BODY: usize = 6 * MAX_GRAPH_BYTES + 1024;

type To = State<Arc<Ranger>>;
type By = Extension<Caller>;
type Answer = Result<axum::Json<serde_json::Value>, Failure>;

fn answer(value: impl serde::Serialize) -> Answer {
    Ok(axum::Json(serde_json::json!(value)))
}

pub fn for_files(files: crate::fabric::Files, tokens: Arc<Tokens>) -> Router {
    Router::new().nest("/api/v1", fabric::for_files(files).layer(from_fn_with_state(tokens, access::admit)))
}

pub fn routes(ranger: Arc<Ranger>, tokens: Arc<Tokens>) -> Router {
    let changes = Router::new()
        .route("/deploy", post(graph::deploy))
        .route("/rollback", post(graph::rollback))
        .route("/switch", post(cluster::switch))
        .route("/zoom", post(cluster::zoom))
        .route_layer(from_fn(access::only_admins));
    let api = Router::new()
        .route("/session", get(cluster::session))
        .route("/status", get(cluster::status))
        .route("/hosts", get(cluster::hosts))
        .route("/spies", get(cluster::spies))
        .route("/log", get(cluster::log))
        .route("/graph", get(graph::graph))
        .route("/flows", get(graph::flows))
        .route("/check", post(graph::check))
        .route("/plan", post(graph::plan))
        .route("/tables", get(history::tables))
        .route("/panels", get(history::panels))
        .route("/chart", get(history::chart))
        .route("/query", post(history::query))
        .route("/jobs", get(jobs::list))
        .route("/job", get(jobs::report))
        .route("/job/trace", get(jobs::trace))
        .route("/fabric", get(fabric::of_cluster))
        .route("/subscribe", get(live::subscribe))
        .route("/heat", get(live::heat))
        .route("/samples", post(live::samples))
        .merge(changes)
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(from_fn_with_state(tokens, access::admit));
    Router::new().route("/healthz", get(cluster::health)).nest("/api/v1", api).with_state(ranger)
}
