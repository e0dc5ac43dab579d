//! `cairn spy`: lists the spies of a running cluster, and switches them.

use std::io::{self, Write};
use std::process::ExitCode;

use cairn_core::graph::compress;
use cairn_proto::units::Span;
use cairn_runtime::client::SpyStatus;

use super::remote::{Remote, about, show};
use super::{Global, table};

/// List or switch the spies of a running cluster
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// A group or a host list [default: every host]
    #[arg(long, global = true, value_name = "HOSTS")]
    on: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each spy's state and cost
    List,
    /// Switch a spy on. This outranks zooms and the graph file
    Enable {
        /// The spy's name in the graph
        name: String,
        /// Its interval [default: the graph's]
        #[arg(long, value_name = "TIME")]
        every: Option<Span>,
        /// Undo this after so long [default: keep it until `spy reset`]
        #[arg(long = "for", value_name = "TIME")]
        lasts: Option<Span>,
    },
    /// Switch a spy off. This outranks zooms and the graph file
    Disable {
        /// The spy's name in the graph
        name: String,
        /// Undo this after so long [default: keep it until `spy reset`]
        #[arg(long = "for", value_name = "TIME")]
        lasts: Option<Span>,
    },
    /// Undo the commands for a spy, so that zooms and the graph file decide again
    Reset {
        /// The spy's name in the graph
        name: String,
    },
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let (client, on, time) = (self.remote.connect(global)?, self.on.as_deref(), |span: Span| span.0);
        let applied = match self.command {
            Command::List => {
                let list = client.spies(on)?;
                return show(global, &list, |out| {
                    if list.spies.is_empty() {
                        writeln!(out, "no spy is deployed on a host that answers")?;
                    }
                    print(out, "", &list.spies).and_then(|()| about(out, "not reached", &list.unreachable))
                });
            }
            Command::Enable { name, every, lasts } => client.enable(&name, on, every.map(time), lasts.map(time))?,
            Command::Disable { name, lasts } => client.disable(&name, on, lasts.map(time))?,
            Command::Reset { name } => client.reset(&name, on)?,
        };
        show(global, &applied, |out| {
            print(out, "", &applied.spies)
                .and_then(|()| about(out, "not reached, and will catch up", &applied.unreachable))
        })
    }
}

/// One row for the hosts on which a spy is in the same state.
pub fn print(out: &mut impl Write, lead: &str, spies: &[SpyStatus]) -> io::Result<()> {
    let key = |spy: &SpyStatus| {
        let left = spy.remaining.map(|left| format!(", {} left", table::left(left))).unwrap_or_default();
        let (state, every) = (format!("{:?}", spy.state).to_lowercase(), spy.every.map_or("-".into(), table::interval));
        [spy.spy.clone(), state, every, format!("{}{left}", spy.set_by), spy.why.clone().unwrap_or_default()]
    };
    let mut groups: std::collections::BTreeMap<[String; 5], Vec<&SpyStatus>> = Default::default();
    spies.iter().for_each(|spy| groups.entry(key(spy)).or_default().push(spy));
    let rows = groups.into_iter().map(|([name, state, every, set_by, why], group)| {
        let sum = |count: fn(&SpyStatus) -> u64| group.iter().map(|spy| count(spy)).fold(0, u64::saturating_add);
        let cpu = group.iter().filter_map(|spy| spy.cpu).reduce(|all, cpu| all + cpu);
        let cost = cpu.map_or("-".into(), |cpu| format!("{:.0} µs", 1e6 * cpu / sum(|spy| spy.samples) as f64));
        let note = match sum(|spy| spy.rejected) {
            0 => why,
            rejected => format!("{rejected} rejected; {why}"),
        };
        [
            name,
            compress(group.iter().map(|spy| &spy.host)),
            state,
            every,
            set_by,
            sum(|spy| spy.records).to_string(),
            cost,
            note,
        ]
    });
    table::print(out, lead, ["SPY", "HOSTS", "STATE", "EVERY", "SET BY", "RECORDS", "CPU/READ", "NOTE"], rows)
}
