//! The arithmetic of `rate`: how much a field changed between two records, a column at a time.

use cairn_proto::{Field, Heap, Overflow, Parts, Role, Scalar, Type};

use super::Form;
use super::baselines::Pairs;

/// A field whose last value is remembered.
pub(super) struct Tracked {
    pub column: usize,
    /// A hash of its name and shape, which finds its last value when the schema has changed.
    pub id: FieldId,
    pub array: bool,
    item: Scalar,
    role: Role,
    /// The type of its change, or `None` if it passes through.
    output: Option<Scalar>,
}

/// Which field a remembered value belongs to, and how to read it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) struct FieldId {
    pub name: u64,
    pub array: bool,
    pub number: Number,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) enum Number {
    Signed,
    Unsigned,
    Float,
}

impl Number {
    /// A slot of this type as one of type `to`, if that can hold it. A file's column may turn from whole to float.
    pub fn convert(self, slot: u64, to: Number) -> Option<u64> {
        match (self, to) {
            _ if self == to => Some(slot),
            (Number::Signed, Number::Float) => Some((slot.cast_signed() as f64).to_bits()),
            (Number::Unsigned, Number::Float) => Some((slot as f64).to_bits()),
            (Number::Float, _) => {
                let float = f64::from_bits(slot);
                let whole = (float as i64).cast_unsigned();
                (whole.cast_signed() as f64 == float).then(|| Number::Signed.convert(whole, to))?
            }
            _ => (slot.cast_signed() >= 0).then_some(slot),
        }
    }
}

impl Tracked {
    pub fn new(column: usize, field: &Field, output: Option<Type>) -> Tracked {
        let (item, array) = (field.ty.scalar(), field.ty.on_heap());
        let number = match item {
            Scalar::I64 => Number::Signed,
            Scalar::F64 => Number::Float,
            _ => Number::Unsigned,
        };
        let id = FieldId { name: xxhash_rust::xxh3::xxh3_64(field.name.as_bytes()), array, number };
        Tracked { column, id, array, item, role: field.role, output: output.map(Type::scalar) }
    }

    #[inline]
    fn integer(&self, slot: u64) -> i128 {
        if self.item == Scalar::I64 { slot.cast_signed().into() } else { slot.into() }
    }

    #[inline]
    fn fell(&self, before: Option<u64>, now: Option<u64>) -> bool {
        before.zip(now).is_some_and(|(before, now)| match self.item {
            Scalar::F64 => f64::from_bits(now) < f64::from_bits(before),
            _ => self.integer(now) < self.integer(before),
        })
    }

    /// Takes away the baseline of each row in which this field shows that its source started again.
    pub fn find_restarts(&self, parts: &Parts, at: usize, pairs: &mut Pairs) {
        if !matches!(self.role, Role::Counter { overflow: Overflow::Resets, .. }) {
            return;
        }
        let column = parts.column(self.column);
        for (row, &before) in pairs.before[at * parts.rows..][..parts.rows].iter().enumerate() {
            let fell = match (before, column.get(row)) {
                (Some(before), Some(now)) if self.array => {
                    let (before, now) = (pairs.heap.array(before), parts.heap.array(now));
                    before.slots.len() == now.slots.len()
                        && before.iter().zip(now.iter()).any(|(before, now)| self.fell(before, now))
                }
                (before, now) => self.fell(before, now),
            };
            if fell {
                pairs.elapsed[row] = 0;
            }
        }
    }

    /// Overwrites the column with its changes.
    pub fn replace(&self, parts: &mut Parts, at: usize, pairs: &mut Pairs, form: Form) {
        let Some(output) = self.output else { return };
        let Pairs { before, elapsed, heap, items, .. } = pairs;
        for (row, (&before, &elapsed)) in before[at * parts.rows..].iter().zip(&*elapsed).enumerate() {
            if elapsed == 0 {
                parts.slots[self.column * parts.rows + row] = 0;
                continue;
            }
            let seconds = if form == Form::Rate { elapsed as f64 / 1e9 } else { 1.0 };
            let change = |before, now| self.change(before, now, seconds, output);
            let slot = before.zip(parts.column(self.column).get(row)).and_then(|(before, now)| {
                if self.array {
                    each_item(heap, before, &mut parts.heap, now, items, change)
                } else {
                    change(before, now)
                }
            });
            parts.set(self.column, row, slot);
        }
    }

    #[inline]
    fn change(&self, before: u64, now: u64, seconds: f64, output: Scalar) -> Option<u64> {
        let float = |change: f64| Some(change / seconds).filter(|rate| rate.is_finite()).map(f64::to_bits);
        if self.item == Scalar::F64 {
            return float(self.difference(f64::from_bits(before), f64::from_bits(now), |n| n as f64)?);
        }
        let change = self.difference(self.integer(before), self.integer(now), |n| n)?;
        match output {
            Scalar::U64 => change.try_into().ok(),
            Scalar::I64 => i64::try_from(change).ok().map(i64::cast_unsigned),
            // Turning 128 bits into a float is slow, and seldom needed.
            _ => float(i64::try_from(change).map_or_else(|_| change as f64, |change| change as f64)),
        }
    }

    #[inline]
    fn difference<N>(&self, before: N, now: N, number: impl Fn(i128) -> N) -> Option<N>
    where
        N: Copy + PartialOrd + std::ops::Sub<Output = N>,
    {
        let Role::Counter { bits, overflow } = self.role else { return Some(now - before) };
        match overflow {
            Overflow::Saturates if before == now && now == number((1 << bits) - 1) => None,
            _ if now >= before => Some(now - before),
            Overflow::Wraps if bits < 64 && before < number(1 << bits) => Some(number(1 << bits) - (before - now)),
            _ => None,
        }
    }
}

/// The array of changes, or `None` if the length changed, since then the items may not line up.
fn each_item(
    old: &Heap,
    before: u64,
    heap: &mut Heap,
    now: u64,
    items: &mut Vec<Option<u64>>,
    change: impl Fn(u64, u64) -> Option<u64>,
) -> Option<u64> {
    let (before, now) = (old.array(before), heap.array(now));
    if before.slots.len() != now.slots.len() {
        return None;
    }
    items.clear();
    items.extend(before.iter().zip(now.iter()).map(|(before, now)| change(before?, now?)));
    Some(heap.push_array(items.iter().copied()))
}
