//! How a kind of spy, stone or sink describes itself and reads its keys from a graph file.

use std::ops::Range;

use serde::de::{self, DeserializeOwned};

use crate::{Field, Schema, SchemaError, text};

/// A kind's name and its entry in the reference.
#[derive(Clone, Copy, Debug)]
pub struct About {
    /// What `kind` says in a graph file.
    pub name: &'static str,
    /// Markdown. The first sentence stands alone as a summary.
    pub text: &'static str,
    /// The kind's own keys.
    pub keys: &'static [Key],
}

/// One key of a kind, for the reference.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// As it is written in a graph file.
    pub name: &'static str,
    /// The default as Markdown, or `None` if the key is required.
    pub default: Option<&'static str>,
    /// What it does.
    pub text: &'static str,
}

impl Key {
    /// A key that must be given.
    pub const fn required(name: &'static str, text: &'static str) -> Key {
        Key { name, default: None, text }
    }

    /// A key that may be left out.
    pub const fn optional(name: &'static str, default: &'static str, text: &'static str) -> Key {
        Key { name, default: Some(default), text }
    }
}

/// What is known of a stream's records before the graph runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// The fields that are known.
    pub schema: Schema,
    /// Whether the records may have others, as those of a file do. An unknown name is then no error.
    pub open: bool,
}

impl Shape {
    /// Records with just these fields.
    pub fn closed(schema: Schema) -> Shape {
        Shape { schema, open: false }
    }

    /// Records that may have more fields.
    pub fn open(schema: Schema) -> Shape {
        Shape { schema, open: true }
    }

    /// This shape with other fields, under another name.
    pub fn reshaped(&self, name: &str, fields: impl IntoIterator<Item = Field>) -> Result<Shape, SchemaError> {
        Ok(Shape { schema: Schema::new(name, fields)?, open: self.open })
    }
}

/// One thing wrong with a kind's keys. The graph checker turns it into a place in the file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The keys and array indexes that lead to it from the section. Empty for the section as a whole.
    pub path: Vec<String>,
    /// The bytes at fault inside the string at `path`.
    pub span: Option<Range<usize>>,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
}

/// Everything wrong with a kind's keys.
pub type Problems = Vec<Problem>;

impl Problem {
    /// A problem with the section as a whole.
    pub fn new(message: impl Into<String>) -> Problem {
        Problem { message: message.into(), ..Problem::default() }
    }

    /// A name that is not among those `known`, with the likeliest one as advice. `what` is a noun such as `field`.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Problem {
        const LISTED: usize = 12;
        let known: Vec<&str> = known.into_iter().collect();
        let help = match text::closest(name, known.iter().copied()) {
            Some(likely) => format!("did you mean `{likely}`?"),
            None if known.is_empty() => format!("there is no {what} to choose here"),
            None => {
                let more = if known.len() > LISTED { ", ..." } else { "" };
                format!("choose one of `{}`{more}", known[..known.len().min(LISTED)].join("`, `"))
            }
        };
        Problem::new(format!("unknown {what} `{name}`")).help(help)
    }

    /// Puts `key` in front of the path.
    pub fn under(mut self, key: impl ToString) -> Problem {
        self.path.insert(0, key.to_string());
        self
    }

    /// Points inside the string at the path.
    pub fn span(self, span: Range<usize>) -> Problem {
        Problem { span: Some(span), ..self }
    }

    /// Adds advice.
    pub fn help(self, help: impl Into<String>) -> Problem {
        Problem { help: Some(help.into()), ..self }
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Problems {
        vec![problem]
    }
}

impl From<SchemaError> for Problem {
    fn from(error: SchemaError) -> Problem {
        Problem::new(error.to_string())
    }
}

/// The keys of a config struct, as serde knows them. It is empty for any other type.
pub fn keys_of<C: DeserializeOwned>() -> &'static [&'static str] {
    struct Probe<'a>(&'a mut &'static [&'static str]);
    impl<'de> de::Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;
        fn deserialize_any<V: de::Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("not a struct"))
        }
        fn deserialize_struct<V: de::Visitor<'de>>(
            self,
            _: &'static str,
            keys: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = keys;
            self.deserialize_any(visitor)
        }
        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }
    let mut keys: &[&str] = &[];
    let _never_a_value = C::deserialize(Probe(&mut keys));
    keys
}

/// Reads a config struct from a section's keys, and adds all that is wrong to `problems`.
///
/// A key that is unknown or has a wrong value is left out, so that the checks that follow can still run. The result
/// is `None` if that leaves a required key missing. `common` are keys that the caller has taken out of `section`; they
/// serve as suggestions.
pub fn read_config<C: DeserializeOwned>(section: &toml::Table, common: &[&str], problems: &mut Problems) -> Option<C> {
    let keys = keys_of::<C>();
    let mut table = section.clone();
    let mut reported = Vec::new();
    table.retain(|key, _| {
        let known = keys.contains(&key);
        if !known {
            let candidates = keys.iter().chain(common).copied();
            reported.extend(text::closest(key, candidates.clone()).map(str::to_owned));
            problems.push(Problem::unknown("key", key, candidates).under(key));
        }
        known
    });
    loop {
        let error = match serde_path_to_error::deserialize(table.clone()) {
            Ok(config) => return Some(config),
            Err(error) => error,
        };
        let problem = explain(&error);
        let Some(key) = problem.path.first().filter(|key| table.remove(*key).is_some()) else {
            if !reported.iter().any(|key| problem.message == format!("missing key `{key}`")) {
                problems.push(problem);
            }
            return None;
        };
        reported.push(key.clone());
        problems.push(problem);
    }
}

/// Puts serde's complaint in a graph file's words.
fn explain(error: &serde_path_to_error::Error<toml::de::Error>) -> Problem {
    use serde_path_to_error::Segment;
    let message = error.inner().message();
    let mut quoted = message.split('`').skip(1).step_by(2);
    let mut problem = match (message.split(" `").next(), quoted.next()) {
        (Some("missing field"), Some(key)) => {
            Problem::new(format!("missing key `{key}`")).help(format!("add `{key} = ...`"))
        }
        (Some("unknown field"), Some(key)) => Problem::unknown("key", key, quoted),
        (Some("unknown variant"), Some(value)) => Problem::unknown("value", value, quoted),
        _ => Problem::new(message.replace("a sequence", "a list").replace("a map", "a table")),
    };
    let step = |segment: &Segment| match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key } => Some(key.clone()),
        Segment::Enum { .. } | Segment::Unknown => None,
    };
    problem.path = error.path().iter().filter_map(step).collect();
    problem
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Span;

    #[derive(Debug, serde::Deserialize)]
    struct Config {
        size: Span,
        wait: Option<Span>,
    }

    fn read(text: &str) -> (Option<Config>, Vec<String>) {
        let mut problems = Vec::new();
        let config = read_config(&text.parse().unwrap(), &["from"], &mut problems);
        (config, problems.iter().map(|p| format!("{}: {p}", p.path.join("."))).collect())
    }

    #[test]
    fn every_wrong_key_is_reported_and_the_rest_is_read() {
        let (config, problems) = read("size = '1s'\nwait = 5\nform = 'x'");
        let config = config.unwrap();
        assert_eq!((config.size.to_string(), config.wait), ("1s".into(), None));
        assert_eq!(problems[0], "form: unknown key `form`; did you mean `from`?");
        assert!(problems[1].starts_with("wait: the duration `5` has no unit"), "{problems:?}");
    }

    #[test]
    fn a_misspelt_required_key_is_one_problem() {
        assert_eq!(read("sise = '1s'").1, ["sise: unknown key `sise`; did you mean `size`?"]);
        assert_eq!(read("").1, [": missing key `size`; add `size = ...`"]);
    }
}
