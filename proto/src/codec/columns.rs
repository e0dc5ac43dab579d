//! The bytes of one batch, coded against the last batch of its track.
//!
//! In order: a byte of flags; two bits of [`Mode`] for each column; the null mask if it changed; the heap's text if it
//! changed; the heap's array items if they changed; then each column that is not [`Mode::Same`].

use super::CodecError;
use super::varint::{self, SHORT};
use crate::{MAX_SLOTS, Parts, null_words};

const HAS_NULLS: u8 = 1;
const NEW_NULLS: u8 = 2;
const NEW_TEXT: u8 = 4;
const NEW_ITEMS: u8 = 8;

/// How many rows are looked at to choose a column's mode.
const SAMPLE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The last batch's column again.
    Same = 0,
    /// Differences from the same row of the last batch: suits a row for each CPU or device.
    Before = 1,
    /// Differences from the row above, or for the first row from the last batch's last: suits one series over time.
    Above = 2,
    /// Eight little-endian bytes for each row: suits values that do not compress.
    Raw = 3,
}

fn choose(now: &[u64], before: &[u64]) -> Mode {
    if now == before {
        return Mode::Same;
    }
    let sample = (0..now.len()).step_by(now.len().div_ceil(SAMPLE).max(1));
    let cost =
        |from: &dyn Fn(usize) -> u64| sample.clone().map(|row| varint::cost(now[row].wrapping_sub(from(row)))).sum();
    let by_before: usize = cost(&|row| same_row(before, row));
    let by_above = if now.len() == 1 && before.len() <= 1 { by_before } else { cost(&|row| above(now, before, row)) };
    match by_before.min(by_above) {
        // Saving one byte in eight is not worth the time that variable-length integers take.
        least if least >= 7 * sample.len() => Mode::Raw,
        least if least == by_before => Mode::Before,
        _ => Mode::Above,
    }
}

#[inline]
fn same_row(before: &[u64], row: usize) -> u64 {
    before.get(row).copied().unwrap_or(0)
}

#[inline]
fn above(now: &[u64], before: &[u64], row: usize) -> u64 {
    if row == 0 { before.last().copied().unwrap_or(0) } else { now[row - 1] }
}

fn put_against(out: &mut Vec<u8>, now: &[u64], before: &[u64]) {
    varint::put_differences(out, now.len(), |at| now[at].wrapping_sub(same_row(before, at)));
}

fn get_against(input: &mut &[u8], count: usize, before: &[u64], out: &mut Vec<u64>) -> Result<(), CodecError> {
    let start = out.len();
    varint::get_differences(input, count, out)?;
    out[start..].iter_mut().zip(before).for_each(|(slot, before)| *slot = slot.wrapping_add(*before));
    Ok(())
}

pub fn encode(parts: &Parts, columns: usize, last: Option<&Parts>) -> Vec<u8> {
    let nothing = Parts::default();
    let last = last.unwrap_or(&nothing);
    let mut out = Vec::with_capacity(64 + parts.slots.len() * if parts.rows > SAMPLE { 8 } else { 2 });
    out.resize(1 + columns.div_ceil(4), 0);
    if !parts.nulls.is_empty() {
        out[0] |= HAS_NULLS;
        if parts.nulls != last.nulls {
            out[0] |= NEW_NULLS;
            put_against(&mut out, &parts.nulls, &[]);
        }
    }
    if parts.heap.text != last.heap.text {
        out[0] |= NEW_TEXT;
        varint::put(&mut out, parts.heap.text.len() as u64);
        out.extend_from_slice(parts.heap.text.as_bytes());
    }
    if parts.heap.items != last.heap.items {
        out[0] |= NEW_ITEMS;
        varint::put(&mut out, parts.heap.items.len() as u64);
        put_against(&mut out, &parts.heap.items, &last.heap.items);
    }
    if parts.rows == 1 && last.rows == 1 {
        encode_row(&mut out, &parts.slots, &last.slots);
        return out;
    }
    for column in 0..columns {
        let (now, before) = (parts.column(column).slots, last.column(column).slots);
        let mode = choose(now, before);
        out[1 + column / 4] |= (mode as u8) << (column % 4 * 2);
        match mode {
            Mode::Same => {}
            Mode::Before => put_against(&mut out, now, before),
            Mode::Above => {
                varint::put_differences(&mut out, now.len(), |row| now[row].wrapping_sub(above(now, before, row)))
            }
            Mode::Raw => out.extend(now.iter().flat_map(|slot| slot.to_le_bytes())),
        }
    }
    out
}

/// The same bytes as the general way gives, for the commonest batch: one row that follows one row.
fn encode_row(out: &mut Vec<u8>, now: &[u64], before: &[u64]) {
    for (column, (now, before)) in now.iter().zip(before).enumerate().filter(|(_, (now, before))| now != before) {
        let difference = now.wrapping_sub(*before);
        let mode = if varint::cost(difference) >= 7 { Mode::Raw } else { Mode::Before };
        out[1 + column / 4] |= (mode as u8) << (column % 4 * 2);
        match mode {
            Mode::Raw => out.extend(now.to_le_bytes()),
            _ => varint::put(out, varint::zigzag(difference)),
        }
    }
}

fn decode_row(input: &mut &[u8], modes: &[u8], slots: &mut [u64]) -> Result<(), CodecError> {
    for (column, slot) in slots.iter_mut().enumerate() {
        match mode(modes, column) {
            Mode::Same => {}
            Mode::Before | Mode::Above => *slot = slot.wrapping_add(varint::unzigzag(varint::get(input)?)),
            Mode::Raw => *slot = u64::from_le_bytes(take(input, 8)?.try_into().map_err(|_| SHORT)?),
        }
    }
    Ok(())
}

#[inline]
fn mode(modes: &[u8], column: usize) -> Mode {
    [Mode::Same, Mode::Before, Mode::Above, Mode::Raw][usize::from(modes[column / 4] >> (column % 4 * 2) & 3)]
}

fn take<'a>(input: &mut &'a [u8], count: u64) -> Result<&'a [u8], CodecError> {
    usize::try_from(count).ok().and_then(|count| input.split_off(..count)).ok_or(SHORT)
}

/// The caller bounds `rows` and `columns`, and checks the slots against their types.
pub fn decode(mut input: &[u8], rows: usize, columns: usize, last: Option<&Parts>) -> Result<Parts, CodecError> {
    let nothing = Parts::default();
    let last = last.unwrap_or(&nothing);
    let input = &mut input;
    let flags = take(input, 1)?[0];
    if flags > HAS_NULLS | NEW_NULLS | NEW_TEXT | NEW_ITEMS {
        return Err(CodecError::Malformed("it has flags that this version does not know"));
    }
    let modes = take(input, columns.div_ceil(4) as u64)?;
    let mut parts = Parts { rows, slots: Vec::with_capacity(rows * columns), ..Parts::default() };

    let mask_words = columns * null_words(rows);
    if flags & NEW_NULLS != 0 {
        get_against(input, mask_words, &[], &mut parts.nulls)?;
    } else if flags & HAS_NULLS != 0 {
        if last.nulls.len() != mask_words {
            return Err(CodecError::Malformed("it repeats a null mask of another size"));
        }
        parts.nulls.clone_from(&last.nulls);
    }
    if flags & NEW_TEXT != 0 {
        let length = varint::get(input)?;
        let text = str::from_utf8(take(input, length)?).map_err(|_| CodecError::Malformed("its text is not UTF-8"))?;
        parts.heap.text.push_str(text);
    } else {
        parts.heap.text.clone_from(&last.heap.text);
    }
    if flags & NEW_ITEMS != 0 {
        let length = varint::get(input)?;
        if length > MAX_SLOTS as u64 {
            return Err(CodecError::Oversized);
        }
        get_against(input, length as usize, &last.heap.items, &mut parts.heap.items)?;
    } else {
        parts.heap.items.clone_from(&last.heap.items);
    }

    if rows == 1 && last.rows == 1 {
        parts.slots.extend_from_slice(&last.slots);
        decode_row(input, modes, &mut parts.slots)?;
    }
    for column in if rows == 1 && last.rows == 1 { 0..0 } else { 0..columns } {
        let (before, slots) = (last.column(column).slots, &mut parts.slots);
        match mode(modes, column) {
            Mode::Same if before.len() == rows => slots.extend_from_slice(before),
            Mode::Same => return Err(CodecError::Malformed("it repeats a column of another length")),
            Mode::Before => get_against(input, rows, before, slots)?,
            Mode::Above => {
                varint::get_differences(input, rows, slots)?;
                let mut above = before.last().copied().unwrap_or(0);
                for slot in &mut slots[column * rows..] {
                    above = above.wrapping_add(*slot);
                    *slot = above;
                }
            }
            Mode::Raw => {
                slots.extend(take(input, 8 * rows as u64)?.as_chunks().0.iter().copied().map(u64::from_le_bytes))
            }
        }
    }
    if input.is_empty() { Ok(parts) } else { Err(CodecError::Malformed("bytes follow its last column")) }
}
