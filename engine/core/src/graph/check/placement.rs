//! Checks that concern where stones run, and where partial windows may go.

use cairn_proto::kind::Problem;

use super::stones::Draft;
use super::{Checker, Partial};
use crate::graph::source::Section;
use crate::graph::{HostSet, StreamId};

impl Checker<'_> {
    /// Reports partial windows that go anywhere but to a `merge`. Returns whether all is well.
    pub(super) fn check_partial_inputs(
        &self,
        draft: &Draft<'_>,
        inputs: &[Option<StreamId>],
        drafts: &[Draft<'_>],
    ) -> bool {
        let partial = |(at, id): (usize, &Option<StreamId>)| Some((at, self.flows[(*id)?.0].partial.as_ref()?));
        let Some((at, partial)) = inputs.iter().enumerate().find_map(partial) else { return true };
        let (name, stream) = (draft.section.name(), draft.from[at]);
        let problem = match draft.kind() {
            "merge" => return true,
            "bridge" if inputs.len() > 1 => {
                Problem::new(format!("`{name}` mixes the partial windows of `{}` with other records", partial.stone))
                    .help(format!("give `{stream}` a bridge of its own"))
            }
            "bridge" if draft.read => return true,
            "bridge" => Problem::new(format!("`{name}` carries partial windows, and no `merge` reads it"))
                .help(format!("add a `merge` with `from = \"{name}\"`, or remove this bridge")),
            _ => {
                let window = drafts.iter().find(|draft| draft.section.name() == partial.stone);
                only_for_merge(stream, partial, window.and_then(|window| window.merged_by))
            }
        };
        draft.section.error(problem.under(at).under("from"));
        false
    }

    /// Whether a `window` or `merge` puts records of different hosts in one window.
    pub(super) fn across_hosts(&self, draft: &Draft<'_>, from: &[StreamId]) -> bool {
        let host = |key: &toml::Value| key.as_str() == Some("host");
        match (draft.kind(), draft.section.keys.get("by")) {
            ("window", Some(toml::Value::Array(by))) => !by.iter().any(host),
            ("window", Some(by)) => !host(by),
            ("merge", _) => from.iter().flat_map(|id| &self.flows[id.0].partial).any(|partial| partial.across_hosts),
            _ => false,
        }
    }

    /// `whole` says that the stone's windows claim to cover many hosts, and that nothing merges them further.
    pub(super) fn check_placement(&self, draft: &Draft<'_>, from: &[StreamId], on: &HostSet, whole: bool) {
        let (section, name) = (draft.section, draft.section.name());
        let streams: Vec<_> = from.iter().map(|id| &self.graph.streams[id.0]).collect();
        if streams.iter().any(|stream| stream.on.is_empty()) {
            return;
        }
        let moved = |at: usize| self.flows[from[at].0].bridged || streams[at].on == HostSet::ranger();
        let apart = |a: usize, b: usize| {
            let (a, b) = (streams[a], streams[b]);
            format!("`{}` is on {}, and `{}` is on {}", a.name, a.on, b.name, b.on)
        };
        let differs = |from: usize| (0..streams.len()).find(|&at| streams[at].on != streams[from].on);
        let common = || streams.iter().fold(on.clone(), |common, stream| common.intersection(&stream.on));
        match draft.kind() {
            "bridge" => {}
            "join" if common().is_empty() => {
                let message = format!("the inputs of `{name}` never meet: {}", apart(0, differs(0).unwrap_or(0)));
                section.error(Problem::new(message).help("bring them to one host with a bridge").under("from"));
            }
            "buffer" if from.iter().any(|id| self.flows[id.0].bridged) => {
                let problem = Problem::new("a buffer cannot come after a bridge")
                    .help("it saves the network by holding records where they begin, so put it before the bridge");
                section.error(problem.under("from"));
            }
            _ => {
                if let Some((a, b)) = (0..streams.len()).find(|&at| moved(at)).and_then(|a| Some((a, differs(a)?))) {
                    let message = format!("`{name}` runs apart in several places: {}", apart(a, b));
                    let help = "a stone runs wherever an input is; to have all in one place, add a bridge";
                    section.warn(Problem::new(message).help(help).under("from"));
                }
            }
        }
        if whole && (on.has_all() || on.listed() + usize::from(on.has_ranger()) > 1) {
            let message = format!("`{name}` runs on each of {on}, so each of its results covers only a part");
            let help = "for one result, follow it with a bridge to one host and a `merge`; for one per host, put \"host\" in `by`";
            section.warn(Problem::new(message).help(help).under("by"));
        }
    }

    pub(super) fn idle_buffers(&self, sections: &[Section<'_>]) {
        for (at, stone) in self.graph.stones.iter().enumerate().filter(|(_, stone)| stone.kind == "buffer") {
            let released = self.graph.zooms.iter().any(|zoom| zoom.release.contains(&at));
            if let Some(section) = sections.iter().find(|section| !released && section.name() == stone.name) {
                let problem = Problem::new(format!("no zoom releases `{}`, so it never emits a record", stone.name));
                section.warn(problem.help(format!("add `release = \"{}\"` to a zoom", stone.name)));
            }
        }
    }
}

/// Why `stream` cannot be read as records.
pub(super) fn only_for_merge(stream: &str, partial: &Partial, merge: Option<&str>) -> Problem {
    let merge = merge.map_or("the `merge`".into(), |merge| format!("`{merge}`"));
    Problem::new(format!("`{stream}` carries partial windows, which only a `merge` can read"))
        .help(format!("read {merge} instead, or add a window like `{}` that no merge reads", partial.stone))
}
