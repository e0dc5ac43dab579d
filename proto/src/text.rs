//! Text as editors save it, and text that is safe to show.

use std::borrow::Cow;
use std::io::{self, Read};

/// A number with its noun.
#[doc(hidden)]
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number if noun.ends_with('s') => format!("{number} {noun}es"),
        number => format!("{number} {noun}s"),
    }
}

/// All of an input, or `None` as soon as it has given more than `most` bytes.
#[doc(hidden)]
pub fn read_within(input: impl Read, most: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let size = input.take(most as u64 + 1).read_to_end(&mut bytes)?;
    Ok((size <= most).then_some(bytes))
}

/// Text between two marks, with each mark in it doubled. In SQL `'` makes it a string and `"` a name, and in CSV `"` a cell.
#[doc(hidden)]
pub fn quoted(mark: char, text: &str) -> String {
    format!("{mark}{}{mark}", text.replace(mark, &String::from_iter([mark; 2])))
}

/// Decodes a whole file: UTF-8, or UTF-16 behind a byte-order mark. The mark is dropped.
///
/// # Errors
/// Names the first line that is not valid.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (encoding, mark) = encoding_rs::Encoding::for_bom(bytes).unwrap_or((encoding_rs::UTF_8, 0));
    let (text, damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
    let flaw = text.find(|c| c == '\0' || (damaged && c == char::REPLACEMENT_CHARACTER));
    match flaw {
        None => Ok(text.into_owned()),
        Some(at) => {
            let line = 1 + text[..at].matches('\n').count();
            Err(format!("line {line} is not {} text; save the file as UTF-8", encoding.name()))
        }
    }
}

/// Escapes control characters, so that users' text cannot steer a terminal or forge a line in a log.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&word, &candidate);
        let shares_stem =
            word.len().min(candidate.len()) >= 3 && (candidate.contains(&word) || word.contains(&candidate));
        if shares_stem { edits.max(0.6) } else { edits }
    };
    // Edit distance is quadratic, and nobody mistypes a word this long.
    let scored = candidates.into_iter().filter(|c| c.len().max(word.len()) <= 256).map(|c| (likeness(c), c));
    scored
        .filter(|(score, _)| *score >= 0.55)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, c)| c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_utf16_reads_like_utf8() {
        let utf16: Vec<u8> = "\u{feff}né".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode(&utf16).unwrap(), "né");
        assert_eq!(decode("\u{feff}né".as_bytes()).unwrap(), "né");
        assert!(decode(b"a\nn\xe9").unwrap_err().starts_with("line 2 "));
    }

    #[test]
    fn an_endless_input_is_refused_and_one_at_the_limit_is_whole() {
        assert_eq!(read_within(io::repeat(0), 3).unwrap(), None);
        assert_eq!(read_within(&b"abc"[..], 3).unwrap().unwrap(), b"abc");
    }

    #[test]
    fn a_mark_cannot_end_its_quotation() {
        assert_eq!(quoted('\'', "a'\"b"), "'a''\"b'");
    }

    #[test]
    fn escapes_cannot_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\né"), "a\\u{1b}[2J\\né");
    }

    #[test]
    fn a_slip_finds_its_word_and_a_stranger_finds_none() {
        assert_eq!(closest("fliter", ["split", "filter", "file"]), Some("filter"));
        assert_eq!(closest("zebra", ["split", "filter"]), None);
    }
}
