//! A report, for people.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use cairn_proto::Time;
use cairn_proto::text::printable;
use cairn_spies::io::format::{CALLS, Counters, Transfers};

use super::report::Report;
use super::summary::Layers;
use super::{count, size, time};
use crate::table;

const WIDTH: usize = 100;
const BINS: [&str; 10] = [
    "up to 100 B",
    "up to 1 KiB",
    "up to 10 KiB",
    "up to 100 KiB",
    "up to 1 MiB",
    "up to 4 MiB",
    "up to 10 MiB",
    "up to 100 MiB",
    "up to 1 GiB",
    "more",
];

/// Breaks at spaces, and indents.
fn paragraph(out: &mut impl Write, first: &str, text: &str) -> io::Result<()> {
    let (mut line, indent) = (first.to_owned(), first.len());
    for word in printable(text).split(' ') {
        if line.len() > indent && line.chars().count() + word.chars().count() >= WIDTH {
            writeln!(out, "{}", std::mem::replace(&mut line, " ".repeat(indent)).trim_end())?;
        }
        line.extend([word, " "]);
    }
    writeln!(out, "{}", line.trim_end())
}

fn cells(of: &Counters) -> [String; 7] {
    let (read, write) = (of.read, of.write);
    let (reads, writes) = (read.calls.to_string(), write.calls.to_string());
    let moving = time(read.nanos.saturating_add(write.nanos));
    [reads, size(read.bytes), writes, size(write.bytes), moving, time(of.sync_nanos), time(of.meta_nanos)]
}

fn row(first: String, counters: &Counters, [extra, last]: [String; 2]) -> [String; 10] {
    let [a, b, c, d, e, f, g] = cells(counters);
    [first, a, b, c, d, e, f, g, extra, last]
}

fn heading(first: &'static str, [extra, last]: [&'static str; 2]) -> [&'static str; 10] {
    [first, "reads", "read", "writes", "written", "I/O time", "sync", "metadata", extra, last]
}

fn sequential(Counters { read, write, .. }: &Counters) -> String {
    let (followers, sequential) =
        (read.followers.saturating_add(write.followers), read.sequential.saturating_add(write.sequential));
    let share = Transfers { followers, sequential, ..Transfers::default() }.sequential_share();
    share.map_or("-".into(), |share| format!("{:.0}%", (100.0 * share).floor()))
}

fn rest(out: &mut impl Write, all: usize, top: usize) -> io::Result<()> {
    if all > top { writeln!(out, "and {} more; --top or --json shows them", all - top) } else { Ok(()) }
}

impl Report<'_> {
    /// Each table has at most `top` files, ranks or calls.
    pub fn write_text(&self, out: &mut impl Write, top: usize) -> io::Result<()> {
        self.overview(out)?;
        if self.set.processes.is_empty() {
            return Ok(());
        }
        writeln!(out, "\n{}", if self.findings.is_empty() { "No findings." } else { "Findings" })?;
        for (number, finding) in (1..).zip(&self.findings) {
            paragraph(out, &format!("{number:3}. "), &finding.summary)?;
            paragraph(out, "     ", finding.advice)?;
        }
        self.files(out, top, "Files", |layers| layers.posix)?;
        self.files(out, top, "MPI-IO, which makes some of the calls above", |layers| layers.mpi_io)?;
        self.lanes(out, top)?;
        let Counters { read, write, .. } = self.summary.total.posix;
        let bins = (0..BINS.len()).filter(|&bin| read.sizes[bin] > 0 || write.sizes[bin] > 0);
        let bin = |bin: usize| [BINS[bin].into(), read.sizes[bin].to_string(), write.sizes[bin].to_string()];
        table::print(out, "\nSizes\n", ["size", "reads", "writes"], bins.map(bin))?;
        let mut calls = Vec::from_iter(&self.summary.calls);
        calls.sort_by_key(|(_, totals)| Reverse(totals.nanos));
        let rows = calls.iter().take(top).map(|&(&number, totals)| {
            let bytes = if totals.bytes > 0 { size(totals.bytes) } else { String::new() };
            [CALLS[number].name.into(), totals.calls.to_string(), time(totals.nanos), bytes]
        });
        table::print(out, "\nCalls\n", ["call", "count", "time", "bytes"], rows)?;
        rest(out, calls.len(), top)
    }

    fn overview(&self, out: &mut impl Write) -> io::Result<()> {
        let (set, total) = (self.set, self.summary.total.posix);
        writeln!(out, "Trace {}", printable(&set.dir.to_string_lossy()))?;
        let mut line = |label: &str, text: String| paragraph(out, &format!("  {label:<11} "), &text);
        if let Some(origin) = set.origin {
            let ranks = set.lanes.iter().filter(|lane| lane.rank.is_some()).count();
            let counts =
                [(ranks, "rank"), (set.lanes.len() - ranks, if ranks > 0 { "other process" } else { "process" })];
            let who: Vec<_> =
                counts.into_iter().filter(|it| it.0 > 0).map(|(number, noun)| count(number, noun)).collect();
            let hosts = count(BTreeSet::from_iter(set.headers().map(|header| &header.host)).len(), "host");
            let started = Time(origin as i64).floor(Duration::from_secs(1));
            line("Run", format!("{} from {started}, {} on {hosts}", time(set.nanos()), who.join(" and ")))?;
            for (label, Transfers { bytes, calls, nanos, .. }) in [("Read", total.read), ("Written", total.write)] {
                line(label, format!("{} in {}, {}", size(bytes), count(calls, "call"), time(nanos)))?;
            }
            line("Sync", format!("{}, {}", count(total.syncs, "call"), time(total.sync_nanos)))?;
            let (calls, failed) = (count(total.meta_calls(), "call"), total.failures);
            line("Metadata", format!("{calls} with {failed} that failed, {}", time(total.meta_nanos)))?;
        }
        self.gaps.iter().try_for_each(|gap| line("INCOMPLETE", gap.clone()))?;
        self.notes.iter().try_for_each(|note| line("Note", note.clone()))
    }

    fn files(&self, out: &mut impl Write, top: usize, title: &str, layer: fn(&Layers) -> Counters) -> io::Result<()> {
        let mut files: Vec<_> = self.summary.files.iter().filter(|(_, file)| !layer(&file.layers).is_empty()).collect();
        files.sort_by_key(|(_, file)| {
            (file.is_device, Reverse((layer(&file.layers).bytes(), layer(&file.layers).nanos())))
        });
        let mut rows = Vec::new();
        for (path, file) in files.iter().take(top) {
            let uses =
                file.by_lane.iter().map(|(&lane, used)| (lane, layer(&used.layers))).filter(|it| !it.1.is_empty());
            let (mut uses, all) = (Vec::from_iter(uses), layer(&file.layers));
            rows.push(row(uses.len().to_string(), &all, [sequential(&all), path.clone()]));
            uses.sort_by_key(|(_, used)| Reverse(used.bytes()));
            for (lane, used) in uses.iter().take(if self.by_process { top } else { 0 }) {
                rows.push(row(String::new(), used, [sequential(used), format!("  {}", self.set.lanes[*lane].name)]));
            }
        }
        table::print(out, &format!("\n{title}\n"), heading("processes", ["in order", "path"]), rows)?;
        rest(out, files.len(), top)
    }

    fn lanes(&self, out: &mut impl Write, top: usize) -> io::Result<()> {
        let (set, sums) = (self.set, &self.summary.lanes);
        let mut lanes = Vec::from_iter(0..set.lanes.len());
        lanes.sort_by_key(|&lane| Reverse(sums[lane].layers.posix.nanos()));
        lanes.truncate(top);
        lanes.sort_unstable();
        let rows = lanes.into_iter().map(|lane| {
            let (mpi, host) =
                (sums[lane].mpi_nanos.map_or("-".into(), time), set.leader(lane).trace.header.host.clone());
            let Layers { posix, mpi_io } = sums[lane].layers;
            let mpi_io = if mpi_io.is_empty() { "-".into() } else { time(mpi_io.nanos()) };
            let [name, a, b, c, d, e, f, g, mpi, mpi_io] = row(set.lanes[lane].name.clone(), &posix, [mpi, mpi_io]);
            [name, a, b, c, d, e, f, g, mpi, mpi_io, host]
        });
        let title = if set.launches.is_empty() { "\nProcesses\n" } else { "\nRanks\n" };
        let names = heading("", ["MPI", "MPI-IO"]);
        table::print(out, title, std::array::from_fn(|at| names.get(at).copied().unwrap_or("host")), rows)?;
        rest(out, set.lanes.len(), top)
    }
}
