//! `cairn run`: a ranger whose own node is the whole cluster.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cairn_core::Registry;
use cairn_core::graph::SpyDef;
use cairn_core::node::{Epoch, Input, Me, Plan, Post};
use cairn_proto::text::printable;
use cairn_proto::wire::{self, spy_report::State};
use cairn_spies::Pace;
use tokio::time::{sleep, timeout};

use super::counter::Counter;
use super::handle::Handle;
use super::inlet::Inlet;
use super::ranger::{self, Archive};
use super::shutdown::{self, Signals};
use super::station::Setup;
use super::{RunOptions, Threads, is_blank, random};
use crate::Error;
use crate::home::{self, Home};
use crate::permit::Permit;
use crate::transport::Endpoint;
use crate::trust::{self, Credential, Role};

/// How long a sink may fail before it ends the run: one that has never worked or has nothing more to come, and any other.
const SHORT_OUTAGE: Duration = Duration::from_millis(1500);
const LONG_OUTAGE: Duration = Duration::from_secs(30);

pub(super) async fn run(options: RunOptions, registry: Registry) -> Result<(), Error> {
    let RunOptions { dir, name, graph, lasts, socket, plugins, started } = options;
    let mut signals = Signals::new()?;
    if is_blank(&graph.text) {
        return Err(Error::new("the graph file is empty; for a run that waits for a deploy, write `version = 1`"));
    }
    cairn_core::graph::check_host_name(&name).map_err(|why| Error::new(format!("{why}; give another with --name")))?;
    if graph.stones.iter().all(|def| !def.outputs.is_empty()) {
        tracing::info!("this graph has no sink, so it prints nothing; `cairn tap STREAM` shows its records");
    }
    let unreachable =
        |error: &Error| tracing::warn!("commands cannot reach this run: {error}; give it a --dir of its own");
    let door = dir.and_then(|dir| open_door(&dir).inspect_err(unreachable).ok());
    let home = door.as_ref().map(|door| door.0.path.clone());
    let me = Me { name: name.into(), post: Post::Solo, incarnation: u64::from_le_bytes(random()) };
    let mut permit = Permit::anything();
    permit.plugins.dirs = plugins;
    let setup =
        Setup { me, permit: Arc::new(permit), out: PathBuf::new(), home: home.clone(), ledgers: None, spool: None };
    let plan = Plan::new(Epoch::new(1, &graph.text), graph).map_err(Error::new)?;
    let archive = Archive::in_memory(plan.clone());
    let (ranger, mut station) =
        ranger::start(setup, registry, archive, door.as_ref().map(|door| door.1.clone()), Threads::Shared)?;
    let asked = ranger.clone();
    let counter = Counter::new(ranger.station.desk.clone(), move |question| {
        let ranger = asked.clone();
        async move { ranger.answer_user("this host", question).await }
    });
    let _inlet = Inlet::open(socket, home.as_deref(), ranger.station.clone(), counter)?;
    if let Some(home) = &home {
        ranger.let_in(started, home, Permit::anything());
    }

    let (handle, mut stage) = (&ranger.station, ranger.station.stage.subscribe());
    let interrupted = tokio::select! {
        () = signals.next() => true,
        () = sleep(lasts.unwrap_or(Duration::MAX)) => false,
        _ = stage.wait_for(|stage| stage.spies_ended || stage.unread) => false,
        () = hopeless(handle, &plan) => false,
        ended = &mut station => return Err(shutdown::crashed(ended)),
    };
    let report = if interrupted {
        shutdown::drain(handle, &mut signals).await
    } else {
        // Sinks get as long as they take, since one may be a pipe to a slow reader.
        handle.input(Input::Stop);
        tokio::select! {
            () = signals.next() => {}
            _ = stage.wait_for(|stage| stage.stopped || stage.unread) => {}
            _ = outage(handle, SHORT_OUTAGE) => {}
            ended = &mut station => return Err(shutdown::crashed(ended)),
        }
        handle.report().await
    };
    let unread = stage.borrow().unread;
    ranger.close("the run has ended").await;
    // A reader such as `head` that has seen enough is no failure.
    if unread { Ok(()) } else { verdict(&report) }
}

/// Whether a run could have `dir` to itself, and so keep history there.
pub fn can_keep_history(dir: &Path) -> bool {
    Home::take(dir.join(home::RUN)).is_ok()
}

/// Listens on loopback, with credentials that only this user can read.
fn open_door(dir: &Path) -> Result<(Home, Endpoint), Error> {
    let home = Home::take(dir.join(home::RUN)).map_err(Error::new)?;
    if !home.path.join(trust::AUTHORITY_FILE).exists() {
        trust::init(&home.path)?;
    }
    let credential = Credential::find(&home.path, &[Role::Ranger], None)?;
    let endpoint = Endpoint::listen(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), &credential)?;
    endpoint.local_addr().map(|address| home.publish(address)).transpose().map_err(Error::new)?;
    Ok((home, endpoint))
}

/// Waits until some sink or other has been failing for `patience`, and names those that are.
async fn outage(station: &Handle, patience: Duration) -> Vec<String> {
    let mut stage = station.stage.subscribe();
    loop {
        _ = stage.wait_for(|stage| !stage.failing.is_empty()).await;
        if timeout(patience, stage.wait_for(|stage| stage.failing.is_empty())).await.is_err() {
            return station.stage.borrow().failing.values().cloned().collect();
        }
    }
}

/// Waits until a sink of the file that was given leaves no point in going on: it has never worked, or it keeps the input
/// from being read to its end. Whoever deploys to a run is there to mend its sinks.
async fn hopeless(station: &Handle, plan: &Plan) {
    let never_worked = async {
        loop {
            let (failing, report) = (outage(station, SHORT_OUTAGE).await, station.report().await);
            if report.sinks.iter().any(|sink| sink.written == 0 && failing.contains(&sink.name)) {
                return;
            }
        }
    };
    let waits = |spy: &SpyDef| spy.blueprint.outline.pace == Pace::Stream || spy.every.is_zero();
    tokio::select! {
        () = never_worked => {}
        _ = outage(station, LONG_OUTAGE), if plan.graph.spies.iter().any(|spy| !spy.implicit && waits(spy)) => {}
    }
    if station.report().await.epoch != plan.epoch.0 {
        std::future::pending().await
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
