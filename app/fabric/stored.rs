//! Runs from a ranger: each `links` stone of the deployed graph, with the table that history has of its records.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use cairn_core::graph::{Body, Graph, HostSet, Producer, StreamId};
use cairn_fabric::views::Choice;
use cairn_fabric::{Group, Moment, Run, Topology};
use cairn_proto::Time;
use cairn_proto::text::quoted;
use cairn_runtime::client::history::{History, Reply, Selection, Table};
use cairn_runtime::permit::Permit;

use super::{Opened, Point, Source, Times};
use crate::when;

/// How far from a time its records are looked for. The next is tried if that has less than an interval.
const REACHES: [Duration; 3] = [Duration::from_secs(20), Duration::from_secs(150), Duration::from_secs(1800)];
const STEPS: u64 = 600;

/// A topology, and its links by name.
type Indexed = (Arc<Topology>, Arc<HashMap<String, usize>>);
/// With the times of its files when it was read.
type Dated = (Vec<Option<SystemTime>>, Indexed);

/// The topologies that have been read.
#[derive(Default)]
pub struct Topologies(Mutex<HashMap<Vec<PathBuf>, Dated>>);

impl Topologies {
    fn get(&self, paths: &[PathBuf], permit: &Permit) -> Result<Indexed> {
        let changed = Vec::from_iter(paths.iter().map(|path| path.metadata().and_then(|it| it.modified()).ok()));
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, indexed)) = known.get(paths).filter(|known| known.0 == changed) {
            return Ok(indexed.clone());
        }
        let run = cairn_fabric::read(paths, &|path| permit.check_read(path)).map_err(anyhow::Error::msg);
        let topology = run.context("the ranger needs the topology file too")?.topology;
        let indexed = (topology.clone(), Arc::new(topology.link_names()));
        known.insert(paths.into(), (changed, indexed.clone()));
        Ok(indexed)
    }
}

pub struct Stored<'a> {
    pub graph: Option<Graph>,
    pub history: History,
    pub topologies: &'a Topologies,
    pub permit: &'a Permit,
    /// The jobs that run, and the one that is asked for.
    pub jobs: Vec<(String, HostSet)>,
}

impl Stored<'_> {
    fn stones(&self) -> impl Iterator<Item = (&str, &[PathBuf])> {
        let stones = self.graph.iter().flat_map(|graph| &graph.stones).filter(|stone| stone.kind == "links");
        stones.filter_map(|stone| {
            if let Body::Step(step) = &stone.body { Some((&*stone.name, &*step.outline.topology)) } else { None }
        })
    }

    /// The longest interval of the spies whose samples reach a stone.
    fn slowest(&self, name: &str) -> Option<Duration> {
        let graph = self.graph.as_ref()?;
        let (mut left, mut slowest) = (vec![graph.stones.iter().position(|stone| stone.name == name)?], None);
        let mut streams = Vec::from_iter(graph.streams.iter().enumerate());
        while let Some(stone) = left.pop() {
            for (at, stream) in streams.extract_if(.., |(_, it)| it.readers.iter().any(|reader| reader.0 == stone)) {
                match stream.producer {
                    Producer::Stone(before) => left.push(before),
                    Producer::Spy(spy) if graph.spies[spy].info == Some(StreamId(at)) => {}
                    Producer::Spy(spy) => slowest = slowest.max(Some(graph.spies[spy].every)),
                }
            }
        }
        slowest
    }

    fn table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.history.tables()?.into_iter().find(|table| table.stream == name))
    }
}

impl Source for Stored<'_> {
    fn names(&self) -> Vec<String> {
        self.stones().map(|(name, _)| name.into()).collect()
    }

    fn times(&self, _: &str, past: Time) -> Option<Times> {
        let second = Duration::from_secs(1);
        Some((past.floor(second), when::now().floor(second), second))
    }

    fn open(&self, name: &str, time: Option<Time>, choice: &Choice) -> Result<Opened> {
        let paths = self.stones().find(|stone| stone.0 == name).context("there is no such stone")?.1;
        let ((topology, names), now, table) =
            (self.topologies.get(paths, self.permit)?, when::now(), self.table(name)?);
        let (mut run, mut notes) = (Run::new(name, topology), Vec::new());
        notes.extend(
            table.is_none().then(|| {
                format!("History has no record of `{name}` yet. A `store` on the ranger must read that stream.")
            }),
        );
        if let Some(table) = table {
            let numbers = Vec::from_iter(table.columns.iter().filter(|column| column.r#type == "f64"));
            let field = choice.get("field").or(numbers.first().map(|column| column.field.as_str()));
            let fields = table
                .columns
                .iter()
                .map(|column| column.field.clone())
                .filter(|it| Some(it.as_str()) == field || it == "simulated");
            let fields = Some(Vec::from_iter(fields));
            let least = self.slowest(name).map(|every| Moment::freshness(every).min(REACHES[2])).unwrap_or_default();
            for reach in
                [least.max(REACHES[0])].into_iter().chain(REACHES[1..].iter().copied().filter(|&it| it > least))
            {
                let ((from, to), mut unknown, mut pace) =
                    (time.map_or((now - reach, Time::MAX), |time| (time, time + reach)), 0, None);
                run.links = Default::default();
                numbers.iter().for_each(|column| _ = run.links.declare(&column.field, &column.unit));
                notes = self.history.scan(
                    &Selection { from, to, fields: fields.clone(), ..Selection::new(&table.name) },
                    |batch| {
                        unknown += run.take(&batch, &names, true);
                        pace =
                            pace.max(batch.records().map(|record| record.stamp().interval.unwrap_or_default()).max());
                        true
                    },
                )?;
                notes.extend(
                    (unknown > 0).then(|| "Some records are of links that the topology file no longer has.".into()),
                );
                if pace.is_some_and(|pace| 3 * pace / 2 < reach) {
                    break;
                }
            }
            run.links.infer_intervals();
        }
        let group = |(job, hosts): &(String, HostSet)| Group {
            kind: "job",
            name: job.clone(),
            nodes: run.nodes_of(|host| hosts.contains(host)),
        };
        // Only the chosen job needs its nodes, and there may be thousands.
        let listed = |job: &(String, HostSet)| {
            if choice.get("job") == Some(&job.0) {
                group(job)
            } else {
                Group { kind: "job", name: job.0.clone(), nodes: [].into() }
            }
        };
        run.groups = self.jobs.iter().map(listed).collect();
        Ok(Opened { run: Arc::new(run), moment: time.map_or(Moment::Live(now), Moment::At), notes })
    }

    fn history(&self, name: &str, link: &str, field: &str, _: Option<i64>, (from, to, _): Times) -> Result<Vec<Point>> {
        let Some(table) = self.table(name)? else { return Ok(Vec::new()) };
        let Some(column) = table.columns.iter().find(|column| column.field == field) else { return Ok(Vec::new()) };
        let ([value, table], step) = (
            [&column.name, &table.name].map(|name| quoted('"', name)),
            to.since(from).as_secs().div_ceil(STEPS).max(1),
        );
        let sql = format!(
            "SELECT avg(seconds(time)), max(_interval), avg({value}), min({value}), max({value}) FROM {table} \
             WHERE link = {} AND time >= '{from}' GROUP BY bucket(time, '{step}s') ORDER BY 1",
            quoted('\'', link)
        );
        let mut points = Vec::new();
        self.history.query(&sql, Duration::from_secs(30), |reply| {
            if let Reply::Row(row) = reply {
                let [time, interval, value, min, max] = std::array::from_fn(|at| row[at].as_f64());
                let span = 1e3 * interval.unwrap_or_default().max(step as f64);
                points.push(Point {
                    time: (1e3 * time.unwrap_or_default()) as i64,
                    span: span as u128,
                    value,
                    min,
                    max,
                });
            }
            true
        })?;
        Ok(points)
    }
}
