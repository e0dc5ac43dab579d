//! One number for each host, from its newest sample. A number that has not been renewed in time is gone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use cairn_core::graph::{Graph, HostSet};
use cairn_proto::{Batch, Time};
use cairn_runtime::client::history::{History, Selection};
use cairn_runtime::client::{Client, Subscription};
use serde::{Deserialize, Serialize};

use super::source::{at_ranger, check, spies_behind, tap};
use crate::series::{Meter, Reading};
use crate::when;

/// A sample holds for this many of its intervals, and for `DELAY` more. An event holds for `EVENT`.
const INTERVALS: f64 = 2.5;
const DELAY: Duration = Duration::from_secs(3);
const EVENT: Duration = Duration::from_secs(300);
/// A sample that is so much older when a bridge brings it has been in a spool, and says nothing about now.
const SPOOLED: Duration = Duration::from_secs(60);
/// For a slower spy, the first values come from history.
const QUICK: Duration = Duration::from_secs(2);
/// Records may name any host.
const MAX_HOSTS: usize = 1 << 18;

/// How the values of a host's keys, such as its GPUs, become one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reduce {
    #[default]
    Max,
    Min,
    Mean,
    Sum,
}

/// What to know of each host.
#[derive(Clone, Debug, Serialize)]
pub struct Colouring {
    pub stream: String,
    pub field: String,
    pub of: Option<String>,
    pub reduce: Reduce,
    #[serde(rename = "where")]
    pub condition: Option<String>,
}

struct Cell {
    host: String,
    time: Time,
    total: f64,
    count: u32,
    until: Instant,
    is_recalled: bool,
}

pub struct Heat {
    subscription: Subscription,
    stream: String,
    reduce: Reduce,
    meter: Meter,
    is_bridged: bool,
    places: HashMap<String, usize>,
    cells: Vec<Cell>,
    /// Known from the first value on.
    pub unit: Option<String>,
    /// Records that were dropped on their way here.
    pub missed: u64,
}

impl Heat {
    /// Subscribes for some hosts, or for all.
    pub fn open(client: &Client, graph: &Graph, colouring: Colouring, hosts: Option<&HostSet>) -> Result<Heat> {
        let Colouring { stream, field, of, reduce, condition } = colouring;
        let reading = Reading { stream: stream.clone(), fields: vec![field], of };
        check(graph, &reading).map_err(anyhow::Error::msg)?;
        let id = graph.stream(&stream).map_err(|problem| anyhow!("{problem}"))?;
        let bridge = at_ranger(graph, id);
        let mut wanted = tap(&stream, [&reading].into_iter());
        wanted = hosts.into_iter().fold(wanted, |tap, hosts| tap.on(hosts.to_string()));
        wanted = condition.iter().fold(wanted, |tap, condition| tap.filter(condition));
        let subscription = client.subscribe(bridge.into_iter().fold(wanted, |tap, bridge| tap.behind(bridge)))?;

        let fields = reading.fields.iter().chain(&reading.of).cloned().collect();
        let (meter, is_bridged, (places, cells, unit)) = (Meter::new(reading)?, bridge.is_some(), Default::default());
        let mut heat = Heat { subscription, stream, reduce, meter, is_bridged, places, cells, unit, missed: 0 };
        let pace = spies_behind(graph, id, |_| true).iter().map(|spy| spy.every).max().unwrap_or_default();
        if pace > QUICK && condition.is_none() {
            let from = when::now() - pace.mul_f64(INTERVALS) - DELAY;
            heat.recall(client, Selection { hosts: hosts.cloned(), from, fields: Some(fields), ..Selection::new("") });
        }
        Ok(heat)
    }

    /// Without history the first values only come later, so no fault here is worth an error.
    fn recall(&mut self, client: &Client, selection: Selection) {
        let history = History::from(client.clone());
        if let Some(table) = history.tables().unwrap_or_default().into_iter().find(|it| it.stream == self.stream) {
            _ = history.scan(&Selection { table: table.name, ..selection }, |batch| {
                self.take(&batch, true);
                true
            });
        }
    }

    /// Takes records until `deadline`.
    ///
    /// # Errors
    /// Says why no more will come.
    pub fn follow(&mut self, deadline: Instant) -> Result<()> {
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let Some(delivery) = self.subscription.next_within(left).transpose()? else {
                return Err(anyhow!("{}", self.subscription.ended().unwrap_or("the subscription has ended")));
            };
            self.missed += delivery.missed;
            delivery.batches.iter().for_each(|batch| self.take(batch, false));
        }
        Ok(())
    }

    fn take(&mut self, batch: &Batch, is_recalled: bool) {
        let (now, wall) = (Instant::now(), when::now());
        self.meter.take(batch, |measured| {
            let (record, age) = (measured.record, wall.since(measured.record.time()));
            let holds = record.stamp().interval.map_or(EVENT, |interval| interval.mul_f64(INTERVALS) + DELAY);
            if is_recalled && age > holds || self.is_bridged && age > holds + SPOOLED {
                return;
            }
            let fresh = |host| {
                let until = now + holds.saturating_sub(if is_recalled { age } else { Duration::ZERO });
                Cell { host, time: record.time(), total: 0.0, count: 0, until, is_recalled }
            };
            let at = match self.places.get(record.host()) {
                Some(&at) => at,
                None if self.cells.len() == MAX_HOSTS => return,
                None => {
                    self.cells.push(fresh(record.host().into()));
                    *self.places.entry(record.host().into()).or_insert(self.cells.len() - 1)
                }
            };
            let cell = &mut self.cells[at];
            // An older time counts once the newer has lapsed, since a host's clock may have been set back.
            if record.time() > cell.time || record.time() < cell.time && now > cell.until {
                *cell = fresh(std::mem::take(&mut cell.host));
            }
            // The subscription may bring a sample that history has given already.
            let is_its = record.time() == cell.time && cell.is_recalled == is_recalled;
            if let Some(value) = measured.value.filter(|_| is_its) {
                cell.total = match self.reduce {
                    _ if cell.count == 0 => value,
                    Reduce::Max => cell.total.max(value),
                    Reduce::Min => cell.total.min(value),
                    Reduce::Mean | Reduce::Sum => cell.total + value,
                };
                cell.count += 1;
            }
            self.unit.get_or_insert_with(|| measured.unit.into());
        });
    }

    /// Each host that has been heard, in the order in which they first were, with its value and the time of that.
    pub fn values(&self) -> impl Iterator<Item = (&str, Option<(f64, Time)>)> {
        let now = Instant::now();
        self.cells.iter().map(move |cell| {
            let value = if let Reduce::Mean = self.reduce { cell.total / f64::from(cell.count) } else { cell.total };
            (cell.host.as_str(), (cell.count > 0 && now <= cell.until).then_some((value, cell.time)))
        })
    }
}
