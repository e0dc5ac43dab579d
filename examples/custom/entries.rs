//! A spy that counts the entries of a directory, such as a queue's.

use std::io::ErrorKind;
use std::path::PathBuf;

use cairn::kind::{About, Key, Problem, Problems, Shape};
use cairn::record::{BatchBuilder, Field, Schema, SchemaError, Type};
use cairn::spy::{Outline, Sample, Spy, SpyError, SpyKind};

pub struct Entries {
    path: PathBuf,
    rows: BatchBuilder,
}

#[derive(serde::Deserialize)]
pub struct Config {
    path: PathBuf,
}

fn schema(name: &str) -> Result<Schema, SchemaError> {
    Schema::new(name, [Field::gauge("entries", Type::U64)])
}

impl SpyKind for Entries {
    type Config = Config;
    const ABOUT: About = About {
        name: "entries",
        text: "Counts the entries of a directory.",
        keys: &[Key::required("path", "The directory.")],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        let mut outline = Outline::new(Shape::closed(schema(name).map_err(Problem::from)?));
        // A daemon then runs it only if its own --allow-read covers the path.
        outline.reads.push(config.path.clone());
        Ok(outline)
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        let schema = schema(name).map_err(|error| SpyError::Failed(error.to_string()))?;
        Ok(Box::new(Entries { path: config.path.clone(), rows: BatchBuilder::new(schema) }))
    }
}

impl Spy for Entries {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let entries = self.path.read_dir().map_err(|error| match error.kind() {
            ErrorKind::NotFound => SpyError::Unsupported(format!("there is no {}", self.path.display())),
            _ => SpyError::Failed(format!("cannot list {}: {error}", self.path.display())),
        })?;
        self.rows.row(out.stamp()).push(entries.count() as u64);
        out.emit(self.rows.finish());
        Ok(())
    }
}
