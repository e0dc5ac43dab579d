//! The `webhook` sink, which posts records as JSON.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cairn_core::sink::{Notes, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Batch;
use cairn_proto::kind::{About, Key, Problem, Problems};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_128;

use super::http::{self, Client, Keys};
use super::messages::{Messages, Progress};

const BATCH: usize = 500;
/// The most bytes in a request, unless it has only one record.
const BODY_BYTES: usize = 1_000_000;
/// A longer `Retry-After` counts as this.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Array,
    Jsonl,
    Object,
}

http::config!(
    pub(super) struct Config {
        #[serde(default)]
        format: Format,
        batch: Option<usize>,
        #[serde(skip)]
        progress: Progress,
        #[serde(skip)]
        setback: Arc<Mutex<Option<Setback>>>,
    }
);

/// The last request, if it failed.
struct Setback {
    /// The next request has just as many, so that it has the same body and key.
    records: usize,
    why: String,
    until: Instant,
}

pub(super) struct WebhookSink {
    client: Client,
    format: Format,
    batch: usize,
    messages: Messages,
    setback: Arc<Mutex<Option<Setback>>>,
    /// The records of the next request, with their ids.
    waiting: Vec<(u128, Vec<u8>)>,
    waiting_bytes: usize,
}

impl SinkKind for WebhookSink {
    type Config = Config;
    const ABOUT: About = About {
        name: "webhook",
        text: "Posts records to a URL as JSON, each with the name of its stream. A record is delivered once the answer \
               is 2xx. A request that is tried again has the same `Idempotency-Key`. Records that the server refuses \
               for their content are dropped and counted.",
        keys: &[
            Key::required("url", "Where to post. It may be a secret, written as `password` is."),
            Keys::CA_FILE,
            Keys::CERT_FILE,
            Keys::KEY_FILE,
            Keys::USER,
            Keys::PASSWORD,
            Keys::TOKEN,
            Keys::HEADERS,
            Keys::TIMEOUT,
            Key::optional(
                "format",
                "`\"array\"`",
                "`\"array\"`, `\"jsonl\"` for JSON Lines, or `\"object\"` for one bare record in each request.",
            ),
            Key::optional("batch", "`500`", "The most records in a request. No record waits for a request to fill."),
        ],
    };

    fn check(config: &Config, _setup: &Setup) -> Result<Outline, Problems> {
        let mut problems = Problems::new();
        let outline = config.http().check(&mut problems);
        let flaw = match (config.batch, config.format) {
            (Some(0), _) => Some("`batch` must be at least 1"),
            (Some(2..), Format::Object) => Some("with `format = \"object\"` a request holds one record"),
            _ => None,
        };
        problems.extend(flaw.map(|why| Problem::new(why).under("batch")));
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, _site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        Ok(Box::new(WebhookSink {
            client: Client::new(&config.http())?,
            format: config.format,
            batch: if config.format == Format::Object { 1 } else { config.batch.unwrap_or(BATCH) },
            messages: Messages::new(&config.progress),
            setback: Arc::clone(&config.setback),
            waiting: Vec::new(),
            waiting_bytes: 0,
        }))
    }
}

impl WebhookSink {
    fn setback(&self) -> MutexGuard<'_, Option<Setback>> {
        self.setback.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fail(&self, records: usize, why: String, wait: Option<Duration>) -> SinkError {
        let until = Instant::now() + wait.unwrap_or_default().min(LONGEST_WAIT);
        *self.setback() = Some(Setback { records, why: why.clone(), until });
        why.into()
    }

    fn post(&self, records: &[(u128, Vec<u8>)]) -> Result<(), SinkError> {
        // Failing again at once leaves the waiting to the worker, which a deploy or a stop can interrupt.
        if let Some(setback) = self.setback().as_ref().filter(|setback| Instant::now() < setback.until) {
            return Err(setback.why.clone().into());
        }
        let (kind, start, between, end) = match self.format {
            Format::Array => ("application/json", "[", b',', "]"),
            Format::Jsonl => ("application/x-ndjson", "", b'\n', "\n"),
            Format::Object => ("application/json", "", b'\n', ""),
        };
        let texts: Vec<&[u8]> = records.iter().map(|(_, json)| json.as_slice()).collect();
        let body = [start.as_bytes(), &texts.join(&between), end.as_bytes()].concat();
        let ids: Vec<u8> = records.iter().flat_map(|(id, _)| id.to_le_bytes()).collect();
        let key = format!("\"{:032x}\"", xxh3_128(&ids));

        let answer = self.client.post_paced(&[("Content-Type", kind), ("Idempotency-Key", &key)], &body);
        let (reply, wait) = answer.map_err(|why| self.fail(records.len(), why, None))?;
        let taken = self.client.taken(&reply).map_err(|why| self.fail(records.len(), why, wait))?;
        *self.setback() = None;
        if reply.status == 413 && records.len() > 1 {
            return records.chunks(records.len().div_ceil(2)).try_for_each(|half| self.post(half));
        }
        let why = format!("the server answered {}", reply.reason);
        records
            .iter()
            .for_each(|(id, _)| if taken { self.messages.taken(*id) } else { self.messages.dropped(*id, &why) });
        Ok(())
    }
}

impl Sink for WebhookSink {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        for message in self.messages.of(batch)? {
            // Each record takes a separator, and an array one bracket more.
            let bytes = message.json.len() + 1;
            if self.waiting_bytes + bytes >= BODY_BYTES {
                self.flush()?;
            }
            self.waiting_bytes += bytes;
            self.waiting.push((message.id, message.json));
            let most = self.setback().as_ref().map_or(self.batch, |setback| setback.records);
            if self.waiting.len() >= most {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), SinkError> {
        let records = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        if records.is_empty() { Ok(()) } else { self.post(&records) }
    }

    fn commit(&mut self, _checkpoint: &[u8]) -> Result<(), SinkError> {
        self.flush().map(|()| self.messages.commit())
    }

    fn settled(&self) -> usize {
        self.messages.settled()
    }

    fn notes(&mut self) -> Notes {
        self.messages.notes()
    }
}
