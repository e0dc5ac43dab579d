//! `cairn export`: writes history to files that other programs read.

mod columns;
mod parquet;
mod sqlite;
pub(super) mod target;
mod text;

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, bail, ensure};
use cairn_proto::text::printable;
use cairn_proto::{Record, Value};
use cairn_runtime::client::history::{History, Selection, Table, stores_in};
use indicatif::ProgressBar;

use self::target::{Directory, Target};
use super::diagnostics::count;
use super::range::Range;
use super::remote::{Remote, show, warn_of};
use super::{Global, progress};

/// Write history to CSV, JSON Lines, Parquet or a plain SQLite file
///
/// Several tables go into one SQLite file, or into a directory with a file for each.
#[derive(clap::Args)]
pub struct Args {
    /// The tables, as `cairn query --tables` lists them [default: all]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// A file, a directory, or - for standard output
    #[arg(long, short, value_name = "PATH")]
    out: PathBuf,
    /// What to write [default: what the extension of --out says; csv for standard output, or jsonl with --json]
    #[arg(long)]
    format: Option<Format>,
    /// Only these fields, with commas between them. `time`, `host` and the keys are always there
    #[arg(long, value_name = "NAMES")]
    fields: Vec<String>,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    range: Range,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    Jsonl,
    Parquet,
    Sqlite,
}

impl Format {
    /// The first of each is the one that is written.
    const EXTENSIONS: [(&str, Format); 7] = [
        ("csv", Format::Csv),
        ("jsonl", Format::Jsonl),
        ("ndjson", Format::Jsonl),
        ("parquet", Format::Parquet),
        ("sqlite", Format::Sqlite),
        ("sqlite3", Format::Sqlite),
        ("db", Format::Sqlite),
    ];

    fn of(path: &Path) -> Option<Format> {
        let extension = path.extension()?;
        Format::EXTENSIONS.iter().find(|known| extension.eq_ignore_ascii_case(known.0)).map(|known| known.1)
    }

    fn extension(self) -> &'static str {
        Format::EXTENSIONS.iter().find(|known| known.1 == self).map_or("", |known| known.0)
    }
}

/// One table's share of an export. `table` has only the columns to write.
struct Part {
    table: Table,
    selection: Selection,
}

/// Reads history, and keeps the user informed.
struct Reader {
    history: History,
    bar: ProgressBar,
    interrupted: Arc<AtomicBool>,
    warnings: BTreeSet<String>,
}

impl Reader {
    /// Gives `each` every record with a value for each of the part's columns, and counts them.
    fn rows(
        &mut self,
        Part { table, selection }: &Part,
        mut each: impl FnMut(Record<'_>, &[Value<'_>]) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let (mut records, mut written, mut schema, mut places) = (0, Ok(()), None, Vec::new());
        let warnings = self.history.scan(selection, |batch| {
            if schema.replace(batch.schema().id()) != Some(batch.schema().id()) {
                places = table.columns.iter().map(|column| batch.schema().position(&column.field)).collect();
                if selection.fields.is_none() && places.iter().flatten().count() < batch.schema().fields().len() {
                    self.warnings
                        .insert(format!("`{}` gained a field during the export, which is left out", table.name));
                }
            }
            let mut values = Vec::with_capacity(places.len());
            written = batch.records().try_for_each(|record| {
                values.clear();
                values.extend(places.iter().map(|place| place.map_or(Value::Null, |at| record.at(at))));
                each(record, &values)
            });
            records += batch.len() as u64;
            self.bar.inc(batch.len() as u64);
            written.is_ok() && !self.interrupted.load(Ordering::Relaxed)
        });
        written?;
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        self.warnings.extend(warnings?);
        Ok(records)
    }
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let (format, history) = (self.format(global)?, self.remote.history(global)?);
        let parts = self.parts(&history, global)?;
        let (paths, directory) = self.paths(format, &parts)?;
        let interrupted = if self.to_stdout() { Arc::default() } else { super::tap::interruption(target::abandon)? };
        // Declared before the targets, so that after a failure it is removed after them.
        let directory = directory.map(Directory::make).transpose()?;
        let stores = stores_in(&global.dir()?).ok();
        let begin = |path: &PathBuf| Target::begin(path, self.force, stores.as_deref());
        let mut targets = paths.iter().map(begin).collect::<anyhow::Result<Vec<_>>>()?;

        let total = parts.iter().map(|part| history.estimate(&part.selection)).sum::<Result<u64, _>>()?;
        let on_screen = self.to_stdout() && std::io::stdout().is_terminal();
        ensure!(!on_screen || format != Format::Parquet, "Parquet is not for a terminal; send it to a pipe or a file");
        let bar = if on_screen { ProgressBar::hidden() } else { progress::bar(total, "records") };
        let mut reader = Reader { history, bar, interrupted, warnings: BTreeSet::new() };
        let counts = write(format, &parts, &mut targets, &mut reader);
        reader.bar.finish_and_clear();
        let status = if reader.warnings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        warn_of(&Vec::from_iter(reader.warnings));
        let counts = counts?;
        targets.iter().try_for_each(Target::sync)?;
        targets.into_iter().try_for_each(Target::publish)?;
        directory.into_iter().for_each(Directory::keep);

        if counts.iter().all(|&records| records == 0) && !parts.is_empty() {
            eprintln!("warning: no record was selected; {}", super::range::why_none(&parts[0].selection));
        }
        if paths.iter().any(|path| target::is_stream(path)) {
            return Ok(status);
        }
        let written = || parts.iter().zip(&counts).zip(paths.iter().cycle().map(|path| path.to_string_lossy()));
        let entries: Vec<_> = written()
            .map(|((part, records), path)| serde_json::json!({ "table": part.table.name, "records": records, "path": path }))
            .collect();
        show(global, &serde_json::json!({ "tables": entries }), |out| {
            written().try_for_each(|((part, &records), path)| {
                let records = count(records as usize, "record", "records");
                writeln!(out, "wrote {records} of {} to {}", part.table.name, printable(&path))
            })
        })?;
        Ok(status)
    }

    fn to_stdout(&self) -> bool {
        self.out == Path::new("-")
    }

    fn format(&self, global: &Global) -> anyhow::Result<Format> {
        let plain = self.to_stdout().then_some(if global.json { Format::Jsonl } else { Format::Csv });
        self.format.or(Format::of(&self.out)).or(plain).with_context(|| {
            format!(
                "the name {} does not say what to write; pass --format csv, jsonl, parquet or sqlite",
                shown(&self.out)
            )
        })
    }

    fn parts(&self, history: &History, global: &Global) -> anyhow::Result<Vec<Part>> {
        let mut tables = if self.tables.is_empty() { history.tables()? } else { Vec::new() };
        for name in &self.tables {
            let table = crate::series::find_table(history, name)?;
            if tables.iter().all(|known| known.name != table.name) {
                tables.push(table);
            }
        }
        ensure!(!tables.is_empty(), "there is nothing to export, since no `store` has any records yet");
        if !self.fields.is_empty() {
            tables = columns::narrow(tables, &self.fields, !self.tables.is_empty())?;
        }
        let range = self.range.selection("", &self.remote, global)?;
        let part = |table: Table| {
            let fields = (!self.fields.is_empty()).then(|| table.columns.iter().map(|it| it.field.clone()).collect());
            Part { selection: Selection { table: table.name.clone(), fields, ..range.clone() }, table }
        };
        Ok(tables.into_iter().map(part).collect())
    }

    /// The files to write, and their directory if each table has its own.
    fn paths(&self, format: Format, parts: &[Part]) -> anyhow::Result<(Vec<PathBuf>, Option<&Path>)> {
        let (out, bare) = (&self.out, Format::of(&self.out).is_none());
        let is_directory = !self.to_stdout() && (out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/"));
        if format == Format::Sqlite {
            ensure!(!is_directory, "{} is a directory, and all tables go into one SQLite file; name it", shown(out));
            ensure!(!target::is_stream(out), "SQLite cannot be written to a pipe or a device; name a file");
        } else if is_directory || (bare && !target::is_stream(out) && (parts.len() > 1 || self.tables.is_empty())) {
            let file = |part: &Part| out.join(format!("{}.{}", part.table.name, format.extension()));
            return Ok((parts.iter().map(file).collect(), Some(out)));
        } else if parts.len() > 1 {
            let names: Vec<_> = parts.iter().map(|part| part.table.name.as_str()).collect();
            let how =
                format!("name one, or write a file for each with --out DIRECTORY --format {}", format.extension());
            bail!("only SQLite holds several tables, and there are {}: {}; {how}", names.len(), names.join(", "));
        }
        Ok((vec![out.clone()], None))
    }
}

/// Gives the number of records of each part.
fn write(format: Format, parts: &[Part], targets: &mut [Target], reader: &mut Reader) -> anyhow::Result<Vec<u64>> {
    let failed = |target: &Target| format!("cannot export to {}", shown(target.path()));
    if let (Format::Sqlite, [target]) = (format, &*targets) {
        return sqlite::write(parts, target.draft(), reader).with_context(|| failed(target));
    }
    let one = |(part, target): (&Part, &mut Target)| {
        let written = target.open().map_err(Into::into).and_then(|out| match format {
            Format::Parquet => parquet::write(part, out, reader),
            Format::Csv => text::csv(part, out, reader),
            _ => text::jsonl(part, out, reader),
        });
        written.with_context(|| failed(target))
    };
    parts.iter().zip(targets).map(one).collect()
}

pub(super) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into()
}
