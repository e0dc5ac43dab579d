//! Stopping: a signal ends sampling, what is held is delivered, and what could not be is counted.

use std::time::Duration;

use cairn_core::node::Input;
use cairn_proto::wire;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use super::handle::Handle;
use crate::Error;

/// How long a node waits for other hosts to take its records, and then for its own sinks.
const DRAIN: Duration = Duration::from_secs(5);
const HURRY: Duration = Duration::from_secs(2);
/// A wait that takes longer than this says why.
const EXPLAIN: Duration = Duration::from_secs(1);

pub(super) struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> Result<Signals, Error> {
        let listen = |kind| signal(kind).map_err(|error| Error::new(format!("cannot listen for signals: {error}")));
        Ok(Signals([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Stops the node and gives its last report. Each further signal cuts a wait short.
pub(super) async fn drain(station: &Handle, signals: &mut Signals) -> wire::Report {
    let mut stage = station.stage.subscribe();
    for (input, patience, what) in [(Input::Stop, DRAIN, "records to be acknowledged"), (Input::Hurry, HURRY, "sinks")]
    {
        let explain = async {
            sleep(EXPLAIN).await;
            tracing::info!("waiting up to {} s for {what}; another signal ends the wait", patience.as_secs());
            sleep(patience - EXPLAIN).await;
        };
        station.input(input);
        tokio::select! {
            _ = stage.wait_for(|stage| stage.stopped) => {}
            () = explain => {}
            () = signals.next() => {}
        }
    }
    station.report().await
}

/// What a node that has stopped leaves undelivered, if anything.
pub(super) fn account(report: &wire::Report) -> Option<String> {
    let left = |route: &wire::RouteReport| {
        let unsure = (route.pending.saturating_sub(route.on_disk), "were not acknowledged, and may be lost");
        [unsure, (route.on_disk, "wait in the disk spool")]
            .map(|(count, fate)| (count > 0).then(|| format!("{count} records of route {} {fate}", route.name)))
    };
    Some(report.routes.iter().flat_map(left).flatten().collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
}

/// A daemon whose node has panicked must not look alive.
pub(super) fn crashed(ended: Result<(), tokio::task::JoinError>) -> Error {
    let panic = ended.err().and_then(|error| error.try_into_panic().ok());
    Error::new(format!("the node has crashed: {}", panic.as_deref().map_or("it ended early", crate::panic_text)))
}
