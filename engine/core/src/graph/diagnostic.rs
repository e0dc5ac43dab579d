//! What a check has to say about a place in a graph file.

use std::fmt;
use std::ops::Range;

use cairn_proto::text::printable;
use serde::{Deserialize, Serialize};

/// An error or a warning. Its text has no control characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// The bytes of the file that it is about.
    pub span: Range<usize>,
    /// The line where those start, from 1.
    pub line: usize,
    /// The character in that line where they start, from 1.
    pub column: usize,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
}

impl Diagnostic {
    /// A diagnostic about `span` of `text`.
    pub fn new(text: &str, span: Range<usize>, message: &str, help: Option<&str>) -> Diagnostic {
        let start = text.floor_char_boundary(span.start);
        let before = &text[..start];
        Diagnostic {
            span: start..text.ceil_char_boundary(span.end.max(start)),
            line: 1 + before.matches('\n').count(),
            column: 1 + before.chars().rev().take_while(|&c| c != '\n').count(),
            message: shown(message),
            help: help.map(shown),
        }
    }
}

/// A message may quote a value of any length. Its end is kept, because the cause is often there.
fn shown(text: &str) -> String {
    const HALF: usize = 500;
    if text.len() <= 2 * HALF {
        return printable(text).into();
    }
    let (head, tail) = (text.floor_char_boundary(HALF), text.ceil_char_boundary(text.len() - HALF));
    format!("{}...{}", printable(&text[..head]), printable(&text[tail..]))
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl std::error::Error for Diagnostic {}
