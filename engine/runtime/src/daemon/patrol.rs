//! The daemon on every node. It keeps trying to reach the ranger, and runs its last plan in the meantime.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cairn_core::Registry;
use cairn_core::graph::check_host_name;
use cairn_core::node::{Epoch, Me, Post as Role, Spool};
use cairn_proto::text::printable;
use cairn_proto::wire::{self, order::What};
use prost::Message;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::counter::Counter;
use super::follower::Follower;
use super::inlet::Inlet;
use super::peers::Peers;
use super::relay::Relay;
use super::resident::Code;
use super::runs::Untold;
use super::session::{End, Joiner, Post};
use super::shutdown::{self, Signals};
use super::station::{Setup, Station};
use super::{PatrolOptions, on_disk, random, server};
use crate::home::{self, Home, HomeError};
use crate::spool::DiskSpool;
use crate::transport::{Endpoint, TransportError, check_address};
use crate::trust::{self, Credential};
use crate::{Error, files};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// The same while the ranger is busy with others.
const LAST_RETRY_IN_CROWD: Duration = Duration::from_secs(8);
const FAREWELL: Duration = Duration::from_secs(1);
/// Each cause is logged once in an outage, and at most this many.
const MAX_WARNINGS: usize = 16;
/// The file with its last `Assignment`.
const KEPT: &str = "assignment";
const RUNS: &str = "runs";

pub(super) async fn run(options: PatrolOptions, registry: Registry) -> Result<(), Error> {
    let PatrolOptions { dir, name, ranger, listen, advertise, socket, permit } = options;
    let (mut signals, code) = (Signals::new()?, Code::find());
    check_host_name(&name)
        .map_err(|why| Error::new(format!("`{}` cannot be a patrol's name: {why}", printable(&name))))?;
    if ["all", super::ranger::NAME].contains(&name.as_str()) {
        return Err(Error::new(format!(
            "`{name}` is a group in every graph; give this patrol another name with --name"
        )));
    }
    ranger.iter().chain(&advertise).try_for_each(|address| check_address(address))?;
    permit.check_flags(&dir.join(home::OUT)).map_err(Error::new)?;
    permit.bind_stones();
    let roles = if listen.is_some() { &[trust::Role::Relay][..] } else { &[trust::Role::Patrol, trust::Role::Relay] };
    let credential = Credential::find(&dir, roles, Some(&name))?;
    let home = match Home::take(dir.join(home::PATROLS).join(&name)) {
        Err(error @ HomeError::InUse(_)) => {
            return Err(Error::new(format!("a patrol named {name} runs already: {error}")));
        }
        home => home.inspect_err(|error| tracing::warn!("{error}; this patrol keeps nothing on disk")).ok(),
    };
    let endpoint = listen.map_or_else(|| Endpoint::client(&credential), |at| Endpoint::listen(at, &credential))?;
    let (endpoint, kept) = (endpoint.following_file(), home.as_ref().map(|home| home.path.join(KEPT)));
    let before = kept.as_deref().and_then(recall);
    // A relay must not let a revoked credential in before it has heard from the ranger.
    endpoint.revoke(before.iter().flat_map(|it| &it.relays).flat_map(|relays| relays.revoked.clone()));
    let spool = home.as_ref().map(|home| open_spool(&home.path.join("spool"))).transpose()?;

    let me = Me { name: name.as_str().into(), post: Role::Patrol, incarnation: u64::from_le_bytes(random()) };
    let untold = Untold::open(home.as_ref().map(|home| home.path.join(RUNS)), me.incarnation).await;
    let (permit, out, peers) =
        (Arc::new(permit), dir.join(home::OUT), Peers::new(me.name.clone(), Some(endpoint.clone())));
    let setup =
        Setup { me: me.clone(), permit, out, home: home.as_ref().map(|home| home.path.clone()), ledgers: None, spool };
    let (station, post) = (Station::new(setup, peers.clone())?, Arc::new(Post::default()));
    let (handle, follower, letters) = (station.handle(), station.follower(registry, listen.is_some()), post.clone());
    let counter = Counter::of_patrol(handle.desk.clone(), peers.clone());
    let _inlet = Inlet::open(socket, home.as_ref().map(|home| &*home.path), handle.clone(), counter)?;
    let mut station = tokio::spawn(station.run(move |effect| letters.take(effect)));
    if let Some(address) = endpoint.local_addr() {
        tracing::info!("listening on {address}");
        let relay = Arc::new(Relay { name, station: handle.clone(), peers });
        tokio::spawn(server::serve(endpoint.clone(), move |hello, writer, reader| {
            relay.clone().serve(hello, writer, reader)
        }));
    }

    let address = endpoint
        .local_addr()
        .map(|bound| crate::transport::advertised(advertise.as_deref(), bound))
        .unwrap_or_default();
    let (software, earlier) = (crate::VERSION.into(), untold.earlier.clone());
    let join = wire::Join { incarnation: me.incarnation, address, software, challenge: Vec::new(), earlier };
    let joiner = Joiner::new(follower, endpoint.clone(), post.clone(), join);
    let assigned = joiner.assignment.subscribe();
    tokio::spawn(code.release_after(joiner.obeyed.subscribe()));
    let keeping = kept.map(|path| tokio::spawn(keep(path, assigned.clone(), untold.clone())));
    let mut joining = tokio::spawn(stay_joined(joiner, ranger, before));

    let result = tokio::select! {
        () = signals.next() => Ok(()),
        error = &mut joining => Err(error.unwrap_or_else(Error::new)),
        ended = &mut station => return Err(shutdown::crashed(ended)),
    };
    let report = shutdown::drain(&handle, &mut signals).await;
    shutdown::account(&report).inspect(|left| tracing::warn!("{left}"));
    _ = timeout(FAREWELL, post.farewell(report.clone())).await;
    let joined = assigned.borrow().is_some();
    joining.abort();
    let note_end = async {
        // It ends with the session, and must not write after this.
        if let Some(keeping) = keeping {
            _ = keeping.await;
        }
        untold.write(joined, Some(report)).await;
    };
    _ = tokio::join!(handle.close(), endpoint.close(), timeout(FAREWELL, note_end));
    result
}

pub(super) fn open_spool(path: &Path) -> Result<Box<dyn Spool>, Error> {
    let spool = DiskSpool::open(path)
        .map_err(|error| Error::new(format!("cannot open the spool {}: {error}", path.display())))?;
    Ok(Box::new(spool))
}

/// Gives the reason if the patrol is refused before it has ever joined. After that it never gives up.
pub(super) async fn stay_joined(
    mut joiner: Joiner,
    mut addresses: Vec<String>,
    mut before: Option<wire::Assignment>,
) -> Error {
    // Patrols that list the same relays start with different ones.
    let first = xxh3_64(joiner.follower.me.name.as_bytes()) as usize % addresses.len().max(1);
    addresses.rotate_left(first);
    let (mut pause, mut told) = (FIRST_RETRY, Vec::new());
    loop {
        let (joins, mut longest) = (joiner.joins, LAST_RETRY);
        let why = match joiner.endpoint.connect_any(&addresses, |_| true).await {
            Ok((at, connection)) => {
                addresses.rotate_left(at + 1);
                match joiner.session(&connection).await {
                    End::Rejected(why) if joins == 0 => {
                        return Error::new(format!("the ranger refused this patrol: {}", printable(&why)));
                    }
                    end => end.to_string(),
                }
            }
            Err(
                error @ (TransportError::OtherCluster(_) | TransportError::Expired(_) | TransportError::Revoked(_)),
            ) if joins == 0 && addresses.len() == 1 => {
                return error.into();
            }
            Err(error @ TransportError::Busy(_)) => {
                (pause, longest) = (pause.max(LAST_RETRY), LAST_RETRY_IN_CROWD);
                error.to_string()
            }
            Err(error) => error.to_string(),
        };
        if joiner.joins > joins {
            tracing::warn!("lost the ranger: {}", printable(&why));
            (pause, before, told) = (FIRST_RETRY, None, Vec::new());
        } else if !told.contains(&why) && told.len() < MAX_WARNINGS {
            tracing::warn!("cannot join the ranger, and will keep trying: {}", printable(&why));
            told.push(why);
        }
        if let Some(assignment) = before.take() {
            resume(assignment, &mut joiner.follower);
        }
        sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
        pause = longest.min(2 * pause);
    }
}

/// What an earlier run was given.
fn recall(path: &Path) -> Option<wire::Assignment> {
    let warn =
        |error: &_| tracing::warn!("{} is damaged, so this patrol waits for the ranger: {error}", path.display());
    wire::Assignment::decode(&std::fs::read(path).ok()?[..]).inspect_err(warn).ok()
}

/// Runs an earlier plan. That is second best, since the cluster may have moved on.
fn resume(assignment: wire::Assignment, follower: &mut Follower) {
    let number = Epoch(assignment.plan.as_ref().map_or(0, |plan| plan.epoch)).number();
    tracing::info!("running graph {number}, as before the restart, until the ranger answers");
    let result = follower.carry_out(What::Assign(assignment));
    result.unwrap_or_else(|why| tracing::warn!("cannot run graph {number}: {}", printable(&why)));
}

async fn keep(path: PathBuf, mut assignments: watch::Receiver<Option<wire::Assignment>>, untold: Untold) {
    let mut untold = Some(untold).filter(|untold| !untold.earlier.is_empty());
    while assignments.changed().await.is_ok() {
        if let Some(untold) = untold.take() {
            untold.write(true, None).await;
        }
        let (path, bytes) =
            (path.clone(), assignments.borrow_and_update().as_ref().map(Message::encode_to_vec).unwrap_or_default());
        let write =
            move || files::replace(&path, &bytes).map_err(|error| format!("cannot write {}: {error}", path.display()));
        on_disk(write).await.unwrap_or_else(|why| tracing::warn!("{why}"));
    }
}
