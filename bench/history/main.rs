//! The benchmarks of history, which drive the store as a library.
//!
//! `history-bench lines DIR` prints every number in the stores of DIR in Prometheus's text format.
//! `history-bench queries DIR HOSTS ROUNDS` fills stores with synthetic records and times queries on them.

mod queries;

use std::error::Error;
use std::fmt::Write as _;
use std::io::Write;
use std::path::Path;

use cairn_proto::{Record, Role};
use cairn_store::{History, Selection};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["lines", dir] => lines(Path::new(dir)),
        ["queries", dir, hosts, rounds] => queries::run(Path::new(dir), hosts.parse()?, rounds.parse()?),
        _ => Err("usage: history-bench lines DIR | queries DIR HOSTS ROUNDS".into()),
    }
}

fn lines(dir: &Path) -> Result<()> {
    let (history, mut out, mut written) = (History::open(dir)?, std::io::BufWriter::new(std::io::stdout()), Ok(()));
    for table in history.tables() {
        history.scan(&Selection::new(&table.name), |batch| {
            written = batch.records().try_for_each(|record| print(&mut out, &table.name, record));
            written.is_ok()
        })?;
    }
    Ok(written.and_then(|()| out.flush())?)
}

fn print(out: &mut impl Write, table: &str, record: Record<'_>) -> std::io::Result<()> {
    let mut labels = format!("host=\"{}\"", record.host());
    for (field, value) in record.fields().filter(|(field, _)| field.role == Role::Key) {
        _ = write!(labels, ",{}=\"{}\"", field.name, value.to_string().trim_matches('"'));
    }
    let mut numbers = record.fields().filter(|(field, value)| field.role != Role::Key && value.as_f64().is_some());
    numbers.try_for_each(|(field, value)| {
        let name = field.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        writeln!(out, "{table}_{name}{{{labels}}} {value} {}", record.time().0 / 1_000_000)
    })
}
