//! Turns another program's JSON Lines into records, with bounds on what it can make the cluster keep.

use std::collections::{HashMap, HashSet};

use cairn_proto::kind::{Problem, Problems, Shape};
use cairn_proto::{Batch, Stamp, Value};

use crate::file::json::{self, Fields};
use crate::file::shown;
use crate::file::table::Table;
use crate::file::typing::Typing;
use crate::{Outline, SpyError};

/// The longest line.
pub const MAX_LINE_BYTES: usize = 64 << 10;
/// The most names that one spy's records may use. Each new one makes a schema, and a column in the store.
const MAX_NAMES: usize = 256;

/// The names that a program cannot give a field. Sinks add `stream`.
const RENAMED: [&str; 3] = ["time", "host", "stream"];

/// Cuts bytes into lines, and holds no more than one.
#[derive(Default)]
pub struct Splitter {
    partial: Vec<u8>,
    /// Whether the rest of this line is passed over.
    too_long: bool,
}

impl Splitter {
    /// The lines that these bytes complete, without blank ones. `last` completes a line that has no end.
    pub fn feed(&mut self, bytes: &[u8], last: bool) -> Vec<Result<String, String>> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n').chain(last.then_some(&b"\n"[..])) {
            if !self.too_long {
                self.partial.extend(piece);
            }
            if self.partial.len() > MAX_LINE_BYTES {
                (self.partial, self.too_long) = (Vec::new(), true);
                lines.push(Err(format!("a line is longer than {} KiB", MAX_LINE_BYTES >> 10)));
            }
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.partial);
                self.too_long = false;
                if !line.trim_ascii().is_empty() {
                    lines.push(String::from_utf8(line).map_err(|_| "a line is not UTF-8 text".into()));
                }
            }
        }
        lines
    }
}

/// The fields of a line. A complaint quotes it.
pub(super) fn parse(line: &str) -> Result<Fields, String> {
    json::fields(line).map_err(|why| format!("`{}`: {why}", shown(line.trim_end())))
}

pub(super) struct Records {
    typing: Typing,
    table: Table,
    /// The names that only Cairn may give a field, besides [`RENAMED`].
    reserved: &'static [&'static str],
    /// The sort of each field that has been seen, once it has had a value.
    sorts: HashMap<String, Option<&'static str>>,
}

fn sort(value: &Value<'_>) -> Option<&'static str> {
    match value {
        Value::Null => None,
        Value::Bool(_) => Some("true or false"),
        Value::I64(_) | Value::U64(_) | Value::F64(_) => Some("a number"),
        Value::Str(_) => Some("text"),
        Value::Array(_) => Some("a list"),
    }
}

impl Records {
    /// The outline of a spy whose keys gave `typing`, and these problems.
    pub fn outline(name: &str, (typing, mut problems): (Typing, Problems)) -> Result<Outline, Problems> {
        for name in RENAMED.iter().filter(|name| typing.roles.contains_key(**name) || typing.types.contains_key(**name))
        {
            let problem = Problem::new(format!("a program's field `{name}` gains a `_`"));
            problems.push(problem.help(format!("write `{name}_`")));
        }
        let schema = typing.known(name).map_err(|problem| problems.push(problem));
        schema.ok().filter(|_| problems.is_empty()).map(|schema| Outline::new(Shape::open(schema))).ok_or(problems)
    }

    pub fn new(
        name: &str,
        (typing, problems): (Typing, Problems),
        reserved: &'static [&'static str],
    ) -> Result<Records, SpyError> {
        match problems.first() {
            Some(problem) => Err(SpyError::Failed(problem.to_string())),
            None => Ok(Records { typing, table: Table::new(name), reserved, sorts: HashMap::new() }),
        }
    }

    /// Adds a record: Cairn's `own` fields, and then the program's. One of those with a name that is taken gains a `_`.
    pub fn push<'a>(
        &mut self,
        stamp: Stamp<'_>,
        own: Vec<(&'a str, Value<'a>)>,
        mut fields: Fields,
    ) -> Result<(), String> {
        for (name, _) in &mut fields {
            if RENAMED.iter().chain(self.reserved).any(|taken| taken.eq_ignore_ascii_case(name)) {
                name.push('_');
            }
        }
        let (mut seen, mut names) = (HashSet::new(), self.sorts.len());
        for (name, value) in &fields {
            if !seen.insert(name) {
                return Err(format!("the field `{}` appears twice", shown(name)));
            }
            match (self.sorts.get(name), sort(value)) {
                _ if self.typing.types.contains_key(name) => {}
                (Some(&Some(before)), Some(now)) if before != now => {
                    return Err(format!("`{}` is {now}, and was {before} before; `types` can settle it", shown(name)));
                }
                (None, _) if names >= MAX_NAMES => {
                    return Err(format!("`{}` would make more than {MAX_NAMES} different fields", shown(name)));
                }
                (known, _) => names += usize::from(known.is_none()),
            }
        }
        let theirs = fields.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let mut all: Vec<(&str, Value<'_>)> = own;
        all.extend(theirs);
        self.table.push(&self.typing, stamp, &mut all)?;
        drop(all);
        for (name, value) in fields.into_iter().filter(|(name, _)| !self.typing.types.contains_key(name)) {
            let known = self.sorts.entry(name).or_default();
            *known = known.or(sort(&value));
        }
        Ok(())
    }

    /// The records so far.
    pub fn take(&mut self) -> Vec<Batch> {
        self.table.take()
    }
}
