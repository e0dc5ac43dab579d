//! The stores in one directory, as they were when it was opened.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cairn_core::graph::HostSet;
use cairn_proto::kind::Problem;
use cairn_proto::{Batch, Schema, Time};
use rusqlite::Connection;

use crate::catalog::{self, Entry, Table};
use crate::ordered::Ordered;
use crate::scan::{Filter, Scan};
use crate::{Error, Result, format};

/// The most warnings that are kept word for word.
const MAX_WARNINGS: usize = 100;

/// Some of a table's records.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The table's name, or the stream's.
    pub table: String,
    /// Without these, every host.
    pub hosts: Option<HostSet>,
    /// The first time.
    pub from: Time,
    /// The time after the last.
    pub to: Time,
    /// Without these, every field. The key fields are always there.
    pub fields: Option<Vec<String>>,
}

impl Selection {
    /// All of a table.
    pub fn new(table: impl Into<String>) -> Selection {
        Selection { table: table.into(), hosts: None, from: Time::MIN, to: Time::MAX, fields: None }
    }

    fn filter(&self) -> Filter {
        Filter {
            listed: self.hosts.iter().cloned().collect(),
            from: self.from,
            to: Time(self.to.0.saturating_sub(1)),
            ..Filter::default()
        }
    }
}

#[derive(Default)]
struct Notes {
    warnings: BTreeSet<String>,
    unsaid: u64,
    blocks_read: u64,
}

pub(crate) struct Shared {
    stores: Vec<Mutex<Connection>>,
    pub entries: Vec<Entry>,
    notes: Mutex<Notes>,
}

impl Shared {
    pub fn db(&self, entry: &Entry) -> MutexGuard<'_, Connection> {
        self.stores[entry.store].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn warn(&self, warning: String) {
        let notes = &mut *self.notes();
        if notes.warnings.len() < MAX_WARNINGS {
            notes.warnings.insert(warning);
        } else if !notes.warnings.contains(&warning) {
            notes.unsaid += 1;
        }
    }

    pub fn count_block(&self) {
        self.notes().blocks_read += 1;
    }

    /// The table of this name, in SQL or in the graph.
    pub fn find(&self, name: &str) -> Result<usize> {
        let all = || self.entries.iter().enumerate();
        let mut found: Vec<_> =
            all().filter(|(_, entry)| entry.names.iter().any(|known| known.eq_ignore_ascii_case(name))).collect();
        if found.is_empty() {
            found = all().filter(|(_, entry)| entry.table.stream == name).collect();
        }
        match &found[..] {
            [(at, _)] => Ok(*at),
            [] if self.entries.is_empty() => {
                Err(Error(format!("there is no table `{name}`, since no `store` has any records yet")))
            }
            [] => Err(Error(
                Problem::unknown("table", name, self.entries.iter().map(|entry| entry.table.name.as_str())).to_string(),
            )),
            _ => {
                let names: Vec<_> = found.iter().map(|(_, entry)| entry.names[1].as_str()).collect();
                Err(Error(format!("several stores have `{name}`; say which: {}", names.join(", "))))
            }
        }
    }
}

/// Reads the stores of one daemon, while it runs or after. What is committed later does not show.
#[derive(Clone)]
pub struct History(pub(crate) Arc<Shared>);

/// The stores in `directory`, by name.
pub(crate) fn files(directory: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|error| Error(format!("cannot list {}: {error}", directory.display())))?,
    };
    let store = |path: PathBuf| Some((path.file_name()?.to_str()?.strip_suffix(".db")?.to_owned(), path));
    let mut files: Vec<_> = entries.flatten().filter_map(|entry| store(entry.path())).collect();
    files.sort();
    Ok(files)
}

impl History {
    /// Opens every store in `directory`. One that cannot be read is a warning, unless none can.
    ///
    /// # Errors
    /// If the directory cannot be listed, or none of its stores can be read.
    pub fn open(directory: &Path) -> Result<History> {
        let (mut shared, mut failure) =
            (Shared { stores: Vec::new(), entries: Vec::new(), notes: Mutex::default() }, None);
        for (name, path) in files(directory)? {
            let opened =
                format::open_to_read(&path).and_then(|db| db.map(|db| Ok((format::schemas(&db)?, db))).transpose());
            match opened.map_err(|why| format!("cannot read the store {}: {why}", path.display())) {
                Ok(None) => {}
                Ok(Some((schemas, db))) => {
                    if schemas.iter().any(|(_, schema)| schema.is_none()) {
                        shared.warn(format!("a schema in the store `{name}` is damaged, so its records are left out"));
                    }
                    let whole = schemas.into_iter().filter_map(|(id, schema)| Some((id, schema?))).collect();
                    shared.entries.extend(catalog::entries(shared.stores.len(), &name, whole));
                    shared.stores.push(Mutex::new(db));
                }
                Err(why) => shared.warn(failure.insert(why).clone()),
            }
        }
        if let Some(why) = failure.filter(|_| shared.stores.is_empty()) {
            return Err(Error(why));
        }
        for at in (0..shared.entries.len())
            .filter(|&at| shared.find(&shared.entries[at].names[0]).is_err())
            .collect::<Vec<_>>()
        {
            shared.entries[at].table.name = shared.entries[at].names[1].clone();
        }
        shared.entries.sort_by(|a, b| a.table.name.cmp(&b.table.name));
        Ok(History(Arc::new(shared)))
    }

    /// The tables, by name.
    pub fn tables(&self) -> Vec<Table> {
        self.0.entries.iter().map(|entry| entry.table.clone()).collect()
    }

    /// The number of records in the blocks that a scan reads, which is at least as many as it gives.
    ///
    /// # Errors
    /// If there is no such table, or the file cannot be read.
    pub fn estimate(&self, selection: &Selection) -> Result<u64> {
        Scan::new(&self.0, self.0.find(&selection.table)?, selection.filter())?.estimate()
    }

    /// Gives the selected records to `each` until that says no more. Each host's come in order of time, apart from any
    /// that arrived late. Of a window that was revised, only the last revision is given.
    ///
    /// # Errors
    /// If there is no such table or field, or the file cannot be read. A damaged block is only a warning.
    pub fn scan(&self, selection: &Selection, mut each: impl FnMut(Batch) -> bool) -> Result<()> {
        let at = self.0.find(&selection.table)?;
        let columns = &self.0.entries[at].table.columns;
        if let Some(unknown) =
            selection.fields.iter().flatten().find(|name| columns.iter().all(|column| column.field != **name))
        {
            return Err(Error(
                Problem::unknown("field", unknown, columns.iter().map(|column| column.field.as_str())).to_string(),
            ));
        }
        let (mut scan, mut shapes) =
            (Ordered::new(Scan::new(&self.0, at, selection.filter())?), foldhash::HashMap::default());
        while let Some(piece) = scan.next()? {
            let whole = &piece.block.schema;
            let (schema, fields) =
                shapes.entry(whole.id()).or_insert_with(|| narrow(whole, selection.fields.as_deref()));
            match piece.block.batch(&piece.rows, schema, fields.iter().copied()) {
                Some(batch) => match each(batch) {
                    true => {}
                    false => break,
                },
                None => self.0.warn(format!("a block of `{}` cannot be decoded, and is left out", selection.table)),
            }
        }
        Ok(())
    }

    /// What has been left out so far because it is damaged, and what a query may have meant otherwise.
    pub fn warnings(&self) -> Vec<String> {
        let notes = self.0.notes();
        notes
            .warnings
            .iter()
            .cloned()
            .chain((notes.unsaid > 0).then(|| format!("and {} more like those", notes.unsaid)))
            .collect()
    }

    /// How many blocks have been read so far.
    pub fn blocks_read(&self) -> u64 {
        self.0.notes().blocks_read
    }
}

/// The schema with only its keys and the `wanted` fields, and where those were.
fn narrow(whole: &Schema, wanted: Option<&[String]>) -> (Schema, Vec<usize>) {
    let is_kept = |&at: &usize| {
        wanted.is_none_or(|names| names.contains(&whole.fields()[at].name)) || whole.keys().any(|key| key == at)
    };
    let kept: Vec<usize> = (0..whole.fields().len()).filter(is_kept).collect();
    match Schema::new(whole.name(), kept.iter().map(|&at| whole.fields()[at].clone())) {
        Ok(schema) => (schema, kept),
        Err(_) => (whole.clone(), (0..whole.fields().len()).collect()),
    }
}
