//! The `app` spy: records that programs on the node send to the patrol's socket.

use std::collections::HashMap;

use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::text::printable;
use cairn_proto::{Role, Stamp, Type, Value};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Throttle;
use super::records::{self, Records};
use crate::file::json::Fields;
use crate::file::typing::Typing;
use crate::{Outline, Pace, Sample, Spy, SpyError, SpyKind};

const LIMIT: u64 = 1000;
const MAX_LIMIT: u64 = 10_000;
/// The fields that the patrol adds.
const STAMPED: [&str; 3] = ["uid", "user", "pid"];

/// Who is at the other end of a connection, by the kernel's word.
#[derive(Clone, Debug)]
pub struct Sender {
    /// Its effective user.
    pub uid: u32,
    /// That user's name, if it could be found.
    pub user: Option<String>,
    /// The process that connected, unless it is in a namespace that the patrol cannot see.
    pub pid: Option<u32>,
}

/// One record from an application.
#[derive(Clone, Debug)]
pub struct Letter {
    /// The spy that it is for.
    pub stream: String,
    sender: Sender,
    fields: Fields,
}

impl Letter {
    /// Reads a JSON object whose member `stream` names a spy.
    pub fn parse(line: &str, sender: &Sender) -> Result<Letter, String> {
        let mut fields = records::parse(line)?;
        match fields.iter().position(|(name, _)| name == "stream").map(|at| fields.remove(at).1) {
            Some(Value::Str(stream)) => Ok(Letter { stream: stream.into(), sender: sender.clone(), fields }),
            _ => Err("the record needs a member `stream`, with the name of an `app` spy as text".into()),
        }
    }
}

/// The patrol's answer to one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Verdict {
    Taken,
    Off,
    Limited { why: String },
    Refused { why: String },
}

#[derive(Deserialize)]
pub struct Config {
    limit: Option<u64>,
    users: Option<Vec<String>>,
    #[serde(default)]
    keys: Vec<String>,
    #[serde(default)]
    counters: Vec<String>,
    #[serde(default)]
    types: IndexMap<String, String>,
}

impl Config {
    fn typing(&self) -> (Typing, Problems) {
        let mut problems = Problems::new();
        if self.limit.is_some_and(|limit| !(1..=MAX_LIMIT).contains(&limit)) {
            problems.push(Problem::new(format!("`limit` must be from 1 to {MAX_LIMIT}")).under("limit"));
        }
        let mut typing = Typing::new(&self.keys, &self.counters, &self.types, &mut problems);
        for (name, ty) in STAMPED.into_iter().zip([Type::U64, Type::Str, Type::U64]).rev() {
            if typing.types.shift_insert(0, name.into(), ty).is_some() || self.counters.iter().any(|it| it == name) {
                problems.push(Problem::new(format!("`{name}` is a field that the patrol sets")));
            }
        }
        if !self.counters.is_empty() && self.keys.is_empty() {
            let problem = Problem::new("the counters of two senders of one user would be taken for one");
            problems.push(
                problem.help("list what tells them apart in `keys`, or `uid` if there is only one").under("counters"),
            );
        }
        typing.roles.insert("uid".into(), Role::Key);
        (typing, problems)
    }
}

pub struct App {
    records: Records,
    limit: u64,
    users: Option<Vec<String>>,
    throttles: HashMap<u32, Throttle>,
}

impl SpyKind for App {
    type Config = Config;
    const ABOUT: About = About {
        name: "app",
        text: "Takes the records that programs on the node send under its name, as with `cairn emit NAME`. \
               [Applications](applications.md) shows how.",
        keys: &[
            Key::optional(
                "limit",
                "`1000`",
                "The most records a second from each user, up to 10,000. More are rejected.",
            ),
            Key::optional("users", "all", "A list of the only users who may send, each a name or a number as text."),
            Typing::KEYS,
            Typing::COUNTERS,
            Typing::TYPES,
        ],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        let meanings = ["The sender's user id.", "Its name, if that could be found.", "The process that connected."];
        let notes = STAMPED.into_iter().zip(meanings).map(|(name, note)| (name.into(), note.into())).collect();
        Ok(Outline { pace: Pace::Pushed, notes, ..Records::outline(name, config.typing())? })
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        let (records, limit) = (Records::new(name, config.typing(), &STAMPED)?, config.limit.unwrap_or(LIMIT));
        Ok(Box::new(App { records, limit, users: config.users.clone(), throttles: HashMap::new() }))
    }
}

impl Spy for App {
    fn sample(&mut self, _: &mut Sample) -> Result<(), SpyError> {
        Err(SpyError::Unsupported(format!(
            "{} `app` records; use `cairn emit` and `cairn tap`",
            crate::ONLY_IN_DAEMONS
        )))
    }

    fn accept(&mut self, letter: Letter, out: &mut Sample) -> Verdict {
        let Letter { sender: Sender { uid, user, pid }, fields, .. } = letter;
        if !self.throttles.contains_key(&uid) {
            self.throttles.retain(|_, throttle| !throttle.is_rested());
        }
        let is_sender = |name: &String| Some(name) == user.as_ref() || *name == uid.to_string();
        let verdict = if self.users.as_ref().is_some_and(|users| !users.iter().any(is_sender)) {
            Verdict::Refused { why: "this user is not among the spy's `users`".into() }
        } else if !self.throttles.entry(uid).or_insert(Throttle::new(self.limit)).admit() {
            Verdict::Limited { why: format!("the spy's `limit` is {} records a second from each user", self.limit) }
        } else {
            let own = STAMPED.into_iter().zip([uid.into(), user.into(), pid.into()]).collect();
            let stamp = Stamp::event(out.stamp().time, out.stamp().host);
            self.records.push(stamp, own, fields).map_or_else(|why| Verdict::Refused { why }, |()| Verdict::Taken)
        };
        if let Verdict::Limited { why } | Verdict::Refused { why } = &verdict {
            out.reject(printable(&format!("a record of uid {uid}: {why}")));
        }
        self.records.take().into_iter().for_each(|batch| out.emit(batch));
        verdict
    }
}
