//! The hosts and their spies, and the commands that switch and zoom them.

use axum::Json;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use cairn_core::graph::HostSet;
use cairn_proto::units::Span;
use cairn_runtime::client::{Client, Status};
use cairn_runtime::jobs::Question;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Answer, By, Failure, To, answer};
use crate::watch::{self, Row, rows};
use crate::when;

pub async fn health(State(ranger): To) -> Answer {
    ranger.health().await.map_err(Failure::unavailable).and_then(|()| answer(json!({ "status": "ok" })))
}

pub async fn session(State(ranger): To, caller: By) -> Answer {
    let (role, alone, now) = (caller.role.to_string(), ranger.inside.is_alone, when::now().to_string());
    answer(json!({ "role": role, "version": env!("CARGO_PKG_VERSION"), "alone": alone, "time": now }))
}

pub async fn status(State(ranger): To, caller: By) -> Result<Response, Failure> {
    Ok(Json(&*ranger.status(caller.0).await?.status).into_response())
}

pub async fn log(State(ranger): To, caller: By) -> Answer {
    answer(json!({ "log": ranger.ask(caller.0, |_, client| Ok(client.log()?)).await? }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chosen {
    on: Option<String>,
    job: Option<String>,
}

/// Those that it holds, or else those that history has for it.
pub fn hosts_of(job: &str, status: &Status, client: &Client) -> Result<HostSet, Failure> {
    let hosts = match status.jobs.get(job) {
        Some(hosts) => hosts.clone(),
        None => super::jobs::hosts_in(&client.jobs(&Question::Report { job: job.into() })?),
    };
    HostSet::parse_listed(&hosts).map_err(Failure::wrong)
}

pub async fn hosts(State(ranger): To, caller: By, Query(chosen): Query<Chosen>) -> Result<Response, Failure> {
    #[derive(Serialize)]
    struct Hosts<'a> {
        graph: Option<u64>,
        age: f64,
        refresh: f64,
        chosen: Option<String>,
        jobs: Vec<&'a String>,
        hosts: Vec<Row<'a>>,
    }
    let known = ranger.status(caller.0.clone()).await?;
    let work = move |ranger: &super::Ranger, client: &Client| {
        let status = &*known.status;
        let of_job = chosen.job.as_ref().map(|job| hosts_of(job, status, client)).transpose()?;
        let sets = ranger.hosts(client, chosen.on.as_deref())?.into_iter().chain(of_job);
        let (chosen, mut hosts) = (sets.reduce(|one, other| one.intersection(&other)), rows(status));
        hosts.retain(|row| chosen.as_ref().is_none_or(|chosen| chosen.contains(&row.host)));
        let (age, jobs) = (known.at.elapsed(), status.jobs.keys().collect());
        let (age, refresh) = (age.as_secs_f64(), known.lasts().saturating_sub(age).as_secs_f64());
        let chosen = chosen.map(|hosts| hosts.to_string());
        Ok(Json(Hosts { graph: status.graph, age, refresh, chosen, jobs, hosts }).into_response())
    };
    ranger.ask(caller.0, work).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spies {
    on: Option<String>,
    #[serde(default)]
    grouped: bool,
}

pub async fn spies(State(ranger): To, caller: By, Query(Spies { on, grouped }): Query<Spies>) -> Answer {
    let work = move |_: &_, client: &Client| {
        let list = client.spies(on.as_deref())?;
        let spies = if grouped { watch::alike(&list.spies) } else { list.spies };
        answer(json!({ "spies": spies, "unreachable": list.unreachable }))
    };
    ranger.ask(caller.0, work).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    spy: String,
    action: SwitchAction,
    on: Option<String>,
    every: Option<Span>,
    #[serde(rename = "for")]
    lasts: Option<Span>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SwitchAction {
    Enable,
    Disable,
    Reset,
}

pub async fn switch(
    State(ranger): To,
    caller: By,
    Json(Switch { spy, action, on, every, lasts }): Json<Switch>,
) -> Answer {
    let work = move |_: &_, client: &Client| {
        let (on, every, lasts) = (on.as_deref(), every.map(|it| it.0), lasts.map(|it| it.0));
        answer(match (action, every, lasts) {
            (SwitchAction::Enable, ..) => client.enable(&spy, on, every, lasts)?,
            (SwitchAction::Disable, None, _) => client.disable(&spy, on, lasts)?,
            (SwitchAction::Reset, None, None) => client.reset(&spy, on)?,
            _ => return Err(Failure::wrong("only `enable` takes `every`, and `reset` takes no `for`")),
        })
    };
    ranger.change(caller.0, work).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Zoom {
    zoom: String,
    action: ZoomAction,
    on: Option<String>,
    job: Option<String>,
    #[serde(rename = "for")]
    lasts: Option<Span>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ZoomAction {
    Start,
    Stop,
}

pub async fn zoom(State(ranger): To, caller: By, Json(Zoom { zoom, action, on, job, lasts }): Json<Zoom>) -> Answer {
    let (start, lasts) = (action == ZoomAction::Start, lasts.map(|it| it.0));
    let work = move |_: &_, client: &Client| match (job, on.as_deref()) {
        (Some(_), Some(_)) => Err(Failure::wrong("give `on` or `job`, and not both")),
        _ if !start && lasts.is_some() => Err(Failure::wrong("`stop` takes no `for`")),
        (Some(job), None) => answer(client.jobs(&Question::Zoom { zoom, job, start, lasts })?),
        (None, on) if start => answer(client.start_zoom(&zoom, on, lasts)?),
        (None, on) => answer(client.stop_zoom(&zoom, on)?),
    };
    ranger.change(caller.0, work).await
}
