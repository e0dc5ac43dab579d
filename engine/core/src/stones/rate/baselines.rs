//! What `rate` remembers: the last record of each stream, host and key, and whether the next one follows from it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::{Batch, Heap, Mono, Now, Time, column};
use serde::{Deserialize, Serialize};

use super::Plan;
use super::change::FieldId;
use crate::stones::Context;
use crate::stones::state::{self, Set, Table};

/// The most keys, over all streams and hosts.
const MAX_KEYS: usize = 1 << 22;
/// At that limit, a key that has been idle this long makes room.
const IDLE: Duration = Duration::from_secs(600);
/// How many of a host's samples are remembered. A key that was in none of them may be forgotten.
const ROUNDS: usize = 8;
const VERSION: u8 = 1;

/// The fields that a baseline holds, in order.
pub(super) type Layout = Arc<[FieldId]>;

/// The baselines of one batch's rows. The buffers serve batch after batch.
#[derive(Default)]
pub(super) struct Pairs {
    /// A column for each tracked field.
    pub before: Vec<Option<u64>>,
    /// The arrays of `before`.
    pub heap: Heap,
    /// Nanoseconds since each row's baseline, or zero for a row that gives no output.
    pub elapsed: Vec<u64>,
    pub items: Vec<Option<u64>>,
    key: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Moment {
    time: Time,
    /// Zero for a record that was not sampled.
    clock: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Values {
    /// One for each field. An array's is its length.
    cells: Vec<Option<u64>>,
    /// The items of the arrays, end to end.
    items: Vec<Option<u64>>,
}

struct Baseline {
    at: Moment,
    used: Mono,
    layout: Layout,
    values: Values,
}

/// One stream of one host.
#[derive(Default)]
struct Source {
    /// Its samples in the order that they were last seen. A key was absent if one of them lies between its baseline
    /// and its record. That is a fact about the past, so a resend needs nothing undone.
    rounds: Vec<Moment>,
    /// New samples since absent keys were last forgotten.
    unswept: usize,
    keys: Table<Box<[u8]>, Baseline>,
}

#[derive(Default)]
pub(super) struct Baselines {
    /// By stream name and host.
    sources: Table<Box<[u8]>, Source>,
    keys: usize,
    next_eviction: Mono,
}

impl Source {
    /// Notes a sample, and gives the clock of the one before it.
    fn enter(&mut self, at: Moment) -> u64 {
        if at.clock != 0 && self.rounds.last().is_none_or(|last| last.clock != at.clock) {
            let rebooted = self.rounds.last().is_some_and(|last| at.clock < last.clock && at.time > last.time);
            if rebooted {
                self.keys.clear();
                self.rounds.clear();
            }
            self.rounds.retain(|round| round.clock != at.clock);
            if self.rounds.len() >= ROUNDS {
                self.rounds.remove(0);
            }
            self.rounds.push(at);
            self.unswept += 1;
            if self.unswept >= 4 * ROUNDS {
                let oldest = self.rounds.iter().map(|round| round.clock).min().unwrap_or(0);
                self.keys.retain(|_, baseline| baseline.at.clock == 0 || baseline.at.clock >= oldest);
                self.unswept = 0;
            }
        }
        self.rounds.iter().map(|round| round.clock).filter(|&clock| clock < at.clock).max().unwrap_or(0)
    }
}

impl Moment {
    /// Nanoseconds since `last`: zero if it cannot serve as the baseline, and `None` if this is not newer.
    fn since(self, last: Moment, round_before: u64) -> Option<u64> {
        match (last.clock, self.clock) {
            (0, _) | (_, 0) => (self.time > last.time).then(|| self.time.0.abs_diff(last.time.0)),
            (then, now) if now > then => Some(if then < round_before { 0 } else { now - then }),
            _ => (self.time > last.time).then_some(0),
        }
    }
}

impl Baseline {
    /// Rearranges the values for another schema. A field that is new has a null baseline.
    fn adapt(&mut self, layout: &Layout) {
        if self.layout != *layout {
            let mut rest = &self.values.items[..];
            let mut old = Table::default();
            for (id, &cell) in self.layout.iter().zip(&self.values.cells) {
                let items = rest.split_off(..if id.array { cell.unwrap_or(0) as usize } else { 0 });
                old.insert((id.name, id.array), (id.number, cell, items.unwrap_or_default()));
            }
            let mut values = Values::default();
            for id in layout.iter() {
                let (number, cell, items) = old.get(&(id.name, id.array)).copied().unwrap_or((id.number, None, &[]));
                let convert = |slot: Option<u64>| number.convert(slot?, id.number);
                values.cells.push(if id.array { cell } else { convert(cell) });
                values.items.extend(items.iter().copied().map(convert));
            }
            self.values = values;
        }
        self.layout = layout.clone();
    }

    /// Moves the values into `pairs`, and takes the row's in their place.
    #[inline]
    fn exchange(&mut self, batch: &Batch, row: usize, plan: &Plan, pairs: &mut Pairs) {
        if !Arc::ptr_eq(&self.layout, &plan.layout) {
            self.adapt(&plan.layout);
        }
        let Values { cells, items } = &mut self.values;
        pairs.items.clear();
        pairs.items.append(items);
        let mut old_items = pairs.items.iter().copied();
        for (at, (field, cell)) in plan.tracked.iter().zip(cells).enumerate() {
            let (mut before, mut now) = (*cell, batch.column(field.column).get(row));
            if field.array {
                before = before.map(|length| pairs.heap.push_array(old_items.by_ref().take(length as usize)));
                now = now.map(|slot| {
                    let array = batch.parts().heap.array(slot);
                    items.extend(array.iter());
                    array.slots.len() as u64
                });
            }
            (pairs.before[at * batch.len() + row], *cell) = (before, now);
        }
    }
}

type SavedKey<'a> = (Cow<'a, [u8]>, Moment, usize, Cow<'a, Values>);
type SavedSource<'a> = (Cow<'a, [u8]>, Cow<'a, [Moment]>, usize, Vec<SavedKey<'a>>);

impl Baselines {
    /// Fills `pairs` with the baseline of each row, and makes each row the next baseline of its key.
    pub fn exchange(&mut self, batch: &Batch, plan: &Plan, pairs: &mut Pairs, cx: &mut Context<'_>) {
        pairs.before.clear();
        pairs.before.resize(plan.tracked.len() * batch.len(), None);
        pairs.elapsed.clear();
        pairs.elapsed.resize(batch.len(), 0);
        pairs.heap = Heap::default();
        self.make_room(cx.now.mono);

        let [times, hosts, clocks] = [column::TIME, column::HOST, column::CLOCK].map(|at| batch.column(at).slots);
        let (mut stale, mut unplaced) = (0, 0);
        let mut run = None;
        for row in 0..batch.len() {
            let at = Moment { time: Time(times[row].cast_signed()), clock: clocks[row] };
            if run.is_none() || (hosts[row], clocks[row]) != (hosts[row - 1], clocks[row - 1]) {
                pairs.key.clear();
                state::put(&mut pairs.key, &(batch.schema().name(), batch.record(row).host()));
                // After a step back of the wall clock, an old record would pass for the first after a reboot.
                let newest = self.sources.get(&pairs.key[..]).and_then(|source| source.rounds.last());
                if cx.baseline_only && !cx.replays && newest.is_some_and(|newest| at.clock < newest.clock) {
                    run = None;
                    continue;
                }
                run = self.enter(&pairs.key, at);
            }
            let Some((source, round_before)) = run else {
                unplaced += 1;
                continue;
            };
            let keys = &mut self.sources[source].keys;
            state::write_key(&mut pairs.key, batch, &plan.keys, row);
            pairs.key.extend(plan.key_names.to_le_bytes());
            let baseline = if let Some(baseline) = keys.get_mut(&pairs.key[..]) {
                match at.since(baseline.at, round_before) {
                    Some(elapsed) => pairs.elapsed[row] = elapsed,
                    None if cx.replays => {}
                    None => {
                        stale += 1;
                        continue;
                    }
                }
                baseline
            } else if self.keys < MAX_KEYS {
                self.keys += 1;
                let values = Values { cells: vec![None; plan.tracked.len()], items: Vec::new() };
                let baseline = Baseline { at, used: cx.now.mono, layout: plan.layout.clone(), values };
                keys.entry(pairs.key[..].into()).or_insert(baseline)
            } else {
                unplaced += 1;
                continue;
            };
            (baseline.at, baseline.used) = (at, cx.now.mono);
            baseline.exchange(batch, row, plan, pairs);
        }
        cx.dropped(stale, "no newer than the last record of its host and key");
        cx.dropped(unplaced, "too many keys");
    }

    /// Gives the source's position and the clock of its sample before this one, or `None` if there is no room.
    fn enter(&mut self, name: &[u8], at: Moment) -> Option<(usize, u64)> {
        let position = match self.sources.get_index_of(name) {
            Some(position) => position,
            None if self.keys < MAX_KEYS => self.sources.insert_full(name.into(), Source::default()).0,
            None => return None,
        };
        let source = &mut self.sources[position];
        self.keys -= source.keys.len();
        let round_before = source.enter(at);
        self.keys += source.keys.len();
        Some((position, round_before))
    }

    fn make_room(&mut self, now: Mono) {
        if self.keys >= MAX_KEYS && now >= self.next_eviction {
            self.next_eviction = now + IDLE / 10;
            self.sources.retain(|_, source| {
                source.keys.retain(|_, baseline| now.since(baseline.used) < IDLE);
                !source.keys.is_empty()
            });
            self.keys = self.sources.values().map(|source| source.keys.len()).sum();
        }
    }

    pub fn save(&self) -> Option<Vec<u8>> {
        let mut layouts = Set::<&Layout>::default();
        let mut last: Option<(&Layout, usize)> = None;
        let mut sources: Vec<SavedSource<'_>> = Vec::with_capacity(self.sources.len());
        for (name, source) in &self.sources {
            let keys = source.keys.iter().map(|(key, Baseline { at, layout, values, .. })| {
                let known = last.filter(|(last, _)| Arc::ptr_eq(last, layout));
                let (_, position) = *last.insert(known.unwrap_or_else(|| (layout, layouts.insert_full(layout).0)));
                (key[..].into(), *at, position, Cow::Borrowed(values))
            });
            sources.push((name[..].into(), source.rounds[..].into(), source.unswept, keys.collect()));
        }
        state::save(VERSION, &(layouts, sources))
    }

    pub fn restore(bytes: &[u8], now: Now) -> Result<Baselines, String> {
        let (layouts, sources): (Vec<Layout>, Vec<SavedSource<'_>>) = state::load(VERSION, bytes)?;
        let mut baselines = Baselines::default();
        for (name, rounds, unswept, keys) in sources {
            let mut source = Source { rounds: rounds.into(), unswept: unswept % (4 * ROUNDS), keys: Table::default() };
            for (key, at, layout, values) in keys {
                let layout = layouts.get(layout).filter(|layout| layout.len() == values.cells.len());
                let layout = layout.ok_or_else(|| state::damaged("a baseline does not fit its fields"))?.clone();
                source.keys.insert(key.into(), Baseline { at, used: now.mono, layout, values: values.into_owned() });
            }
            baselines.keys += source.keys.len();
            baselines.sources.insert(name.into(), source);
        }
        Ok(baselines)
    }
}
