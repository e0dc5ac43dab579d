//! What each field of a block may hold, so that a query can pass over the block without reading it.
//!
//! A field takes 8 bytes: for a number its least and greatest value, rounded outwards to 32-bit floats, and for a string
//! two bits of 64 for each value. A checksum follows, since a damaged range would hide records in silence.

use cairn_proto::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::column::Cell;

/// What some value of a field must be like.
#[derive(Clone, Debug)]
pub enum Test {
    AtLeast(f64),
    AtMost(f64),
    Is(String),
}

fn bits(text: &str) -> u64 {
    let hash = xxh3_64(text.as_bytes());
    1 << (hash % 64) | 1 << (hash >> 58)
}

pub fn add(out: &mut Vec<u8>, ty: Type, cells: &[Cell<'_>]) {
    let present = cells.iter().filter_map(|&(slot, heap)| Some((slot?, heap)));
    match ty {
        Type::Str => out.extend(present.fold(0, |all, (slot, heap)| all | bits(heap.str(slot))).to_le_bytes()),
        Type::Array(_) => out.extend([0; 8]),
        _ => add_numbers(out, ty, present.map(|(slot, _)| slot)),
    }
}

pub fn add_numbers(out: &mut Vec<u8>, ty: Type, slots: impl Iterator<Item = u64>) {
    fn bounds<T: Copy + PartialOrd>(values: impl Iterator<Item = T>, float: fn(T) -> f64) -> (f64, f64) {
        let wider = |a: (T, T), b: (T, T)| (if b.0 < a.0 { b.0 } else { a.0 }, if b.1 > a.1 { b.1 } else { a.1 });
        let found = values.map(|value| (value, value)).reduce(wider);
        found.map_or((f64::INFINITY, f64::NEG_INFINITY), |(least, most)| (float(least), float(most)))
    }
    let (least, most) = match ty {
        Type::I64 => bounds(slots.map(u64::cast_signed), |n| n as f64),
        Type::F64 => bounds(slots.map(f64::from_bits), |n| n),
        _ => bounds(slots, |n| n as f64),
    };
    let (low, high) = (least as f32, most as f32);
    let low = if f64::from(low) > least { low.next_down() } else { low };
    let high = if f64::from(high) < most { high.next_up() } else { high };
    out.extend((u64::from(low.to_bits()) | u64::from(high.to_bits()) << 32).to_le_bytes());
}

pub fn finish(ranges: &mut Vec<u8>) {
    ranges.extend((xxh3_64(ranges) as u32).to_le_bytes());
}

/// False only if no record can pass all the tests, each of which has its field's position and type.
pub fn may_pass(ranges: &[u8], tests: &[(usize, Type, Test)]) -> bool {
    let Some((ranges, _)) =
        ranges.split_last_chunk().filter(|(ranges, sum)| (xxh3_64(ranges) as u32).to_le_bytes() == **sum)
    else {
        return true;
    };
    tests.iter().all(|(field, ty, test)| {
        let Some(&range) = ranges.as_chunks().0.get(*field) else { return true };
        let range = u64::from_le_bytes(range);
        let (low, high) = (f64::from(f32::from_bits(range as u32)), f64::from(f32::from_bits((range >> 32) as u32)));
        match (test, ty) {
            (Test::Is(text), Type::Str) => range & bits(text) == bits(text),
            (Test::Is(_), _) | (_, Type::Str | Type::Array(_)) => true,
            (Test::AtLeast(least), _) => high >= *least,
            (Test::AtMost(most), _) => low <= *most,
        }
    })
}
