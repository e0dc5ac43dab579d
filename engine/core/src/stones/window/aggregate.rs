//! The aggregate functions, and the running state of each.
//!
//! Adding and merging commute, ties included, so a result does not depend on the paths that its records took.

use std::cmp::Ordering;

use cairn_proto::{Time, Value};
use serde::{Deserialize, Serialize};

use super::exact::{Exact, Term};
use super::sketch::Sketch;
use crate::stones::state::{Atom, Cell};

/// A second, in the nanoseconds that weights have.
pub(in crate::stones) const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::stones) enum Function {
    Count,
    Sum,
    Min,
    Max,
    Mean,
    Stddev,
    Quantile(f64),
    /// The upper bound of each bucket but the last.
    Histogram(Vec<f64>),
    First,
    Last,
}

/// It crosses the network in partial rows, so a change here needs a new [`VERSION`](super::VERSION).
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::stones) enum Tally {
    Count(u64),
    /// Whether any term was a float, or `None` before the first.
    Sum(Option<bool>, Exact),
    Extreme(Atom<'static>),
    /// The weight and the weighted sum.
    Mean(u128, Exact),
    /// The same, and the weighted sum of squares.
    Spread(u128, Exact, Box<Exact>),
    Sketch(Sketch),
    /// The weight in each bucket.
    Histogram(Vec<u128>),
    Edge(Option<(Time, Cell<'static>)>),
}

/// A bool counts as 0 or 1, so that `mean(x > 5)` is a share of time.
#[inline]
fn number(value: &Value<'_>) -> Option<(Term, f64)> {
    match *value {
        Value::Bool(truth) => Some((Term::integer(truth.into()), truth.into())),
        Value::I64(n) => Some((Term::integer(n.into()), n as f64)),
        Value::U64(n) => Some((Term::integer(n.into()), n as f64)),
        Value::F64(n) => Some((Term::float(n), n)),
        _ => None,
    }
}

/// Numbers by size, and the rest in any fixed order.
fn order(a: &Atom<'_>, b: &Atom<'_>) -> Ordering {
    match (a, b) {
        (&Atom::Float(a), &Atom::Float(b)) => f64::from_bits(a).total_cmp(&f64::from_bits(b)),
        (&Atom::Int(a), &Atom::Float(b)) => {
            let b = f64::from_bits(b);
            (a as f64).total_cmp(&b).then(a.cmp(&(b as i128))).then(Ordering::Less)
        }
        (Atom::Float(_), Atom::Int(_)) => order(b, a).reverse(),
        _ => a.cmp(b),
    }
}

impl Function {
    /// The state of no records.
    pub fn start(&self) -> Tally {
        match self {
            Function::Count => Tally::Count(0),
            Function::Sum => Tally::Sum(None, Exact::default()),
            Function::Min | Function::Max => Tally::Extreme(Atom::Null),
            Function::Mean => Tally::Mean(0, Exact::default()),
            Function::Stddev => Tally::Spread(0, Exact::default(), Box::default()),
            Function::Quantile(_) => Tally::Sketch(Sketch::default()),
            Function::Histogram(bounds) => Tally::Histogram(vec![0; bounds.len() + 1]),
            Function::First | Function::Last => Tally::Edge(None),
        }
    }

    /// Whether state from outside is this function's.
    pub fn owns(&self, tally: &Tally) -> bool {
        match (self, tally) {
            (Function::Histogram(bounds), Tally::Histogram(weights)) => weights.len() == bounds.len() + 1,
            (Function::Stddev, tally) => matches!(tally, Tally::Spread(..)),
            _ => std::mem::discriminant(&self.start()) == std::mem::discriminant(tally),
        }
    }

    /// How a new value compares with the one that it replaces.
    fn wanted(&self) -> Ordering {
        if matches!(self, Function::Min | Function::First) { Ordering::Less } else { Ordering::Greater }
    }

    fn offer_extreme(&self, held: &mut Atom<'static>, atom: &Atom<'_>) {
        if *atom != Atom::Null && (*held == Atom::Null || order(atom, held) == self.wanted()) {
            *held = atom.value().into_owned().into();
        }
    }

    fn offer_edge(&self, held: &mut Option<(Time, Cell<'static>)>, time: Time, cell: &Cell<'_>) {
        let by_value = |held: &Cell<'_>| match (cell, held) {
            (Cell::One(a), Cell::One(b)) => order(a, b),
            _ => cell.cmp(held),
        };
        if held.as_ref().is_none_or(|(then, held)| time.cmp(then).then_with(|| by_value(held)) == self.wanted()) {
            *held = Some((time, cell.value().into_owned().into()));
        }
    }

    /// Takes a value that is not null, with its record's time and weight.
    #[inline]
    pub fn add(&self, tally: &mut Tally, value: Value<'_>, time: Time, weight: u64) {
        match (tally, number(&value)) {
            (Tally::Count(count), _) => *count = count.saturating_add(1),
            (Tally::Extreme(held), _) => self.offer_extreme(held, &value.into()),
            (Tally::Edge(held), _) => self.offer_edge(held, time, &value.into()),
            (_, None) => {}
            (Tally::Sum(float, sum), Some((term, _))) => {
                *float = (*float).max(Some(matches!(value, Value::F64(_))));
                sum.add(term, 1);
            }
            (Tally::Mean(total, sum), Some((term, _))) => {
                *total = total.saturating_add(weight.into());
                sum.add(term, weight);
            }
            (Tally::Spread(total, sum, squares), Some((term, _))) => {
                *total = total.saturating_add(weight.into());
                sum.add(term, weight);
                squares.add_square(term, weight);
            }
            (Tally::Sketch(sketch), Some((_, float))) => sketch.add(float, weight),
            (Tally::Histogram(weights), Some((_, float))) => {
                if let Function::Histogram(bounds) = self {
                    let held = &mut weights[bounds.partition_point(|&bound| bound < float)];
                    *held = held.saturating_add(weight.into());
                }
            }
        }
    }

    pub fn merge(&self, tally: &mut Tally, other: &Tally) {
        match (tally, other) {
            (Tally::Count(count), Tally::Count(more)) => *count = count.saturating_add(*more),
            (Tally::Sum(float, sum), Tally::Sum(other_float, more)) => {
                *float = (*float).max(*other_float);
                sum.merge(more);
            }
            (Tally::Extreme(held), Tally::Extreme(atom)) => self.offer_extreme(held, atom),
            (Tally::Mean(total, sum), Tally::Mean(weight, more)) => {
                *total = total.saturating_add(*weight);
                sum.merge(more);
            }
            (Tally::Spread(total, sum, squares), Tally::Spread(weight, more, more_squares)) => {
                *total = total.saturating_add(*weight);
                sum.merge(more);
                squares.merge(more_squares);
            }
            (Tally::Sketch(sketch), Tally::Sketch(more)) => sketch.merge(more),
            (Tally::Histogram(weights), Tally::Histogram(more)) => {
                weights.iter_mut().zip(more).for_each(|(held, more)| *held = held.saturating_add(*more));
            }
            (Tally::Edge(held), Tally::Edge(Some((time, cell)))) => self.offer_edge(held, *time, cell),
            _ => {}
        }
    }

    pub fn result(&self, tally: &Tally) -> Cell<'static> {
        let float = |n: f64| if n.is_finite() { Atom::Float(n.to_bits()) } else { Atom::Null };
        Cell::One(match (tally, self) {
            (Tally::Count(count), _) => Atom::Int((*count).into()),
            (Tally::Sum(Some(true), sum), _) => float(sum.float()),
            (Tally::Sum(Some(false), sum), _) => {
                sum.integer().filter(|&n| n >= i64::MIN.into()).map_or(Atom::Null, Atom::Int)
            }
            (Tally::Extreme(atom), _) => atom.clone(),
            (&Tally::Mean(total @ 1.., ref sum), _) => float(sum.over(&Exact::whole(total))),
            (&Tally::Spread(total @ 1.., ref sum, ref squares), _) => {
                let mut spread = Exact::default();
                spread.add_product(false, &Exact::whole(total), squares);
                spread.add_product(true, sum, sum);
                float(spread.root_over(total as f64))
            }
            (Tally::Sketch(sketch), &Function::Quantile(q)) => sketch.quantile(q).map_or(Atom::Null, float),
            (Tally::Histogram(weights), _) if weights.iter().any(|&weight| weight > 0) => {
                return Cell::Many(weights.iter().map(|&weight| float(weight as f64 / SECOND as f64)).collect());
            }
            (Tally::Edge(Some((_, cell))), _) => return cell.clone(),
            _ => Atom::Null,
        })
    }
}
