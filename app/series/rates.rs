//! The `rate` stone outside a graph, so that a chart treats resets and wraps just as a graph does.

use cairn_core::Registry;
use cairn_core::stones::{Context, Output, Setup, Stone};
use cairn_proto::{Batch, Now};

pub(super) struct Rates {
    stone: Box<dyn Stone>,
    /// Records that gave no rate because they were out of order.
    pub dropped: u64,
}

impl Rates {
    pub fn new() -> anyhow::Result<Rates> {
        let registry = Registry::without_sinks();
        let kind = registry.stones().iter().find(|kind| kind.about.name == "rate");
        let setup = Setup::new("rates", Vec::new());
        let blueprint = kind.and_then(|kind| kind.configure(&toml::Table::new(), setup, &mut Vec::new()));
        let blueprint = blueprint.ok_or_else(|| anyhow::anyhow!("the `rate` stone cannot be built"))?;
        Ok(Rates { stone: blueprint.build(), dropped: 0 })
    }

    /// The records of `batch` that have a baseline, in order, with rates for counters and the time since as interval.
    pub fn of(&mut self, batch: &Batch) -> Option<Batch> {
        let mut output = Output::default();
        if !batch.is_empty() {
            self.stone.push(0, batch.clone(), &mut Context::new(Now::default(), "", &mut output));
        }
        self.dropped += output.dropped.iter().map(|(records, _)| records).sum::<u64>();
        output.batches.pop().map(|(_, rates)| rates)
    }
}
