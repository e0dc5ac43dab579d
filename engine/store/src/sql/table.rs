//! A stream as a virtual table. SQLite hands over the conditions of a query, and they choose the blocks to read.

// SQLite calls these types through pointers to their first fields. `repr(C)` puts those first, which is all that the
// two traits ask.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_int};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use cairn_core::graph::HostSet;
use cairn_proto::text::quoted;
use cairn_proto::{Time, Type, Value, column};
use rusqlite::types::{Null, ValueRef};
use rusqlite::vtab::{Context, Filters, IndexConstraintOp as Op, IndexInfo, Module, VTab, VTabConnection, VTabCursor};
use rusqlite::{Connection, ffi};

use super::Run;
use super::functions::{INSTANT, time_of};
use crate::block::ranges::Test;
use crate::catalog::{Entry, FIXED};
use crate::scan::{Filter, Piece, Scan};
use crate::times;

/// Declared types. One with `TEXT` in it has the affinity of text.
pub const TIME: &str = "TIMETEXT";
pub const ARRAY: &str = "JSONTEXT";
pub const BOOLEAN: &str = "BOOLEAN";
/// SQLite's limit, less the fixed columns.
const MAX_FIELDS: usize = 2000 - FIXED.len();

const MODULE: Module<Stream> = Module::eponymous_only_module();

/// The run, and the name that the table goes by.
type Aux = AssertUnwindSafe<(Arc<Run>, String)>;

fn failure(why: impl ToString) -> rusqlite::Error {
    rusqlite::Error::ModuleError(why.to_string())
}

pub(super) fn register(db: &Connection, run: &Arc<Run>) -> rusqlite::Result<()> {
    for name in run.history.0.entries.iter().flat_map(|entry| &entry.names) {
        db.create_module(name.as_str(), &MODULE, Some(AssertUnwindSafe((run.clone(), name.clone()))))?;
    }
    Ok(())
}

fn declared(types: &[Type]) -> &'static str {
    match types {
        [Type::Bool] => BOOLEAN,
        [Type::Str] => "TEXT",
        [Type::F64] => "REAL",
        _ if types.iter().all(|ty| ty.is_number()) => "NUMERIC",
        _ if types.iter().all(|ty| matches!(ty, Type::Array(_))) => ARRAY,
        _ => "BLOB",
    }
}

#[repr(C)]
struct Stream {
    base: ffi::sqlite3_vtab,
    run: Arc<Run>,
    table: usize,
    /// By schema and column: the field's position.
    positions: Vec<Vec<Option<usize>>>,
}

// SAFETY: the pointers in `base` are SQLite's own, and a connection is used by one thread at a time.
unsafe impl Send for Stream {}

impl Stream {
    fn entry(&self) -> &Entry {
        &self.run.history.0.entries[self.table]
    }
}

unsafe impl VTab for Stream {
    type Aux = Aux;
    type Cursor<'a> = Cursor<'a>;

    fn connect(
        _: &mut VTabConnection,
        aux: Option<&Aux>,
        _: &str,
        _: &str,
        _: &str,
        _: &[&str],
    ) -> rusqlite::Result<(Cow<'static, CStr>, Stream)> {
        let (run, name) = &**aux.ok_or_else(|| failure("a table has no history"))?;
        let table = run.history.0.find(name).map_err(failure)?;
        let entry = &run.history.0.entries[table];
        let columns = &entry.table.columns[..entry.table.columns.len().min(MAX_FIELDS)];
        if columns.len() < entry.table.columns.len() {
            run.history
                .0
                .warn(format!("SQL sees only the first {MAX_FIELDS} fields of `{name}`; an export has them all"));
        }
        let fields = columns
            .iter()
            .zip(&entry.types)
            .map(|(column, types)| format!(", {} {}", quoted('"', &column.name), declared(types)));
        let sql = format!(
            "CREATE TABLE x(time {TIME} COLLATE {INSTANT}, host TEXT, _interval REAL HIDDEN{})",
            fields.collect::<String>()
        );
        let positions = |schema: &cairn_proto::Schema| {
            let places: foldhash::HashMap<&str, usize> =
                schema.fields().iter().enumerate().map(|(at, field)| (field.name.as_str(), at)).collect();
            columns.iter().map(|column| places.get(column.field.as_str()).copied()).collect()
        };
        let positions = entry.schemas.iter().map(|(_, schema)| positions(schema)).collect();
        Ok((CString::new(sql)?.into(), Stream { base: Default::default(), run: run.clone(), table, positions }))
    }

    /// The plan is a word for each condition that is taken: its operator and its column's number.
    fn best_index(&self, info: &mut IndexInfo) -> rusqlite::Result<bool> {
        let (mut taken, mut rows) = (Vec::new(), 1e9);
        for (at, constraint) in info.constraints().enumerate().filter(|(_, constraint)| constraint.is_usable()) {
            let (op, share) = match constraint.operator() {
                Op::SQLITE_INDEX_CONSTRAINT_EQ => ('=', 1e-3),
                Op::SQLITE_INDEX_CONSTRAINT_GT => ('>', 0.3),
                Op::SQLITE_INDEX_CONSTRAINT_GE => (']', 0.3),
                Op::SQLITE_INDEX_CONSTRAINT_LT => ('<', 0.3),
                Op::SQLITE_INDEX_CONSTRAINT_LE => ('[', 0.3),
                Op::SQLITE_INDEX_CONSTRAINT_MATCH => ('m', 0.03),
                Op::SQLITE_INDEX_CONSTRAINT_LIKE => ('l', 0.3),
                Op::SQLITE_INDEX_CONSTRAINT_GLOB => ('g', 0.3),
                _ => continue,
            };
            let (column, collation) = (constraint.column(), info.collation(at)?);
            let is_binary = collation.eq_ignore_ascii_case("BINARY");
            rows *= match column {
                0 if collation.eq_ignore_ascii_case(INSTANT) && !op.is_alphabetic() => share,
                1 if op.is_alphabetic() || op == '=' && is_binary => share,
                // Each value of an IN list would be another pass over the table.
                3.. if !op.is_alphabetic() && is_binary && !info.is_in_constraint(at)? => 0.9,
                _ => continue,
            };
            taken.push((at, op, column));
        }
        for (&(at, _, column), argument) in taken.iter().zip(1..) {
            let mut usage = info.constraint_usage(at);
            usage.set_argv_index(argument);
            // Times are applied to each record here. SQLite checks the other conditions again.
            usage.set_omit(column == 0);
        }
        info.set_idx_str(&taken.iter().map(|(_, op, column)| format!("{op}{column} ")).collect::<String>())?;
        info.set_estimated_rows(rows as i64 + 1);
        info.set_estimated_cost(rows + 100.0);
        Ok(true)
    }

    fn open<'a>(&'a self) -> rusqlite::Result<Cursor<'a>> {
        Ok(Cursor { base: Default::default(), stream: self, scan: None, piece: None, at: 0 })
    }
}

#[repr(C)]
struct Cursor<'a> {
    base: ffi::sqlite3_vtab_cursor,
    stream: &'a Stream,
    scan: Option<Scan<'a>>,
    piece: Option<Piece>,
    at: usize,
}

impl Cursor<'_> {
    fn narrow(&self, filter: &mut Filter, op: char, column: usize, value: ValueRef<'_>) -> rusqlite::Result<()> {
        let (at_least, at_most) = ("=>]".contains(op), "=<[".contains(op));
        let text = value.as_str().ok().map(String::from);
        match (column, op) {
            // No comparison with null is true.
            _ if value == ValueRef::Null => (filter.from, filter.to) = (Time::MAX, Time::MIN),
            (0, _) => {
                let Time(time) = time_of(value).map_err(failure)?;
                filter.from =
                    if at_least { filter.from.max(Time(time.saturating_add((op == '>').into()))) } else { filter.from };
                filter.to =
                    if at_most { filter.to.min(Time(time.saturating_sub((op == '<').into()))) } else { filter.to };
            }
            (1, 'm') => {
                filter.listed.extend(text.map(|text| HostSet::parse_listed(&text)).transpose().map_err(failure)?)
            }
            (1, 'l') => filter.like = text,
            (1, 'g') => filter.glob = text,
            (1, _) => filter.host = text.or(filter.host.take()),
            _ => {
                let (entry, at) = (self.stream.entry(), column - FIXED.len());
                let number = value.as_f64().ok().or(value.as_i64().ok().map(|number| number as f64));
                // SQLite converts between numbers and text by the column's type, so only like is compared with like.
                let tests = match (declared(&entry.types[at]), number, text) {
                    (BOOLEAN | "REAL" | "NUMERIC", Some(number), _) => {
                        [at_least.then_some(Test::AtLeast(number)), at_most.then_some(Test::AtMost(number))]
                    }
                    ("TEXT", _, Some(text)) if op == '=' => [Some(Test::Is(text)), None],
                    _ => [None, None],
                };
                filter
                    .tests
                    .extend(tests.into_iter().flatten().map(|test| (entry.table.columns[at].field.clone(), test)));
            }
        }
        Ok(())
    }

    fn next_piece(&mut self) -> rusqlite::Result<()> {
        let run = &self.stream.run;
        (self.piece, self.at) =
            (self.scan.as_mut().map(|scan| scan.next(&|| run.must_stop())).transpose().map_err(failure)?.flatten(), 0);
        Ok(())
    }
}

unsafe impl VTabCursor for Cursor<'_> {
    fn filter(&mut self, _: c_int, plan: Option<&CStr>, values: &Filters<'_>) -> rusqlite::Result<()> {
        let mut filter = Filter::default();
        for (word, value) in
            plan.and_then(|plan| plan.to_str().ok()).unwrap_or_default().split_whitespace().zip(values.iter())
        {
            self.narrow(&mut filter, word.as_bytes()[0].into(), word[1..].parse().map_err(failure)?, value)?;
        }
        // A group's name reads as a host's, and hosts nearly always have a number.
        let mut lists = filter.listed.iter().map(ToString::to_string);
        let like_group = lists.find(|list| !list.contains(|c: char| c.is_ascii_digit()));
        match &mut self.scan {
            Some(scan) => scan.restart(filter).map_err(failure)?,
            None => {
                self.scan = Some(Scan::new(&self.stream.run.history.0, self.stream.table, filter).map_err(failure)?)
            }
        }
        self.next_piece()?;
        if let Some(list) = like_group.filter(|_| self.piece.is_none()) {
            self.stream
                .run
                .history
                .0
                .warn(format!("found no record of `{list}`; MATCH takes a host list, and knows no groups"));
        }
        Ok(())
    }

    fn next(&mut self) -> rusqlite::Result<()> {
        self.at += 1;
        if self.piece.as_ref().is_some_and(|piece| self.at < piece.rows.len()) { Ok(()) } else { self.next_piece() }
    }

    fn eof(&self) -> bool {
        self.piece.is_none()
    }

    fn column(&self, context: &mut Context, at: c_int) -> rusqlite::Result<()> {
        let piece = self.piece.as_ref().ok_or_else(|| failure("a row was read past the end"))?;
        let (time, row) = piece.rows[self.at];
        let stored = match at {
            0 => return context.set_result(times::text(time)),
            1 => column::HOST,
            2 => column::INTERVAL,
            _ => match self.stream.positions[piece.schema][at as usize - FIXED.len()] {
                Some(position) => column::field(position),
                None => return context.set_result(Null),
            },
        };
        match piece.block.column(stored).ok_or_else(|| failure("a block cannot be decoded"))?.get(row as usize) {
            Value::U64(nanos) if at == 2 => context.set_result((nanos > 0).then_some(nanos as f64 / 1e9)),
            Value::Null => context.set_result(Null),
            Value::Bool(truth) => context.set_result(truth),
            Value::I64(number) => context.set_result(number),
            Value::U64(number) if number > i64::MAX.cast_unsigned() => context.set_result(number as f64),
            Value::U64(number) => context.set_result(number.cast_signed()),
            Value::F64(number) => context.set_result(number),
            Value::Str(text) => context.set_result(&*text),
            array @ Value::Array(_) => context.set_result(array.to_string()),
        }
    }

    /// SQLite tells records apart by this when it joins the results of an OR.
    fn rowid(&self) -> rusqlite::Result<i64> {
        Ok(self.piece.as_ref().map_or(0, |piece| piece.id << 20 | i64::from(piece.rows[self.at].1)))
    }
}
