//! Runs of differences as variable-length integers.
//!
//! A difference is zigzag-coded LEB128. A zero byte stands for a run of zeros, and is followed by the run's length
//! less one, unless there is room for only one more value.

use prost::encoding::{decode_varint, encode_varint};

use super::CodecError;

pub const SHORT: CodecError = CodecError::Malformed("it ends too soon");

#[inline]
fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned()
}

#[inline]
fn unzigzag(coded: u64) -> u64 {
    coded >> 1 ^ (coded & 1).wrapping_neg()
}

/// About how many bytes a difference takes.
#[inline]
pub fn cost(difference: u64) -> usize {
    (64 - zigzag(difference).leading_zeros() as usize).div_ceil(7)
}

#[inline]
pub fn put(out: &mut Vec<u8>, number: u64) {
    encode_varint(number, out);
}

#[inline]
pub fn get(input: &mut &[u8]) -> Result<u64, CodecError> {
    decode_varint(input).map_err(|_| SHORT)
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
