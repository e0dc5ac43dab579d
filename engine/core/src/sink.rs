//! What a sink is. The runtime has the built-in kinds, and runs each sink on a thread of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cairn_proto::Batch;
use cairn_proto::kind::{About, Problems, keys_of, read_config};
use cairn_spies::plugin::Plugins;
use serde::de::DeserializeOwned;

use crate::stones::{AnyStoneKind, Setup};

/// Why a sink could not take records. The text names the place and the cause.
pub type SinkError = Box<dyn std::error::Error + Send + Sync>;

/// The end of a route. Its calls may block.
///
/// Records are acknowledged to their senders only after [`commit`](Self::commit). After any error the sink is dropped,
/// another is built, and it is given everything since the last commit again.
pub trait Sink: Send {
    /// Takes records.
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError>;

    /// Passes on what it has buffered, because no more records are waiting just now.
    fn flush(&mut self) -> Result<(), SinkError> {
        Ok(())
    }

    /// Makes all that was written safe.
    ///
    /// `checkpoint` says which records those are, and holds the state of the stones that made them. A
    /// [transactional](Outline::transactional) sink stores it in one atomic step with them. Any other ignores it.
    fn commit(&mut self, _checkpoint: &[u8]) -> Result<(), SinkError> {
        self.flush()
    }

    /// For a transactional sink: the checkpoint of its last commit, with everything written since then undone.
    fn recover(&mut self) -> Result<Option<Vec<u8>>, SinkError> {
        Ok(None)
    }

    /// How many of the records since the last commit, from the first on, need not be given again. It is asked after
    /// an error, and not of a transactional sink.
    fn settled(&self) -> usize {
        0
    }

    /// Hands over what it has left out or changed since the last call, for `cairn status`.
    ///
    /// It is called after each commit, and after an error if any records are [`settled`](Self::settled), when it
    /// should speak of those alone. So records that are given twice count once.
    fn notes(&mut self) -> Notes {
        Notes::default()
    }
}

/// Counts of what a sink left out or changed, by reason.
///
/// A reason starts with a verb, as in `dropped values: ...`. Past 16 reasons with one verb, or 64 in all, the rest are
/// counted together, so that a flood of renamings cannot hide a loss.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes(BTreeMap<String, u64>);

impl Notes {
    /// Counts `count` more.
    pub fn add(&mut self, reason: &str, count: u64) {
        if let Some(total) = self.0.get_mut(reason) {
            *total = total.saturating_add(count);
        } else if count > 0 {
            let verb = |reason| str::split(reason, ' ').next().unwrap_or_default();
            let reason = match self.0.keys().filter(|known| verb(known) == verb(reason)).count() {
                16.. => format!("{} for other reasons", verb(reason)),
                _ if self.0.len() >= 64 => "other reasons".into(),
                _ => reason.into(),
            };
            let total = self.0.entry(reason).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: Notes) {
        other.iter().for_each(|(reason, count)| self.add(reason, count));
    }

    /// Each reason with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(reason, count)| (reason.as_str(), *count))
    }
}

/// A kind of sink that a graph file can name.
pub trait SinkKind: 'static {
    /// The kind's own keys: a struct with named fields. `kind` and `from` belong to every stone.
    type Config: DeserializeOwned + Send + Sync;
    /// Its name and reference entry.
    const ABOUT: About;

    /// Says what the sink needs, or everything that is wrong with it. It must not look at this host.
    fn check(_config: &Self::Config, _setup: &Setup) -> Result<Outline, Problems> {
        Ok(Outline::default())
    }

    /// Opens the sink. After an error it is tried again later, and its records wait.
    fn build(config: &Self::Config, site: &Site) -> Result<Box<dyn Sink>, SinkError>;
}

/// What a check learns about a sink.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outline {
    /// Whether it commits data and checkpoint together, so that it holds each record exactly once through any crash.
    pub transactional: bool,
    /// The paths that the graph file told it to write, which the node must allow. `-` is standard output.
    pub writes: Vec<PathBuf>,
    /// The files that the graph file told it to read, such as secrets, which the node must allow.
    pub reads: Vec<PathBuf>,
    /// The plug-in that the graph file told it to run, which the node must allow.
    #[doc(hidden)]
    pub runs: Option<String>,
    /// Whether each call has a time limit of its own, so that a replacement waits for it.
    #[doc(hidden)]
    pub bounded: bool,
}

/// Where a sink is being built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Site {
    /// The sink's name in the graph.
    pub name: String,
    /// The name of this host.
    pub host: String,
    /// The directory that relative paths start from.
    pub out: PathBuf,
    /// The daemon's own directory, which no other process uses. A second `cairn run` with the same `--dir` has none.
    pub state: Option<PathBuf>,
    /// The programs that it may run.
    #[doc(hidden)]
    pub plugins: Plugins,
}

impl Site {
    /// A site for the sink `name` on `host`.
    pub fn new(name: impl Into<String>, host: impl Into<String>, out: impl Into<PathBuf>) -> Site {
        Site { name: name.into(), host: host.into(), out: out.into(), state: None, plugins: Plugins::default() }
    }
}

/// A [`SinkKind`] with its type erased, for a registry.
#[derive(Clone, Copy, Debug)]
pub struct AnySinkKind {
    /// Its name and reference entry.
    pub about: About,
    /// The keys that its config reads.
    pub keys: &'static [&'static str],
    configure: fn(&toml::Table, &Setup, &mut Problems) -> Option<Blueprint>,
}

/// Erases a kind's type.
pub fn kind<K: SinkKind>() -> AnySinkKind {
    let configure = |section: &toml::Table, setup: &Setup, problems: &mut Problems| {
        let config: K::Config = read_config(section, &AnyStoneKind::COMMON_KEYS, problems)?;
        let outline = K::check(&config, setup).map_err(|found| problems.extend(found)).ok()?;
        Some(Blueprint { outline, build: Arc::new(move |site| K::build(&config, site)) })
    };
    AnySinkKind { about: K::ABOUT, keys: keys_of::<K::Config>(), configure }
}

impl AnySinkKind {
    /// Reads and checks a section that has had its common keys taken out. It may give a result and problems too.
    pub fn configure(&self, section: &toml::Table, setup: &Setup, problems: &mut Problems) -> Option<Blueprint> {
        (self.configure)(section, setup, problems)
    }
}

type Build = dyn Fn(&Site) -> Result<Box<dyn Sink>, SinkError> + Send + Sync;

/// A sink that has passed its check, and can be opened any number of times.
#[derive(Clone)]
pub struct Blueprint {
    /// What the check found.
    pub outline: Outline,
    build: Arc<Build>,
}

impl Blueprint {
    /// Opens the sink.
    pub fn build(&self, site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        (self.build)(site)
    }

    /// The same sink, which opens only if `guard` allows it then.
    #[doc(hidden)]
    pub fn guarded(self, guard: impl Fn(&Site) -> Result<(), SinkError> + Send + Sync + 'static) -> Blueprint {
        let Blueprint { outline, build } = self;
        Blueprint { outline, build: Arc::new(move |site| guard(site).and_then(|()| build(site))) }
    }
}

impl std::fmt::Debug for Blueprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.outline.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_are_bounded_and_keep_their_total_and_room_for_a_loss() {
        let mut notes = Notes::default();
        (0..100).for_each(|n| notes.add(&format!("renamed {n}"), 1));
        notes.add("dropped one", 1);
        (0..100).for_each(|n| notes.add(&format!("verb{n}"), 1));
        let counts: BTreeMap<_, _> = notes.iter().collect();
        assert_eq!((counts["renamed for other reasons"], counts["dropped one"]), (84, 1));
        assert_eq!((counts.len(), counts.values().sum()), (65, 201));
    }
}
