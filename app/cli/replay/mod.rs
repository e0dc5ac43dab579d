//! `cairn replay`: runs history through a graph, with no spy, sink or network.

mod feeds;
mod slices;

use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use cairn_core::Registry;
use cairn_core::graph::{Bench, Body, Graph, Producer, StreamId};
use cairn_proto::text::printable;
use cairn_proto::{Batch, BatchBuilder, Field, Schema, Type};
use indicatif::ProgressBar;

use self::slices::Slices;
use super::diagnostics::{self, count};
use super::range::{self, Range};
use super::remote::{Remote, warn_of};
use super::{Global, progress};
use crate::show::Printer;

/// About the most memory that stored records take at one time.
const SLICE_BYTES: usize = 128 << 20;

/// Run history through a graph, to see what its rules would have done
///
/// Each table feeds the stream of its name. No sink is opened, and nothing is deployed or sent anywhere.
#[derive(clap::Args)]
pub struct Args {
    /// The graph file, or - for standard input
    graph: PathBuf,
    /// Print this stream. It may be given several times [default: the streams that reach a sink]
    #[arg(long, value_name = "STREAM", value_delimiter = ',')]
    show: Vec<String>,
    #[command(flatten)]
    range: Range,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub fn run(self, global: &Global, registry: &Registry) -> anyhow::Result<ExitCode> {
        let Some(graph) = diagnostics::load(&self.graph, registry, global.json)? else { return Ok(ExitCode::FAILURE) };
        let (shown, range) = (self.shown(&graph)?, self.range.selection_in("", &graph.text)?);
        let history = self.remote.history(global)?;
        let feeds = feeds::find(&graph, &shown, &history, &range)?;
        let selections: Vec<_> = feeds.iter().map(|feed| feed.selection.clone()).collect();
        let mut slices = Slices::new(&history, &selections, SLICE_BYTES)?;

        let fed: Vec<StreamId> = feeds.iter().map(|feed| feed.stream).collect();
        let (mut bench, mut records, mut times) = (Bench::new(&graph, &fed, &shown), 0, None);
        let mut screen = Screen::new(&graph, &shown, global.json);
        // Records on the same terminal would tear it.
        let bar = match std::io::stdout().is_terminal() {
            true => ProgressBar::hidden(),
            false => progress::bar(slices.estimate, "records"),
        };
        let played = slices.play(|feed, time, batch| {
            records += batch.len();
            bar.inc(batch.len() as u64);
            times = Some((times.map_or(time, |(first, _)| first), time));
            bench.push(fed[feed], batch);
            screen.print(bench.take())
        });
        bar.finish_and_clear();
        warn_of(&Vec::from_iter(slices.warnings));
        played?;
        let Some((first, last)) = times else {
            return Err(anyhow!(
                "no stored record is in that range; `cairn query --tables` shows the times that history has"
            ));
        };
        // Up to a `--to` that has passed, it is known that nothing more came.
        let end = if range.to <= range::now() { range.to } else { last };
        bench.wait_until(end);
        let notes = bench.finish(end);
        screen.print(bench.take())?;
        screen.finish()?;

        warn_of(&notes);
        let counts = shown.iter().map(|it| format!("{} of `{}`", screen.counts[it.0], graph.streams[it.0].name));
        let (records, counts) = (count(records, "record", "records"), counts.collect::<Vec<_>>().join(", "));
        eprintln!("replayed {records} from {first} to {last}, which gave {}", printable(&counts));
        Ok(ExitCode::SUCCESS)
    }

    /// The streams to print. A bridge changes nothing, so it stands for its inputs, and no record shows twice.
    fn shown(&self, graph: &Graph) -> anyhow::Result<Vec<StreamId>> {
        let named = self.show.iter().map(|name| graph.stream(name)).collect::<Result<Vec<_>, _>>();
        let mut wanted = named.map_err(|problem| anyhow!("--show: {}", printable(&problem.to_string())))?;
        if wanted.is_empty() {
            wanted.extend(graph.stones.iter().filter(|stone| stone.outputs.is_empty()).flat_map(|sink| &sink.from));
        }
        if wanted.is_empty() {
            let outputs = graph.stones.iter().flat_map(|stone| &stone.outputs);
            wanted.extend(outputs.filter(|output| graph.streams[output.0].readers.is_empty()));
        }
        ensure!(!wanted.is_empty(), "the graph has no stones, so say what to print with --show STREAM");
        let mut marked = vec![false; graph.streams.len()];
        wanted.iter().for_each(|stream| marked[stream.0] = true);
        for (at, stream) in graph.streams.iter().enumerate().rev() {
            if let Producer::Stone(stone) = stream.producer
                && matches!(graph.stones[stone].body, Body::Bridge(_))
                && std::mem::take(&mut marked[at])
            {
                graph.stones[stone].from.iter().for_each(|input| marked[input.0] = true);
            }
        }
        Ok((0..marked.len()).filter(|&at| marked[at]).map(StreamId).collect())
    }
}

/// Prints records, each with its stream's name if there are several streams.
struct Screen<'g> {
    graph: &'g Graph,
    labelled: bool,
    printer: Printer,
    out: BufWriter<std::io::StdoutLock<'static>>,
    /// By stream: how many records it has had.
    counts: Vec<usize>,
}

impl<'g> Screen<'g> {
    fn new(graph: &'g Graph, shown: &[StreamId], json: bool) -> Screen<'g> {
        let (out, counts) = (BufWriter::new(std::io::stdout().lock()), vec![0; graph.streams.len()]);
        Screen { graph, labelled: shown.len() > 1, printer: Printer::new(json), out, counts }
    }

    fn print(&mut self, seen: Vec<(StreamId, Batch)>) -> anyhow::Result<()> {
        for run in seen.chunk_by(|a, b| a.0 == b.0 && a.1.schema() == b.1.schema()) {
            let (stream, batch) = (run[0].0, Batch::concat(&run.iter().map(|it| it.1.clone()).collect::<Vec<_>>()));
            self.counts[stream.0] += batch.len();
            let labelled = self.labelled.then(|| label(&batch, &self.graph.streams[stream.0].name)).flatten();
            self.printer.print(&labelled.unwrap_or(batch), &mut self.out)?;
        }
        // An alert may be rare, and should show when it is found.
        if !seen.is_empty() && self.out.get_ref().is_terminal() { self.finish() } else { Ok(()) }
    }

    fn finish(&mut self) -> anyhow::Result<()> {
        Ok(self.out.flush()?)
    }
}

/// The same records with a first field `stream`, which gets underscores in front if the name is taken.
fn label(batch: &Batch, stream: &str) -> Option<Batch> {
    let (schema, mut name) = (batch.schema(), "stream".to_owned());
    while schema.position(&name).is_some() {
        name.insert(0, '_');
    }
    let fields = std::iter::once(Field::gauge(name, Type::Str)).chain(schema.fields().iter().cloned());
    let mut labelled = BatchBuilder::new(Schema::new(schema.name(), fields).ok()?);
    for record in batch.records() {
        let mut row = labelled.row(record.stamp());
        row.push(stream);
        record.fields().for_each(|(_, value)| _ = row.push(value));
    }
    Some(labelled.finish())
}
