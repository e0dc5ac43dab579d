//! A group's state, and the final or partial row that it becomes.

use cairn_proto::{BatchBuilder, Row, Stamp, Type, Value};
use serde::{Deserialize, Serialize};

use super::VERSION;
use super::aggregate::Tally;
use super::hosts::HostSet;
use super::spec::{Grid, Spec};
use crate::stones::grouping::Label;
use crate::stones::state::{self, Atom, Cell, Set, Table, Warned};
use crate::stones::{Context, Setup};

/// The most values in a batch of rows.
const BATCH_SLOTS: usize = 1 << 16;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Group {
    /// One for each of the spec's measures.
    pub tallies: Vec<Tally>,
    /// Empty if each host is apart.
    pub hosts: HostSet,
}

pub(super) type Key = Box<[u8]>;
pub(super) type Groups = Table<Key, Group>;

impl Spec {
    pub fn empty_group(&self) -> Group {
        let tallies = self.measures.iter().map(|measure| measure.function.start()).collect();
        Group { tallies, hosts: HostSet::default() }
    }

    /// Whether tallies from outside are those of this window.
    pub fn owns(&self, tallies: &[Tally]) -> bool {
        tallies.len() == self.measures.len()
            && self.measures.iter().zip(tallies).all(|(measure, tally)| measure.function.owns(tally))
    }

    pub fn merge_tallies(&self, group: &mut Group, more: &[Tally]) {
        for ((measure, tally), more) in self.measures.iter().zip(&mut group.tallies).zip(more) {
            measure.function.merge(tally, more);
        }
    }

    pub fn merge(&self, group: &mut Group, more: &Group) {
        self.merge_tallies(group, &more.tallies);
        group.hosts.merge(&more.hosts);
    }

    /// Merges every group of `more`, and says how many were new.
    pub fn merge_all(&self, groups: &mut Groups, more: &Groups) -> usize {
        let before = groups.len();
        for (key, more) in more {
            match groups.get_mut(key) {
                Some(group) => self.merge(group, more),
                None => drop(groups.insert(key.clone(), more.clone())),
            }
        }
        groups.len() - before
    }

    /// Reads the state of a partial row.
    pub fn unpack(&self, words: &[u64]) -> Option<Vec<Tally>> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        state::load(VERSION, &bytes).ok().filter(|tallies: &Vec<_>| self.owns(tallies))
    }
}

fn pack(tallies: &[Tally]) -> Value<'static> {
    let mut bytes = state::save(VERSION, &tallies).unwrap_or_default();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    Value::Array(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word).into()).collect())
}

/// Collects the rows of windows. Those of different keys or types go in different batches.
pub(super) struct Rows {
    setup: Setup,
    grid: Grid,
    builders: Table<(Vec<String>, Vec<Type>), Option<BatchBuilder>>,
    pub warned: Warned,
}

/// What a final row says of itself.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub complete: bool,
    pub revision: Option<u64>,
}

impl Rows {
    pub fn new(setup: &Setup, grid: Grid) -> Rows {
        Rows { setup: setup.clone(), grid, builders: Table::default(), warned: Warned::default() }
    }

    /// Adds the rows of one window, in order of host and key. `hosts` are the names of the numbers in host sets.
    pub fn add<'a>(
        &mut self,
        spec: &Spec,
        window: i64,
        groups: impl Iterator<Item = (&'a Key, &'a Group, Standing)>,
        hosts: &Set<Box<str>>,
        cx: &mut Context<'_>,
    ) {
        let labelled = |(key, group, standing): (&Key, _, _)| Some((spec.grouping.label(key)?, group, standing));
        let mut groups: Vec<_> = groups.filter_map(labelled).collect();
        groups.sort_by(|a, b| a.0.cmp(&b.0));
        for (Label { host, names, mut cells }, group, standing) in groups {
            let key_type = |(name, cell): (&String, &Cell<'_>)| cell.type_or(spec.known(name).next().map(|f| f.ty));
            let mut types: Vec<Type> = names.iter().zip(&cells).map(key_type).collect();
            for aggregate in spec.aggregates.iter().filter(|_| !self.setup.partial) {
                let mut cell = aggregate.function.result(&group.tallies[aggregate.measure]);
                if matches!(cell, Cell::One(Atom::Int(n)) if aggregate.ty == Some(Type::I64) && n > i64::MAX.into()) {
                    cell = Cell::NULL;
                }
                types.push(cell.type_or(aggregate.ty));
                cells.push(cell);
            }
            let builder = self.builders.entry((names, types)).or_insert_with_key(|(names, types)| {
                let schema = spec.schema(&self.setup, names, types);
                schema.map(BatchBuilder::new).map_err(|error| self.warned.once(&error.to_string(), cx)).ok()
            });
            let Some(builder) = builder else {
                cx.dropped(1, "the window's row does not fit a schema");
                continue;
            };
            let host = if let Some(Cell::One(Atom::Str(host))) = &host { host } else { cx.host };
            let interval = Some(self.grid.duration(self.grid.slide));
            let mut row = builder.row(Stamp { time: self.grid.start(window), host, clock: None, interval });
            for cell in &cells {
                row.push(cell.value());
            }
            if self.setup.partial {
                end_partial(&mut row, group, hosts);
            } else if spec.grouping.host {
                row.push(1).push(1).push(standing.complete).push(standing.revision);
            } else {
                // A host that has been excused or forgotten since it was heard was expected then.
                let hosts = group.hosts.count();
                row.push(hosts)
                    .push(cx.expected.map(|expected| expected.max(hosts)))
                    .push(standing.complete)
                    .push(standing.revision);
            }
            if builder.len() * builder.schema().fields().len() >= BATCH_SLOTS {
                cx.emit(builder.finish());
            }
        }
    }

    pub fn flush(&mut self, cx: &mut Context<'_>) {
        for mut builder in self.builders.drain(..).filter_map(|(_, builder)| builder) {
            cx.emit(builder.finish());
        }
    }
}

fn end_partial(row: &mut Row<'_>, group: &Group, hosts: &Set<Box<str>>) {
    // In order, the same hosts make the same text in each pane, and the codec does not send it again.
    let mut names: Vec<&str> =
        group.hosts.iter().filter_map(|host| hosts.get_index(host)).map(|name| &**name).collect();
    names.sort_unstable();
    row.push(names).push(pack(&group.tallies));
}
