//! Many simulated patrols in one process, to load a ranger. Each has a real node and its own QUIC connection.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cairn_core::Registry;
use cairn_core::node::{Input, Me, Post as Role};
use cairn_proto::wire;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::follower::{Follower, Parsed};
use super::handle::Handle;
use super::patrol::stay_joined;
use super::peers::Peers;
use super::session::{Joiner, Post};
use super::shutdown::Signals;
use super::station::{Setup, Station};
use super::{home, random};
use crate::Error;
use crate::permit::Permit;
use crate::transport::{Endpoint, TransportError, check_address};
use crate::trust::{self, Credential};

/// So many patrols share a socket. quinn reads 32 packets from one before it lets every other task run.
const PER_SOCKET: usize = 25;
/// The longest that the trial waits for all to join.
const JOINING: Duration = Duration::from_secs(120);
const TELL_EVERY: Duration = Duration::from_secs(10);
/// How long the last records have to be acknowledged, and the ranger to take the last reports.
const DRAIN: Duration = Duration::from_secs(60);
const FAREWELL: Duration = Duration::from_secs(10);

/// How to load a ranger.
#[derive(Debug)]
pub struct LoadOptions {
    /// Where a patrol's credential is.
    pub dir: PathBuf,
    /// The addresses of the ranger, or of relays that lead to it.
    pub ranger: Vec<String>,
    /// A name for each patrol.
    pub names: Vec<String>,
    /// The patrols' clocks are spread evenly over this.
    pub spread: Duration,
    /// How long to go on once all have joined, if no signal comes.
    pub lasts: Option<Duration>,
}

/// The sum of all simulated patrols' accounts, in records.
#[derive(Debug, Default, Serialize)]
#[allow(missing_docs)]
pub struct Tally {
    pub seconds: u64,
    pub patrols: usize,
    pub joined: usize,
    pub produced: u64,
    pub delivered: u64,
    pub pending: u64,
    pub lost: u64,
}

struct Simulated {
    station: Handle,
    peers: Arc<Peers>,
    post: Arc<Post>,
}

pub(super) async fn run(options: LoadOptions, registry: Registry, mut tell: impl FnMut(&Tally)) -> Result<(), Error> {
    let LoadOptions { dir, ranger, names, spread, lasts } = options;
    let (mut signals, began) = (Signals::new()?, Instant::now());
    ranger.iter().try_for_each(|address| check_address(address))?;
    make_room(names.len())?;
    let credential = Credential::find(&dir, &[trust::Role::Patrol], names.first().map(String::as_str))?;
    // A patrol would keep trying in silence.
    match Endpoint::client(&credential)?.connect_any(&ranger, |_| true).await {
        Ok((_, connection)) => connection.close("the way is open"),
        Err(TransportError::Busy(_)) => {}
        Err(error) => return Err(error.into()),
    }

    let permit = Permit::default();
    let (permit, parsed) = (Arc::new(permit), Parsed::default());
    let (mut patrols, mut endpoints, mut joining) = (Vec::new(), Vec::new(), JoinSet::new());
    let step = spread / names.len().max(1) as u32;
    for names in names.chunks(PER_SOCKET) {
        let endpoint = Endpoint::client(&credential)?;
        for name in names {
            let me = Me { name: name.as_str().into(), post: Role::Patrol, incarnation: u64::from_le_bytes(random()) };
            let (peers, out) = (Peers::new(me.name.clone(), Some(endpoint.clone())), dir.join(home::OUT));
            let setup = Setup { me, permit: permit.clone(), out, home: None, ledgers: None, spool: None };
            let (join, post) = (join(&setup.me), Arc::new(Post::default()));
            let station = Station::lagging(setup, peers.clone(), step * patrols.len() as u32)?;
            let follower = Follower { parsed: parsed.clone(), ..station.follower(registry.clone(), false) };
            patrols.push(Simulated { station: station.handle(), peers, post: post.clone() });
            let joiner = Joiner::new(follower, endpoint.clone(), post.clone(), join);
            tokio::spawn(station.run(move |effect| post.take(effect)));
            joining.spawn(stay_joined(joiner, ranger.clone(), None));
        }
        endpoints.push(endpoint);
    }

    let watch = async {
        for round in 1.. {
            sleep_until(began + TELL_EVERY * round).await;
            tell(&tally(&patrols, began).await.0);
        }
    };
    let trial = async {
        while patrols.iter().any(|patrol| patrol.peers.way().is_none()) && began.elapsed() < JOINING {
            sleep(Duration::from_millis(200)).await;
        }
        sleep(lasts.unwrap_or(Duration::MAX)).await;
    };
    tokio::select! {
        () = signals.next() => {}
        () = trial => {}
        () = watch => {}
        Some(refused) = joining.join_next() => return Err(refused.unwrap_or_else(Error::new)),
    }
    patrols.iter().for_each(|patrol| patrol.station.input(Input::Stop));
    let stopped = async {
        for patrol in &patrols {
            _ = patrol.station.stage.subscribe().wait_for(|stage| stage.stopped).await;
        }
    };
    tokio::select! {
        _ = timeout(DRAIN, stopped) => {}
        () = signals.next() => {}
    }
    let (last, reports) = tally(&patrols, began).await;
    tell(&last);
    let farewell = |(patrol, report): (Simulated, _)| async move { patrol.post.farewell(report).await };
    _ = timeout(FAREWELL, JoinSet::from_iter(patrols.into_iter().zip(reports).map(farewell)).join_all()).await;
    JoinSet::from_iter(endpoints.into_iter().map(|endpoint| async move { endpoint.close().await })).join_all().await;
    verdict(&last)
}

fn join(me: &Me) -> wire::Join {
    let software = format!("{} (simulated)", crate::VERSION);
    wire::Join { incarnation: me.incarnation, software, ..Default::default() }
}

/// Each patrol has a timer, which is a file descriptor.
fn make_room(patrols: usize) -> Result<(), Error> {
    let (most, needed) =
        (getrlimit(Resource::Nofile).maximum, (patrols + 2 * patrols.div_ceil(PER_SOCKET) + 64) as u64);
    if let Some(most) = most.filter(|&most| most < needed) {
        return Err(Error::new(format!(
            "{patrols} patrols need {needed} open files, and the limit is {most}; raise `ulimit -Hn`, or run several \
             loads with different prefixes"
        )));
    }
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
        .map_err(|error| Error::new(format!("cannot raise the limit on open files: {error}")))
}

async fn tally(patrols: &[Simulated], began: Instant) -> (Tally, Vec<wire::Report>) {
    let asked: Vec<_> = patrols.iter().map(|patrol| patrol.station.report()).collect();
    let mut reports = Vec::new();
    for report in asked {
        reports.push(report.await);
    }
    let joined = patrols.iter().filter(|patrol| patrol.peers.way().is_some()).count();
    let mut tally = Tally { seconds: began.elapsed().as_secs(), patrols: patrols.len(), joined, ..Tally::default() };
    for route in reports.iter().flat_map(|report| &report.routes) {
        tally.produced += route.produced;
        tally.delivered += route.delivered;
        tally.pending += route.pending;
        tally.lost += route.lost.values().sum::<u64>();
    }
    (tally, reports)
}

fn verdict(last: &Tally) -> Result<(), Error> {
    let Tally { patrols, joined, produced, pending, lost, .. } = last;
    Err(Error::new(match () {
        () if joined < patrols => format!("only {joined} of {patrols} patrols were joined at the end"),
        () if pending + lost > 0 => format!("{lost} records were lost, and {pending} were never acknowledged"),
        () if *produced == 0 => "the patrols sent nothing; deploy a graph for them, such as graphs/load.toml".into(),
        () => return Ok(()),
    }))
}
