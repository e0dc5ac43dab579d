//! A network with values on it: from Boxfish's tables, or from the records of a `links` stone.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::{Batch, Time};
use indexmap::IndexMap;

use crate::{Kind, Topology};

/// What a row of a [`Table`] is about.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Row {
    /// The position of a link or a node.
    pub id: usize,
    pub region: Option<i64>,
    pub time: Option<Time>,
    /// The time before `time` that it stands for.
    pub interval: Option<Duration>,
}

/// Rows of numbers about links or about nodes. One may have many rows.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub(crate) rows: Vec<Row>,
    /// Each field's unit and values. A missing value is not a number.
    pub(crate) fields: IndexMap<String, (String, Vec<f64>)>,
}

/// Which rows count, by their time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// All.
    Whole,
    /// The one whose interval holds this time.
    At(Time),
    /// The newest, if it is still fresh at this time.
    Live(Time),
    /// The newest, if no later one was due by this time, which is the last in its file.
    Last(Time),
}

impl Moment {
    /// How long a sample stays live. It may take 15 s to reach history.
    pub fn freshness(interval: Duration) -> Duration {
        interval.saturating_mul(2).saturating_add(Duration::from_secs(15))
    }
}

impl Table {
    /// Adds a field with no value yet, and gives its position.
    pub fn declare(&mut self, name: &str, unit: &str) -> usize {
        let known = self.fields.get_index_of(name);
        known.unwrap_or_else(|| self.fields.insert_full(name.into(), (unit.into(), vec![f64::NAN; self.rows.len()])).0)
    }

    pub(crate) fn push(&mut self, row: Row, values: impl IntoIterator<Item = (usize, f64)>) {
        self.fields.values_mut().for_each(|(_, column)| column.push(f64::NAN));
        values.into_iter().for_each(|(field, value)| self.fields[field].1[self.rows.len()] = value);
        self.rows.push(row);
    }

    /// The names of its fields.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(String::as_str)
    }

    /// A field's unit, or nothing.
    pub fn unit(&self, field: &str) -> &str {
        self.fields.get(field).map_or("", |field| &field.0)
    }

    /// Gives each row that has no interval the usual step between the rows of its own link or node, or else of all.
    pub fn infer_intervals(&mut self) {
        let times = BTreeSet::from_iter(self.rows.iter().filter_map(|row| Some((row.id, row.time?))));
        let median = |mut steps: Vec<Duration>| {
            steps.sort();
            steps.get(steps.len().saturating_sub(1) / 2).copied()
        };
        let step = |own: &[(usize, Time)]| {
            Some((own[0].0, median(own.windows(2).map(|pair| pair[1].1.since(pair[0].1)).collect())?))
        };
        let steps: HashMap<_, _> = Vec::from_iter(times).chunk_by(|a, b| a.0 == b.0).filter_map(step).collect();
        let usual = median(steps.values().copied().collect()).unwrap_or(Duration::from_secs(1));
        for row in self.rows.iter_mut().filter(|row| row.time.is_some()) {
            row.interval.get_or_insert(*steps.get(&row.id).unwrap_or(&usual));
        }
    }

    /// The first and the last time, and the shortest interval.
    pub fn times(&self) -> Option<(Time, Time, Duration)> {
        let times = || self.rows.iter().filter_map(|row| row.time);
        Some((times().min()?, times().max()?, self.rows.iter().filter_map(|row| row.interval).min()?))
    }

    pub(crate) fn regions(&self) -> BTreeSet<i64> {
        self.rows.iter().filter_map(|row| row.region).collect()
    }

    /// For each of `count` ids, the mean or the sum of its rows.
    pub(crate) fn values(
        &self,
        field: &str,
        count: usize,
        region: Option<i64>,
        moment: Moment,
        sums: bool,
    ) -> Vec<Option<f64>> {
        let Some((_, column)) = self.fields.get(field) else { return vec![None; count] };
        let mut found = vec![(i64::MIN, 0.0, 0.0); count];
        for (row, value) in self
            .rows
            .iter()
            .zip(column)
            .filter(|(row, _)| region.is_none() || row.region.is_none() || row.region == region)
        {
            let pace = row.interval.unwrap_or_default();
            let rank = match (moment, row.time) {
                (Moment::Whole, _) | (_, None) => 0,
                (Moment::At(at), Some(time)) if time >= at && time.since(at) < pace => at.0 - time.0,
                (Moment::Live(now), Some(time)) if now.since(time) <= Moment::freshness(pace) => time.0,
                (Moment::Last(last), Some(time)) if last.since(time) < pace => time.0,
                _ => continue,
            };
            let best = &mut found[row.id];
            if rank > best.0 {
                *best = (rank, 0.0, 0.0);
            }
            if rank == best.0 && !value.is_nan() {
                *best = (rank, best.1 + value, best.2 + 1.0);
            }
        }
        found.into_iter().map(|(_, sum, rows)| (rows > 0.0).then(|| if sums { sum } else { sum / rows })).collect()
    }

    /// The sum of each field over all rows, or null if it has no value.
    pub fn totals(&self) -> impl Iterator<Item = (&str, Option<f64>)> {
        let total =
            |column: &[f64]| column.iter().copied().filter(|value| !value.is_nan()).reduce(|sum, value| sum + value);
        self.fields.iter().map(move |(name, (_, column))| (name.as_str(), total(column)))
    }
}

/// Some nodes with a name.
#[derive(Clone, Debug)]
pub struct Group {
    /// `job` or `communicator`.
    pub kind: &'static str,
    /// Its id.
    pub name: String,
    /// Their positions.
    pub nodes: BTreeSet<usize>,
}

/// A network and what was measured on it.
#[derive(Clone, Debug)]
pub struct Run {
    /// What menus call it.
    pub name: String,
    /// The network.
    pub topology: Arc<Topology>,
    /// Values on links.
    pub links: Table,
    /// Values on nodes.
    pub nodes: Table,
    /// Jobs and communicators.
    pub groups: Vec<Group>,
    /// Whether a link belongs to the group of its source, and whether to that of its target.
    pub belongs: (bool, bool),
    /// Whether any value is simulated.
    pub is_simulated: bool,
    /// The router whose counters each host has read.
    pub readers: HashMap<String, usize>,
}

impl Run {
    /// With no values yet.
    pub fn new(name: &str, topology: Arc<Topology>) -> Run {
        let (links, nodes, groups, readers) = Default::default();
        Run { name: name.into(), topology, links, nodes, groups, belongs: (true, true), is_simulated: false, readers }
    }

    /// Takes records with a field `link`, which `names` knows. Gives the number that it does not know.
    pub fn take(&mut self, batch: &Batch, names: &HashMap<String, usize>, has_times: bool) -> usize {
        let schema = batch.schema();
        let [link, region, simulated] = ["link", "code_region", "simulated"]
            .map(|name| schema.fields().iter().position(|field| field.name.eq_ignore_ascii_case(name)));
        let numbers =
            schema.fields().iter().enumerate().filter(|(at, field)| field.ty.is_number() && Some(*at) != region);
        let numbers = Vec::from_iter(numbers.map(|(at, field)| (at, self.links.declare(&field.name, &field.unit))));
        let mut unknown = 0;
        for record in batch.records() {
            let Some(&id) = link.and_then(|at| names.get(record.at(at).as_str()?)) else {
                unknown += 1;
                continue;
            };
            let (stamp, region) = (record.stamp(), region.and_then(|at| record.at(at).as_i64()));
            let values = numbers.iter().filter_map(|&(at, field)| Some((field, record.at(at).as_f64()?)));
            self.links
                .push(Row { id, region, time: has_times.then_some(stamp.time), interval: stamp.interval }, values);
            self.is_simulated |= simulated.is_some_and(|at| record.at(at).as_bool() == Some(true));
            if self.topology.kind == Kind::Dragonfly && !self.readers.contains_key(stamp.host) {
                self.readers.insert(stamp.host.into(), self.topology.links[id].target.node);
            }
        }
        unknown
    }

    /// The nodes at which some hosts are. In a fat tree those are the hosts and their leaves.
    pub fn nodes_of(&self, is_meant: impl Fn(&str) -> bool) -> BTreeSet<usize> {
        let listed =
            self.topology.nodes.values().enumerate().filter(|(_, node)| node.hosts.iter().any(|host| is_meant(host)));
        listed
            .map(|(at, _)| at)
            .chain(self.readers.iter().filter(|(host, _)| is_meant(host)).map(|(_, &at)| at))
            .collect()
    }

    /// A link's rows in the order of time: the time, the interval and the value.
    pub fn history(&self, link: usize, field: &str, region: Option<i64>) -> Vec<(Time, Duration, Option<f64>)> {
        let rows = self.links.rows.iter().zip(self.links.fields.get(field).into_iter().flat_map(|field| &field.1));
        let own = rows.filter(|(row, _)| row.id == link && (region.is_none() || row.region == region));
        let point = |(row, value): (&Row, &f64)| {
            Some((row.time?, row.interval.unwrap_or_default(), Some(*value).filter(|it| !it.is_nan())))
        };
        let mut points = Vec::from_iter(own.filter_map(point));
        points.sort_by_key(|point| point.0);
        points
    }
}
