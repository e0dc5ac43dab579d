//! Turns bytes into numbered lines of text, whatever their encoding and their line ends.

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::Flaw;

/// The longest record, in bytes.
pub(super) const MAX_RECORD_BYTES: usize = 4 << 20;

/// How files that are not text begin.
const BINARY: [(&[u8], &str); 6] = [
    (b"\x1f\x8b", "is compressed with gzip; pipe it in through `zcat`, with `-` as the path"),
    (b"\x28\xb5\x2f\xfd", "is compressed with zstd; pipe it in through `zstdcat`, with `-` as the path"),
    (b"\xfd7zXZ", "is compressed with xz; pipe it in through `xzcat`, with `-` as the path"),
    (b"PK\x03\x04", "is a workbook or a zip archive; save the table as CSV"),
    (b"\xd0\xcf\x11\xe0", "is a workbook; save the table as CSV"),
    (b"PAR1\x15", "is in Parquet; save the table as CSV"),
];

pub(super) struct Line {
    pub number: u64,
    /// With its line end, which belongs to the text inside a quoted cell.
    pub text: String,
}

impl Line {
    /// Whether it holds no record: it is empty, or is the fence of a block of Markdown.
    pub(super) fn is_blank(&self) -> bool {
        let text = self.text.trim_start();
        text.is_empty() || text.starts_with("```")
    }
}

pub(super) struct Lines {
    encoding: Option<&'static Encoding>,
    decoder: Option<Decoder>,
    /// The first bytes, until there are enough to tell the encoding.
    head: Vec<u8>,
    partial: String,
    flaw: Option<String>,
    /// The line is too long. That is said at once, since it may never end.
    is_refused: bool,
    ended: u64,
    after_return: bool,
}

impl Lines {
    pub(super) fn new(encoding: Option<&'static Encoding>) -> Lines {
        let (head, partial) = Default::default();
        Lines { encoding, decoder: None, head, partial, flaw: None, is_refused: false, ended: 0, after_return: false }
    }

    /// Gives the lines that these bytes complete. `last` completes a line that has no end.
    ///
    /// # Errors
    /// If the file is not text at all.
    pub(super) fn feed(&mut self, bytes: &[u8], last: bool, flaws: &mut Vec<Flaw>) -> Result<Vec<Line>, String> {
        let head;
        let (mut decoder, mut bytes) = match self.decoder.take() {
            Some(decoder) => (decoder, bytes),
            None => {
                self.head.extend(bytes);
                if self.head.len() < 2 && !last {
                    return Ok(Vec::new());
                }
                head = std::mem::take(&mut self.head);
                (self.sniff(&head)?.new_decoder(), &head[..])
            }
        };
        let (mut lines, mut text) = (Vec::new(), String::with_capacity(4096));
        loop {
            text.clear();
            let (result, read) = decoder.decode_to_string_without_replacement(bytes, &mut text, last);
            bytes = &bytes[read..];
            self.cut(&text, &mut lines, flaws);
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => {
                    let name = decoder.encoding().name();
                    let why = || format!("the line is not {name} text; set `encoding`, such as \"windows-1252\"");
                    self.flaw.get_or_insert_with(why);
                    self.after_return = false;
                }
            }
        }
        if !last {
            self.decoder = Some(decoder);
        } else if !self.partial.is_empty() || self.flaw.is_some() || self.is_refused {
            self.end_line(&mut lines, flaws);
        }
        Ok(lines)
    }

    /// The encoding, unless a byte-order mark says otherwise.
    fn sniff(&self, head: &[u8]) -> Result<&'static Encoding, String> {
        if let Some((_, what)) = BINARY.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(format!("the file {what}"));
        }
        Ok(self.encoding.unwrap_or(match head {
            [1..128, 0, ..] => UTF_16LE,
            [0, 1..128, ..] => UTF_16BE,
            _ => UTF_8,
        }))
    }

    fn cut(&mut self, mut text: &str, lines: &mut Vec<Line>, flaws: &mut Vec<Flaw>) {
        while !text.is_empty() {
            let end = text.bytes().position(|byte| byte == b'\n' || byte == b'\r');
            let (piece, rest) = text.split_at(end.map_or(text.len(), |end| end + 1));
            text = rest;
            // A line ends at CR without waiting for LF, which then comes as a blank line of the same number.
            if std::mem::replace(&mut self.after_return, piece.ends_with('\r')) && piece == "\n" {
                lines.push(Line { number: self.ended, text: piece.into() });
                continue;
            }
            if self.partial.len() + piece.len() > MAX_RECORD_BYTES {
                flaws.push((self.ended + 1, format!("the line is longer than {} MiB", MAX_RECORD_BYTES >> 20)));
                (self.is_refused, self.partial) = (true, String::new());
            } else if self.flaw.is_none() && !self.is_refused {
                self.partial.push_str(piece);
            }
            if end.is_some() {
                self.end_line(lines, flaws);
            }
        }
    }

    fn end_line(&mut self, lines: &mut Vec<Line>, flaws: &mut Vec<Flaw>) {
        self.ended += 1;
        let text = std::mem::take(&mut self.partial);
        match self.flaw.take() {
            _ if std::mem::take(&mut self.is_refused) => {}
            None if text.starts_with('\0') => {
                flaws.push((self.ended, "the line starts with NUL, and is not text".into()))
            }
            Some(why) => flaws.push((self.ended, why)),
            None => lines.push(Line { number: self.ended, text }),
        }
    }
}
