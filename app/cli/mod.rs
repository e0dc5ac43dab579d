//! The command line: one module for each command.

mod backup;
mod check;
mod credential;
mod daemons;
mod deploy;
mod diagnostics;
mod doctor;
mod emit;
mod export;
mod fabric;
mod hosts;
mod import;
mod job;
mod load;
mod logs;
mod plot;
mod progress;
mod query;
mod range;
mod reference;
mod remote;
mod replay;
mod sample;
mod scheduling;
mod shell;
mod spy;
mod status;
mod survey;
mod tap;
mod test;
mod top;
mod trace;
mod web;
mod wrapped;
mod zoom;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use cairn_core::Registry;
use clap::{CommandFactory, Parser};
use tracing::level_filters::LevelFilter;

use crate::table;

/// A stream-processing monitor for HPC and GPU clusters.
#[derive(Parser)]
#[command(name = "cairn", version)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

/// The flags that every command takes.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Global {
    /// The directory for credentials and state [default: ~/.local/state/cairn]
    #[arg(long, global = true, env = "CAIRN_DIR")]
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Global {
    fn dir(&self) -> anyhow::Result<PathBuf> {
        let dir = self.dir.clone().or_else(cairn_runtime::client::default_dir);
        dir.ok_or_else(|| anyhow::anyhow!("HOME is not set, so there is no default directory; pass --dir"))
    }
}

#[derive(clap::Subcommand)]
enum Command {
    Run(daemons::Run),
    Init(credential::Init),
    #[command(subcommand)]
    Credential(credential::Command),
    Ranger(daemons::Ranger),
    Patrol(daemons::Patrol),
    Check(check::Args),
    Test(test::Args),
    Plan(deploy::Plan),
    Deploy(deploy::Deploy),
    Rollback(deploy::Rollback),
    Graph(deploy::Graph),
    Spy(spy::Args),
    Zoom(zoom::Args),
    Silence(hosts::Silence),
    Forget(hosts::Forget),
    Tap(tap::Args),
    Emit(emit::Args),
    Status(status::Args),
    Doctor(doctor::Args),
    Top(top::Args),
    Log(status::Log),
    #[command(subcommand)]
    Job(Box<job::Command>),
    #[command(subcommand)]
    Trace(Box<trace::Command>),
    #[command(subcommand)]
    Fabric(Box<fabric::Command>),
    #[command(subcommand)]
    Import(import::Command),
    Query(query::Args),
    Export(export::Args),
    Replay(replay::Args),
    Plot(Box<plot::Args>),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Sample(sample::Args),
    Load(load::Args),
    Reference(reference::Args),
    Completions(shell::Completions),
    Manpages(shell::Manpages),
}

/// Logs go to standard error. `CAIRN_LOG` is `off`, `error`, `warn`, `info` or `debug`.
fn start_logging(usual: LevelFilter) {
    let level = std::env::var("CAIRN_LOG").ok().filter(|level| !level.is_empty()).and_then(|level| level.parse().ok());
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let logger = tracing_subscriber::fmt().with_writer(|| logs::Writer).with_target(false).with_ansi(colour);
    // A user's own binary may have a logger already.
    _ = logger.with_max_level(level.unwrap_or(usual)).log_internal_errors(false).try_init();
}

/// Runs Cairn's command line with the kinds in `registry`.
pub fn main(registry: Registry) -> ExitCode {
    let Cli { global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if job::is_hook(std::env::args_os()) => {
            _ = error.print();
            return ExitCode::SUCCESS;
        }
        Err(error) => error.exit(),
    };
    // Thousands of simulated patrols would each say the same.
    start_logging(if matches!(command, Command::Load(_)) { LevelFilter::ERROR } else { LevelFilter::INFO });
    let result = match command {
        Command::Run(args) => args.run(&global, registry),
        Command::Ranger(args) => args.run(&global, registry),
        Command::Patrol(args) => args.run(&global, registry),
        Command::Load(args) => args.run(&global, registry),
        Command::Plan(args) => args.run(&global),
        Command::Deploy(args) => args.run(&global),
        Command::Rollback(args) => args.run(&global),
        Command::Graph(args) => args.run(&global),
        Command::Spy(args) => args.run(&global),
        Command::Zoom(args) => args.run(&global),
        Command::Silence(args) => args.run(&global),
        Command::Forget(args) => args.run(&global),
        Command::Tap(args) => args.run(&global),
        Command::Emit(args) => args.run(&global),
        Command::Status(args) => args.run(&global),
        Command::Top(args) => args.run(&global, registry),
        Command::Log(args) => args.run(&global),
        Command::Job(args) => args.run(&global),
        Command::Trace(args) => args.run(&global),
        Command::Fabric(args) => args.run(&global, &registry),
        Command::Import(args) => args.run(&global, &registry),
        Command::Query(args) => args.run(&global),
        Command::Export(args) => args.run(&global),
        Command::Replay(args) => args.run(&global, &registry),
        Command::Plot(args) => args.run(&global),
        Command::Backup(args) => args.run(&global),
        Command::Restore(args) => args.run(&global),
        Command::Doctor(args) => args.run(&global),
        Command::Completions(args) => args.run(Cli::command()),
        Command::Manpages(args) => args.run(Cli::command()),
        Command::Init(args) => args.run(&global),
        Command::Credential(args) => args.run(&global),
        Command::Check(args) => args.run(&global, &registry),
        Command::Test(args) => args.run(&global, &registry),
        Command::Sample(args) => args.run(&global, &registry),
        Command::Reference(args) => args.run(&global, &registry),
    };
    result.unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough is no failure.
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
