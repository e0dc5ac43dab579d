//! Answers a request for a view of a network, from files or from a ranger's history.

mod files;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cairn_fabric::views::{self, Choice, Picture, Shown};
use cairn_fabric::{Moment, Run};
use cairn_proto::Time;
use cairn_proto::kind::Problem;
pub use files::Files;
use serde::Serialize;
use serde_json::{Value, json};
pub use stored::{Stored, Topologies};

use crate::when;

/// A run with the values for one moment, and maybe others.
pub struct Opened {
    run: Arc<Run>,
    moment: Moment,
    notes: Vec<String>,
}

/// The times that a run can be shown at: the first, the last and the step.
type Times = (Time, Time, Duration);

/// A point of a link's history, in milliseconds.
#[derive(Serialize)]
pub struct Point {
    time: i64,
    span: u128,
    value: Option<f64>,
    min: Option<f64>,
    max: Option<f64>,
}

/// Where runs come from.
pub trait Source {
    fn names(&self) -> Vec<String>;
    /// `past` is how far back history is offered.
    fn times(&self, name: &str, past: Time) -> Option<Times>;
    /// With no time, the latest.
    fn open(&self, name: &str, time: Option<Time>, choice: &Choice) -> Result<Opened>;
    fn history(&self, name: &str, link: &str, field: &str, region: Option<i64>, times: Times) -> Result<Vec<Point>>;
}

/// A view, and what is needed to ask for another.
#[derive(Serialize)]
pub struct Answer {
    runs: Vec<String>,
    summary: Value,
    times: Value,
    live: bool,
    unit: String,
    history: Vec<Value>,
    pub notes: Vec<String>,
    picture: Option<Picture>,
}

fn millis(time: Time) -> i64 {
    time.0.div_euclid(1_000_000)
}

impl Answer {
    pub fn svg(&self) -> Result<String> {
        let shade = |level: u8| {
            let [red, green, blue] = crate::plot::heat_colour(f64::from(level) / 255.0);
            format!("#{red:02x}{green:02x}{blue:02x}")
        };
        Ok(views::svg(self.picture.as_ref().context("the deployed graph has no `links` stone")?, &shade))
    }
}

/// Takes the settings that choose runs and times, and leaves the rest to the views.
pub fn answer(source: &dyn Source, mut settings: BTreeMap<String, String>) -> Result<Answer> {
    let (runs, now) = (source.names(), when::now());
    let [run, time, versus, versus_time, past] = ["run", "time", "versus", "versus_time", "past"]
        .map(|name| (name, settings.remove(name).filter(|it| !it.is_empty())));
    let moment = |(name, text): (&str, Option<String>)| {
        text.map(|text| when::moment(&text, now).map_err(|why| anyhow!("`{name}`: {why}"))).transpose()
    };
    let (time, versus_time, past) =
        (moment(time)?, moment(versus_time)?, moment(past)?.unwrap_or(now - Duration::from_secs(900)));
    let choice = Choice::new(settings).map_err(anyhow::Error::msg)?;
    let (summary, times, unit, history, notes) = Default::default();
    let mut answer = Answer { runs, summary, times, live: false, unit, history, notes, picture: None };
    let Some(first) = run.1.or(answer.runs.first().cloned()) else { return Ok(answer) };
    let second = versus.1.or(versus_time.map(|_| first.clone())).map(|name| (name, versus_time.or(time)));
    let (wanted, mut opened) = (Vec::from_iter([(first, time)].into_iter().chain(second)), Vec::new());
    for (name, time) in &wanted {
        ensure!(
            answer.runs.contains(name),
            "{}",
            Problem::unknown("run", name, answer.runs.iter().map(String::as_str))
        );
        opened.push(source.open(name, *time, &choice)?);
    }
    let title = |it: &Opened| match it.moment {
        Moment::Whole => it.run.name.clone(),
        Moment::At(time) | Moment::Last(time) => format!("{} at {time}", it.run.name),
        Moment::Live(time) => format!("{} at {}", it.run.name, time.floor(Duration::from_secs(1))),
    };
    let shown = Vec::from_iter(opened.iter().map(|it| Shown { run: &it.run, moment: it.moment, title: title(it) }));
    let (link, region) = (choice.get("link").map(String::from), choice.get("region").and_then(|it| it.parse().ok()));
    let picture = views::draw(&shown, choice).map_err(anyhow::Error::msg)?;
    let (topology, times) = (&opened[0].run.topology, source.times(&wanted[0].0, past));
    if let Some(link) = link {
        ensure!((0..topology.links.len()).any(|at| topology.link_name(at) == link), "there is no link `{link}`");
        let mut names = Vec::from_iter(wanted.iter().map(|(name, _)| name));
        names.dedup();
        for (name, times) in names.into_iter().filter_map(|name| Some((name, source.times(name, past)?))) {
            answer
                .history
                .push(json!({ "label": name, "points": source.history(name, &link, &picture.field, region, times)? }));
        }
    }
    answer.times = json!(
        times
            .map(|(from, to, step)| json!({ "from": millis(from), "to": millis(to), "step": step.as_millis().max(1) }))
    );
    answer.notes = opened.iter().flat_map(|it| it.notes.clone()).collect();
    answer.notes.dedup();
    answer.live = opened.iter().any(|it| matches!(it.moment, Moment::Live(_)));
    (answer.summary, answer.unit) = (topology.summary(), opened[0].run.links.unit(&picture.field).into());
    Ok(Answer { picture: Some(picture), ..answer })
}
