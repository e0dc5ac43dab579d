//! One column of a block: which values are null, and then the others.

use cairn_proto::{Heap, MAX_SLOTS, Type};
use foldhash::HashMap;

use super::numbers::{fill_floats, fill_integers, get, put, put_floats, put_integers, put_integers_quickly};

const NO_NULLS: u8 = 0;
const SOME_NULLS: u8 = 1;
const ALL_NULL: u8 = 2;

/// A slot, or a null, and the heap that it points into.
pub type Cell<'a> = (Option<u64>, &'a Heap);

/// Codes numbers or bools, of which none is null. It uses `slots` up.
pub fn encode_plain(out: &mut Vec<u8>, ty: Type, slots: &mut [u64], to_last: bool) {
    out.push(NO_NULLS);
    match ty {
        Type::F64 => put_floats(out, slots),
        _ if to_last => put_integers(out, slots),
        _ => put_integers_quickly(out, slots),
    }
}

pub fn is_plain(input: &[u8], ty: Type) -> bool {
    !ty.on_heap() && input.first() == Some(&NO_NULLS)
}

pub fn decode_plain(input: &[u8], ty: Type, slots: &mut [u64]) -> Option<()> {
    let input = &mut input.get(1..)?;
    if ty == Type::F64 { fill_floats(input, slots) } else { fill_integers(input, slots) }
}

fn get_integers(input: &mut &[u8], count: usize) -> Option<Vec<u64>> {
    let mut values = vec![0; count];
    fill_integers(input, &mut values).map(|()| values)
}

pub fn encode(out: &mut Vec<u8>, ty: Type, cells: &[Cell<'_>]) {
    let present = || cells.iter().filter_map(|&(slot, heap)| Some((slot?, heap)));
    let mut slots: Vec<u64> = present().map(|(slot, _)| slot).collect();
    match slots.len() {
        0 => return out.push(ALL_NULL),
        all if all == cells.len() => out.push(NO_NULLS),
        _ => {
            out.push(SOME_NULLS);
            out.extend(
                cells
                    .chunks(8)
                    .map(|cells| cells.iter().rev().fold(0, |bits, cell| bits << 1 | u8::from(cell.0.is_none()))),
            );
        }
    }
    match ty {
        Type::Bool | Type::I64 | Type::U64 => put_integers(out, &mut slots),
        Type::F64 => put_floats(out, &mut slots),
        Type::Str => {
            let (mut numbers, mut words) = (HashMap::default(), Vec::new());
            for (slot, text) in slots.iter_mut().zip(present().map(|(slot, heap)| heap.str(slot))) {
                *slot = *numbers.entry(text).or_insert_with(|| {
                    words.push(text);
                    words.len() as u64 - 1
                });
            }
            put(out, words.len() as u64);
            for word in words {
                put(out, word.len() as u64);
                out.extend(word.as_bytes());
            }
            put_integers(out, &mut slots);
        }
        Type::Array(item) => {
            let arrays: Vec<(Vec<_>, _)> =
                present().map(|(slot, heap)| (heap.array(slot).iter().collect(), heap)).collect();
            let lengths: Vec<u64> = arrays.iter().map(|(items, _)| items.len() as u64).collect();
            put_integers(out, &mut lengths.clone());
            let items: Vec<Cell<'_>> =
                places(&lengths).map(|(array, at)| (arrays[array].0[at], arrays[array].1)).collect();
            encode(out, item.into(), &items);
        }
    }
}

/// The first item of each array, then the second of each, and so on, because an item is most like its predecessor.
fn places(lengths: &[u64]) -> impl Iterator<Item = (usize, usize)> {
    let mut places: Vec<_> =
        (0..).zip(lengths).flat_map(|(array, &length)| (0..length as usize).map(move |at| (array, at))).collect();
    places.sort_by_key(|&(_, at)| at);
    places.into_iter()
}

pub fn decode(input: &mut &[u8], ty: Type, rows: usize, heap: &mut Heap) -> Option<Vec<Option<u64>>> {
    let nulls = match *input.split_off_first()? {
        NO_NULLS => &[],
        SOME_NULLS => input.split_off(..rows.div_ceil(8))?,
        ALL_NULL => return Some(vec![None; rows]),
        _ => return None,
    };
    let is_null = |row: usize| nulls.get(row / 8).is_some_and(|bits| bits >> (row % 8) & 1 == 1);
    let count = if nulls.is_empty() { rows } else { (0..rows).filter(|&row| !is_null(row)).count() };
    let slots = match ty {
        Type::Bool | Type::I64 | Type::U64 => get_integers(input, count)?,
        Type::F64 => {
            let mut values = vec![0; count];
            fill_floats(input, &mut values).map(|()| values)?
        }
        Type::Str => {
            let words = get(input)?;
            let word = |_| {
                let length = get(input)?.try_into().ok()?;
                Some(heap.push_str(str::from_utf8(input.split_off(..length)?).ok()?))
            };
            let words: Vec<u64> = (0..words).map(word).collect::<Option<_>>()?;
            get_integers(input, count)?
                .into_iter()
                .map(|number| words.get(number as usize).copied())
                .collect::<Option<_>>()?
        }
        Type::Array(item) => {
            let lengths = get_integers(input, count)?;
            let total = lengths
                .iter()
                .try_fold(0_u64, |sum, &length| sum.checked_add(length))
                .filter(|&total| total <= 16 * MAX_SLOTS as u64)?;
            let mut arrays = vec![Vec::new(); count];
            for ((array, _), slot) in places(&lengths).zip(decode(input, item.into(), total as usize, heap)?) {
                arrays[array].push(slot);
            }
            arrays.into_iter().map(|items| heap.push_array(items.into_iter())).collect()
        }
    };
    let mut slots = slots.into_iter();
    Some((0..rows).map(|row| if is_null(row) { None } else { slots.next() }).collect())
}
