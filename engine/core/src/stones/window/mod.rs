//! The `window` stone, which aggregates records on event time, and `merge`, which joins its partial results.

mod aggregate;
mod exact;
mod hosts;
mod merge;
mod ranges;
mod rows;
mod sketch;
mod spec;
#[cfg(test)]
mod tests;
mod timeline;

use std::sync::Arc;
use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::units::Span;
use cairn_proto::{Batch, Mono, Now, Schema, Time, Value, column};
use indexmap::IndexMap;
use serde::Deserialize;

pub(super) use self::aggregate::{Function, SECOND, Tally};
pub(super) use self::merge::Merge;
use self::spec::Spec;
pub(super) use self::spec::{function, takes};
use self::timeline::Timeline;
use super::grouping::Keyer;
use super::{Context, Memory, Outline, Setup, Stone, StoneKind, Windowing};
use crate::expr::{PerSchema, Program};

/// The version of saved state, and of the state in a partial row.
const VERSION: u8 = 1;

const WAIT: Key = Key::optional(
    "wait",
    "`\"5s\"`",
    "How long to wait for a host that has not caught up, after the window's end or its last record. Time that the \
     graph itself spends in `flush` and in earlier windows is added.",
);
const REVISE: Key = Key::optional(
    "revise",
    "`\"10m\"`",
    "How long a window that closed incomplete is kept, to be revised. A complete one is kept for no longer than it \
     would have waited.",
);

fn default_wait() -> Span {
    Span(Duration::from_secs(5))
}

fn default_revise() -> Span {
    Span(Duration::from_secs(600))
}

pub(super) struct Window;

#[derive(Deserialize)]
pub(super) struct Config {
    size: Span,
    slide: Option<Span>,
    by: Option<Vec<String>>,
    set: IndexMap<String, String>,
    #[serde(default = "default_wait")]
    wait: Span,
    #[serde(default = "default_revise")]
    revise: Span,
}

impl StoneKind for Window {
    type Config = Config;
    const ABOUT: About = About {
        name: "window",
        text: "Aggregates records over stretches of their `time`, and emits a row for each window and group.\n\n\
            | Aggregate | Gives |\n|---|---|\n\
            | `count()`, `count(x)` | The number of records, or of those where `x` is not null. |\n\
            | `sum(x)` | The exact sum, or null if it overflows its type. |\n\
            | `min(x)`, `max(x)` | The least or greatest number or string. |\n\
            | `mean(x)`, `stddev(x)` | The mean, and the population's standard deviation. |\n\
            | `quantile(x, 0.99)` | A value within 0.8% of the true one. The error grows if the values fill more than \
            19 decades. |\n\
            | `histogram(x, [1, 10])` | The seconds spent at or below 1, above that up to 10, and above 10. |\n\
            | `first(x)`, `last(x)` | The value with the earliest or latest `time`. A tie gives the least value for \
            `first` and the greatest for `last`. |\n\n\
            `x` is any expression, and a bool counts as 0 or 1. Nulls are skipped, and an aggregate of nothing is \
            null. Means, deviations, quantiles and histograms weigh a sample by its interval and an event as one \
            second, so a host that is sampled ten times as often does not count tenfold.\n\n\
            A row's `time` is the window's start. Its `host` is the group's, or else the host that made it. After \
            the `by` fields and the aggregates it has:\n\n\
            | Field | Meaning |\n|---|---|\n\
            | `hosts` | How many hosts have a record in the row. |\n\
            | `expected` | How many feed the stone: 1 if it groups by host, and null if that is unknown. |\n\
            | `complete` | Whether every host had passed the window's end. |\n\
            | `revision` | 0 at first. After late records, 1, 2 and so on mark a row that replaces the one before. \
            Null marks a row of only the late records of a window that was no longer kept, which adds to the one \
            before. |\n\n\
            Revisions are rows like any other, so a stone that adds rows up should read only those with \
            `revision == 0`. If a `merge` reads the window, it emits partial rows that only a `merge` can use.\n\n\
            It holds up to 2,097,152 groups over all its windows, and beyond that closes the oldest early.",
        keys: &[
            Key::required("size", "The length of a window, in whole milliseconds."),
            Key::optional(
                "slide",
                "`size`",
                "The time from one window's start to the next, counted from midnight UTC in 1970. `size` may be up \
                 to 3600 times the longest duration that divides both.",
            ),
            Key::optional("by", "`host` and the key fields", "The fields to group by. `[]` makes one group of all."),
            Key::required("set", "The aggregates by name, as in `{ peak = \"max(percent)\" }`."),
            WAIT,
            REVISE,
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        outline(Arc::new(Spec::new(config, setup)?), setup, config.wait)
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        let spec = Spec::new(config, setup).expect("the window has passed its check");
        Box::new(Running::<Records>::new(Timeline::new(Arc::new(spec), setup, config.wait.0, config.revise.0)))
    }
}

fn outline(spec: Arc<Spec>, setup: &Setup, wait: Span) -> Result<Outline, Problems> {
    let mut outline = Outline::new(spec.shapes(setup).map_err(Problem::from)?, Memory::Other);
    outline.windowing = Some(Windowing { pane: spec.grid.duration(1), wait: wait.0, spec });
    Ok(outline)
}

/// How the batches of one schema get into a timeline.
trait Reader: Send + 'static {
    /// Adds what the graph's author should know to `flaws`.
    fn bind(spec: &Spec, schema: &Schema, flaws: &mut Vec<String>) -> Self;
    fn read(&mut self, batch: &Batch, spec: &Spec, timeline: &mut Timeline, cx: &mut Context<'_>);
}

/// Reads plain records.
struct Records {
    keyer: Keyer,
    /// One for each measure that has an argument.
    programs: Vec<Option<Program>>,
    key: Vec<u8>,
}

impl Reader for Records {
    fn bind(spec: &Spec, schema: &Schema, flaws: &mut Vec<String>) -> Records {
        let mut keyer = spec.grouping.bind(schema);
        flaws.append(&mut keyer.flaws);
        let programs: Vec<_> = spec.measures.iter().map(|of| Some(of.argument.as_ref()?.bind(schema))).collect();
        for aggregate in &spec.aggregates {
            let Some(program) = &programs[aggregate.measure] else { continue };
            flaws.extend_from_slice(program.flaws());
            if !spec::takes(&aggregate.function, program.ty()) {
                let (name, ty) = (&aggregate.name, program.ty());
                flaws.push(format!("`{name}` skips values from `{}` that are of type {ty}", schema.name()));
            }
        }
        Records { keyer, programs, key: Vec::new() }
    }

    fn read(&mut self, batch: &Batch, spec: &Spec, timeline: &mut Timeline, cx: &mut Context<'_>) {
        let arguments: Vec<_> = self.programs.iter_mut().map(|program| Some(program.as_mut()?.eval(batch))).collect();
        let [times, hosts, intervals] = [column::TIME, column::HOST, column::INTERVAL].map(|at| batch.column(at).slots);
        let time = |row: usize| Time(times[row].cast_signed());
        let mut start = 0;
        while start < batch.len() {
            // A run of rows of one pane and group is looked up once.
            let pane = spec.grid.pane_at(time(start));
            let span = spec.grid.start(pane)..spec.grid.start(pane + 1);
            let differs = |&row: &usize| !span.contains(&time(row)) || !self.keyer.same(batch, start, row);
            let run = start..(start + 1..batch.len()).find(differs).unwrap_or(batch.len());
            self.keyer.write(&mut self.key, batch, start);
            let names = hosts[run.clone()].chunk_by(|a, b| a == b).map(|same| batch.parts().heap.str(same[0]));
            let group = timeline.group(pane, &self.key, names, cx);
            for ((measure, tally), argument) in spec.measures.iter().zip(&mut group.tallies).zip(&arguments) {
                let Some(values) = argument else {
                    measure.function.merge(tally, &Tally::Count(run.len() as u64));
                    continue;
                };
                for row in run.clone() {
                    let Some(slot) = values.column.get(row) else { continue };
                    let value: Value<'_> = values.heap.value(values.ty, slot);
                    measure.function.add(
                        tally,
                        value,
                        time(row),
                        if intervals[row] == 0 { SECOND } else { intervals[row] },
                    );
                }
            }
            start = run.end;
        }
    }
}

struct Running<R> {
    timeline: Timeline,
    readers: PerSchema<R>,
}

impl<R> Running<R> {
    fn new(timeline: Timeline) -> Running<R> {
        Running { timeline, readers: PerSchema::default() }
    }
}

impl<R: Reader> Stone for Running<R> {
    fn push(&mut self, _input: usize, batch: Batch, cx: &mut Context<'_>) {
        let (spec, mut flaws) = (self.timeline.spec.clone(), Vec::new());
        let reader = self.readers.get(batch.schema(), |schema| R::bind(&spec, schema, &mut flaws));
        self.timeline.rows.warned.each(flaws, cx);
        reader.read(&batch, &spec, &mut self.timeline, cx);
        self.timeline.settle(cx);
    }

    fn advance(&mut self, progress: Time, cx: &mut Context<'_>) -> Time {
        self.timeline.advance(progress, cx)
    }

    fn deadline(&self) -> Option<Mono> {
        self.timeline.deadline()
    }

    fn finish(&mut self, progress: Time, cx: &mut Context<'_>) {
        self.timeline.finish(progress, cx);
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.timeline.save()
    }

    fn restore(&mut self, state: &[u8], now: Now) -> Result<(), String> {
        self.timeline.restore(state, now)
    }
}
