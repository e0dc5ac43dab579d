//! `cairn check`: finds a graph file's mistakes, and says what it would run where.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use cairn_core::Registry;
use cairn_core::graph::{self, Graph, HostSet, Producer, Promise, Routes, StoneDef, Stream};
use cairn_proto::kind::Shape;
use cairn_proto::text::printable;
use serde_json::json;

use super::diagnostics::{self, count};
use super::reference::FieldEntry;
use super::table::{self, aligned};

/// Check a graph file, and show what it would run where
#[derive(clap::Args)]
pub struct Args {
    /// The graph file, or - for standard input
    graph: PathBuf,
    /// List the fields of each stream
    #[arg(long, conflicts_with = "draw")]
    fields: bool,
    /// Print a drawing of the graph instead
    #[arg(long, value_name = "FORMAT")]
    draw: Option<Drawing>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Drawing {
    /// For Graphviz, as in `| dot -Tsvg > graph.svg`
    Dot,
    /// For Markdown pages
    Mermaid,
}

/// A line of the summary: a stream, or a sink.
struct Line<'g> {
    name: &'g str,
    kind: &'static str,
    on: &'g HostSet,
    from: Vec<&'g str>,
    shapes: &'g [Shape],
}

impl Args {
    pub fn run(self, global: &super::Global, registry: &Registry) -> anyhow::Result<ExitCode> {
        let Some(graph) = diagnostics::load(&self.graph, registry, global.json)? else { return Ok(ExitCode::FAILURE) };
        let drawing = self.draw.map(|format| match format {
            Drawing::Dot => graph::dot(&graph),
            Drawing::Mermaid => graph::mermaid(&graph),
        });
        let routes = Routes::new(&graph).map_err(anyhow::Error::msg)?.promises(&graph);
        let out = &mut std::io::stdout().lock();
        match drawing {
            _ if global.json => writeln!(out, "{}", self.json(&graph, &routes, drawing))?,
            Some(drawing) => out.write_all(drawing.as_bytes())?,
            None => self.summary(out, &graph, &routes)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn json(&self, graph: &Graph, routes: &[Promise], drawing: Option<String>) -> serde_json::Value {
        let shape = |shape: &Shape| json!({ "name": shape.schema.name(), "open": shape.open, "fields": FieldEntry::all(shape, &[]) });
        let entry = |line: Line| {
            let mut entry =
                json!({ "name": line.name, "kind": line.kind, "on": line.on.to_string(), "from": line.from });
            if self.fields && !line.shapes.is_empty() {
                entry["shapes"] = line.shapes.iter().map(shape).collect();
            }
            entry
        };
        let (streams, sinks): (Vec<_>, Vec<_>) =
            (streams(graph).map(entry).collect(), sinks(graph).map(entry).collect());
        let mut report = json!({ "ok": true, "errors": [], "warnings": graph.warnings, "streams": streams, "sinks": sinks, "routes": routes });
        if let Some(drawing) = drawing {
            report["drawing"] = drawing.into();
        }
        report
    }

    fn summary(&self, out: &mut impl Write, graph: &Graph, routes: &[Promise]) -> std::io::Result<()> {
        let spies = count(graph.spies.iter().filter(|spy| !spy.implicit).count(), "spy", "spies");
        let (stones, zooms) = (count(graph.stones.len(), "stone", "stones"), count(graph.zooms.len(), "zoom", "zooms"));
        writeln!(out, "{} is valid: {spies}, {stones}, {zooms}", diagnostics::name(&self.graph))?;
        for (title, lines) in [("STREAM", streams(graph).collect::<Vec<_>>()), ("SINK", sinks(graph).collect())] {
            let cells =
                |line: &Line| [line.name.into(), line.kind.into(), graph.describe(line.on), line.from.join(", ")];
            let heading = [title, "KIND", "ON", "FROM"].map(String::from);
            let table = aligned([heading].into_iter().chain(lines.iter().map(cells)).collect());
            if !lines.is_empty() {
                writeln!(out, "\n{}", table[0])?;
            }
            for (line, row) in lines.iter().zip(&table[1..]) {
                writeln!(out, "{row}")?;
                for shape in line.shapes.iter().filter(|_| self.fields) {
                    fields(out, shape, line.shapes.len() > 1)?;
                }
            }
        }
        table::print(
            out,
            "\n",
            ["ROUTE", "GUARANTEE"],
            routes.iter().map(|it| [it.route.clone(), it.guarantee.to_string()]),
        )?;
        let caveats: std::collections::BTreeSet<_> = routes.iter().flat_map(|route| &route.caveats).collect();
        caveats.into_iter().try_for_each(|caveat| writeln!(out, "note: {caveat}"))
    }
}

fn inputs<'g>(graph: &'g Graph, stone: &StoneDef) -> Vec<&'g str> {
    stone.from.iter().map(|stream| graph.streams[stream.0].name.as_str()).collect()
}

fn streams(graph: &Graph) -> impl Iterator<Item = Line<'_>> {
    graph.streams.iter().filter_map(|Stream { name, producer, shapes, on, .. }| {
        let (kind, from) = match *producer {
            Producer::Spy(at) if graph.hides(&graph.spies[at]) => return None,
            Producer::Spy(at) => (graph.spies[at].kind, Vec::new()),
            Producer::Stone(at) => (graph.stones[at].kind, inputs(graph, &graph.stones[at])),
        };
        Some(Line { name, kind, on, from, shapes })
    })
}

fn sinks(graph: &Graph) -> impl Iterator<Item = Line<'_>> {
    let sinks = graph.stones.iter().filter(|stone| stone.outputs.is_empty());
    sinks.map(|sink| Line { name: &sink.name, kind: sink.kind, on: &sink.on, from: inputs(graph, sink), shapes: &[] })
}

fn fields(out: &mut impl Write, shape: &Shape, titled: bool) -> std::io::Result<()> {
    if titled {
        writeln!(out, "  records of {}:", printable(shape.schema.name()))?;
    }
    let rows = FieldEntry::all(shape, &[]).into_iter().map(|it| [it.name, it.r#type, it.role, it.unit]);
    let more = shape.open.then(|| "(and any others)".into());
    aligned(rows.collect()).into_iter().chain(more).try_for_each(|row| writeln!(out, "    {row}"))
}
