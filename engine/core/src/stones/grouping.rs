//! The `by` key of `window`, `alert` and `join`: which records belong together.

use cairn_proto::kind::{Problem, Problems};
use cairn_proto::{Batch, Schema, Value, column};

use super::Setup;
use super::state::{self, Cell};

/// A checked `by`.
#[derive(Clone, Debug)]
pub(super) struct Grouping {
    /// Whether each host is apart.
    pub host: bool,
    /// The fields, or `None` for the keys of each schema.
    pub fields: Option<Vec<String>>,
}

/// A grouping bound to one schema.
pub(super) struct Keyer {
    /// The names of the fields, where they depend on the schema.
    prefix: Vec<u8>,
    /// The host's if it counts, and then the fields'.
    columns: Vec<Option<usize>>,
    /// A warning for each field that the schema lacks.
    pub flaws: Vec<String>,
}

/// What a group's key stands for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Label {
    pub host: Option<Cell<'static>>,
    pub names: Vec<String>,
    pub cells: Vec<Cell<'static>>,
}

impl Grouping {
    /// No list means the host and the key fields.
    pub fn new(by: Option<&[String]>) -> Grouping {
        Grouping {
            host: by.is_none_or(|names| names.iter().any(|name| name == "host")),
            fields: by.map(|names| names.iter().filter(|name| *name != "host").cloned().collect()),
        }
    }

    /// What is wrong with a `by` list.
    pub fn check(by: Option<&[String]>, setup: &Setup) -> Problems {
        let known = || setup.shapes().flat_map(|shape| shape.schema.fields()).map(|field| field.name.as_str());
        let (by, open) = (by.unwrap_or_default(), setup.shapes().any(|shape| shape.open));
        let problem = |(at, name): (usize, &String)| {
            let problem = match name.as_str() {
                _ if by[..at].contains(name) => Problem::new(format!("`{name}` is listed twice")),
                "time" => Problem::new("records cannot be grouped by `time`").help("take it out of the list"),
                name if name == "host" || open || known().any(|known| known == name) => return None,
                name => Problem::unknown("field", name, known().chain(["host"])),
            };
            Some(problem.under(at).under("by"))
        };
        by.iter().enumerate().filter_map(problem).collect()
    }

    /// The names of the fields that group the records of `schema`.
    pub fn names(&self, schema: &Schema) -> Vec<String> {
        self.fields.clone().unwrap_or_else(|| schema.keys().map(|at| schema.fields()[at].name.clone()).collect())
    }

    pub fn bind(&self, schema: &Schema) -> Keyer {
        let names = self.names(schema);
        let mut keyer = Keyer { prefix: Vec::new(), columns: Vec::new(), flaws: Vec::new() };
        if self.fields.is_none() {
            state::put(&mut keyer.prefix, &names);
        }
        keyer.columns.extend(self.host.then_some(Some(column::HOST)));
        for name in names {
            let position = schema.position(&name);
            if position.is_none() {
                keyer.flaws.push(format!("`{}` has no field `{name}`, so it is null", schema.name()));
            }
            keyer.columns.push(position.map(column::field));
        }
        keyer
    }

    /// Reads a key that a [`Keyer`] of this grouping wrote.
    pub fn label(&self, key: &[u8]) -> Option<Label> {
        let (names, mut rest) = match &self.fields {
            Some(names) => (names.clone(), key),
            None => postcard::take_from_bytes(key).ok()?,
        };
        let mut next = || {
            let cell;
            (cell, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(cell)
        };
        let host = if self.host { Some(next()?) } else { None };
        Some(Label { host, cells: names.iter().map(|_| next()).collect::<Option<_>>()?, names })
    }
}

impl Keyer {
    /// Makes `key` the key of a row's group.
    pub fn write(&self, key: &mut Vec<u8>, batch: &Batch, row: usize) {
        key.clone_from(&self.prefix);
        for column in &self.columns {
            state::put_key(key, column.map_or(Value::Null, |column| batch.value(column, row)));
        }
    }

    /// A quick test that two rows are in one group. It may miss equal strings.
    pub fn same(&self, batch: &Batch, row: usize, other: usize) -> bool {
        self.columns.iter().flatten().map(|&at| batch.column(at)).all(|column| column.get(row) == column.get(other))
    }
}
