//! The life of a window: it opens, closes, may be revised, and is forgotten.
//!
//! Records are kept once, in panes, and a window merges its panes when it emits. Records for a pane that a window has
//! already emitted are late. They gather apart until the end of their batch, and then mark each window that they touch.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::{Mono, Now, Time};
use serde::{Deserialize, Serialize};

use super::VERSION;
use super::hosts::HostSet;
use super::ranges::Ranges;
use super::rows::{Group, Groups, Key, Rows, Standing};
use super::spec::{Grid, Spec};
use crate::stones::state::{self, Set, Table};
use crate::stones::{Context, Setup};

/// The most groups, windows and host names, all counted together.
const MAX_LOAD: usize = 1 << 21;
/// Names of hosts that have gone are looked for when there are this many, or twice as many as last time.
const FEW_HOSTS: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
struct Pane {
    groups: Groups,
    /// Whether a window that holds it has emitted.
    spent: bool,
    #[serde(skip)]
    last_arrival: Mono,
}

#[derive(Serialize, Deserialize)]
enum Stage {
    Open,
    /// It has emitted. It holds the groups that late records have touched.
    Closed(Table<Key, Change>),
    /// It had been forgotten, and holds only what came since.
    Reopened(Groups),
}

#[derive(Serialize, Deserialize)]
struct Change {
    revision: u64,
    sent: bool,
}

#[derive(Serialize, Deserialize)]
struct Window {
    stage: Stage,
    /// Whether it has rows to emit.
    pending: bool,
    /// Whether progress has passed its end since its last record came.
    complete: bool,
    /// While it is open, its end on the wall clock. After that, when it may be forgotten.
    #[serde(skip)]
    until: Mono,
    /// Its entry in `timers`. That of an open window may be early.
    #[serde(skip)]
    due: Mono,
}

/// What outlives a restart. Deadlines do not: each starts again, as senders need time to come back.
#[derive(Default, Serialize, Deserialize)]
struct Kept {
    panes: BTreeMap<i64, Pane>,
    windows: BTreeMap<i64, Window>,
    forgotten: Ranges,
    hosts: Set<Box<str>>,
}

pub(super) struct Timeline {
    pub spec: Arc<Spec>,
    pub rows: Rows,
    grid: Grid,
    partial: bool,
    wait: Duration,
    /// `wait` and the graph's own delay.
    patience: Duration,
    revise: Duration,
    kept: Kept,
    late: BTreeMap<i64, Groups>,
    timers: BTreeSet<(Mono, i64)>,
    open: BTreeSet<i64>,
    incomplete: BTreeSet<i64>,
    progress: Time,
    /// Groups and windows.
    pub load: usize,
    pub max_load: usize,
    sweep_hosts_at: usize,
}

impl Stage {
    fn load(&self) -> usize {
        match self {
            Stage::Open => 1,
            Stage::Closed(changes) => 1 + changes.len(),
            Stage::Reopened(groups) => 1 + groups.len(),
        }
    }
}

impl Kept {
    fn groups_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        let reopened = self.windows.values_mut().filter_map(|window| match &mut window.stage {
            Stage::Reopened(groups) => Some(groups),
            _ => None,
        });
        self.panes.values_mut().map(|pane| &mut pane.groups).chain(reopened).flat_map(Groups::values_mut)
    }
}

impl Timeline {
    pub fn new(spec: Arc<Spec>, setup: &Setup, wait: Duration, revise: Duration) -> Timeline {
        let grid = if setup.partial { spec.grid.tumbling() } else { spec.grid };
        Timeline {
            spec,
            rows: Rows::new(setup, grid),
            grid,
            partial: setup.partial,
            wait,
            patience: setup.delay.saturating_add(wait),
            revise: if setup.partial { Duration::ZERO } else { revise },
            kept: Kept::default(),
            late: BTreeMap::new(),
            timers: BTreeSet::new(),
            open: BTreeSet::new(),
            incomplete: BTreeSet::new(),
            progress: Time::MIN,
            load: 0,
            max_load: MAX_LOAD,
            sweep_hosts_at: FEW_HOSTS,
        }
    }

    /// The group that takes a record, with `hosts` added to it. Call [`settle`](Self::settle) after the batch.
    pub fn group<'h>(
        &mut self,
        pane: i64,
        key: &[u8],
        hosts: impl Iterator<Item = &'h str>,
        cx: &mut Context<'_>,
    ) -> &mut Group {
        if self.load + self.kept.hosts.len() >= self.max_load {
            self.make_room(cx);
        }
        if !self.kept.panes.contains_key(&pane) && !self.late.contains_key(&pane) {
            self.add_pane(pane, cx.now);
        }
        let groups = match self.kept.panes.get_mut(&pane) {
            Some(pane) if !pane.spent => {
                pane.last_arrival = cx.now.mono;
                &mut pane.groups
            }
            _ => self.late.entry(pane).or_default(),
        };
        let at = groups.get_index_of(key).unwrap_or_else(|| {
            self.load += 1;
            groups.insert_full(key.into(), self.spec.empty_group()).0
        });
        let names = &mut self.kept.hosts;
        for host in hosts.filter(|_| !self.spec.grouping.host) {
            groups[at].hosts.insert(names.get_index_of(host).unwrap_or_else(|| names.insert_full(host.into()).0));
        }
        &mut groups[at]
    }

    fn windows_of(&self, pane: i64) -> impl Iterator<Item = i64> + use<> {
        self.grid.windows(pane).step_by(self.grid.slide as usize)
    }

    /// Opens the pane's windows that are new. If all its windows are then open, it can take records directly.
    fn add_pane(&mut self, pane: i64, now: Now) {
        let mut all_open = true;
        for start in self.windows_of(pane) {
            if !self.kept.windows.contains_key(&start) && !self.kept.forgotten.contains(start) {
                self.track(start, Stage::Open, true, false, now);
            }
            all_open &= self.open.contains(&start);
        }
        if all_open {
            self.kept.panes.insert(pane, Pane::default());
        }
    }

    /// Adds a window, and starts its deadlines.
    fn track(&mut self, start: i64, stage: Stage, pending: bool, complete: bool, now: Now) {
        let (until, due);
        if let Stage::Open = stage {
            self.open.insert(start);
            until = now.mono_at(self.grid.end(start));
            due = until + self.patience;
        } else {
            until = now.mono + self.retention(complete);
            due = if pending { now.mono + self.wait } else { until };
        }
        if !complete {
            self.incomplete.insert(start);
        }
        self.load += stage.load();
        self.timers.insert((due, start));
        self.kept.windows.insert(start, Window { stage, pending, complete, until, due });
    }

    fn retention(&self, complete: bool) -> Duration {
        if complete { self.revise.min(self.patience) } else { self.revise }
    }

    fn schedule(&mut self, start: i64, due: Mono) {
        if let Some(window) = self.kept.windows.get_mut(&start) {
            self.timers.remove(&(std::mem::replace(&mut window.due, due), start));
            self.timers.insert((due, start));
        }
    }

    /// Ends a batch: gives its late records to their windows.
    pub fn settle(&mut self, cx: &mut Context<'_>) {
        for (pane, late) in std::mem::take(&mut self.late) {
            self.load -= late.len();
            for start in self.windows_of(pane) {
                self.touch(start, &late, cx);
            }
            if self.is_needed(pane) {
                let pane = self.kept.panes.entry(pane).or_default();
                (pane.spent, pane.last_arrival) = (true, cx.now.mono);
                self.load += self.spec.merge_all(&mut pane.groups, &late);
            }
        }
        if self.kept.hosts.len() >= self.sweep_hosts_at {
            self.sweep_hosts();
        }
        self.rows.flush(cx);
    }

    /// Tells a window of late records, before they join its panes.
    fn touch(&mut self, start: i64, late: &Groups, cx: &mut Context<'_>) {
        if !self.kept.windows.contains_key(&start) {
            self.track(start, Stage::Reopened(Groups::default()), false, true, cx.now);
        }
        let Some(window) = self.kept.windows.get_mut(&start) else { return };
        self.load -= window.stage.load();
        match &mut window.stage {
            Stage::Open => {}
            Stage::Reopened(groups) => drop(self.spec.merge_all(groups, late)),
            Stage::Closed(changes) => {
                for key in late.keys() {
                    let change = changes.entry(key.clone()).or_insert_with(|| {
                        let mut panes = self.kept.panes.range(self.grid.panes(start));
                        Change { revision: 0, sent: panes.any(|(_, pane)| pane.groups.contains_key(key)) }
                    });
                    change.revision = change.revision.saturating_add(std::mem::take(&mut change.sent).into());
                }
            }
        }
        self.load += window.stage.load();
        if self.progress < self.grid.end(start) {
            window.complete = false;
            self.incomplete.insert(start);
        }
        let crowded = self.load >= self.max_load && matches!(window.stage, Stage::Reopened(_));
        if !std::mem::replace(&mut window.pending, true) {
            self.schedule(start, cx.now.mono + self.wait);
        }
        if crowded {
            self.retire(start, cx);
        }
    }

    fn is_needed(&self, pane: i64) -> bool {
        self.kept.windows.range(self.grid.windows(pane)).any(|(_, window)| !matches!(window.stage, Stage::Reopened(_)))
    }

    /// Emits the rows that a window has pending.
    fn emit(&mut self, start: i64, cx: &mut Context<'_>) {
        let Some(window) = self.kept.windows.get_mut(&start).filter(|window| window.pending) else { return };
        window.pending = false;
        let complete = self.progress >= self.grid.end(start);
        let standing = |revision| Standing { complete, revision };
        let (spec, hosts, range) = (&*self.spec, &self.kept.hosts, self.grid.panes(start));
        match &mut window.stage {
            Stage::Open => {
                let mut panes = self.kept.panes.range_mut(range).map(|(_, pane)| {
                    pane.spent = true;
                    &pane.groups
                });
                let mut whole = panes.next().map(Cow::Borrowed).unwrap_or_default();
                panes.for_each(|more| _ = spec.merge_all(whole.to_mut(), more));
                self.rows.add(spec, start, whole.iter().map(|(key, group)| (key, group, standing(Some(0)))), hosts, cx);
                (window.stage, window.until) = (Stage::Closed(Table::default()), cx.now.mono + self.revise);
                self.open.remove(&start);
            }
            Stage::Closed(changes) => {
                let mut revised = Vec::new();
                for (key, change) in changes.iter_mut().filter(|(_, change)| !change.sent) {
                    change.sent = true;
                    let mut whole = spec.empty_group();
                    let parts = self.kept.panes.range(range.clone()).filter_map(|(_, pane)| pane.groups.get(key));
                    parts.for_each(|part| spec.merge(&mut whole, part));
                    revised.push((key, whole, standing(Some(change.revision))));
                }
                let rows = revised.iter().map(|(key, group, standing)| (*key, group, *standing));
                self.rows.add(spec, start, rows, hosts, cx);
            }
            Stage::Reopened(groups) => {
                self.rows.add(spec, start, groups.iter().map(|(key, group)| (key, group, standing(None))), hosts, cx);
                window.until = Mono(0);
            }
        }
    }

    /// Emits what a window has pending, and forgets it.
    fn retire(&mut self, start: i64, cx: &mut Context<'_>) {
        self.emit(start, cx);
        let Some(window) = self.kept.windows.remove(&start) else { return };
        self.load -= window.stage.load();
        self.timers.remove(&(window.due, start));
        self.incomplete.remove(&start);
        if !self.partial {
            self.kept.forgotten.insert(start..start.saturating_add(self.grid.slide));
        }
        let panes = self.kept.panes.range(self.grid.panes(start)).map(|(&pane, _)| pane);
        for pane in panes.filter(|&pane| !self.is_needed(pane)).collect::<Vec<_>>() {
            self.load -= self.kept.panes.remove(&pane).map_or(0, |pane| pane.groups.len());
        }
    }

    /// Retires the oldest windows until an eighth of the room is free.
    fn make_room(&mut self, cx: &mut Context<'_>) {
        self.settle(cx);
        while self.load + self.kept.hosts.len() > self.max_load / 8 * 7 {
            let target = self.load.saturating_sub(self.max_load / 8);
            while let Some((&start, _)) = self.kept.windows.first_key_value().filter(|_| self.load > target) {
                if self.open.contains(&start) && !self.partial {
                    self.rows.warned.once("there are too many groups, so windows are closing early", cx);
                }
                self.retire(start, cx);
            }
            self.sweep_hosts();
        }
    }

    /// Forgets the names that no group uses, and numbers the rest afresh.
    fn sweep_hosts(&mut self) {
        let mut used = HostSet::default();
        self.kept.groups_mut().for_each(|group| used.merge(&group.hosts));
        let used: Vec<usize> = used.iter().collect();
        if used.len() < self.kept.hosts.len() {
            for group in self.kept.groups_mut() {
                group.hosts = group.hosts.iter().filter_map(|host| used.binary_search(&host).ok()).collect();
            }
            self.kept.hosts = used.iter().filter_map(|&host| self.kept.hosts.get_index(host)).cloned().collect();
        }
        self.sweep_hosts_at = FEW_HOSTS.max(2 * used.len());
    }

    pub fn advance(&mut self, progress: Time, cx: &mut Context<'_>) -> Time {
        self.progress = progress;
        let now = cx.now.mono;
        let passed = self.incomplete.iter().copied().take_while(|&start| self.grid.end(start) <= progress);
        let due = self.timers.iter().take_while(|&&(due, _)| due <= now).map(|&(_, start)| start);
        for start in passed.chain(due).collect::<BTreeSet<_>>() {
            let complete = self.grid.end(start) <= progress;
            if !complete && self.open.contains(&start) {
                let arrivals = self.kept.panes.range(self.grid.panes(start)).map(|(_, pane)| pane.last_arrival);
                let due = arrivals.max().unwrap_or_default() + self.patience;
                if due > now {
                    self.schedule(start, due);
                    continue;
                }
            }
            self.emit(start, cx);
            let brief = now + self.retention(true);
            let Some(window) = self.kept.windows.get_mut(&start) else { continue };
            if complete {
                (window.complete, window.until) = (true, window.until.min(brief));
                self.incomplete.remove(&start);
            }
            match window.until {
                until if until <= now => self.retire(start, cx),
                until => self.schedule(start, until),
            }
        }
        self.rows.flush(cx);
        let next = *self.grid.windows(self.grid.pane_at(progress)).start();
        let next = if progress == Time::MAX { progress } else { self.grid.start(next) };
        self.open.first().map_or(next, |&start| next.min(self.grid.start(start)))
    }

    pub fn deadline(&self) -> Option<Mono> {
        self.timers.first().map(|&(due, _)| due)
    }

    pub fn finish(&mut self, progress: Time, cx: &mut Context<'_>) {
        self.progress = progress;
        while let Some((&start, _)) = self.kept.windows.first_key_value() {
            self.retire(start, cx);
        }
        self.rows.flush(cx);
    }

    pub fn save(&self) -> Option<Vec<u8>> {
        state::save(VERSION, &self.kept)
    }

    pub fn restore(&mut self, bytes: &[u8], now: Now) -> Result<(), String> {
        let mut kept: Kept = state::load(VERSION, bytes)?;
        let possible = self.grid.pane_at(Time::MIN) * 2..self.grid.pane_at(Time::MAX) * 2;
        let placed = kept.windows.keys().all(|start| possible.contains(start) && start % self.grid.slide == 0);
        if !placed || !kept.groups_mut().all(|group| self.spec.owns(&group.tallies)) {
            return Err(state::damaged("it is not that of this window"));
        }
        let windows = std::mem::take(&mut kept.windows);
        self.kept = kept;
        for (start, Window { stage, pending, complete, .. }) in windows {
            let open = matches!(stage, Stage::Open);
            self.track(start, stage, pending || open, complete, now);
        }
        let mut panes = std::mem::take(&mut self.kept.panes);
        panes.retain(|&pane, _| possible.contains(&pane) && self.is_needed(pane));
        self.load += panes.values().map(|pane| pane.groups.len()).sum::<usize>();
        self.kept.panes = panes;
        Ok(())
    }
}
