//! `cairn run`, `cairn ranger` and `cairn patrol`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use cairn_core::Registry;
use cairn_core::graph::{Graph, check_host_name};
use cairn_proto::units::Span;
use cairn_runtime::daemon::{self, PatrolOptions, RangerOptions, RunOptions, Threads};
use cairn_runtime::permit::Permit;
use cairn_runtime::transport::{DEFAULT_PORT, parse_listen};
use cairn_spies::plugin::Plugins;

use super::remote::address;
use super::scheduling::Scheduling;
use super::web::Web;
use super::{Global, diagnostics, logs};
use crate::live;

/// Run a graph on this host alone, or with no graph show this host live, here and on a web page
///
/// This host belongs to every group, so a cluster's graph can be tried here. It ends when all its spies have ended.
#[derive(clap::Args)]
pub struct Run {
    /// The graph file, or - for standard input
    graph: Option<PathBuf>,
    /// Stop after this long
    #[arg(long = "for", value_name = "TIME")]
    lasts: Option<Span>,
    /// The host in its records [default: this host's name, up to the first dot]
    #[arg(long, value_parser = host_name)]
    name: Option<String>,
    #[command(flatten)]
    socket: Socket,
    /// Look for plug-ins in this directory, before the working directory and the PATH; may be repeated
    #[arg(long, value_name = "DIR")]
    allow_exec: Vec<PathBuf>,
    #[command(flatten)]
    web: Web,
}

#[derive(clap::Args)]
struct Socket {
    /// Take applications' records at this Unix socket, from any user who can reach it [default: one under --dir]
    #[arg(long, env = "CAIRN_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
}

/// Run the daemon that holds the cluster's graph and deploys it
#[derive(clap::Args)]
pub struct Ranger {
    /// The UDP address to listen on. A port alone means every IPv4 interface
    #[arg(long, value_name = "ADDR", value_parser = parse_listen)]
    #[arg(default_value_t = (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into())]
    listen: SocketAddr,
    /// Whether the network and the stones share a thread [default: separate if it may use more than 2 CPUs]
    #[arg(long, value_name = "HOW", value_parser = ["shared", "separate"])]
    threads: Option<String>,
    #[command(flatten)]
    web: Web,
    #[command(flatten)]
    permit: Permissions,
    #[command(flatten)]
    scheduling: Scheduling,
}

/// Run the daemon that every node has
#[derive(clap::Args)]
pub struct Patrol {
    /// The ranger's address, or those of relays that lead to it
    #[arg(long, env = "CAIRN_RANGER", value_name = "ADDR[,ADDR]", value_delimiter = ',', required = true)]
    #[arg(value_parser = address)]
    ranger: Vec<String>,
    /// Its name in graph files [default: this host's name, up to the first dot]
    #[arg(long, value_parser = host_name)]
    name: Option<String>,
    /// Be a relay, and listen on this UDP address
    #[arg(long, value_name = "ADDR", value_parser = parse_listen)]
    listen: Option<SocketAddr>,
    /// Where senders reach this relay [default: where it listens, or else the address that the ranger sees]
    #[arg(long, value_name = "ADDR", requires = "listen", value_parser = address)]
    advertise: Option<String>,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    permit: Permissions,
    #[command(flatten)]
    scheduling: Scheduling,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What a graph may do here")]
struct Permissions {
    /// The shortest interval of a spy
    #[arg(long, value_name = "TIME", default_value = "10ms")]
    min_interval: Span,
    /// Read files under this directory; may be repeated
    #[arg(long, value_name = "DIR")]
    allow_read: Vec<PathBuf>,
    /// Write files under this directory, besides out/ under --dir; may be repeated
    #[arg(long, value_name = "DIR")]
    allow_write: Vec<PathBuf>,
    /// Run the programs in this directory as plug-ins; may be repeated
    #[arg(long, value_name = "DIR")]
    allow_exec: Vec<PathBuf>,
    /// Use standard input and output, as the path -
    #[arg(long)]
    allow_stdio: bool,
}

fn host_name(text: &str) -> Result<String, String> {
    check_host_name(text).map(|()| text.into()).map_err(|problem| problem.to_string())
}

fn absolute(dirs: Vec<PathBuf>) -> Vec<PathBuf> {
    dirs.into_iter().map(|dir| std::path::absolute(&dir).unwrap_or(dir)).collect()
}

impl From<Permissions> for Permit {
    fn from(flags: Permissions) -> Permit {
        Permit {
            min_interval: flags.min_interval.0,
            read: flags.allow_read,
            write: flags.allow_write,
            stdio: flags.allow_stdio,
            plugins: Plugins { dirs: absolute(flags.allow_exec), any: false },
        }
    }
}

impl Run {
    pub fn run(self, global: &Global, mut registry: Registry) -> anyhow::Result<ExitCode> {
        let graph = match &self.graph {
            Some(path) => diagnostics::load(path, &registry, global.json)?,
            None => {
                registry = registry.sink::<live::Screen>();
                let graph = Graph::parse(
                    &live::graph(global.json, global.dir().is_ok_and(|dir| daemon::can_keep_history(&dir))),
                    &registry,
                );
                Some(graph.map_err(|errors| anyhow::anyhow!("the built-in graph is wrong: {}", errors[0]))?)
            }
        };
        let Some(graph) = graph else { return Ok(ExitCode::FAILURE) };
        let (name, lasts) = (self.name.unwrap_or_else(daemon::host_name), self.lasts.map(|lasts| lasts.0));
        let started = self.web.start(self.graph.is_none(), &registry)?;
        let _logs = (self.graph.is_none() && !global.json).then(logs::Hold::for_screen);
        let (socket, plugins) = (self.socket.socket, absolute(self.allow_exec));
        daemon::run(RunOptions { dir: global.dir().ok(), name, graph, lasts, socket, plugins, started }, registry)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Ranger {
    pub fn run(self, global: &Global, registry: Registry) -> anyhow::Result<ExitCode> {
        self.scheduling.apply()?;
        let roomy = || std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 2);
        let separate = self.threads.map_or_else(roomy, |how| how == "separate");
        let threads = if separate { Threads::Separate } else { Threads::Shared };
        let started = self.web.start(true, &registry)?;
        let options =
            RangerOptions { dir: global.dir()?, listen: self.listen, permit: self.permit.into(), threads, started };
        daemon::ranger(options, registry)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Patrol {
    pub fn run(self, global: &Global, registry: Registry) -> anyhow::Result<ExitCode> {
        self.scheduling.apply()?;
        let options = PatrolOptions {
            dir: global.dir()?,
            name: self.name.unwrap_or_else(daemon::host_name),
            ranger: self.ranger,
            listen: self.listen,
            advertise: self.advertise,
            socket: self.socket.socket,
            permit: self.permit.into(),
        };
        daemon::patrol(options, registry)?;
        Ok(ExitCode::SUCCESS)
    }
}
