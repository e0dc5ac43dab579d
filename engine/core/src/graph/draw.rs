//! Draws a graph for Graphviz or Mermaid, with a frame around what runs on the same hosts.

use cairn_proto::text::printable;
use cairn_proto::units::Span;
use indexmap::IndexMap;

use super::{Body, Graph, HostSet, Producer, StreamId};

/// The most characters in a line of a label.
const WIDTH: usize = 48;
/// The keys that say most about a stone.
const TELLING: [&str; 6] = ["where", "when", "size", "slide", "keep", "path"];

#[derive(Clone, Copy)]
enum Look {
    Spy,
    Step,
    Bridge,
    Sink,
    Zoom,
}

struct Node {
    id: String,
    look: Look,
    lines: Vec<String>,
}

struct Edge {
    from: String,
    to: String,
    label: String,
    /// Control, and not records.
    dashed: bool,
}

/// A drawing in no format yet. Ids are made up, so users' text appears only in labels.
#[derive(Default)]
struct Picture {
    /// By the frame's title. Bridges and zooms lie between frames, under `None`.
    frames: IndexMap<Option<String>, Vec<Node>>,
    edges: Vec<Edge>,
}

fn short(text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let text = printable(&text);
    match text.char_indices().nth(WIDTH) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

impl Picture {
    fn of(graph: &Graph) -> Picture {
        let mut picture = Picture::default();
        let title = |on: &HostSet| match (graph.describe(on), on.to_string()) {
            (group, hosts) if group == hosts => Some(short(&hosts)),
            (group, hosts) => Some(short(&format!("{group}: {hosts}"))),
        };
        for (at, spy) in graph.spies.iter().enumerate().filter(|(_, spy)| !graph.hides(spy)) {
            let pace = match &spy.blueprint.outline {
                _ if !spy.enabled => ", off".into(),
                outline if !outline.has_interval() => String::new(),
                _ => format!(", every {}", Span(spy.every)),
            };
            let lines = vec![spy.name.clone(), format!("{} spy{pace}", spy.kind)];
            picture.node(title(&spy.on), format!("spy{at}"), Look::Spy, lines);
        }
        for (at, stone) in graph.stones.iter().enumerate() {
            let telling =
                TELLING.iter().filter_map(|&key| Some(format!("{key} {}", stone.section.get(key)?.as_str()?)));
            let mut lines: Vec<String> = [stone.name.clone(), stone.kind.into()].into_iter().chain(telling).collect();
            let (frame, look) = match &stone.body {
                Body::Step(_) => (title(&stone.on), Look::Step),
                Body::Sink(_) => (title(&stone.on), Look::Sink),
                Body::Bridge(bridge) => {
                    lines[1] = format!("bridge to {}", graph.describe(&bridge.to));
                    (None, Look::Bridge)
                }
            };
            picture.node(frame, format!("stone{at}"), look, lines);
            stone.from.iter().for_each(|&stream| picture.read(graph, stream, format!("stone{at}"), false));
        }
        for (at, zoom) in graph.zooms.iter().enumerate() {
            let id = format!("zoom{at}");
            let mut lines = vec![zoom.name.clone(), format!("zoom for {}", Span(zoom.lasts))];
            lines.extend(zoom.section.get("when").and_then(toml::Value::as_str).map(|when| format!("when {when}")));
            picture.node(None, id.clone(), Look::Zoom, lines);
            zoom.trigger.iter().for_each(|trigger| picture.read(graph, trigger.watch, id.clone(), true));
            let shown = zoom.enable.iter().filter(|(spy, _)| !graph.hides(&graph.spies[*spy]));
            let spies = shown.map(|&(spy, every)| (format!("spy{spy}"), format!("every {}", Span(every))));
            let buffers = zoom.release.iter().map(|stone| (format!("stone{stone}"), "release".into()));
            let edge = |(to, label)| Edge { from: id.clone(), to, label, dashed: true };
            picture.edges.extend(spies.chain(buffers).map(edge));
        }
        picture
    }

    fn node(&mut self, frame: Option<String>, id: String, look: Look, lines: Vec<String>) {
        let lines = lines.iter().map(|line| short(line)).collect();
        self.frames.entry(frame).or_default().push(Node { id, look, lines });
    }

    fn read(&mut self, graph: &Graph, stream: StreamId, to: String, dashed: bool) {
        let stream = &graph.streams[stream.0];
        let from = match stream.producer {
            Producer::Spy(at) => format!("spy{at}"),
            Producer::Stone(at) => format!("stone{at}"),
        };
        let label = stream.name.split_once('.').map_or(String::new(), |(_, port)| short(port));
        self.edges.push(Edge { from, to, label, dashed });
    }
}

/// The graph in Graphviz's DOT language.
pub fn dot(graph: &Graph) -> String {
    // Graphviz reads HTML entities even in a plain string.
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    let picture = Picture::of(graph);
    let mut out = String::from("digraph cairn {\n");
    for what in ["graph", "node", "edge"] {
        out += &format!("  {what} [fontname=\"Helvetica\", fontsize=11];\n");
    }
    for (at, (title, nodes)) in picture.frames.iter().enumerate() {
        if let Some(title) = title {
            out += &format!("  subgraph cluster{at} {{\n    label=\"{}\"; labeljust=l; color=gray60;\n", escape(title));
        }
        for node in nodes {
            let look = match node.look {
                Look::Spy => "shape=box, style=\"rounded,filled\", fillcolor=\"#dcecfa\"",
                Look::Step => "shape=box",
                Look::Bridge => "shape=hexagon, style=filled, fillcolor=\"#fdf0d0\"",
                Look::Sink => "shape=cylinder, style=filled, fillcolor=\"#e0f2dc\"",
                Look::Zoom => "shape=ellipse, style=dashed",
            };
            let label = node.lines.iter().map(|line| escape(line)).collect::<Vec<_>>().join("\\n");
            out += &format!("    {} [label=\"{label}\", {look}];\n", node.id);
        }
        out += if title.is_some() { "  }\n" } else { "" };
    }
    for Edge { from, to, label, dashed } in &picture.edges {
        // A zoom points back at spies, which must still come first.
        let back = if from.starts_with("zoom") { ", constraint=false" } else { "" };
        let style = if *dashed { ", style=dashed" } else { "" };
        out += &format!("  {from} -> {to} [label=\" {}\"{style}{back}];\n", escape(label));
    }
    out + "}\n"
}

/// The graph as a Mermaid flowchart.
pub fn mermaid(graph: &Graph) -> String {
    let escape = |text: &str| -> String {
        let plain = |c: char| c.is_alphanumeric() || " ,.-_/=".contains(c);
        text.chars().map(|c| if plain(c) { c.into() } else { format!("#{};", u32::from(c)) }).collect()
    };
    let picture = Picture::of(graph);
    let mut out = String::from("flowchart TB\n");
    for (at, (title, nodes)) in picture.frames.iter().enumerate() {
        if let Some(title) = title {
            out += &format!("  subgraph hosts{at}[\"{}\"]\n", escape(title));
        }
        for node in nodes {
            let (open, close) = match node.look {
                Look::Spy => ("(", ")"),
                Look::Step => ("[", "]"),
                Look::Bridge => ("{{", "}}"),
                Look::Sink => ("[(", ")]"),
                Look::Zoom => ("([", "])"),
            };
            let label = node.lines.iter().map(|line| escape(line)).collect::<Vec<_>>().join("<br>");
            out += &format!("    {}{open}\"{label}\"{close}\n", node.id);
        }
        out += if title.is_some() { "  end\n" } else { "" };
    }
    for Edge { from, to, label, dashed } in &picture.edges {
        let label = if label.is_empty() { String::new() } else { format!("|\"{}\"|", escape(label)) };
        out += &format!("  {from} {}{label} {to}\n", if *dashed { "-.->" } else { "-->" });
    }
    out
}
