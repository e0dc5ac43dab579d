//! Binds an expression to a schema: settles its types, folds its constants and gives each step a register.

use cairn_proto::text::printable;
use cairn_proto::{Parts, Scalar, Schema, Type, Value, column};
use indexmap::IndexSet;

use super::func::{Arith, Func};
use super::kernels::{self, Kernel, Update};
use super::program::{Program, Step};
use super::register::{Arg, Args, Operand, Place, Register};
use super::types::{Typed, clash, resolve};
use super::{Expr, Op};

/// Where a field's values are.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    /// In the column of this number.
    Column(usize, Type),
    /// Nowhere. The type is the one that the field has in other records, if that is known.
    Missing(Option<Type>),
}

impl Source {
    pub(super) fn of(schema: &Schema, name: &str) -> Source {
        let column = |at| Source::Column(column::field(at), schema.fields()[at].ty);
        schema.position(name).map_or(Source::Missing(None), column)
    }
}

/// A part of the expression that has been compiled.
#[derive(Clone, Copy)]
enum Term {
    At(Operand),
    Null(Option<Type>),
}

impl Term {
    fn typed(self) -> Typed {
        match self {
            Term::At(operand) => Typed::Is(operand.ty),
            Term::Null(ty) => Typed::Null(ty),
        }
    }
}

#[derive(Default)]
struct Compiler {
    steps: Vec<Step>,
    registers: Vec<Register>,
    /// Registers whose results have been used.
    free: Vec<usize>,
    /// What the last step could be done as.
    update: Option<Update>,
}

pub(super) fn compile(expr: &Expr, stream: &str, find: &dyn Fn(&str) -> Source) -> Program {
    let (mut compiler, mut stack, mut flaws) = (Compiler::default(), Vec::new(), IndexSet::new());
    for node in expr.nodes.iter() {
        let term = match &node.op {
            Op::Literal(value) => {
                Typed::of(value).ty().map_or(Term::Null(None), |ty| Term::At(compiler.literal(ty, value)))
            }
            Op::Field(name) => match find(name) {
                Source::Column(column, ty) => Term::At(Operand { place: Place::Column(column), ty }),
                Source::Missing(ty) => compiler.built_in(name).map(Term::At).unwrap_or_else(|| {
                    flaws.insert(format!("some records of `{stream}` have no field `{name}`, so it is null there"));
                    Term::Null(ty)
                }),
            },
            Op::Call { func, name, operands } => {
                let terms = stack.split_off(stack.len() - operands);
                compiler.call(func, &terms).unwrap_or_else(|| {
                    let clash = clash(name, terms.iter().take(3).map(|term| term.typed().to_string()));
                    flaws.insert(format!("{clash}, so `{}` has a null in some records of `{stream}`", brief(expr)));
                    Term::Null(None)
                })
            }
        };
        stack.push(term);
    }
    let term = stack.pop().unwrap_or(Term::Null(None));
    let mut result = compiler.operand(term, term.typed().ty().unwrap_or(Type::F64));
    if let Place::Constant(_) = result.place {
        // Any steps so far fed a part that turned out to be null.
        compiler.steps.clear();
        result = compiler.step(kernels::repeat(), vec![result], result.ty);
    }
    let Compiler { steps, registers, update, .. } = compiler;
    let update = update.filter(|_| steps.len() == 1 && result.place == Place::Register(steps[0].out));
    Program { steps, registers, result, update, flaws: flaws.iter().map(|flaw| printable(flaw).into_owned()).collect() }
}

/// Enough of an expression to know it by.
fn brief(expr: &Expr) -> String {
    match expr.text().char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &expr.text()[..end]),
        None => expr.text().into(),
    }
}

impl Compiler {
    fn constant(&mut self, ty: Type, fill: impl FnOnce(&[Register], &mut Register)) -> Operand {
        let mut register = Register::default();
        register.reset(1);
        fill(&self.registers, &mut register);
        self.registers.push(register);
        Operand { place: Place::Constant(self.registers.len() - 1), ty }
    }

    fn literal(&mut self, ty: Type, value: &Value<'_>) -> Operand {
        self.constant(ty, |_, out| out.fill(|_, heap| heap.push(ty, value)))
    }

    /// The value of an operand that is the same for every record.
    fn known(&self, operand: Operand) -> Option<Arg<'_>> {
        let Place::Constant(at) = operand.place else { return None };
        Some(Arg { ty: operand.ty, column: self.registers[at].column(), heap: &self.registers[at].heap })
    }

    /// A term as an operand. A null takes the type `ty`.
    fn operand(&mut self, term: Term, ty: Type) -> Operand {
        match term {
            Term::At(operand) => operand,
            Term::Null(_) => self.literal(ty, &Value::Null),
        }
    }

    fn built_in(&mut self, name: &str) -> Option<Operand> {
        let fixed = |column, ty| Operand { place: Place::Column(column), ty };
        Some(match name {
            "host" => fixed(column::HOST, Type::Str),
            "time_ns" => fixed(column::TIME, Type::I64),
            "time" => self.step(kernels::time(), vec![fixed(column::TIME, Type::I64)], Type::F64),
            "interval" => self.step(kernels::interval(), vec![fixed(column::INTERVAL, Type::U64)], Type::F64),
            _ => return None,
        })
    }

    fn step(&mut self, kernel: Kernel, operands: Vec<Operand>, ty: Type) -> Operand {
        let out = self.free.pop().unwrap_or_else(|| {
            self.registers.push(Register::default());
            self.registers.len() - 1
        });
        // The expression is a tree, so each result is read once.
        self.free
            .extend(operands.iter().filter_map(|o| if let Place::Register(at) = o.place { Some(at) } else { None }));
        self.steps.push(Step { kernel, operands, out });
        self.update = None;
        Operand { place: Place::Register(out), ty }
    }

    /// `None` if the types clash.
    fn call(&mut self, func: &Func, terms: &[Term]) -> Option<Term> {
        let typed: Vec<Typed> = terms.iter().map(|term| term.typed()).collect();
        let (types, result) = if let Func::List = func {
            let unite = |so_far, &item| Some(resolve(&Func::Coalesce, &[so_far, item])?.1);
            let (item, result) = resolve(func, &[typed[1..].iter().try_fold(typed[0], unite)?])?;
            (item.repeat(terms.len()), result)
        } else {
            resolve(func, &typed)?
        };
        let Typed::Is(ty) = result else { return Some(Term::Null(result.ty())) };
        let mut operands: Vec<Operand> = terms.iter().zip(types).map(|(&term, ty)| self.operand(term, ty)).collect();
        let converted = match func {
            Func::Cast(_) | Func::Whole(_) | Func::Round if operands.len() == 1 && operands[0].ty == ty => {
                if matches!(func, Func::Cast(_)) || ty.scalar() != Scalar::F64 {
                    return Some(terms[0]);
                }
                0..0
            }
            Func::Arith(_) if ty.scalar() == Scalar::F64 => 0..2,
            Func::Math(_) | Func::Round => 0..1,
            // Converting first would turn a large `u64` into null, and so into the next value.
            Func::Coalesce if ty == Type::I64 => 0..0,
            Func::Coalesce | Func::Concat | Func::List => 0..operands.len(),
            Func::If => 1..3,
            Func::Join => 0..1,
            Func::Compare(_) => {
                self.align(&mut operands);
                0..0
            }
            _ => 0..0,
        };
        for operand in &mut operands[converted] {
            *operand = self.cast(*operand, ty.scalar());
        }
        let func = if let (Func::Arith(Arith::Add), Scalar::Str) = (func, ty.scalar()) { &Func::Concat } else { func };
        Some(Term::At(self.apply(func, operands, ty)))
    }

    fn cast(&mut self, operand: Operand, to: Scalar) -> Operand {
        match operand.ty {
            from if from.scalar() == to => operand,
            Type::Array(_) => self.apply(&Func::Cast(to), vec![operand], Type::Array(to)),
            _ => self.apply(&Func::Cast(to), vec![operand], to.into()),
        }
    }

    /// Gives a constant the type of what it is compared with, where that loses nothing, as like types compare faster.
    fn align(&mut self, operands: &mut [Operand]) {
        for (this, other) in [(1, 0), (0, 1)] {
            if operands[this].ty.is_number()
                && let Some(slot) = self.known(operands[this]).and_then(|constant| constant.get(0))
                && kernels::converts_exactly(operands[this].ty.scalar(), operands[other].ty.scalar(), slot)
            {
                operands[this] = self.cast(operands[this], operands[other].ty.scalar());
            }
        }
    }

    /// Applies `func` to operands of the types that its kernel takes: now if they are all constant, else as a step.
    fn apply(&mut self, func: &Func, operands: Vec<Operand>, ty: Type) -> Operand {
        let right = operands.get(1).and_then(|&operand| self.known(operand));
        let mut kernel = kernels::choose(func, &operands, right, ty);
        if operands.iter().all(|operand| matches!(operand.place, Place::Constant(_))) {
            let parts = &Parts::default();
            return self.constant(ty, |registers, out| kernel(&Args { operands: &operands, parts, registers }, out));
        }
        let update = self.as_update(func, &operands, ty);
        let result = self.step(kernel, operands, ty);
        self.update = update;
        result
    }

    fn as_update(&self, func: &Func, operands: &[Operand], ty: Type) -> Option<Update> {
        let (&Func::Arith(op), &[a, b], Type::F64) = (func, operands, ty) else { return None };
        match (a.place, b.place, op) {
            (Place::Column(column), _, _) => Update::new(column, op, self.known(b)?.get(0)?),
            (_, Place::Column(column), Arith::Add | Arith::Multiply) => Update::new(column, op, self.known(a)?.get(0)?),
            _ => None,
        }
    }
}
