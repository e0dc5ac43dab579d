//! Read-only SQL. A query runs in an empty SQLite database in memory, in which each stream is a virtual table.

mod functions;
mod lint;
mod listing;
mod table;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cairn_proto::kind::Problem;
use cairn_proto::units::Span;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit as SqliteLimit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode};
use serde_json::Value;

use crate::{Error, History, Result, times};

/// The longest text or blob that a query may make.
const MAX_VALUE_BYTES: i32 = 16 << 20;
/// How many of SQLite's steps pass between two looks at the clock.
const STEPS_BETWEEN_LOOKS: i32 = 2000;

/// When a query must give up.
#[derive(Clone, Debug)]
pub struct Limit {
    /// The longest that it works. The time that its reader takes does not count.
    pub time: Duration,
    /// Set from another thread to end it.
    pub cancelled: Arc<AtomicBool>,
}

impl Limit {
    /// A limit on time alone.
    pub fn new(time: Duration) -> Limit {
        Limit { time, cancelled: Arc::default() }
    }
}

/// A part of a query's result.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// Once, first.
    Columns(Vec<Output>),
    /// One value for each column.
    Row(Vec<Value>),
}

/// One column of a result.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Output {
    /// Its name in the query.
    pub name: String,
}

/// What the parts of one query share.
struct Run {
    history: History,
    limit: Limit,
    /// Moves on by the time that the reader takes.
    began: std::sync::Mutex<Instant>,
    /// A comparison cannot fail in SQLite, so one that meets a wrong time leaves word here.
    fault: OnceLock<String>,
}

impl Run {
    fn is_late(&self) -> bool {
        self.began.lock().is_ok_and(|began| began.elapsed() > self.limit.time)
    }

    fn must_stop(&self) -> bool {
        self.is_late() || self.limit.cancelled.load(Ordering::Relaxed) || self.fault.get().is_some()
    }

    fn explain(&self, error: rusqlite::Error, sql: &str) -> Error {
        let denied = error.sqlite_error_code() == Some(ErrorCode::AuthorizationForStatementDenied);
        let several = matches!(error, rusqlite::Error::MultipleStatement);
        let Error(message) = error.into();
        let entries = &self.history.0.entries;
        let lower = sql.to_lowercase();
        let named = entries.iter().filter(|entry| lower.contains(&entry.names[0].to_lowercase()));
        let columns =
            named.flat_map(|entry| &entry.table.columns).map(|column| column.name.as_str()).chain(["time", "host"]);
        let after = |start| message.strip_prefix(start).map(|rest: &str| rest.split(" - ").next().unwrap_or(rest));
        Error(match (self.fault.get(), after("no such table: "), after("no such column: ")) {
            (Some(fault), ..) => fault.clone(),
            _ if self.is_late() => format!(
                "the query took longer than {}; narrow it by time or host, or allow it more time",
                Span(self.limit.time)
            ),
            _ if denied || message.contains("not authorized") || message.contains("may not be modified") => {
                READ_ONLY.into()
            }
            _ if several => "give one statement at a time".into(),
            (_, Some(table), _) => match self.history.0.find(table) {
                Ok(at) => format!("the stream `{table}` is the table `{}`", entries[at].table.name),
                Err(error) => error.0,
            },
            (_, _, Some(column)) if !column.starts_with('"') => {
                Problem::unknown("column", column.rsplit('.').next().unwrap_or(column), columns).to_string()
            }
            _ => message,
        })
    }
}

const READ_ONLY: &str = "history is read-only, so a query must be a SELECT";

fn connect(run: &Arc<Run>, sql: &str) -> Result<Connection> {
    let mut db = Connection::open_in_memory()?;
    db.set_limit(SqliteLimit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    db.set_limit(SqliteLimit::SQLITE_LIMIT_ATTACHED, 0)?;
    // Otherwise a mistyped name in double quotes would be taken for a string.
    db.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    db.execute_batch("PRAGMA temp_store = FILE; PRAGMA cache_size = -32768")?;
    functions::register(&db, run)?;
    table::register(&db, run)?;
    listing::fill(&db, &run.history, sql)?;
    db.authorizer(Some(|context: AuthContext<'_>| match context.action {
        AuthAction::Select | AuthAction::Read { .. } | AuthAction::Function { .. } | AuthAction::Recursive => {
            Authorization::Allow
        }
        _ => Authorization::Deny,
    }))?;
    let watched = run.clone();
    db.progress_handler(STEPS_BETWEEN_LOOKS, Some(move || watched.must_stop()))?;
    Ok(db)
}

/// SQLite has only numbers and text, so a column's declared type says what else it is.
fn cell(value: ValueRef<'_>, declared: Option<&str>) -> Value {
    match (value, declared) {
        (ValueRef::Null, _) => Value::Null,
        (ValueRef::Integer(truth @ 0..=1), Some(table::BOOLEAN)) => (truth == 1).into(),
        (ValueRef::Integer(number), _) => number.into(),
        (ValueRef::Real(number), _) => number.into(),
        (ValueRef::Text(text), Some(table::ARRAY)) => {
            serde_json::from_slice(text).unwrap_or_else(|_| String::from_utf8_lossy(text).into())
        }
        (ValueRef::Text(text), Some(table::TIME) | None) if times::is_canonical(text) => format!(
            "{}Z",
            String::from_utf8_lossy(&text[..times::WIDTH - 1]).trim_end_matches('0').trim_end_matches('.')
        )
        .into(),
        (ValueRef::Text(text), _) => String::from_utf8_lossy(text).into(),
        (ValueRef::Blob(bytes), _) => bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into(),
    }
}

impl History {
    /// Runs one SELECT, and gives its result to `each` until that says no more.
    ///
    /// # Errors
    /// If the query is wrong, would write, or passes its limit. A damaged block is only a warning.
    pub fn query(&self, sql: &str, limit: Limit, mut each: impl FnMut(Reply) -> bool) -> Result<()> {
        let run = Arc::new(Run { history: self.clone(), limit, began: Instant::now().into(), fault: OnceLock::new() });
        let db = connect(&run, sql)?;
        let mut statement = db.prepare(sql).map_err(|error| run.explain(error, sql))?;
        if statement.column_count() == 0 || !statement.readonly() {
            return Err(Error(if sql.trim().is_empty() { "the query is empty" } else { READ_ONLY }.into()));
        }
        lint::warnings(sql).into_iter().for_each(|warning| self.0.warn(warning));
        let declared: Vec<Option<String>> =
            statement.columns().map(|column| column.decl_type().map(String::from)).collect();
        let columns = statement.column_names().map(|name| Output { name: name.into() }).collect();
        let (mut rows, mut columns) = (statement.query([])?, Some(Reply::Columns(columns)));
        loop {
            let row = rows.next().map_err(|error| run.explain(error, sql))?;
            if let Some(fault) = run.fault.get() {
                return Err(Error(fault.clone()));
            }
            let cells = row.map(|row| {
                declared.iter().enumerate().map(|(at, ty)| cell(row.get_ref_unwrap(at), ty.as_deref())).collect()
            });
            let (reading, is_last) = (Instant::now(), cells.is_none());
            if !columns.take().into_iter().chain(cells.map(Reply::Row)).all(&mut each) || is_last {
                return Ok(());
            }
            _ = run.began.lock().map(|mut began| *began += reading.elapsed());
        }
    }
}
