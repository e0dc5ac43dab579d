//! The four tables, as text with the value behind each cell.

use std::cmp::Ordering;

use cairn_core::jobs::duration;
use cairn_proto::text::printable;
use cairn_runtime::client::{Route, SpyState, SpyStatus, Status};
use cairn_spies::jobs::Account;
use serde_json::{Value, json};

use super::gather::Known;
use crate::quantity::quantity;
use crate::series::natural;
use crate::show::columns;
use crate::table::{interval, left};
use crate::{watch, when};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tab {
    #[default]
    Hosts,
    Spies,
    Routes,
    Jobs,
}

impl Tab {
    pub const ALL: [Tab; 4] = [Tab::Hosts, Tab::Spies, Tab::Routes, Tab::Jobs];

    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

/// A column of the hosts' table that is followed live.
pub struct Gauge {
    heading: &'static str,
    pub field: &'static str,
    unit: &'static str,
}

pub const GAUGES: [Gauge; 4] = [
    Gauge { heading: "CPU", field: "busy", unit: "%" },
    Gauge { heading: "MEMORY", field: "used", unit: "bytes" },
    Gauge { heading: "LOAD", field: "load1", unit: "" },
    Gauge { heading: "GPU", field: "utilization", unit: "%" },
];

pub struct Column {
    pub heading: &'static str,
    pub is_number: bool,
}

pub struct Cell {
    pub text: String,
    value: Value,
}

pub struct Row {
    /// What a key acts on: a host, a route or a job, or a spy and its hosts.
    pub id: (String, String),
    pub is_troubled: bool,
    pub cells: Vec<Cell>,
}

#[derive(Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// What to say if it has no rows.
    pub empty: String,
}

fn text(text: impl AsRef<str>) -> Cell {
    let text = text.as_ref();
    Cell { text: printable(text).into(), value: Some(text).filter(|text| !text.is_empty()).into() }
}

fn number(value: Option<f64>, show: impl Fn(f64) -> String) -> Cell {
    Cell { text: value.map_or("-".into(), show), value: value.into() }
}

fn whole(count: Option<u64>) -> Cell {
    Cell { text: count.map_or("-".into(), |count| count.to_string()), value: count.into() }
}

/// A heading that starts with `#` is of numbers.
fn headed(headings: impl IntoIterator<Item = &'static str>, rows: impl IntoIterator<Item = Row>, empty: &str) -> Table {
    let column =
        |name: &'static str| Column { heading: name.trim_start_matches('#'), is_number: name.starts_with('#') };
    Table { columns: headings.into_iter().map(column).collect(), rows: rows.into_iter().collect(), empty: empty.into() }
}

fn hosts(status: &Status, known: &Known) -> Table {
    let of = |gauge: &'static Gauge| known.gauges.iter().filter(move |it| it.0 == gauge.field).map(|it| &it.1);
    let gauges = Vec::from_iter(
        GAUGES.iter().filter(|&gauge| known.is_for_programs || of(gauge).any(|values| !values.is_empty())),
    );
    let row = |row: watch::Row<'_>| {
        let value = |&gauge: &&'static Gauge| {
            number(of(gauge).find_map(|values| values.get(&row.host).copied()), |value| quantity(value, gauge.unit))
        };
        let alerts = Vec::from_iter(row.alerts.iter().map(|it| it.alert.as_str()));
        let zooms = Vec::from_iter(row.zooms.iter().map(|it| format!("{} {}", it.zoom, left(it.remaining))));
        let notes = [row.trouble, row.silenced.then_some("silenced"), row.simulated.then_some("simulated")];
        let rest = [
            row.jobs.join(" "),
            alerts.join(" "),
            zooms.join(", "),
            Vec::from_iter(notes.into_iter().flatten()).join("; "),
        ];
        let cells =
            [text(&row.host), text(row.state)].into_iter().chain(gauges.iter().map(value)).chain(rest.map(text));
        let is_troubled = !alerts.is_empty() || row.trouble.is_some() || row.state == "silent";
        Row { cells: cells.collect(), is_troubled, id: (row.host, String::new()) }
    };
    let mut table = headed(
        ["HOST", "STATE", "JOBS", "ALERTS", "ZOOMS", "NOTE"],
        watch::rows(status).into_iter().map(row),
        "No patrol has joined.",
    );
    table.columns.splice(2..2, gauges.iter().map(|gauge| Column { heading: gauge.heading, is_number: true }));
    table
}

fn spies(spies: &[SpyStatus]) -> Table {
    let row = |spy: &SpyStatus| Row {
        id: (spy.spy.clone(), spy.host.clone()),
        is_troubled: matches!(spy.state, SpyState::Failed | SpyState::Stalled),
        cells: vec![
            text(&spy.spy),
            text(&spy.host),
            text(format!("{:?}", spy.state).to_lowercase()),
            number(spy.every, interval),
            text(spy.remaining.map_or(spy.set_by.clone(), |rest| format!("{}, {} left", spy.set_by, left(rest)))),
            whole(Some(spy.records)),
            number(spy.cpu.filter(|_| spy.samples > 0).map(|cpu| cpu / spy.samples as f64), |cpu| {
                format!("{:.0} µs", cpu * 1e6)
            }),
            text(spy.why.as_deref().unwrap_or_default()),
        ],
    };
    let headings = ["SPY", "HOSTS", "STATE", "#EVERY", "SET BY", "#RECORDS", "#CPU/READ", "NOTE"];
    headed(headings, spies.iter().map(row), "No spy is deployed on a host that answers.")
}

fn routes(status: &Status) -> Table {
    let row = |route: &Route| {
        let counts = [route.produced, route.delivered, route.pending, route.lost].map(|count| whole(Some(count)));
        let guarantee = route.guarantee.map_or("(an earlier graph's)".into(), |guarantee| guarantee.to_string());
        let cells = [text(&route.route)].into_iter().chain(counts).chain([text(guarantee)]).collect();
        Row { id: (route.route.clone(), String::new()), is_troubled: route.lost > 0, cells }
    };
    let headings = ["ROUTE", "#PRODUCED", "#DELIVERED", "#PENDING", "#LOST", "GUARANTEE"];
    headed(headings, status.routes.iter().map(row), "The graph has no route to a sink.")
}

fn jobs(list: &Value) -> Table {
    let row = |job: Account| {
        let word = |name| job.text(name).unwrap_or_default();
        let time = |name| {
            number(job.number(name), |it| format!("{}{}", duration(it), if job.is_bound(name) { "+" } else { "" }))
        };
        let state = match job.count("exit_code") {
            _ if job.time("ended").is_none() => "running".into(),
            _ if job.get("complete").is_some_and(|complete| *complete == false) => "incomplete".into(),
            code => code.map_or("ended".into(), |code| format!("exit {code}")),
        };
        let owner = job.text("user").map(String::from).or(job.count("uid").map(|uid| uid.to_string()));
        let started = job.time("started").map(|time| time.floor(std::time::Duration::from_secs(1)).to_string());
        let cells = vec![
            text(word("job")),
            text(owner.unwrap_or_default()),
            text(state),
            whole(job.count("nodes_expected").or(job.count("nodes"))),
            text(started.unwrap_or_default()),
            match job.time("started").filter(|_| job.time("ended").is_none()) {
                Some(started) => number(Some(when::now().since(started).as_secs_f64()), duration),
                None => time("elapsed_seconds"),
            },
            time("cpu_seconds"),
            text(word("name")),
        ];
        Row { id: (word("job").into(), String::new()), is_troubled: job.count("exit_code") > Some(0), cells }
    };
    let jobs: Vec<Account> = serde_json::from_value(list["jobs"].clone()).unwrap_or_default();
    let headings = ["JOB", "USER", "STATE", "#NODES", "STARTED", "#ELAPSED", "#CPU", "NAME"];
    headed(headings, jobs.into_iter().rev().map(row), "No job has run in the last day.")
}

impl Table {
    pub fn of(tab: Tab, known: &Known) -> Table {
        match (tab, &known.status, &known.spies, &known.jobs) {
            (Tab::Hosts, Some(status), ..) => hosts(status, known),
            (Tab::Routes, Some(status), ..) => routes(status),
            (Tab::Spies, _, Some(list), _) => spies(list),
            (Tab::Jobs, .., Some(Ok(list))) => jobs(list),
            (Tab::Jobs, .., Some(Err(why))) => headed([], [], why),
            _ => headed([], [], known.lost.as_deref().unwrap_or("Loading…")),
        }
    }

    /// A cell with no value comes last either way.
    pub fn sort(&mut self, heading: &str, is_falling: bool) {
        let Some(at) = self.columns.iter().position(|column| column.heading == heading) else { return };
        self.rows.sort_by(|a, b| {
            let (a, b) = (&a.cells[at], &b.cells[at]);
            let order = match a.value.as_f64().zip(b.value.as_f64()) {
                Some((a, b)) => a.total_cmp(&b),
                None => natural(&a.text, &b.text),
            };
            let nulls: Ordering = a.value.is_null().cmp(&b.value.is_null());
            nulls.then(if is_falling { order.reverse() } else { order })
        });
    }

    pub fn widths(&self) -> Vec<usize> {
        let widest = |at: usize| self.rows.iter().map(|row| columns(&row.cells[at].text)).max().unwrap_or(0);
        self.columns.iter().enumerate().map(|(at, column)| widest(at).max(column.heading.len())).collect()
    }

    pub fn json(&self) -> Value {
        let key = |column: &Column| column.heading.to_lowercase().replace([' ', '/'], "_");
        let row =
            |row: &Row| Value::from_iter(self.columns.iter().map(key).zip(row.cells.iter().map(|it| it.value.clone())));
        json!(Vec::from_iter(self.rows.iter().map(row)))
    }
}
