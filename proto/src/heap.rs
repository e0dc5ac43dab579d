//! The side buffers that hold a batch's strings and arrays.

use crate::{Scalar, Type, Value, null_words};

/// Where a batch keeps what does not fit a slot.
///
/// The slot of a string or array is its offset in the high 32 bits and its length in the low 32. An array's items are
/// slots too, and are followed by their null mask. Slot zero is the empty string or array in every heap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heap {
    pub(crate) text: String,
    pub(crate) items: Vec<u64>,
}

/// The items of one array.
#[derive(Clone, Copy, Debug)]
pub struct Array<'a> {
    /// One slot for each item. A null item's is zero.
    pub slots: &'a [u64],
    /// One bit for each item, set where it is null.
    pub nulls: &'a [u64],
}

impl Array<'_> {
    /// Each item's slot, or `None` where it is null.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<u64>> + '_ {
        self.slots.iter().enumerate().map(|(at, &slot)| (self.nulls[at / 64] >> (at % 64) & 1 == 0).then_some(slot))
    }
}

fn pack(offset: usize, length: usize) -> u64 {
    if length == 0 { 0 } else { (offset as u64) << 32 | length as u64 }
}

fn unpack(slot: u64) -> std::ops::Range<usize> {
    let offset = (slot >> 32) as usize;
    offset..offset + (slot as u32) as usize
}

impl Heap {
    /// The string that `slot` points at.
    ///
    /// # Panics
    /// If the slot is not a string of this heap.
    #[inline]
    pub fn str(&self, slot: u64) -> &str {
        &self.text[unpack(slot)]
    }

    /// The array that `slot` points at.
    ///
    /// # Panics
    /// If the slot is not an array of this heap.
    pub fn array(&self, slot: u64) -> Array<'_> {
        let at = unpack(slot);
        Array { nulls: &self.items[at.end..at.end + null_words(at.len())], slots: &self.items[at] }
    }

    /// Adds a string and gives its slot.
    pub fn push_str(&mut self, text: &str) -> u64 {
        let slot = pack(self.text.len(), text.len());
        self.text.push_str(text);
        slot
    }

    /// Adds an array of slots, with `None` for a null item, and gives its slot.
    pub fn push_array(&mut self, items: impl ExactSizeIterator<Item = Option<u64>>) -> u64 {
        let (start, length) = (self.items.len(), items.len());
        self.items.resize(start + length + null_words(length), 0);
        for (at, item) in items.enumerate() {
            match item {
                Some(slot) => self.items[start + at] = slot,
                None => self.items[start + length + at / 64] |= 1 << (at % 64),
            }
        }
        pack(start, length)
    }

    /// The slot for `value` in a column of type `ty`, or `None` if it is null or does not fit the type.
    #[inline]
    pub fn push(&mut self, ty: Type, value: &Value<'_>) -> Option<u64> {
        match (ty, value) {
            (Type::Str, Value::Str(text)) => Some(self.push_str(text)),
            (Type::Array(item), Value::Array(values)) => Some(self.push_values(item, values)),
            _ => value.inline_slot(ty),
        }
    }

    fn push_values(&mut self, item: Scalar, values: &[Value<'_>]) -> u64 {
        let slots: Vec<_> = values.iter().map(|value| self.push(item.into(), value)).collect();
        self.push_array(slots.into_iter())
    }

    /// The value of a slot that is not null.
    #[inline]
    pub fn value(&self, ty: Type, slot: u64) -> Value<'_> {
        match ty {
            Type::Bool => Value::Bool(slot != 0),
            Type::I64 => Value::I64(slot.cast_signed()),
            Type::U64 => Value::U64(slot),
            Type::F64 => Value::F64(f64::from_bits(slot)),
            Type::Str => Value::Str(self.str(slot).into()),
            Type::Array(item) => self.values(item, slot),
        }
    }

    fn values(&self, item: Scalar, slot: u64) -> Value<'_> {
        let value = |slot: Option<u64>| slot.map_or(Value::Null, |slot| self.value(item.into(), slot));
        Value::Array(self.array(slot).iter().map(value).collect())
    }

    /// Copies what a slot of another heap points at, and gives its slot here.
    pub fn import(&mut self, ty: Type, from: &Heap, slot: u64) -> u64 {
        match ty {
            Type::Str => self.push_str(from.str(slot)),
            Type::Array(Scalar::Str) => {
                let array = from.array(slot);
                let slots: Vec<_> = array.iter().map(|item| item.map(|slot| self.push_str(from.str(slot)))).collect();
                self.push_array(slots.into_iter())
            }
            Type::Array(_) => self.push_array(from.array(slot).iter()),
            _ => slot,
        }
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        self.text.len() + 8 * self.items.len()
    }

    /// The heap bytes that a slot from outside stands for, or `None` if it is not a value of type `ty`.
    pub(crate) fn measure(&self, ty: Type, slot: u64) -> Option<usize> {
        match ty {
            Type::Bool => (slot <= 1).then_some(0),
            Type::I64 | Type::U64 => Some(0),
            Type::F64 => f64::from_bits(slot).is_finite().then_some(0),
            Type::Str => self.text.get(unpack(slot)).map(str::len),
            Type::Array(item) => {
                let at = unpack(slot);
                let stored = self.items.get(at.start..at.end + null_words(at.len()))?;
                stored[..at.len()].iter().map(|&slot| Some(8 + self.measure(item.into(), slot)?)).sum()
            }
        }
    }
}
