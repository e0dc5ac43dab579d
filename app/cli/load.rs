//! `cairn load`.

use std::io::Write;
use std::process::ExitCode;

use cairn_core::Registry;
use cairn_core::graph::check_host_name;
use cairn_proto::units::Span;
use cairn_runtime::daemon::{self, LoadOptions, Tally};

use super::Global;
use super::remote::{address, show};

/// Load a ranger with simulated patrols, to find how many it can take
///
/// Each has its own connection and runs the deployed graph, such as graphs/load.toml. Their records reach that graph's
/// sinks, so use a ranger that is there for the trial. It fails unless every record was acknowledged.
#[derive(clap::Args)]
pub struct Args {
    /// The ranger's address, or those of relays that lead to it
    #[arg(long, env = "CAIRN_RANGER", value_name = "ADDR[,ADDR]", value_delimiter = ',', required = true)]
    #[arg(value_parser = address)]
    ranger: Vec<String>,
    /// How many patrols
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..100_000))]
    patrols: u32,
    /// Their names are this and five digits, from 00001
    #[arg(long, default_value = "sim", value_parser = prefix)]
    prefix: String,
    /// Spread their clocks over this long, so that this process need not sample for all of them at once
    #[arg(long, value_name = "TIME", default_value = "0s")]
    spread: Span,
    /// Stop this long after all have joined [default: at a signal]
    #[arg(long = "for", value_name = "TIME")]
    lasts: Option<Span>,
}

fn prefix(text: &str) -> Result<String, String> {
    check_host_name(&format!("{text}00001")).map(|()| text.into()).map_err(|problem| problem.to_string())
}

impl Args {
    pub fn run(self, global: &Global, registry: Registry) -> anyhow::Result<ExitCode> {
        let names = (1..=self.patrols).map(|number| format!("{}{number:05}", self.prefix)).collect();
        let options = LoadOptions {
            dir: global.dir()?,
            ranger: self.ranger,
            names,
            spread: self.spread.0,
            lasts: self.lasts.map(|it| it.0),
        };
        daemon::load(options, registry, |tally| {
            let Tally { seconds, patrols, joined, produced, delivered, pending, lost } = tally;
            // A reader that has gone does not end the trial.
            _ = show(global, tally, |out| {
                write!(out, "{seconds:>5} s: {joined} of {patrols} simulated patrols joined; ")?;
                writeln!(out, "records: {produced} produced, {delivered} delivered, {pending} pending, {lost} lost")
            });
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
