//! What `join` holds: records of the first stream that wait, and the recent records of the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use cairn_proto::{Batch, Mono, Now, Time};

use super::Config;
use super::rows::Rows;
use crate::expr::PerSchema;
use crate::stones::grouping::{Grouping, Keyer};
use crate::stones::state::{self, Packer, Table, Warned};
use crate::stones::{Context, Setup, Stone};

/// The most records of each kind: those that wait, and those of the other streams.
const MAX_RECORDS: usize = 1 << 19;
/// How far the first stream may lag when no progress says that it does not.
const LAG: Duration = Duration::from_secs(600);
/// Every group is tidied when there are this many records and groups, or twice as many as last time.
const FEW_RECORDS: usize = 1024;
const VERSION: u8 = 1;

/// A record's time, and its number in order of arrival.
type Ticket = (Time, u64);

/// One record of another stream.
struct Known {
    time: Time,
    came: Mono,
    record: Batch,
}

/// One other stream's records in one group.
#[derive(Default)]
struct History {
    /// In order of time.
    records: VecDeque<Known>,
    /// The time of the last to come, which follows a step of the clock as the greatest would not.
    reached: Option<Time>,
}

struct Group {
    waiting: BTreeSet<Ticket>,
    /// The time of its last record to be emitted.
    passed: Time,
    others: Vec<History>,
}

struct Waiting {
    key: Box<[u8]>,
    record: Batch,
}

pub(super) struct Pairing {
    grouping: Grouping,
    within: Duration,
    patience: Duration,
    keyers: Vec<PerSchema<Keyer>>,
    groups: Table<Box<[u8]>, Group>,
    waiting: BTreeMap<Ticket, Waiting>,
    /// When each record that waits must go, by its number.
    timers: BTreeMap<u64, (Mono, Time)>,
    arrivals: u64,
    /// The records in all histories.
    known: usize,
    sweep_at: usize,
    progress: Time,
    rows: Rows,
    warned: Warned,
}

impl Group {
    /// Forgets the records that no record of the first stream will need, and counts them.
    ///
    /// With `in_order`, the first stream does not go back in time within the group.
    fn tidy(&mut self, progress: Time, in_order: bool, within: Duration, now: Mono) -> usize {
        let next = if in_order { progress.max(self.passed) } else { progress };
        let next = self.waiting.first().map_or(next, |&(time, _)| next.min(time));
        let mut forgotten = 0;
        for History { records, reached } in &mut self.others {
            while let Some(oldest) = records.front() {
                // After the clock steps back, the last record to come is the oldest, and `next` has yet to fall.
                let stepped = records.len() > 1 && *reached == Some(oldest.time) && now.since(oldest.came) <= LAG;
                let replaced = records.get(1).is_some_and(|second| {
                    let lags = second.came >= oldest.came && now.since(second.came) > LAG;
                    second.time <= next || (lags && self.waiting.is_empty())
                });
                if stepped || !(replaced || next.since(oldest.time) > within) {
                    break;
                }
                records.pop_front();
                forgotten += 1;
            }
        }
        forgotten
    }
}

impl Pairing {
    pub fn new(config: &Config, setup: &Setup) -> Pairing {
        Pairing {
            grouping: Grouping::new(Some(&config.by)),
            within: config.within.0,
            patience: setup.delay.saturating_add(config.wait.0),
            keyers: setup.inputs.iter().map(|_| PerSchema::default()).collect(),
            groups: Table::default(),
            waiting: BTreeMap::new(),
            timers: BTreeMap::new(),
            arrivals: 0,
            known: 0,
            sweep_at: FEW_RECORDS,
            progress: Time::MIN,
            rows: Rows::new(setup, &config.by),
            warned: Warned::default(),
        }
    }

    /// Files a batch of one record, and gives the position of its group.
    fn file(&mut self, input: usize, record: Batch, now: Mono, flaws: &mut Vec<String>) -> usize {
        let keyer = self.keyers[input].get(record.schema(), |schema| {
            input.checked_sub(1).into_iter().for_each(|other| self.rows.learn(other, schema));
            self.grouping.bind(schema)
        });
        flaws.append(&mut keyer.flaws);
        let mut key = Vec::new();
        keyer.write(&mut key, &record, 0);
        let at = self.groups.get_index_of(&key[..]).unwrap_or_else(|| {
            let others = self.keyers[1..].iter().map(|_| History::default()).collect();
            self.groups.insert_full(key[..].into(), Group { waiting: BTreeSet::new(), passed: Time::MIN, others }).0
        });
        let (group, time) = (&mut self.groups[at], record.record(0).time());
        if input == 0 {
            self.arrivals += 1;
            group.waiting.insert((time, self.arrivals));
            self.timers.insert(self.arrivals, (now + self.patience, time));
            self.waiting.insert((time, self.arrivals), Waiting { key: key.into(), record });
        } else {
            let History { records, reached } = &mut group.others[input - 1];
            *reached = Some(time);
            // Of several with one time the first counts, since a record that waits leaves as soon as that has come.
            if let Err(place) = records.binary_search_by_key(&time, |known| known.time) {
                records.insert(place, Known { time, came: now, record });
                self.known += 1;
            }
        }
        at
    }

    /// Emits the records of a group up to a time.
    fn emit_until(&mut self, at: usize, until: Option<Time>, cx: &mut Context<'_>) {
        let group = &mut self.groups[at];
        while let Some(&ticket @ (time, number)) = group.waiting.first().filter(|(time, _)| Some(*time) <= until) {
            group.waiting.remove(&ticket);
            group.passed = time;
            self.timers.remove(&number);
            let matches = group.others.iter().map(|History { records, .. }| {
                let latest = &records[records.partition_point(|known| known.time <= time).checked_sub(1)?];
                (time.since(latest.time) <= self.within).then(|| latest.record.record(0))
            });
            if let Some(first) = self.waiting.remove(&ticket) {
                self.rows.add(first.record.record(0), &matches.collect::<Vec<_>>(), cx);
            }
        }
    }

    /// Stops waiting for the record that `pick` gives, for as long as it gives one.
    fn give_up(&mut self, pick: impl Fn(&Pairing) -> Option<Ticket>, cx: &mut Context<'_>) {
        while let Some(ticket) = pick(self) {
            let Some(at) = self.waiting.get(&ticket).and_then(|first| self.groups.get_index_of(&first.key)) else {
                break;
            };
            self.emit_until(at, Some(ticket.0), cx);
        }
    }

    fn earliest(&self) -> Option<Ticket> {
        self.waiting.keys().next().copied()
    }

    fn sweep(&mut self, cx: &mut Context<'_>) {
        for group in self.groups.values_mut() {
            self.known -= group.tidy(self.progress, self.grouping.host, self.within, cx.now.mono);
        }
        let excess = self.known.saturating_sub(MAX_RECORDS / 8 * 7);
        if excess > 0 {
            self.give_up(Pairing::earliest, cx);
            let histories = self.groups.values().flat_map(|group| &group.others);
            let mut times: Vec<Time> = histories.flat_map(|history| &history.records).map(|known| known.time).collect();
            let (older, &mut cut, _) = times.select_nth_unstable(excess);
            let mut ties = older.iter().filter(|&&time| time == cut).count();
            for history in self.groups.values_mut().flat_map(|group| &mut group.others) {
                while let Some(known) =
                    history.records.pop_front_if(|known| known.time < cut || (known.time == cut && ties > 0))
                {
                    ties -= usize::from(known.time == cut);
                }
            }
            self.known -= excess;
            cx.dropped(excess as u64, "too many records to match against");
        }
        let in_use = |group: &Group| !group.waiting.is_empty() || group.others.iter().any(|of| !of.records.is_empty());
        self.groups.retain(|_, group| in_use(group));
        self.sweep_at = FEW_RECORDS.max(2 * (self.known + self.groups.len()));
    }
}

impl Stone for Pairing {
    fn push(&mut self, input: usize, batch: Batch, cx: &mut Context<'_>) {
        let mut flaws = Vec::new();
        for row in 0..batch.len() {
            let at = self.file(input, batch.slice(row..row + 1), cx.now.mono, &mut flaws);
            self.give_up(|this| this.earliest().filter(|_| this.waiting.len() > MAX_RECORDS), cx);
            let reached = self.groups[at].others.iter().map(|history| history.reached).min().flatten();
            self.emit_until(at, reached, cx);
            self.known -= self.groups[at].tidy(self.progress, self.grouping.host, self.within, cx.now.mono);
            if self.known > MAX_RECORDS || self.known + self.groups.len() > self.sweep_at {
                self.sweep(cx);
            }
        }
        self.warned.each(flaws, cx);
        self.rows.flush(cx);
    }

    fn advance(&mut self, progress: Time, cx: &mut Context<'_>) -> Time {
        self.progress = progress;
        let now = cx.now.mono;
        self.give_up(|this| this.earliest().filter(|&(time, _)| time < progress), cx);
        let overdue = |this: &Pairing| {
            let (&number, &(due, time)) = this.timers.first_key_value()?;
            (due <= now).then_some((time, number))
        };
        self.give_up(overdue, cx);
        self.rows.flush(cx);
        // Whatever still waits is not before `progress`.
        progress
    }

    fn deadline(&self) -> Option<Mono> {
        self.timers.values().next().map(|&(due, _)| due)
    }

    fn finish(&mut self, _progress: Time, cx: &mut Context<'_>) {
        self.give_up(Pairing::earliest, cx);
        self.rows.flush(cx);
    }

    fn save(&self) -> Option<Vec<u8>> {
        let histories = self.groups.values().flat_map(|group| (1..).zip(&group.others));
        let known =
            histories.flat_map(|(input, history)| history.records.iter().map(move |known| (input, &known.record)));
        let waiting = self.timers.iter().filter_map(|(&number, &(_, time))| self.waiting.get(&(time, number)));
        let mut packer = Packer::default();
        let records = known.chain(waiting.map(|first| (0, &first.record)));
        state::save(VERSION, &records.map(|(input, record)| (input, packer.pack(record))).collect::<Vec<(usize, _)>>())
    }

    fn restore(&mut self, state: &[u8], now: Now) -> Result<(), String> {
        let mut packer = Packer::default();
        for (input, bytes) in state::load::<Vec<(usize, Vec<u8>)>>(VERSION, state)? {
            if input >= self.keyers.len() {
                return Err(state::damaged("it has records of more streams than this join"));
            }
            self.file(input, packer.unpack(&bytes)?, now.mono, &mut Vec::new());
        }
        Ok(())
    }
}
