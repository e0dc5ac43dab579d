//! The spies whose records the node makes itself: `zooms`, `events`, `hosts` and `cairn`.

use std::time::Duration;

use cairn_proto::kind::{About, Problem, Problems, Shape};
use cairn_proto::{Batch, BatchBuilder, Field, Schema, Stamp, Type, wire};
use cairn_spies::{AnySpyKind, Outline, Pace, Spy, SpyError, SpyKind, kind};
use serde::Deserialize;

use super::env::{Env, Post};
use crate::graph::{HostSet, SpyDef};

/// Something that has happened, on its way to becoming a record.
pub(super) enum Event {
    Node { what: &'static str, subject: String, detail: String },
    Zoom { zoom: String, lasts: Option<Duration>, cause: String },
}

/// What the process has cost so far. Only the shell can know.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// User and system time.
    pub cpu: Option<Duration>,
    /// Resident bytes.
    pub rss: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Own {
    Zooms,
    Events,
    Hosts,
    Cairn,
}

const ALL: [Own; 4] = [Own::Zooms, Own::Events, Own::Hosts, Own::Cairn];

impl Own {
    pub fn of(def: &SpyDef) -> Option<Own> {
        ALL.into_iter().find(|own| own.about().name == def.kind)
    }

    /// Whether it speaks when something happens, and not on ticks.
    pub fn is_event(self) -> bool {
        matches!(self, Own::Zooms | Own::Events)
    }

    const fn about(self) -> About {
        let (name, text) = match self {
            Own::Zooms => (
                "zooms",
                "Emits a record when a zoom starts or ends on a host. Every graph has it on every host, with no section.",
            ),
            Own::Events => (
                "events",
                "Emits a record when something happens to Cairn itself on a host. Every graph has it on every host, \
                 with no section.",
            ),
            Own::Hosts => (
                "hosts",
                "Says for each host whether the ranger hears it. It runs on the ranger, and covers every patrol that \
                 has joined and every host that the graph lists. A patrol that stops is silent at once, and one that \
                 crashes or is cut off within 16 seconds.",
            ),
            Own::Cairn => ("cairn", "Cairn's own costs, and its account of the records that begin on this host."),
        };
        About { name, text, keys: &[] }
    }

    fn fields(self) -> Vec<(Field, &'static str)> {
        let text = |name| Field::gauge(name, Type::Str);
        let number = |name| Field::gauge(name, Type::U64);
        match self {
            Own::Zooms => vec![
                (Field::key("zoom", Type::Str), "The zoom's name."),
                (text("state"), "`start` or `end`."),
                (text("cause"), "The condition, the command, or why it ended."),
                (Field::gauge("lasts", Type::F64).unit("s"), "How long it is to run. Null at its end."),
            ],
            Own::Events => vec![
                (
                    text("what"),
                    "`deploy`, `clock step`, `spy stalled`, `spy failed`, `spy recovered`, `loss`, `spool failed`, \
                     `sink failed`, `sink recovered` or `checkpoint unreadable`.",
                ),
                (text("subject"), "The spy, route or sink, the graph's number, or the step in seconds."),
                (text("detail"), "A sentence for people."),
            ],
            Own::Hosts => vec![
                (Field::gauge("silent", Type::Bool), "Whether its patrol is not connected."),
                (
                    Field::gauge("silent_for", Type::F64).unit("s"),
                    "For how long, since the ranger started. Null if it is connected or has never joined.",
                ),
                (Field::gauge("joined", Type::Bool), "Whether it has ever joined."),
                (Field::gauge("silenced", Type::Bool), "Whether `cairn silence` covers it."),
            ],
            Own::Cairn => vec![
                (Field::counter("cpu").unit("ns"), "The process's user and system time."),
                (number("rss").unit("bytes"), "Its resident memory."),
                (number("graph"), "The number of the graph that it runs."),
                (Field::counter("produced"), "Records that have entered a route, counted once for each route."),
                (Field::counter("delivered"), "Those that the route's end has acknowledged."),
                (number("pending"), "Those that wait."),
                (Field::counter("lost"), "Those that were declared lost."),
                (number("spooled").unit("bytes"), "What its spools hold, in memory and on disk."),
                (number("relaying").unit("bytes"), "What it holds for other hosts."),
            ],
        }
    }
}

struct Kind<const AT: usize>;

#[derive(Deserialize)]
struct NoKeys {}

impl<const AT: usize> SpyKind for Kind<AT> {
    type Config = NoKeys;
    const ABOUT: About = ALL[AT].about();

    fn check(name: &str, _: &NoKeys) -> Result<Outline, Problems> {
        let (own, fields) = (ALL[AT], ALL[AT].fields());
        let schema = Schema::new(name, fields.iter().map(|field| field.0.clone())).map_err(Problem::from)?;
        let mut outline = Outline::new(Shape::closed(schema));
        outline.pace = Pace::Quick;
        outline.every = Duration::from_secs(5);
        (outline.on_ranger, outline.other_hosts) = (own == Own::Hosts, own == Own::Hosts);
        outline.notes = fields.into_iter().map(|(field, note)| (field.name, note.into())).collect();
        Ok(outline)
    }

    fn build(_: &str, _: &NoKeys) -> Result<Box<dyn Spy>, SpyError> {
        let name = Self::ABOUT.name;
        Err(SpyError::Unsupported(format!("{} `{name}` records; use `cairn tap`", cairn_spies::ONLY_IN_DAEMONS)))
    }
}

pub(crate) fn own_spies() -> [AnySpyKind; 4] {
    [kind::<Kind<0>>(), kind::<Kind<1>>(), kind::<Kind<2>>(), kind::<Kind<3>>()]
}

fn builder(def: &SpyDef) -> BatchBuilder {
    BatchBuilder::new(def.blueprint.outline.shape.schema.clone())
}

/// Those of `events` that belong to this spy.
pub(super) fn events(def: &SpyDef, events: &[Event], stamp: Stamp<'_>) -> Batch {
    let mut rows = builder(def);
    for event in events {
        match (event, Own::of(def)) {
            (Event::Node { what, subject, detail }, Some(Own::Events)) => {
                rows.row(stamp).push(*what).push(subject.as_str()).push(detail.as_str());
            }
            (Event::Zoom { zoom, lasts, cause }, Some(Own::Zooms)) => {
                let (state, seconds) = (if lasts.is_some() { "start" } else { "end" }, lasts.map(|d| d.as_secs_f64()));
                rows.row(stamp).push(zoom.as_str()).push(state).push(cause.as_str()).push(seconds);
            }
            _ => {}
        }
    }
    rows.finish()
}

pub(super) fn hosts(def: &SpyDef, stamp: Stamp<'_>, env: &Env) -> Result<Batch, SpyError> {
    let (graph, mut rows) = (&env.plans.current.graph, builder(def));
    let listed = graph.named_hosts().union(&HostSet::all());
    let hosts: Vec<(String, Option<_>)> = match env.me.post {
        Post::Patrol => return Err(SpyError::Unsupported("only the ranger knows which hosts are silent".into())),
        Post::Solo => vec![(stamp.host.into(), Some(None))],
        Post::Ranger => {
            env.roster.members(&listed).map(|host| (host.clone(), env.roster.patrols.get(&host).copied())).collect()
        }
    };
    for (host, known) in hosts {
        let silent_for = known.flatten().map(|since| env.now.mono.since(since).as_secs_f64());
        let mut row = rows.row(Stamp { host: &host, ..stamp });
        row.push(known != Some(None)).push(silent_for).push(known.is_some()).push(env.roster.is_silenced(&host));
    }
    Ok(rows.finish())
}

/// `held` is the bytes in spools, and those held for other hosts.
pub(super) fn cairn(
    def: &SpyDef,
    stamp: Stamp<'_>,
    routes: &[wire::RouteReport],
    held: [usize; 2],
    env: &Env,
) -> Batch {
    let (costs, mut rows) = ((env.costs)(), builder(def));
    let sum = |count: fn(&wire::RouteReport) -> u64| routes.iter().map(count).sum::<u64>();
    let mut row = rows.row(stamp);
    row.push(costs.cpu.map(|cpu| cpu.as_nanos() as u64)).push(costs.rss).push(env.plans.current.epoch.number());
    row.push(sum(|route| route.produced)).push(sum(|route| route.delivered)).push(sum(|route| route.pending));
    row.push(sum(|route| route.lost.values().sum())).push(held[0] as u64).push(held[1] as u64);
    rows.finish()
}
