//! The screen for a pipe or a file: one line each second.

use std::io::{self, Write};
use std::time::Duration;

use cairn_core::sink::{Sink, SinkError};
use cairn_proto::{Batch, Record, Time};

use super::latest::{Latest, Stream, amount, load};

/// Sets of streams, a bit for each. The first sample has no rates.
const LEVELS: u8 = 1 << Stream::Mem as u8 | 1 << Stream::Load as u8;
const SHOWN: u8 = LEVELS | 1 << Stream::Cpu as u8 | 1 << Stream::Net as u8 | 1 << Stream::Disk as u8;

/// Prints a second's line once its streams have all come, or else when the next second begins.
pub struct Plain<W: Write> {
    out: W,
    latest: Latest,
    second: Option<Time>,
    /// The streams that have come in this second, and those to wait for.
    heard: u8,
    awaited: u8,
    printed: bool,
}

impl<W: Write> Plain<W> {
    pub fn new(out: W) -> Plain<W> {
        Plain { out, latest: Latest::default(), second: None, heard: 0, awaited: LEVELS, printed: true }
    }

    fn print(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.printed, true) {
            return Ok(());
        }
        writeln!(self.out, "{}", line(&self.latest))?;
        self.out.flush()
    }
}

impl<W: Write + Send> Sink for Plain<W> {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        let bit = Stream::named(batch.schema().name()).map_or(0, |stream| 1 << stream as u8) & SHOWN;
        let Some(time) = batch.earliest().filter(|_| bit != 0) else { return Ok(()) };
        let second = time.floor(Duration::from_secs(1));
        if self.second != Some(second) {
            self.print()?;
            if self.second.is_some() {
                // A stream that this host lacks, such as disks, holds up one line and no more.
                self.awaited = if self.heard & !LEVELS == 0 { SHOWN } else { self.heard };
            }
            (self.second, self.heard, self.printed) = (Some(second), 0, false);
        }
        self.heard |= bit;
        self.latest.add(batch);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), SinkError> {
        Ok(if self.heard & self.awaited == self.awaited { self.print() } else { Ok(()) }?)
    }
}

impl<W: Write> Drop for Plain<W> {
    fn drop(&mut self) {
        let _nobody_to_tell = self.print();
    }
}

fn line(latest: &Latest) -> String {
    let kind_is = |record: &Record<'_>, kind| record.get("kind").as_str() == Some(kind);
    // A container has no physical interface, and its traffic goes through a virtual one.
    let hardware = latest.all(Stream::Net).any(|record| kind_is(&record, "physical"));
    let sum = |stream, field| {
        let counts = |record: &Record<'_>| match stream {
            Stream::Net if hardware => kind_is(record, "physical"),
            Stream::Net => !kind_is(record, "loopback"),
            _ => kind_is(record, "disk"),
        };
        let rates = latest.all(stream).filter(counts).filter_map(|record| record.get(field).as_f64());
        amount(rates.reduce(|sum, rate| sum + rate), "bytes/s")
    };
    format!(
        "{}Z  cpu {:>6}  load {}  memory {} of {}  network in {:>11} out {:>11}  disk read {:>11} write {:>11}",
        latest.clock(),
        amount(latest.percent(Stream::Cpu, "busy"), "%"),
        load(latest, "load1"),
        amount(latest.number(Stream::Mem, "used"), "bytes"),
        amount(latest.number(Stream::Mem, "total"), "bytes"),
        sum(Stream::Net, "rx_bytes"),
        sum(Stream::Net, "tx_bytes"),
        sum(Stream::Disk, "read_bytes"),
        sum(Stream::Disk, "write_bytes"),
    )
}
