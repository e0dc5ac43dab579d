//! History as charts need it: a series for each field, host and key, cut into equal steps.
//!
//! A [`Source`] is the store or a Prometheus-compatible server. Memory goes with series × steps, never with records.

mod live;
mod prometheus;
mod rates;
mod steps;
mod store;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use cairn_core::graph::HostSet;
use cairn_proto::text::printable;
use cairn_proto::{Record, Time};
use cairn_runtime::sinks::metrics::label_value;
use serde_json::{Value, json};

pub use self::store::find_table;

pub use self::live::{Meter, Reading};
pub use self::prometheus::Prometheus;

/// Prometheus answers with at most 11,000 points a series.
pub const MAX_STEPS: usize = 10_000;
/// The most series × steps, which take about 400 MiB.
const MAX_CELLS: usize = 1 << 22;
const MILLISECOND: i64 = 1_000_000;

/// Where history is kept.
pub trait Source {
    /// The series that `request` asks for. Having none is no error; a table, field or key that is not there is.
    fn chart(&self, request: &Request) -> Result<Chart>;

    /// The times of a table's first and last records, if they are known.
    fn extent(&self, _table: &str) -> Option<(Time, Time)> {
        None
    }
}

/// What a chart is to show.
#[derive(Clone, Debug)]
pub struct Request {
    pub table: String,
    pub fields: Vec<String>,
    /// Without these, every host.
    pub hosts: Option<HostSet>,
    /// The values allowed for some of the keys. The place in an array is the key `index`.
    pub keys: BTreeMap<String, Vec<String>>,
    pub grid: Grid,
    /// Whether a counter gives its total and not its rate.
    pub raw: bool,
    /// Another field, of which each value is given as a percentage. Only the store can do that.
    pub of: Option<String>,
}

/// Equal steps. Each includes its start and not its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub from: Time,
    pub step: Duration,
    pub steps: usize,
}

impl Grid {
    /// At most `most` steps that cover the range. They are whole milliseconds, which is all that Prometheus keeps.
    pub fn new(from: Time, to: Time, most: usize) -> Result<Grid> {
        ensure!(from < to, "the range is empty: it starts at {from} and ends at {to}");
        ensure!((1..=MAX_STEPS).contains(&most), "the number of steps must be from 1 to {MAX_STEPS}");
        let from = from.floor(Duration::from_millis(1));
        ensure!(to.since(from).as_secs() < 100 * 366 * 86_400, "the range is longer than 100 years");
        let span = to.0.abs_diff(from.0).div_ceil(MILLISECOND as u64);
        let step = span.div_ceil(most as u64);
        Ok(Grid { from, step: Duration::from_millis(step), steps: span.div_ceil(step) as usize })
    }

    /// The end of the last step.
    pub fn to(&self) -> Time {
        self.from + self.step * self.steps as u32
    }

    /// Where `time` lies, in steps from the start.
    pub fn place(&self, time: Time) -> f64 {
        time.0.saturating_sub(self.from.0) as f64 / self.step.as_nanos() as f64
    }

    /// The step that has `time`. It may lie outside the grid.
    fn index(&self, time: Time) -> i64 {
        time.0.saturating_sub(self.from.0).div_euclid(self.step.as_nanos() as i64)
    }

    fn admit(&self, series: usize) -> Result<()> {
        let (most, steps) = (MAX_CELLS / (self.steps + 2), self.steps);
        ensure!(
            series <= most,
            "there are more than {most} series of {steps} steps; choose fewer hosts, keys or steps"
        );
        Ok(())
    }
}

/// One step of one series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub mean: f64,
    pub min: f64,
    pub max: f64,
}

/// The name and value of each key that is not null or empty, by name.
pub type Keys = Vec<(String, String)>;

/// One field of one thing on one host.
#[derive(Clone, Debug)]
pub struct Series {
    pub field: String,
    pub host: String,
    pub keys: Keys,
    pub unit: String,
    /// One for each step. `None` is a gap.
    pub points: Vec<Option<Point>>,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug)]
pub struct Chart {
    pub table: String,
    pub grid: Grid,
    /// In the order of the fields, and then of hosts and keys. Each has at least one point.
    pub series: Vec<Series>,
    /// What is missing or may be wrong.
    pub warnings: Vec<String>,
}

impl Chart {
    fn new(request: &Request, mut series: Vec<Series>, warnings: Vec<String>) -> Chart {
        series.retain(|series| series.points.iter().any(Option::is_some));
        let field = |series: &Series| request.fields.iter().position(|field| *field == series.field);
        series.sort_by(|a, b| {
            let keys = a.keys.iter().zip(&b.keys).map(|(a, b)| a.0.cmp(&b.0).then_with(|| natural(&a.1, &b.1)));
            let order = keys.fold(field(a).cmp(&field(b)).then_with(|| natural(&a.host, &b.host)), Ordering::then);
            order.then(a.keys.len().cmp(&b.keys.len()))
        });
        Chart { table: request.table.clone(), grid: request.grid, series, warnings }
    }
}

impl serde::Serialize for Chart {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let mut chart = out.serialize_struct("Chart", 7)?;
        chart.serialize_field("table", &self.table)?;
        chart.serialize_field("from", &self.grid.from.to_string())?;
        chart.serialize_field("to", &self.grid.to().to_string())?;
        chart.serialize_field("step_ms", &(self.grid.step.as_millis() as u64))?;
        chart.serialize_field("steps", &self.grid.steps)?;
        chart.serialize_field("series", &self.series)?;
        chart.serialize_field("warnings", &self.warnings)?;
        chart.end()
    }
}

/// Means, minima and maxima are three arrays, as chart libraries take them.
impl serde::Serialize for Series {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let each = |of: fn(Point) -> f64| Value::from_iter(self.points.iter().map(|point| point.map(of)));
        let (field, host, unit, keys) = (&self.field, &self.host, &self.unit, Value::from_iter(self.keys.clone()));
        let (mean, min, max) = (each(|point| point.mean), each(|point| point.min), each(|point| point.max));
        json!({ "field": field, "host": host, "keys": keys, "unit": unit, "mean": mean, "min": min, "max": max })
            .serialize(out)
    }
}

/// The order that has `cn9` before `cn10`.
pub fn natural(a: &str, b: &str) -> Ordering {
    fn parts(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
        text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|part| {
            let digits = &part[part.iter().take_while(|&&byte| byte == b'0').count()..];
            if part[0].is_ascii_digit() { (digits.len(), digits) } else { (usize::MAX, part) }
        })
    }
    parts(a).cmp(parts(b)).then_with(|| a.cmp(b))
}

/// The unit of a counter's rate, as the `rate` stone gives it.
fn per_second(unit: &str) -> String {
    format!("{}/s", if unit.is_empty() { "1" } else { unit })
}

/// A number as it is, or as a percentage of the record's field `of`.
fn share(number: f64, record: Record<'_>, of: Option<&str>) -> Option<f64> {
    of.map_or(Some(number), |of| Some(100.0 * number / record.get(of).as_f64()?)).filter(|share| share.is_finite())
}

/// Why a field is no share of another.
pub fn unlike(part: &str, whole: &str) -> String {
    format!(
        "only one of `{}` and `{}` is a counter, so one is no share of the other",
        printable(part),
        printable(whole)
    )
}

/// The keys of a record that are not null or empty, by name.
fn keys_of(record: Record<'_>) -> Keys {
    let schema = record.schema();
    let keys = schema.keys().map(|at| (schema.fields()[at].name.clone(), label_value(record.at(at)).into_owned()));
    let mut keys: Keys = keys.filter(|(_, value)| !value.is_empty()).collect();
    keys.sort();
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_sort_by_their_numbers() {
        let mut hosts = ["r2n1", "cn10", "r10n1", "cn9", "r1n10", "cn010", "r1n2", "cn"];
        hosts.sort_by(|a, b| natural(a, b));
        assert_eq!(hosts, ["cn", "cn9", "cn010", "cn10", "r1n2", "r1n10", "r2n1", "r10n1"]);
    }

    #[test]
    fn a_grid_covers_its_range_in_no_more_steps_than_were_asked_for() {
        for (span, most) in [(1, 100), (3_600_000_000_000, 7), (999_999_999, 1000), (86_400_000_000_001, MAX_STEPS)] {
            let grid = Grid::new(Time(1_234_567), Time(1_234_567 + span), most).unwrap();
            assert!(grid.steps <= most && grid.from <= Time(1_234_567), "{grid:?}");
            assert_eq!(grid.index(Time(1_234_566 + span)), grid.steps as i64 - 1);
        }
        assert!(Grid::new(Time::MIN, Time::MAX, 10).is_err());
    }

    #[test]
    fn too_many_series_are_refused_with_advice() {
        let grid = Grid::new(Time(0), Time(1_000_000_000), 1000).unwrap();
        assert!(grid.admit(4000).is_ok());
        assert!(grid.admit(5000).unwrap_err().to_string().contains("fewer hosts"));
    }
}
