//! Runs of differences as variable-length integers.
//!
//! A difference is zigzag-coded LEB128. A zero byte stands for a run of zeros, and is followed by the run's length
//! less one, unless there is room for only one more value.

use prost::encoding::{decode_varint, encode_varint};

use super::CodecError;

pub const SHORT: CodecError = CodecError::Malformed("it ends too soon");

#[inline]
pub fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned()
}

#[inline]
pub fn unzigzag(coded: u64) -> u64 {
    coded >> 1 ^ (coded & 1).wrapping_neg()
}

/// About how many bytes a difference takes.
#[inline]
pub fn cost(difference: u64) -> usize {
    (64 - zigzag(difference).leading_zeros() as usize).div_ceil(7)
}

/// The bit of each byte that says that another follows.
const MORE: u64 = 0x8080_8080_8080_8080;

/// Writes LEB128. A number of up to eight bytes takes no branch on its length, which in real data is hard to predict.
#[inline(always)]
pub fn put(out: &mut Vec<u8>, number: u64) {
    if number >> 56 != 0 {
        return encode_varint(number, out);
    }
    let (start, length) = (out.len(), (70 - (number | 1).leading_zeros() as usize) / 7);
    let spread = number & 0x0fff_ffff | (number & 0x00ff_ffff_f000_0000) << 4;
    let spread = spread & 0x0000_3fff_0000_3fff | (spread & 0x0fff_c000_0fff_c000) << 2;
    let spread = spread & 0x007f_007f_007f_007f | (spread & 0x3f80_3f80_3f80_3f80) << 1;
    out.extend_from_slice(&(spread | MORE >> 8 >> (64 - 8 * length)).to_le_bytes());
    out.truncate(start + length);
}

/// Reads what [`put`] wrote.
#[inline(always)]
pub fn get(input: &mut &[u8]) -> Result<u64, CodecError> {
    let word = input.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)).filter(|word| word & MORE != MORE);
    let Some(word) = word else { return decode_varint(input).map_err(|_| SHORT) };
    let ends = !word & MORE;
    *input = &input[ends.trailing_zeros() as usize / 8 + 1..];
    let spread = word & (ends ^ (ends - 1));
    let spread = spread & 0x007f_007f_007f_007f | (spread & 0x7f00_7f00_7f00_7f00) >> 1;
    let spread = spread & 0x0000_3fff_0000_3fff | (spread & 0x3fff_0000_3fff_0000) >> 2;
    Ok(spread & 0x0fff_ffff | (spread & 0x0fff_ffff_0000_0000) >> 4)
}

/// Writes `count` differences, which `difference` gives by index.
#[inline]
pub fn put_differences(out: &mut Vec<u8>, count: usize, difference: impl Fn(usize) -> u64) {
    let mut at = 0;
    while at < count {
        let first = difference(at);
        put(out, zigzag(first));
        at += 1;
        if first == 0 && at < count {
            let more = (at..count).take_while(|&next| difference(next) == 0).count();
            put(out, more as u64);
            at += more;
        }
    }
}

/// Appends `count` differences to `out`.
#[inline]
pub fn get_differences(input: &mut &[u8], count: usize, out: &mut Vec<u64>) -> Result<(), CodecError> {
    let end = out.len() + count;
    while out.len() < end {
        let first = unzigzag(get(input)?);
        out.push(first);
        if first == 0 && out.len() < end {
            let more = get(input)?;
            if more > (end - out.len()) as u64 {
                return Err(CodecError::Malformed("a run of zeros passes the end of its column"));
            }
            out.resize(out.len() + more as usize, 0);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_are_coded_as_protobuf_codes_them() {
        let numbers = (0..64).flat_map(|bits| [1 << bits, (1 << bits) - 1, 0x9e37_79b9_7f4a_7c15 >> bits]);
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for number in numbers.clone() {
            put(&mut ours, number);
            encode_varint(number, &mut theirs);
        }
        assert_eq!(ours, theirs);
        let input = &mut &ours[..];
        assert!(std::iter::from_fn(|| get(input).ok()).eq(numbers));
    }
}
