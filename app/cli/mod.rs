//! The command line: one module for each command.

mod check;
mod credential;
mod diagnostics;
mod reference;
mod sample;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;

use cairn_core::Registry;
use clap::Parser;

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
#[derive(clap::Args)]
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
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
        let dir = self.dir.clone().or_else(|| Some(state?.join("cairn")));
        dir.ok_or_else(|| anyhow::anyhow!("HOME is not set, so there is no default directory; pass --dir"))
    }
}

#[derive(clap::Subcommand)]
enum Command {
    Init(credential::Init),
    #[command(subcommand)]
    Credential(credential::Command),
    Check(check::Args),
    Test(test::Args),
    Sample(sample::Args),
    Reference(reference::Args),
}

/// Runs Cairn's command line with the kinds in `registry`.
pub fn main(registry: Registry) -> ExitCode {
    let Cli { global, command } = Cli::parse();
    let result = match command {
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
