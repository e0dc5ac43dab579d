//! `cairn plan`, `deploy`, `rollback` and `graph`. The ranger checks the file, since it may know more kinds.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cairn_proto::text::printable;
use cairn_runtime::client::{Deployment, Outcome};

use super::remote::{Remote, about, show};
use super::{Global, diagnostics};

/// Show what deploying a graph file would change, and whether every host would take it
#[derive(clap::Args)]
pub struct Plan {
    /// The graph file, or - for standard input
    graph: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

/// Run a graph file on the cluster; returns when the reachable patrols run it
#[derive(clap::Args)]
pub struct Deploy {
    /// The graph file, or - for standard input
    graph: PathBuf,
    /// Try it on these hosts only. Deploy it again to go on, or roll back
    #[arg(long, value_name = "HOSTS")]
    canary: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

/// End a canary, or return to the graph before the current one
#[derive(clap::Args)]
pub struct Rollback {
    #[command(flatten)]
    remote: Remote,
}

/// Print the deployed graph file
#[derive(clap::Args)]
pub struct Graph {
    /// Print the canary's instead
    #[arg(long)]
    canary: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Plan {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let text = diagnostics::read(&self.graph)?;
        report(global, &self.remote.connect(global)?.plan(&text)?, Some((&self.graph, &text)))
    }
}

impl Deploy {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let text = diagnostics::read(&self.graph)?;
        report(global, &self.remote.connect(global)?.deploy(&text, self.canary.as_deref())?, Some((&self.graph, &text)))
    }
}

impl Rollback {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        report(global, &self.remote.connect(global)?.rollback()?, None)
    }
}

impl Graph {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let deployed = self.remote.connect(global)?.graph()?;
        if global.json {
            return show(global, &deployed, |_| Ok(()));
        }
        let text =
            if self.canary { deployed.canary.ok_or_else(|| anyhow::anyhow!("no canary runs"))? } else { deployed.text };
        io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

fn report(global: &Global, result: &Deployment, file: Option<(&Path, &str)>) -> anyhow::Result<ExitCode> {
    if let Some((path, text)) = file.filter(|_| !global.json) {
        diagnostics::warn(path, text, &result.warnings)?;
        if result.outcome == Outcome::Invalid {
            diagnostics::fail(path, text, &result.errors)?;
        }
    }
    let shown = show(global, result, |out| summary(out, result));
    for refusal in &result.refusals {
        eprintln!("error: {} would not run this graph: {}", printable(&refusal.hosts), printable(&refusal.why));
    }
    if matches!(result.outcome, Outcome::Invalid | Outcome::Refused) {
        eprintln!("nothing has changed");
        return Ok(ExitCode::FAILURE);
    }
    shown
}

fn summary(out: &mut impl Write, result: &Deployment) -> io::Result<()> {
    let number = result.graph.unwrap_or_default();
    match (result.outcome, &result.canary) {
        (Outcome::Invalid, _) => return Ok(()),
        (Outcome::Unchanged, _) => writeln!(out, "this file runs already, as graph {number}")?,
        (Outcome::Deployed, None) => {
            writeln!(out, "{}\ngraph {number} runs on {}", result.diff.to_string().trim_end(), result.hosts)?
        }
        (Outcome::Deployed, Some(_)) => {
            writeln!(
                out,
                "{}\ngraph {number} runs on the canary {}",
                result.diff.to_string().trim_end(),
                result.hosts
            )?;
            writeln!(out, "deploy it with no --canary to go on, or end the trial with `cairn rollback`")?;
        }
        _ => writeln!(out, "{}", result.diff.to_string().trim_end())?,
    }
    result.notes.iter().try_for_each(|note| about(out, "note", note))?;
    about(out, "not reached, and will catch up", &result.unreachable)?;
    about(out, "commands outrank the file until `cairn spy reset`, for", &result.overridden.join(", "))
}
