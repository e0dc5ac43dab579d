//! The `store` sink.

use cairn_core::sink::{Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Batch;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::units::{Size, Span};
use serde::Deserialize;

use crate::{Retention, Writer};

/// Where a daemon's stores are, in its own directory.
pub const DIRECTORY: &str = "history";
const LEAST_SIZE: Size = Size(1 << 20);

/// The `store` kind.
pub struct Store(Writer);

#[derive(Deserialize)]
pub struct Config {
    retain: Option<Span>,
    max_size: Option<Size>,
}

impl SinkKind for Store {
    type Config = Config;
    const ABOUT: About = About {
        name: "store",
        text: "Keeps history, for `cairn query`, `export`, `plot` and `replay`. Each stream that reaches it is a table. \
               Put it on the ranger, where it holds each record exactly once through any crash.",
        keys: &[
            Key::optional("retain", "no limit", "How long to keep records, by their `time`."),
            Key::optional("max_size", "no limit", "The most disk space for its records. The oldest go first."),
        ],
    };

    fn check(config: &Config, _: &Setup) -> Result<Outline, Problems> {
        let mut problems = Problems::new();
        if config.retain.is_some_and(|retain| retain.0.is_zero()) {
            problems.push(
                Problem::new("with a `retain` of zero it would keep nothing")
                    .help("for no limit, leave it out")
                    .under("retain"),
            );
        }
        if config.max_size.is_some_and(|size| size.0 < LEAST_SIZE.0) {
            problems.push(
                Problem::new(format!("`max_size` is at least {LEAST_SIZE}"))
                    .help("write it like \"20GiB\"")
                    .under("max_size"),
            );
        }
        let mut outline = Outline::default();
        outline.transactional = true;
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let homeless = "this process has no directory of its own to keep history in; give it its own --dir";
        let directory = site.state.as_ref().ok_or(homeless)?.join(DIRECTORY);
        let made = std::fs::create_dir_all(&directory);
        made.map_err(|error| format!("cannot make {}: {error}", directory.display()))?;
        // Not every file system can do this.
        _ = site.state.as_ref().map(|state| std::fs::File::open(state).and_then(|state| state.sync_all()));
        let retention = Retention { age: config.retain.map(|age| age.0), bytes: config.max_size.map(|size| size.0) };
        Ok(Box::new(Store(Writer::open(&directory.join(format!("{}.db", site.name)), retention)?)))
    }
}

/// Closing a large store must be quick. At a deploy all its senders wait, and a daemon that stops allows it a second.
impl Drop for Store {
    fn drop(&mut self) {
        self.0.hurry();
    }
}

impl Sink for Store {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        self.0.write(batch.clone());
        Ok(())
    }

    fn commit(&mut self, checkpoint: &[u8]) -> Result<(), SinkError> {
        Ok(self.0.commit(checkpoint, crate::wall_clock())?)
    }

    fn recover(&mut self) -> Result<Option<Vec<u8>>, SinkError> {
        Ok(self.0.checkpoint()?)
    }
}
