//! The `remote_write` sink: version 1.0 of Prometheus's protocol.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use cairn_core::sink::{Notes, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Record;
use cairn_proto::kind::{About, Key, Problems};
use prost::encoding::{WireType, double, encode_key, encode_varint, int64};

use super::{Points, Protocol, Pusher, REQUEST_BYTES, Sent};
use crate::sinks::http::{self, Client, Keys};
use crate::sinks::metrics::{self, Namer};

const BATCH: usize = 2000;
/// The most things, such as one disk of one host, whose last time is remembered.
const MAX_MARKS: usize = 1 << 20;
/// A record from further ahead is not remembered, or one wrong clock would shut out its host until that time.
const MAX_AHEAD: Duration = Duration::from_secs(600);
const HEADERS: [(&str, &str); 3] = [
    ("Content-Encoding", "snappy"),
    ("Content-Type", "application/x-protobuf"),
    ("X-Prometheus-Remote-Write-Version", "0.1.0"),
];
/// How Prometheus starts the answer to a request that it has undone for the sake of one sample.
const SPOILED: [&str; 4] = ["out of order sample", "out of bounds", "duplicate sample for timestamp", "too old sample"];

http::config! {
    pub(crate) struct Config {
        prefix: Option<String>,
        batch: Option<usize>,
        #[serde(default)]
        out_of_order: bool,
    }
}

pub(crate) struct RemoteWrite {
    client: Client,
    namer: Namer,
    /// The last time of each stream, host and key, unless any order will do.
    marks: Option<HashMap<u64, i64>>,
    hasher: RandomState,
}

impl SinkKind for RemoteWrite {
    type Config = Config;
    const ABOUT: About = About {
        name: "remote_write",
        text: "Sends each number and bool as a sample to a receiver of Prometheus remote write 1.0. \
               [sinks.md](sinks.md) describes names, order and retries.",
        keys: &[
            Key::required("url", "The whole URL, such as `\"http://HOST:9090/api/v1/write\"`, or a secret."),
            metrics::PREFIX_KEY,
            Key::optional("batch", "`2000`", "The most samples in a request."),
            Key::optional(
                "out_of_order",
                "`false`",
                "Also sends samples that are no newer than the last of their series, for a receiver that takes them.",
            ),
            Keys::USER,
            Keys::PASSWORD,
            Keys::TOKEN,
            Keys::HEADERS,
            Keys::CA_FILE,
            Keys::CERT_FILE,
            Keys::KEY_FILE,
            Keys::TIMEOUT,
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let mut problems = Problems::new();
        let outline = config.http().check(&mut problems);
        metrics::check(config.prefix.as_deref(), setup, &mut problems);
        super::check_batch(config.batch, &mut problems);
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, _site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let protocol = RemoteWrite {
            client: Client::new(&config.http())?,
            namer: Namer::new(config.prefix.as_deref()),
            marks: (!config.out_of_order).then(HashMap::new),
            hasher: RandomState::new(),
        };
        Ok(Pusher::boxed(protocol, config.batch.unwrap_or(BATCH), REQUEST_BYTES))
    }
}

impl RemoteWrite {
    /// Whether `record` may follow those before it.
    fn in_order(&mut self, record: Record<'_>, keys: &[(usize, String)]) -> bool {
        let Some(marks) = &mut self.marks else { return true };
        let keys: Vec<_> = keys.iter().map(|(at, name)| (name, metrics::label_value(record.at(*at)))).collect();
        let thing = self.hasher.hash_one((record.schema().id(), record.host(), keys));
        let time = super::milliseconds(record);
        if marks.get(&thing).is_some_and(|last| time <= *last) {
            return false;
        }
        if marks.len() >= MAX_MARKS {
            marks.clear();
        }
        if record.time() <= crate::clock::now().wall + MAX_AHEAD {
            marks.insert(thing, time);
        }
        true
    }
}

impl Protocol for RemoteWrite {
    const POINTS: &str = "samples";

    fn takes_revisions(&self) -> bool {
        self.marks.is_none()
    }

    /// Each point is a `WriteRequest` of one sample, and protobuf messages that lie end to end read as one.
    fn encode(&mut self, record: Record<'_>, points: &mut Points, notes: &mut Notes) {
        let layout = self.namer.layout(record.schema());
        if !self.in_order(record, &layout.keys) {
            let mut count = 0;
            layout.samples(record, &mut Notes::default(), |_| count += 1);
            return notes.add("dropped samples: no newer than the last of their series; see `out_of_order`", count);
        }
        let (time, mut rounded) = (super::milliseconds(record), Notes::default());
        let (mut series, mut part) = (Vec::new(), Vec::new());
        layout.samples(record, notes, |sample| {
            let (before, after) = sample.labels.split_at(sample.labels.partition_point(|(name, _)| *name < "__name__"));
            let name = [("__name__", sample.metric.name.as_str().into())];
            series.clear();
            for (name, value) in before.iter().chain(&name).chain(after) {
                part.clear();
                delimited(1, name.as_bytes(), &mut part);
                delimited(2, value.as_bytes(), &mut part);
                delimited(1, &part, &mut series);
            }
            part.clear();
            double::encode(1, &super::float(&sample.value, &mut rounded), &mut part);
            int64::encode(2, &time, &mut part);
            delimited(2, &part, &mut series);
            part.clear();
            delimited(1, &series, &mut part);
            points.push(&part);
        });
        notes.merge(rounded);
    }

    fn send(&mut self, body: &[u8], count: usize, notes: &mut Notes) -> Result<Sent, String> {
        let body = snap::raw::Encoder::new().compress_vec(body).map_err(|error| error.to_string())?;
        let reply = self.client.post("", &[], &HEADERS, &body)?;
        if reply.status == 400 && SPOILED.iter().any(|words| reply.body.starts_with(words.as_bytes())) {
            return Ok(Sent::Spoiled(reply.reason));
        }
        Sent::from_reply(&self.client, reply, count, Self::POINTS, notes)
    }
}

/// Writes a protobuf string or message.
fn delimited(number: u32, content: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(content.len() as u64, out);
    out.extend_from_slice(content);
}
