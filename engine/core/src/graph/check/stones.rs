//! Checks the `[stones.NAME]` sections, each after those that it reads.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cairn_proto::Schema;
use cairn_proto::kind::{Problem, Problems, Shape};

use super::{BRIDGE, Checker, Flow, MAX_STREAMS, Partial, casts_doubt, order, producer};
use crate::graph::fingerprint::{Canonical, unordered};
use crate::graph::source::Section;
use crate::graph::{Body, Fingerprint, HostSet, Producer, StoneDef, StreamId};
use crate::sink::AnySinkKind;
use crate::stones::{AnyStoneKind, Input, Port, Setup};

/// The most kinds of record in one stream.
const MAX_SHAPES: usize = 256;
/// The most streams in `from`.
const MAX_INPUTS: usize = 1024;
const COMMON: [&str; 2] = AnyStoneKind::COMMON_KEYS;

#[derive(Clone, Copy)]
enum Kind {
    Step(AnyStoneKind),
    Bridge,
    Sink(AnySinkKind),
}

impl Kind {
    fn name(&self) -> &'static str {
        match self {
            Kind::Step(kind) => kind.about.name,
            Kind::Bridge => BRIDGE.name,
            Kind::Sink(kind) => kind.about.name,
        }
    }

    fn keys(&self) -> &'static [&'static str] {
        match self {
            Kind::Step(kind) => kind.keys,
            Kind::Bridge => &super::bridge::KEYS[COMMON.len()..],
            Kind::Sink(kind) => kind.keys,
        }
    }
}

/// A stone's common keys, and what follows from them alone.
pub(super) struct Draft<'s> {
    pub section: &'s Section<'s>,
    kind: Option<Kind>,
    pub from: Vec<&'s str>,
    /// A `merge` that reads it through nothing but bridges.
    pub merged_by: Option<&'s str>,
    /// Whether any stone reads it.
    pub read: bool,
}

impl Draft<'_> {
    /// Empty if it is not known.
    pub fn kind(&self) -> &'static str {
        self.kind.map_or("", |kind| kind.name())
    }
}

impl Checker<'_> {
    fn kinds(&self) -> impl Iterator<Item = Kind> {
        let (steps, sinks) = (self.registry.stones().iter().copied(), self.registry.sinks().iter().copied());
        [Kind::Bridge].into_iter().chain(steps.map(Kind::Step)).chain(sinks.map(Kind::Sink))
    }

    pub(super) fn stone_kinds(&self) -> impl Iterator<Item = &'static str> {
        self.kinds().map(|kind| kind.name())
    }

    pub(super) fn stones(&mut self, sections: &[Section<'_>], spies: &[Section<'_>]) {
        let mut drafts = Vec::new();
        for section in sections {
            let name = section.name();
            if spies.iter().any(|spy| spy.name() == name) {
                let problem = Problem::new(format!("the name `{name}` is used twice: a spy has it too"));
                section.error(problem.help("a stream has the name of its spy or stone, so rename one of them"));
                // A reader may mean either.
                self.ids.remove(name);
                self.broken.insert(name.into());
            } else {
                drafts.push(self.draft(section));
            }
        }
        let positions: HashMap<&str, usize> = drafts.iter().map(|draft| draft.section.name()).zip(0..).collect();
        let stones =
            |draft: &Draft| draft.from.iter().filter_map(|name| positions.get(producer(name))).copied().collect();
        let reads: Vec<Vec<usize>> = drafts.iter().map(stones).collect();
        let order = order::sort(&reads);
        for cycle in &order.cycles {
            let names: Vec<&str> = cycle.iter().chain(&cycle[..1]).map(|&at| drafts[at].section.name()).collect();
            let first = &drafts[cycle[0]];
            let at = first.from.iter().position(|name| producer(name) == names[1]).unwrap_or(0);
            let message = format!("a cycle: `{}` reads `{}`", names[0], names[1..].join("`, which reads `"));
            let problem = Problem::new(message).help("records flow one way, so change one of these stones' `from`");
            first.section.error(problem.under(at).under("from"));
        }
        for &at in order.sorted.iter().rev() {
            let merge = match drafts[at].kind() {
                "merge" => Some(drafts[at].section.name()),
                "bridge" => drafts[at].merged_by,
                _ => None,
            };
            for &input in &reads[at] {
                drafts[input].merged_by = drafts[input].merged_by.or(merge);
                drafts[input].read = true;
            }
        }
        // Only a cycle reads a stone before its turn.
        self.broken.extend(drafts.iter().map(|draft| draft.section.name().to_owned()));
        for &at in &order.sorted {
            if self.stone(&drafts[at], &drafts).is_some() {
                self.broken.remove(drafts[at].section.name());
            }
        }
    }

    fn draft<'s>(&self, section: &'s Section<'s>) -> Draft<'s> {
        let kind = section.get::<String>("kind").and_then(|name| {
            let unknown = || Problem::unknown("kind of stone", &name, self.stone_kinds());
            let kind = self.kinds().find(|kind| kind.name() == name).ok_or_else(|| {
                match self.registry.spies().iter().any(|kind| kind.about.name == name) {
                    true => unknown().help(format!("`{name}` is a kind of spy, so it goes under `[spies]`")),
                    false => unknown(),
                }
            });
            section.ok("kind", kind)
        });
        let known = [&COMMON[..], kind.map_or(&[], |kind| kind.keys())].concat();
        for (key, like) in [("kind", "\"filter\""), ("from", "\"cpu\"")] {
            // With no kind to list the keys, nothing else would report a slip.
            section.require(key, if kind.is_some() { &known } else { &[] }, like);
        }
        let listed = section.list("from");
        if let Some(count) = listed.as_ref().map(Vec::len).filter(|count| !(1..=MAX_INPUTS).contains(count)) {
            let message = format!("`from` has {count} streams, and must have 1 to {MAX_INPUTS}");
            section.error(Problem::new(message).under("from"));
        }
        let from = listed.filter(|from| from.len() <= MAX_INPUTS).unwrap_or_default();
        Draft { section, kind, from, merged_by: None, read: false }
    }

    /// The stream of each name in `from`, or `None` where an error has been reported.
    fn inputs(&self, draft: &Draft<'_>) -> Vec<Option<StreamId>> {
        let mut seen = HashSet::new();
        let input = |(at, &name): (usize, &&str)| {
            let twice =
                || Problem::new(format!("`{name}` is listed twice")).help("each record would count twice; remove one");
            let stream =
                if seen.insert(name.to_owned()) { self.stream(name, Some(draft.section.name())) } else { Err(twice()) };
            draft.section.ok("from", stream.map_err(|problem| problem.under(at))).flatten()
        };
        draft.from.iter().enumerate().map(input).collect()
    }

    /// Adds a stone to the graph. `None` if too little is known of its streams.
    fn stone(&mut self, draft: &Draft<'_>, drafts: &[Draft<'_>]) -> Option<()> {
        let (section, name) = (draft.section, draft.section.name());
        let inputs = self.inputs(draft);
        let kind = draft.kind?;
        let from: Vec<StreamId> = inputs.iter().flatten().copied().collect();
        let flows = || from.iter().map(|id| &self.flows[id.0]);
        let whole = !from.is_empty() && from.len() == inputs.len();
        let mut flow = Flow {
            doubtful: !whole || flows().any(|flow| flow.doubtful),
            bridged: flows().any(|flow| flow.bridged),
            delay: flows().map(|flow| flow.delay).max().unwrap_or_default(),
            partial: None,
        };
        flow.doubtful |= !self.check_partial_inputs(draft, &inputs, drafts);
        let on = from.iter().fold(HostSet::default(), |on, id| on.union(&self.graph.streams[id.0].on));
        let setup = self.setup(draft, &inputs, &flow)?;
        let fingerprint = self.fingerprint(draft, &setup, &from);
        let across_hosts = self.across_hosts(draft, &from);
        if whole {
            self.check_placement(draft, &from, &on, across_hosts && !setup.partial);
        }

        let passed_on = || vec![Port { suffix: None, shapes: setup.shapes().cloned().collect() }];
        let (own, mut problems, mut place) = (section.own_keys(&COMMON), Vec::new(), on.clone());
        let mut ports = Vec::new();
        let body = match kind {
            Kind::Bridge => {
                let bridge = self.bridge(section);
                (ports, place, flow.bridged) = (passed_on(), bridge.to.clone(), true);
                flow.delay = flow.delay.saturating_add(bridge.flush);
                flow.partial = from.iter().find_map(|id| self.flows[id.0].partial.clone());
                Some(Body::Bridge(bridge))
            }
            Kind::Sink(kind) => kind.configure(&own, &setup, &mut problems).map(Body::Sink),
            Kind::Step(kind) => kind.configure(&own, setup.clone(), &mut problems).map(|blueprint| {
                ports = blueprint.outline.ports.clone();
                let windowing = blueprint.outline.windowing.clone();
                flow.delay = flow.delay.saturating_add(windowing.as_ref().map_or(Duration::ZERO, |it| it.wait));
                let partial = |windowing| Partial { stone: name.into(), windowing, fingerprint, across_hosts };
                flow.partial = windowing.filter(|_| setup.partial).map(partial);
                Body::Step(blueprint)
            }),
        };
        let miskeyed = problems.iter().any(|problem| casts_doubt(problem, kind.keys(), &COMMON));
        report(section, problems, flow.doubtful, body.is_none());
        let body = body.filter(|_| !miskeyed)?;

        if self.graph.streams.len() + ports.len() > MAX_STREAMS {
            section.error(Problem::new(format!("the graph has more than {MAX_STREAMS} streams")));
            return None;
        }
        let position = self.graph.stones.len();
        let mut outputs = Vec::new();
        for Port { suffix, mut shapes } in ports {
            let mut seen = HashSet::new();
            shapes.retain(|shape| seen.insert((shape.schema.id(), shape.open)));
            if shapes.len() > MAX_SHAPES {
                let message =
                    format!("`{name}` carries {} kinds of record, and the limit is {MAX_SHAPES}", shapes.len());
                section.error(Problem::new(message).help("share its inputs among several stones").under("from"));
                (shapes, flow.doubtful) = (Vec::new(), true);
            }
            let stream = suffix.map_or(name.into(), |suffix| format!("{name}.{suffix}"));
            outputs.push(self.add_stream(stream, Producer::Stone(position), shapes, place.clone(), flow.clone()));
        }
        for (at, id) in from.iter().enumerate() {
            self.graph.streams[id.0].readers.push((position, at));
        }
        let (name, kind, section) = (name.into(), kind.name(), section.keys.clone());
        self.graph.stones.push(StoneDef { name, kind, from, outputs, on, body, fingerprint, section });
        Some(())
    }

    /// What a stone's kind is told. An input in doubt may have any field.
    fn setup(&self, draft: &Draft<'_>, inputs: &[Option<StreamId>], flow: &Flow) -> Option<Setup> {
        let anything = Shape::open(Schema::new("", []).ok()?);
        let input = |(&name, id): (&&str, &Option<StreamId>)| match id.filter(|_| !flow.doubtful) {
            Some(id) => Input {
                partial: self.flows[id.0].partial.as_ref().map(|partial| partial.windowing.clone()),
                ..Input::new(name, self.graph.streams[id.0].shapes.clone())
            },
            None => Input::new(name, vec![anything.clone()]),
        };
        let mut inputs: Vec<Input> = draft.from.iter().zip(inputs).map(input).collect();
        if inputs.is_empty() {
            inputs.push(Input::new("", vec![anything]));
        }
        let partial = draft.merged_by.is_some() && ["window", "merge"].contains(&draft.kind());
        Some(Setup { partial, delay: flow.delay, ..Setup::new(draft.section.name(), inputs) })
    }

    fn fingerprint(&self, draft: &Draft<'_>, setup: &Setup, from: &[StreamId]) -> Fingerprint {
        let own = draft.section.own_keys(&COMMON);
        let own = if draft.kind() == BRIDGE.name { unordered(own, "spool") } else { own };
        let mut form = Canonical::default();
        form.text("stone").text(&setup.name).text(draft.kind()).section(&own).number(setup.partial.into());
        draft.from.iter().fold(&mut form, |form, name| form.text(name));
        let windows =
            from.iter().filter(|_| draft.kind() == "merge").filter_map(|id| self.flows[id.0].partial.as_ref());
        windows.fold(&mut form, |form, window| form.number(window.fingerprint.0)).finish()
    }
}

/// Reports a kind's problems. With its inputs in doubt, only those with its own keys can be trusted.
fn report(section: &Section<'_>, mut problems: Problems, doubtful: bool, refused: bool) {
    if doubtful {
        let own = |key: &String| key != "from";
        problems.retain(|problem| problem.path.first().map_or(problem.message.starts_with("missing key"), own));
    } else if refused && problems.is_empty() {
        problems.push(Problem::new("this stone's kind refused its keys"));
    }
    problems.into_iter().for_each(|problem| section.error(problem));
}
