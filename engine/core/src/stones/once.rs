//! The `once` stone, which lets one of several hosts' records about the same thing and time pass.

use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::{Batch, Now, Schema, Stamp, Time};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::grouping::{Grouping, Keyer};
use super::state::{self, Table, Warned};
use super::{Context, Memory, Outline, Setup, Stone, StoneKind};
use crate::expr::PerSchema;

const VERSION: u8 = 1;
const MAX_GROUPS: usize = 1 << 20;
/// How many separate stretches a group remembers.
const MAX_STRETCHES: usize = 64;
/// Two samples that follow each other may overlap by this, or by a third of the interval, since a read can be late.
const JITTER: Duration = Duration::from_millis(400);

#[derive(Deserialize)]
pub(super) struct Config {
    by: Vec<String>,
}

/// The time that the records of one group have stood for.
#[derive(Default, Serialize, Deserialize)]
struct Covered {
    /// In order, with both ends.
    stretches: Vec<(Time, Time)>,
    /// A hash of the host that gave the newest.
    host: u64,
}

impl Covered {
    /// Adds a record's time, unless that has been covered.
    fn admit(&mut self, Stamp { time, host, interval, .. }: Stamp<'_>) -> bool {
        let (interval, host) = (interval.unwrap_or_default(), xxh3_64(host.as_bytes()));
        let (start, slack) = (time - interval, JITTER.min(interval / 3));
        let is_newest = self.stretches.last().is_none_or(|last| last.1 < time);
        let overlaps = |&(from, to): &(Time, Time)| from.max(start) + slack <= to.min(time);
        if !(is_newest && host == self.host) && self.stretches.iter().any(overlaps) {
            return false;
        }
        self.host = if is_newest { host } else { self.host };
        self.stretches.insert(self.stretches.partition_point(|stretch| stretch.0 < start), (start, time));
        self.stretches.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1 + slack;
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        self.stretches.drain(..self.stretches.len().saturating_sub(MAX_STRETCHES));
        true
    }
}

pub(super) struct Once {
    name: String,
    grouping: Grouping,
    plans: PerSchema<(Keyer, Schema)>,
    groups: Table<Box<[u8]>, Covered>,
    warned: Warned,
}

impl StoneKind for Once {
    type Config = Config;
    const ABOUT: About = About {
        name: "once",
        text: "Of several hosts' records about one thing, passes the first to come for each stretch of time.\n\n\
               It is for counters that more than one host reads, such as a router's. Put it after their `rate`, on a host \
               that all copies reach. A sample stands for the interval before its time, and is left out if another has \
               covered that. It follows up to 1,048,576 groups, each with its last 64 separate stretches.",
        keys: &[Key::required("by", "The fields that name the thing.")],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let problems = Grouping::check(Some(&config.by), setup);
        let renamed = setup.shapes().map(|shape| shape.reshaped(&setup.name, shape.schema.fields().iter().cloned()));
        let shapes = renamed.collect::<Result<_, _>>().map_err(Problem::from)?;
        if problems.is_empty() { Ok(Outline::new(shapes, Memory::Other)) } else { Err(problems) }
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        let (plans, groups, warned) = Default::default();
        Box::new(Once { name: setup.name.clone(), grouping: Grouping::new(Some(&config.by)), plans, groups, warned })
    }
}

impl Stone for Once {
    fn push(&mut self, _: usize, batch: Batch, cx: &mut Context<'_>) {
        let (keyer, schema) = self.plans.get(batch.schema(), |it| (self.grouping.bind(it), it.renamed(&self.name)));
        self.warned.each(keyer.flaws.drain(..), cx);
        let (mut key, mut rows, mut unplaced) = (Vec::new(), Vec::new(), 0);
        for (row, record) in batch.records().enumerate() {
            keyer.write(&mut key, &batch, row);
            if !self.groups.contains_key(&key[..]) && self.groups.len() < MAX_GROUPS {
                self.groups.insert(key[..].into(), Covered::default());
            }
            match self.groups.get_mut(&key[..]) {
                Some(covered) => rows.extend(covered.admit(record.stamp()).then_some(row as u32)),
                None => unplaced += 1,
            }
        }
        cx.dropped(unplaced, "too many groups");
        cx.emit((if rows.len() == batch.len() { batch } else { batch.take(&rows) }).with_schema(schema.clone()));
    }

    fn save(&self) -> Option<Vec<u8>> {
        state::save(VERSION, &self.groups)
    }

    fn restore(&mut self, state: &[u8], _: Now) -> Result<(), String> {
        state::load(VERSION, state).map(|groups| self.groups = groups)
    }
}
