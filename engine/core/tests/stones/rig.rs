//! Runs one stone of a graph file as a node would, and shows its records as JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_core::Registry;
use cairn_core::graph::{Body, Diagnostic, Graph};
use cairn_core::stones::{Blueprint, Context, Output, Stone};
use cairn_proto::{Batch, BatchBuilder, Field, Mono, Now, Schema, Stamp, Time, Type, Value};
use serde_json::{Value as Json, json};

pub const SECOND: Duration = Duration::from_secs(1);

pub fn time(seconds: impl Into<f64>) -> Time {
    Time((seconds.into() * 1e9).round() as i64)
}

/// A sample that stands for a second, from a host that started 1,000 s before time 0.
pub fn tick(host: &str, seconds: impl Into<f64>) -> Stamp<'_> {
    let time = time(seconds);
    Stamp { time, host, clock: Some(Mono((time.0 + 1_000_000_000_000) as u64)), interval: Some(SECOND) }
}

pub fn event(host: &str, seconds: impl Into<f64>) -> Stamp<'_> {
    Stamp::event(time(seconds), host)
}

pub fn schema(fields: impl IntoIterator<Item = Field>) -> Schema {
    Schema::new("a", fields).unwrap()
}

/// Records with one field, `x`.
pub fn only_x(ty: Type) -> Schema {
    schema([Field::gauge("x", ty)])
}

fn value(json: &Json) -> Value<'_> {
    match json {
        Json::Bool(truth) => (*truth).into(),
        Json::Number(n) => n.as_i64().map(Value::I64).or(n.as_u64().map(Value::U64)).unwrap_or(n.as_f64().into()),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::Array(items.iter().map(value).collect()),
        _ => Value::Null,
    }
}

/// Each row has a list of its fields' values.
pub fn batch<'a>(schema: &Schema, rows: impl IntoIterator<Item = (Stamp<'a>, Json)>) -> Batch {
    let mut builder = BatchBuilder::new(schema.clone());
    for (stamp, values) in rows {
        let mut row = builder.row(stamp);
        for json in values.as_array().unwrap() {
            row.push(value(json));
        }
    }
    builder.finish()
}

/// A list of the named fields for each record. `time` and `interval` are in seconds.
pub fn show(batches: &[Batch], names: &str) -> Json {
    let seconds =
        |nanos: i64| if nanos % 1_000_000_000 == 0 { json!(nanos / 1_000_000_000) } else { json!(nanos as f64 / 1e9) };
    let row = |record: cairn_proto::Record<'_>| {
        let cell = |name| match name {
            "time" => seconds(record.time().0),
            "interval" => record.stamp().interval.map_or(Json::Null, |span| seconds(span.as_nanos() as i64)),
            "host" => json!(record.host()),
            _ => json!(record.at(record.schema().position(name).unwrap_or_else(|| panic!("no {name} in {record}")))),
        };
        names.split(' ').map(cell).collect::<Json>()
    };
    batches.iter().flat_map(Batch::records).map(row).collect()
}

/// The streams `a`, `b` and `c` may carry any fields.
fn parse(stones: &str) -> Result<Graph, Vec<Diagnostic>> {
    let spies = ["a", "b", "c"].map(|name| format!("spies.{name} = {{ kind = 'file', path = '{name}' }}\n")).concat();
    Graph::parse(&format!("{spies}spies.cpu = {{}}\nspies.load = {{}}\n{stones}"), &Registry::without_sinks())
}

pub fn graph(stones: &str) -> Graph {
    parse(stones).unwrap_or_else(|errors| panic!("{errors:#?}\nin {stones}"))
}

/// Requires the check to refuse a stone with these keys, and to say `words`.
#[track_caller]
pub fn refused(keys: &str, words: &str) {
    let errors = parse(&format!("stones.out = {{ {keys} }}")).err().unwrap_or_else(|| panic!("no error in {keys}"));
    assert!(errors.iter().any(|error| error.to_string().contains(words)), "{keys}: {errors:#?}");
}

pub struct Rig {
    blueprint: Blueprint,
    pub stone: Box<dyn Stone>,
    pub now: Now,
    progress: Time,
    /// The progress that the stone last gave.
    pub promised: Time,
    pub expected: Option<u64>,
    pub replays: bool,
    pub silenced: Vec<&'static str>,
    pub batches: Vec<Batch>,
    pub dropped: BTreeMap<&'static str, u64>,
    pub warnings: Vec<String>,
}

impl Rig {
    /// A stone called `out`, from the keys of an inline table.
    pub fn new(keys: &str) -> Rig {
        Rig::of(&graph(&format!("stones.out = {{ {keys} }}")), "out")
    }

    pub fn of(graph: &Graph, name: &str) -> Rig {
        let Body::Step(blueprint) = &graph.stones.iter().find(|stone| stone.name == name).unwrap().body else {
            panic!("{name} is not a step")
        };
        Rig {
            blueprint: blueprint.clone(),
            stone: blueprint.build(),
            now: Now { wall: Time(0), mono: Mono(1) },
            progress: Time::MIN,
            promised: Time::MIN,
            expected: None,
            replays: false,
            silenced: Vec::new(),
            batches: Vec::new(),
            dropped: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    fn call<T>(&mut self, work: impl FnOnce(&mut dyn Stone, &mut Context<'_>) -> T) -> T {
        let (mut output, silenced) = (Output::default(), |host: &str| self.silenced.contains(&host));
        let mut cx = Context::new(self.now, "here", &mut output);
        (cx.expected, cx.replays, cx.silenced) = (self.expected, self.replays, &silenced);
        let result = work(&mut *self.stone, &mut cx);
        self.batches.extend(output.batches.into_iter().map(|(_, batch)| batch));
        output.dropped.into_iter().for_each(|(count, reason)| *self.dropped.entry(reason).or_default() += count);
        self.warnings.extend(output.warnings);
        result
    }

    pub fn push_on(&mut self, input: usize, batch: Batch) {
        self.call(|stone, cx| stone.push(input, batch, cx));
    }

    pub fn push<'a>(&mut self, schema: &Schema, rows: impl IntoIterator<Item = (Stamp<'a>, Json)>) {
        self.push_on(0, batch(schema, rows));
    }

    pub fn advance(&mut self, progress: Time) {
        self.progress = progress;
        self.promised = self.call(|stone, cx| stone.advance(progress, cx));
    }

    /// Runs both clocks for some seconds, and stops at each deadline.
    pub fn sleep(&mut self, seconds: impl Into<f64>) {
        let end = self.now + Duration::from_secs_f64(seconds.into());
        while let Some(deadline) = self.stone.deadline().filter(|&deadline| deadline <= end.mono) {
            self.now = self.now + deadline.since(self.now.mono);
            self.advance(self.progress);
            assert!(self.stone.deadline().is_none_or(|next| next > self.now.mono), "the deadline did not move on");
        }
        self.now = end;
    }

    pub fn finish(&mut self, progress: Time) {
        self.call(|stone, cx| stone.finish(progress, cx));
    }

    pub fn release(&mut self, open: bool) {
        self.call(|stone, cx| stone.release(open, cx));
    }

    /// Replaces the stone by a new one that is given `state`.
    pub fn restore(&mut self, state: &[u8]) -> Result<(), String> {
        self.stone = self.blueprint.build();
        self.stone.restore(state, self.now)
    }

    /// Saves and restores, as across a reboot: the monotonic clock starts again.
    pub fn restart(&mut self) {
        let state = self.stone.save().unwrap();
        self.now.mono = Mono(100_000_000_000);
        self.restore(&state).unwrap();
        self.advance(self.progress);
    }

    /// [Shows](show) what it has emitted since the last call.
    pub fn take(&mut self, names: &str) -> Json {
        show(&std::mem::take(&mut self.batches), names)
    }
}
