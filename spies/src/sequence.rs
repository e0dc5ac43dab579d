//! The `sequence` spy: synthetic, numbered records for load tests and for proving that none is lost.

use std::sync::OnceLock;

use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
use cairn_proto::{Batch, Field, Heap, MAX_FIELDS, MAX_SLOTS, Parts, Schema, SchemaError, Type, column};
use serde::Deserialize;

use crate::{Outline, Pace, Sample, Spy, SpyError, SpyKind};

pub(crate) struct Sequence {
    schema: Schema,
    config: Config,
    next: u64,
}

#[derive(Clone, Deserialize)]
#[serde(default)]
pub(crate) struct Config {
    count: Option<u64>,
    fields: usize,
    rows: usize,
    values: Values,
    seed: u64,
    /// Made once, since thousands of simulated patrols may share this.
    #[serde(skip)]
    schema: OnceLock<Result<Schema, SchemaError>>,
}

impl Default for Config {
    fn default() -> Config {
        Config { count: None, fields: 0, rows: 1, values: Values::Ramp, seed: 0, schema: OnceLock::new() }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Values {
    Ramp,
    Random,
    Counters,
}

impl Config {
    fn schema(&self, name: &str) -> Result<Schema, SchemaError> {
        let field = |at| match self.values {
            Values::Counters => Field::counter(format!("v{at}")),
            _ => Field::gauge(format!("v{at}"), Type::F64),
        };
        let fields = std::iter::once(Field::counter("seq")).chain((0..self.fields).map(field));
        self.schema.get_or_init(|| Schema::new(name, fields)).clone()
    }
}

impl SpyKind for Sequence {
    type Config = Config;
    const ABOUT: About = About {
        name: "sequence",
        text: "Emits synthetic records, numbered from 0, for load tests and for checking that none is lost. \
               It measures nothing. With `every = \"0s\"` it runs as fast as the graph takes its records. \
               Switched off and on, it goes on counting.",
        keys: &[
            Key::optional("count", "no end", "The number of records after which it ends."),
            Key::optional("fields", "`0`", "The number of fields to add: `v0`, `v1` and so on. At most 8191."),
            Key::optional(
                "rows",
                "`1`",
                "The records in each sample, which share a time. `rows * (fields + 5)` is at most 1048576.",
            ),
            Key::optional(
                "values",
                "`\"ramp\"`",
                "With `\"ramp\"`, `vN` is the float `seq + N`. With `\"random\"` it lies evenly between 0 and 1, \
                 and does not compress. With `\"counters\"` it is a counter that starts below 2^32 and grows by \
                 1024 a record, give or take up to as much at random.",
            ),
            Key::optional("seed", "`0`", "Random values depend only on this, the host's name, `seq` and the field."),
        ],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        if config.fields >= MAX_FIELDS {
            return Err(Problem::new(format!("`fields` is at most {}", MAX_FIELDS - 1)).under("fields").into());
        }
        let most = MAX_SLOTS / column::field(1 + config.fields);
        if !(1..=most).contains(&config.rows) {
            let message = format!("`rows` must be from 1 to {most} when `fields` is {}", config.fields);
            return Err(Problem::new(message).under("rows").into());
        }
        let mut outline = Outline::new(Shape::closed(config.schema(name).map_err(Problem::from)?));
        outline.pace = Pace::Quick;
        outline.notes.push(("seq".into(), "The number of records before this one.".into()));
        Ok(outline)
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        let schema = config.schema(name).map_err(|error| SpyError::Failed(error.to_string()))?;
        Ok(Box::new(Sequence { schema, config: config.clone(), next: 0 }))
    }
}

/// The output function of SplitMix64. Having no state, it gives the same values however records are batched.
#[inline]
fn scramble(n: u64) -> u64 {
    let n = n.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let n = (n ^ n >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let n = (n ^ n >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    n ^ n >> 31
}

/// A random number for each field.
fn starts(seed: u64, host: &str, fields: usize) -> impl Iterator<Item = u64> {
    let seed = host.bytes().fold(scramble(seed), |seed, byte| scramble(seed ^ u64::from(byte)));
    (0..fields as u64).map(move |field| scramble(seed ^ field))
}

impl Spy for Sequence {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let Config { count, fields, rows, values, seed, .. } = self.config;
        let end = count.unwrap_or(u64::MAX);
        let numbers = self.next..self.next.saturating_add(rows as u64).min(end);
        let rows = (numbers.end - numbers.start) as usize;

        let (stamp, mut heap) = (out.stamp(), Heap::default());
        let mut slots = Vec::with_capacity(rows * column::field(1 + fields));
        let clock = stamp.clock.map_or(0, |clock| clock.0);
        let interval = stamp.interval.map_or(0, |interval| interval.as_nanos() as u64);
        for fixed in [stamp.time.0.cast_unsigned(), heap.push_str(stamp.host), clock, interval] {
            slots.extend(std::iter::repeat_n(fixed, rows));
        }
        slots.extend(numbers.clone());
        match values {
            Values::Ramp if rows == 1 => {
                let seq = numbers.start.cast_signed() as f64;
                slots.extend((0..fields as u32).map(|field| (seq + f64::from(field)).to_bits()));
            }
            Values::Ramp => {
                // Only the first column is converted from integers, which most CPUs do one at a time.
                let first: Vec<f64> = numbers.clone().map(|seq| seq.cast_signed() as f64).collect();
                (0..fields).for_each(|field| slots.extend(first.iter().map(|seq| (seq + field as f64).to_bits())));
            }
            Values::Random => {
                for start in starts(seed, stamp.host, fields) {
                    let fraction = |seq| (scramble(start.wrapping_add(seq)) >> 11) as f64 / (1_u64 << 53) as f64;
                    slots.extend(numbers.clone().map(|seq| fraction(seq).to_bits()));
                }
            }
            Values::Counters => {
                for start in starts(seed, stamp.host, fields) {
                    let counter = |seq: u64| (start >> 32) + (seq << 10) + (scramble(start.wrapping_add(seq)) >> 54);
                    slots.extend(numbers.clone().map(counter));
                }
            }
        }

        out.emit(Batch::from_parts(self.schema.clone(), Parts { rows, slots, nulls: Vec::new(), heap }));
        self.next = numbers.end;
        out.ended = self.next == end;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cairn_proto::{Stamp, Time};

    use super::*;

    /// Each sample, up to the one that ends the spy.
    fn run(keys: &str) -> Vec<Batch> {
        let mut spy = Sequence::build("s", &toml::from_str(keys).unwrap()).unwrap();
        let mut out = Sample::new(Stamp::event(Time(0), "cn1"));
        while !out.ended {
            spy.sample(&mut out).unwrap();
        }
        out.batches
    }

    #[test]
    fn it_ends_with_its_last_record() {
        let batches = run("count = 5\nrows = 2\nfields = 2");
        assert_eq!(batches.iter().map(Batch::len).collect::<Vec<_>>(), [2, 2, 1]);
        let last = r#"{"time":"1970-01-01T00:00:00Z","host":"cn1","seq":4,"v0":4.0,"v1":5.0}"#;
        assert_eq!(batches[2].record(0).to_string(), last);
        assert!(run("count = 0").is_empty());
    }

    #[test]
    fn random_values_follow_the_seed_and_not_the_batching() {
        let random = |keys| Batch::concat(&run(&format!("count = 1000\nfields = 1\nvalues = 'random'\n{keys}")));
        let batch = random("rows = 7");
        assert_eq!(batch, random("rows = 100"));
        assert_ne!(batch, random("seed = 1"));
        let mean = batch.records().filter_map(|record| record.get("v0").as_f64()).sum::<f64>() / 1000.0;
        assert!((0.45..0.55).contains(&mean), "{mean}");
    }

    #[test]
    fn counters_never_fall_and_differ_between_fields() {
        let batch = Batch::concat(&run("count = 1000\nfields = 2\nvalues = 'counters'"));
        let [a, b] = [1, 2].map(|field| batch.column(column::field(field)).slots);
        assert!(a.windows(2).all(|pair| (1..2048).contains(&(pair[1] - pair[0]))) && a != b);
    }

    #[test]
    fn a_sample_too_large_to_travel_is_refused() {
        for keys in ["rows = 0", "rows = 1000000", "fields = 1000000000000"] {
            assert!(Sequence::check("s", &toml::from_str(keys).unwrap()).is_err(), "{keys}");
        }
    }
}
