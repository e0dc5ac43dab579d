//! The `scrape` spy, which reads an exporter's page. It is here and not among the other spies for the HTTP client.

mod page;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use cairn_proto::{BatchBuilder, Field, Overflow, Role, Schema, Type};
use cairn_spies::{Outline, Patterns, Sample, Spy, SpyError, SpyKind};

use self::page::{Point, Types};
use crate::sinks::http::{self, Client, Keys};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAGE_BYTES: u64 = 16 << 20;
/// The most metrics and labels by name, the most sets of labels by their names, and the most cells of all records.
const MAX_NAMES: usize = 1900;
const MAX_SHAPES: usize = 256;
const MAX_CELLS: usize = 1 << 20;

http::config!(
    pub(crate) struct Config {
        #[serde(default)]
        include: Patterns,
        #[serde(default)]
        exclude: Patterns,
    }
);

pub(crate) struct Scrape {
    name: String,
    config: Config,
    client: Client,
}

/// The metrics that have the same names of labels.
#[derive(Default)]
struct Group {
    metrics: BTreeSet<String>,
    /// By the labels' values.
    rows: BTreeMap<Vec<String>, BTreeMap<String, Option<f64>>>,
}

impl SpyKind for Scrape {
    type Config = Config;
    const ABOUT: About = About {
        name: "scrape",
        text: "Reads a Prometheus exporter's page, by default every 10 s. Samples with the same labels make one record, \
               with the labels as its keys and the metrics as its fields. [Plug-ins](plugins.md#exporters) has the \
               rules and the limits.",
        keys: &[
            Key::required(
                "url",
                "The page, such as `\"http://127.0.0.1:9100/metrics\"`. It may be a secret, written as `password` is.",
            ),
            Key::optional(
                "include",
                "all",
                "The metrics to keep: a pattern or a list of them, with `*`, `?` and `[a-z]` as in a shell.",
            ),
            Key::optional("exclude", "none", "The metrics to leave out, even if `include` matches them."),
            Key { default: Some("`\"10s\"`"), ..Keys::TIMEOUT },
            Keys::CA_FILE,
            Keys::CERT_FILE,
            Keys::KEY_FILE,
            Keys::USER,
            Keys::PASSWORD,
            Keys::TOKEN,
            Keys::HEADERS,
        ],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        let (mut outline, mut problems) =
            (Outline::new(Shape::open(Schema::new(name, []).map_err(Problem::from)?)), Vec::new());
        (outline.reads, outline.every) = (config.http().check(&mut problems).reads, Duration::from_secs(10));
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        let keys = Keys { timeout: config.timeout.or(Some(Span(TIMEOUT))), ..config.http() };
        Ok(Box::new(Scrape {
            name: name.into(),
            config: config.clone(),
            client: Client::new(&keys).map_err(SpyError::Failed)?,
        }))
    }
}

/// A value, unless it is one of the codes by which DCGM says that it has none, or is out of range there.
fn measured(Point { metric, value, .. }: &Point<'_>) -> Option<f64> {
    let value: f64 = value.parse().ok()?;
    let blanks = [f64::from(0x7fff_fff0), 140_737_488_355_328.0, 0x7fff_ffff_ffff_fff0_u64 as f64];
    let is_blank = blanks.iter().any(|blank| (*blank..=blank + 3.0).contains(&value));
    let most = match metric.rsplit('_').next() {
        Some("UTIL") => 100.0,
        Some("ACTIVE" | "OCCUPANCY") if metric.contains("_PROF_") => 1.0,
        _ => f64::MAX,
    };
    (!metric.to_ascii_uppercase().starts_with("DCGM_") || !is_blank && value <= most).then_some(value)
}

impl Spy for Scrape {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let reply = self.client.get("", &[], MAX_PAGE_BYTES).map_err(SpyError::Failed)?;
        if reply.status != 200 {
            return Err(SpyError::Failed(format!("the exporter answered {}", reply.reason)));
        }
        let (page, mut types) = (String::from_utf8_lossy(&reply.body), Types::default());
        let page = page.trim_start_matches('\u{feff}');
        if page.trim_start().starts_with('<') {
            return Err(SpyError::Failed("the page is HTML; `url` usually ends in `/metrics`".into()));
        }
        let too_large =
            |what: String| SpyError::Failed(format!("the page has more than {what}; choose some with `include`"));
        let (mut groups, mut names, mut cells) = (BTreeMap::<Vec<String>, Group>::new(), BTreeSet::new(), 0);
        for (line, number) in page.lines().zip(1..) {
            let mut reject = |why: &str| {
                out.reject(printable(&format!(
                    "line {number}, `{}`: {why}",
                    self.client.clean(&line[..line.floor_char_boundary(60)])
                )))
            };
            let point = match types.read(line) {
                Ok(Some(point)) if self.config.include.choose(&self.config.exclude, &point.metric) => point,
                Ok(_) => continue,
                Err(why) => {
                    reject(why);
                    continue;
                }
            };
            let value = measured(&point);
            let (labels, values): (Vec<_>, Vec<_>) = point.labels.into_iter().unzip();
            names.extend(labels.iter().chain([&point.metric]).cloned());
            let (width, group) = (labels.len(), groups.entry(labels).or_default());
            cells -= group.rows.len() * (width + group.metrics.len());
            group.metrics.insert(point.metric.clone());
            let row = group.rows.entry(values).or_default();
            if row.contains_key(&point.metric) {
                reject("an earlier line has the same name and labels");
            }
            row.entry(point.metric).or_insert(value);
            cells += group.rows.len() * (width + group.metrics.len());
            let sizes = [
                (names.len(), MAX_NAMES, "names"),
                (groups.len(), MAX_SHAPES, "kinds of record"),
                (cells, MAX_CELLS, "values"),
            ];
            if let Some((_, most, what)) = sizes.into_iter().find(|(size, most, _)| size > most) {
                return Err(too_large(format!("{most} {what}")));
            }
        }
        if groups.is_empty() {
            let why =
                out.complaints.first().map_or("it has no sample that `include` and `exclude` let pass", String::as_str);
            return Err(SpyError::Failed(format!("the page gave no record: {why}")));
        }
        for (labels, group) in groups {
            let mut rows = BatchBuilder::new(self.schema(&labels, &group.metrics, &types)?);
            for (keys, values) in &group.rows {
                let mut row = rows.row(out.stamp());
                keys.iter().for_each(|key| _ = row.push(key.as_str()));
                group.metrics.iter().for_each(|metric| _ = row.push(values.get(metric).copied().flatten()));
            }
            out.emit(rows.finish());
        }
        Ok(())
    }
}

impl Scrape {
    /// A name that is taken gains a `_`. Each counter is cleared on its own, as in Prometheus.
    fn schema(&self, labels: &[String], metrics: &BTreeSet<String>, types: &Types) -> Result<Schema, SpyError> {
        let mut taken = BTreeSet::from(["time".to_owned(), "host".to_owned()]);
        let mut free = |name: &String| {
            let mut name = name.clone();
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            name
        };
        let role = |metric| {
            if types.is_counter(metric) { Role::Counter { bits: 64, overflow: Overflow::Wraps } } else { Role::Gauge }
        };
        let values: Vec<_> =
            metrics.iter().map(|metric| Field::gauge(free(metric), Type::F64).role(role(metric))).collect();
        Ok(Schema::new(&self.name, labels.iter().map(|label| Field::key(free(label), Type::Str)).chain(values))?)
    }
}
