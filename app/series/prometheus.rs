//! Charts from a server that speaks Prometheus's query API, and that `remote_write` has filled.
//!
//! The server sums up each step, over a window of just that step. Servers differ in what their `rate()` looks back at
//! and extrapolates, so a counter's last sample in each step goes through Cairn's own `rate` instead.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, anyhow, bail};
use cairn_core::graph::HostSet;
use cairn_proto::kind::Problem;
use cairn_proto::text::printable;
use cairn_proto::{BatchBuilder, Field, Role, Schema, Stamp, Time, Type};
use cairn_runtime::sinks::http::{self, Client};
use cairn_runtime::sinks::metrics::{escape, label_name, metric_name};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::rates::Rates;
use super::steps::{Sample, Steps};
use super::{Chart, Grid, MILLISECOND, Point, Request, Series, Source, per_second};

/// Room for the most series × steps that a chart may have.
const MAX_REPLY_BYTES: u64 = 192 << 20;
/// Proxies refuse a URL of more than 8 KiB, and escapes make a pattern three times as long.
const MAX_PATTERN_BYTES: usize = 2000;
/// The units that a metric's name can show. A name with none of them may have had any other.
const UNITS: [&str; 10] = ["bytes", "s", "%", "W", "J", "V", "A", "Hz", "°C", ""];

/// A query endpoint.
pub struct Prometheus {
    client: Client,
    prefix: String,
}

type Labels = BTreeMap<String, String>;
/// For each series, a value for the step before the range and then for each step. NaN is none.
type Matrix = HashMap<Labels, Vec<f64>>;

#[derive(Deserialize)]
struct Answer<T> {
    data: T,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Ranges {
    result: Vec<Range>,
}

#[derive(Deserialize)]
struct Range {
    metric: Labels,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

impl Prometheus {
    /// The URL of `keys` is what comes before `/api/v1/`, and `prefix` is that of the `remote_write` sink.
    pub fn new(keys: &http::Keys, prefix: &str) -> Result<Prometheus> {
        Ok(Prometheus { client: Client::new(keys).map_err(anyhow::Error::msg)?, prefix: prefix.into() })
    }

    fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)], warnings: &mut Vec<String>) -> Result<T> {
        let reply = self.client.get(path, query, MAX_REPLY_BYTES).map_err(anyhow::Error::msg)?;
        let advice = match reply.status {
            200 => match serde_json::from_slice::<Answer<T>>(&reply.body) {
                Ok(answer) => {
                    warnings.extend(answer.warnings.iter().take(10).map(|warning| self.client.clean(warning)));
                    return Ok(answer.data);
                }
                Err(_) => ", which is not what Prometheus's query API answers",
            },
            300..=399 => "; redirects are not followed, so give the final address",
            401 | 403 => "; check the credentials and the tenant",
            400 | 404 | 405 if !reply.body.starts_with(b"{") => "; give the part of the URL before /api/v1/",
            _ => "",
        };
        bail!("the server answered {}{advice}", reply.reason)
    }

    /// The names of the metrics that start with `stem`, and have samples near the range.
    fn names(&self, stem: &str, grid: &Grid, warnings: &mut Vec<String>) -> Result<Vec<String>> {
        let pattern = format!("{{__name__=~\"{}.+\"}}", escape(&literal(stem)));
        let query = [("match[]", &*pattern), ("start", &seconds(grid.from)), ("end", &seconds(grid.to()))];
        let names: Option<Vec<String>> = self.get("/api/v1/label/__name__/values", &query, warnings)?;
        Ok(names.into_iter().flatten().filter(|name| name.starts_with(stem)).collect())
    }

    /// The metric of a field, and the unit and role that its name shows.
    fn find(&self, table: &str, name: &str, stem: &str, names: &[String]) -> Result<(String, Field)> {
        let counters = UNITS.map(|unit| Field::counter(name).unit(unit));
        let levels = UNITS.map(|unit| Field::gauge(name, Type::F64).unit(unit));
        let rates = UNITS.map(|unit| Field::gauge(name, Type::F64).unit(per_second(unit)));
        // Of several that give one name the first wins, so `rx_bytes` is in bytes.
        let found = (counters.into_iter().chain(rates).chain(levels))
            .map(|field| (metric_name(&self.prefix, table, &field), field))
            .filter(|(metric, _)| names.contains(metric))
            .min_by_key(|(metric, _)| metric.len());
        found.ok_or_else(|| {
            let known = names.iter().map(|name| &name[stem.len()..]);
            let why = format!("the server has no such metric of `{table}`: {}", Problem::unknown("field", name, known));
            anyhow!("{} (text is never sent to it)", printable(&why))
        })
    }

    /// Evaluates `query` at the last millisecond of each step, so that a window of one step is just that step.
    fn range(&self, query: &str, request: &Request, warnings: &mut Vec<String>) -> Result<Matrix> {
        let grid = &request.grid;
        let last_of = |end: Time| seconds(Time(end.0.saturating_sub(MILLISECOND)));
        let (start, end, step) = (last_of(grid.from), last_of(grid.to()), format!("{}ms", grid.step.as_millis()));
        // VictoriaMetrics would move the steps to suit its cache, and hold back the last 30 s. Others ignore these.
        let exact = [("nocache", "1"), ("latency_offset", "1ms")];
        let query = [&[("query", query), ("start", &start), ("end", &end), ("step", &step)], &exact[..]].concat();
        let mut matrix = Matrix::new();
        for Range { mut metric, values } in self.get::<Ranges>("/api/v1/query_range", &query, warnings)?.result {
            let host = metric.get("host").map_or("", String::as_str);
            let lists = |hosts: &HostSet| if host == "ranger" { hosts.has_ranger() } else { hosts.contains(host) };
            if !request.hosts.as_ref().is_none_or(lists) {
                continue;
            }
            metric.remove("__name__");
            grid.admit(matrix.len() + 1)?;
            let row = matrix.entry(metric).or_insert_with(|| vec![f64::NAN; grid.steps + 1]);
            for (time, value) in values {
                let time = Time(((time * 1e3).round() as i64).saturating_mul(MILLISECOND));
                let cell = usize::try_from(grid.index(time).saturating_add(1)).ok().and_then(|at| row.get_mut(at));
                if let Some((cell, value)) = cell.zip(value.parse::<f64>().ok().filter(|value| value.is_finite())) {
                    *cell = value;
                }
            }
        }
        Ok(matrix)
    }

    fn steps(
        &self,
        metric: &str,
        is_rate: bool,
        request: &Request,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(Labels, Steps)>> {
        let (grid, selector) = (&request.grid, format!("{metric}{{{}}}", matchers(request)));
        let over = |function: &str| format!("{function}({selector}[{}ms])", grid.step.as_millis());
        let functions = match is_rate {
            true => ["last_over_time", "resets"].as_slice(),
            false => &["avg_over_time", "min_over_time", "max_over_time"],
        };
        let counts = self.range(&over("count_over_time"), request, warnings)?;
        let times = self.range(&format!("timestamp({selector})"), request, warnings)?;
        let values = functions.iter().map(|function| self.range(&over(function), request, warnings));
        let values = values.collect::<Result<Vec<_>>>()?;
        let (schema, mut all) = (Schema::new("totals", [total()])?, Vec::new());
        for (labels, counts) in counts {
            let (mut steps, mut rates) = (Steps::new(grid, is_rate), is_rate.then(Rates::new).transpose()?);
            let rows: Vec<_> = [&times].into_iter().chain(&values).map(|matrix| matrix.get(&labels)).collect();
            for (at, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0.0) {
                let get = |row: usize| rows[row].map(|values| values[at]).filter(|value| !value.is_nan());
                let time = get(0).map(|seconds| Time(((seconds * 1e3).round() as i64).saturating_mul(MILLISECOND)));
                // A server may repeat an earlier step in place of one that it has yet to show.
                if time.is_some_and(|time| grid.index(time) != at as i64 - 1) {
                    continue;
                }
                let sample = match &mut rates {
                    // `timestamp` looks back only five minutes, which may be less than a step.
                    None => get(1).zip(get(2)).zip(get(3)).map(|((mean, min), max)| Sample {
                        time: time.unwrap_or(grid.from + grid.step * at as u32 - grid.step / 2),
                        point: Point { mean, min, max },
                        count: count as u32,
                        interval: None,
                    }),
                    Some(rates) => time.zip(get(1)).and_then(|(time, total)| {
                        let mut builder = BatchBuilder::new(schema.clone());
                        builder.row(Stamp::event(time, "")).push(total);
                        let rate = rates.of(&builder.finish()).filter(|_| get(2).is_none_or(|resets| resets == 0.0))?;
                        let (value, interval) = (rate.record(0).at(0).as_f64()?, rate.record(0).stamp().interval);
                        Some(Sample { count: count as u32, ..Sample::one(time, value, interval) })
                    }),
                };
                sample.into_iter().for_each(|sample| steps.add(grid, sample, false));
            }
            all.push((labels, steps));
        }
        Ok(all)
    }
}

impl Source for Prometheus {
    fn chart(&self, request: &Request) -> Result<Chart> {
        let (mut series, mut warnings, table) = (Vec::new(), Vec::new(), &request.table);
        let mut stem = metric_name(&self.prefix, table, &Field::gauge("x", Type::F64));
        stem.pop();
        let names = self.names(&stem, &request.grid, &mut warnings)?;
        if names.is_empty() {
            let (from, to) = (request.grid.from, request.grid.to());
            bail!("the server has no metric that starts with `{stem}` from {from} to {to}; check the table's name");
        }
        for name in &request.fields {
            let (metric, field) = self.find(table, name, &stem, &names)?;
            let is_rate = field.role != Role::Gauge && !request.raw;
            let unit = if is_rate { per_second(&field.unit) } else { field.unit };
            for (mut labels, steps) in self.steps(&metric, is_rate, request, &mut warnings)? {
                let host = labels.remove("host").unwrap_or_default();
                let (field, keys, unit) = (name.clone(), labels.into_iter().collect(), unit.clone());
                series.push(Series { field, host, keys, unit, points: steps.finish() });
            }
            request.grid.admit(series.len())?;
        }
        warnings.sort();
        warnings.dedup();
        Ok(Chart::new(request, series, warnings))
    }
}

/// A server does not know a counter's width, so any fall is a restart.
fn total() -> Field {
    Field::gauge("total", Type::F64).role(Field::counter("total").role)
}

fn seconds(time: Time) -> String {
    format!("{:.3}", (time.0 / MILLISECOND) as f64 / 1e3)
}

/// A regular expression that matches only `text`.
fn literal(text: &str) -> String {
    text.chars().flat_map(|c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// What stands between a selector's braces. It may match more hosts than were asked for.
fn matchers(request: &Request) -> String {
    let matcher = |label: &str, patterns: BTreeSet<String>| {
        format!("{label}=~\"{}\"", escape(&Vec::from_iter(patterns).join("|")))
    };
    let keys = request.keys.iter();
    let keys = keys.map(|(key, values)| matcher(&label_name(key), values.iter().map(|it| literal(it)).collect()));
    let hosts = request.hosts.as_ref().filter(|hosts| !hosts.has_all()).and_then(|hosts| {
        let names = || hosts.names().chain(hosts.has_ranger().then(|| "ranger".into())).map(|name| literal(&name));
        let any_digits = |name: String| name.replace(|c: char| c.is_ascii_digit(), "[0-9]");
        let choices = [matcher("host", names().collect()), matcher("host", names().map(any_digits).collect())];
        choices.into_iter().find(|matcher| matcher.len() <= MAX_PATTERN_BYTES)
    });
    Vec::from_iter(keys.chain(hosts)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_selector_and_a_long_host_list_stays_short() {
        let request = |hosts: &str| Request {
            table: "t".into(),
            fields: Vec::new(),
            hosts: Some(HostSet::parse_listed(hosts).unwrap()),
            keys: [("a\"}".to_owned(), vec!["x\"} or up{a=\"\n.*".to_owned()])].into(),
            grid: Grid::new(Time(0), Time(1), 1).unwrap(),
            raw: false,
            of: None,
        };
        assert_eq!(matchers(&request("a.b,c1")), r#"a=~"x\"\\} or up\\{a=\"\n\\.\\*",host=~"a\\.b|c1""#);
        assert!(matchers(&request("cn[0001-9000]")).ends_with(r#"host=~"cn[0-9][0-9][0-9][0-9]""#));
    }
}
