//! Turns a graph file into a [`Graph`], or into everything that is wrong with it.
//!
//! A section with a mistake is left out and its name is marked as broken. What reads it is still checked, against
//! records that may have any field, so one mistake gives one error.

mod bridge;
mod cases;
mod order;
mod placement;
mod spies;
mod stones;
mod zooms;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cairn_proto::kind::{Problem, Shape};
use cairn_proto::text::closest;
use indexmap::IndexMap;

pub use bridge::BRIDGE;

use super::source::{Section, Source};
use super::{Case, Diagnostic, Fingerprint, Graph, HostSet, Producer, Stream, StreamId};
use crate::Registry;
use crate::hosts;
use crate::stones::Windowing;

/// The largest graph file.
pub const MAX_GRAPH_BYTES: usize = 1 << 20;
/// The most groups, the most spies, the most stones and the most zooms.
const MAX_SECTIONS: usize = 1024;
/// The most streams.
const MAX_STREAMS: usize = 8192;
/// The longest name of a group, spy, stone or zoom.
const MAX_NAME_BYTES: usize = 100;
/// The newest `version` that this program reads.
const VERSION: i64 = 1;
const TOP_KEYS: [&str; 6] = ["version", "nodes", "spies", "stones", "zooms", "tests"];

/// What is known of a stream beyond its [`Stream`].
#[derive(Clone, Default)]
struct Flow {
    /// Whether a mistake before it leaves its fields in doubt.
    doubtful: bool,
    /// Whether its records may have crossed a bridge.
    bridged: bool,
    /// The longest that the graph has held them back.
    delay: Duration,
    partial: Option<Partial>,
}

/// The source of the partial windows in a stream.
#[derive(Clone)]
struct Partial {
    stone: String,
    windowing: Windowing,
    fingerprint: Fingerprint,
    /// Whether a window has records of several hosts in it.
    across_hosts: bool,
}

struct Checker<'r> {
    registry: &'r Registry,
    graph: Graph,
    /// One for each of the graph's streams.
    flows: Vec<Flow>,
    ids: HashMap<String, StreamId>,
    /// The spies and stones that have been reported and left out.
    broken: HashSet<String>,
    /// The names of all stones, for suggestions while their streams are not yet known.
    declared: Vec<String>,
}

impl Graph {
    /// Reads and checks a graph file. It looks at nothing on this host, so every host gets the same result.
    ///
    /// # Errors
    /// Everything that is wrong, in the file's order.
    pub fn parse(text: &str, registry: &Registry) -> Result<Graph, Vec<Diagnostic>> {
        Graph::parse_with_cases(text, registry).map(|(graph, _)| graph)
    }

    /// Like [`parse`](Self::parse), which checks the `[[tests]]` too and then drops them.
    pub fn parse_with_cases(text: &str, registry: &Registry) -> Result<(Graph, Vec<Case>), Vec<Diagnostic>> {
        if text.len() > MAX_GRAPH_BYTES {
            let message = format!("the graph file is larger than the limit of {MAX_GRAPH_BYTES} bytes");
            return Err(vec![Diagnostic::new(text, 0..0, &message, None)]);
        }
        let source = Source::parse(text)?;
        let graph = Graph {
            text: text.into(),
            groups: IndexMap::new(),
            spies: Vec::new(),
            stones: Vec::new(),
            streams: Vec::new(),
            zooms: Vec::new(),
            warnings: Vec::new(),
        };
        let (flows, ids, broken, declared) = Default::default();
        let mut checker = Checker { registry, graph, flows, ids, broken, declared };
        let mut cases = Vec::new();
        if readable(&source.root()) {
            checker.file(&source);
            cases = checker.cases(&source);
        }
        Ok((Graph { warnings: source.finish()?, ..checker.graph }, cases))
    }
}

impl Checker<'_> {
    fn file(&mut self, source: &Source<'_>) {
        let root = source.root();
        for (key, value) in root.keys.iter().filter(|(key, _)| !TOP_KEYS.contains(&key.as_str())) {
            let meant = match key.as_str() {
                "spy" | "sources" => Some("spies"),
                "sink" | "sinks" => Some("stones"),
                "groups" | "hosts" => Some("nodes"),
                key => closest(key, TOP_KEYS),
            };
            let problem = Problem::unknown("section", key, TOP_KEYS).under(key);
            root.key_error(
                meant.iter().fold(problem, |problem, meant| problem.help(format!("did you mean `{meant}`?"))),
            );
            self.broken.extend(value.as_table().into_iter().flat_map(|table| table.keys().cloned()));
        }
        self.groups(&root);
        let [spies, stones, zooms] = ["spies", "stones", "zooms"].map(|key| self.sections(&root, key));
        spies.iter().for_each(|section| self.spy(section));
        self.declared = stones.iter().map(|section| section.name().into()).collect();
        self.implicit_spies();
        self.stones(&stones, &spies);
        zooms.iter().for_each(|section| self.zoom(section));
        if !source.has_errors() {
            self.idle_buffers(&stones);
        }
    }

    fn groups(&mut self, root: &Section<'_>) {
        let Some(nodes) = root.table("nodes", "[nodes]") else { return };
        for name in nodes.keys.keys() {
            if ["all", "ranger", "host", "job"].contains(&name.as_str()) {
                let problem =
                    Problem::new(format!("`{name}` has a meaning of its own, so no group can have that name"));
                nodes.key_error(problem.help("choose another name").under(name));
                continue;
            }
            check_name(&nodes, name);
            let groups = &self.graph.groups;
            let read = |text: &str| {
                let later = |word: &str| word != name && nodes.has(word) && !groups.contains_key(word);
                match hosts::items(text).find(|(word, _)| later(word) && !["all", "ranger"].contains(word)) {
                    Some((word, span)) => Err(Problem::new(format!("the group `{word}` is defined after this one"))
                        .help("move it up")
                        .span(span)),
                    None => HostSet::parse_trusting(text, groups),
                }
            };
            let hosts = host_lists(&nodes, name, read);
            // This is the one place where a host may have a name much like a group's.
            let lists = hosts.as_ref().and_then(|_| nodes.list(name)).unwrap_or_default();
            for (at, text) in lists.into_iter().enumerate() {
                if let Some(slip) = HostSet::slip(text, groups) {
                    let message = "this is read as a host's name, and is much like a group's";
                    nodes.warn(Problem::new(message).span(slip.span.unwrap_or_default()).under(at).under(name));
                }
            }
            self.graph.groups.insert(name.clone(), hosts.unwrap_or_default());
        }
    }

    /// The tables under `[key]`.
    fn sections<'s>(&mut self, root: &Section<'s>, key: &str) -> Vec<Section<'s>> {
        let Some(parent) = root.table(key, &format!("[{key}.NAME]")) else { return Vec::new() };
        let mut sections = Vec::new();
        for (name, value) in parent.keys {
            check_name(&parent, name);
            match parent.child(&[name], value, &format!("[{key}.NAME]")) {
                Some(section) => sections.push(section),
                None => drop(self.broken.insert(name.clone())),
            }
        }
        sections
    }

    /// The hosts at `key`, if it is there and right.
    fn hosts(&self, section: &Section<'_>, key: &str) -> Option<HostSet> {
        // A group is empty only if it has been reported.
        host_lists(section, key, |text| self.graph.hosts(text)).filter(|hosts| !hosts.is_empty())
    }

    fn add_stream(
        &mut self,
        name: String,
        producer: Producer,
        shapes: Vec<Shape>,
        on: HostSet,
        flow: Flow,
    ) -> StreamId {
        let id = StreamId(self.graph.streams.len());
        self.ids.insert(name.clone(), id);
        self.graph.streams.push(Stream { name, producer, shapes, on, readers: Vec::new() });
        self.flows.push(flow);
        id
    }

    /// The stream of this name, or `None` if it would come from a section that has been reported.
    /// The stone `reader`, if there is one, is never suggested as its own input.
    fn stream(&self, name: &str, reader: Option<&str>) -> Result<Option<StreamId>, Problem> {
        match self.ids.get(name) {
            Some(&id) => Ok(Some(id)),
            None if self.broken.contains(producer(name)) || self.broken.contains(name) => Ok(None),
            None => Err(match self.graph.stones.iter().find(|stone| stone.name == name) {
                Some(stone) => stone.not_a_stream(&self.graph.streams),
                None => {
                    let done: HashSet<&str> = self.graph.stones.iter().map(|stone| stone.name.as_str()).collect();
                    let later = self.declared.iter().map(String::as_str).filter(|name| !done.contains(name));
                    let streams = self.graph.streams.iter().map(|stream| stream.name.as_str());
                    Problem::unknown("stream", name, streams.chain(later.filter(|&name| Some(name) != reader)))
                }
            }),
        }
    }
}

/// The spy or stone that a stream's name belongs to.
fn producer(stream: &str) -> &str {
    stream.split_once('.').map_or(stream, |(name, _)| name)
}

/// Whether the file is of a version and size that the other checks can make sense of.
fn readable(root: &Section<'_>) -> bool {
    match root.get::<i64>("version") {
        Some(newer) if newer > VERSION => {
            let message =
                format!("this graph file is of version {newer}, and this Cairn reads up to version {VERSION}");
            root.error(Problem::new(message).help("use a newer Cairn").under("version"));
            return false;
        }
        Some(..1) => root.error(Problem::new("versions start at 1").help("write `version = 1`").under("version")),
        _ => {}
    }
    let count = |key: &str| root.keys.get(key).and_then(toml::Value::as_table).map_or(0, toml::Table::len);
    let large = ["nodes", "spies", "stones", "zooms"].into_iter().filter(|key| count(key) > MAX_SECTIONS);
    let report = |key: &str| {
        let message = format!("`{key}` has {} entries, and the limit is {MAX_SECTIONS}", count(key));
        root.error(Problem::new(message).under(key));
    };
    large.map(report).count() == 0
}

fn check_name(parent: &Section<'_>, name: &str) {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(allowed) {
        let help = format!("a name has 1 to {MAX_NAME_BYTES} letters, digits, `_` and `-`");
        parent.key_error(Problem::new(format!("`{name}` cannot be a name")).help(help).under(name));
    }
}

/// The union of the string, or the strings, at `key`.
fn host_lists(section: &Section<'_>, key: &str, read: impl Fn(&str) -> Result<HostSet, Problem>) -> Option<HostSet> {
    let lists = section.list(key)?;
    let mut right = true;
    for (at, text) in lists.iter().enumerate().filter(|_| lists.len() > 1) {
        right &= section.ok(key, read(text).map_err(|problem| problem.under(at))).is_some();
    }
    let place = |mut problem: Problem| {
        problem.span.take_if(|_| lists.len() > 1);
        if lists.len() == 1 { problem.under(0) } else { problem }
    };
    right.then(|| section.ok(key, read(&lists.join(",")).map_err(place)))?
}

/// Whether a problem with a kind's keys may have changed what it emits. A slip for a common key does not.
fn casts_doubt(problem: &Problem, own: &[&str], common: &[&str]) -> bool {
    let meant = |key: &String| closest(key, own.iter().chain(common).copied());
    problem.path.first().is_none_or(|key| meant(key).is_none_or(|key| !common.contains(&key)))
}
