//! Checks the `[spies.NAME]` sections.

use std::time::Duration;

use cairn_proto::kind::Problem;
use cairn_proto::units::Span;
use cairn_spies::{AnySpyKind, Blueprint};

use super::{Checker, Flow, casts_doubt};
use crate::graph::fingerprint::Canonical;
use crate::graph::source::Section;
use crate::graph::{HostSet, Producer, SpyDef};

/// The one kind that may run with no pause.
const UNPACED: &str = "sequence";
/// The spies that every graph has, unless it uses their names for something else.
const IMPLICIT: [&str; 2] = ["zooms", "events"];

/// A spy's common keys, with their defaults filled in.
struct Common {
    on: HostSet,
    every: Duration,
    enabled: bool,
    /// `None` for a spy that the file does not have.
    section: Option<toml::Table>,
}

impl Checker<'_> {
    pub(super) fn spy(&mut self, section: &Section<'_>) {
        let name = section.name();
        let (on, enabled, kind) = (self.hosts(section, "on"), section.get("enabled"), self.spy_kind(section));
        let every = interval(section, "every", kind.map_or(UNPACED, |kind| kind.about.name));
        let Some(kind) = kind else {
            self.broken.insert(name.into());
            return;
        };
        let mut problems = Vec::new();
        let blueprint = kind.configure(name, &section.own_keys(&AnySpyKind::COMMON_KEYS), &mut problems);
        let doubtful = problems.iter().any(|problem| casts_doubt(problem, kind.keys, &AnySpyKind::COMMON_KEYS));
        if blueprint.is_none() && problems.is_empty() {
            problems.push(Problem::new("this spy's kind refused its keys"));
        }
        problems.into_iter().for_each(|problem| section.error(problem));
        let Some(blueprint) = blueprint else {
            self.broken.insert(name.into());
            return;
        };
        let outline = &blueprint.outline;
        if every.is_some() && !outline.has_interval() && kind.about.name != UNPACED {
            let message = format!("`every` does nothing here: this `{}` spy reads input as it comes", kind.about.name);
            section.warn(Problem::new(message).under("every"));
        }
        let default = match (section.has("on"), outline.on_ranger) {
            (true, _) => HostSet::default(),
            (_, true) => HostSet::ranger(),
            (_, false) => HostSet::all(),
        };
        let common = Common {
            on: on.unwrap_or(default),
            every: every.unwrap_or(outline.every),
            enabled: enabled.unwrap_or(true),
            section: Some(section.keys.clone()),
        };
        self.add_spy(name, &kind, blueprint, common, doubtful);
    }

    fn spy_kind(&self, section: &Section<'_>) -> Option<AnySpyKind> {
        let given = section.has("kind");
        let name = if given { section.get::<String>("kind")? } else { section.name().into() };
        let kinds = self.registry.spies();
        let kind = kinds.iter().find(|kind| kind.about.name == name);
        if kind.is_none() {
            let problem = Problem::unknown("kind of spy", &name, kinds.iter().map(|kind| kind.about.name));
            let help = problem.help.clone().unwrap_or_default();
            section.error(match name.as_str() {
                _ if self.stone_kinds().any(|kind| kind == name) => {
                    problem.help(format!("`{name}` is a kind of stone, so it goes under `[stones]`")).under("kind")
                }
                _ if given => problem.under("kind"),
                _ => problem.help(format!("with no `kind`, a spy's name is its kind; {help}")),
            });
        }
        kind.copied()
    }

    pub(super) fn implicit_spies(&mut self) {
        IMPLICIT.into_iter().for_each(|name| self.implicit_spy(name));
    }

    fn implicit_spy(&mut self, name: &str) {
        if self.ids.contains_key(name) || self.broken.contains(name) || self.declared.contains(&name.into()) {
            return;
        }
        let Some(kind) = self.registry.spies().iter().find(|kind| kind.about.name == name) else { return };
        if let Some(blueprint) = kind.configure(name, &toml::Table::new(), &mut Vec::new()) {
            let on = HostSet::all().union(&HostSet::ranger());
            let common = Common { on, every: blueprint.outline.every, enabled: true, section: None };
            self.add_spy(name, kind, blueprint, common, false);
        }
    }

    fn add_spy(&mut self, name: &str, kind: &AnySpyKind, blueprint: Blueprint, common: Common, doubtful: bool) {
        let Common { on, every, enabled, section } = common;
        let (producer, flow) = (Producer::Spy(self.graph.spies.len()), Flow { doubtful, ..Flow::default() });
        let mut stream = |name, shape| self.add_stream(name, producer, vec![shape], on.clone(), flow.clone());
        let output = stream(name.into(), blueprint.outline.shape.clone());
        let info = blueprint.outline.info.clone().map(|shape| stream(format!("{name}.info"), shape));
        let more = blueprint.outline.more.iter().map(|(shape, _)| stream(shape.schema.name().into(), shape.clone()));
        let more = more.collect();
        let (implicit, section, kind) = (section.is_none(), section.unwrap_or_default(), kind.about.name);
        let mut own = section.clone();
        own.retain(|key, _| !AnySpyKind::COMMON_KEYS.contains(&key));
        let fingerprint = Canonical::default().text("spy").text(name).text(kind).section(&own).finish();
        let name = name.into();
        let spy =
            SpyDef { name, kind, on, every, enabled, implicit, output, info, more, blueprint, fingerprint, section };
        self.graph.spies.push(spy);
    }
}

/// The interval at `key`, for a spy of this kind.
pub(super) fn interval(section: &Section<'_>, key: &str, kind: &str) -> Option<Duration> {
    let Span(every) = section.get(key)?;
    let zero = || Problem::new("a spy's interval cannot be zero").help("write one like \"100ms\"");
    section.ok(key, if every.is_zero() && kind != UNPACED { Err(zero()) } else { Ok(every) })
}
