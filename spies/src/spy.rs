//! What a spy is: the traits that a kind implements, and what one sample holds.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::kind::{About, Problems, Shape, keys_of, read_config};
use cairn_proto::{Batch, Now, Stamp};
use serde::de::DeserializeOwned;

use crate::plugin::{Letter, Place, Verdict};

/// A running source of records. It is built when it is switched on, and dropped when it is switched off.
pub trait Spy: Send {
    /// Reads once. After an error it is asked again at the next tick, and what it had put in `out` is kept.
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError>;

    /// Takes what an application has sent, if its pace is [`Pace::Pushed`].
    #[doc(hidden)]
    fn accept(&mut self, _letter: Letter, _out: &mut Sample) -> Verdict {
        Verdict::Refused { why: "this spy takes no records".into() }
    }
}

/// A kind of spy that a graph file can name.
pub trait SpyKind: 'static {
    /// The kind's own keys: a struct with named fields. `kind`, `on`, `every` and `enabled` belong to every spy.
    type Config: DeserializeOwned + Send + Sync;
    /// Its name and reference entry.
    const ABOUT: About;

    /// Says what a spy called `name` would emit. It runs on any host, so it must not look at this one.
    fn check(name: &str, config: &Self::Config) -> Result<Outline, Problems>;

    /// Starts a spy on this host. After an error it is tried again later.
    fn build(name: &str, config: &Self::Config) -> Result<Box<dyn Spy>, SpyError>;

    /// The same, for a kind that runs programs or waits for input.
    #[doc(hidden)]
    fn build_at(name: &str, config: &Self::Config, _place: &Place) -> Result<Box<dyn Spy>, SpyError> {
        Self::build(name, config)
    }
}

/// When a spy is read, and on which thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// On each tick, on the node's own thread. Only for reads that cannot block.
    Quick,
    /// On each tick, on a thread of its own. A read that hangs marks it stalled and delays nothing else.
    Blocking,
    /// Again and again on a thread of its own, whenever the graph has room, so none of its records is dropped. A read
    /// may wait for input. `every` does not apply.
    Stream,
    /// Again and again on a thread of its own, whether the graph has room or not. A read waits for input or for
    /// [`Place::stop`], and its records have the time at which they came.
    #[doc(hidden)]
    Live,
    /// Never. Its records come through [`Spy::accept`], on the node's thread.
    #[doc(hidden)]
    Pushed,
}

impl Pace {
    /// Whether `every` applies.
    pub fn has_ticks(self) -> bool {
        matches!(self, Pace::Quick | Pace::Blocking)
    }
}

/// What a check learns about a spy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outline {
    /// The records of the stream `NAME`.
    pub shape: Shape,
    /// The capability records of the stream `NAME.info`, if it has any.
    pub info: Option<Shape>,
    /// Any further streams, each with a schema called `NAME.SOMETHING`, and with notes on its own fields.
    pub more: Vec<(Shape, Vec<(String, String)>)>,
    /// How it is read.
    pub pace: Pace,
    /// The interval when the graph file gives none.
    pub every: Duration,
    /// Whether its records may name other hosts than the one that it runs on.
    pub other_hosts: bool,
    /// Whether it runs on the ranger when the graph file does not say where.
    pub on_ranger: bool,
    /// The paths that the graph file told it to read, which the node must allow. `-` is standard input.
    pub reads: Vec<PathBuf>,
    /// The plug-ins that the graph file told it to run, which the node must allow.
    #[doc(hidden)]
    pub runs: Vec<String>,
    /// Whether it is told its interval and keeps to that itself, though its pace has no ticks.
    #[doc(hidden)]
    pub is_paced: bool,
    /// For the reference: a field's name, and what it means.
    pub notes: Vec<(String, String)>,
}

impl Outline {
    /// A spy that emits `shape` once a second, on a thread of its own.
    pub fn new(shape: Shape) -> Outline {
        Outline {
            shape,
            info: None,
            more: Vec::new(),
            runs: Vec::new(),
            is_paced: false,
            pace: Pace::Blocking,
            every: Duration::from_secs(1),
            other_hosts: false,
            on_ranger: false,
            reads: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Whether `every` applies.
    #[doc(hidden)]
    pub fn has_interval(&self) -> bool {
        self.pace.has_ticks() || self.is_paced
    }
}

/// Why a spy gave nothing. The text names the path or device and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpyError {
    /// This host lacks the source, which is no fault.
    #[error("{0}")]
    Unsupported(String),
    /// The source is there, and could not be read.
    #[error("{0}")]
    Failed(String),
}

/// One read: when it is for, and what came of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    host: Arc<str>,
    stamp: Stamp<'static>,
    /// Records for the stream `NAME`.
    pub batches: Vec<Batch>,
    /// Records for the stream `NAME.info`. Emit one at the start and when it changes.
    pub info: Vec<Batch>,
    /// Records for the further streams, each with the position of its stream in [`Outline::more`].
    pub more: Vec<(usize, Batch)>,
    /// How many lines or items of input could not be read.
    pub rejected: u64,
    /// The place and cause of the first few of those.
    pub complaints: Vec<String>,
    /// Set when the spy has nothing more to give, ever.
    pub ended: bool,
}

impl Sample {
    /// The most complaints that one sample keeps.
    const COMPLAINTS: usize = 20;

    /// An empty sample whose records are to carry `stamp`.
    pub fn new(stamp: Stamp<'_>) -> Sample {
        Sample {
            host: stamp.host.into(),
            stamp: Stamp { time: stamp.time, host: "", clock: stamp.clock, interval: stamp.interval },
            batches: Vec::new(),
            info: Vec::new(),
            more: Vec::new(),
            rejected: 0,
            complaints: Vec::new(),
            ended: false,
        }
    }

    /// The tick's time, this host's name and the interval, for each record.
    pub fn stamp(&self) -> Stamp<'_> {
        Stamp { host: &self.host, ..self.stamp }
    }

    /// Makes it ready for a further read, whose records are added.
    #[doc(hidden)]
    #[inline]
    pub fn restamp(&mut self, now: Now) {
        (self.stamp.time, self.stamp.clock) = (now.wall, Some(now.mono));
    }

    /// Adds records to the spy's stream.
    pub fn emit(&mut self, batch: Batch) {
        if !batch.is_empty() {
            self.batches.push(batch);
        }
    }

    /// Counts a piece of input that could not be read. `why` gives its place and the cause.
    pub fn reject(&mut self, why: impl std::fmt::Display) {
        self.rejected += 1;
        if self.complaints.len() < Sample::COMPLAINTS {
            self.complaints.push(why.to_string());
        }
    }
}

/// A [`SpyKind`] with its type erased, for a registry.
#[derive(Clone, Copy, Debug)]
pub struct AnySpyKind {
    /// Its name and reference entry.
    pub about: About,
    /// The keys that its config reads.
    pub keys: &'static [&'static str],
    configure: fn(&str, &toml::Table, &mut Problems) -> Option<Blueprint>,
}

/// Erases a kind's type.
pub fn kind<K: SpyKind>() -> AnySpyKind {
    let configure = |name: &str, section: &toml::Table, problems: &mut Problems| {
        let config: K::Config = read_config(section, &AnySpyKind::COMMON_KEYS, problems)?;
        let outline = K::check(name, &config).map_err(|found| problems.extend(found)).ok()?;
        let name = name.to_owned();
        Some(Blueprint { outline, build: Arc::new(move |place| K::build_at(&name, &config, place)) })
    };
    AnySpyKind { about: K::ABOUT, keys: keys_of::<K::Config>(), configure }
}

impl AnySpyKind {
    /// The keys that every spy has.
    pub const COMMON_KEYS: [&'static str; 4] = ["kind", "on", "every", "enabled"];

    /// Reads and checks a section that has had its common keys taken out. It may give a result and problems too.
    pub fn configure(&self, name: &str, section: &toml::Table, problems: &mut Problems) -> Option<Blueprint> {
        (self.configure)(name, section, problems)
    }
}

type Build = dyn Fn(&Place) -> Result<Box<dyn Spy>, SpyError> + Send + Sync;

/// A spy that has passed its check, and can be built any number of times.
#[derive(Clone)]
pub struct Blueprint {
    /// What the check found.
    pub outline: Outline,
    build: Arc<Build>,
}

impl Blueprint {
    /// Starts the spy on this host.
    pub fn build(&self, place: &Place) -> Result<Box<dyn Spy>, SpyError> {
        (self.build)(place)
    }
}

impl std::fmt::Debug for Blueprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.outline.fmt(f)
    }
}
