//! The `merge` stone: reads a window's partial rows in place of its records.

use std::sync::Arc;

use cairn_proto::kind::{About, Problem, Problems};
use cairn_proto::units::Span;
use cairn_proto::{Batch, Schema, column};
use serde::Deserialize;

use super::spec::{PARTIAL, Spec};
use super::timeline::Timeline;
use super::{REVISE, Reader, Running, WAIT, default_revise, default_wait, outline};
use crate::stones::grouping::Keyer;
use crate::stones::{Context, Outline, Setup, Stone, StoneKind};

pub(in crate::stones) struct Merge;

#[derive(Deserialize)]
pub(in crate::stones) struct Config {
    #[serde(default = "default_wait")]
    wait: Span,
    #[serde(default = "default_revise")]
    revise: Span,
}

impl StoneKind for Merge {
    type Config = Config;
    const ABOUT: About = About {
        name: "merge",
        text: "Combines the partial results of one `window` that runs on many hosts into whole rows.\n\n\
            The rows are exactly those that one window over all the records would give, however the records were \
            split: it adds sums and sketches, and never takes a mean of means. Only bridges and other merges may lie \
            between the window and the merge. The last merge of a chain slides, revises and emits the fields that \
            `window` describes, with the same limits.",
        keys: &[WAIT, REVISE],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        outline(spec_of(setup)?, setup, config.wait)
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        let spec = spec_of(setup).expect("the merge has passed its check");
        Box::new(Running::<Partials>::new(Timeline::new(spec, setup, config.wait.0, config.revise.0)))
    }
}

/// The one window that all the inputs come from.
fn spec_of(setup: &Setup) -> Result<Arc<Spec>, Problems> {
    let (mut first, mut problems) = (None::<(&str, Arc<Spec>)>, Problems::new());
    for input in &setup.inputs {
        let stream = &input.stream;
        let spec = input.partial.as_ref().and_then(|windowing| windowing.spec.clone().downcast::<Spec>().ok());
        match (spec, &first) {
            (None, _) => problems.push(
                Problem::new(format!("`{stream}` does not carry partial windows"))
                    .help("read a `window` through nothing but bridges, and put other stones after the merge"),
            ),
            (Some(spec), Some((other, known))) if !Arc::ptr_eq(&spec, known) => problems.push(
                Problem::new(format!("`{other}` and `{stream}` come from different windows"))
                    .help("give each window its own merge, or let one window read both sources"),
            ),
            (Some(spec), _) => _ = first.get_or_insert((stream, spec)),
        }
    }
    match first {
        Some((_, spec)) if problems.is_empty() => Ok(spec),
        None if problems.is_empty() => Err(Problem::new("a merge needs a window to read").under("from").into()),
        _ => Err(problems.into_iter().map(|problem| problem.under("from")).collect()),
    }
}

/// Reads partial rows.
struct Partials {
    keyer: Keyer,
    /// Those of the hosts and the state, or `None` if the schema is not that of partial rows.
    columns: Option<(usize, usize)>,
    key: Vec<u8>,
}

impl Reader for Partials {
    fn bind(spec: &Spec, schema: &Schema, _flaws: &mut Vec<String>) -> Partials {
        let keyer = spec.grouping.bind(schema);
        let [hosts, state] = PARTIAL
            .map(|(name, ty)| schema.position(name).filter(|&at| schema.fields()[at].ty == ty).map(column::field));
        Partials { columns: hosts.zip(state).filter(|_| keyer.flaws.is_empty()), keyer, key: Vec::new() }
    }

    fn read(&mut self, batch: &Batch, spec: &Spec, timeline: &mut Timeline, cx: &mut Context<'_>) {
        let heap = &batch.parts().heap;
        let mut malformed = 0;
        for (row, record) in batch.records().enumerate() {
            let pane = spec.grid.pane_at(record.time());
            let parts = self.columns.filter(|_| spec.grid.start(pane) == record.time()).and_then(|(hosts, state)| {
                let array = |column| Some(heap.array(batch.column(column).get(row)?));
                Some((array(hosts)?, spec.unpack(array(state)?.slots)?))
            });
            let Some((hosts, tallies)) = parts else {
                malformed += 1;
                continue;
            };
            self.keyer.write(&mut self.key, batch, row);
            let hosts = hosts.iter().flatten().map(|slot| heap.str(slot));
            spec.merge_tallies(timeline.group(pane, &self.key, hosts, cx), &tallies);
        }
        cx.dropped(malformed, "not a partial row of this window");
    }
}
