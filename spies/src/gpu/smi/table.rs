//! Reads the output of `nvidia-smi --format=csv`, which quotes nothing and so is not quite CSV.

use super::values::{Entry, FACTS, Form, Place, READINGS};
use crate::file::shown;
use crate::gpu::{PROCS, THROTTLES};
use crate::probe::{Found, Item};

/// The name goes last, since it may hold commas.
pub const PROCESS_COLUMNS: &str = "gpu_uuid,pid,used_gpu_memory,process_name";

/// What to ask for. Newer drivers still take the old names of the throttle reasons, and answer with new ones.
pub fn columns() -> Vec<String> {
    let named = READINGS.iter().chain(FACTS).flat_map(|place| place.2.split_ascii_whitespace());
    let reasons = THROTTLES.iter().map(|(_, reason)| Row::reason("throttle", reason));
    let all: indexmap::IndexSet<String> =
        ["uuid", "index"].into_iter().chain(named).map(String::from).chain(reasons).collect();
    all.into_iter().collect()
}

struct Row<'a> {
    names: &'a [&'a str],
    cells: Vec<&'a str>,
}

impl Entry for Row<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        self.cells.get(self.names.iter().position(|known| known.eq_ignore_ascii_case(name))?).copied()
    }

    fn names(place: &Place) -> &'static str {
        place.2
    }

    fn reason(word: &str, reason: &str) -> String {
        format!("clocks_{word}_reasons.{reason}")
    }
}

/// Reads a table of GPUs or one of processes, whichever its heading shows.
pub fn read(text: &str, found: &mut Found) -> Result<(), String> {
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    // `power.draw [W]`
    let names =
        |line| str::split(line, ',').map(|name| name.split('[').next().unwrap_or(name).trim()).collect::<Vec<_>>();
    let has = |names: &[&str], name: &str| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    let names = lines.by_ref().map(|(line, _)| names(line)).find(|names| has(names, "uuid") || has(names, "gpu_uuid"));
    let names =
        names.ok_or_else(|| format!("`{}` is neither XML nor a table with a heading `uuid`", shown(text.trim())))?;
    let name_is_last = names.last() == Some(&"process_name");
    for (line, number) in lines {
        let cells = line.splitn(if name_is_last { names.len() } else { usize::MAX }, ',');
        let row = Row { names: &names, cells: cells.collect() };
        if row.cells.len() != names.len() {
            found.reject(format_args!(
                "nvidia-smi's line {number} does not have {} values: `{}`",
                names.len(),
                shown(line)
            ));
        } else if has(&names, "pid") {
            let item = Item::of("uuid", row.value(Form::Text, "gpu_uuid"))
                .with("pid", row.value(Form::Whole, "pid"))
                .with("name", row.value(Form::Text, "process_name"))
                .with("memory_used", row.value(Form::Size, "used_gpu_memory"));
            found.add(PROCS, item);
        } else {
            row.report(row.value(Form::Whole, "index"), found);
        }
    }
    Ok(())
}
