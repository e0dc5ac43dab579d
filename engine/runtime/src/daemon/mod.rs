//! The daemons: thin shells that give a [`Node`](cairn_core::node::Node) its clock, threads, disk and network.
//!
//! Each runs on one thread, besides those of sinks, of spies that may block, and of a large ranger's stones. A
//! `station` drives the node. A patrol joins the ranger and does as its `follower` is told; the ranger's own node is
//! told through a follower too.

mod counter;
mod feed;
mod follower;
mod handle;
mod inlet;
mod links;
mod load;
mod patrol;
mod peers;
mod ranger;
mod readers;
mod relay;
mod resident;
mod rhythm;
mod runs;
mod server;
mod session;
mod shutdown;
mod solo;
mod station;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use cairn_core::Registry;
use cairn_core::graph::Graph;

pub use self::load::{LoadOptions, Tally};
pub use self::ranger::backup::{Copied, back_up, restore};
pub use self::solo::can_keep_history;
use crate::client::{Inside, NO_GRAPH};
pub use crate::home::host_name;
use crate::permit::Permit;
use crate::transport::PROTOCOL;
use crate::{Error, home};

/// How to run a patrol.
#[derive(Debug)]
pub struct PatrolOptions {
    /// Its credentials and state.
    pub dir: PathBuf,
    /// Its name in graph files.
    pub name: String,
    /// The addresses of the ranger, or of relays that lead to it.
    pub ranger: Vec<String>,
    /// Where it listens as a relay.
    pub listen: Option<SocketAddr>,
    /// Where senders reach it, if that is not where it listens.
    pub advertise: Option<String>,
    /// Where applications reach it, if not in its own directory.
    pub socket: Option<PathBuf>,
    /// What a graph may do here.
    pub permit: Permit,
}

/// How to run the ranger.
#[derive(Debug)]
pub struct RangerOptions {
    /// Its credentials and state.
    pub dir: PathBuf,
    /// Where it listens.
    pub listen: SocketAddr,
    /// What a graph may do here.
    pub permit: Permit,
    /// Where its stones run.
    pub threads: Threads,
    /// Told how to reach it from this process, once it runs.
    pub started: Option<mpsc::Sender<Inside>>,
}

/// Whether a ranger's network and stones take turns on one thread. Each sink has its own in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    /// One thread, which costs the least for each record.
    Shared,
    /// A thread for each, which takes more records if there are CPUs for both and for the store.
    Separate,
}

/// How to run a graph on this host alone.
#[derive(Debug)]
pub struct RunOptions {
    /// Where clients find it.
    pub dir: Option<PathBuf>,
    /// The host's name in its records.
    pub name: String,
    /// The graph.
    pub graph: Graph,
    /// When to stop, if its spies have not ended by then.
    pub lasts: Option<Duration>,
    /// Where applications reach it, if not in its own directory.
    pub socket: Option<PathBuf>,
    /// Where to look for plug-ins first.
    pub plugins: Vec<PathBuf>,
    /// Told how to reach it from this process, if clients can reach it at all.
    pub started: Option<mpsc::Sender<Inside>>,
}

/// Runs a patrol until a signal stops it.
///
/// # Errors
/// If it cannot start, or the ranger will not have it.
pub fn patrol(options: PatrolOptions, registry: Registry) -> Result<(), Error> {
    block_on(patrol::run(options, registry))
}

/// Runs the ranger until a signal stops it.
///
/// # Errors
/// If it cannot start.
pub fn ranger(options: RangerOptions, registry: Registry) -> Result<(), Error> {
    block_on(ranger::run(options, registry))
}

/// Runs a ranger and a patrol in one, until its spies end, its time is up or a signal stops it.
///
/// # Errors
/// If it cannot start, an input could not be read, or records did not reach their sinks.
pub fn run(options: RunOptions, registry: Registry) -> Result<(), Error> {
    block_on(solo::run(options, registry))
}

/// Runs simulated patrols until their time is up or a signal stops them. `tell` gets their account now and then, and last
/// at the end.
///
/// # Errors
/// If they cannot start, or not all of their records were acknowledged.
pub fn load(options: LoadOptions, registry: Registry, tell: impl FnMut(&Tally)) -> Result<(), Error> {
    block_on(load::run(options, registry, tell))
}

fn block_on(daemon: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let runtime = crate::runtime()?;
    let result = runtime.block_on(daemon);
    // A name that is still being looked up must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Whether a graph file has nothing but comments, as one that was cut short may.
fn is_blank(graph: &str) -> bool {
    graph.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Bytes from the system's generator. Diskless nodes that boot together must not draw the same.
fn random<const N: usize>() -> [u8; N] {
    let drawn = ring::rand::generate(&ring::rand::SystemRandom::new()).map(|random| random.expose());
    drawn.unwrap_or_else(|_| std::array::from_fn(|_| fastrand::u8(..)))
}

/// Does work that waits for the disk, off the node's thread.
async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}
