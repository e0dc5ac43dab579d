//! Runs of numbers as few bytes as a general compressor can then make of them.

pub use cairn_proto::codec::put_varint as put;

const POWERS_OF_TEN: [f64; 7] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6];
/// In place of a power of ten: the floats follow as bits.
const BITS: u8 = u8::MAX;

#[inline(always)]
pub fn get(input: &mut &[u8]) -> Option<u64> {
    cairn_proto::codec::get_varint(input).ok()
}

fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63).cast_unsigned()
}

fn unzigzag(coded: u64) -> i64 {
    (coded >> 1 ^ (coded & 1).wrapping_neg()).cast_signed()
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// The first value; the unit of the differences, which is zero for a constant; whether differences of differences
/// follow; and those. It uses `values` up.
pub fn put_integers(out: &mut Vec<u8>, values: &mut [u64]) {
    let Some((&mut first, steps)) = values.split_first_mut() else { return };
    put(out, zigzag(first.cast_signed()));
    if steps.is_empty() {
        return;
    }
    let (mut before, mut unit) = (first, 0);
    for value in steps.iter_mut() {
        *value = value.wrapping_sub(std::mem::replace(&mut before, *value));
        if unit != 1 && *value != 0 {
            unit = gcd(value.cast_signed().unsigned_abs(), unit);
        }
    }
    // A difference of exactly 2^63 has no positive unit.
    let unit = i64::try_from(unit).unwrap_or(1);
    put(out, unit.cast_unsigned());
    if unit == 0 {
        return;
    }
    if unit > 1 {
        steps.iter_mut().for_each(|step| *step = (step.cast_signed() / unit).cast_unsigned());
    }
    let bits = |step: u64| u64::from(64 - zigzag(step.cast_signed()).leading_zeros());
    let (plain, bent) = steps
        .windows(2)
        .fold((0, 0), |(plain, bent), pair| (plain + bits(pair[1]), bent + bits(pair[1].wrapping_sub(pair[0]))));
    // Noise around a steady rate has less entropy than its differences, which an entropy coder makes use of.
    let twice = 2 * bent < plain;
    out.push(twice.into());
    let mut before = 0;
    for &step in &*steps {
        put(out, zigzag(step.wrapping_sub(before).cast_signed()));
        before = if twice { step } else { 0 };
    }
}

/// The same form, with no search for the smallest.
pub fn put_integers_quickly(out: &mut Vec<u8>, values: &[u64]) {
    let Some((&first, others)) = values.split_first() else { return };
    put(out, zigzag(first.cast_signed()));
    if others.iter().any(|&value| value != first) {
        out.extend([1, 0]);
        values.windows(2).for_each(|pair| put(out, zigzag(pair[1].wrapping_sub(pair[0]).cast_signed())));
    } else if !others.is_empty() {
        out.push(0);
    }
}

pub fn fill_integers(input: &mut &[u8], values: &mut [u64]) -> Option<()> {
    if values.is_empty() {
        return Some(());
    }
    let mut value = unzigzag(get(input)?).cast_unsigned();
    let unit = if values.len() > 1 { get(input)? } else { 0 };
    values.fill(value);
    if unit != 0 {
        let (twice, mut step) = (*input.split_off_first()? != 0, 0_u64);
        for slot in &mut values[1..] {
            step = unzigzag(get(input)?).cast_unsigned().wrapping_add(if twice { step } else { 0 });
            value = value.wrapping_add(step.wrapping_mul(unit));
            *slot = value;
        }
    }
    Some(())
}

/// Floats that are short decimals, such as load averages, become integers. Others become their bits' differences from
/// the value before, a byte of each at a time, so that the signs and exponents lie together. Every bit is kept.
pub fn put_floats(out: &mut Vec<u8>, values: &mut [u64]) {
    let scaled = |bits: u64, power: f64| (f64::from_bits(bits) * power).round() as i64;
    let exact = |power: &f64| values.iter().all(|&bits| (scaled(bits, *power) as f64 / power).to_bits() == bits);
    if let Some(digits) = POWERS_OF_TEN.iter().position(exact) {
        out.push(digits as u8);
        values.iter_mut().for_each(|bits| *bits = scaled(*bits, POWERS_OF_TEN[digits]).cast_unsigned());
        return put_integers(out, values);
    }
    out.push(BITS);
    let mut before = 0;
    values.iter_mut().for_each(|bits| *bits ^= std::mem::replace(&mut before, *bits));
    (0..8).for_each(|byte| out.extend(values.iter().map(|bits| (bits >> (8 * byte)) as u8)));
}

pub fn fill_floats(input: &mut &[u8], values: &mut [u64]) -> Option<()> {
    let (digits, count) = (*input.split_off_first()?, values.len());
    if digits != BITS {
        let power = POWERS_OF_TEN.get(usize::from(digits))?;
        fill_integers(input, values)?;
        values.iter_mut().for_each(|n| *n = (n.cast_signed() as f64 / power).to_bits());
        return Some(());
    }
    let (bytes, mut bits) = (input.split_off(..count.checked_mul(8)?)?, 0);
    values.iter_mut().enumerate().try_for_each(|(at, value)| {
        bits ^= (0..8).fold(0, |all, byte| all | u64::from(bytes[byte * count + at]) << (8 * byte));
        *value = bits;
        f64::from_bits(bits).is_finite().then_some(())
    })
}
