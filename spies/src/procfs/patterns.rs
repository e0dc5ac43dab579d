//! Shell-style patterns that choose devices by name.

use std::fmt;

use regex::Regex;
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

/// One pattern or a list of them, such as `"eth*"` or `["sd[a-d]", "nvme?n1"]`.
#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<Regex>);

impl Patterns {
    /// Whether none was given.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a name is wanted, by these as `include` and by `exclude`.
    pub fn choose(&self, exclude: &Patterns, name: &str) -> bool {
        (self.is_empty() || self.matches(name)) && !exclude.matches(name)
    }

    /// Whether any matches the whole name.
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.is_match(name))
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    let wrong = || {
        format!("`{pattern}` is not a pattern; use `*`, `?` and `[a-z]` as a shell does, and a list for several names")
    };
    let mut regex = String::from("^");
    let mut in_class = false;
    for c in pattern.chars() {
        match (c, in_class) {
            ('*', false) => regex.push_str(".*"),
            ('?', false) => regex.push('.'),
            ('[', false) | (']', true) => {
                in_class = !in_class;
                regex.push(c);
            }
            ('!' | '^', true) if regex.ends_with('[') => regex.push('^'),
            ('-', true) => regex.push('-'),
            // Taken literally, these would make a regular expression or a comma list match nothing in silence.
            ('^' | '$' | '|' | '(' | ')' | '{' | '}' | '\\' | '+' | ',' | ' ', _) => return Err(wrong()),
            _ => regex.push_str(&regex::escape(c.encode_utf8(&mut [0; 4]))),
        }
    }
    Regex::new(&(regex + "$")).map_err(|_| wrong())
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Patterns, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Patterns;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a pattern such as \"eth*\", or a list of them")
            }
            fn visit_str<E: de::Error>(self, pattern: &str) -> Result<Patterns, E> {
                Ok(Patterns(vec![compile(pattern).map_err(E::custom)?]))
            }
            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Patterns, A::Error> {
                let mut all = Vec::new();
                while let Some(Patterns(more)) = list.next_element()? {
                    all.extend(more);
                }
                Ok(Patterns(all))
            }
        }
        input.deserialize_any(OneOrMany)
    }
}
