//! `cairn run`: a ranger whose own node is the whole cluster.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cairn_core::Registry;
use cairn_core::node::{Epoch, Input, Me, Plan, Post};
use cairn_proto::text::printable;
use cairn_proto::wire::{self, spy_report::State};
use tokio::time::sleep;

use super::home::{self, Home};
use super::ranger::{self, Archive};
use super::shutdown::{self, Signals};
use super::station::{Handle, Setup};
use super::{RunOptions, random};
use crate::Error;
use crate::permit::Permit;
use crate::transport::Endpoint;
use crate::trust::{self, Credential, Role};

/// How often a run that is ending looks whether a sink has failed.
const LOOK: Duration = Duration::from_millis(500);

pub(super) async fn run(options: RunOptions, registry: Registry) -> Result<(), Error> {
    let RunOptions { dir, name, graph, lasts } = options;
    let mut signals = Signals::new()?;
    let unreachable =
        |error: &Error| tracing::warn!("commands cannot reach this run: {error}; give it a --dir of its own");
    let door = dir.and_then(|dir| open_door(&dir).inspect_err(unreachable).ok());
    let me = Me { name: name.into(), post: Post::Solo, incarnation: u64::from_le_bytes(random()) };
    let setup = Setup { me, permit: Arc::new(Permit::anything()), out: PathBuf::new(), ledgers: None, spool: None };
    let archive = Archive::in_memory(Plan::new(Epoch::new(1, &graph.text), graph).map_err(Error::new)?);
    let (ranger, mut station) = ranger::start(setup, registry, archive, door.as_ref().map(|door| door.1.clone()))?;

    let (handle, mut stage) = (&ranger.station, ranger.station.stage.subscribe());
    let finished = tokio::select! {
        () = signals.next() => false,
        () = sleep(lasts.unwrap_or(Duration::MAX)) => true,
        _ = stage.wait_for(|stage| stage.spies_ended || stage.unread) => true,
        ended = &mut station => return Err(shutdown::crashed(ended)),
    };
    if finished {
        handle.input(Input::Stop);
        tokio::select! {
            () = signals.next() => {}
            () = sinks_done(handle) => {}
        }
    }
    let unread = stage.borrow().unread;
    let report = if unread || finished { handle.report().await } else { shutdown::drain(handle, &mut signals).await };
    ranger.close("the run has ended").await;
    // A reader such as `head` that has seen enough is no failure.
    if unread { Ok(()) } else { verdict(&report) }
}

/// Listens on loopback, with credentials that only this user can read.
fn open_door(dir: &Path) -> Result<(Home, (Endpoint, Credential)), Error> {
    let home = Home::take(dir.join(home::RUN)).map_err(Error::new)?;
    if !home.path.join(trust::AUTHORITY_FILE).exists() {
        trust::init(&home.path)?;
    }
    let credential = Credential::find(&home.path, &[Role::Ranger], None)?;
    let endpoint = Endpoint::listen(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), &credential)?;
    endpoint.local_addr().map(|address| home.publish(address)).transpose().map_err(Error::new)?;
    Ok((home, (endpoint, credential)))
}

/// Waits for as long as the sinks take, since one may be a pipe to a slow reader, unless one keeps failing.
async fn sinks_done(station: &Handle) {
    let (mut stage, mut failures) = (station.stage.subscribe(), 0);
    while failures < 3
        && tokio::time::timeout(LOOK, stage.wait_for(|stage| stage.stopped || stage.unread)).await.is_err()
    {
        failures = if stage.borrow().failing.is_empty() { 0 } else { failures + 1 };
    }
}

fn verdict(report: &wire::Report) -> Result<(), Error> {
    let failed = |spy: &&wire::SpyReport| {
        spy.state() == State::Failed || spy.state() == State::Unsupported && spy.every.is_none()
    };
    let spies = report.spies.iter().filter(failed).map(|spy| format!("spy `{}` failed: {}", spy.name, spy.why));
    let sinks = report.sinks.iter().filter(|sink| !sink.trouble.is_empty());
    let sinks = sinks.map(|sink| format!("sink `{}` failed: {}", sink.name, sink.trouble));
    let losses = report.routes.iter().flat_map(|route| {
        route.lost.iter().map(|(why, count)| format!("{count} records of route {} were lost: {why}", route.name))
    });
    let faults: Vec<String> = spies.chain(sinks).chain(losses).chain(shutdown::account(report)).collect();
    let lines: Vec<_> = faults.iter().map(|fault| printable(fault)).collect();
    if lines.is_empty() { Ok(()) } else { Err(Error::new(lines.join("\n"))) }
}
