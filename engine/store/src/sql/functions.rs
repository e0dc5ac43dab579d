//! What a query has besides SQLite's own functions: times, host lists, and a little mathematics.

use std::cmp::Ordering;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use cairn_core::graph::HostSet;
use cairn_proto::Time;
use cairn_proto::units::Span;
use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::ValueRef;

use super::Run;
use crate::times;

/// The collation of `time`, under which any spelling of a time compares as that time.
pub const INSTANT: &str = "instant";
/// The most values that one quantile holds.
const MAX_VALUES: usize = 1 << 24;
const PURE: FunctionFlags = FunctionFlags::SQLITE_UTF8.union(FunctionFlags::SQLITE_DETERMINISTIC);

fn wrong(why: impl ToString) -> rusqlite::Error {
    rusqlite::Error::UserFunctionError(why.to_string().into())
}

pub fn time_of(value: ValueRef<'_>) -> Result<Time, String> {
    match value {
        ValueRef::Integer(seconds) => times::parse(&seconds.to_string()),
        ValueRef::Real(seconds) => times::parse(&seconds.to_string()),
        other => times::parse(&String::from_utf8_lossy(other.as_bytes().unwrap_or_default())),
    }
}

fn time_at(context: &Context<'_>, at: usize) -> rusqlite::Result<Option<Time>> {
    Some(context.get_raw(at)).filter(|value| *value != ValueRef::Null).map(time_of).transpose().map_err(wrong)
}

fn number_at(context: &Context<'_>, at: usize) -> rusqlite::Result<Option<f64>> {
    context.get(at).map_err(|_| wrong("a function of numbers was given text"))
}

fn span_at(context: &Context<'_>, at: c_int) -> rusqlite::Result<Duration> {
    let parse = |value: ValueRef<'_>| {
        value.as_str().map_err(|_| "write a duration as text, like '5m'".to_owned())?.parse::<Span>()
    };
    Ok(context.get_or_create_aux(at, parse)?.0)
}

pub(super) fn register(db: &Connection, run: &Arc<Run>) -> rusqlite::Result<()> {
    let (faulted, now) = (run.clone(), crate::wall_clock());
    db.create_collation(INSTANT, move |a, b| {
        if times::is_canonical(a.as_bytes()) && times::is_canonical(b.as_bytes()) {
            return a.cmp(b);
        }
        times::parse(a).and_then(|a| Ok(a.cmp(&times::parse(b)?))).unwrap_or_else(|why| {
            faulted.fault.get_or_init(|| why);
            Ordering::Equal
        })
    })?;
    db.create_scalar_function("now", 0, PURE, move |_| Ok(times::text(now)))?;
    db.create_scalar_function("ago", 1, PURE, move |context| Ok(times::text(now - span_at(context, 0)?)))?;
    db.create_scalar_function("instant", 1, PURE, |context| Ok(time_at(context, 0)?.map(times::text)))?;
    db.create_scalar_function("seconds", 1, PURE, |context| Ok(time_at(context, 0)?.map(|time| time.0 as f64 / 1e9)))?;
    db.create_scalar_function("bucket", 2, PURE, |context| match span_at(context, 1)? {
        Duration::ZERO => Err(wrong("a bucket cannot last no time")),
        size => Ok(time_at(context, 0)?.map(|time| times::text(time.floor(size)))),
    })?;
    // `host MATCH 'cn[1-4]'` calls this with the list first.
    db.create_scalar_function("match", 2, PURE, |context| {
        let hosts = context.get_or_create_aux(0, |list| {
            HostSet::parse_listed(list.as_str().unwrap_or_default()).map_err(|problem| problem.to_string())
        })?;
        Ok(context.get_raw(1).as_str().ok().map(|host| crate::scan::lists(&hosts, host)))
    })?;
    type Unary = fn(f64) -> f64;
    let unary: [(&str, Unary); 6] = [
        ("sqrt", f64::sqrt),
        ("ln", f64::ln),
        ("log10", f64::log10),
        ("exp", f64::exp),
        ("floor", f64::floor),
        ("ceil", f64::ceil),
    ];
    let finite = |number: Option<f64>| number.filter(|number| number.is_finite());
    for (name, function) in unary {
        db.create_scalar_function(name, 1, PURE, move |context| Ok(finite(number_at(context, 0)?.map(function))))?;
    }
    db.create_scalar_function("pow", 2, PURE, move |context| {
        Ok(finite(number_at(context, 0)?.zip(number_at(context, 1)?).map(|(base, power)| base.powf(power))))
    })?;
    db.create_aggregate_function("quantile", 2, PURE, Quantile)?;
    db.create_aggregate_function("stddev", 1, PURE, Deviation)
}

/// The least value that the given share of all values does not exceed.
struct Quantile;

impl Aggregate<(Vec<f64>, f64), Option<f64>> for Quantile {
    fn init(&self, context: &mut Context<'_>) -> rusqlite::Result<(Vec<f64>, f64)> {
        let share = context.get::<f64>(1).ok().filter(|share| (0.0..=1.0).contains(share));
        Ok((Vec::new(), share.ok_or_else(|| wrong("a quantile lies between 0 and 1, like 0.99"))?))
    }

    fn step(&self, context: &mut Context<'_>, (values, _): &mut (Vec<f64>, f64)) -> rusqlite::Result<()> {
        values.extend(number_at(context, 0)?);
        if values.len() > MAX_VALUES {
            Err(wrong(format!("a quantile takes at most {MAX_VALUES} values")))
        } else {
            Ok(())
        }
    }

    fn finalize(&self, _: &mut Context<'_>, state: Option<(Vec<f64>, f64)>) -> rusqlite::Result<Option<f64>> {
        Ok(state.filter(|(values, _)| !values.is_empty()).map(|(mut values, share)| {
            // 0.07 times 100 is a little over 7.
            let rank = ((share * values.len() as f64 * (1.0 - 1e-12)).ceil() as usize).max(1);
            *values.select_nth_unstable_by(rank - 1, f64::total_cmp).1
        }))
    }
}

/// The standard deviation of a whole population, by Welford's method: its count, mean and sum of squares.
struct Deviation;

impl Aggregate<[f64; 3], Option<f64>> for Deviation {
    fn init(&self, _: &mut Context<'_>) -> rusqlite::Result<[f64; 3]> {
        Ok([0.0; 3])
    }

    fn step(&self, context: &mut Context<'_>, [count, mean, squares]: &mut [f64; 3]) -> rusqlite::Result<()> {
        if let Some(value) = number_at(context, 0)? {
            let before = value - *mean;
            *count += 1.0;
            *mean += before / *count;
            *squares += before * (value - *mean);
        }
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, state: Option<[f64; 3]>) -> rusqlite::Result<Option<f64>> {
        Ok(state.filter(|[count, ..]| *count > 0.0).map(|[count, _, squares]| (squares / count).sqrt()))
    }
}
