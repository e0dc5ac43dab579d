//! The latest value of each series, and the page that shows them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use cairn_core::sink::Notes;
use cairn_proto::{Record, Time};

use crate::sinks::metrics::{Kind, Layout, Metric, escape, label_value};

/// With `max_series`, this bounds the table's memory.
const LONGEST_LABELS: usize = 2048;
/// A sweep visits every series, so records start at most one in this time.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Table {
    families: BTreeMap<String, Family>,
    series: usize,
    most: usize,
    expire: Duration,
    swept: Instant,
}

/// The series of one metric, which the format wants together.
struct Family {
    kind: Kind,
    help: String,
    /// By host and keys, as labels.
    entries: BTreeMap<String, Entry>,
}

/// One field of one record: a series, or one for each item of an array.
struct Entry {
    time: Time,
    heard: Instant,
    lines: String,
    series: usize,
}

fn write_labels(out: &mut String, labels: &[(&str, Cow<'_, str>)]) {
    for (at, (name, value)) in labels.iter().enumerate() {
        _ = write!(out, "{}{name}=\"{}\"", if at == 0 { '{' } else { ',' }, escape(value));
    }
    out.extend(labels.first().map(|_| '}'));
}

impl Table {
    pub(super) fn new(most: usize, expire: Duration, now: Instant) -> Table {
        Table { families: BTreeMap::new(), series: 0, most, expire, swept: now }
    }

    pub(super) fn insert(&mut self, layout: &Layout, record: Record<'_>, now: Instant, notes: &mut Notes) {
        if now.duration_since(self.swept) >= SWEEP_EVERY.min(self.expire) {
            self.sweep(now);
        }
        let keys = layout.keys.iter().map(|(position, name)| (name.as_str(), label_value(record.at(*position))));
        let mut labels: Vec<_> = keys.chain([("host", record.host().into())]).filter(|it| !it.1.is_empty()).collect();
        labels.sort();
        let mut thing = String::new();
        write_labels(&mut thing, &labels);
        if thing.len() > LONGEST_LABELS {
            return notes.add(&format!("dropped records: their labels are longer than {LONGEST_LABELS} bytes"), 1);
        }
        let blank = || Entry { time: record.time(), heard: now, lines: String::new(), series: 0 };
        let mut entries: Vec<Entry> = record.schema().fields().iter().map(|_| blank()).collect();
        layout.samples(record, notes, |sample| {
            let entry = &mut entries[sample.metric.position];
            entry.lines.push_str(&sample.metric.name);
            write_labels(&mut entry.lines, sample.labels);
            _ = writeln!(entry.lines, " {}", sample.value);
            entry.series += 1;
        });
        for metric in &layout.metrics {
            self.put(metric, &thing, std::mem::replace(&mut entries[metric.position], blank()), notes);
        }
    }

    /// A null takes the series off the page, since its last value no longer holds.
    fn put(&mut self, metric: &Metric, thing: &str, entry: Entry, notes: &mut Notes) {
        let old = self.families.get(&metric.name).and_then(|family| family.entries.get(thing));
        if old.map_or(entry.series == 0, |old| old.time > entry.time) {
            return;
        }
        let series = self.series - old.map_or(0, |old| old.series) + entry.series;
        if series > self.most {
            let why = format!("dropped values: the page has no room; `max_series` is {}", self.most);
            return notes.add(&why, entry.series as u64);
        }
        self.series = series;
        let family = self.families.entry(metric.name.clone()).or_insert_with(|| {
            let help = metric.help.replace('\\', "\\\\").replace('\n', "\\n");
            Family { kind: metric.kind, help, entries: BTreeMap::new() }
        });
        if family.kind != metric.kind {
            family.kind = Kind::Untyped;
        }
        match family.entries.get_mut(thing) {
            _ if entry.series == 0 => _ = family.entries.remove(thing),
            Some(old) => *old = entry,
            None => _ = family.entries.insert(thing.into(), entry),
        }
    }

    fn sweep(&mut self, now: Instant) {
        self.swept = now;
        self.families.retain(|_, family| {
            family.entries.retain(|_, entry| {
                let fresh = now.duration_since(entry.heard) < self.expire;
                self.series -= if fresh { 0 } else { entry.series };
                fresh
            });
            !family.entries.is_empty()
        });
    }

    /// The text format, version 0.0.4. It has no timestamps, so Prometheus ends a series as soon as it is gone.
    pub(super) fn page(&mut self, now: Instant) -> String {
        self.sweep(now);
        let mut page = String::new();
        for (name, family) in &self.families {
            let kind = match family.kind {
                Kind::Counter => "counter",
                Kind::Gauge => "gauge",
                Kind::Untyped => "untyped",
            };
            _ = writeln!(page, "# HELP {name} {}\n# TYPE {name} {kind}", family.help);
            page.extend(family.entries.values().map(|entry| entry.lines.as_str()));
        }
        page
    }
}

#[cfg(test)]
mod tests {
    use cairn_proto::{BatchBuilder, Field, Schema, Stamp, Type};

    use super::*;
    use crate::sinks::metrics::Namer;

    /// Gives the table of two series that last a minute each record `(second, time, host, value)`.
    fn shown(records: &[(u64, i64, &str, Option<u64>)], at: u64) -> (Vec<String>, u64) {
        let (start, mut notes) = (Instant::now(), Notes::default());
        let mut table = Table::new(2, Duration::from_secs(60), start);
        let schema = Schema::new("s", [Field::gauge("v", Type::U64)]).unwrap();
        let layout = Namer::new(Some("")).layout(&schema);
        for &(second, time, host, value) in records {
            let mut builder = BatchBuilder::new(schema.clone());
            builder.row(Stamp::event(Time(time), host)).push(value);
            table.insert(&layout, builder.finish().record(0), start + Duration::from_secs(second), &mut notes);
        }
        let page = table.page(start + Duration::from_secs(at));
        (page.lines().skip(2).map(|line| line.replace('"', "")).collect(), notes.iter().map(|(_, count)| count).sum())
    }

    #[test]
    fn the_newest_record_wins_and_a_null_ends_its_series() {
        let records = [(0, 5, "a", Some(1)), (0, 4, "a", Some(2)), (0, 1, "b", Some(3)), (0, 2, "b", None)];
        // The record with no value is counted.
        assert_eq!(shown(&records, 0), (vec!["s_v{host=a} 1".into()], 1));
    }

    #[test]
    fn a_full_table_updates_its_series_and_takes_new_ones_when_old_ones_expire() {
        let records = [(0, 0, "a", Some(1)), (0, 0, "b", Some(2)), (30, 1, "c", Some(3)), (30, 1, "b", Some(4))];
        assert_eq!(shown(&records, 59), (vec!["s_v{host=a} 1".into(), "s_v{host=b} 4".into()], 1));
        let records = [&records[..], &[(61, 2, "c", Some(5))]].concat();
        assert_eq!(shown(&records, 61), (vec!["s_v{host=b} 4".into(), "s_v{host=c} 5".into()], 1));
        assert_eq!(shown(&records, 121), (vec![], 1));
    }
}
