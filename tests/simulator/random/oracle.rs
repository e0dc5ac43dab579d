//! Compares what the sinks hold, and what the nodes declare, with the readings that were really taken.
//!
//! It uses none of the engine's stones. A window's row names its readings by their bits, so the row can be computed
//! again from those, and a window's sink can be held to the same account as a sink of plain records.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cairn_proto::{Batch, Record, Time, wire};

use super::faults::{Fault, Story};
use super::layout::{Pipe, THRESHOLD};
use crate::world::{KEYS, LONGEST_WINDOW, Reading, number, secs};

macro_rules! ensure {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}

/// The records that have reached a sink, as reading and key.
type Arrived = BTreeSet<(usize, u64)>;

/// The bits and the revision of each row of one window and key that no later row replaces.
type Standing = Vec<(u128, Option<u64>)>;

struct Oracle<'a> {
    story: &'a Story,
    readings: &'a [Reading],
    /// The pipe's place in each layout, and its first version.
    at: usize,
    first: &'a Pipe,
    /// Whether deploys have left it on one path all along.
    unmoved: bool,
}

/// Checks every pipe of a story whose cluster has drained.
pub fn check(story: &Story) -> Result<(), String> {
    let first = story.layouts.values().next().expect("there is a first layout");
    for (at, first) in first.pipes.iter().enumerate() {
        let unmoved = story.layouts.values().all(|layout| layout.pipes[at].has_path_of(first));
        let oracle = Oracle { story, readings: &story.world.readings, at, first, unmoved };
        let stored = story.world.stored(&first.sink);
        let arrived = if first.window.is_some() { oracle.windows(&stored) } else { oracle.records(&stored) };
        let accounts = |arrived| (1..story.world.hosts.len()).try_for_each(|host| oracle.account(host, &arrived));
        arrived.and_then(accounts).map_err(|why| format!("sink {}: {why}", first.sink))?;
    }
    Ok(())
}

impl Oracle<'_> {
    /// The pipe as the reading's host knew it.
    fn pipe(&self, reading: &Reading) -> &Pipe {
        &self.story.layouts[&reading.epoch].pipes[self.at]
    }

    fn had(&self, fault: Fault) -> bool {
        self.story.faults.contains(&fault)
    }

    fn passes(&self, reading: &Reading) -> bool {
        let pipe = self.pipe(reading);
        pipe.reads(&reading.spy) && (!pipe.filter || !pipe.works_on(&reading.spy) || reading.value >= THRESHOLD)
    }

    /// Whether a `rate` has the reading before this one as its baseline, for certain.
    fn has_baseline(&self, reading: &Reading) -> bool {
        reading.previous.map(|at| &self.readings[at]).is_some_and(|before| {
            let between = || self.story.layouts.range(before.epoch..=reading.epoch).map(|(_, layout)| layout);
            let pipe = self.pipe(reading);
            let kept = |other: &Pipe| other.present && (pipe.place > 0 || other.variant == pipe.variant);
            before.run == reading.run
                && between().all(|layout| kept(&layout.pipes[self.at]) && layout.sources().contains(&reading.host))
        })
    }

    /// Whether the pipe's `rate` promises each change once.
    fn rate_is_exact(&self) -> bool {
        // Relays keep no baseline for each plan, so above the first level a changed stone may miss its first output.
        let above_first_level = self.first.place == 2 && self.first.levels == 2;
        let unchanged =
            || self.story.layouts.values().all(|layout| layout.pipes[self.at].variant == self.first.variant);
        self.unmoved && (!above_first_level || unchanged())
    }

    /// Whether a host has lost records, or may have.
    fn is_harmed(&self, host: usize) -> bool {
        self.story.world.hosts[host].runs > 1 || self.routes(host).any(|(_, route)| !route.lost.is_empty())
    }

    fn records(&self, stored: &[Batch]) -> Result<Arrived, String> {
        let mut arrived = Arrived::new();
        for row in stored.iter().flat_map(Batch::records) {
            let (id, key) = (number(row, "id") as usize, number(row, "key"));
            let (reading, pipe) = (&self.readings[id], self.pipe(&self.readings[id]));
            ensure!(arrived.insert((id, key)), "it has a record twice: {row}");
            ensure!(self.passes(reading), "it has a record that was not for it: {row}");
            let tag = pipe.works_on(&reading.spy).then_some(pipe.tag);
            ensure!(row.get("tag").as_u64() == tag, "a record passed the stones of another plan: {row}");
            let host = &self.story.world.hosts[reading.host].name;
            let intact =
                (row.host(), row.time(), number(row, "value")) == (host, reading.time, reading.value * (key + 1));
            ensure!(intact, "a record has changed: {row}");
            if pipe.rate {
                self.change(row, reading, key)?;
            }
        }
        Ok(arrived)
    }

    /// A change is that since an earlier reading, whose distance it gives. Readings in between must not have counted.
    fn change(&self, row: Record<'_>, reading: &Reading, key: u64) -> Result<(), String> {
        let earlier = std::iter::successors(reading.previous, |&at| self.readings[at].previous);
        let interval = row.stamp().interval;
        let skipped = earlier.clone().take_while(|&at| Some(reading.clock.since(self.readings[at].clock)) != interval);
        let base = earlier.clone().nth(skipped.clone().count()).ok_or(format!("a change has no baseline: {row}"))?;
        let change = (reading.total - self.readings[base].total) * (key + 1);
        ensure!(number(row, "total") == change, "the change is {change} in {row}");
        if self.rate_is_exact() && skipped.clone().next().is_some() {
            let stored = self.story.world.stored(&self.first.sink);
            let skipped: Vec<usize> = skipped.collect();
            let twice =
                stored.iter().flat_map(Batch::records).find(|row| skipped.contains(&(number(*row, "id") as usize)));
            // Records that a crashed process had sent may arrive after their successors.
            let restarted = self.story.world.hosts[reading.host].runs > 1;
            ensure!(twice.is_none() || restarted, "{row} counts {skipped:?} again");
        }
        Ok(())
    }

    fn windows(&self, stored: &[Batch]) -> Result<Arrived, String> {
        let (size, slide) = self.first.window.expect("the pipe has a window");
        assert!(secs(size) <= LONGEST_WINDOW);
        let mut windows: BTreeMap<(Time, u64), Standing> = BTreeMap::new();
        let mut complete = BTreeSet::new();
        let same = |pipe: &Pipe| pipe.present && pipe.variant == self.first.variant;
        let kept = self.unmoved && self.story.layouts.values().all(|layout| same(&layout.pipes[self.at]));
        let sources: BTreeSet<_> = self.story.layouts.values().map(|layout| layout.sources()).collect();
        let orderly = kept && !self.had(Fault::Clock) && sources.len() == 1;
        for row in stored.iter().flat_map(Batch::records) {
            let (place, revision) = ((row.time(), number(row, "key")), row.get("revision").as_u64());
            let bits = Reading::bits(number(row, "low"), number(row, "high"));
            let members = self.members(row.time(), secs(size), bits);
            self.aggregates(row, &members)?;
            let rows = windows.entry(place).or_default();
            let before = rows.iter().fold(0, |all, row| all | row.0);
            let late = self.members(row.time(), secs(size), bits & !before);
            let excused = |&id: &usize| self.story.world.hosts[self.readings[id].host].runs > 1;
            ensure!(
                !orderly || !complete.contains(&place) || late.iter().all(excused),
                "it was called complete before {row}"
            );
            complete.extend((row.get("complete").as_bool() == Some(true)).then_some(place));
            match revision {
                Some(0) => ensure!(!kept || rows.is_empty(), "a window began again: {row}"),
                Some(revision) => {
                    let replaced = rows.iter().position(|old| old.1 == Some(revision - 1) && old.0 & !bits == 0);
                    rows.remove(replaced.ok_or(format!("a revision replaces nothing: {row}"))?);
                }
                None => {}
            }
            ensure!(rows.iter().all(|old| old.0 & bits == 0), "two rows count one record: {row}");
            rows.push((bits, revision));
        }
        let mut counts: BTreeMap<(usize, u64), u64> = BTreeMap::new();
        for (&(start, key), rows) in &windows {
            let members = self.members(start, secs(size), rows.iter().fold(0, |all, row| all | row.0));
            members.into_iter().for_each(|id| *counts.entry((id, key)).or_default() += 1);
        }
        let stray = counts.iter().find(|(_, count)| **count != size / slide);
        ensure!(stray.is_none(), "a record is not in each of its {} windows: {stray:?}", size / slide);
        Ok(counts.into_keys().collect())
    }

    fn members(&self, start: Time, size: Duration, bits: u128) -> Vec<usize> {
        let inside = |reading: &Reading| reading.bit & bits != 0 && (start..start + size).contains(&reading.time);
        (0..self.readings.len()).filter(|&id| inside(&self.readings[id])).collect()
    }

    /// Computes a window's row again.
    fn aggregates(&self, row: Record<'_>, members: &[usize]) -> Result<(), String> {
        let (factor, readings) = (number(row, "key") + 1, || members.iter().map(|&id| &self.readings[id]));
        ensure!(number(row, "n") == members.len() as u64, "a window counts a record twice: {row}");
        ensure!(readings().all(|reading| self.passes(reading)), "a window has a record that was not for it: {row}");
        let hosts = readings().map(|reading| reading.host).collect::<BTreeSet<_>>().len() as u64;
        let values = || readings().map(|reading| reading.value * factor);
        let (sum, top) = (values().sum::<u64>(), values().max().unwrap_or(0));
        let found = ["hosts", "sum", "top"].map(|field| number(row, field));
        ensure!(found == [hosts, sum, top], "hosts, sum and top are {hosts}, {sum} and {top} in {row}");
        // A window that spans a deploy may hear more hosts than either plan lists, and has then expected them.
        let mut expected = self.story.layouts.values().map(|layout| hosts.max(layout.sources().len() as u64));
        ensure!(expected.any(|hosts| row.get("expected").as_u64() == Some(hosts)), "`expected` is wrong in {row}");
        if !self.first.rate {
            let weights = || readings().map(|reading| reading.interval.as_secs_f64());
            let mean = values().zip(weights()).map(|(v, w)| v as f64 * w).sum::<f64>() / weights().sum::<f64>();
            ensure!(row.get("mean").as_f64().is_some_and(|m| (m - mean).abs() < 1e-6), "the mean is {mean} in {row}");
        } else if self.rate_is_exact() && readings().all(|r| self.has_baseline(r) && !self.is_harmed(r.host)) {
            ensure!(number(row, "total") == sum, "the changes add up to {sum} in {row}");
        }
        Ok(())
    }

    /// The last report on each of a host's routes to this sink, from each of its processes.
    fn routes(&self, host: usize) -> impl Iterator<Item = (u32, wire::RouteReport)> {
        let world = &self.story.world;
        let reports = world.hosts[host].farewells.iter().cloned().chain([world.report(host)]);
        let routes = (1..).zip(reports).flat_map(|(run, report)| report.routes.into_iter().map(move |r| (run, r)));
        routes.filter(|(_, route)| route.name.rsplit(" > ").next() == Some(&self.first.sink))
    }

    /// What is missing from the sink is what the host declared lost, and at most what its memory held when it ended.
    fn account(&self, host: usize, arrived: &Arrived) -> Result<(), String> {
        let machine = &self.story.world.hosts[host];
        // The records that entered a route for certain, and those that leave no trace in the sink if they arrive.
        let (mut missing, mut unseen, mut entered, mut exact) = (Vec::new(), 0, 0, !machine.recovered);
        let mut windowed_here = false;
        for (id, reading) in self.readings.iter().enumerate() {
            let pipe = self.pipe(reading);
            if reading.host != host || !pipe.reads(&reading.spy) {
                continue;
            }
            let here = pipe.place == 0 && pipe.works_on(&reading.spy);
            windowed_here |= here && pipe.window.is_some();
            exact &= !(here && (pipe.rate || pipe.window.is_some()));
            if here && !self.passes(reading) {
                continue;
            }
            entered += if reading.run == machine.runs { KEYS } else { 0 };
            let shows = self.passes(reading) && reading.bit != 0 && (!pipe.rate || self.has_baseline(reading));
            for key in (0..KEYS).filter(|&key| !arrived.contains(&(id, key))) {
                if shows { missing.push((id, key)) } else { unseen += 1 }
            }
        }
        let (name, routes) = (&machine.name, self.routes(host).collect::<Vec<_>>());
        let produced: u64 = routes.iter().filter(|(run, _)| *run == machine.runs).map(|(_, r)| r.produced).sum();
        ensure!(!exact || produced == entered, "{name} produced {entered} records, and says {produced}");

        let declared: u64 = routes.iter().flat_map(|(_, route)| route.lost.values()).sum();
        let mut in_memory: u64 = routes.iter().map(|(_, route)| route.pending - route.on_disk).sum();
        if self.first.rate {
            // The first record out of a disk spool has no baseline, and what a process had sent when it ended can
            // reach a relay among the records of the next, which costs one of those its baseline.
            let gaps = |route: &wire::RouteReport| u64::from(route.on_disk > 0) + u64::from(route.pending > 0);
            in_memory += KEYS * routes.iter().map(|(_, route)| gaps(route)).sum::<u64>();
        }
        // The account of partial windows is in rows, which says nothing of how many readings they held.
        if windowed_here && self.is_harmed(host) || self.first.rate && !self.rate_is_exact() {
            return Ok(());
        }
        let count = missing.len() as u64;
        ensure!(
            count <= declared + in_memory,
            "{name} declared {declared} lost and held {in_memory}, but lost {missing:?}"
        );
        ensure!(declared <= count + unseen, "{name} declared {declared} lost, but lost only {missing:?}");
        Ok(())
    }
}
