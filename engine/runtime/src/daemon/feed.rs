//! Records on their way to subscribers. Each subscription has its own bound, so a slow one costs the others nothing.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use cairn_proto::codec::Encoder;
use cairn_proto::{Batch, wire};
use tokio::sync::Notify;

use super::lock;
use crate::transport::{TransportError, Writer};

/// The most bytes that wait for one subscription. What comes on top is dropped and counted.
const MAX_BYTES: usize = 8 << 20;
const FRAME_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Waiting {
    batches: Vec<Batch>,
    bytes: usize,
    missed: u64,
    ended: String,
}

#[derive(Default)]
pub(super) struct Feed {
    taps: Mutex<BTreeMap<u64, Waiting>>,
    closed: AtomicBool,
    news: Notify,
}

impl Feed {
    fn change(&self, tap: u64, change: impl FnOnce(&mut Waiting)) {
        change(lock(&self.taps).entry(tap).or_default());
        self.news.notify_one();
    }

    pub fn push(&self, tap: u64, batch: Batch) {
        self.change(tap, |waiting| {
            if waiting.bytes < MAX_BYTES {
                waiting.bytes += size_of::<Batch>() + batch.bytes();
                waiting.batches.push(batch);
            } else {
                waiting.missed += batch.len() as u64;
            }
        });
    }

    /// Counts records that were dropped before they came here.
    pub fn miss(&self, tap: u64, records: u64) {
        if records > 0 {
            self.change(tap, |waiting| waiting.missed = waiting.missed.saturating_add(records));
        }
    }

    /// Makes `pump` send what waits, say why there is no more, and return.
    pub fn end(&self, tap: u64, why: String) {
        self.change(tap, |waiting| waiting.ended = why);
    }

    /// Makes `pump` send what waits for every subscription, and return.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.news.notify_one();
    }

    /// Waits until there is something to send. False if nothing more will come.
    pub async fn ready(&self) -> bool {
        while lock(&self.taps).is_empty() {
            if self.closed.load(Ordering::Relaxed) {
                return false;
            }
            self.news.notified().await;
        }
        true
    }

    /// Sends records as they come.
    pub async fn pump(&self, writer: &mut Writer) -> Result<(), TransportError> {
        let mut encoder = Encoder::default();
        while self.ready().await {
            let taps = std::mem::take(&mut *lock(&self.taps));
            for (tap, Waiting { batches, missed, ended, .. }) in taps {
                let (mut message, mut bytes) = (wire::Tapped { tap, ..Default::default() }, 0);
                for piece in batches.into_iter().flat_map(|batch| batch.pieces(FRAME_BYTES)) {
                    if bytes >= FRAME_BYTES {
                        writer.send(&message).await?;
                        (message.batches, bytes) = (Vec::new(), 0);
                    }
                    bytes += piece.bytes();
                    message.batches.push(encoder.encode(&piece));
                }
                let is_last = !ended.is_empty();
                writer.send(&wire::Tapped { missed, ended, ..message }).await?;
                if is_last {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
