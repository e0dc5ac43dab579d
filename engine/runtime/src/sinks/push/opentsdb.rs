//! The `opentsdb` sink: `put` lines, or JSON to `/api/put`.

use cairn_core::sink::{Notes, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::units::Size;
use cairn_proto::{Record, Value};

use super::telnet::{self, Telnet};
use super::{Points, Protocol, Pusher, Sent, note_refusal};
use crate::sinks::http::{self, Client, Keys};
use crate::sinks::metrics::{self, Namer};
use crate::sinks::secret::{Redactor, Text};

/// The server's default for `tsd.http.request.max_chunk`.
const HTTP_BYTES: u64 = 4096;
const TELNET_BYTES: u64 = 256 << 10;
const MAX_BATCH_BYTES: u64 = 16 << 20;
const MAX_LINE_BYTES: usize = 1024;
const MAX_TAG_BYTES: usize = 256;
/// A smaller number would be read as seconds.
const TIMES: std::ops::RangeInclusive<i64> = 1 << 32..=9_999_999_999_999;
/// How the telnet answers start that are about a point itself. Any other is the server's trouble.
const REFUSALS: [&str; 3] = ["put: illegal argument", "put: invalid value", "put: unknown metric"];

http::config! {
    pub(crate) struct Config {
        prefix: Option<String>,
        batch_size: Option<Size>,
        #[serde(default)]
        revisions: bool,
    }
}

impl Config {
    fn telnet(&self) -> Option<Result<Telnet, &'static str>> {
        let Text::Plain(url) = &self.url else { return None };
        let timeout = self.timeout.map_or(http::TIMEOUT, |timeout| timeout.0);
        url.starts_with(telnet::SCHEME).then(|| Telnet::new(url, timeout))
    }

    fn check_telnet(&self, problems: &mut Problems) {
        let given = [
            ("user", self.user.is_some()),
            ("password", self.password.is_some()),
            ("token", self.token.is_some()),
            ("headers", !self.headers.is_empty()),
            ("ca_file", self.ca_file.is_some()),
            ("cert_file", self.cert_file.is_some()),
            ("key_file", self.key_file.is_some()),
        ];
        for (key, _) in given.into_iter().filter(|(_, given)| *given) {
            let problem = Problem::new("the telnet protocol has no TLS, headers or authentication");
            problems.push(problem.help("use an `https://` URL").under(key));
        }
        if self.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            problems.push(Problem::new("`timeout` must be more than zero").under("timeout"));
        }
    }
}

enum Transport {
    Telnet(Telnet),
    Http(Box<Client>),
}

pub(crate) struct OpenTsdb {
    transport: Transport,
    namer: Namer,
    revisions: bool,
}

impl SinkKind for OpenTsdb {
    type Config = Config;
    const ABOUT: About = About {
        name: "opentsdb",
        text: "Sends each number and bool as a data point in OpenTSDB's telnet or HTTP protocol. \
               [sinks.md](sinks.md) describes names, limits and retries.",
        keys: &[
            Key::required("url", "The server: `\"telnet://HOST:4242\"`, `\"http://HOST:4242\"`, or a secret for HTTP."),
            metrics::PREFIX_KEY,
            Key::optional("batch_size", "4 KiB for HTTP, 256 KiB for telnet", "The most bytes in a request."),
            Key::optional(
                "revisions",
                "`false`",
                "Also sends the revised rows of windows. The server then needs `tsd.storage.fix_duplicates`.",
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
        let (mut problems, mut outline) = (Problems::new(), Outline::default());
        if let Some(telnet) = config.telnet() {
            problems.extend(telnet.err().map(|why| Problem::new(why).under("url")));
            config.check_telnet(&mut problems);
        } else {
            outline = config.http().check(&mut problems);
            super::check_no_path(&config.url, "/api/put", &mut problems);
        }
        metrics::check(config.prefix.as_deref(), setup, &mut problems);
        if config.batch_size.is_some_and(|size| !(1024..=MAX_BATCH_BYTES).contains(&size.0)) {
            problems.push(Problem::new("`batch_size` must be from 1 KiB to 16 MiB").under("batch_size"));
        }
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, _site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let (transport, bytes) = match config.telnet() {
            Some(telnet) => (Transport::Telnet(telnet?), TELNET_BYTES),
            None => (Transport::Http(Client::new(&config.http())?.into()), HTTP_BYTES),
        };
        let protocol = OpenTsdb { transport, namer: Namer::new(config.prefix.as_deref()), revisions: config.revisions };
        // One byte is kept for the bracket that opens the JSON.
        Ok(Pusher::boxed(protocol, usize::MAX, config.batch_size.map_or(bytes, |size| size.0) as usize - 1))
    }
}

/// The server tests each UTF-16 unit for being a letter. None of these characters needs an escape in JSON.
fn allowed(c: char) -> bool {
    c.is_ascii_digit() || "-_./".contains(c) || (c.is_alphabetic() && !c.is_numeric() && c.len_utf16() == 1)
}

/// VictoriaMetrics takes any time on a line for seconds, and OpenTSDB wants three digits after a point.
fn seconds(milliseconds: i64) -> String {
    match (milliseconds / 1000, milliseconds % 1000) {
        (whole, 0) => whole.to_string(),
        (whole, part) => format!("{whole}.{part:03}"),
    }
}

impl Protocol for OpenTsdb {
    const POINTS: &str = "points";

    fn takes_revisions(&self) -> bool {
        self.revisions
    }

    fn encode(&mut self, record: Record<'_>, points: &mut Points, notes: &mut Notes) {
        let (time, mut changes) = (super::milliseconds(record), Notes::default());
        let telnet = matches!(self.transport, Transport::Telnet(_));
        self.namer.layout(record.schema()).samples(record, notes, |sample| {
            if !TIMES.contains(&time) {
                return changes.add("dropped points: their time is before 1970-02-20", 1);
            }
            let value = match sample.value {
                Value::I64(number) => number.to_string(),
                Value::U64(number) if i64::try_from(number).is_ok() => number.to_string(),
                value => format!("{:?}", super::float(&value, &mut changes)),
            };
            let tags = sample.labels.iter().map(|(name, value)| {
                let new = metrics::rewritten(value, MAX_TAG_BYTES, allowed);
                changes.add(
                    "renamed tag values: too long, or with characters that OpenTSDB refuses",
                    new.is_some().into(),
                );
                let value = new.as_deref().unwrap_or(value);
                if telnet { format!("{name}={value}") } else { format!("\"{name}\":\"{value}\"") }
            });
            let (name, tags) = (&sample.metric.name, tags.collect::<Vec<_>>().join(if telnet { " " } else { "," }));
            let point = match telnet {
                true => format!("put {name} {} {value} {tags}\n", seconds(time)),
                false => format!(r#"{{"metric":"{name}","timestamp":{time},"value":{value},"tags":{{{tags}}}}},"#),
            };
            if telnet && point.len() > MAX_LINE_BYTES {
                return changes.add("dropped points: their line would be longer than 1024 bytes", 1);
            }
            points.push(point.as_bytes());
        });
        notes.merge(changes);
    }

    fn send(&mut self, body: &[u8], count: usize, notes: &mut Notes) -> Result<Sent, String> {
        match &self.transport {
            Transport::Telnet(telnet) => put_lines(telnet, body, notes),
            Transport::Http(client) => put_json(client, body, count, notes),
        }
    }
}

fn put_lines(telnet: &Telnet, body: &[u8], notes: &mut Notes) -> Result<Sent, String> {
    for line in telnet.send(body)?.lines().filter(|line| !line.trim().is_empty()) {
        let said = Redactor::default().clean(line);
        if !REFUSALS.iter().any(|start| line.starts_with(start)) {
            return Err(format!("{} answered {said}", telnet.address));
        }
        note_refusal(notes, OpenTsdb::POINTS, &said, 1);
    }
    Ok(Sent::Done)
}

fn put_json(client: &Client, body: &[u8], count: usize, notes: &mut Notes) -> Result<Sent, String> {
    let body = [b"[", body.strip_suffix(b",").unwrap_or(body), b"]"].concat();
    // Without `sync`, success would mean only that the points are queued.
    let query = [("details", "true"), ("sync", "true")];
    let reply = client.post("/api/put", &query, &[("Content-Type", "application/json")], &body)?;
    let details: serde_json::Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    if details["timeouts"].as_u64().is_some_and(|timeouts| timeouts > 0) {
        return Err("the server's storage did not answer in time".into());
    }
    if reply.status == 400 && reply.reason.contains("Chunked request not supported") {
        return Ok(Sent::TooLarge(reply.reason));
    }
    let Some(errors) = details["errors"].as_array().filter(|errors| reply.status == 400 && !errors.is_empty()) else {
        return Sent::from_reply(client, reply, count, OpenTsdb::POINTS, notes);
    };
    for error in errors {
        let said = client.clean(error["error"].as_str().unwrap_or("no reason"));
        if ["storage exception", "throttle", "hbase"].iter().any(|words| said.to_lowercase().contains(words)) {
            return Err(format!("the server could not store a point: {said}"));
        }
        note_refusal(notes, OpenTsdb::POINTS, &said, 1);
    }
    Ok(Sent::Done)
}
