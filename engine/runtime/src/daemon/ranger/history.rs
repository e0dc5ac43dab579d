//! Reads the ranger's stores for clients. Each reading has a thread of its own, so none holds up a record.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cairn_core::graph::HostSet;
use cairn_proto::codec::Encoder;
use cairn_proto::wire::{self, reading::What};
use cairn_proto::{Batch, Time};
use cairn_store::{Error, History, Limit, Reply, Selection};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use super::Ranger;
use crate::transport::{Reader, Writer};

/// How many readings run at once. More wait for their turn.
pub(super) const AT_ONCE: usize = 4;
const TURN_WAIT: Duration = Duration::from_secs(30);
/// The most time that a client can give a query.
const MAX_TIME: Duration = Duration::from_secs(3600);
/// A reading keeps the store's log from being reused, so a client that takes nothing for this long is cut off.
const STALLED: Duration = Duration::from_secs(600);
const PART_BYTES: usize = 256 << 10;

/// Gathers a result into parts.
struct Parts {
    sender: mpsc::Sender<wire::ReadingPart>,
    part: wire::ReadingPart,
    bytes: usize,
    encoder: Encoder,
}

impl Parts {
    /// False if the client has gone.
    fn grown(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        self.bytes < PART_BYTES || self.send()
    }

    fn send(&mut self) -> bool {
        self.bytes = 0;
        self.sender.blocking_send(std::mem::take(&mut self.part)).is_ok()
    }

    fn json(&mut self, value: &impl serde::Serialize) -> bool {
        let text = serde_json::to_string(value).unwrap_or_default();
        let bytes = text.len();
        self.part.json.push(text);
        self.grown(bytes)
    }

    fn batch(&mut self, batch: Batch) -> bool {
        batch.pieces(PART_BYTES).into_iter().all(|piece| {
            self.part.batches.push(self.encoder.encode(&piece));
            self.grown(piece.bytes())
        })
    }
}

fn selection(wanted: wire::Selection) -> Result<Selection, Error> {
    let hosts = Some(&wanted.hosts).filter(|hosts| !hosts.is_empty()).map(|hosts| HostSet::parse_listed(hosts));
    let hosts = hosts.transpose().map_err(|problem| Error(problem.to_string()))?;
    let fields = wanted.narrowed.then_some(wanted.fields);
    Ok(Selection { table: wanted.table, hosts, from: Time(wanted.from), to: Time(wanted.to), fields })
}

fn read(directory: &Path, what: What, cancelled: Arc<AtomicBool>, parts: &mut Parts) -> Result<(), Error> {
    let history = History::open(directory)?;
    let result = match what {
        What::Tables(_) => {
            history.tables().iter().for_each(|table| _ = parts.json(table));
            Ok(())
        }
        What::Estimate(wanted) => history.estimate(&selection(wanted)?).map(|records| _ = parts.json(&records)),
        What::Scan(wanted) => history.scan(&selection(wanted)?, |batch| parts.batch(batch)),
        What::Query(wire::Query { sql, time }) => history.query(
            &sql,
            Limit { time: Duration::from_nanos(time).min(MAX_TIME), cancelled },
            |reply| match reply {
                Reply::Columns(columns) => parts.json(&columns),
                Reply::Row(row) => parts.json(&row),
            },
        ),
    };
    parts.part.warnings = history.warnings();
    result
}

pub(super) async fn turn(readings: Arc<Semaphore>) -> Result<OwnedSemaphorePermit, String> {
    let turn = timeout(TURN_WAIT, readings.acquire_owned()).await.ok().and_then(Result::ok);
    turn.ok_or_else(|| "the ranger is busy with other queries; try again later".into())
}

impl Ranger {
    pub(super) async fn serve_reading(&self, reading: wire::Reading, mut writer: Writer, mut reader: Reader) {
        let ((sender, mut parts), cancelled) = (mpsc::channel(2), Arc::new(AtomicBool::new(false)));
        let send = async {
            if let Err(error) = self.start_reading(reading, sender, cancelled.clone()).await {
                writer.put(&wire::ReadingPart { error, done: true, ..Default::default() });
            }
            while let Some(part) = parts.recv().await {
                timeout(STALLED, writer.send(&part)).await.ok()?.ok()?;
            }
            writer.finish().await.ok()
        };
        tokio::select! {
            _ = send => {}
            _ = reader.next::<wire::Nothing>() => {}
        }
        cancelled.store(true, Ordering::Relaxed);
    }

    async fn start_reading(
        &self,
        reading: wire::Reading,
        sender: mpsc::Sender<wire::ReadingPart>,
        cancelled: Arc<AtomicBool>,
    ) -> Result<(), String> {
        let what =
            reading.what.ok_or("the ranger does not know this way to read history; it may be of an older version")?;
        let directory = self.history.clone().ok_or("this process keeps no history")?;
        let turn = turn(self.readings.clone()).await?;
        let work = move || {
            let (_turn, mut parts) =
                (turn, Parts { sender, part: Default::default(), bytes: 0, encoder: Encoder::default() });
            parts.part.error =
                read(&directory, what, cancelled, &mut parts).err().map(|error| error.0).unwrap_or_default();
            parts.part.done = true;
            parts.send();
        };
        let thread = std::thread::Builder::new().name("query".into()).spawn(work);
        thread.map(drop).map_err(|error| format!("cannot start a thread: {error}"))
    }
}
