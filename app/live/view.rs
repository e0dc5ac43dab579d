//! Lays the newest samples out for a terminal of any size. It only computes.

use cairn_proto::Record;
use cairn_proto::text::printable;

use super::canvas::{Ink, Line, Look};
use super::latest::{Latest, Stream, amount, load, percent};
use crate::show::columns;

/// Beyond this, a name and its numbers would be too far apart to read across.
const WIDEST: usize = 110;
/// The columns of the labels down the left.
const LABEL: usize = 8;
/// The columns of each number in a table, with the gap before it.
const CELL: usize = 13;
/// The most rows of the tables of interfaces, disks and processes.
const MOST_ROWS: [usize; 3] = [6, 6, 10];

/// At most `look.height` lines, none wider than `look.width`.
pub fn draw(latest: &Latest, look: Look) -> Vec<String> {
    let look = Look { width: look.width.min(WIDEST), ..look };
    let mut lines = vec![heading(latest, look), Line::new(look), cpu(latest, look)];
    let levels = levels(latest, look);
    let tables = [interfaces(latest), disks(latest), processes(latest)];

    // The cores may take what a blank line, a heading and a row or two of each table leave.
    let least: usize = tables.iter().map(|table| table.height(2)).sum();
    let spare = look.height.saturating_sub(lines.len() + levels.len() + least);
    lines.extend(cores(latest, look, spare.clamp(1, (look.height / 4).max(1))));
    lines.extend(levels);

    let mut shown = [0; 3];
    let mut room = look.height.saturating_sub(lines.len());
    for wanted in 1..=MOST_ROWS[2] {
        for ((table, shown), most) in tables.iter().zip(&mut shown).zip(MOST_ROWS) {
            let more = table.height(wanted) - table.height(*shown);
            if wanted <= most && more <= room {
                (room, *shown) = (room - more, wanted);
            }
        }
    }
    lines.extend(tables.iter().zip(shown).flat_map(|(table, shown)| table.draw(look, shown)));
    lines.into_iter().take(look.height).map(Line::finish).collect()
}

fn heading(latest: &Latest, look: Look) -> Line {
    let Some(host) = &latest.host else { return Line::new(look).put(Ink::Title, "cairn") };
    let clock = format!("  {} UTC", latest.clock());
    let line = Line::new(look).name(Ink::Title, "cairn", LABEL);
    let width = columns(&printable(host)).min(line.room().saturating_sub(clock.len()));
    let line = line.name(Ink::Strong, host, width);

    let hardware = latest.all(Stream::Hardware).next();
    let cpus = hardware.and_then(|record| record.get("cpus").as_u64());
    let mut about = cpus.map_or_else(String::new, |cpus| format!("  {cpus} CPU{}", if cpus == 1 { "" } else { "s" }));
    about.extend(hardware.and_then(|record| Some(format!("  {}", record.get("model").as_str()?))));
    let width = line.room().saturating_sub(clock.len());
    line.name(Ink::Faint, if width < 12 { "" } else { &about }, width).put(Ink::Faint, &clock)
}

fn meter(look: Look, label: &str, percent: Option<f64>) -> Line {
    let line = Line::new(look).name(Ink::Title, label, LABEL).bar(percent, look.width.saturating_sub(54).clamp(8, 50));
    line.put(Ink::Strong, &format!(" {:>6}", amount(percent, "%")))
}

fn cpu(latest: &Latest, look: Look) -> Line {
    let share = |parts: &[&str]| parts.iter().filter_map(|part| latest.percent(Stream::Cpu, part)).sum::<f64>();
    let busy = latest.percent(Stream::Cpu, "busy");
    let mut line = meter(look, "CPU", busy);
    if busy.is_none() {
        return line.put(Ink::Faint, "  measuring");
    }
    let (user, system) = (share(&["user", "nice"]), share(&["system", "irq", "softirq"]));
    let rare = ["iowait", "steal"].map(|part| (part, share(&[part]))).into_iter().filter(|&(_, share)| share >= 0.5);
    for (name, share) in [("user", user), ("system", system)].into_iter().chain(rare) {
        line = line.put(Ink::Plain, &format!("  {name} {share:.0}%"));
    }
    line
}

/// A bar for each CPU if `rows` lines hold them. If not, a column for each, or for each run of neighbours.
fn cores(latest: &Latest, look: Look, rows: usize) -> Vec<Line> {
    /// The columns of a bar's number, its percentage and the gaps, and the least for the bar itself.
    const TRIM: usize = 11;
    const SHORTEST: usize = 5;
    let core = |record: Record<'_>| (record.get("cpu").as_u64().unwrap_or(0), percent(record, "busy"));
    let cores: Vec<_> = latest.all(Stream::Cores).map(core).collect();
    let width = look.width.saturating_sub(LABEL).max(1);
    let most_across = width / (TRIM + SHORTEST);
    if cores.len() < 2 {
        return Vec::new();
    }
    if cores.len() <= rows * most_across {
        let across = cores.len().div_ceil(rows).max(cores.len().min(most_across).min(4));
        let bar = |line: Line, &(cpu, percent): &(u64, Option<f64>)| {
            let text = percent.map_or_else(|| "-".into(), |percent| format!("{percent:.0}%"));
            let line = line.put(Ink::Faint, &format!("{cpu:<3} ")).bar(percent, width / across - TRIM);
            line.put(Ink::Plain, &format!(" {text:>4}")).put(Ink::Plain, "  ")
        };
        let row = |row: &[_]| row.iter().fold(Line::new(look).name(Ink::Plain, "", LABEL), bar);
        return cores.chunks(across).map(row).collect();
    }
    // A power of two across keeps sockets and hardware threads in line.
    let across = 1 << width.ilog2();
    let run = cores.len().div_ceil(across * rows);
    let mean = |run: &[(u64, Option<f64>)]| {
        let known = run.iter().filter_map(|core| core.1);
        Some(known.clone().reduce(|sum, percent| sum + percent)? / known.count() as f64)
    };
    let row = |row: &[(u64, Option<f64>)]| {
        let line = Line::new(look).put(Ink::Faint, &format!("{:>1$} ", row[0].0, LABEL - 1));
        row.chunks(run).map(mean).fold(line, Line::spark)
    };
    cores.chunks(across * run).map(row).collect()
}

/// Memory, swap and load.
fn levels(latest: &Latest, look: Look) -> Vec<Line> {
    let number = |field| latest.number(Stream::Mem, field);
    let fill = |label, used, total| {
        let (used, total) = (number(used), number(total).filter(|&total| total > 0.0));
        let line = meter(look, label, used.zip(total).map(|(used, total)| 100.0 * used / total));
        line.put(Ink::Plain, &format!("  {} of {}", amount(used, "bytes"), amount(total, "bytes")))
    };
    let cache = format!("  cache {}", amount(number("cached"), "bytes"));
    let mut lines = vec![fill("Memory", "used", "total").put(Ink::Faint, &cache)];
    if number("swap_total").is_some_and(|total| total > 0.0) {
        lines.push(fill("Swap", "swap_used", "swap_total"));
    }
    let mut line = Line::new(look).name(Ink::Title, "Load", LABEL);
    for (field, over) in [("load1", " 1 min  "), ("load5", " 5 min  "), ("load15", " 15 min  ")] {
        line = line.put(Ink::Strong, &load(latest, field)).put(Ink::Faint, over);
    }
    let [running, threads] = ["running", "threads"].map(|field| amount(latest.number(Stream::Load, field), ""));
    lines.push(line.put(Ink::Plain, &format!("{running} of {threads} threads running")));
    lines
}

/// Names with numbers, the most notable first. Columns that do not fit are left off the right.
struct Table {
    title: &'static str,
    headings: [&'static str; 4],
    rows: Vec<(String, [String; 4])>,
    /// Whether the rows are all there are, so that it means something to count those left out.
    complete: bool,
}

impl Table {
    /// The lines that it takes with up to `rows` rows.
    fn height(&self, rows: usize) -> usize {
        match rows.min(self.rows.len()) {
            0 => 0,
            rows => 2 + rows,
        }
    }

    fn draw(&self, look: Look, rows: usize) -> Vec<Line> {
        let width = look.width.saturating_sub(4 * CELL).clamp(12, 26);
        let line = |inks: [Ink; 2], name: &str, cells: [&str; 4]| {
            let line = Line::new(look).name(inks[0], name, width);
            cells.iter().fold(line, |line, cell| line.put(inks[1], &format!("{cell:>CELL$}")))
        };
        if self.height(rows) == 0 {
            return Vec::new();
        }
        let counted = format!("{} ({rows} of {})", self.title, self.rows.len());
        let cut = self.complete && rows < self.rows.len() && counted.len() <= width;
        let title = if cut { &counted } else { self.title };
        let body = self.rows.iter().take(rows);
        let body = body.map(|(name, cells)| line([Ink::Plain; 2], name, cells.each_ref().map(String::as_str)));
        [Line::new(look), line([Ink::Title, Ink::Faint], title, self.headings)].into_iter().chain(body).collect()
    }
}

fn sum(record: Record<'_>, fields: &[&str]) -> Option<f64> {
    fields.iter().map(|field| record.get(field).as_f64()).sum()
}

fn text(record: Record<'_>, field: &str) -> String {
    record.get(field).as_str().unwrap_or("-").into()
}

/// The records with the most of `fields` first, and among equals the hardware.
fn busiest<'a>(records: impl Iterator<Item = Record<'a>>, fields: &[&str]) -> impl Iterator<Item = Record<'a>> {
    let mut records: Vec<_> = records.collect();
    records.sort_by_cached_key(|&record| {
        let hardware = matches!(record.get("kind").as_str(), Some("physical" | "disk"));
        std::cmp::Reverse((sum(record, fields).unwrap_or(0.0) as u64, hardware))
    });
    records.into_iter()
}

fn interfaces(latest: &Latest) -> Table {
    let row = |record| {
        let cells = [
            amount(sum(record, &["rx_bytes"]), "bytes/s"),
            amount(sum(record, &["tx_bytes"]), "bytes/s"),
            amount(sum(record, &["rx_packets", "tx_packets"]), "/s"),
            amount(sum(record, &["rx_errors", "tx_errors", "rx_dropped", "tx_dropped"]), "/s"),
        ];
        (text(record, "interface"), cells)
    };
    let rows = busiest(latest.all(Stream::Net), &["rx_bytes", "tx_bytes"]).map(row).collect();
    Table { title: "Network", headings: ["in", "out", "packets", "lost"], rows, complete: true }
}

fn disks(latest: &Latest) -> Table {
    let row = |record| {
        let cells = [
            amount(sum(record, &["read_bytes"]), "bytes/s"),
            amount(sum(record, &["write_bytes"]), "bytes/s"),
            amount(sum(record, &["reads", "writes"]), "/s"),
            amount(sum(record, &["busy_time"]).map(|ms_each_second| (ms_each_second / 10.0).min(100.0)), "%"),
        ];
        (text(record, "device"), cells)
    };
    let whole = latest.all(Stream::Disk).filter(|record| record.get("kind").as_str() != Some("partition"));
    let rows = busiest(whole, &["read_bytes", "write_bytes"]).map(row).collect();
    Table { title: "Disk", headings: ["read", "write", "requests", "busy"], rows, complete: true }
}

/// The spy gives them busiest first.
fn processes(latest: &Latest) -> Table {
    let row = |record| {
        let cells = [
            amount(sum(record, &["cpu_percent"]), "%"),
            amount(sum(record, &["resident"]), "bytes"),
            amount(sum(record, &["threads"]), ""),
            amount(sum(record, &["pid"]), ""),
        ];
        (text(record, "name"), cells)
    };
    let rows = latest.all(Stream::Procs).map(row).collect();
    Table { title: "Process", headings: ["CPU", "memory", "threads", "pid"], rows, complete: false }
}
