//! An expression compiled for one schema, and the loop that runs it.

use std::fmt;

use cairn_proto::text::printable;
use cairn_proto::{Batch, Column, Heap, Parts, Type, Value, null_words};

use super::kernels::{self, Kernel, Update};
use super::register::{Args, Operand, Place, Register};

/// The most bytes in the heap of a batch that programs write to. It keeps offsets well within their 32 bits.
const MAX_BATCH_HEAP_BYTES: usize = 1 << 30;

/// An [`Expr`](super::Expr) that is bound to one schema. It keeps its buffers from batch to batch.
pub struct Program {
    pub(super) steps: Vec<Step>,
    pub(super) registers: Vec<Register>,
    pub(super) result: Operand,
    pub(super) flaws: Vec<String>,
    /// A quicker way to the same result, when that replaces the column that it is computed from.
    pub(super) update: Option<Update>,
}

/// One operation on whole columns.
pub(super) struct Step {
    pub(super) kernel: Kernel,
    pub(super) operands: Vec<Operand>,
    /// A register that is not among the operands.
    pub(super) out: usize,
}

/// The results of a [`Program`] for one batch.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    /// Their type.
    pub ty: Type,
    /// One slot for each row.
    pub column: Column<'a>,
    /// What the slots of strings and arrays point at.
    pub heap: &'a Heap,
}

impl<'a> Values<'a> {
    /// The result for one row.
    #[inline]
    pub fn value(&self, row: usize) -> Value<'a> {
        self.column.get(row).map_or(Value::Null, |slot| self.heap.value(self.ty, slot))
    }
}

impl Program {
    /// The type of its results. One that is always null, with nothing to suggest a type, is `f64`.
    #[inline]
    pub fn ty(&self) -> Type {
        self.result.ty
    }

    /// The fields that the schema lacks and the types that clash, each as a warning for the graph's author.
    pub fn flaws(&self) -> &[String] {
        &self.flaws
    }

    /// Computes a result for each record. The batch must have the schema that the program was bound to.
    #[inline]
    pub fn eval<'a>(&'a mut self, batch: &'a Batch) -> Values<'a> {
        self.run(batch.parts());
        let arg = self.result.read(batch.parts(), &self.registers);
        Values { ty: arg.ty, column: arg.column, heap: arg.heap }
    }

    fn run(&mut self, parts: &Parts) {
        for Step { kernel, operands, out } in &mut self.steps {
            let mut register = std::mem::take(&mut self.registers[*out]);
            register.reset(parts.rows);
            kernel(&Args { operands, parts, registers: &self.registers }, &mut register);
            self.registers[*out] = register;
        }
    }

    /// Computes a result for each record, and writes them over one column of the same records.
    #[inline]
    pub(crate) fn assign(&mut self, parts: &mut Parts, column: usize) {
        match self.update {
            Some(update) if update.column == column && !parts.column(column).has_nulls() => update.apply(parts),
            _ => self.compute_and_write(parts, column),
        }
    }

    fn compute_and_write(&mut self, parts: &mut Parts, column: usize) {
        self.run(parts);
        let (rows, words, ty) = (parts.rows, null_words(parts.rows), self.ty());
        match self.result.place {
            Place::Column(from) => {
                parts.slots.copy_within(from * rows..(from + 1) * rows, column * rows);
                if !parts.nulls.is_empty() {
                    parts.nulls.copy_within(from * words..(from + 1) * words, column * words);
                }
            }
            Place::Register(at) | Place::Constant(at) if ty.on_heap() => {
                let register = &self.registers[at];
                // A run of one value, as a constant gives, is stored once.
                let mut last = (0, Some(0));
                for row in 0..rows {
                    let slot = register.column().get(row).and_then(|slot| {
                        if slot != last.0 {
                            let fits = parts.heap.bytes() < MAX_BATCH_HEAP_BYTES;
                            last = (slot, fits.then(|| parts.heap.import(ty, &register.heap, slot)));
                        }
                        last.1
                    });
                    parts.set(column, row, slot);
                }
            }
            Place::Register(at) | Place::Constant(at) => {
                let Register { slots, nulls, .. } = &self.registers[at];
                parts.slots[column * rows..][..rows].copy_from_slice(slots);
                if !nulls.is_empty() {
                    parts.nulls.resize(parts.slots.len() / rows * words, 0);
                    parts.nulls[column * words..][..words].copy_from_slice(nulls);
                } else if !parts.nulls.is_empty() {
                    parts.nulls[column * words..][..words].fill(0);
                }
            }
        }
    }

    /// The value of a program that reads no column.
    pub(super) fn constant(mut self) -> Option<Value<'static>> {
        let parts = Parts { rows: 1, ..Parts::default() };
        self.run(&parts);
        let arg = self.result.read(&parts, &self.registers);
        self.flaws.is_empty().then(|| Values { ty: arg.ty, column: arg.column, heap: arg.heap }.value(0).into_owned())
    }

    /// This program if it gives bools, or else one that gives nulls and says why.
    pub(super) fn into_condition(mut self, text: &str, stream: &str) -> Program {
        if self.ty() == Type::Bool {
            return self;
        }
        if self.flaws.is_empty() {
            let flaw = format!("`{text}` gives {} for records of `{stream}`, so it is never true", self.ty());
            self.flaws.push(printable(&flaw).into_owned());
        }
        Program {
            steps: vec![Step { kernel: kernels::nulls(), operands: Vec::new(), out: 0 }],
            registers: vec![Register::default()],
            result: Operand { place: Place::Register(0), ty: Type::Bool },
            flaws: self.flaws,
            update: None,
        }
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("ty", &self.ty()).field("steps", &self.steps.len()).finish_non_exhaustive()
    }
}
