//! `cairn query`: SQL over history.

use std::io::{self, BufWriter, Read, Write};
use std::process::ExitCode;

use cairn_proto::text::{printable, quoted};
use cairn_proto::units::Span;
use cairn_runtime::client::history::Reply;
use serde_json::Value;

use super::Global;
use super::remote::{Remote, warn_of};
use crate::show::{columns, csv_line};

/// How many rows a table's columns are sized by. Later rows are printed as they come.
const MEASURED_ROWS: usize = 1000;
const MAX_WIDTH: usize = 60;

/// Query history with SQL. Each stream that a `store` keeps is a table, with `time`, `host` and its fields
///
/// For example: SELECT bucket(time, '1m') AS minute, host, max(load1) FROM load WHERE time > ago('1h') GROUP BY 1, 2
#[derive(clap::Args)]
#[group(id = "what", required = true, multiple = false, args = ["sql", "tables", "columns"])]
pub struct Args {
    /// One SELECT, or - to read it from standard input
    sql: Option<String>,
    /// List the tables
    #[arg(long)]
    tables: bool,
    /// List a table's columns, with their units
    #[arg(long, value_name = "TABLE")]
    columns: Option<String>,
    /// How to print the result [default: table, or json with --json]
    #[arg(long, conflicts_with = "csv")]
    format: Option<Format>,
    /// The same as --format csv
    #[arg(long)]
    csv: bool,
    /// Give up after this long
    #[arg(long, value_name = "TIME", default_value = "30s")]
    timeout: Span,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    /// One object a line
    Json,
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let history = self.remote.history(global)?;
        let mut sql = match (self.sql, self.columns) {
            (Some(sql), _) => sql,
            (_, Some(table)) => {
                let name = quoted('\'', &crate::series::find_table(&history, &table)?.name);
                format!("SELECT name, type, unit, role FROM cairn_columns WHERE table_name = {name}")
            }
            _ => "SELECT name, store, records, bytes, first, last FROM cairn_tables".into(),
        };
        if sql == "-" {
            sql.clear();
            io::stdin().read_to_string(&mut sql)?;
        }
        let format = self.format.or(self.csv.then_some(Format::Csv)).unwrap_or(if global.json {
            Format::Json
        } else {
            Format::Table
        });
        let mut printer = Printer {
            format,
            out: BufWriter::new(io::stdout().lock()),
            names: Vec::new(),
            held: Vec::new(),
            layout: None,
        };
        let mut written = Ok(());
        let result = history.query(sql.trim_start_matches('\u{feff}'), self.timeout.0, |reply| {
            written = printer.take(reply);
            written.is_ok()
        });
        written.and_then(|()| printer.finish())?;
        warn_of(&result?);
        Ok(ExitCode::SUCCESS)
    }
}

struct Printer<W> {
    format: Format,
    out: W,
    names: Vec<String>,
    /// A table's first rows, until its layout is known.
    held: Vec<Vec<Value>>,
    /// Each column's width, and whether it has numbers.
    layout: Option<Vec<(usize, bool)>>,
}

/// Text that is empty or says `NULL` shows in quotes, so that it cannot be taken for null.
fn for_people(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::String(text) if text.trim().is_empty() || text == "NULL" => format!("{text:?}"),
        Value::String(text) => printable(text).into(),
        other => printable(&other.to_string()).into(),
    }
}

impl<W: Write> Printer<W> {
    fn take(&mut self, reply: Reply) -> io::Result<()> {
        match (reply, self.format) {
            (Reply::Columns(columns), format) => {
                // Two columns of one name would be one key in JSON.
                for column in columns {
                    let numbered = (2..).map(|number| format!("{}_{number}", column.name));
                    let name =
                        std::iter::once(column.name.clone()).chain(numbered).find(|name| !self.names.contains(name));
                    self.names.extend(name);
                }
                let heading: Vec<Value> = self.names.iter().map(|name| name.as_str().into()).collect();
                if format == Format::Csv { self.out.write_all(&csv_line(&heading)) } else { Ok(()) }
            }
            (Reply::Row(row), Format::Csv) => self.out.write_all(&csv_line(&row)),
            (Reply::Row(row), Format::Json) => {
                writeln!(self.out, "{}", Value::from_iter(self.names.iter().cloned().zip(row)))
            }
            (Reply::Row(row), Format::Table) => {
                self.held.push(row);
                if self.layout.is_some() || self.held.len() == MEASURED_ROWS { self.print_held() } else { Ok(()) }
            }
        }
    }

    fn print_held(&mut self) -> io::Result<()> {
        let mut lines: Vec<Vec<String>> = self.held.iter().map(|row| row.iter().map(for_people).collect()).collect();
        let layout = self.layout.get_or_insert_with(|| {
            lines.insert(0, self.names.iter().map(|name| printable(name).into()).collect());
            let width = |at: usize| lines.iter().map(|line| columns(&line[at])).max().unwrap_or(0).min(MAX_WIDTH);
            (0..self.names.len()).map(|at| (width(at), self.held.iter().any(|row| row[at].is_number()))).collect()
        });
        self.held.clear();
        for cells in lines {
            let padded = cells.iter().zip(&*layout).map(|(cell, &(width, on_right))| {
                let padding = " ".repeat(width.saturating_sub(columns(cell)));
                if on_right { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(self.out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.format == Format::Table && !self.names.is_empty() {
            self.print_held()?;
        }
        self.out.flush()
    }
}
