//! `cairn silence` and `cairn forget`: for hosts that are drained, and for those that have left.

use std::io::{self, Write};
use std::process::ExitCode;

use cairn_proto::units::Span;
use cairn_runtime::client;

use super::remote::{Remote, about, show};
use super::{Global, table};

/// Keep alerts about drained hosts from starting, and windows from waiting for them
#[derive(clap::Args)]
pub struct Silence {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Silence hosts
    Start {
        /// A group or a host list
        hosts: String,
        /// End the silence after this long [default: keep it until `silence stop`]
        #[arg(long = "for", value_name = "TIME")]
        lasts: Option<Span>,
        /// Why, for the log
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// End the silence of hosts
    Stop {
        /// A group or a host list
        hosts: String,
    },
    /// Show the silences that hold
    List,
}

/// Make the ranger forget hosts that have left the cluster, so that `all` no longer covers them
#[derive(clap::Args)]
pub struct Forget {
    /// A group or a host list. Hosts that are connected stay
    hosts: String,
    #[command(flatten)]
    remote: Remote,
}

impl Silence {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let client = self.remote.connect(global)?;
        let (what, applied) = match self.command {
            Command::Start { hosts, lasts, reason } => {
                ("silenced", client.start_silence(&hosts, lasts.map(|it| it.0), &reason.unwrap_or_default())?)
            }
            Command::Stop { hosts } => ("no longer silenced", client.stop_silence(&hosts)?),
            Command::List => {
                let silences = client.status()?.silences;
                return show(global, &serde_json::json!({ "silences": silences }), |out| {
                    if silences.is_empty() { writeln!(out, "no host is silenced") } else { print(out, "", &silences) }
                });
            }
        };
        show(global, &applied, |out| about(out, what, &applied.hosts))
    }
}

impl Forget {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let applied = self.remote.connect(global)?.forget(&self.hosts)?;
        show(global, &applied, |out| about(out, "forgotten", &applied.hosts))
    }
}

pub fn print(out: &mut impl Write, lead: &str, silences: &[client::Silence]) -> io::Result<()> {
    let row = |it: &client::Silence| {
        [
            it.hosts.clone(),
            it.remaining.map_or("no end".into(), table::left),
            it.who.clone(),
            it.reason.clone().unwrap_or_default(),
        ]
    };
    table::print(out, lead, ["SILENCED", "LEFT", "BY", "REASON"], silences.iter().map(row))
}
