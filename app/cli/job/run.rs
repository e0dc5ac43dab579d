//! `cairn job run`: accounts for one command.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use cairn_core::jobs::{Heard, report};
use cairn_proto::text::printable;
use cairn_runtime::{clock, daemon};
use cairn_spies::jobs::{Account, Call, Moment, Numbers, RUN, Run, command_line};
use cairn_spies::plugin::Verdict;

use super::Socket;
use crate::cli::Global;
use crate::cli::wrapped::{cannot_run, exit_code};

const EVERY: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(1);
/// The variable that tells a run of the one around it.
const OUTER: &str = "CAIRN_JOB";
const TRIES: u32 = 50;

/// Run a command, and report what it and all its processes have used. It needs no root, scheduler or daemon
///
/// The report goes to standard error, and the exit status is the command's. A patrol on this node is told too.
#[derive(clap::Args)]
pub struct Args {
    /// Write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// A name for the run
    #[arg(long, allow_hyphen_values = true)]
    name: Option<String>,
    /// Its GPUs, by nvidia-smi's numbers or by UUID [default: Slurm's, and any that it is seen to use]
    #[arg(long, value_name = "LIST")]
    gpus: Option<String>,
    /// Read nothing while it runs, but for RAPL every 20 s
    #[arg(long)]
    no_sampling: bool,
    #[command(flatten)]
    socket: Socket,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    fn facts(&self) -> Account {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (mut facts, now) = (Account::default(), clock::now().wall);
        facts.set("job", format!("{RUN}{}-{}-{}", daemon::host_name(), now.0 / 1_000_000_000, std::process::id()));
        facts.set("source", "run").set("uid", rustix::process::geteuid().as_raw()).set("nodes_expected", 1);
        facts
            .set("user", uzers::get_effective_username().map(|name| name.to_string_lossy().into_owned()))
            .set("name", self.name.as_deref())
            .set("within", variable(OUTER).or_else(|| variable("SLURM_JOB_ID")));
        facts.set("command", command_line(self.command.iter().map(|word| word.as_encoded_bytes())));
        facts.set("cpus", rustix::thread::sched_getaffinity(None).ok().map(|cpus| cpus.count()));
        facts.set(
            "gpu_list",
            self.gpus.clone().or_else(|| variable("SLURM_STEP_GPUS")).or_else(|| variable("SLURM_JOB_GPUS")),
        );
        facts
    }

    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        // A path that is wrong must show before hours of work, not after.
        let create = |path: &PathBuf| File::create(path).with_context(|| format!("cannot write {}", path.display()));
        let file = self.report.as_ref().map(create).transpose()?;
        let (socket, dir) = (self.socket.clone(), global.dir().ok());
        let tell = move |job_call, facts: &Account| {
            let call = Call {
                job_call,
                time: clock::now().wall,
                facts: facts.clone(),
                cgroup: None,
                reading: None,
                sluid: None,
            };
            let Ok(mut patrol) = socket.connect(dir.as_deref()) else { return };
            // The final record is worth waiting for.
            for tries_left in (0..if job_call == Moment::Ran { TRIES } else { 1 }).rev() {
                match patrol.call(&call, PATIENCE) {
                    Ok(Verdict::Limited { .. }) if tries_left > 0 => std::thread::sleep(PATIENCE / 10),
                    Ok(Verdict::Limited { why } | Verdict::Refused { why }) if job_call == Moment::Ran => {
                        _ = writeln!(
                            std::io::stderr(),
                            "warning: the patrol has not taken this run: {}",
                            printable(&why)
                        );
                        break;
                    }
                    _ => break,
                }
            }
        };
        let mut command = Command::new(&self.command[0]);
        let facts = self.facts();
        command.args(&self.command[1..]).envs(facts.text("job").map(|id| (OUTER, id)));
        let numbers = if self.gpus.is_some() { Numbers::Index } else { Numbers::Minor };
        let run = Run { command, facts, every: (!self.no_sampling).then_some(EVERY), numbers };
        let (record, status) = match run.run(tell.clone()) {
            Ok(ended) => ended,
            Err(error) => return Ok(cannot_run(&self.command[0], &error)),
        };
        tell(Moment::Ran, &record);
        let heard = Heard { host: daemon::host_name(), time: clock::now().wall, record };
        let report = report(vec![heard], &[]).context("the run has no record")?;
        let failure = file.and_then(|mut file| writeln!(file, "{report}").err());
        if let Some((path, error)) = self.report.as_ref().zip(failure.as_ref()) {
            _ = writeln!(std::io::stderr(), "error: cannot write {}: {error}", path.display());
        }
        if self.report.is_none() || failure.is_some() {
            _ = std::io::stderr().write_all(super::render(report, global.json || failure.is_some())?.as_bytes());
        }
        Ok(leave_as(status))
    }
}

/// A shell ends a loop at Ctrl-C only if its child has died of that signal.
fn leave_as(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        Run::die_of(signal);
    }
    exit_code(status)
}
