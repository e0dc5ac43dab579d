//! A sink that counts and checksums the records of a `sequence` spy, and prints the line that `bench/lib/records.sh` reads.

use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cairn::kind::{About, Key};
use cairn::sink::{Sink, SinkError, SinkKind, Site};
use cairn_proto::{Batch, column};
use serde::Deserialize;

#[derive(Default)]
pub struct Counting {
    count: u64,
    records: u64,
    /// Records whose `seq` is not their place in the stream.
    misplaced: u64,
    /// As in `evpath/records.h`.
    checksum: u64,
    /// When the first record was made, since 1970.
    began: Option<Duration>,
    /// If they are wanted: the nanoseconds that each record took to come.
    latencies: Option<Vec<u64>>,
}

#[derive(Deserialize)]
pub struct Config {
    count: u64,
    #[serde(default)]
    latency: bool,
}

impl SinkKind for Counting {
    type Config = Config;
    const ABOUT: About = About {
        name: "counting",
        text: "Prints the records, those out of place, their checksum, and the seconds since the first was made.",
        keys: &[
            Key::required("count", "The number of records to print after. It prints again if more arrive."),
            Key::optional(
                "latency",
                "`false`",
                "Print the median and 99th percentile of latency in place of the seconds.",
            ),
        ],
    };

    fn build(config: &Config, _: &Site) -> Result<Box<dyn Sink>, SinkError> {
        Ok(Box::new(Counting { count: config.count, latencies: config.latency.then(Vec::new), ..Counting::default() }))
    }
}

impl Sink for Counting {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        let Some(&time) = batch.column(column::TIME).slots.first() else { return Ok(()) };
        let began = *self.began.get_or_insert(Duration::from_nanos(time));
        if let Some(latencies) = &mut self.latencies {
            let now = cairn_runtime::clock::now().mono.0;
            latencies.extend(batch.column(column::CLOCK).slots.iter().map(|made| now - made));
        }
        let numbers = batch.column(column::field(0)).slots;
        self.misplaced += numbers.iter().zip(self.records..).filter(|&(&seq, place)| seq != place).count() as u64;
        for (at, weight) in (column::field(0)..batch.columns()).zip((1..).step_by(2)) {
            let sum = batch.column(at).slots.iter().fold(0, |sum: u64, &slot| sum.wrapping_add(slot));
            self.checksum = self.checksum.wrapping_add(sum.wrapping_mul(weight));
        }
        self.records += batch.len() as u64;
        if self.records >= self.count {
            let timed = match &mut self.latencies {
                Some(all) => {
                    all.sort_unstable();
                    format!("{} {}", all[all.len() / 2], all[all.len() * 99 / 100])
                }
                None => format!("{:.6}", SystemTime::now().duration_since(UNIX_EPOCH + began)?.as_secs_f64()),
            };
            writeln!(std::io::stdout(), "{} {} {:016x} {timed}", self.records, self.misplaced, self.checksum)?;
        }
        Ok(())
    }
}
