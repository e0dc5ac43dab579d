//! The `reduce` stone, which makes one record of a job from those of its nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
use cairn_proto::units::Span;
use cairn_proto::{Batch, BatchBuilder, Field, Mono, Now, Scalar, Schema, Stamp, Time, Type};
use cairn_spies::jobs::Account;
use cairn_spies::jobs::fields::{self, Rule, Stream};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::state::{self, Atom, Cell, Warned};
use super::window::{Function, SECOND, Tally, function, takes};
use super::{Context, Memory, Outline, Setup, Stone, StoneKind};
use crate::expr::{Expr, PerSchema, Program};
use crate::jobs::{Fit, Totals};

const VERSION: u8 = 1;
const WAIT: Duration = Duration::from_secs(60);
const REVISE: Duration = Duration::from_secs(7 * 86_400);
/// The most jobs that it holds. Each commit of a sink saves them all.
const MAX_RUNS: usize = 4096;
const LAST: [(&str, Type); 3] = [("nodes", Type::U64), ("complete", Type::Bool), ("revision", Type::U64)];

#[derive(Deserialize)]
pub(super) struct Config {
    #[serde(default)]
    set: IndexMap<String, String>,
    wait: Option<Span>,
    revise: Option<Span>,
}

/// One entry of `set`. `each` has no function, and `count()` no argument.
struct Extra {
    name: String,
    function: Option<Function>,
    argument: Option<Expr>,
    ty: Option<Type>,
}

#[derive(Serialize, Deserialize)]
enum Gathered {
    Tally(Tally),
    Each(Vec<Atom<'static>>),
}

#[derive(Serialize, Deserialize)]
struct Run {
    /// That of its first record. With the job's id, it tells a store which row a revision replaces.
    time: Time,
    totals: Totals,
    extras: Vec<Gathered>,
    revision: u64,
    /// When it last took a record.
    heard: Time,
    has_news: bool,
    /// When it is emitted, if it has news, or else forgotten.
    #[serde(skip)]
    due: Mono,
}

pub(super) struct Reduce {
    name: String,
    extras: Vec<Extra>,
    wait: Duration,
    revise: Duration,
    programs: PerSchema<Vec<Option<Program>>>,
    /// By job and step.
    runs: BTreeMap<(String, Option<String>), Vec<Run>>,
    /// No run is due before this.
    next: Option<Mono>,
    warned: Warned,
}

fn fields_of(stream: Stream) -> impl Iterator<Item = Field> {
    let own = stream.columns().filter(|(_, rule)| *rule != Rule::Node).map(|(spec, _)| spec.field());
    own.chain(LAST.map(|(name, ty)| Field::gauge(name, ty)))
}

fn stream_of(schema: &Schema) -> Option<Stream> {
    Stream::with(|name| schema.position(name).is_some()).filter(|it| matches!(it, Stream::Ended | Stream::Steps))
}

impl Extra {
    fn new(name: &str, text: &str, setup: &Setup) -> Result<Extra, Problems> {
        if fields::all().map(|(spec, _)| spec.name).chain(LAST.map(|it| it.0)).any(|taken| taken == name) {
            return Err(Problem::new(format!("a job's row already has a field `{name}`"))
                .help("choose another name")
                .into());
        }
        Schema::new("", [Field::gauge(name, Type::F64)]).map_err(Problem::from)?;
        let (called, arguments) = Expr::parse_call(text)?;
        let function = match (called.as_str(), arguments.len()) {
            ("each", 1) => None,
            ("each", _) => return Err(Problem::new("`each` takes one value").into()),
            _ => Some(function(&called, &arguments)?),
        };
        let argument = arguments.into_iter().next();
        let given = argument.as_ref().map(|argument| argument.check(setup.shapes())).transpose()?.flatten();
        if let Some(ty) = given.filter(|&ty| !takes(function.as_ref().unwrap_or(&Function::Max), ty)) {
            return Err(Problem::new(format!("`{called}` cannot take a value of type {ty}")).into());
        }
        let ty = match function {
            None => given.map(|ty| Type::Array(ty.scalar())),
            Some(Function::Count) => Some(Type::U64),
            Some(Function::Sum) if given == Some(Type::Bool) => Some(Type::U64),
            Some(Function::Mean | Function::Stddev | Function::Quantile(_)) => Some(Type::F64),
            Some(Function::Histogram(_)) => Some(Type::Array(Scalar::F64)),
            Some(_) => given,
        };
        Ok(Extra { name: name.into(), function, argument, ty })
    }

    fn all(config: &Config, setup: &Setup) -> Result<Vec<Extra>, Problems> {
        let (mut extras, mut problems) = (Vec::new(), Problems::new());
        for (name, text) in &config.set {
            match Extra::new(name, text, setup) {
                Ok(extra) => extras.push(extra),
                Err(found) => problems.extend(found.into_iter().map(|problem| problem.under(name).under("set"))),
            }
        }
        if problems.is_empty() { Ok(extras) } else { Err(problems) }
    }

    fn start(&self) -> Gathered {
        self.function.as_ref().map_or(Gathered::Each(Vec::new()), |function| Gathered::Tally(function.start()))
    }

    fn result(&self, gathered: &Gathered) -> Cell<'static> {
        match (gathered, &self.function) {
            (Gathered::Tally(tally), Some(function)) => function.result(tally),
            (Gathered::Each(atoms), _) => Cell::Many(atoms.clone()),
            _ => Cell::NULL,
        }
    }
}

impl StoneKind for Reduce {
    type Config = Config;
    const ABOUT: About = About {
        name: "reduce",
        text: "Makes one row of each job or step from the records of its nodes, as soon as all have come.\n\n\
               It reads the final records of a `jobs` spy, or its `NAME.steps`, and belongs where every node's records \
               meet. A row has the same fields but those of one node alone. Times, bytes, energy and counts are added \
               up; memory, `elapsed_seconds` and `exit_code` are the greatest. Then come:\n\n\
               | Field | Meaning |\n|---|---|\n\
               | `nodes` | How many nodes have given their record. |\n\
               | `complete` | Whether that is all. Null if nothing says how many there are. |\n\
               | `revision` | 0 at first. After late records, 1, 2 and so on mark a row that replaces the one before. |\n\n\
               It holds up to 4,096 jobs, and beyond that forgets the oldest, complete ones first. A record that comes after its job has been \
               forgotten makes a row of its own.",
        keys: &[
            Key::optional(
                "set",
                "none",
                "More fields, with the aggregates of [`window`](#window-stone). Each node weighs the same, so \
                 `histogram` counts nodes. `each(x)` gives an array with every node's value, in the order of `each(host)`.",
            ),
            Key::optional("wait", "`\"1m\"`", "How long to wait for a further node, before a row that is incomplete."),
            Key::optional("revise", "`\"7d\"`", "How long such a job is kept, to be completed."),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let (extras, mut shapes) = (Extra::all(config, setup)?, Vec::new());
        for Shape { schema, open, .. } in setup.shapes() {
            // A file's fields are not known before it is read.
            let stream = stream_of(schema).or((*open && schema.position("job").is_none()).then_some(Stream::Ended));
            let wrong = || Problem::new(format!("`{}` has not the final records of jobs or steps", schema.name()));
            let stream = stream.ok_or_else(|| wrong().help("read a `jobs` spy, or its `.steps`").under("from"))?;
            let typed = extras.iter().filter_map(|extra| Some(Field::gauge(&extra.name, extra.ty?)));
            let mut shape =
                Shape::closed(Schema::new(&setup.name, fields_of(stream).chain(typed)).map_err(Problem::from)?);
            shape.open = extras.iter().any(|extra| extra.ty.is_none());
            shapes.extend((!shapes.contains(&shape)).then_some(shape));
        }
        Ok(Outline::new(shapes, Memory::Other))
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        Box::new(Reduce {
            name: setup.name.clone(),
            extras: Extra::all(config, setup).expect("a stone is built only after its check"),
            wait: config.wait.map_or(WAIT, |wait| wait.0) + setup.delay,
            revise: config.revise.map_or(REVISE, |revise| revise.0),
            programs: PerSchema::default(),
            runs: BTreeMap::new(),
            next: None,
            warned: Warned::default(),
        })
    }
}

impl Run {
    fn emit(&mut self, name: &str, extras: &[Extra], cx: &mut Context<'_>) {
        let mut account = self.totals.account();
        account.set("revision", self.revision);
        (self.revision, self.has_news) = (self.revision + 1, false);
        let cells: Vec<_> = extras.iter().zip(&self.extras).map(|(extra, gathered)| extra.result(gathered)).collect();
        let own: Vec<_> =
            fields_of(if account.get("step").is_some() { Stream::Steps } else { Stream::Ended }).collect();
        let more = extras
            .iter()
            .zip(&cells)
            .map(|(extra, cell)| Field::gauge(&extra.name, cell.type_or(extra.ty.or(Some(Type::F64)))));
        let Ok(schema) = Schema::new(name, own.iter().cloned().chain(more)) else {
            return cx.dropped(1, "a job's row does not fit a schema");
        };
        let mut rows = BatchBuilder::new(schema);
        let mut row = rows.row(Stamp::event(self.time, cx.host));
        own.iter()
            .map(|field| account.value(&field.name))
            .chain(cells.iter().map(Cell::value))
            .for_each(|it| _ = row.push(it));
        cx.emit(rows.finish());
    }

    /// How long after its last record it is next looked at.
    fn patience(&self, wait: Duration, revise: Duration) -> Duration {
        match (self.has_news, self.totals.is_complete()) {
            (true, Some(true)) => Duration::ZERO,
            (false, Some(false)) => revise,
            _ => wait,
        }
    }
}

impl Reduce {
    /// Emits the rows and forgets the runs that are due. With `all`, every run is.
    fn settle(&mut self, all: bool, cx: &mut Context<'_>) {
        let Reduce { name, extras, wait, revise, runs, .. } = self;
        let mut dues = Vec::new();
        // Those that wait for nothing go first.
        let age = |run: &Run| (run.has_news || run.totals.is_complete() == Some(false), run.heard);
        let mut ages: Vec<_> = runs.values().flatten().map(age).collect();
        let oldest =
            ages.len().checked_sub(MAX_RUNS + 1).map(|excess| *ages.select_nth_unstable(excess + MAX_RUNS / 8).1);
        runs.retain(|_, runs| {
            runs.retain_mut(|run| {
                let goes = all || Some(age(run)) <= oldest;
                if run.has_news && (goes || run.due <= cx.now.mono) {
                    run.emit(name, extras, cx);
                    run.due = cx.now.mono + run.patience(*wait, *revise);
                }
                let stays = !goes && cx.now.mono < run.due;
                dues.extend(stays.then_some(run.due));
                stays
            });
            !runs.is_empty()
        });
        self.next = dues.into_iter().min();
    }
}

impl Stone for Reduce {
    fn push(&mut self, _: usize, batch: Batch, cx: &mut Context<'_>) {
        if stream_of(batch.schema()).is_none() {
            return cx.dropped(batch.len() as u64, "they are not the final records of jobs");
        }
        let bind =
            |schema: &Schema| self.extras.iter().map(|extra| Some(extra.argument.as_ref()?.bind(schema))).collect();
        let programs = self.programs.get(batch.schema(), bind);
        self.warned.each(programs.iter().flatten().flat_map(|program| program.flaws()).cloned(), cx);
        let arguments: Vec<_> = programs.iter_mut().map(|program| Some(program.as_mut()?.eval(&batch))).collect();
        let mut is_full = false;
        for (row, record) in batch.records().enumerate() {
            let (account, host, time) = (Account::of(record), record.host(), record.time());
            let Some(id) = account.text("job") else {
                cx.dropped(1, "they name no job");
                continue;
            };
            let count = self.runs.len();
            let runs = self.runs.entry((id.into(), account.text("step").map(String::from))).or_default();
            let mut fits = runs.iter().map(|run| run.totals.fit(host, &account)).enumerate();
            let run = match fits.rfind(|(_, fit)| *fit != Fit::Foreign) {
                Some((_, Fit::Repeats)) => continue,
                Some((at, _)) => &mut runs[at],
                None => {
                    is_full |= count + runs.len() >= MAX_RUNS;
                    let (totals, extras) = (Totals::default(), self.extras.iter().map(Extra::start).collect());
                    runs.push_mut(Run { time, totals, extras, revision: 0, heard: time, has_news: true, due: Mono(0) })
                }
            };
            run.totals.add(host, &account);
            for ((extra, gathered), argument) in self.extras.iter().zip(&mut run.extras).zip(&arguments) {
                let value = argument.as_ref().map_or(true.into(), |values| values.value(row));
                match (gathered, &extra.function) {
                    (Gathered::Each(atoms), _) => atoms.push(value.into_owned().into()),
                    (Gathered::Tally(tally), Some(function)) if !value.is_null() => {
                        function.add(tally, value, time, SECOND)
                    }
                    _ => {}
                }
            }
            (run.heard, run.has_news) = (cx.now.wall, true);
            if run.totals.is_complete() == Some(true) {
                run.emit(&self.name, &self.extras, cx);
            }
            run.due = cx.now.mono + run.patience(self.wait, self.revise);
            self.next = Some(self.next.map_or(run.due, |next| next.min(run.due)));
        }
        if is_full {
            self.settle(false, cx);
        }
    }

    fn advance(&mut self, progress: Time, cx: &mut Context<'_>) -> Time {
        if self.next.is_some_and(|next| next <= cx.now.mono) {
            self.settle(false, cx);
        }
        self.runs.values().flatten().filter(|run| run.revision == 0).map(|run| run.time).fold(progress, Time::min)
    }

    fn deadline(&self) -> Option<Mono> {
        self.next
    }

    fn finish(&mut self, _: Time, cx: &mut Context<'_>) {
        self.settle(true, cx);
    }

    // An account's values describe themselves, which only JSON can read back.
    fn save(&self) -> Option<Vec<u8>> {
        state::save(VERSION, &serde_json::to_string(&self.runs.iter().collect::<Vec<_>>()).ok()?)
    }

    fn restore(&mut self, state: &[u8], now: Now) -> Result<(), String> {
        let runs: Vec<(_, Vec<Run>)> =
            serde_json::from_str(&state::load::<String>(VERSION, state)?).map_err(state::damaged)?;
        self.runs = runs.into_iter().collect();
        for run in self.runs.values_mut().flatten() {
            // The nodes get their full time to come back too.
            let patience = run.patience(self.wait, self.revise);
            run.due = now.mono + patience.saturating_sub(now.wall.since(run.heard)).max(self.wait);
        }
        self.next = self.runs.values().flatten().map(|run| run.due).min();
        Ok(())
    }
}
