//! The `alert` stone: turns a condition into one record when it starts and one when it ends.

use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::units::Span;
use cairn_proto::{Batch, BatchBuilder, Field, Mono, Now, Record, Schema, SchemaError, Stamp, Time, Type};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::grouping::{Grouping, Keyer};
use super::state::{self, Packer, Table, Warned};
use super::{Context, Memory, Outline, Setup, Stone, StoneKind};
use crate::expr::{Expr, PerSchema, Program};

/// The most groups whose condition is true.
const MAX_GROUPS: usize = 1 << 20;
/// A group that has had no record for this much longer than `for` may be forgotten.
const IDLE: Duration = Duration::from_secs(3600);
/// How often it looks for idle groups.
const SWEEP: Duration = Duration::from_secs(60);
/// How often it asks whether a silence that holds back an event has ended.
const POLL: Duration = Duration::from_secs(1);
/// Version 1 lacks the hosts of the groups that fire.
const VERSION: u8 = 2;

pub(super) struct Alert;

#[derive(Deserialize)]
pub(super) struct Config {
    when: String,
    #[serde(default, rename = "for")]
    hold: Span,
    by: Option<Vec<String>>,
}

impl StoneKind for Alert {
    type Config = Config;
    const ABOUT: About = About {
        name: "alert",
        text: "Emits a record when a condition has held for a while, and another when it ends.\n\n\
            Each has `state` (`firing` or `resolved`), `since` (when the condition became true, in RFC 3339) and the \
            fields of the record that caused it. An input field of either name becomes `STREAM_state` or \
            `STREAM_since`.\n\n\
            Each record of a group decides in turn. While the condition is true, one that is older than the last \
            and from the same host is dropped and counted. Missing data is not recovery: only a false condition \
            resolves an alert, and a null one or a silent host does not. Write \
            `coalesce(CONDITION, false)` to resolve on null. While `for` is still running, a null starts it again, \
            as does a gap between samples that is longer than both `for` and three intervals.\n\n\
            No alert starts for a host that is silenced. One that is still true fires when the silence ends.\n\n\
            It follows up to 1,048,576 groups whose condition is true. At that limit it forgets those idle for an \
            hour, and drops and counts the records of groups that still do not fit.",
        keys: &[
            Key::required("when", "The condition."),
            Key::optional(
                "for",
                "`\"0s\"`",
                "How long the condition must hold, from the first record where it is true to the one that fires.",
            ),
            Key::optional("by", "`host` and the key fields", "The fields that tell one alert from another."),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let when =
            Expr::parse(&config.when).map_err(Problems::from).and_then(|when| when.check_condition(setup.shapes()));
        let mut problems: Problems = when.err().into_iter().flatten().map(|problem| problem.under("when")).collect();
        problems.extend(Grouping::check(config.by.as_deref(), setup));
        let mut shapes: Vec<_> = setup.shapes().cloned().collect();
        for shape in &mut shapes {
            match output(&setup.name, &shape.schema) {
                Ok(schema) => shape.schema = schema,
                Err(error) => problems.push(Problem::from(error)),
            }
        }
        if problems.is_empty() { Ok(Outline::new(shapes, Memory::Other)) } else { Err(problems) }
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        Box::new(Running {
            name: setup.name.clone(),
            when: Expr::parse(&config.when).expect("the alert has passed its check"),
            hold: config.hold.0,
            grouping: Grouping::new(config.by.as_deref()),
            plans: PerSchema::default(),
            episodes: Table::default(),
            muted: Table::default(),
            hosts: Table::default(),
            next_poll: Mono(0),
            next_sweep: Mono(0),
            warned: Warned::default(),
        })
    }
}

fn output(name: &str, input: &Schema) -> Result<Schema, SchemaError> {
    const OWN: [&str; 2] = ["state", "since"];
    let fields = input.fields().iter().cloned().map(|mut field| {
        if OWN.contains(&field.name.as_str()) {
            field.name = state::free_name(input.name(), &field.name, |name| input.position(name).is_some());
        }
        field
    });
    Schema::new(name, OWN.map(|name| Field::gauge(name, Type::Str)).into_iter().chain(fields))
}

fn announce(out: &mut BatchBuilder, state: &str, since: Time, time: Time, record: Record<'_>) {
    let mut row = out.row(Stamp::event(time, record.host()));
    row.push(state).push(since.to_string());
    for (_, value) in record.fields() {
        row.push(value);
    }
}

/// A stretch of time in which a group's condition is true.
#[derive(Serialize, Deserialize)]
struct Episode {
    since: Time,
    /// From its first record to its last.
    held: Duration,
    last: (Time, Option<Mono>),
    /// A hash of the last record's host.
    host: u64,
    firing: bool,
    #[serde(skip)]
    used: Mono,
}

impl Episode {
    /// The time from the last record to this one, or `None` if this one is older.
    fn step(&self, time: Time, clock: Option<Mono>) -> Option<Duration> {
        match self.last.1.zip(clock) {
            Some((last, now)) if now >= last => Some(now.since(last)),
            _ => (time >= self.last.0).then(|| time.since(self.last.0)),
        }
    }
}

struct Plan {
    program: Program,
    keyer: Keyer,
    out: Result<BatchBuilder, SchemaError>,
    /// Whether the records have none of the condition's fields, so that a null says nothing.
    unrelated: bool,
}

struct Running {
    name: String,
    when: Expr,
    hold: Duration,
    grouping: Grouping,
    plans: PerSchema<Plan>,
    episodes: Table<Box<[u8]>, Episode>,
    /// Events that would have fired but for a silence. Unlike a sample, an event may have no successor to fire on.
    muted: Table<Box<[u8]>, Batch>,
    /// For each group that fires, the host that it is about.
    hosts: Table<Box<[u8]>, Box<str>>,
    next_poll: Mono,
    next_sweep: Mono,
    warned: Warned,
}

impl Running {
    fn sweep(&mut self, now: Mono) {
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP;
            let full = self.episodes.len() >= MAX_GROUPS;
            self.episodes.retain(|key, episode| {
                let matters = episode.firing || self.muted.contains_key(key);
                now.since(episode.used) < self.hold + IDLE || (matters && !full)
            });
            self.muted.retain(|key, _| self.episodes.contains_key(key));
            self.hosts.retain(|key, _| self.episodes.contains_key(key));
        }
    }
}

impl Stone for Running {
    fn push(&mut self, _input: usize, batch: Batch, cx: &mut Context<'_>) {
        self.sweep(cx.now.mono);
        let plan = self.plans.get(batch.schema(), |schema| {
            let (program, mut keyer) = (self.when.bind(schema), self.grouping.bind(schema));
            self.warned.each(program.flaws().iter().cloned().chain(keyer.flaws.drain(..)), cx);
            if program.flaws().is_empty() && program.ty() != Type::Bool {
                self.warned.once(&format!("`when` is of type {}, so it is never true", program.ty()), cx);
            }
            let unrelated = self.when.fields().iter().all(|name| schema.position(name).is_none());
            Plan { program, keyer, unrelated, out: output(&self.name, schema).map(BatchBuilder::new) }
        });
        let Ok(out) = &mut plan.out else {
            return cx.dropped(batch.len() as u64, "its alert does not fit a schema");
        };
        let truths = plan.program.eval(&batch);
        let (mut key, mut stale, mut unplaced) = (Vec::new(), 0, 0);
        for (row, record) in batch.records().enumerate() {
            let truth = truths.column.get(row).filter(|_| truths.ty == Type::Bool).map(|slot| slot != 0);
            if (truth != Some(true) && self.episodes.is_empty()) || (truth.is_none() && plan.unrelated) {
                continue;
            }
            plan.keyer.write(&mut key, &batch, row);
            let Stamp { time, host, clock, interval } = record.stamp();
            let fresh = Episode {
                since: time,
                held: Duration::ZERO,
                last: (time, clock),
                host: xxh3_64(host.as_bytes()),
                firing: false,
                used: cx.now.mono,
            };
            let room = self.episodes.len() < MAX_GROUPS;
            let episode = match self.episodes.get_mut(&key[..]) {
                Some(episode) => episode,
                None if truth != Some(true) => continue,
                None if room => self.episodes.entry(key[..].into()).or_insert(Episode { ..fresh }),
                None => {
                    unplaced += 1;
                    continue;
                }
            };
            // The clocks of two hosts do not compare, and their records have no order.
            let same_host = episode.host == fresh.host;
            match episode.step(time, clock.filter(|_| same_host)) {
                Some(step)
                    if !episode.firing && interval.is_some_and(|interval| step > self.hold.max(3 * interval)) =>
                {
                    *episode = fresh;
                }
                Some(step) => {
                    *episode = Episode {
                        since: episode.since,
                        held: episode.held.saturating_add(step),
                        firing: episode.firing,
                        ..fresh
                    }
                }
                None if same_host => {
                    stale += 1;
                    continue;
                }
                None => {}
            }
            self.muted.swap_remove(&key[..]);
            match (truth, episode.firing) {
                (Some(true), false) if episode.held < self.hold => {}
                (Some(true), false) if !(cx.silenced)(host) => {
                    episode.firing = true;
                    announce(out, "firing", episode.since, time, record);
                }
                (Some(true), false) if interval.is_none() => {
                    if self.muted.is_empty() {
                        self.next_poll = cx.now.mono + POLL;
                    }
                    self.muted.insert(key[..].into(), batch.slice(row..row + 1));
                }
                (Some(true), _) | (None, true) => {}
                (_, firing) => {
                    if firing {
                        announce(out, "resolved", episode.since, time, record);
                    }
                    self.episodes.swap_remove(&key[..]);
                    self.hosts.swap_remove(&key[..]);
                    continue;
                }
            }
            if episode.firing && !self.hosts.contains_key(&key[..]) {
                self.hosts.insert(key[..].into(), host.into());
            }
        }
        cx.emit(out.finish());
        cx.dropped(stale, "older than the last record of its group");
        cx.dropped(unplaced, "too many groups");
    }

    fn advance(&mut self, progress: Time, cx: &mut Context<'_>) -> Time {
        if cx.now.mono >= self.next_poll {
            self.next_poll = cx.now.mono + POLL;
            self.muted.retain(|key, batch| {
                let record = batch.record(0);
                if (cx.silenced)(record.host()) {
                    return true;
                }
                if let (Some(episode), Ok(schema)) = (self.episodes.get_mut(key), output(&self.name, batch.schema())) {
                    episode.firing = true;
                    self.hosts.insert(key.clone(), record.host().into());
                    let mut out = BatchBuilder::new(schema);
                    announce(&mut out, "firing", episode.since, record.time().max(cx.now.wall), record);
                    cx.emit(out.finish());
                }
                false
            });
        }
        progress
    }

    fn deadline(&self) -> Option<Mono> {
        (!self.muted.is_empty()).then_some(self.next_poll)
    }

    fn firing(&self, each: &mut dyn FnMut(&str, Time)) {
        let since = |key| self.episodes.get(key).map(|episode| episode.since);
        self.hosts
            .iter()
            .filter_map(|(key, host)| Some((host, since(key)?)))
            .for_each(|(host, since)| each(host, since));
    }

    fn save(&self) -> Option<Vec<u8>> {
        let mut packer = Packer::default();
        let muted: Vec<_> = self.muted.iter().map(|(key, batch)| (key, packer.pack(batch))).collect();
        state::save(VERSION, &(&self.episodes, muted, &self.hosts))
    }

    fn restore(&mut self, state: &[u8], now: Now) -> Result<(), String> {
        let (episodes, muted, hosts): (_, Vec<(_, Vec<u8>)>, _) = match state.first() {
            Some(1) => state::load(1, state).map(|(episodes, muted)| (episodes, muted, Table::default()))?,
            _ => state::load(VERSION, state)?,
        };
        let mut packer = Packer::default();
        let muted = muted.into_iter().map(|(key, bytes)| Ok((key, packer.unpack(&bytes)?)));
        self.muted = muted.collect::<Result<_, String>>()?;
        (self.episodes, self.hosts) = (episodes, hosts);
        self.episodes.values_mut().for_each(|episode| episode.used = now.mono);
        self.next_poll = now.mono + POLL;
        Ok(())
    }
}
