//! Reads Lustre's `stats` and `job_stats` files.

use std::collections::HashSet;

use crate::probe::Item;
use crate::procfs::{self, Flaw, Line};

/// Counts an operation into its fields. The bytes of a read or write are the sum on the line whose unit is bytes, since
/// from Lustre 2.14 on the lines `read` and `write` give microseconds.
fn count(item: &mut Item, name: &[u8], unit: &[u8], samples: u64, sum: Option<u64>) {
    match (name, unit) {
        (b"read_bytes", _) | (b"read", b"bytes") => item.set("reads", samples).set("read_bytes", sum),
        (b"write_bytes", _) | (b"write", b"bytes") => item.set("writes", samples).set("write_bytes", sum),
        // These come in lots, and so have a sum.
        (b"cache_hit", _) => item.set("cache_hits", sum),
        (b"cache_miss", _) => item.set("cache_misses", sum),
        (b"req_waittime", _) => item.set("requests", samples).set("request_time", sum),
        (b"fsync", _) => item.set("sync", samples),
        (b"punch", _) => item.set("truncate", samples),
        _ => match super::OPERATIONS.iter().find(|spec| spec.name.as_bytes() == name) {
            Some(spec) => item.set(spec.name, samples),
            None => item,
        },
    };
}

/// Reads a line like `read_bytes 3 samples [bytes] 100 500 900 350000`: the least, the most, the sum, the sum of squares.
pub fn line(mut line: Line<'_>, item: &mut Item) -> Result<(), Flaw> {
    let name = line.word();
    if matches!(name, b"snapshot_time" | b"start_time" | b"elapsed_time") {
        return Ok(());
    }
    let (samples, word, unit) = (line.number("the count")?, line.word(), line.word());
    let unit = unit.strip_prefix(b"[").and_then(|unit| unit.strip_suffix(b"]")).filter(|_| word == b"samples");
    let unit = unit.ok_or_else(|| line.wrong("what follows the count", word, "`samples` and a unit"))?;
    line.skip(2);
    let sum = if name.ends_with(b"_bytes") { Some(line.number("the sum")?) } else { procfs::number(line.word()) };
    count(item, name, unit, samples, sum);
    Ok(())
}

/// The jobs of one `job_stats`, which is like YAML but need not be valid as that: users choose job names.
#[derive(Default)]
pub struct Jobs {
    pub all: Vec<Item>,
    ids: HashSet<Vec<u8>>,
    /// Whether the lines belong to the last of `all`.
    open: bool,
}

impl Jobs {
    /// The most jobs of one target.
    const MOST: usize = 65_536;

    pub fn line(&mut self, mut line: Line<'_>, key: &Item) -> Result<(), Flaw> {
        let name = line.label()?;
        if name == b"- job_id" {
            let id = line.rest.strip_prefix(b"\"").and_then(|id| id.strip_suffix(b"\"")).unwrap_or(line.rest);
            let is_full = self.all.len() >= Jobs::MOST;
            // The kernel can repeat a job when the list changes between two pages of one read.
            self.open = !is_full && self.ids.insert(id.into());
            self.all.extend(self.open.then(|| key.clone().with("job", procfs::to_text(id).into_owned())));
            return if is_full { Err(line.flaw(format!("there are more than {} jobs", Jobs::MOST))) } else { Ok(()) };
        }
        // `{ samples: 1, unit: bytes, min: 4096, max: 4096, sum: 4096 }`
        let (Some(values), Some(job)) = (line.rest.strip_prefix(b"{"), self.all.last_mut().filter(|_| self.open))
        else {
            return Ok(());
        };
        let value = |label: &str| {
            let mut pairs = values.split(|byte| b",}".contains(byte));
            pairs.find_map(|pair| pair.trim_ascii().strip_prefix(label.as_bytes())).map(<[u8]>::trim_ascii)
        };
        let samples = value("samples:").and_then(procfs::number).filter(|_| values.ends_with(b"}"));
        let samples = samples.ok_or_else(|| line.wrong("the value", line.rest, "`{ samples: N, ... }`"))?;
        let sum = value("sum:").and_then(procfs::number);
        if name.starts_with(b"cache_") || name.starts_with(b"req_") {
            return Ok(());
        }
        count(job, name, value("unit:").unwrap_or_default(), samples, sum);
        Ok(())
    }
}
