//! The keys of the `file` spy.

use std::path::PathBuf;

use cairn_proto::kind::{About, Key, Problem, Problems};
use encoding_rs::Encoding;
use indexmap::IndexMap;
use serde::Deserialize;

use super::number::Mark;
use super::times::Times;
use super::typing::Typing;

pub(super) const ABOUT: About = About {
    name: "file",
    text: "Reads records from a CSV or JSON Lines file, a named pipe or standard input. \
           It waits for the graph rather than drop a record, and starts from the top each time that it is switched on. \
           Types are inferred, and nested objects become fields such as `gpu.temp`. \
           A line that cannot be read is reported with its number and counted, and the rest is read. \
           A record has at most 8192 fields and 4 MiB.",
    keys: &[
        Key::required("path", "The file, or `-` for standard input."),
        Key::optional("format", "by content", "`\"csv\"` or `\"jsonl\"`."),
        Key::optional("follow", "`false`", "Waits at the end for more, and moves on to the new file after a rotation."),
        Key::optional(
            "time",
            "`\"time\"`",
            "The column with each record's time, in any letter case. With none, it is the time of reading.",
        ),
        Key::optional("host", "`\"host\"`", "The column with each record's host. With none, it is this host."),
        Key::optional(
            "time_format",
            "by content",
            "A pattern such as `\"%d/%m/%Y %H:%M\"`, or the unit of a Unix time: `\"s\"`, `\"ms\"`, `\"us\"` or `\"ns\"`.",
        ),
        Key::optional("timezone", "`\"UTC\"`", "The zone of times that give none: `\"Europe/Oslo\"` or `\"+05:30\"`."),
        Typing::KEYS,
        Typing::COUNTERS,
        Typing::TYPES,
        Key::optional("columns", "the header", "The names of the columns, for a CSV file that has no header."),
        Key::optional(
            "header",
            "none",
            "A file whose first line has those names, with commas between, as LDMS's `.HEADER`.",
        ),
        Key::optional("arrays", "none", "Names of arrays that CSV has as columns `NAME0`, `NAME1` and so on."),
        Key::optional("delimiter", "by content", "The character between CSV cells."),
        Key::optional("decimal", "by content", "`\".\"` or `\",\"`. The other one may then group thousands."),
        Key::optional("encoding", "UTF-8 or UTF-16", "Another encoding, such as `\"windows-1252\"`."),
    ],
};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Csv,
    Jsonl,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Config {
    pub(super) path: PathBuf,
    pub(super) format: Option<Format>,
    #[serde(default)]
    pub(super) follow: bool,
    time: Option<String>,
    host: Option<String>,
    time_format: Option<String>,
    timezone: Option<String>,
    #[serde(default)]
    keys: Vec<String>,
    #[serde(default)]
    counters: Vec<String>,
    #[serde(default)]
    types: IndexMap<String, String>,
    pub(super) columns: Option<Vec<String>>,
    pub(super) header: Option<PathBuf>,
    #[serde(default)]
    pub(super) arrays: Vec<String>,
    pub(super) delimiter: Option<char>,
    pub(super) decimal: Option<Mark>,
    encoding: Option<String>,
}

/// The keys once they have been checked.
pub(super) struct Options {
    pub config: Config,
    pub time: Wanted,
    pub host: Wanted,
    pub times: Times,
    pub encoding: Option<&'static Encoding>,
    pub typing: Typing,
}

/// The column that holds the time, or the host.
pub(super) struct Wanted {
    key: &'static str,
    given: Option<String>,
}

impl Wanted {
    fn name(&self) -> &str {
        self.given.as_deref().unwrap_or(self.key)
    }

    /// Its place among the names. Letter case matters only to break a tie, and some tools put `#` before a header.
    pub(super) fn position<'a>(&self, mut names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
        let bare = self.name().trim_start_matches('#').trim();
        let alike = |name: &str| name.trim_start_matches('#').trim().eq_ignore_ascii_case(bare);
        names.clone().position(|name| name == self.name()).or_else(|| names.position(alike))
    }

    /// The same, but a column that the graph file names must be there.
    pub(super) fn find<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Result<Option<usize>, String> {
        match self.position(names.clone()) {
            None if self.given.is_some() => Err(missing(self.key, self.name(), names)),
            found => Ok(found),
        }
    }
}

fn missing<'a>(key: &str, name: &str, names: impl Iterator<Item = &'a str>) -> String {
    format!("`{key}` names an {}", Problem::unknown("column", name, names))
}

impl Options {
    pub(super) fn new(config: &Config) -> Result<Options, Problems> {
        let mut problems = Problems::new();
        let mut wrong = |key: &str, message: String| problems.push(Problem::new(message).under(key));
        if config.path.as_os_str().is_empty() {
            wrong("path", "the path is empty; write `-` for standard input".into());
        }
        if config.delimiter.is_some_and(|c| !c.is_ascii() || c.is_alphanumeric() || "\"\r\n".contains(c)) {
            wrong("delimiter", "the delimiter must be a tab, a space or an ASCII mark other than `\"`".into());
        }
        if config.columns.as_ref().is_some_and(Vec::is_empty) {
            wrong("columns", "the list of columns is empty".into());
        }
        if config.columns.is_some() && config.header.is_some() {
            wrong("header", "give `columns` or `header`, and not both".into());
        }
        let encoding = config.encoding.as_ref().and_then(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        if let Some(label) = config.encoding.as_ref().filter(|_| encoding.is_none()) {
            wrong("encoding", format!("unknown encoding `{label}`; write it like \"windows-1252\" or \"shift_jis\""));
        }
        let typing = Typing::new(&config.keys, &config.counters, &config.types, &mut problems);
        let times = Times::new(config.time_format.as_deref(), config.timezone.as_deref(), &mut problems);
        let time = Wanted { key: "time", given: config.time.clone() };
        let host = Wanted { key: "host", given: config.host.clone() };
        let options = Options { config: config.clone(), time, host, times, encoding, typing };
        if problems.is_empty() { Ok(options) } else { Err(problems) }
    }

    /// Refuses a header that lacks a column which the graph file names, since that is likely a slip.
    pub(super) fn check_header(&self, names: &[String]) -> Result<(), String> {
        let Config { keys, counters, types, .. } = &self.config;
        let named = keys.iter().map(|name| ("keys", name)).chain(counters.iter().map(|name| ("counters", name)));
        let mut named = named.chain(types.keys().map(|name| ("types", name)));
        let absent = named.find(|(_, name)| !names.contains(name));
        absent.map_or(Ok(()), |(key, name)| Err(missing(key, name, names.iter().map(String::as_str))))
    }
}
