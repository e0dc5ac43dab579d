//! Finds the blocks of a table that may have what is asked for, and reads them one at a time.

use std::collections::VecDeque;
use std::rc::Rc;

use cairn_core::graph::HostSet;
use cairn_proto::{Schema, Time, Type, Value, column};
use foldhash::HashMap;
use rusqlite::{ErrorCode, params};

use crate::block::ranges::{self, Test};
use crate::block::{Block, identity};
use crate::catalog::Entry;
use crate::format::{self, MAX_SPAN};
use crate::history::Shared;
use crate::{Error, Result};

/// How many blocks stay decoded, for a join that comes back to them.
const CACHED: usize = 8;

/// What is asked for. Times and `listed` are applied to each record, and the rest only to whole blocks.
#[derive(Clone, Debug)]
pub(crate) struct Filter {
    pub from: Time,
    /// The last time, and not the one after it.
    pub to: Time,
    pub host: Option<String>,
    pub listed: Vec<HostSet>,
    pub like: Option<String>,
    pub glob: Option<String>,
    /// Each with its field's name.
    pub tests: Vec<(String, Test)>,
}

impl Default for Filter {
    fn default() -> Filter {
        Filter {
            from: Time::MIN,
            to: Time::MAX,
            host: None,
            listed: Vec::new(),
            like: None,
            glob: None,
            tests: Vec::new(),
        }
    }
}

/// Whether records with this `host` are about one of `hosts`.
pub(crate) fn lists(hosts: &HostSet, host: &str) -> bool {
    if host == "ranger" { hosts.has_ranger() } else { hosts.contains(host) }
}

impl Filter {
    fn wants(&self, host: &str) -> bool {
        self.host.as_ref().is_none_or(|wanted| wanted == host) && self.listed.iter().all(|hosts| lists(hosts, host))
    }
}

/// Where a block is, and what is known of it without reading it.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    recent: bool,
    /// For recent records. A host's are all in one.
    bucket: i64,
    id: i64,
    /// Its schema's place in the table.
    schema: usize,
    first: Time,
    last: Time,
}

/// The wanted records of one block, in order of time.
pub(crate) struct Piece {
    pub block: Rc<Block>,
    /// Its schema's place in the table, and a number that no other block of the table has.
    pub schema: usize,
    pub id: i64,
    pub rows: Vec<(Time, u32)>,
}

pub(crate) struct Scan<'a> {
    shared: &'a Shared,
    entry: &'a Entry,
    filter: Filter,
    /// By schema: the tests on its fields, or `None` if it lacks one of those, so that none of its records can pass.
    tests: Vec<Option<Vec<(usize, Type, Test)>>>,
    /// The series still to look at, each with its host and its schema's place. Those of a host are together.
    series: VecDeque<(String, i64, usize)>,
    recent_done: bool,
    /// The host of `places`, unless they are recent.
    host: Option<String>,
    /// That of the last place that was read.
    bucket: i64,
    places: VecDeque<Place>,
    cache: VecDeque<(Place, Rc<Block>)>,
    /// The highest revision of each window that has been revised.
    revised: HashMap<u64, u64>,
}

/// Where a window's records have their `revision`.
fn revision_field(schema: &Schema) -> Option<usize> {
    let typed = |name, ty| schema.position(name).filter(|&at| schema.fields()[at].ty == ty);
    typed("complete", Type::Bool).and(typed("revision", Type::U64))
}

/// A window's identity and revision, if it has one.
fn revision(block: &Block, field: usize, (time, row): (Time, u32)) -> Option<(u64, u64)> {
    let keys = std::iter::once(column::HOST).chain(block.schema.keys().map(column::field));
    let keys = keys.map(|key| block.column(key).map_or(Value::Null, |values| values.get(row as usize)));
    Some((
        identity(keys.chain([Value::U64(time.0.cast_unsigned())])),
        block.column(column::field(field))?.slots[row as usize]?,
    ))
}

impl<'a> Scan<'a> {
    pub fn new(shared: &'a Shared, table: usize, filter: Filter) -> Result<Scan<'a>> {
        let (series, places, cache, revised) = Default::default();
        let (entry, tests) = (&shared.entries[table], Vec::new());
        let mut scan = Scan {
            shared,
            entry,
            filter: Filter::default(),
            tests,
            series,
            recent_done: false,
            host: None,
            bucket: 0,
            places,
            cache,
            revised,
        };
        scan.restart(filter)?;
        Ok(scan)
    }

    /// Starts again with another filter, and keeps the blocks that are decoded.
    pub fn restart(&mut self, filter: Filter) -> Result<()> {
        self.revised.clear();
        if self.entry.schemas.iter().any(|(_, schema)| revision_field(schema).is_some()) {
            // Revisions are rare, so nearly every block is passed over by its range.
            self.start(Filter { tests: vec![("revision".into(), Test::AtLeast(1.0))], ..filter.clone() })?;
            let mut revised = HashMap::default();
            while let Some(Piece { block, rows, .. }) = self.next(&|| false)? {
                let found = revision_field(&block.schema)
                    .into_iter()
                    .flat_map(|field| rows.iter().map(move |&row| (field, row)));
                for (window, number) in
                    found.filter_map(|(field, row)| revision(&block, field, row)).filter(|found| found.1 > 0)
                {
                    revised
                        .entry(window)
                        .and_modify(|highest: &mut u64| *highest = number.max(*highest))
                        .or_insert(number);
                }
            }
            self.revised = revised;
        }
        self.start(filter)
    }

    fn start(&mut self, filter: Filter) -> Result<()> {
        let bind = |schema: &Schema| {
            let test = |(name, test): &(String, Test)| {
                schema.position(name).map(|at| (at, schema.fields()[at].ty, test.clone()))
            };
            filter.tests.iter().map(test).collect()
        };
        self.tests = self.entry.schemas.iter().map(|(_, schema)| bind(schema)).collect();
        let db = self.shared.db(self.entry);
        let named = if filter.host.is_some() { "host = ?2" } else { "?2 IS NULL" };
        let patterns = "(?3 IS NULL OR host LIKE ?3) AND (?4 IS NULL OR host GLOB ?4)";
        let mut select =
            db.prepare_cached(&format!("SELECT host, id FROM series WHERE schema = ?1 AND {named} AND {patterns}"))?;
        let mut series = Vec::new();
        for (at, (id, _)) in self.entry.schemas.iter().enumerate().filter(|(at, _)| self.tests[*at].is_some()) {
            for found in select.query_map(params![id, filter.host, filter.like, filter.glob], |row| {
                Ok((row.get::<_, String>(0)?, row.get(1)?, at))
            })? {
                series.extend(Some(found?).filter(|(host, ..)| filter.wants(host)));
            }
        }
        series.sort();
        (self.series, self.recent_done, self.filter) = (series.into(), false, filter);
        self.places.clear();
        Ok(())
    }

    /// Looks up the next host's blocks, or after the last host the recent ones. False at the end.
    fn find_places(&mut self) -> Result<bool> {
        let (db, from, to) = (self.shared.db(self.entry), self.filter.from, self.filter.to);
        let place = |recent, schema| {
            move |row: &rusqlite::Row<'_>| {
                let (first, last) = (Time(row.get(1)?), Time(row.get(2)?));
                Ok(Place { recent, bucket: row.get(3)?, id: row.get(0)?, schema, first, last })
            }
        };
        let mut places = Vec::new();
        self.host = self.series.front().map(|(host, ..)| host.clone());
        if self.host.is_some() {
            let mut select = db.prepare_cached(
                "SELECT id, first, last, 0 FROM blocks WHERE series = ? AND last >= ? AND last <= ? AND first <= ?",
            )?;
            while let Some((_, id, schema)) = self.series.pop_front_if(|(host, ..)| Some(&*host) == self.host.as_ref())
            {
                places.extend(select.query_map([id, from.0, (to + MAX_SPAN).0, to.0], place(false, schema))?);
            }
        } else if !std::mem::replace(&mut self.recent_done, true) {
            let mut select = db.prepare_cached("SELECT id, first, last, bucket FROM recent WHERE schema = ? AND bucket BETWEEN ? AND ? AND last >= ? AND first <= ?")?;
            let (low, high) =
                self.filter.host.as_deref().map(format::bucket).map_or((0, i64::MAX), |bucket| (bucket, bucket));
            for (schema, (id, _)) in self.entry.schemas.iter().enumerate().filter(|(at, _)| self.tests[*at].is_some()) {
                places.extend(select.query_map([*id, low, high, from.0, to.0], place(true, schema))?);
            }
        } else {
            return Ok(false);
        }
        let mut places = places.into_iter().collect::<rusqlite::Result<Vec<_>>>()?;
        let by_time = |place: &Place| (!place.recent || self.may_overlap()).then_some((place.bucket, place.first));
        places.sort_by_key(|place| (by_time(place), place.id));
        self.places = places.into();
        Ok(true)
    }

    /// The number of records in all the blocks that it would read.
    pub fn estimate(mut self) -> Result<u64> {
        let mut records = 0;
        while self.find_places()? {
            let db = self.shared.db(self.entry);
            for place in &self.places {
                let mut select = db.prepare_cached(if place.recent {
                    "SELECT records FROM recent WHERE id = ?"
                } else {
                    "SELECT records FROM blocks WHERE id = ?"
                })?;
                records += u64::from(select.query_row([place.id], |row| row.get::<_, u32>(0)).unwrap_or(0));
            }
        }
        Ok(records)
    }

    /// The next block that has wanted records. It fails once `give_up` says so.
    pub fn next(&mut self, give_up: &dyn Fn() -> bool) -> Result<Option<Piece>> {
        loop {
            if give_up() {
                return Err(Error("interrupted".into()));
            }
            if self.places.is_empty() && !self.find_places()? {
                return Ok(None);
            }
            if let Some(piece) = self.step()? {
                return Ok(Some(piece));
            }
        }
    }

    /// Whether a host's blocks may overlap in time, although no record came late.
    pub fn may_overlap(&self) -> bool {
        self.entry.schemas.len() > 1
    }

    /// When the next block starts, if it may be about the same hosts as the last.
    pub fn upcoming(&self) -> Option<Time> {
        self.places.front().filter(|place| place.bucket == self.bucket).map(|place| place.first)
    }

    /// Reads one more block of the present host, and gives it if it has wanted records.
    pub fn step(&mut self) -> Result<Option<Piece>> {
        let Some(place) = self.places.pop_front() else { return Ok(None) };
        self.bucket = place.bucket;
        Ok(self.read(place)?.map(|block| self.piece(place, block)).filter(|piece| !piece.rows.is_empty()))
    }

    fn piece(&self, place: Place, block: Rc<Block>) -> Piece {
        let (order, filter) = (&block.order, &self.filter);
        let start = order.partition_point(|row| row.0 < filter.from);
        let mut rows = order[start..order.partition_point(|row| row.0 <= filter.to).max(start)].to_vec();
        if let Some(hosts) = Some(&block).filter(|_| place.recent).and_then(|block| block.column(column::HOST)) {
            rows.retain(|&(_, row)| hosts.get(row as usize).as_str().is_some_and(|host| filter.wants(host)));
        }
        if let Some(field) = revision_field(&block.schema).filter(|_| !self.revised.is_empty()) {
            rows.retain(|&row| {
                revision(&block, field, row)
                    .is_none_or(|(window, number)| self.revised.get(&window).is_none_or(|&last| number >= last))
            });
        }
        Piece { block, schema: place.schema, id: 2 * place.id + i64::from(place.recent), rows }
    }

    /// `None` for a block that its ranges rule out, or that is damaged.
    fn read(&mut self, place: Place) -> Result<Option<Rc<Block>>> {
        if let Some((_, block)) = self.cache.iter().find(|(cached, _)| *cached == place) {
            return Ok(Some(block.clone()));
        }
        let (db, tests) = (self.shared.db(self.entry), self.tests[place.schema].as_deref().unwrap_or_default());
        let blob = |sql: &str| {
            db.prepare_cached(sql)?
                .query_row([place.id], |row| Ok(row.get_ref(0)?.as_blob().unwrap_or_default().to_vec()))
        };
        if !place.recent
            && !tests.is_empty()
            && blob("SELECT ranges FROM blocks WHERE id = ?").is_ok_and(|ranges| !ranges::may_pass(&ranges, tests))
        {
            return Ok(None);
        }
        self.shared.count_block();
        let data = match blob(if place.recent {
            "SELECT data FROM recent WHERE id = ?"
        } else {
            "SELECT data FROM blocks WHERE id = ?"
        }) {
            Err(rusqlite::Error::QueryReturnedNoRows) => Vec::new(),
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => Vec::new(),
            data => data?,
        };
        let Some(block) = Block::open(&self.entry.schemas[place.schema].1, &data).map(Rc::new) else {
            let (table, whose) =
                (&self.entry.table, self.host.as_ref().map(|host| format!(" of host {host}")).unwrap_or_default());
            let (name, store, Place { first, last, .. }) = (&table.name, &table.store, place);
            self.shared.warn(format!(
                "a block of the store `{store}` is damaged, so `{name}` lacks records{whose} from {first} to {last}"
            ));
            return Ok(None);
        };
        self.cache.truncate(CACHED - 1);
        self.cache.push_front((place, block.clone()));
        Ok(Some(block))
    }
}
