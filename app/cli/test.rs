//! `cairn test`: runs the `[[tests]]` cases of a graph file.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use cairn_core::Registry;

use super::diagnostics;

/// Run the test cases in a graph file
#[derive(clap::Args)]
pub struct Args {
    /// The graph file, or - for standard input
    graph: PathBuf,
}

impl Args {
    pub fn run(self, global: &super::Global, registry: &Registry) -> anyhow::Result<ExitCode> {
        let Some((graph, cases)) = diagnostics::load_with_cases(&self.graph, registry, global.json)? else {
            return Ok(ExitCode::FAILURE);
        };
        let name = diagnostics::name(&self.graph);
        anyhow::ensure!(!cases.is_empty(), "{name} has no test cases; start one with `[[tests]]`");
        let outcomes: Vec<_> = cases.iter().map(|case| case.run(&graph)).collect();
        let failed = outcomes.iter().filter(|outcome| !outcome.passed).count();
        let report = if global.json {
            serde_json::json!({ "ok": failed == 0, "errors": [], "cases": outcomes }).to_string()
        } else {
            let lines: String = outcomes.iter().map(|outcome| format!("{outcome}\n")).collect();
            format!("{lines}\n{} passed, {failed} failed", outcomes.len() - failed)
        };
        // A reader that has gone must not turn a failure into a success.
        let written = writeln!(std::io::stdout(), "{report}");
        if failed > 0 { Ok(ExitCode::FAILURE) } else { Ok(written.map(|()| ExitCode::SUCCESS)?) }
    }
}
