//! The `buffer` stone: keeps the recent past, and lets it out when a zoom asks.

use std::collections::VecDeque;
use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::units::{Size, Span};
use cairn_proto::{Batch, Mono, Now, Schema, Stamp, Time};
use serde::Deserialize;

use super::state::{self, Packer, Table};
use super::{Context, Memory, Outline, Setup, Stone, StoneKind};
use crate::expr::PerSchema;

const DEFAULT_SIZE: u64 = 16 << 20;
/// What holding a batch costs besides its values.
const OVERHEAD: usize = 192;
const VERSION: u8 = 1;

pub(super) struct Buffer;

#[derive(Deserialize)]
pub(super) struct Config {
    keep: Span,
    max_size: Option<Size>,
}

impl StoneKind for Buffer {
    type Config = Config;
    const ABOUT: About = About {
        name: "buffer",
        text: "Holds the last stretch of records, and emits them only when a zoom names it in `release`.\n\n\
            The zoom first gets what was held, oldest first, and then each new record until it ends. So a spy can \
            sample fast at no cost to the network, and the seconds before a trigger still arrive in full. Records \
            that grow too old are discarded, as is all that is held when the stone stops. It holds progress \
            back to its oldest record.",
        keys: &[
            Key::required("keep", "How far back to keep records."),
            Key::optional(
                "max_size",
                "`\"16MiB\"`",
                "The most memory to use. Beyond it the oldest records are dropped early, and counted.",
            ),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let zeros = [("keep", config.keep.0.is_zero()), ("max_size", config.max_size == Some(Size(0)))];
        let problem = |(key, _)| Problem::new(format!("with a `{key}` of zero it would hold nothing")).under(key);
        let problems: Problems = zeros.into_iter().filter(|&(_, zero)| zero).map(problem).collect();
        let mut shapes: Vec<_> = setup.shapes().cloned().collect();
        shapes.iter_mut().for_each(|shape| shape.schema = shape.schema.renamed(&setup.name));
        if problems.is_empty() { Ok(Outline::new(shapes, Memory::Other)) } else { Err(problems) }
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        Box::new(Running {
            name: setup.name.clone(),
            keep: config.keep.0,
            max_bytes: config.max_size.map_or(DEFAULT_SIZE, |size| size.0).try_into().unwrap_or(usize::MAX),
            schemas: PerSchema::default(),
            held: VecDeque::new(),
            bytes: 0,
            open: false,
        })
    }
}

struct Running {
    name: String,
    keep: Duration,
    max_bytes: usize,
    schemas: PerSchema<Schema>,
    /// Each with when it came.
    held: VecDeque<(Mono, Batch)>,
    bytes: usize,
    open: bool,
}

/// How much older one record is than another. Those of two hosts do not compare.
fn age(old: Stamp<'_>, new: Stamp<'_>) -> Duration {
    match old.clock.zip(new.clock) {
        _ if old.host != new.host => Duration::ZERO,
        Some((old, new)) => new.since(old),
        None => new.time.since(old.time),
    }
}

fn last(batch: &Batch) -> Stamp<'_> {
    batch.record(batch.len() - 1).stamp()
}

impl Running {
    fn hold(&mut self, batch: Batch, now: Mono) {
        self.bytes += batch.bytes() + OVERHEAD;
        self.held.push_back((now, batch));
    }

    /// Discards the oldest batch, and gives its length.
    fn discard(&mut self) -> u64 {
        let Some((_, batch)) = self.held.pop_front() else { return 0 };
        self.bytes -= batch.bytes() + OVERHEAD;
        batch.len() as u64
    }

    fn expire(&mut self, now: Mono) {
        while let Some(((came, oldest), (_, newest))) = self.held.front().zip(self.held.back()) {
            let outrun = oldest.records().all(|record| age(record.stamp(), last(newest)) > self.keep);
            if now.since(*came) <= self.keep && !outrun {
                break;
            }
            self.discard();
        }
    }
}

impl Stone for Running {
    fn push(&mut self, _input: usize, batch: Batch, cx: &mut Context<'_>) {
        let schema = self.schemas.get(batch.schema(), |schema| schema.renamed(&self.name)).clone();
        let batch = batch.with_schema(schema);
        if self.open {
            return cx.emit(batch);
        }
        for piece in batch.pieces(Packer::MAX_BYTES.min(self.max_bytes / 8)) {
            self.hold(piece, cx.now.mono);
        }
        self.expire(cx.now.mono);
        let mut dropped = 0;
        while self.bytes > self.max_bytes {
            dropped += self.discard();
        }
        cx.dropped(dropped, "the buffer reached its `max_size`");
    }

    fn advance(&mut self, progress: Time, cx: &mut Context<'_>) -> Time {
        self.expire(cx.now.mono);
        self.held.front().and_then(|(_, batch)| batch.earliest()).map_or(progress, |held| held.min(progress))
    }

    /// Only for when the input stops: otherwise each push discards, and the node need not wake.
    fn deadline(&self) -> Option<Mono> {
        self.held.back().map(|&(came, _)| came + self.keep + Duration::from_nanos(1))
    }

    fn release(&mut self, open: bool, cx: &mut Context<'_>) {
        self.open = open;
        if !open {
            return;
        }
        self.expire(cx.now.mono);
        let stamps = self.held.iter().flat_map(|(_, batch)| batch.records()).map(|record| record.stamp());
        let newest: Table<&str, Stamp<'_>> = stamps.map(|stamp| (stamp.host, stamp)).collect();
        for (_, batch) in &self.held {
            let recent = |&row: &u32| {
                let stamp = batch.record(row as usize).stamp();
                age(stamp, newest[stamp.host]) <= self.keep
            };
            cx.emit(batch.take(&(0..batch.len() as u32).filter(recent).collect::<Vec<_>>()));
        }
        self.held.clear();
        self.bytes = 0;
    }

    /// Whether it is open is not saved: a zoom that still runs says so again.
    fn save(&self) -> Option<Vec<u8>> {
        let mut packer = Packer::default();
        let newest = self.held.back().map_or(Mono(0), |&(came, _)| came);
        let held: Vec<_> = self.held.iter().map(|(came, batch)| (newest.since(*came), packer.pack(batch))).collect();
        state::save(VERSION, &held)
    }

    fn restore(&mut self, state: &[u8], now: Now) -> Result<(), String> {
        let mut packer = Packer::default();
        for (age, bytes) in state::load::<Vec<(Duration, Vec<u8>)>>(VERSION, state)? {
            let came = now.mono.0.saturating_sub(age.as_nanos().try_into().unwrap_or(u64::MAX));
            self.hold(packer.unpack(&bytes)?, Mono(came));
        }
        Ok(())
    }
}
