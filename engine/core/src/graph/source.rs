//! A graph file as TOML: its values, their places in the text, and the problems found at those places.

use std::cell::RefCell;
use std::ops::Range;

use cairn_proto::kind::Problem;
use cairn_proto::text::closest;
use serde::de::{Deserialize, DeserializeOwned};
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::Diagnostic;

/// The most errors, and the most warnings, that a check lists.
const MAX_DIAGNOSTICS: usize = 200;

/// A file that is valid TOML, and what has been found wrong with it so far.
pub(super) struct Source<'t> {
    text: &'t str,
    places: Spanned<DeValue<'t>>,
    root: toml::Table,
    errors: RefCell<Found>,
    warnings: RefCell<Found>,
}

#[derive(Default)]
struct Found {
    listed: Vec<Diagnostic>,
    count: usize,
}

impl Found {
    fn add(&mut self, text: &str, span: Range<usize>, problem: &Problem) {
        self.count += 1;
        if self.count <= MAX_DIAGNOSTICS {
            self.listed.push(Diagnostic::new(text, span, &problem.message, problem.help.as_deref()));
        }
    }

    fn finish(mut self, text: &str) -> Vec<Diagnostic> {
        self.listed.sort_by_key(|diagnostic| diagnostic.span.start);
        self.listed.dedup();
        if self.count > MAX_DIAGNOSTICS {
            let message = format!("{} more are not listed", self.count - MAX_DIAGNOSTICS);
            self.listed.push(Diagnostic::new(text, 0..0, &message, None));
        }
        self.listed
    }
}

impl<'t> Source<'t> {
    pub fn parse(text: &'t str) -> Result<Source<'t>, Vec<Diagnostic>> {
        let (table, errors) = DeTable::parse_recoverable(text);
        if !errors.is_empty() {
            return Err(syntax(text, &errors));
        }
        let places = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        let root = toml::Table::deserialize(ValueDeserializer::from(places.clone()));
        let root = root.map_err(|error| syntax(text, &[error]))?;
        Ok(Source { text, places, root, errors: RefCell::default(), warnings: RefCell::default() })
    }

    pub fn root(&self) -> Section<'_> {
        Section { source: self, path: Vec::new(), keys: &self.root }
    }

    pub fn has_errors(&self) -> bool {
        self.errors.borrow().count > 0
    }

    /// The warnings, or the errors if there are any.
    pub fn finish(self) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        let errors = self.errors.into_inner().finish(self.text);
        if errors.is_empty() { Ok(self.warnings.into_inner().finish(self.text)) } else { Err(errors) }
    }

    /// Follows a path as far as it goes. A table is shown by its key, because its value may run for pages.
    fn locate<'p>(
        &self,
        path: impl Iterator<Item = &'p String>,
        inside: Option<&Range<usize>>,
        key: bool,
    ) -> Range<usize> {
        let (mut name, mut value) = (0..0, &self.places);
        for step in path {
            let next = match value.get_ref() {
                DeValue::Table(table) => table.get_key_value(step.as_str()).map(|(key, value)| (key.span(), value)),
                DeValue::Array(items) => step.parse().ok().and_then(|at: usize| items.get(at)).map(|v| (v.span(), v)),
                _ => None,
            };
            let Some(next) = next else { break };
            (name, value) = next;
        }
        match (value.get_ref(), inside) {
            (DeValue::String(_), Some(inside)) => {
                let start = value.span().start;
                let raw = self.text.get(value.span()).unwrap_or_default();
                let (first, last) = (raw_offset(raw, inside.start), raw_offset(raw, inside.end));
                start + first..start + last.max(first + 1)
            }
            (DeValue::Table(_), _) => name,
            _ if key => name,
            _ => value.span(),
        }
    }
}

/// Where the byte at `offset` of a TOML string's value is in the string as written, with its quotes and escapes.
fn raw_offset(raw: &str, offset: usize) -> usize {
    let long = raw.len() >= 6 && (raw.starts_with("\"\"\"") || raw.starts_with("'''"));
    let quotes = if long { 3 } else { 1 };
    let mut rest = raw.get(quotes..raw.len().saturating_sub(quotes)).unwrap_or_default();
    rest = rest.strip_prefix('\n').or_else(|| rest.strip_prefix("\r\n")).unwrap_or(rest);
    let mut left = offset;
    while let Some(c) = rest.chars().next() {
        let coded = |digits: usize| {
            let code = rest.get(2..2 + digits).and_then(|hex| u32::from_str_radix(hex, 16).ok());
            (2 + digits, code.and_then(char::from_u32).map_or(1, char::len_utf8))
        };
        let (written, meant) = match rest.as_bytes() {
            _ if c != '\\' || raw.starts_with('\'') => (c.len_utf8(), c.len_utf8()),
            [_, b'x', ..] => coded(2),
            [_, b'u', ..] => coded(4),
            [_, b'U', ..] => coded(8),
            [_, next, ..] if next.is_ascii_whitespace() => (rest.len() - rest[1..].trim_ascii_start().len(), 0),
            _ => (2, 1),
        };
        let Some(fewer) = left.checked_sub(meant) else { break };
        (left, rest) = (fewer, rest.get(written..).unwrap_or_default());
    }
    raw.len().saturating_sub(quotes + rest.len())
}

/// Whether a character passes for a space or a quote, which TOML does not take it for.
fn looks_like_toml(c: char) -> bool {
    (c.is_whitespace() && !c.is_ascii()) || "\u{200b}\u{2018}\u{2019}\u{201c}\u{201d}".contains(c)
}

/// The parser's complaints, without those that only follow from the one before.
fn syntax(text: &str, errors: &[toml::de::Error]) -> Vec<Diagnostic> {
    let mut errors: Vec<_> = errors.iter().map(|error| (error.span().unwrap_or(0..0), error.message())).collect();
    errors.sort_by_key(|(span, _)| span.start);
    let (mut found, mut quiet_until) = (Found::default(), 0);
    for (span, message) in errors {
        if span.start < quiet_until {
            continue;
        }
        let word = text.get(span.clone()).unwrap_or_default();
        let rest = text.get(span.start..).unwrap_or_default();
        let problem = if let Some(stray) = word.chars().chain(rest.chars().next()).find(|&c| looks_like_toml(c)) {
            Problem::new(format!("invalid TOML: `{stray}` (U+{:04X}) is not a plain space or quote", u32::from(stray)))
                .help("type it again; word processors and web pages put these in")
        } else if message == "duplicate key" {
            Problem::new(format!("the name `{word}` is used twice")).help("rename or remove one of them")
        } else if message.starts_with("string values must be quoted") || message.starts_with("invalid float") {
            let key = text.get(..span.start).unwrap_or_default().trim_end_matches([' ', '\t', '=']);
            let is_secret = ["password", "token"].iter().any(|name| key.ends_with(name)) || word.contains("://");
            let word = if is_secret { "..." } else { word };
            Problem::new(format!("invalid TOML: {message}")).help(format!("if it is text, write \"{word}\""))
        } else {
            Problem::new(format!("invalid TOML: {message}"))
        };
        found.add(text, span.clone(), &problem);
        // After a bracket that is not closed, the parser does not know what it is reading.
        let lost = ["unclosed", "missing comma", "multi-line"].iter().any(|sign| message.contains(sign));
        quiet_until = rest.find('\n').filter(|_| !lost).map_or(usize::MAX, |end| span.start + end + 1);
    }
    found.finish(text)
}

/// One table of the file. Reading a key reports what is wrong with it.
#[derive(Clone)]
pub(super) struct Section<'s> {
    source: &'s Source<'s>,
    path: Vec<String>,
    pub keys: &'s toml::Table,
}

impl<'s> Section<'s> {
    /// The last step of its path.
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    fn report(&self, found: &RefCell<Found>, problem: &Problem, key: bool) {
        let span = self.source.locate(self.path.iter().chain(&problem.path), problem.span.as_ref(), key);
        found.borrow_mut().add(self.source.text, span, problem);
    }

    /// Reports an error at the value that the problem's path leads to.
    pub fn error(&self, problem: Problem) {
        self.report(&self.source.errors, &problem, problem.message.starts_with("unknown key"));
    }

    /// Reports an error at the key that the problem's path leads to.
    pub fn key_error(&self, problem: Problem) {
        self.report(&self.source.errors, &problem, true);
    }

    pub fn warn(&self, problem: Problem) {
        self.report(&self.source.warnings, &problem, false);
    }

    /// Reports the problem, if there is one, under `key`.
    pub fn ok<T>(&self, key: &str, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.error(problem.under(key))).ok()
    }

    /// The table `value`, which is at `path` under this one.
    pub fn child(&self, path: &[&str], value: &'s toml::Value, like: &str) -> Option<Section<'s>> {
        let below: Vec<String> = path.iter().map(|&step| step.into()).collect();
        let Some(keys) = value.as_table() else {
            let mut problem = Problem::new(format!("expected a table, and found {}", noun(value)));
            problem.path = below;
            self.error(problem.help(format!("write it like `{like}`")));
            return None;
        };
        Some(Section { source: self.source, path: [self.path.clone(), below].concat(), keys })
    }

    /// The table at `key`, if there is one.
    pub fn table(&self, key: &str, like: &str) -> Option<Section<'s>> {
        self.child(&[key], self.keys.get(key)?, like)
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    /// The value at `key`. `None` if it is missing, or is wrong and has been reported.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let value = T::deserialize(self.keys.get(key)?.clone());
        let reworded = |message: &str| message.replace("a sequence", "a list").replace("map,", "table,");
        self.ok(key, value.map_err(|error| Problem::new(reworded(error.message()))))
    }

    /// The string, or the strings of the list, at `key`.
    pub fn list(&self, key: &str) -> Option<Vec<&'s str>> {
        let items = match self.keys.get(key)? {
            toml::Value::Array(items) => &items[..],
            value => std::slice::from_ref(value),
        };
        let text = |(at, item): (usize, &'s toml::Value)| {
            let wrong =
                || Problem::new(format!("`{key}` takes a string or a list of them, and this is {}", noun(item)));
            item.as_str().ok_or_else(|| wrong().under(at))
        };
        self.ok(key, items.iter().enumerate().map(text).collect())
    }

    /// Whether `key` is there, or something that is reported as a slip for it.
    pub fn attempts(&self, key: &str, known: &[&str]) -> bool {
        self.keys.keys().any(|given| closest(given, known.iter().copied()) == Some(key)) || self.has(key)
    }

    /// Reports `key` if it is missing. `like` is a value for it.
    pub fn require(&self, key: &str, known: &[&str], like: &str) {
        if !self.attempts(key, known) {
            self.error(Problem::new(format!("missing key `{key}`")).help(format!("add a line like `{key} = {like}`")));
        }
    }

    /// Reports each key that is not `known`.
    pub fn allow(&self, known: &[&str]) {
        for key in self.keys.keys().filter(|key| !known.contains(&key.as_str())) {
            self.error(Problem::unknown("key", key, known.iter().copied()).under(key));
        }
    }

    /// A copy of its keys without those that are `common`.
    pub fn own_keys(&self, common: &[&str]) -> toml::Table {
        let own = self.keys.iter().filter(|(key, _)| !common.contains(&key.as_str()));
        own.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

/// What a value is, to follow "found".
pub(super) fn noun(value: &toml::Value) -> &'static str {
    match value {
        toml::Value::String(_) => "a string",
        toml::Value::Integer(_) => "an integer",
        toml::Value::Float(_) => "a float",
        toml::Value::Boolean(_) => "a bool",
        toml::Value::Datetime(_) => "a date",
        toml::Value::Array(_) => "a list",
        toml::Value::Table(_) => "a table",
    }
}
