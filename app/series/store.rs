//! Charts from the store. Records pass through a batch at a time.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use cairn_proto::kind::Problem;
use cairn_proto::text::{printable, quoted};
use cairn_proto::{Batch, Record, Role, Time, Value};
use cairn_runtime::client::history::{Column, History, Reply, Selection, Table};

use super::rates::Rates;
use super::steps::{SLACK, Sample, Steps};
use super::{Chart, Grid, Keys, Request, Series, Source, keys_of, per_second, share, unlike};

/// The table of this name, in SQL or in the graph.
pub fn find_table(history: &History, name: &str) -> Result<Table> {
    let tables = history.tables()?;
    let found = tables.iter().find(|table| table.name.eq_ignore_ascii_case(name)).cloned();
    let streams: Vec<_> = tables.iter().filter(|table| table.stream == name).collect();
    found.or_else(|| (streams.len() == 1).then(|| streams[0].clone())).ok_or_else(|| {
        let known = if streams.is_empty() { tables.iter().collect() } else { streams };
        anyhow!(
            "{}",
            printable(&Problem::unknown("table", name, known.iter().map(|table| table.name.as_str())).to_string())
        )
    })
}

/// How far outside the range it looks for a counter's baseline, and for the samples that reach into the range:
/// half of its length, within these bounds.
const MARGIN: Duration = Duration::from_secs(120);
const WIDEST_MARGIN: Duration = Duration::from_secs(3600);
/// A table's extent only improves a default and a message, so it is not worth a long wait.
const EXTENT_TIME: Duration = Duration::from_secs(5);

fn margin(grid: &Grid) -> Duration {
    (grid.to().since(grid.from) / 2).clamp(MARGIN, WIDEST_MARGIN)
}

impl Source for History {
    fn chart(&self, request: &Request) -> Result<Chart> {
        let table = find_table(self, &request.table)?;
        let columns = request.fields.iter().map(|name| plotted(&table, name)).collect::<Result<Vec<_>>>()?;
        let whole = request.of.as_ref().map(|name| plotted(&table, name)).transpose()?;
        let is_counter = |column: &Column| column.role == "counter";
        if let Some((part, whole)) =
            whole.and_then(|whole| Some((columns.iter().find(|it| is_counter(it) != is_counter(whole))?, whole)))
        {
            bail!("{}", unlike(&part.field, &whole.field));
        }
        let request = &Request { of: whole.map(|column| column.field.clone()), ..request.clone() };
        let keys: Vec<&str> = table.columns.iter().filter(|it| it.role == "key").map(|it| it.field.as_str()).collect();
        // As `remote_write` does, it leaves the name `index` to a key that has it.
        let index = if keys.contains(&"index") { "array_index" } else { "index" };
        let arrays = columns.iter().any(|column| column.r#type.contains("[]"));
        let known = || keys.iter().copied().chain(arrays.then_some(index));
        if let Some(unknown) = request.keys.keys().find(|name| known().all(|key| key != *name)) {
            ensure!(known().next().is_some(), "`{}` has no keys to choose by", printable(&table.name));
            bail!("{}", printable(&Problem::unknown("key", unknown, known()).to_string()));
        }
        let selection = Selection {
            hosts: request.hosts.clone(),
            from: request.grid.from - margin(&request.grid),
            to: request.grid.to() + margin(&request.grid),
            fields: Some(columns.iter().chain(&whole).map(|column| column.field.clone()).collect()),
            ..Selection::new(&table.name)
        };
        let mut sums =
            Sums { request, columns: &columns, index, rates: Rates::new()?, things: HashMap::new(), count: 0 };
        let mut outcome = Ok(());
        let mut warnings = self.scan(&selection, |batch| {
            outcome = sums.take(&batch);
            outcome.is_ok()
        })?;
        outcome?;
        if sums.rates.dropped > 0 {
            warnings.push(format!("{} records are out of order, and have no rate", sums.rates.dropped));
        }
        let mut series = Vec::new();
        for ((host, keys), thing) in sums.things {
            for ((field, item), steps) in thing.series {
                let (Column { unit, role, .. }, mut keys) = (columns[field], keys.clone());
                keys.extend(item.map(|item| (index.to_owned(), item.to_string())));
                keys.sort();
                let unit = if role == "counter" && !request.raw { per_second(unit) } else { unit.clone() };
                let unit = if whole.is_some() { "%".into() } else { unit };
                let field = request.fields[field].clone();
                series.push(Series { field, host: host.clone(), keys, unit, points: steps.finish() });
            }
        }
        Ok(Chart::new(request, series, warnings))
    }

    fn extent(&self, table: &str) -> Option<(Time, Time)> {
        let name = quoted('\'', &find_table(self, table).ok()?.name);
        let (sql, mut extent) = (format!("SELECT first, last FROM cairn_tables WHERE name = {name}"), None);
        let each = |reply| {
            if let Reply::Row(row) = reply {
                let time = |at: usize| row.get(at)?.as_str()?.parse::<Time>().ok();
                extent = time(0).zip(time(1));
            }
            true
        };
        self.query(&sql, EXTENT_TIME, each).ok()?;
        extent
    }
}

/// The column that `name` means, if it can be drawn.
fn plotted<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let has_numbers = |column: &Column| column.r#type.split(" or ").any(|ty| !ty.starts_with("string"));
    let find = |is: &dyn Fn(&Column) -> bool| table.columns.iter().find(|column| is(column));
    let found = find(&|column| column.field == name).or_else(|| find(&|column| column.name.eq_ignore_ascii_case(name)));
    let why = match found {
        Some(column) if column.role == "key" => format!("`{name}` is a key, which names a series and has no values"),
        Some(column) if has_numbers(column) => return Ok(column),
        Some(_) => format!("`{name}` is text, and only numbers can be drawn"),
        None => {
            let known = table.columns.iter().filter(|column| column.role != "key" && has_numbers(column));
            Problem::unknown("field", name, known.map(|column| column.field.as_str())).to_string()
        }
    };
    Err(anyhow!("in `{}`: {}", printable(&table.name), printable(&why)))
}

/// One host and key.
#[derive(Default)]
struct Thing {
    /// By field and place in an array.
    series: HashMap<(usize, Option<usize>), Steps>,
    /// The sampling interval of its last record with a rate.
    interval: Option<Duration>,
}

struct Sums<'a> {
    request: &'a Request,
    columns: &'a [&'a Column],
    index: &'a str,
    rates: Rates,
    things: HashMap<(String, Keys), Thing>,
    count: usize,
}

impl Sums<'_> {
    fn take(&mut self, batch: &Batch) -> Result<()> {
        let schema = batch.schema();
        let present = self.columns.iter().enumerate().filter_map(|(at, it)| Some((at, schema.position(&it.field)?)));
        let is_rate = |at: usize| !self.request.raw && matches!(schema.fields()[at].role, Role::Counter { .. });
        let (counters, levels): (Vec<_>, Vec<_>) = present.partition(|&(_, position)| is_rate(position));
        for record in batch.records().filter(|_| !levels.is_empty()) {
            self.add(record, &levels, None)?;
        }
        let rates = if counters.is_empty() { None } else { self.rates.of(batch) };
        let mut sampled = batch.records().peekable();
        for record in rates.iter().flat_map(Batch::records) {
            while sampled.next_if(|it| (it.time(), it.host()) != (record.time(), record.host())).is_some() {}
            self.add(record, &counters, sampled.peek().copied())?;
        }
        Ok(())
    }

    /// `fields` has each one's place in the request and in the schema. A rate comes with the record that it is of.
    fn add(&mut self, record: Record<'_>, fields: &[(usize, usize)], sampled: Option<Record<'_>>) -> Result<()> {
        let (Request { grid, keys: wanted, of, .. }, keys) = (self.request, keys_of(record));
        let value_of = |name: &str| keys.iter().find(|key| key.0 == name).map_or("", |key| &key.1);
        if wanted.iter().any(|(name, values)| name != self.index && values.iter().all(|it| it != value_of(name))) {
            return Ok(());
        }
        let (id, interval) = ((record.host().to_owned(), keys), record.stamp().interval);
        let pace = sampled.map_or(interval, |sampled| sampled.stamp().interval);
        // What comes and goes outside the range must not use up the limit.
        let reach = pace.map_or(margin(grid), |pace| pace.saturating_mul(2));
        let near = (grid.from - reach..grid.to() + reach).contains(&record.time());
        if !near || fields.iter().all(|&(_, position)| record.at(position).is_null()) {
            return Ok(());
        }
        grid.admit(self.things.len().saturating_sub(1))?;
        let thing = self.things.entry(id).or_default();
        if sampled.is_some() {
            // A rate across missing samples is the mean of a gap. The pace may have changed in between.
            let slower = pace.max(std::mem::replace(&mut thing.interval, pace));
            if slower.zip(interval).is_some_and(|(pace, since)| since.as_secs_f64() > SLACK * pace.as_secs_f64()) {
                return Ok(());
            }
        }
        for &(field, position) in fields {
            let (values, is_array) = match record.at(position) {
                Value::Array(items) => (items, true),
                value => (vec![value], false),
            };
            for (item, value) in values.iter().enumerate().map(|(at, value)| (is_array.then_some(at), value)) {
                let number = value.as_f64().or(value.as_bool().map(f64::from));
                let Some(number) = number.and_then(|number| share(number, record, of.as_deref())) else { continue };
                if wanted.get(self.index).zip(item).is_some_and(|(values, at)| !values.contains(&at.to_string())) {
                    continue;
                }
                if !thing.series.contains_key(&(field, item)) {
                    self.count += 1;
                    grid.admit(self.count)?;
                }
                let steps = thing.series.entry((field, item)).or_insert_with(|| Steps::new(grid, sampled.is_some()));
                steps.add(grid, Sample::one(record.time(), number, interval), pace.is_some());
            }
        }
        Ok(())
    }
}
