//! `cairn trace`: records a program's I/O and MPI calls, and reports on them.

mod export;
mod launcher;
mod link;
mod run;

use std::io::{BufWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use cairn_spies::io::library;

use super::Global;
use super::wrapped::cannot_run;
use crate::trace::Set;
use crate::trace::report::Report;

/// Trace the I/O and MPI calls of a program as it is, and find what makes them slow
#[derive(clap::Subcommand)]
pub enum Command {
    Run(run::Args),
    /// Show the totals of each file and rank, and what may be slow
    Report {
        /// The directory that `cairn trace run` was given. The program may still be running
        #[arg(value_name = "DIR")]
        traces: PathBuf,
        /// Also show each rank's or process's share of each file
        #[arg(long)]
        by_process: bool,
        /// The most rows of a table. JSON has all
        #[arg(long, value_name = "N", default_value = "15")]
        top: std::num::NonZeroUsize,
    },
    Export(export::Args),
    Link(link::Args),
    /// Print the C header with the calls that start and stop a trace
    Header {
        /// Print the Fortran module instead
        #[arg(long)]
        fortran: bool,
    },
}

impl Command {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        match self {
            Command::Run(args) => return args.run(global),
            Command::Link(args) => return args.run(),
            Command::Export(args) => args.run()?,
            Command::Header { fortran } => std::io::stdout()
                .write_all(if fortran { library::FORTRAN_MODULE } else { library::C_HEADER }.as_bytes())?,
            Command::Report { traces, by_process, top } => {
                let (set, mut out) = (Set::open(&traces)?, BufWriter::new(std::io::stdout().lock()));
                let report = Report::of(&set, by_process);
                if global.json { report.write_json(&mut out) } else { report.write_text(&mut out, top.get()) }?;
                out.flush()?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Turns this process into a command, so that nothing stands between that and its signals or its exit status.
fn become_command(command: &mut std::process::Command) -> ExitCode {
    let error = cairn_spies::inherited::hand_on(command).exec();
    cannot_run(command.get_program(), &error)
}

fn ensure_supported() -> anyhow::Result<()> {
    anyhow::ensure!(!library::LIBRARY.is_empty(), "tracing needs a `cairn` built for 64 bits and the GNU C library");
    Ok(())
}
