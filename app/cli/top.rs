//! `cairn top`: the cluster in a terminal.

use std::io::{IsTerminal, stdin, stdout};
use std::process::ExitCode;

use cairn_core::Registry;

use super::remote::{Remote, show};
use super::{Global, logs, tap};
use crate::{live, top};

/// Watch the hosts, spies, routes and jobs, and switch a spy or start a zoom by key
///
/// With no terminal, or with --json, it prints them once.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub fn run(self, global: &Global, registry: Registry) -> anyhow::Result<ExitCode> {
        let (client, registry) = (self.remote.connect(global)?, registry.sink::<live::Screen>());
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        if global.json || is_dumb || !stdout().is_terminal() || !stdin().is_terminal() {
            let tables = top::once(&client, &registry, global.json)?;
            return show(global, &tables, |out| tables.print(out));
        }
        let (global, remote) = (global.clone(), self.remote);
        let (_logs, interrupted) = (logs::Hold::for_screen(), tap::interruption(ratatui::restore)?);
        top::run(client, move || remote.connect(&global), registry, &interrupted)?;
        Ok(ExitCode::SUCCESS)
    }
}
