//! The columns that a program computes, and how a kernel reads its operands.

use cairn_proto::{Array, Column, Heap, Parts, Type, null_words};

/// The most bytes of strings and arrays that one step makes for one batch. Values past it are null.
pub(super) const MAX_HEAP_BYTES: usize = 64 << 20;

/// One column of results, whose buffers serve batch after batch. A constant is a register of one row.
#[derive(Debug, Default)]
pub(super) struct Register {
    pub(super) slots: Vec<u64>,
    /// Empty while nothing is null.
    pub(super) nulls: Vec<u64>,
    pub(super) heap: Heap,
}

impl Register {
    /// Makes room for `rows` results, none of them null. The slots keep stale values.
    #[inline]
    pub(super) fn reset(&mut self, rows: usize) {
        self.slots.resize(rows, 0);
        self.nulls.clear();
        if self.heap.bytes() > 0 {
            self.heap = Heap::default();
        }
    }

    /// Computes every row, one at a time.
    #[inline]
    pub(super) fn fill(&mut self, mut compute: impl FnMut(usize, &mut Heap) -> Option<u64>) {
        let words = null_words(self.slots.len());
        for (row, slot) in self.slots.iter_mut().enumerate() {
            let result = if self.heap.bytes() < MAX_HEAP_BYTES { compute(row, &mut self.heap) } else { None };
            *slot = result.unwrap_or(0);
            if result.is_none() {
                self.nulls.resize(words, 0);
                self.nulls[row / 64] |= 1 << (row % 64);
            }
        }
    }

    /// Adds a row.
    pub(super) fn push(&mut self, slot: Option<u64>) {
        let row = self.slots.len();
        self.slots.push(slot.unwrap_or(0));
        if slot.is_none() {
            self.nulls.resize(null_words(row + 1), 0);
            self.nulls[row / 64] |= 1 << (row % 64);
        }
    }

    #[inline]
    pub(super) fn column(&self) -> Column<'_> {
        Column { slots: &self.slots, nulls: &self.nulls }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Column(usize),
    Register(usize),
    /// A register that is filled once, when the program is compiled.
    Constant(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    pub(super) place: Place,
    pub(super) ty: Type,
}

impl Operand {
    #[inline]
    pub(super) fn read<'a>(self, parts: &'a Parts, registers: &'a [Register]) -> Arg<'a> {
        match self.place {
            Place::Column(column) => Arg { ty: self.ty, column: parts.column(column), heap: &parts.heap },
            Place::Register(at) | Place::Constant(at) => {
                Arg { ty: self.ty, column: registers[at].column(), heap: &registers[at].heap }
            }
        }
    }
}

/// The operands of one step.
pub(super) struct Args<'a> {
    pub(super) operands: &'a [Operand],
    pub(super) parts: &'a Parts,
    pub(super) registers: &'a [Register],
}

impl<'a> Args<'a> {
    #[inline]
    pub(super) fn at(&self, position: usize) -> Arg<'a> {
        self.operands[position].read(self.parts, self.registers)
    }

    /// The first `N`.
    #[inline]
    pub(super) fn first<const N: usize>(&self) -> [Arg<'a>; N] {
        std::array::from_fn(|position| self.at(position))
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = Arg<'a>> {
        (0..self.operands.len()).map(|position| self.at(position))
    }
}

/// The values of one operand: a slot for each row, or one slot that stands for every row.
#[derive(Clone, Copy)]
pub(super) struct Arg<'a> {
    pub(super) ty: Type,
    pub(super) column: Column<'a>,
    pub(super) heap: &'a Heap,
}

impl<'a> Arg<'a> {
    #[inline]
    pub(super) fn get(&self, row: usize) -> Option<u64> {
        self.column.get(if self.column.slots.len() == 1 { 0 } else { row })
    }

    #[inline]
    pub(super) fn str(&self, row: usize) -> Option<&'a str> {
        Some(self.heap.str(self.get(row)?))
    }

    #[inline]
    pub(super) fn array(&self, row: usize) -> Option<Array<'a>> {
        Some(self.heap.array(self.get(row)?))
    }

    /// A row's value, copied to `heap` if it needs one.
    #[inline]
    pub(super) fn import(&self, row: usize, heap: &mut Heap) -> Option<u64> {
        let slot = self.get(row)?;
        Some(if self.ty.on_heap() { heap.import(self.ty, self.heap, slot) } else { slot })
    }
}
