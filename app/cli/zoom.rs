//! `cairn zoom`: starts, stops and lists the zooms of the deployed graph.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use cairn_core::graph::compress;
use cairn_proto::units::Span;
use cairn_runtime::client::{Applied, Zoom};
use cairn_runtime::jobs::Question;

use super::job::{Answered, Socket};
use super::remote::{Remote, about, show};
use super::{Global, table};

/// Start, stop or list zooms: rises in detail that end by themselves
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start a zoom, even in its cooldown, or give one that runs a new end
    Start {
        /// The zoom's name in the graph
        name: String,
        /// A group or a host list [default: the zoom's `scope`, if that is a group]
        #[arg(long, value_name = "HOSTS")]
        on: Option<String>,
        #[command(flatten)]
        job: Job,
        /// How long it runs [default: the zoom's `lasts`]
        #[arg(long = "for", value_name = "TIME")]
        lasts: Option<Span>,
    },
    /// End a zoom before its time
    Stop {
        /// The zoom's name in the graph
        name: String,
        /// A group or a host list [default: wherever it runs]
        #[arg(long, value_name = "HOSTS")]
        on: Option<String>,
        #[command(flatten)]
        job: Job,
    },
    /// Show the zooms that run
    List,
}

#[derive(clap::Args)]
struct Job {
    /// The hosts of this running job. Its owner needs no credential, if the zoom has `scope = "job"`
    #[arg(long, value_name = "ID", conflicts_with = "on")]
    job: Option<String>,
    #[command(flatten)]
    socket: Socket,
}

impl Args {
    /// `None` if no job is named.
    fn on_job(
        &self,
        global: &Global,
        zoom: &str,
        job: &Job,
        start: bool,
        lasts: Option<Span>,
    ) -> Option<anyhow::Result<Applied>> {
        let question = Question::Zoom { zoom: zoom.into(), job: job.job.clone()?, start, lasts: lasts.map(|it| it.0) };
        let with_credential = || Ok(self.remote.connect(global)?.jobs(&question).map_err(Answered)?);
        Some(job.socket.ask(global, &question, with_credential).and_then(|answer| Ok(serde_json::from_value(answer)?)))
    }

    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let client = || self.remote.connect(global);
        let (name, verb, applied) = match &self.command {
            Command::Start { name, on, job, lasts } => {
                let on_hosts = || Ok(client()?.start_zoom(name, on.as_deref(), lasts.map(|it| it.0))?);
                let applied = self.on_job(global, name, job, true, *lasts).unwrap_or_else(on_hosts)?;
                anyhow::ensure!(
                    !applied.hosts.is_empty(),
                    "no host has confirmed the start of zoom {name}; not reached: {}",
                    applied.unreachable
                );
                (name, "runs", applied)
            }
            Command::Stop { name, on, job } => {
                let on_hosts = || Ok(client()?.stop_zoom(name, on.as_deref())?);
                (name, "has ended", self.on_job(global, name, job, false, None).unwrap_or_else(on_hosts)?)
            }
            Command::List => {
                let zooms = client()?.status()?.zooms;
                let for_people = |out: &mut Vec<u8>| {
                    if zooms.is_empty() { writeln!(out, "no zoom runs") } else { print(out, "", &zooms) }
                };
                return show(global, &serde_json::json!({ "zooms": zooms }), for_people);
            }
        };
        show(global, &applied, |out| {
            match applied.hosts.as_str() {
                "" => writeln!(out, "zoom {name} was not running on a host that answers")?,
                hosts => writeln!(out, "zoom {name} {verb} on {hosts}")?,
            }
            about(out, "not reached", &applied.unreachable)
        })
    }
}

pub fn print(out: &mut impl Write, lead: &str, zooms: &[Zoom]) -> io::Result<()> {
    let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    zooms.iter().for_each(|zoom| {
        groups.entry((&zoom.zoom, table::left(zoom.remaining), &zoom.cause)).or_default().push(&zoom.host)
    });
    let rows =
        groups.into_iter().map(|((zoom, left, cause), hosts)| [zoom.clone(), compress(hosts), left, cause.clone()]);
    table::print(out, lead, ["ZOOM", "HOSTS", "LEFT", "CAUSE"], rows)
}
