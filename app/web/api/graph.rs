//! The deployed graph: its parts, what flows through it, and changing it.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cairn_core::graph::{Body, Graph, Producer, Routes, SpyDef, StoneDef, Stream, StreamId, ZoomDef};
use cairn_proto::Role;
use cairn_proto::kind::Shape;
use cairn_runtime::client::{Client, Deployment};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, By, Failure, Ranger, To, answer};
use crate::watch::colourings;

fn spy(graph: &Graph, spy: &SpyDef) -> Value {
    let every = spy.blueprint.outline.has_interval().then_some(spy.every.as_secs_f64());
    let (on, keys) = (graph.describe(&spy.on), spy.section.to_string());
    json!({ "name": spy.name, "part": "spy", "kind": spy.kind, "on": on, "keys": keys, "every": every, "enabled": spy.enabled })
}

fn stone(graph: &Graph, stone: &StoneDef) -> Value {
    let (part, on) = match &stone.body {
        Body::Step(_) => ("stone", &stone.on),
        Body::Bridge(bridge) => ("bridge", &bridge.to),
        Body::Sink(_) => ("sink", &stone.on),
    };
    json!({ "name": stone.name, "part": part, "kind": stone.kind, "on": graph.describe(on), "keys": stone.section.to_string() })
}

fn zoom(graph: &Graph, zoom: &ZoomDef) -> Value {
    let enable = zoom.enable.iter().map(|&(spy, every)| (graph.spies[spy].name.clone(), json!(every.as_secs_f64())));
    let watch = zoom.trigger.as_ref().map(|trigger| &graph.streams[trigger.watch.0].name);
    json!({
        "name": zoom.name, "lasts": zoom.lasts.as_secs_f64(), "enable": Value::from_iter(enable), "watch": watch,
        "of_job": zoom.is_of_job, "group": zoom.group.as_ref().map(|hosts| graph.describe(hosts)), "keys": zoom.section.to_string(),
    })
}

fn stream(graph: &Graph, stream: &Stream) -> Value {
    let from = match stream.producer {
        Producer::Spy(at) => &graph.spies[at].name,
        Producer::Stone(at) => &graph.stones[at].name,
    };
    let mut seen = std::collections::HashSet::new();
    let fields = stream.shapes.iter().flat_map(|shape| shape.schema.fields()).filter(|field| seen.insert(&field.name));
    let fields = fields.map(|field| {
        let role = match field.role {
            Role::Key => "key",
            Role::Gauge => "gauge",
            Role::Counter { .. } => "counter",
        };
        json!({ "field": field.name, "type": field.ty.to_string(), "unit": field.unit, "role": role })
    });
    let (fields, open) = (Value::from_iter(fields), stream.shapes.iter().any(|shape: &Shape| shape.open));
    json!({ "name": stream.name, "from": from, "fields": fields, "open": open })
}

/// One for each stream that a stone reads, with the routes whose records wait there.
fn edges(graph: &Graph) -> Vec<Value> {
    let promises = Routes::new(graph).map(|routes| routes.promises(graph)).unwrap_or_default();
    let edge = |at: usize, stream: StreamId| {
        let routes = promises.iter().filter(|it| it.crossings.contains(&(stream, at))).map(|it| it.route.as_str());
        json!({ "stream": graph.streams[stream.0].name, "to": graph.stones[at].name, "routes": Value::from_iter(routes) })
    };
    graph
        .stones
        .iter()
        .enumerate()
        .flat_map(|(at, stone)| stone.from.iter().map(move |&it| (at, it)))
        .map(|(at, it)| edge(at, it))
        .collect()
}

pub async fn graph(State(ranger): To, caller: By) -> Answer {
    let work = |ranger: &Ranger, client: &Client| {
        let Some((deployed, graph)) = ranger.deployed(client)? else { return answer(Value::Null) };
        let spies = graph.spies.iter().filter(|it| !graph.hides(it)).map(|it| spy(&graph, it));
        let titled = |(title, colouring)| json!({ "title": title, "colouring": colouring });
        answer(json!({
            "graph": deployed.graph, "text": deployed.text, "canary": deployed.canary,
            "groups": Value::from_iter(graph.groups.iter().map(|(name, hosts)| (name.clone(), hosts.to_string()))),
            "parts": Value::from_iter(spies.chain(graph.stones.iter().map(|it| stone(&graph, it)))),
            "streams": Value::from_iter(graph.streams.iter().map(|it| stream(&graph, it))),
            "edges": edges(&graph),
            "zooms": Value::from_iter(graph.zooms.iter().map(|it| zoom(&graph, it))),
            "colourings": Value::from_iter(colourings(&graph).into_iter().map(titled)),
        }))
    };
    ranger.ask(caller.0, work).await
}

/// The part of the status that does not grow with the cluster.
pub async fn flows(State(ranger): To, caller: By) -> Answer {
    let known = ranger.status(caller.0).await?;
    let (status, refresh) = (&*known.status, known.lasts().saturating_sub(known.at.elapsed()).as_secs_f64());
    let mut troubles = std::collections::BTreeMap::<_, Vec<_>>::new();
    let sinks = status.sinks.iter().filter_map(|it| Some((&it.sink, it.trouble.as_deref()?, &it.host)));
    let spies = status.troubled_spies.iter().map(|it| (&it.spy, it.why.as_deref().unwrap_or("stalled"), &it.host));
    sinks.chain(spies).for_each(|(part, why, host)| troubles.entry((part, why)).or_default().push(host));
    let trouble =
        |((part, why), hosts)| json!({ "part": part, "why": why, "hosts": cairn_core::graph::compress(hosts) });
    answer(json!({
        "graph": status.graph, "canary": status.canary, "refresh": refresh, "rates": status.rates, "routes": status.routes,
        "stones": status.stones, "troubles": Value::from_iter(troubles.into_iter().map(trouble)), "notes": status.notes,
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    text: String,
}

pub async fn check(State(ranger): To, Json(File { text }): Json<File>) -> Answer {
    let work = move || match Graph::parse(&text, &ranger.registry) {
        Ok(graph) => answer(json!({ "errors": [], "warnings": graph.warnings })),
        Err(errors) => answer(json!({ "errors": errors, "warnings": [] })),
    };
    tokio::task::spawn_blocking(work).await.map_err(Failure::unavailable)?
}

/// With the difference in words too.
fn told(deployment: Deployment) -> Answer {
    let mut told = json!(deployment);
    told["summary"] = deployment.diff.to_string().into();
    answer(told)
}

pub async fn plan(State(ranger): To, caller: By, Json(File { text }): Json<File>) -> Answer {
    ranger.ask(caller.0, move |_, client| told(client.plan(&text)?)).await
}

/// Keeps one admin from undoing another's change unseen.
fn check_base(client: &Client, base: Option<u64>) -> Result<(), Failure> {
    let current = client.deployed()?.map_or(0, |deployed| deployed.graph);
    match base.filter(|&base| base != current) {
        Some(_) => {
            Err(Failure(StatusCode::CONFLICT, format!("graph {current} has been deployed meanwhile; look at it first")))
        }
        None => Ok(()),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deploy {
    text: String,
    canary: Option<String>,
    base: Option<u64>,
}

pub async fn deploy(State(ranger): To, caller: By, Json(Deploy { text, canary, base }): Json<Deploy>) -> Answer {
    let work = move |_: &_, client: &Client| {
        check_base(client, base).and_then(|()| told(client.deploy(&text, canary.as_deref())?))
    };
    ranger.change(caller.0, work).await
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    base: Option<u64>,
}

pub async fn rollback(State(ranger): To, caller: By, body: Option<Json<Rollback>>) -> Answer {
    let base = body.and_then(|body| body.base);
    ranger.change(caller.0, move |_, client| check_base(client, base).and_then(|()| told(client.rollback()?))).await
}
