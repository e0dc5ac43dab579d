//! What a stone is: the traits that a kind implements, and what it is told when it is checked and when it runs.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::kind::{About, Problems, Shape, keys_of, read_config};
use cairn_proto::{Batch, Mono, Now, Time};
use serde::de::DeserializeOwned;

/// One running step of a graph.
///
/// A stone only computes: it never blocks, and it has no effect but what it gives its [`Context`]. A node may build
/// several from one section of the graph file, one for each route that passes through it.
pub trait Stone: Send {
    /// Takes records from the stream at position `input` in `from`. The batch is never empty, and may have any schema.
    fn push(&mut self, input: usize, batch: Batch, cx: &mut Context<'_>);

    /// Learns that no input should come from before `progress`, and gives the same promise for its own output.
    ///
    /// It is called when progress changes and when the [`deadline`](Self::deadline) has come. Progress may fall, after
    /// a step of the clock or when a host joins.
    fn advance(&mut self, progress: Time, _cx: &mut Context<'_>) -> Time {
        progress
    }

    /// When it next has work to do without input. It must be cheap, and must move on once `advance` has run.
    fn deadline(&self) -> Option<Mono> {
        None
    }

    /// Emits what it still holds, because it is about to be dropped. `progress` is as for `advance`.
    fn finish(&mut self, _progress: Time, _cx: &mut Context<'_>) {}

    /// Learns that a zoom which names it in `release` has started, or that the last such zoom has ended.
    fn release(&mut self, _open: bool, _cx: &mut Context<'_>) {}

    /// Gives the host and the start of each alert that fires.
    #[doc(hidden)]
    fn firing(&self, _each: &mut dyn FnMut(&str, Time)) {}

    /// Its state, which is committed with a sink's data so that it outlives a restart of the ranger.
    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    /// Takes back what `save` gave, in a new stone from the same section. The monotonic clock may have started again.
    fn restore(&mut self, _state: &[u8], _now: Now) -> Result<(), String> {
        Ok(())
    }
}

/// A kind of stone that a graph file can name.
pub trait StoneKind: 'static {
    /// The kind's own keys: a struct with named fields. `kind` and `from` belong to every stone.
    type Config: DeserializeOwned + Send + Sync;
    /// Its name and reference entry.
    const ABOUT: About;

    /// Says what the stone would emit, or everything that is wrong with it.
    fn check(config: &Self::Config, setup: &Setup) -> Result<Outline, Problems>;

    /// Builds a stone that has passed its check.
    fn build(config: &Self::Config, setup: &Setup) -> Box<dyn Stone>;
}

/// A stone's place in the graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// Its name, which the schemas of its output take.
    pub name: String,
    /// The streams in `from`, in order.
    pub inputs: Vec<Input>,
    /// Whether a `merge` reads it, through nothing but bridges. A `window` or `merge` then emits partial windows.
    pub partial: bool,
    /// The longest that the graph itself holds a record back before this stone: the sum of `flush` and `wait`.
    pub delay: Duration,
}

impl Setup {
    /// The place of a stone that nothing delays and no `merge` reads.
    pub fn new(name: impl Into<String>, inputs: Vec<Input>) -> Setup {
        Setup { name: name.into(), inputs, partial: false, delay: Duration::ZERO }
    }

    /// The shapes of all inputs.
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> + Clone {
        self.inputs.iter().flat_map(|input| &input.shapes)
    }
}

/// One stream that a stone reads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Input {
    /// Its name in `from`.
    pub stream: String,
    /// The records that it may carry. Several streams that meet in a bridge or filter give several shapes.
    pub shapes: Vec<Shape>,
    /// The window whose partial results it carries, if it does.
    pub partial: Option<Windowing>,
}

impl Input {
    /// A stream of plain records.
    pub fn new(stream: impl Into<String>, shapes: Vec<Shape>) -> Input {
        Input { stream: stream.into(), shapes, partial: None }
    }
}

/// How a `window` or `merge` divides time.
#[derive(Clone, Debug)]
pub struct Windowing {
    /// Every window starts and ends on a multiple of this.
    pub(crate) pane: Duration,
    /// How long it waits for stragglers, beyond [`Setup::delay`].
    pub(crate) wait: Duration,
    /// What a `merge` needs to know of the `window`.
    pub(crate) spec: Arc<dyn Any + Send + Sync>,
}

/// What a stone remembers between batches, which decides what a failover can do to its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// Nothing: each output record depends on one input record.
    None,
    /// Only the last record of each host and key. Given that record again first, it repeats its output exactly.
    LastRecord,
    /// Anything else. On a relay it may repeat or miss an output at failover.
    Other,
}

/// One output stream of a stone.
#[derive(Clone, Debug)]
pub struct Port {
    /// The stream is `STONE.SUFFIX`, or `STONE` if there is none.
    pub suffix: Option<String>,
    /// The records that it may carry.
    pub shapes: Vec<Shape>,
}

/// What a check learns about a stone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outline {
    /// Its output streams. [`Context::emit_on`] takes a position in this list.
    pub ports: Vec<Port>,
    /// What it remembers.
    pub memory: Memory,
    /// The topology files that it reads, which the node must allow.
    #[doc(hidden)]
    pub topology: Vec<std::path::PathBuf>,
    pub(crate) windowing: Option<Windowing>,
}

impl Outline {
    /// A stone with one output stream.
    pub fn new(shapes: Vec<Shape>, memory: Memory) -> Outline {
        Outline { ports: vec![Port { suffix: None, shapes }], memory, topology: Vec::new(), windowing: None }
    }
}

/// What a stone gave its [`Context`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Output {
    /// Records, each with its port.
    pub batches: Vec<(usize, Batch)>,
    /// Counts of records that it could not use, each with the reason.
    pub dropped: Vec<(u64, &'static str)>,
    /// Things that the graph's author should know.
    pub warnings: Vec<String>,
}

/// A running stone's view of its node, and the way out for its records.
#[non_exhaustive]
pub struct Context<'a> {
    /// The clocks.
    pub now: Now,
    /// The name of the host that the stone runs on.
    pub host: &'a str,
    /// How many hosts feed this stone, if that is known.
    pub expected: Option<u64>,
    /// Whether a sender may go back and repeat its records, in order, as it does on a relay after a failover. The
    /// repeated output is settled further on. Elsewhere each record comes once, and rarely out of order.
    pub replays: bool,
    /// Whether the records are a sender's earlier ones, given only as a baseline. What the stone emits is discarded.
    pub baseline_only: bool,
    /// Whether alerts about a host are silenced.
    pub silenced: &'a dyn Fn(&str) -> bool,
    output: &'a mut Output,
}

impl<'a> Context<'a> {
    /// A context with nothing expected, replayed or silenced.
    pub fn new(now: Now, host: &'a str, output: &'a mut Output) -> Context<'a> {
        Context { now, host, expected: None, replays: false, baseline_only: false, silenced: &|_| false, output }
    }

    /// Emits records on the stone's first stream.
    #[inline]
    pub fn emit(&mut self, batch: Batch) {
        self.emit_on(0, batch);
    }

    /// Emits records on one of the stone's streams.
    #[inline]
    pub fn emit_on(&mut self, port: usize, batch: Batch) {
        if !batch.is_empty() {
            self.output.batches.push((port, batch));
        }
    }

    /// Counts records that the stone could not use. `cairn status` shows the count and the reason.
    pub fn dropped(&mut self, records: u64, reason: &'static str) {
        if records > 0 {
            self.output.dropped.push((records, reason));
        }
    }

    /// Tells the graph's author something, in the log and in `cairn status`. Say it once, not for each record.
    pub fn warn(&mut self, message: impl Into<String>) {
        self.output.warnings.push(message.into());
    }
}

/// A [`StoneKind`] with its type erased, for a registry.
#[derive(Clone, Copy, Debug)]
pub struct AnyStoneKind {
    /// Its name and reference entry.
    pub about: About,
    /// The keys that its config reads.
    pub keys: &'static [&'static str],
    configure: fn(&toml::Table, Setup, &mut Problems) -> Option<Blueprint>,
}

/// Erases a kind's type.
pub fn kind<K: StoneKind>() -> AnyStoneKind {
    let configure = |section: &toml::Table, setup: Setup, problems: &mut Problems| {
        let config: K::Config = read_config(section, &AnyStoneKind::COMMON_KEYS, problems)?;
        let outline = K::check(&config, &setup).map_err(|found| problems.extend(found)).ok()?;
        Some(Blueprint { outline, setup, build: Arc::new(move |setup| K::build(&config, setup)) })
    };
    AnyStoneKind { about: K::ABOUT, keys: keys_of::<K::Config>(), configure }
}

impl AnyStoneKind {
    /// The keys that every stone has.
    pub const COMMON_KEYS: [&'static str; 2] = ["kind", "from"];

    /// Reads and checks a section that has had its common keys taken out. It may give a result and problems too.
    pub fn configure(&self, section: &toml::Table, setup: Setup, problems: &mut Problems) -> Option<Blueprint> {
        (self.configure)(section, setup, problems)
    }
}

type Build = dyn Fn(&Setup) -> Box<dyn Stone> + Send + Sync;

/// A stone that has passed its check, and can be built any number of times.
#[derive(Clone)]
pub struct Blueprint {
    /// What the check found.
    pub outline: Outline,
    /// Its place in the graph.
    pub setup: Setup,
    build: Arc<Build>,
}

impl Blueprint {
    /// A stone with no state yet.
    pub fn build(&self) -> Box<dyn Stone> {
        (self.build)(&self.setup)
    }
}

impl std::fmt::Debug for Blueprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.outline.fmt(f)
    }
}
