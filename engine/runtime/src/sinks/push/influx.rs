//! The `influx` sink: line protocol, to `/write` of InfluxDB 1.x or `/api/v2/write` of 2.x.

use std::borrow::Cow;
use std::collections::BTreeMap;

use cairn_core::sink::{Notes, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::{Record, Role, Value};
use serde::Deserialize;

use super::{Points, Protocol, Pusher, REQUEST_BYTES, Sent};
use crate::sinks::http::{self, Client, Keys};
use crate::sinks::metrics;

const BATCH: usize = 5000;
/// A series' whole key may have 64 KiB.
const MAX_NAME_BYTES: usize = 4096;
const MAX_STRING_BYTES: usize = 65_535;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Integers {
    #[default]
    Signed,
    Unsigned,
    Float,
}

http::config! {
    pub(crate) struct Config {
        database: Option<String>,
        retention_policy: Option<String>,
        org: Option<String>,
        bucket: Option<String>,
        prefix: Option<String>,
        batch: Option<usize>,
        #[serde(default)]
        integers: Integers,
    }
}

pub(crate) struct Influx {
    client: Client,
    config: Config,
}

impl SinkKind for Influx {
    type Config = Config;
    const ABOUT: About = About {
        name: "influx",
        text: "Writes each record as a point to InfluxDB, with `host` and the key fields as tags. \
               [sinks.md](sinks.md) describes names, types and retries.",
        keys: &[
            Key::required("url", "The server, such as `\"http://HOST:8086\"`, or a secret."),
            Key::optional("database", "none", "The database, for the 1.x API. Give this or `bucket`."),
            Key::optional("retention_policy", "the database's", "The retention policy, for the 1.x API."),
            Key::optional("bucket", "none", "The bucket, for the 2.x API."),
            Key::optional("org", "none", "The organization that has the bucket."),
            Key::optional("prefix", "`\"cairn_\"`", "What each measurement's name starts with."),
            Key::optional("batch", "`5000`", "The most points in a request."),
            Key::optional(
                "integers",
                "`\"signed\"`",
                "`\"unsigned\"` keeps a `u64` unsigned, which needs 2.x. `\"float\"` writes every number as a float.",
            ),
            Keys::USER,
            Keys::PASSWORD,
            Key::optional("token", "none", "A secret, sent as `Authorization: Token`."),
            Keys::HEADERS,
            Keys::CA_FILE,
            Keys::CERT_FILE,
            Keys::KEY_FILE,
            Keys::TIMEOUT,
        ],
    };

    fn check(config: &Config, _setup: &Setup) -> Result<Outline, Problems> {
        let mut problems = Problems::new();
        let outline = config.http().check(&mut problems);
        metrics::check_prefix(config.prefix.as_deref(), &mut problems);
        super::check_batch(config.batch, &mut problems);
        super::check_no_path(&config.url, "/write", &mut problems);
        let Config { database, retention_policy, org, bucket, .. } = config;
        if database.is_some() == bucket.is_some() {
            problems.push(Problem::new("give either `database`, for InfluxDB 1.x, or `bucket`, for 2.x"));
        }
        for (key, value, needs, needed) in [
            ("database", database, "", database),
            ("bucket", bucket, "", bucket),
            ("retention_policy", retention_policy, "database", database),
            ("org", org, "bucket", bucket),
        ] {
            match (value.as_deref(), needed) {
                (Some(""), _) => problems.push(Problem::new(format!("`{key}` is empty")).under(key)),
                (Some(_), None) => problems.push(Problem::new(format!("`{key}` needs `{needs}`")).under(key)),
                _ => {}
            }
        }
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, _site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let protocol = Influx { client: Client::with_scheme(&config.http(), "Token")?, config: config.clone() };
        Ok(Pusher::boxed(protocol, config.batch.unwrap_or(BATCH), REQUEST_BYTES))
    }
}

impl Influx {
    /// A field's value in line protocol, unless it has none.
    fn value(&self, value: &Value<'_>, notes: &mut Notes) -> Option<String> {
        Some(match (value, self.config.integers) {
            (Value::Null | Value::Array(_), _) => return None,
            (Value::Bool(truth), _) => return self.value(&Value::I64((*truth).into()), notes),
            (Value::Str(text), _) => string(text, notes),
            (Value::F64(_), _) | (_, Integers::Float) => format!("{:?}", super::float(value, notes)),
            (Value::U64(number), Integers::Unsigned) => format!("{number}u"),
            _ => {
                let Some(number) = value.as_i64() else {
                    notes.add("dropped values: too large for a signed integer; see `integers`", 1);
                    return None;
                };
                format!("{number}i")
            }
        })
    }
}

impl Protocol for Influx {
    const POINTS: &str = "points";

    fn takes_revisions(&self) -> bool {
        true
    }

    fn encode(&mut self, record: Record<'_>, points: &mut Points, notes: &mut Notes) {
        let mut tags = BTreeMap::from([(Cow::from("host"), tag(record.host().into(), notes))]);
        // The record's own line, then one for each place in its arrays.
        let mut lines = BTreeMap::<Option<usize>, String>::new();
        for (field, value) in record.fields().filter(|(_, value)| !value.is_null()) {
            let name = name(&field.name, notes);
            if field.role == Role::Key {
                tags.insert(name, tag(metrics::label_value(value), notes));
                continue;
            }
            let mut add = |index, value: &Value<'_>| {
                if let Some(value) = self.value(value, notes) {
                    let line = lines.entry(index).or_default();
                    line.push(if line.is_empty() { ' ' } else { ',' });
                    escape(&name, ", =", line);
                    line.extend(["=", &value]);
                }
            };
            match &value {
                Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| add(Some(index), item)),
                value => add(None, value),
            }
        }
        if lines.is_empty() {
            return notes.add(metrics::NO_VALUES, 1);
        }
        let prefix = self.config.prefix.as_deref().unwrap_or(metrics::PREFIX);
        let measurement = format!("{prefix}{}", record.schema().name());
        let measurement = name(&measurement, notes);
        let index_tag: Cow<str> = match record.schema().position("index") {
            Some(_) => format!("index_{}", metrics::hash("index")).into(),
            None => "index".into(),
        };
        for (index, fields) in lines {
            tags.insert(index_tag.clone(), index.map(|index| index.to_string()).unwrap_or_default().into());
            let mut line = String::new();
            escape(&measurement, ", ", &mut line);
            for (name, value) in tags.iter().filter(|(_, value)| !value.is_empty()) {
                line.push(',');
                escape(name, ", =", &mut line);
                line.push('=');
                escape(value, ", =", &mut line);
            }
            points.push(format!("{line}{fields} {}\n", record.time().0).as_bytes());
        }
    }

    fn send(&mut self, body: &[u8], count: usize, notes: &mut Notes) -> Result<Sent, String> {
        let Config { database, retention_policy, org, bucket, .. } = &self.config;
        let keys = [("db", database), ("rp", retention_policy), ("org", org), ("bucket", bucket)];
        let query: Vec<_> = keys.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect();
        let path = if bucket.is_some() { "/api/v2/write" } else { "/write" };
        let reply = self.client.post(path, &query, &[("Content-Type", "text/plain; charset=utf-8")], body)?;
        if let Some((reason, dropped)) = partial_write(&reply.body).filter(|_| matches!(reply.status, 400 | 422)) {
            super::note_refusal(notes, Self::POINTS, &self.client.clean(&reason), dropped.min(count));
            return Ok(Sent::Done);
        }
        Sent::from_reply(&self.client, reply, count, Self::POINTS, notes)
    }
}

/// The reason and the count in an answer that ends with `dropped=N`. That count leaves out lines that did not parse.
fn partial_write(body: &[u8]) -> Option<(String, usize)> {
    let body: serde_json::Value = serde_json::from_slice(body).ok()?;
    let (reason, dropped) = body["error"].as_str().or(body["message"].as_str())?.rsplit_once(" dropped=")?;
    Some((reason.into(), dropped.trim().parse().ok().filter(|dropped| *dropped > 0)?))
}

/// Line protocol has no escape for a newline, and servers differ on what a backslash means in a name.
fn writable(c: char) -> bool {
    c != '\\' && !c.is_control()
}

/// A measurement, or the key of a tag or field. A leading `_` is InfluxDB's own, and a leading `#` is a comment.
fn name<'a>(name: &'a str, notes: &mut Notes) -> Cow<'a, str> {
    let allowed = |c| writable(c) && c != '"';
    let new = match metrics::rewritten(name, MAX_NAME_BYTES, allowed) {
        Some(new) if new.starts_with(['_', '#']) => format!("x{new}"),
        Some(new) => new,
        None if name.starts_with(['_', '#']) => format!("x{name}_{}", metrics::hash(name)),
        None => return name.into(),
    };
    notes.add(&format!("renamed `{name}` to `{new}`"), 1);
    new.into()
}

fn tag<'a>(value: Cow<'a, str>, notes: &mut Notes) -> Cow<'a, str> {
    let Some(new) = metrics::rewritten(&value, MAX_NAME_BYTES, writable) else { return value };
    notes.add("renamed tag values: too long, or with a backslash or a control character", 1);
    new.into()
}

fn escape(text: &str, special: &str, out: &mut String) {
    for c in text.chars() {
        out.extend(special.contains(c).then_some('\\'));
        out.push(c);
    }
}

fn string(text: &str, notes: &mut Notes) -> String {
    let flat = text.replace('\n', "\\n");
    if flat.len() != text.len() {
        notes.add("changed strings: each newline became `\\n`", 1);
    }
    if flat.len() > MAX_STRING_BYTES {
        notes.add("changed strings: cut to 64 KiB", 1);
    }
    let mut out = String::from('"');
    escape(&flat[..flat.floor_char_boundary(MAX_STRING_BYTES)], "\"\\", &mut out);
    out + "\""
}
