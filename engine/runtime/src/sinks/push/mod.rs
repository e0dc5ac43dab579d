//! The sinks that push series to a database, and how they gather records into requests.

pub(super) mod influx;
pub(super) mod opentsdb;
pub(super) mod remote_write;
mod telnet;

use std::ops::Range;

use cairn_core::sink::{Notes, Sink, SinkError};
use cairn_proto::kind::{Problem, Problems};
use cairn_proto::{Batch, Record, Schema, Type, Value};

use super::http::{Client, Reply};
use super::secret::Text;

/// The most bytes in a request, before compression, unless one point has more.
const REQUEST_BYTES: usize = 1 << 20;
/// See [`Pusher::deliver`].
const PATIENCE: usize = 64;

/// One system's format and manners.
trait Protocol: Send + 'static {
    /// What its points are called in notes.
    const POINTS: &str;

    /// Whether a window's row that replaces an earlier one is sent.
    fn takes_revisions(&self) -> bool;

    /// Adds the points of one record.
    fn encode(&mut self, record: Record<'_>, points: &mut Points, notes: &mut Notes);

    /// Sends `count` points, which lie end to end in `body`. An error leaves the records waiting.
    fn send(&mut self, body: &[u8], count: usize, notes: &mut Notes) -> Result<Sent, String>;
}

/// What became of a request. The text is the server's reason.
enum Sent {
    /// Any points that were not stored have been noted.
    Done,
    TooLarge(String),
    /// Nothing was stored, because of some of the records.
    Spoiled(String),
}

impl Sent {
    /// For a reply that does not say which points it refuses.
    fn from_reply(
        client: &Client,
        reply: Reply,
        count: usize,
        points: &str,
        notes: &mut Notes,
    ) -> Result<Sent, String> {
        match client.taken(&reply)? {
            true => {}
            false if reply.status == 413 => return Ok(Sent::TooLarge(reply.reason)),
            false => note_refusal(notes, &format!("at most this many {points}"), &reply.reason, count),
        }
        Ok(Sent::Done)
    }
}

/// Long numbers in the reason are times, ports or values, which would make each refusal a reason of its own.
fn note_refusal(notes: &mut Notes, what: &str, reason: &str, count: usize) {
    let chars: Vec<char> = reason.chars().collect();
    let runs = chars.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let reason: String = runs.flat_map(|run| if run.len() > 4 { &['N'] } else { run }).collect();
    notes.add(&format!("dropped {what}: the server answered {reason}"), count as u64);
}

/// Encoded points, end to end.
#[derive(Default)]
struct Points {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Points {
    fn push(&mut self, point: &[u8]) {
        self.bytes.extend_from_slice(point);
        self.ends.push(self.bytes.len());
    }

    fn len(&self) -> usize {
        self.ends.len()
    }

    fn body(&self, points: Range<usize>) -> &[u8] {
        let start = |point: usize| point.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start(points.start)..start(points.end)]
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}

/// Sends records in order, one request at a time.
struct Pusher<P> {
    protocol: P,
    most_points: usize,
    most_bytes: usize,
    waiting: Points,
    /// The first point of each waiting record.
    starts: Vec<usize>,
    waiting_notes: Notes,
    /// The records since the last commit that the server has answered for, and their notes.
    settled: usize,
    notes: Notes,
    /// How many records in a row have spoiled a request.
    spoilers: usize,
}

impl<P: Protocol> Pusher<P> {
    fn boxed(protocol: P, most_points: usize, most_bytes: usize) -> Box<dyn Sink> {
        let (waiting, starts, waiting_notes, notes) = Default::default();
        let (settled, spoilers) = (0, 0);
        Box::new(Pusher { protocol, most_points, most_bytes, waiting, starts, waiting_notes, settled, notes, spoilers })
    }

    /// Sends all that waits. That is one request, unless a single record needs more.
    fn drain(&mut self) -> Result<(), String> {
        let mut start = 0;
        while start < self.waiting.len() {
            let fits = |end: &usize| {
                end - start <= self.most_points && self.waiting.body(start..*end).len() <= self.most_bytes
            };
            let end = (start + 2..=self.waiting.len()).take_while(fits).last().unwrap_or(start + 1);
            self.deliver(start..end)?;
            start = end;
        }
        self.settled += self.starts.len();
        self.notes.merge(std::mem::take(&mut self.waiting_notes));
        self.starts.clear();
        self.waiting.clear();
        Ok(())
    }

    /// Sends points, and halves a request that was refused whole until the points at fault are alone.
    ///
    /// That takes two requests for each such record, so a long run of them, as after a long outage, is given up in
    /// pieces that grow with it. At its end, that can cost one good record for every [`PATIENCE`] bad ones.
    fn deliver(&mut self, points: Range<usize>) -> Result<(), String> {
        let sent = self.protocol.send(self.waiting.body(points.clone()), points.len(), &mut self.waiting_notes)?;
        let after = |point: usize| self.starts.partition_point(|start| *start <= point);
        let cuts = &self.starts[after(points.start)..after(points.end - 1)];
        let middle = match sent {
            Sent::Done => {
                self.spoilers = 0;
                return Ok(());
            }
            Sent::TooLarge(_) if points.len() > 1 => points.start + points.len() / 2,
            Sent::Spoiled(_) if cuts.len() > self.spoilers / PATIENCE => cuts[cuts.len() / 2],
            Sent::TooLarge(reason) | Sent::Spoiled(reason) => {
                self.spoilers += cuts.len() + 1;
                note_refusal(&mut self.waiting_notes, P::POINTS, &reason, points.len());
                return Ok(());
            }
        };
        self.deliver(points.start..middle)?;
        self.deliver(middle..points.end)
    }
}

impl<P: Protocol> Sink for Pusher<P> {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        let (revision, mut points) = (revision_field(batch.schema()), Points::default());
        for record in batch.records() {
            let mut notes = Notes::default();
            points.clear();
            match revision.map(|position| record.at(position)) {
                Some(Value::Null) => notes.add("dropped rows: each holds only the late records of a window", 1),
                Some(Value::U64(1..)) if !self.protocol.takes_revisions() => {
                    notes.add("dropped rows: each revises a window that was sent", 1);
                }
                _ => self.protocol.encode(record, &mut points, &mut notes),
            }
            if self.waiting.len() + points.len() > self.most_points
                || self.waiting.bytes.len() + points.bytes.len() > self.most_bytes
            {
                self.drain()?;
            }
            self.starts.push(self.waiting.len());
            (0..points.len()).for_each(|point| self.waiting.push(points.body(point..point + 1)));
            self.waiting_notes.merge(notes);
        }
        Ok(())
    }

    /// There is no `flush`: a commit is never far off, and waiting for it makes requests fewer.
    fn commit(&mut self, _checkpoint: &[u8]) -> Result<(), SinkError> {
        self.drain()?;
        self.settled = 0;
        Ok(())
    }

    fn settled(&self) -> usize {
        self.settled
    }

    fn notes(&mut self) -> Notes {
        std::mem::take(&mut self.notes)
    }
}

/// Where the rows of a window have their `revision`.
fn revision_field(schema: &Schema) -> Option<usize> {
    let typed = |name, ty| schema.position(name).filter(|&position| schema.fields()[position].ty == ty);
    typed("complete", Type::Bool).and(typed("revision", Type::U64))
}

/// Any number as a float, with a note if that changes it.
fn float(value: &Value<'_>, notes: &mut Notes) -> f64 {
    let float = value.as_f64().unwrap_or_default();
    let integer = value.as_i64().map(i128::from).or(value.as_u64().map(i128::from));
    if integer.is_some_and(|integer| integer != float as i128) {
        notes.add("rounded integers: they are sent as floats, which have 53 bits", 1);
    }
    float
}

fn milliseconds(record: Record<'_>) -> i64 {
    record.time().0.div_euclid(1_000_000)
}

fn check_batch(batch: Option<usize>, problems: &mut Problems) {
    if batch == Some(0) {
        problems.push(Problem::new("`batch` must be more than zero").under("batch"));
    }
}

/// For a sink that adds the path itself.
fn check_no_path(url: &Text, path: &str, problems: &mut Problems) {
    if let Text::Plain(url) = url
        && url.split('?').next().is_some_and(|url| url.trim_end_matches('/').ends_with(path))
    {
        let problem = Problem::new(format!("the sink adds the path that ends in `{path}` itself"));
        problems.push(problem.help("give only the server's address").under("url"));
    }
}
