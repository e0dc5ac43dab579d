//! Views of a network: of the cluster's, or under `cairn fabric view` of those in files.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use cairn_core::graph::HostSet;
use cairn_runtime::client::Client;
use serde_json::json;

use super::{Answer, By, Failure, Ranger, To, answer};
use crate::fabric::{self, Files, Source, Stored};
use crate::when;

type Settings = BTreeMap<String, String>;

fn respond(source: &dyn Source, mut settings: Settings) -> Result<Response, Failure> {
    match settings.remove("format").as_deref() {
        None | Some("json") => Ok(Json(fabric::answer(source, settings)?).into_response()),
        Some("svg") => {
            Ok(([("content-type", "image/svg+xml")], fabric::answer(source, settings)?.svg()?).into_response())
        }
        Some(_) => Err(Failure::wrong("`format` is `json` or `svg`")),
    }
}

pub async fn of_cluster(State(ranger): To, caller: By, Query(settings): Query<Settings>) -> Result<Response, Failure> {
    let status = ranger.status(caller.0.clone()).await?.status;
    let work = move |ranger: &Ranger, client: &Client| {
        let mut jobs = BTreeMap::from_iter(status.jobs.keys().map(|job| (job.clone(), HostSet::default())));
        if let Some(job) = settings.get("job").filter(|job| !job.is_empty()) {
            jobs.insert(job.clone(), super::cluster::hosts_of(job, &status, client)?);
        }
        let (graph, history) = (ranger.deployed(client)?.map(|(_, graph)| graph), client.clone().into());
        let (topologies, permit) = (&ranger.topologies, &ranger.inside.permit);
        respond(&Stored { graph, history, topologies, permit, jobs: jobs.into_iter().collect() }, settings)
    };
    ranger.ask(caller.0, work).await
}

async fn of_files(State(files): State<Arc<Files>>, Query(settings): Query<Settings>) -> Result<Response, Failure> {
    tokio::task::spawn_blocking(move || respond(&*files, settings)).await.map_err(Failure::unavailable)?
}

async fn session() -> Answer {
    let (version, time) = (env!("CARGO_PKG_VERSION"), when::now().to_string());
    answer(json!({ "role": "viewer", "version": version, "alone": true, "time": time, "files": true }))
}

/// All that `cairn fabric view` serves.
pub fn for_files(files: Files) -> Router {
    Router::new().route("/session", get(session)).route("/fabric", get(of_files)).with_state(Arc::new(files))
}
