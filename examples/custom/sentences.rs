//! A sink that runs inside a daemon, and so gets each record once: it prints records as sentences.

use std::io::{BufWriter, Stdout, Write};

use cairn::kind::{About, Problems};
use cairn::record::Batch;
use cairn::sink::{Outline, Setup, Sink, SinkError, SinkKind, Site};

pub struct Sentences(BufWriter<Stdout>);

#[derive(serde::Deserialize)]
pub struct Config {}

impl SinkKind for Sentences {
    type Config = Config;
    const ABOUT: About = About { name: "sentences", text: "Prints each record as a sentence.", keys: &[] };

    fn check(_: &Config, _: &Setup) -> Result<Outline, Problems> {
        let mut outline = Outline::default();
        // A daemon then runs it only with --allow-stdio.
        outline.writes.push("-".into());
        Ok(outline)
    }

    fn build(_: &Config, _: &Site) -> Result<Box<dyn Sink>, SinkError> {
        Ok(Box::new(Sentences(BufWriter::new(std::io::stdout()))))
    }
}

impl Sink for Sentences {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        for record in batch.records() {
            let facts: Vec<_> = record.fields().map(|(field, value)| format!("{value} {}", field.name)).collect();
            writeln!(self.0, "{} has {}", record.host(), facts.join(" and "))?;
        }
        Ok(())
    }

    /// Senders keep their records until this has succeeded.
    fn flush(&mut self) -> Result<(), SinkError> {
        Ok(self.0.flush()?)
    }
}
