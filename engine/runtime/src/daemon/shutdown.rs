//! Stopping: a signal ends sampling, what is held is delivered, and what could not be is counted.

use std::time::Duration;

use cairn_core::node::Input;
use cairn_proto::wire;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use super::station::Handle;
use crate::Error;

/// How long a node waits for other hosts to take its records, and then for its own sinks.
const DRAIN: Duration = Duration::from_secs(5);
const HURRY: Duration = Duration::from_secs(2);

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
    for (input, patience) in [(Input::Stop, DRAIN), (Input::Hurry, HURRY)] {
        station.input(input);
        tokio::select! {
            _ = timeout(patience, stage.wait_for(|stage| stage.stopped)) => {}
            () = signals.next() => {}
        }
    }
    station.report().await
}

/// What a node that has stopped leaves undelivered, if anything.
pub(super) fn account(report: &wire::Report) -> Option<String> {
    let left = |route: &wire::RouteReport| match (route.pending - route.on_disk, route.on_disk) {
        (0, 0) => None,
        (0, kept) => Some(format!("{kept} records of route {} wait in the disk spool", route.name)),
        (lost, _) => Some(format!("{lost} records of route {} were not acknowledged, and may be lost", route.name)),
    };
    Some(report.routes.iter().filter_map(left).collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
}

/// A daemon whose node has panicked must not look alive.
pub(super) fn crashed(ended: Result<(), tokio::task::JoinError>) -> Error {
    let panic = ended.err().and_then(|error| error.try_into_panic().ok());
    Error::new(format!("the node has crashed: {}", panic.as_deref().map_or("it ended early", crate::panic_text)))
}
