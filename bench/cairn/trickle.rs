//! A spy like `sequence` that has nothing more after each record, so that the node cannot gather its records into batches.

use cairn::kind::{About, Key, Problem, Problems, Shape};
use cairn::spy::{Outline, Pace, Sample, Spy, SpyError, SpyKind};
use cairn_proto::{BatchBuilder, Field, Schema, SchemaError, Type};
use serde::Deserialize;

pub struct Trickle {
    rows: BatchBuilder,
    count: u64,
    next: u64,
}

#[derive(Deserialize)]
pub struct Config {
    count: u64,
    fields: usize,
}

fn schema(name: &str, config: &Config) -> Result<Schema, SchemaError> {
    let gauges = (0..config.fields).map(|at| Field::gauge(format!("v{at}"), Type::F64));
    Schema::new(name, std::iter::once(Field::counter("seq")).chain(gauges))
}

impl SpyKind for Trickle {
    type Config = Config;
    const ABOUT: About = About {
        name: "trickle",
        text: "The records of `sequence`, one in each sample.",
        keys: &[Key::required("count", "The number of records."), Key::required("fields", "The number of floats.")],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        let mut outline = Outline::new(Shape::closed(schema(name, config).map_err(Problem::from)?));
        outline.pace = Pace::Quick;
        Ok(outline)
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        Ok(Box::new(Trickle { rows: BatchBuilder::new(schema(name, config)?), count: config.count, next: 0 }))
    }
}

impl Spy for Trickle {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        if out.batches.is_empty() {
            let fields = self.rows.schema().fields().len() as u64 - 1;
            let mut row = self.rows.row(out.stamp());
            row.push(self.next);
            (0..fields).for_each(|field| _ = row.push((self.next + field) as f64));
            out.emit(self.rows.finish());
            self.next += 1;
            out.ended = self.next >= self.count;
        }
        Ok(())
    }
}
