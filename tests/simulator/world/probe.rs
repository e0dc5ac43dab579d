//! The `probe` spy. The world makes its records, and so knows each one that was ever produced.

use std::time::Duration;

use cairn_core::node::{Epoch, Read};
use cairn_proto::kind::{About, Problem, Problems, Shape};
use cairn_proto::{BatchBuilder, Field, Mono, Schema, Stamp, Time, Type};
use cairn_spies::{Outline, Sample, Spy, SpyError, SpyKind};

use super::World;

/// The records in a sample. They differ in `key`, and `value` and `total` are multiplied by `key + 1`.
pub const KEYS: u64 = 2;
/// Readings that are closer in time than this have different bits.
pub const LONGEST_WINDOW: Duration = Duration::from_secs(4);
/// Each of the fields `low` and `high` holds this many bits.
const BITS: u32 = 60;

pub(super) struct Probe;

#[derive(serde::Deserialize)]
pub(super) struct NoKeys {}

impl SpyKind for Probe {
    type Config = NoKeys;
    const ABOUT: About = About { name: "probe", text: "Simulated readings.", keys: &[] };

    fn check(name: &str, _: &NoKeys) -> Result<Outline, Problems> {
        let gauges = ["id", "value", "low", "high"].map(|name| Field::gauge(name, Type::U64));
        let fields = [Field::key("key", Type::U64), Field::counter("total")].into_iter().chain(gauges);
        let mut outline = Outline::new(Shape::closed(Schema::new(name, fields).map_err(Problem::from)?));
        outline.info = Some(Shape::closed(Schema::new(format!("{name}.info"), []).map_err(Problem::from)?));
        Ok(outline)
    }

    fn build(_: &str, _: &NoKeys) -> Result<Box<dyn Spy>, SpyError> {
        Err(SpyError::Unsupported("only the simulator reads a probe".into()))
    }
}

/// One sample of a probe.
#[derive(Clone, Debug)]
pub struct Reading {
    pub host: usize,
    pub run: u32,
    pub spy: String,
    /// The plan that the host ran.
    pub epoch: Epoch,
    /// The true time, and what the host's clocks said.
    pub at: Duration,
    pub time: Time,
    pub clock: Mono,
    pub interval: Duration,
    pub value: u64,
    /// The sum of `value` so far. Like a kernel's counter, it outlives the process.
    pub total: u64,
    /// The reading before it, of the same host and spy.
    pub previous: Option<usize>,
    /// One bit, so that a window's sums of `low` and `high` tell which readings are in it. Zero if none was free.
    pub bit: u128,
}

impl Reading {
    /// The bits that `low` and `high` stand for.
    pub fn bits(low: u64, high: u64) -> u128 {
        u128::from(low) | u128::from(high) << BITS
    }
}

impl World {
    pub(super) fn probe(&mut self, host: usize, read: &Read, epoch: Epoch, stamp: Stamp<'_>) -> Sample {
        let (spy, time) = (&read.def().name, read.time);
        let near = |other: &&Reading| time.since(other.time).max(other.time.since(time)) < LONGEST_WINDOW;
        let taken = self.readings.iter().rev().take(2000).filter(near).fold(0, |taken, other| taken | other.bit);
        let previous = self.readings.iter().rposition(|other| other.host == host && other.spy == *spy);
        let value = self.hosts[host].level.unwrap_or_else(|| self.rng.u64(1..1000));
        let reading = Reading {
            host,
            run: self.hosts[host].runs,
            spy: spy.clone(),
            epoch,
            at: self.now,
            time,
            clock: self.clock(host).mono,
            interval: read.interval.unwrap_or_default(),
            value,
            total: previous.map_or(0, |at| self.readings[at].total) + value,
            previous,
            bit: if taken.trailing_ones() < 2 * BITS { 1 << taken.trailing_ones() } else { 0 },
        };
        let (id, low, high) = (self.readings.len() as u64, reading.bit % (1 << BITS), reading.bit >> BITS);
        let mut rows = BatchBuilder::new(read.def().blueprint.outline.shape.schema.clone());
        for key in 0..KEYS {
            let mut row = rows.row(stamp);
            row.push(key).push(reading.total * (key + 1)).push(id).push(value * (key + 1));
            row.push(low as u64).push(high as u64);
        }
        self.note(host, || format!("reading {id} of `{spy}` for {time}"));
        self.readings.push(reading);
        let mut sample = Sample::new(stamp);
        sample.emit(rows.finish());
        if previous.is_none() {
            let mut info = BatchBuilder::new(read.def().blueprint.outline.info.as_ref().unwrap().schema.clone());
            info.row(stamp);
            sample.info.push(info.finish());
        }
        sample
    }
}
