//! Responses that go on: one JSON object a line, for as long as the caller stays.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Query, State};
use axum::response::Response;
use cairn_proto::Time;
use cairn_runtime::client::{Client, Delivery, Subscription, Tap};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{By, Failure, Ranger, To};
use crate::series::{Meter, Reading};
use crate::watch::{self, Colouring, Heat, Reduce};
use crate::web::reply::Outlet;
use crate::when;

const LINES: &str = "application/x-ndjson";
/// How soon a subscription ends after its caller has gone.
const LOOK: Duration = Duration::from_millis(500);
/// After this long with nothing to say an empty line is sent, so that either end can tell a quiet stream from a dead one.
const QUIET: Duration = Duration::from_secs(5);
/// A frame of the heat map is made this long after each whole second, when that second's samples have come.
const AFTER_TICK: Duration = Duration::from_millis(300);
/// A connection to the ranger carries 64 streams.
const MOST_READINGS: usize = 48;

fn end(outlet: &Outlet, why: impl ToString) {
    outlet.line(&json!({ "notice": "end", "why": why.to_string() }));
}

/// Passes a subscription on, as the lines that `lines` makes of each delivery, until either side has had enough.
fn relay(mut subscription: Subscription, outlet: &Outlet, mut lines: impl FnMut(&Delivery, &mut Vec<u8>)) {
    let mut spoke = Instant::now();
    while outlet.is_open() {
        let delivery = match subscription.next_within(LOOK) {
            Some(Ok(delivery)) => delivery,
            Some(Err(error)) => return end(outlet, error),
            None => return end(outlet, subscription.ended().unwrap_or_default()),
        };
        let mut text = Vec::new();
        lines(&delivery, &mut text);
        if delivery.missed > 0 {
            _ = writeln!(text, "{}", json!({ "notice": "missed", "records": delivery.missed }));
        }
        text.extend((text.is_empty() && spoke.elapsed() >= QUIET).then_some(b'\n'));
        if !text.is_empty() && outlet.send(text) {
            spoke = Instant::now();
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tapped {
    stream: String,
    on: Option<String>,
    #[serde(rename = "where")]
    condition: Option<String>,
}

pub async fn subscribe(State(ranger): To, caller: By, Query(wanted): Query<Tapped>) -> Result<Response, Failure> {
    let (outlet, response) = Outlet::new(LINES);
    let tap =
        wanted.condition.into_iter().fold(wanted.on.into_iter().fold(Tap::new(wanted.stream), Tap::on), Tap::filter);
    let work = move |_: &_, client: &Client, begun: &mut dyn FnMut()| {
        let subscription = client.subscribe(tap)?;
        begun();
        outlet.line(&json!({ "notice": "start", "unreachable": subscription.unreachable() }));
        relay(subscription, &outlet, |delivery, text| {
            delivery.records().for_each(|record| _ = writeln!(text, "{record}"))
        });
        Ok(())
    };
    ranger.stream(caller.0, work).await.map(|()| response)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Coloured {
    stream: String,
    field: String,
    of: Option<String>,
    #[serde(default)]
    reduce: Reduce,
    #[serde(rename = "where")]
    condition: Option<String>,
    on: Option<String>,
}

/// The hosts after the first `named` are new to the caller.
fn frame(heat: &Heat, named: usize) -> Value {
    let now = when::now();
    let age = |time: Time| (now.0.saturating_sub(time.0) as f64 / 1e8).round() / 10.0;
    json!({
        "time": now.to_string(), "unit": heat.unit, "missed": heat.missed,
        "hosts": Value::from_iter(heat.values().skip(named).map(|(host, _)| host)),
        "values": Value::from_iter(heat.values().map(|(_, known)| known.map(|(value, _)| value))),
        "ages": Value::from_iter(heat.values().map(|(_, known)| known.map(|(_, time)| age(time)))),
    })
}

pub async fn heat(State(ranger): To, caller: By, Query(wanted): Query<Coloured>) -> Result<Response, Failure> {
    let (outlet, response) = Outlet::new(LINES);
    let Coloured { stream, field, of, reduce, condition, on } = wanted;
    let work = move |ranger: &Ranger, client: &Client, begun: &mut dyn FnMut()| {
        let (hosts, colouring) =
            (ranger.hosts(client, on.as_deref())?, Colouring { stream, field, of, reduce, condition });
        let (mut heat, mut named) = (Heat::open(client, &ranger.graph(client)?, colouring, hosts.as_ref())?, 0);
        begun();
        while outlet.line(&frame(&heat, named)) {
            named = heat.values().count();
            let (now, second) = (when::now(), Duration::from_secs(1));
            if let Err(why) =
                heat.follow(Instant::now() + ((now - AFTER_TICK).floor(second) + second + AFTER_TICK).since(now))
            {
                end(&outlet, why);
                break;
            }
        }
        Ok(())
    };
    ranger.stream(caller.0, work).await.map(|()| response)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sampled {
    readings: Vec<Reading>,
    on: Option<String>,
}

fn samples_of(meters: &mut [(usize, Meter)], delivery: &Delivery, text: &mut Vec<u8>) {
    for (reading, meter) in meters {
        let mut samples = Vec::new();
        for batch in &delivery.batches {
            meter.take(batch, |it| {
                let (time, interval) =
                    (it.record.time().to_string(), it.record.stamp().interval.map(|it| it.as_secs_f64()));
                samples.push(json!({
                    "time": time, "host": it.record.host(), "field": it.field, "keys": Value::from_iter(it.keys()),
                    "value": it.value, "unit": it.unit, "interval": interval,
                }));
            });
        }
        if !samples.is_empty() {
            _ = writeln!(text, "{}", json!({ "reading": reading, "samples": samples }));
        }
    }
}

/// Several readings share a response, because a browser opens only six connections to a server.
pub async fn samples(
    State(ranger): To,
    caller: By,
    Json(Sampled { readings, on }): Json<Sampled>,
) -> Result<Response, Failure> {
    if !(1..=MOST_READINGS).contains(&readings.len()) {
        return Err(Failure::wrong(format!("give from 1 to {MOST_READINGS} readings")));
    }
    let (outlet, response) = Outlet::new(LINES);
    let work = move |ranger: &Ranger, client: &Client, begun: &mut dyn FnMut()| {
        let (graph, mut streams) = (ranger.graph(client)?, BTreeMap::<&str, Vec<_>>::new());
        for (at, reading) in readings.iter().enumerate() {
            watch::check(&graph, reading).map_err(Failure::wrong)?;
            streams.entry(&reading.stream).or_default().push((at, Meter::new(reading.clone())?));
        }
        // Each waits for a host that does not answer, so they begin side by side.
        let subscriptions = std::thread::scope(|scope| {
            let taps =
                streams.keys().map(|&stream| watch::tap(stream, readings.iter().filter(|it| it.stream == stream)));
            let begin = |tap| scope.spawn(|| client.subscribe(on.iter().fold(tap, Tap::on)));
            Vec::from_iter(taps.map(begin))
                .into_iter()
                .filter_map(|thread| thread.join().ok())
                .collect::<Result<Vec<_>, _>>()
        })?;
        begun();
        std::thread::scope(|scope| {
            for (subscription, mut meters) in subscriptions.into_iter().zip(streams.into_values()) {
                let outlet = &outlet;
                scope.spawn(move || {
                    relay(subscription, outlet, |delivery, text| samples_of(&mut meters, delivery, text))
                });
            }
        });
        Ok(())
    };
    ranger.stream(caller.0, work).await.map(|()| response)
}
