//! An expression that chooses rows, from batches of any schema.

use cairn_proto::{Batch, Schema, Type};

use super::{Expr, Flaws, PerSchema, Program};

/// Finds the records for which an expression is true. Null is not true.
#[derive(Debug)]
pub struct Condition {
    expr: Expr,
    programs: PerSchema<Program>,
    flaws: Flaws,
    rows: Vec<u32>,
}

impl Condition {
    /// A condition that binds each schema when it first meets it.
    pub fn new(expr: Expr) -> Condition {
        Condition { expr, programs: PerSchema::default(), flaws: Flaws::default(), rows: Vec::new() }
    }

    /// The rows where it is true, in order.
    pub fn select(&mut self, batch: &Batch) -> &[u32] {
        if self.holds_throughout(batch) {
            self.rows.clear();
            self.rows.extend(0..batch.len() as u32);
        }
        &self.rows
    }

    /// The records where it is true. If that is all of them, nothing is copied.
    #[inline]
    pub fn keep(&mut self, batch: Batch) -> Batch {
        if self.holds_throughout(&batch) { batch } else { batch.take(&self.rows) }
    }

    /// The missing fields and type clashes that it has met since the last call. Each is given once.
    #[inline]
    pub fn take_flaws(&mut self) -> Vec<String> {
        self.flaws.take()
    }

    /// Whether it is true of every row. If not, `rows` has those of which it is.
    fn holds_throughout(&mut self, batch: &Batch) -> bool {
        let bind = |schema: &Schema| {
            let program = self.expr.bind(schema).into_condition(self.expr.text(), schema.name());
            self.flaws.extend(program.flaws());
            program
        };
        let values = self.programs.get(batch.schema(), bind).eval(batch);
        debug_assert_eq!(values.ty, Type::Bool);
        // The slot of a null is zero, like that of false.
        let truths = values.column.slots;
        if truths.iter().fold(1, |all, truth| all & truth) == 1 {
            return true;
        }
        self.rows.resize(truths.len(), 0);
        let mut chosen = 0;
        for (row, &truth) in (0..).zip(truths) {
            self.rows[chosen] = row;
            chosen += usize::from(truth != 0);
        }
        self.rows.truncate(chosen);
        false
    }
}
