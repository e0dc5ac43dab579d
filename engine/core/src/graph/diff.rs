//! What a deploy would change: the difference between two graphs.

use std::fmt;

use cairn_proto::text::printable;
use cairn_proto::units::Span;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::{Body, Fingerprint, Graph, HostSet, Producer, SpyDef, StoneDef, ZoomDef};
use crate::stones::Memory;

/// The difference between two graphs. Hosts are given as host lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diff {
    /// Groups, then spies, stones and zooms.
    pub changes: Vec<Change>,
    /// The hosts whose work changes.
    pub hosts: String,
}

/// What happens to one group, spy, stone or zoom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// Which of those it is.
    pub part: Part,
    /// Its name.
    pub name: String,
    /// What happens to it.
    pub action: Action,
    /// The keys that differ. One that is changed with none is a `window` or `merge` whose partner has changed.
    pub keys: Vec<KeyChange>,
    /// Where it was, unless it is added.
    pub old_hosts: Option<String>,
    /// Where it will be, unless it is removed.
    pub new_hosts: Option<String>,
    /// The hosts on which it stays in the graph and loses what it remembers.
    pub resets: Option<String>,
}

/// A kind of section in a graph file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Part {
    Group,
    Spy,
    Stone,
    Zoom,
}

/// What happens to a section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Only the new graph has it.
    Added,
    /// Only the old graph has it.
    Removed,
    /// It does something else, and may move too.
    Changed,
    /// It does the same on other hosts.
    Moved,
}

/// A key's two values, as TOML. `None` is a key that is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct KeyChange {
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Diff {
    /// Whether the two graphs do the same.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

/// A section, reduced to what is compared.
#[derive(Default)]
struct Entry {
    fingerprint: Option<Fingerprint>,
    /// As written, for what the fingerprint covers.
    written: IndexMap<String, String>,
    /// In effect, for what can change while the fingerprint does not.
    resolved: IndexMap<&'static str, String>,
    on: HostSet,
    /// A bridge's receivers.
    also: HostSet,
    remembers: bool,
    /// Whether senders choose among its hosts, so that any change to those moves records between them.
    bridged: bool,
    hidden: bool,
}

/// Compares two graphs.
pub fn diff(old: &Graph, new: &Graph) -> Diff {
    let (old, new) = (entries(old), entries(new));
    let (mut changes, mut touched) = (Vec::new(), HostSet::default());
    for id in new.keys().chain(old.keys()).collect::<IndexSet<_>>() {
        let (old, new) = (old.get(id), new.get(id));
        let sides = || old.into_iter().chain(new);
        let mut hosts = sides().fold(HostSet::default(), |hosts, side| hosts.union(&side.on).union(&side.also));
        let (mut keys, mut resets) = (Vec::new(), HostSet::default());
        let action = match (old, new) {
            _ if sides().all(|side| side.hidden) => continue,
            (Some(old), Some(new)) => {
                keys = changed_keys(old, new);
                let changed = old.fingerprint != new.fingerprint || !keys.is_empty();
                if !changed && old.on == new.on {
                    continue;
                }
                let left = old.on.without(&new.on);
                if old.remembers {
                    let rebuilt = old.fingerprint != new.fingerprint;
                    resets = if rebuilt || old.bridged { old.on.clone() } else { left.clone() };
                }
                if !changed && !old.bridged {
                    hosts = left.union(&new.on.without(&old.on));
                }
                if changed { Action::Changed } else { Action::Moved }
            }
            (None, _) => Action::Added,
            (_, None) => Action::Removed,
        };
        if id.0 != Part::Group {
            touched = touched.union(&hosts);
        }
        let [old_hosts, new_hosts] = [old, new].map(|side| side.map(|side| side.on.to_string()));
        let resets = (!resets.is_empty()).then(|| resets.to_string());
        changes.push(Change { part: id.0, name: id.1.into(), action, keys, old_hosts, new_hosts, resets });
    }
    changes.sort_by_key(|change| change.part as u8);
    let everywhere = HostSet::all().union(&HostSet::ranger().intersection(&touched));
    Diff { changes, hosts: if touched.has_all() { everywhere } else { touched }.to_string() }
}

fn changed_keys(old: &Entry, new: &Entry) -> Vec<KeyChange> {
    let mut keys = IndexMap::new();
    let mut compare = |key: &str, old: Option<&String>, new: Option<&String>| {
        if old != new {
            keys.insert(key.to_owned(), KeyChange { key: key.into(), old: old.cloned(), new: new.cloned() });
        }
    };
    for key in new.written.keys().chain(old.written.keys()).filter(|_| old.fingerprint != new.fingerprint) {
        compare(key, old.written.get(key), new.written.get(key));
    }
    for key in new.resolved.keys().chain(old.resolved.keys()) {
        compare(key, old.resolved.get(key), new.resolved.get(key));
    }
    keys.into_values().collect()
}

fn entries(graph: &Graph) -> IndexMap<(Part, &str), Entry> {
    let mut entries = IndexMap::new();
    for (name, hosts) in &graph.groups {
        entries.insert((Part::Group, name.as_str()), Entry { on: hosts.clone(), ..Entry::default() });
    }
    for def in &graph.spies {
        entries.insert((Part::Spy, def.name.as_str()), Entry { hidden: graph.hides(def), ..spy(def) });
    }
    let mut bridged = Vec::new();
    for def in &graph.stones {
        let after_bridge = def.from.iter().any(|id| match graph.streams[id.0].producer {
            Producer::Stone(at) => bridged[at] || matches!(graph.stones[at].body, Body::Bridge(_)),
            Producer::Spy(_) => false,
        });
        bridged.push(after_bridge);
        entries.insert((Part::Stone, def.name.as_str()), Entry { bridged: after_bridge, ..stone(graph, def) });
    }
    for def in &graph.zooms {
        entries.insert((Part::Zoom, def.name.as_str()), zoom(graph, def));
    }
    entries
}

fn quoted(value: impl ToString) -> String {
    toml::Value::String(value.to_string()).to_string()
}

fn entry(fingerprint: Fingerprint, section: &toml::Table, skip: &[&str], on: HostSet) -> Entry {
    let keys = section.iter().filter(|(key, _)| !skip.contains(&key.as_str()));
    let written = keys.map(|(key, value)| (key.clone(), value.to_string())).collect();
    Entry { fingerprint: Some(fingerprint), written, on, ..Entry::default() }
}

fn spy(def: &SpyDef) -> Entry {
    let resolved =
        [("kind", quoted(def.kind)), ("every", quoted(Span(def.every))), ("enabled", def.enabled.to_string())];
    let common = &cairn_spies::AnySpyKind::COMMON_KEYS;
    Entry { resolved: resolved.into(), ..entry(def.fingerprint, &def.section, common, def.on.clone()) }
}

fn stone(graph: &Graph, def: &StoneDef) -> Entry {
    let mut entry = entry(def.fingerprint, &def.section, &["from"], def.on.clone());
    let from: Vec<&str> = def.from.iter().map(|id| graph.streams[id.0].name.as_str()).collect();
    entry.resolved.insert("from", if let [one] = from[..] { quoted(one) } else { toml::Value::from(from).to_string() });
    match &def.body {
        Body::Step(blueprint) => entry.remembers = blueprint.outline.memory != Memory::None,
        Body::Bridge(bridge) => {
            entry.resolved.insert("to", quoted(&bridge.to));
            entry.also = bridge.to.clone();
        }
        Body::Sink(_) => {}
    }
    entry
}

fn zoom(graph: &Graph, def: &ZoomDef) -> Entry {
    let spies = def.enable.iter().map(|&(spy, _)| &graph.spies[spy].on);
    let acts = spies.chain(def.release.iter().map(|&stone| &graph.stones[stone].on));
    let acts = acts.fold(HostSet::default(), |hosts, on| hosts.union(on));
    let acts = def.group.iter().fold(acts, |hosts, group| hosts.intersection(group));
    let on = def.trigger.iter().fold(acts, |hosts, trigger| hosts.union(&graph.streams[trigger.watch.0].on));
    let mut entry = entry(def.fingerprint, &def.section, &[], on);
    entry
        .resolved
        .insert("scope", def.group.as_ref().map_or(quoted(if def.is_of_job { "job" } else { "host" }), quoted));
    entry
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One or more lines, with no line end after the last.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Change { part, name, .. } = self;
        let [old, new] =
            [&self.old_hosts, &self.new_hosts].map(|hosts| hosts.as_deref().filter(|list| !list.is_empty()));
        let [old, new] = [old, new].map(|hosts| hosts.unwrap_or("no host"));
        let place = if *part == Part::Group { "of" } else { "on" };
        match self.action {
            Action::Added => write!(f, "+ add {part} {name} {place} {new}")?,
            Action::Removed => write!(f, "- remove {part} {name} {place} {old}")?,
            _ if *part == Part::Group => write!(f, "~ change group {name} from {old} to {new}")?,
            Action::Moved => write!(f, "> move {part} {name} from {old} to {new}")?,
            Action::Changed if old == new => write!(f, "~ change {part} {name} on {new}")?,
            Action::Changed => write!(f, "~ change {part} {name}, and move it from {old} to {new}")?,
        }
        for KeyChange { key, old, new } in &self.keys {
            let [old, new] = [old, new].map(|value| printable(value.as_deref().unwrap_or("(not set)")));
            write!(f, "\n    {}: {old} -> {new}", printable(key))?;
        }
        if self.action == Action::Changed && self.keys.is_empty() {
            f.write_str("\n    the window that it merges has changed, or whether a merge reads it")?;
        }
        self.resets.iter().try_for_each(|hosts| write!(f, "\n    its state resets on {hosts}"))
    }
}

/// Several lines, with no line end after the last.
impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("no changes");
        }
        self.changes.iter().try_for_each(|change| writeln!(f, "{change}"))?;
        let resets: Vec<&str> =
            self.changes.iter().filter(|it| it.resets.is_some()).map(|it| it.name.as_str()).collect();
        let [hosts, resets] =
            [self.hosts.clone(), resets.join(", ")].map(|list| if list.is_empty() { "none".into() } else { list });
        write!(f, "\nhosts touched: {hosts}\nstate that resets: {resets}")
    }
}
