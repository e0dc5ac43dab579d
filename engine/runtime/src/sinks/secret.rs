//! Keys whose values are not in the graph file, and text that is cleared of those values.
//!
//! A graph names a file or a variable, and only the sink's host reads it. Files go in the sink's `Outline::reads`, and
//! variables need a prefix, so a graph cannot send whatever it likes of a node to a URL.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use cairn_proto::text::{printable, read_within};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

const VARIABLE_PREFIX: &str = "CAIRN_SECRET_";
/// Room for a bundle of certificates.
const MAX_FILE_BYTES: usize = 4 << 20;
const MAX_SHOWN_BYTES: usize = 300;
/// A server may cut what it echoes, so this many bytes of a secret in a row are hidden too.
const TELLING_BYTES: usize = 8;
const FORMS: &str = "write `{ file = \"PATH\" }` or `{ env = \"CAIRN_SECRET_NAME\" }`";

/// Where a secret is kept: `{ file = "PATH" }` or `{ env = "NAME" }`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Secret {
    /// A file on the sink's host.
    File(PathBuf),
    /// A variable of the sink's process.
    Env(String),
}

impl Secret {
    /// No error quotes `value`, which may be the secret itself.
    fn from_toml(value: &toml::Value) -> Result<Secret, String> {
        let Some(table) = value.as_table() else {
            return Err(format!("a secret cannot stand in a graph file, which every host gets; {FORMS}"));
        };
        let only = table.iter().next().filter(|_| table.len() == 1);
        match only.and_then(|(key, value)| Some((key.as_str(), value.as_str()?))) {
            Some(("file", "" | "-")) => Err("`file` must name a file".into()),
            Some(("file", path)) => Ok(Secret::File(path.into())),
            Some(("env", name)) if name.starts_with(VARIABLE_PREFIX) && !name.contains(['=', '\0']) => {
                Ok(Secret::Env(name.into()))
            }
            Some(("env", _)) => Err(format!("a graph can read only variables that start with `{VARIABLE_PREFIX}`")),
            _ => Err(format!("this is not the place of a secret; {FORMS}")),
        }
    }

    /// The file, which belongs in the sink's `Outline::reads`.
    pub fn path(&self) -> Option<&Path> {
        if let Secret::File(path) = self { Some(path) } else { None }
    }

    /// Reads the value, less the line ending and blank lines that an editor adds, and tells `redactor` of it.
    pub fn read(&self, redactor: &mut Redactor) -> Result<String, String> {
        let bytes = match self {
            Secret::File(path) => read_file(path)?,
            Secret::Env(name) => std::env::var_os(name).ok_or(format!("{self} is not set"))?.into_encoded_bytes(),
        };
        let text = cairn_proto::text::decode(&bytes).map_err(|why| format!("{self}: {why}"))?;
        let last_word = text.trim_end().len();
        let text = &text[..text[last_word..].find(['\r', '\n']).map_or(text.len(), |at| last_word + at)];
        if text.is_empty() {
            return Err(format!("{self} is empty"));
        }
        redactor.hide(text.trim());
        Ok(text.into())
    }
}

/// The place, never the value.
impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Secret::File(path) => write!(f, "the file {}", printable(&path.to_string_lossy())),
            Secret::Env(name) => write!(f, "the variable {}", printable(name)),
        }
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Secret, D::Error> {
        Secret::from_toml(&toml::Value::deserialize(input)?).map_err(D::Error::custom)
    }
}

/// A key that is plain text, or a secret where the user has need of one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Text {
    Plain(String),
    Secret(Secret),
}

impl Text {
    /// As [`Secret::path`].
    pub fn path(&self) -> Option<&Path> {
        if let Text::Secret(secret) = self { secret.path() } else { None }
    }

    /// As [`Secret::read`].
    pub fn read(&self, redactor: &mut Redactor) -> Result<String, String> {
        match self {
            Text::Plain(text) => Ok(text.clone()),
            Text::Secret(secret) => secret.read(redactor),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Text, D::Error> {
        match toml::Value::deserialize(input)? {
            toml::Value::String(text) => Ok(Text::Plain(text)),
            table @ toml::Value::Table(_) => Secret::from_toml(&table).map(Text::Secret).map_err(D::Error::custom),
            _ => Err(D::Error::custom(format!("this must be a string; for a secret, {FORMS}"))),
        }
    }
}

/// Reads a file of secrets, keys or certificates.
pub fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let name = path.to_string_lossy();
    match File::open(path).and_then(|file| read_within(file, MAX_FILE_BYTES)) {
        Ok(bytes) => bytes.ok_or_else(|| format!("{} is larger than 4 MiB", printable(&name))),
        Err(error) => Err(format!("cannot read {}: {error}", printable(&name))),
    }
}

/// Knows the secrets that a sink has read, and takes them out of what a server says.
#[derive(Clone, Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    /// Adds a secret, in the forms that it takes in plain text, JSON and URLs.
    pub fn hide(&mut self, secret: &str) {
        let json = serde_json::Value::from(secret).to_string();
        for form in [secret, &json[1..json.len() - 1], &super::http::encode(secret)] {
            if !form.is_empty() && !self.0.iter().any(|known| known == form) {
                self.0.push(form.into());
            }
        }
    }

    /// One short, printable line of `text`, with `***` for each secret or telling part of one.
    pub fn clean(&self, text: &str) -> String {
        let text = text.trim();
        let mut hidden = vec![false; text.len().min(MAX_SHOWN_BYTES)];
        for secret in self.0.iter().map(String::as_bytes) {
            let run = secret.len().min(TELLING_BYTES);
            for (at, part) in text.as_bytes().windows(run).take(MAX_SHOWN_BYTES).enumerate() {
                if secret.windows(run).any(|known| known == part) {
                    hidden.iter_mut().skip(at).take(run).for_each(|hide| *hide = true);
                }
            }
        }
        let mut shown = String::new();
        for (at, c) in text.char_indices() {
            match hidden.get(at) {
                Some(false) => shown.push(c),
                Some(true) if shown.ends_with("***") => {}
                Some(true) => shown.push_str("***"),
                None => return format!("{}...", printable(&shown)),
            }
        }
        printable(&shown).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(value: &str) -> Result<Secret, String> {
        Secret::from_toml(&format!("key = {value}").parse::<toml::Table>().unwrap()["key"])
    }

    #[test]
    fn only_a_file_or_a_variable_with_the_prefix_is_a_secret() {
        assert_eq!(parse("{ file = 'a' }"), Ok(Secret::File("a".into())));
        assert_eq!(parse("{ env = 'CAIRN_SECRET_A' }"), Ok(Secret::Env("CAIRN_SECRET_A".into())));
        for wrong in ["'4711'", "4711", "['4711']", "{ env = 'X4711' }", "{ 4711 = 'a' }", "{ file = '-' }", "{}"] {
            assert!(!parse(wrong).unwrap_err().contains("4711"), "{wrong}");
        }
    }

    #[test]
    fn an_echo_is_hidden_though_it_is_escaped_or_cut() {
        let mut redactor = Redactor::default();
        redactor.hide("a\"b c");
        redactor.hide("0123456789abcdef");
        let echo = "1 a\"b c 2 a\\\"b c 3 a%22b%20c 4 0123456789...\n5";
        assert_eq!(redactor.clean(echo), "1 *** 2 *** 3 *** 4 ***...\\n5");
        let pad = "x".repeat(MAX_SHOWN_BYTES - 3);
        assert_eq!(redactor.clean(&format!("{pad}0123456789abcdef")), format!("{pad}***..."));
    }
}
