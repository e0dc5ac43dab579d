//! The `episodes` stone: where a network was congested, how badly, for how long, and which jobs were near.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
use cairn_proto::units::Span;
use cairn_proto::{Batch, BatchBuilder, Field, Mono, Now, Record, Schema, Stamp, Time, Type};
use serde::{Deserialize, Serialize};

use super::state::{self, Table, Warned};
use super::{Context, Memory, Outline, Setup, Stone, StoneKind, tag};
use crate::hosts::HostSet;

const VERSION: u8 = 1;
const MAX_OPEN: usize = 1 << 18;
/// The most links and jobs that one episode tells apart.
const MAX_NAMES: usize = 4096;
/// An episode whose links have gone silent ends this long after its `gap`.
const SILENCE: Duration = Duration::from_secs(60);
const SWEEP: Duration = Duration::from_secs(5);

#[derive(Clone, Deserialize)]
pub(super) struct Config {
    field: String,
    above: f64,
    by: Option<String>,
    #[serde(default, rename = "for")]
    hold: Span,
    gap: Option<Span>,
}

#[derive(Serialize, Deserialize)]
struct Episode {
    host: String,
    since: Time,
    last: Time,
    /// The longest interval of its samples.
    pace: Duration,
    peak: (f64, String),
    /// The sum of its values, each times its weight, and that of the weights.
    sums: (f64, f64),
    links: BTreeSet<String>,
    jobs: BTreeSet<String>,
    is_told: bool,
    is_simulated: Option<bool>,
    #[serde(skip)]
    used: Mono,
}

pub(super) struct Episodes {
    config: Config,
    /// The position of the list of jobs in `from`.
    list: Option<usize>,
    open: Table<String, Episode>,
    /// Each host's jobs, and the time of that list.
    jobs: BTreeMap<String, (Time, Vec<String>)>,
    /// For links whose records have no interval: the last time, and the shortest step so far.
    steps: Table<String, (Time, Option<Duration>)>,
    out: BatchBuilder,
    next_sweep: Mono,
    warned: Warned,
}

fn schema(config: &Config, setup: &Setup) -> Result<Schema, Problem> {
    let mut known = setup.shapes().flat_map(|shape| shape.schema.fields());
    let unit = known.find(|field| field.name == config.field).map_or("", |field| &field.unit);
    let (text, amount) = (|name| Field::gauge(name, Type::Str), |name| Field::gauge(name, Type::F64));
    let fields = [
        Field::key("place", Type::Str),
        text("state"),
        text("since"),
        amount("seconds").unit("s"),
        amount("peak").unit(unit),
        amount("mean").unit(unit),
        text("worst_link"),
        Field::gauge("links", Type::U64),
        Field::gauge("jobs", Type::Array(cairn_proto::Scalar::Str)),
    ];
    let simulated = setup.shapes().find_map(|shape| shape.schema.fields().iter().find(|it| it.name == "simulated"));
    Ok(Schema::new(&setup.name, fields.into_iter().chain(simulated.map(|_| Field::gauge("simulated", Type::Bool))))?)
}

fn list_of(setup: &Setup) -> Option<usize> {
    let has_jobs = |at: &usize| setup.inputs[*at].shapes.iter().any(tag::is_list);
    setup.inputs.len().checked_sub(1).filter(|&at| at > 0).filter(has_jobs)
}

impl StoneKind for Episodes {
    type Config = Config;
    const ABOUT: About = About {
        name: "episodes",
        text: "Reports congestion from the records of a `links` stone: one record when it starts at a place, and one \
               when it ends.\n\n\
               Each has `place`, `state` (`start` or `end`), `since`, `seconds`, the `peak` and the `mean` of the values that \
               were above the limit, `worst_link`, the number of such `links`, and the `jobs` that held a host at either end of \
               one. For those, end `from` with a stream that brings the `NAME.info` of a `jobs` spy; without it they are null.\n\n\
               An episode whose links go silent ends a minute after its `gap`, as of its last value. Put the stone where all \
               links' records meet.",
        keys: &[
            Key::required("field", "The number that shows congestion."),
            Key::required("above", "A link is congested while that is greater than this."),
            Key::optional(
                "by",
                "`\"target\"`",
                "The field that names the place: the receiving router or switch, or `\"link\"`.",
            ),
            Key::optional("for", "`\"0s\"`", "A shorter one is not reported."),
            Key::optional(
                "gap",
                "1.5 intervals",
                "It ends when no link of its place has been congested for longer. Records with no interval go by their link's shortest step.",
            ),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let shapes =
            setup.inputs[..list_of(setup).unwrap_or(setup.inputs.len())].iter().flat_map(|input| &input.shapes);
        let known = shapes.clone().flat_map(|shape| shape.schema.fields()).map(|field| field.name.as_str());
        let lacks =
            |name: &str| name != "host" && shapes.clone().all(|it| !it.open && it.schema.position(name).is_none());
        let wanted = [("field", config.field.as_str()), ("by", config.by.as_deref().unwrap_or("target"))];
        let unknown = wanted.into_iter().filter(|(_, name)| lacks(name));
        let mut problems: Problems =
            unknown.map(|(key, name)| Problem::unknown("field", name, known.clone()).under(key)).collect();
        problems
            .extend((!config.above.is_finite()).then(|| Problem::new("this must be a finite number").under("above")));
        let shape = Shape::closed(schema(config, setup)?);
        if problems.is_empty() { Ok(Outline::new(vec![shape], Memory::Other)) } else { Err(problems) }
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        let out = BatchBuilder::new(schema(config, setup).expect("the stone has passed its check"));
        let (open, jobs, steps, warned) = Default::default();
        Box::new(Episodes {
            config: config.clone(),
            list: list_of(setup),
            open,
            jobs,
            steps,
            out,
            next_sweep: Mono(0),
            warned,
        })
    }
}

impl Episode {
    fn gap(&self, config: &Config) -> Duration {
        config.gap.map_or(self.pace.saturating_add(self.pace / 2), |gap| gap.0)
    }

    fn tell(&self, out: &mut BatchBuilder, place: &str, state: &str, time: Time, knows_jobs: bool) {
        let is_labelled = out.schema().position("simulated").is_some();
        let mut row = out.row(Stamp::event(time, &self.host));
        row.push(place).push(state).push(self.since.to_string()).push(self.last.since(self.since).as_secs_f64());
        row.push(self.peak.0).push(self.sums.0 / self.sums.1).push(self.peak.1.as_str()).push(self.links.len() as u64);
        row.push(knows_jobs.then(|| Vec::from_iter(self.jobs.iter().map(String::as_str))));
        is_labelled.then(|| row.push(self.is_simulated));
    }
}

impl Episodes {
    /// The rows of one host and time are one list. A bridge may carry other streams too.
    fn learn(&mut self, batch: &Batch) {
        for record in batch.records().filter(|_| tag::is_list(&Shape::closed(batch.schema().clone()))) {
            let (time, jobs) = self.jobs.entry(record.host().into()).or_default();
            if *time != record.time() {
                (*time, *jobs) = (record.time(), Vec::new());
            }
            jobs.extend(record.get("job").as_str().map(String::from));
        }
    }

    fn close(&mut self, is_over: impl Fn(&Episode) -> Option<Time>) {
        self.open.retain(|place, episode| {
            let end = is_over(episode);
            end.filter(|_| episode.is_told)
                .inspect(|&end| episode.tell(&mut self.out, place, "end", end, self.list.is_some()));
            end.is_none()
        });
    }

    fn step_of(&mut self, link: &str, time: Time) -> Option<Duration> {
        let Some((last, step)) = self.steps.get_mut(link) else {
            (self.steps.len() < MAX_OPEN).then(|| self.steps.insert(link.into(), (time, None)));
            return None;
        };
        *step = step.iter().copied().chain(Some(time.since(*last)).filter(|it| !it.is_zero())).min();
        *last = time.max(*last);
        *step
    }

    fn take(&mut self, record: Record<'_>, place: &str, value: Option<f64>, cx: &mut Context<'_>) {
        let (Stamp { time, host, interval, .. }, link) = (record.stamp(), record.get("link"));
        let link = link.as_str().unwrap_or(place);
        let interval = interval.or_else(|| self.step_of(link, time));
        if let Some(episode) = self.open.get_mut(place).filter(|episode| episode.pace.is_zero()) {
            episode.pace = interval.unwrap_or_default();
        }
        let is_over = |episode: &Episode| time.since(episode.last) > episode.gap(&self.config);
        if self.open.get(place).is_some_and(is_over)
            && let Some(over) = self.open.swap_remove(place).filter(|episode| episode.is_told)
        {
            over.tell(&mut self.out, place, "end", time, self.list.is_some());
        }
        let Some(value) = value.filter(|&value| value > self.config.above) else { return };
        let pace = interval.unwrap_or_default();
        if !self.open.contains_key(place) && self.open.len() == MAX_OPEN {
            return cx.dropped(1, "too many episodes");
        }
        let episode = self.open.entry(place.into()).or_insert_with(|| {
            let (links, jobs, used) = Default::default();
            let (since, peak, sums) = (time - pace, (f64::MIN, String::new()), (0.0, 0.0));
            Episode {
                host: host.into(),
                since,
                last: time,
                pace,
                peak,
                sums,
                links,
                jobs,
                is_told: false,
                is_simulated: None,
                used,
            }
        });
        let weight = record.stamp().interval.map_or(1.0, |it| it.as_secs_f64());
        (episode.last, episode.pace, episode.used) = (episode.last.max(time), episode.pace.max(pace), cx.now.mono);
        episode.sums = (episode.sums.0 + value * weight, episode.sums.1 + weight);
        episode.is_simulated = episode.is_simulated.max(record.get("simulated").as_bool());
        if value > episode.peak.0 {
            episode.peak = (value, link.into());
        }
        if episode.links.len() < MAX_NAMES && !episode.links.contains(link) {
            episode.links.insert(link.into());
        }
        // With no hosts in the topology, the one that read the counters is at least on this router.
        let near = self
            .list
            .map(|_| record.get("near").as_str().and_then(|it| HostSet::parse_listed(it).ok()).unwrap_or_default());
        let hosts = near.iter().flat_map(|near| near.names().chain([host.into()]));
        let jobs = hosts.filter_map(|host| self.jobs.get(&host)).filter(|list| list.0 <= time).flat_map(|list| &list.1);
        let room = MAX_NAMES.saturating_sub(episode.jobs.len());
        episode.jobs.extend(jobs.take(room).cloned());
        if !episode.is_told && episode.last.since(episode.since) >= self.config.hold.0 {
            episode.is_told = true;
            episode.tell(&mut self.out, place, "start", time, self.list.is_some());
        }
    }
}

impl Stone for Episodes {
    fn push(&mut self, input: usize, batch: Batch, cx: &mut Context<'_>) {
        if Some(input) == self.list {
            return self.learn(&batch);
        }
        let (by, schema) = (self.config.by.as_deref().unwrap_or("target"), batch.schema());
        let (Some(field), place) = (schema.position(&self.config.field), schema.position(by)) else {
            self.warned.once(&format!("`{}` has no field `{}`", schema.name(), self.config.field), cx);
            return;
        };
        for record in batch.records() {
            let place = place.map(|at| record.at(at));
            let place = place.as_ref().map_or(record.host().into(), |it| {
                it.as_str().map_or_else(|| std::borrow::Cow::from(it.to_string()), Into::into)
            });
            self.take(record, &place, record.at(field).as_f64(), cx);
        }
        cx.emit(self.out.finish());
    }

    fn advance(&mut self, progress: Time, cx: &mut Context<'_>) -> Time {
        if cx.now.mono >= self.next_sweep {
            self.next_sweep = cx.now.mono + SWEEP;
            let (config, now) = (self.config.clone(), cx.now);
            self.close(|it| {
                (now.mono.since(it.used) > it.gap(&config).saturating_add(SILENCE)).then_some(it.last.max(now.wall))
            });
            cx.emit(self.out.finish());
        }
        progress
    }

    fn deadline(&self) -> Option<Mono> {
        (!self.open.is_empty()).then_some(self.next_sweep)
    }

    fn finish(&mut self, _: Time, cx: &mut Context<'_>) {
        self.close(|episode| Some(episode.last));
        cx.emit(self.out.finish());
    }

    fn save(&self) -> Option<Vec<u8>> {
        state::save(VERSION, &(&self.open, &self.jobs))
    }

    fn restore(&mut self, state: &[u8], now: Now) -> Result<(), String> {
        (self.open, self.jobs) = state::load(VERSION, state)?;
        self.open.values_mut().for_each(|episode| episode.used = now.mono);
        Ok(())
    }
}
