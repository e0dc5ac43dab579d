//! Splits the kernel's text into lines, words and numbers without allocating.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cairn_proto::text::printable;

/// What is wrong with one line. [`Text`](super::Text) adds the path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    line: usize,
    message: String,
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

/// The part of a line that has not been read yet.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// From 1.
    pub number: usize,
    pub rest: &'a [u8],
}

/// The lines that are not blank.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]);
    let all = ends.map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end]).zip(1..);
    all.map(|(line, number)| Line { number, rest: line.trim_ascii() }).filter(|line| !line.rest.is_empty())
}

/// Decimal digits that fit 64 bits.
#[inline]
pub fn number(word: &[u8]) -> Option<u64> {
    let digit = |sum: u64, byte: &u8| {
        let digit = byte.wrapping_sub(b'0');
        if digit < 10 { sum.checked_mul(10)?.checked_add(digit.into()) } else { None }
    };
    if word.is_empty() { None } else { word.iter().try_fold(0, digit) }
}

/// A name that may hold any bytes. Those that are not UTF-8 become `\xNN`, so that two such names stay apart.
pub fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _infallible = write!(text, "\\x{byte:02x}");
        }
    }
    text.into()
}

impl<'a> Line<'a> {
    /// The most bytes of a wrong word that a message quotes.
    const QUOTED: usize = 40;

    /// The next word, which is empty at the end of the line.
    #[inline]
    pub fn word(&mut self) -> &'a [u8] {
        let rest = self.rest.trim_ascii_start();
        let word;
        (word, self.rest) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len()));
        word
    }

    /// Passes over some words.
    pub fn skip(&mut self, words: usize) {
        for _ in 0..words {
            self.word();
        }
    }

    /// What comes before the first colon. The line goes on after it.
    pub fn label(&mut self) -> Result<&'a [u8], Flaw> {
        let colon = self.rest.iter().position(|&byte| byte == b':').filter(|&at| at > 0);
        let colon = colon.ok_or_else(|| self.wrong("the line", self.rest, "a name, a colon and values"))?;
        let label = self.rest[..colon].trim_ascii_end();
        self.rest = self.rest[colon + 1..].trim_ascii_start();
        Ok(label)
    }

    /// The next word as a number. `item` names it in a complaint.
    #[inline]
    pub fn number(&mut self, item: &str) -> Result<u64, Flaw> {
        self.scaled(item, 1)
    }

    /// The next word as a number, times `factor`.
    #[inline]
    pub fn scaled(&mut self, item: &str, factor: u64) -> Result<u64, Flaw> {
        match self.plain_number(factor) {
            Some(value) => Ok(value),
            None => self.odd_number(item, factor),
        }
    }

    /// Takes spaces and up to 19 digits in one pass, if that is the next word.
    #[inline]
    pub fn plain_number(&mut self, factor: u64) -> Option<u64> {
        let start = self.rest.iter().position(|&byte| byte != b' ')?;
        let (mut rest, mut value) = (&self.rest[start..], 0_u64);
        while let [digit @ b'0'..=b'9', more @ ..] = rest {
            (rest, value) = (more, value.wrapping_mul(10).wrapping_add((digit - b'0').into()));
        }
        let is_plain = (1..20).contains(&(self.rest.len() - start - rest.len())) && matches!(rest, [] | [b' ', ..]);
        value.checked_mul(factor).filter(|_| is_plain).inspect(|_| self.rest = rest)
    }

    #[cold]
    fn odd_number(&mut self, item: &str, factor: u64) -> Result<u64, Flaw> {
        let word = self.word();
        let value = number(word).and_then(|value| value.checked_mul(factor));
        value.ok_or_else(|| self.wrong(item, word, "a whole number in range"))
    }

    /// As [`scaled`](Self::scaled), for a column that older kernels lack.
    #[inline]
    pub fn optional(&mut self, item: &str, factor: u64) -> Result<Option<u64>, Flaw> {
        if self.rest.is_empty() { Ok(None) } else { self.scaled(item, factor).map(Some) }
    }

    /// Says that `item` is `found` where `wanted` belongs.
    #[cold]
    pub fn wrong(&self, item: &str, found: &[u8], wanted: &str) -> Flaw {
        if found.is_empty() {
            return self.flaw(format!("{item} is missing"));
        }
        let more = if found.len() > Line::QUOTED { "..." } else { "" };
        self.flaw(format!("{item} is `{}{more}`, not {wanted}", to_text(&found[..found.len().min(Line::QUOTED)])))
    }

    /// Any other complaint about this line.
    pub fn flaw(&self, message: String) -> Flaw {
        Flaw { line: self.number, message: printable(&message).into_owned() }
    }
}
