//! Functions of strings, and casts to and from them. Positions and lengths count characters.

use std::fmt::Write;

use cairn_proto::{Scalar, Time};
use regex::Regex;

use super::numbers::{self, convert, finite, narrow, seconds, widen};
use super::{Kernel, kernel};
use crate::expr::register::Args;

/// The longest string that a function makes. A longer one is null, so nested calls cannot grow without bound.
const MAX_STRING_BYTES: usize = 1 << 20;

/// A kernel that writes each row's string to a buffer, or gives `None` for null.
fn writing(mut write: impl FnMut(&Args<'_>, usize, &mut String) -> Option<()> + Send + 'static) -> Kernel {
    let mut buffer = String::new();
    kernel(move |args, out| {
        out.fill(|row, heap| {
            buffer.clear();
            write(args, row, &mut buffer)?;
            (buffer.len() <= MAX_STRING_BYTES).then(|| heap.push_str(&buffer))
        });
    })
}

/// A kernel that makes a number or bool of each string. A run of one string, as the host often is, is read once.
fn reading(read: impl Fn(&str) -> Option<u64> + Send + 'static) -> Kernel {
    kernel(move |args, out| {
        let (text, mut last) = (args.at(0), None);
        out.fill(|row, _| {
            let slot = text.get(row)?;
            last = last.filter(|&(seen, _)| seen == slot).or_else(|| Some((slot, read(text.heap.str(slot)))));
            last?.1
        });
    })
}

/// Writes `parts` with `between` between them, and gives up once the result is too long.
fn interleave<'a>(parts: impl Iterator<Item = &'a str>, between: &str, out: &mut String) -> Option<()> {
    parts.enumerate().try_for_each(|(at, part)| {
        out.extend([if at == 0 { "" } else { between }, part]);
        (out.len() <= MAX_STRING_BYTES).then_some(())
    })
}

pub(super) fn cast(from: Scalar, to: Scalar) -> Kernel {
    match (from, to) {
        (Scalar::Str, _) => reading(move |text| parse(text.trim(), to)),
        (_, Scalar::Str) => writing(move |args, row, out| {
            let slot = args.at(0).get(row)?;
            match from {
                Scalar::Bool => write!(out, "{}", slot != 0),
                Scalar::F64 => write!(out, "{}", f64::from_bits(slot)),
                _ => write!(out, "{}", widen(from, slot)),
            }
            .ok()
        }),
        _ => numbers::cast(from, to),
    }
}

fn parse(text: &str, to: Scalar) -> Option<u64> {
    if to == Scalar::Bool {
        let position = |words: [&str; 2]| words.iter().position(|word| word.eq_ignore_ascii_case(text));
        return position(["false", "true"]).or_else(|| position(["0", "1"])).map(|truth| truth as u64);
    }
    let whole = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).map(i128::from),
        None => text.parse::<i128>(),
    };
    match whole {
        Ok(whole) if to == Scalar::F64 => finite(whole as f64),
        Ok(whole) => narrow(to, whole),
        Err(_) => convert(Scalar::F64, to, finite(text.parse().ok()?)?),
    }
}

pub(super) fn timestamp() -> Kernel {
    reading(|text| text.parse::<Time>().ok().map(|time| seconds(time.0).to_bits()))
}

pub(super) fn matches(pattern: Regex) -> Kernel {
    reading(move |text| Some(pattern.is_match(text).into()))
}

/// The first group of the first match, or all of the match if the pattern has no group.
pub(super) fn extract(pattern: Regex) -> Kernel {
    let (mut found, group) = (pattern.capture_locations(), usize::from(pattern.captures_len() > 1));
    writing(move |args, row, out| {
        let text = args.at(0).str(row)?;
        pattern.captures_read(&mut found, text)?;
        found.get(group).map(|(start, end)| out.push_str(&text[start..end]))
    })
}

pub(super) fn edit(edit: fn(&str, &mut String)) -> Kernel {
    writing(move |args, row, out| args.at(0).str(row).map(|text| edit(text, out)))
}

pub(super) fn test(test: fn(&str, &str) -> bool) -> Kernel {
    kernel(move |args, out| {
        let [text, part] = args.first();
        out.fill(|row, _| Some(test(text.str(row)?, part.str(row)?).into()));
    })
}

pub(super) fn concat() -> Kernel {
    writing(|args, row, out| interleave([args.at(0).str(row)?, args.at(1).str(row)?].into_iter(), "", out))
}

/// The parts of `text` between separators. An empty separator is found nowhere.
fn parts<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    text.splitn(if separator.is_empty() { 1 } else { usize::MAX }, separator)
}

pub(super) fn replace() -> Kernel {
    writing(|args, row, out| {
        let [text, old, new] = args.first();
        interleave(parts(text.str(row)?, old.str(row)?), new.str(row)?, out)
    })
}

pub(super) fn substr() -> Kernel {
    writing(|args, row, out| {
        let whole = |at| Some(widen(args.at(at).ty.scalar(), args.at(at).get(row)?));
        let (text, start) = (args.at(0).str(row)?, whole(1)?);
        let start = if start < 0 { (text.chars().count() as i128 + start).max(0) } else { start };
        let length = if args.operands.len() == 3 { usize::try_from(whole(2)?).ok()? } else { usize::MAX };
        out.extend(text.chars().skip(usize::try_from(start).ok()?).take(length));
        Some(())
    })
}

pub(super) fn split() -> Kernel {
    let mut items = Vec::new();
    kernel(move |args, out| {
        let [text, separator] = args.first();
        out.fill(|row, heap| {
            items.clear();
            items.extend(parts(text.str(row)?, separator.str(row)?).map(|part| Some(heap.push_str(part))));
            Some(heap.push_array(items.iter().copied()))
        });
    })
}

pub(super) fn join() -> Kernel {
    writing(|args, row, out| {
        let [list, separator] = args.first();
        interleave(list.array(row)?.iter().flatten().map(|item| list.heap.str(item)), separator.str(row)?, out)
    })
}
