//! `cairn job`: accounts for a command, tells a patrol of a scheduler's jobs, and reports on them.

mod hook;
mod list;
mod run;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use cairn_runtime::client::Emitter;
use cairn_runtime::jobs::Question;
use cairn_spies::jobs::Moment;
use serde_json::Value;

pub use self::hook::is_hook;
use super::Global;
use super::remote::{Remote, warn_of};

/// Account for jobs: what each has used, and what to ask for next time
#[derive(clap::Subcommand)]
pub enum Command {
    Run(run::Args),
    Report(Report),
    List(list::Args),
    /// Tell the patrol that a job begins, from a scheduler's prolog. It always exits with 0, within a second
    Begin(hook::Args),
    /// Tell the patrol that a job has ended, from an epilog. It always exits with 0, within a second
    End(hook::Args),
}

/// Show what a job has asked for and used, while it runs or after
#[derive(clap::Args)]
pub struct Report {
    /// The job's id
    job: String,
    #[command(flatten)]
    source: Source,
}

/// The patrol on this node.
#[derive(Clone, clap::Args)]
pub struct Socket {
    /// The patrol's socket [default: CAIRN_SOCKET, that of the daemon which uses --dir, or /run/cairn/socket]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

impl Socket {
    pub fn given(&self) -> Option<PathBuf> {
        self.socket.clone().or_else(|| std::env::var_os("CAIRN_SOCKET").filter(|path| !path.is_empty()).map(Into::into))
    }

    fn connect(&self, dir: Option<&std::path::Path>) -> Result<Emitter, cairn_runtime::Error> {
        self.given().map_or_else(|| Emitter::find(dir), Emitter::connect)
    }

    /// Asks as `with_credential` does, and failing that through the patrol, which answers for this user's jobs alone.
    pub fn ask(
        &self,
        global: &Global,
        question: &Question,
        with_credential: impl FnOnce() -> anyhow::Result<Value>,
    ) -> anyhow::Result<Value> {
        let failure = match self.socket.is_none().then(with_credential) {
            Some(Ok(answer)) => return Ok(answer),
            other => other.and_then(Result::err),
        };
        // An answer from the ranger itself says more than that to a user would.
        let is_final =
            |error: &anyhow::Error| error.is::<Answered>() && !error.to_string().starts_with("history has no job");
        match (self.connect(global.dir().ok().as_deref()), failure) {
            (_, Some(failure)) if is_final(&failure) => Err(failure),
            (Ok(mut patrol), failure) => patrol
                .ask(question)
                .map_err(|error| failure.filter(anyhow::Error::is::<Answered>).unwrap_or(error.into())),
            (Err(_), Some(failure)) if failure.is::<Answered>() => Err(failure),
            (Err(error), Some(failure)) => Err(anyhow::anyhow!("{failure}\n  and {error}")),
            (Err(error), None) => Err(error.into()),
        }
    }
}

/// A refusal by a ranger or a store that could be reached.
#[derive(Debug)]
pub struct Answered(pub cairn_runtime::Error);

impl std::fmt::Display for Answered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Answered {}

/// Where answers come from.
#[derive(clap::Args)]
struct Source {
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    socket: Socket,
}

impl Source {
    fn ask(&self, global: &Global, question: &Question) -> anyhow::Result<Value> {
        let from_history = || Ok(self.remote.history(global)?.jobs(question).map_err(Answered)?);
        let mut answer = self.socket.ask(global, question, from_history)?;
        let warnings = answer.as_object_mut().and_then(|answer| answer.shift_remove("warnings"));
        warn_of(&serde_json::from_value::<Vec<String>>(warnings.unwrap_or_default()).unwrap_or_default());
        Ok(answer)
    }
}

fn render(report: Value, json: bool) -> anyhow::Result<String> {
    Ok(if json { format!("{report}\n") } else { cairn_core::jobs::describe(&serde_json::from_value(report)?) })
}

impl Command {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        match self {
            Command::Run(args) => args.run(global),
            Command::List(args) => args.run(global),
            Command::Begin(args) => Ok(args.run(Moment::Begin, global)),
            Command::End(args) => Ok(args.run(Moment::End, global)),
            Command::Report(Report { job, source }) => {
                let report = render(source.ask(global, &Question::Report { job })?, global.json)?;
                std::io::stdout().write_all(report.as_bytes())?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}
