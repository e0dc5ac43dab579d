//! The newest sample of each stream that the screen shows.

use std::time::Duration;

use cairn_proto::{Batch, Record, Time};

use crate::quantity::quantity;

/// A sample that is this many intervals behind the newest of any stream is no longer shown.
const STALE: u32 = 3;
/// The most batches that one sample may come in.
const MAX_PIECES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Hardware,
    Cpu,
    Cores,
    Mem,
    Load,
    Net,
    Disk,
    Procs,
}

impl Stream {
    /// In the order of the variants.
    pub const NAMES: [&str; 8] =
        ["cpu.info", "cpu_rates", "core_rates", "mem", "load", "net_rates", "disk_rates", "procs"];

    pub fn named(name: &str) -> Option<Stream> {
        use Stream::*;
        let at = Stream::NAMES.iter().position(|known| *known == name)?;
        Some([Hardware, Cpu, Cores, Mem, Load, Net, Disk, Procs][at])
    }
}

#[derive(Debug, Default)]
pub struct Latest {
    /// The first host that was heard from. No other is shown.
    pub host: Option<String>,
    /// The time of the sample that came last.
    pub time: Time,
    samples: [Vec<Batch>; Stream::NAMES.len()],
}

impl Latest {
    pub fn add(&mut self, batch: &Batch) {
        let Some(stream) = Stream::named(batch.schema().name()).filter(|_| !batch.is_empty()) else { return };
        let host = self.host.get_or_insert_with(|| batch.record(0).host().into());
        let Some(time) = batch.records().rfind(|record| record.host() == host).map(|record| record.time()) else {
            return;
        };
        let rows = batch.records().zip(0..).filter(|(record, _)| record.host() == host && record.time() == time);
        let pieces = &mut self.samples[stream as usize];
        if pieces.len() == MAX_PIECES || pieces.first().is_some_and(|piece| piece.record(0).time() != time) {
            pieces.clear();
        }
        pieces.push(batch.take(&rows.map(|(_, row)| row).collect::<Vec<_>>()));
        // Processes take a while to read, and must not turn the clock back.
        if stream != Stream::Procs || time > self.time {
            self.time = time;
        }
    }

    /// The records of the stream's last sample, unless it has gone quiet.
    pub fn all(&self, stream: Stream) -> impl Iterator<Item = Record<'_>> {
        let fresh = move |record: &Record<'_>| {
            let interval = record.stamp().interval.unwrap_or_default().max(Duration::from_secs(1));
            stream == Stream::Hardware || self.time.since(record.time()) < interval.saturating_mul(STALE)
        };
        self.samples[stream as usize].iter().flat_map(Batch::records).filter(fresh)
    }

    pub fn number(&self, stream: Stream, field: &str) -> Option<f64> {
        self.all(stream).next()?.get(field).as_f64()
    }

    /// `part` as a percentage of the field `total`.
    pub fn percent(&self, stream: Stream, part: &str) -> Option<f64> {
        percent(self.all(stream).next()?, part)
    }

    /// The time of day, as `12:00:00`.
    pub fn clock(&self) -> String {
        self.time.to_string().chars().skip_while(|&c| c != 'T').skip(1).take(8).collect()
    }
}

/// `part` as a percentage of the field `total`.
pub fn percent(record: Record<'_>, part: &str) -> Option<f64> {
    let total = record.get("total").as_f64().filter(|&total| total > 0.0)?;
    Some(100.0 * record.get(part).as_f64()? / total)
}

/// A quantity, or a dash if it is missing.
pub fn amount(number: Option<f64>, unit: &str) -> String {
    let whole = |number: f64| if unit.starts_with("bytes") || unit == "/s" { number.round() } else { number };
    number.map_or_else(|| "-".into(), |number| quantity(whole(number), unit))
}

/// A load average, or a dash if it is missing.
pub fn load(latest: &Latest, field: &str) -> String {
    latest.number(Stream::Load, field).map_or_else(|| "-".into(), |load| format!("{load:.2}"))
}
