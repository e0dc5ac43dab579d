//! Checks the `[zooms.NAME]` sections.

use std::time::Duration;

use cairn_proto::kind::Problem;
use cairn_proto::units::Span;

use super::Checker;
use super::placement::only_for_merge;
use super::spies::interval;
use crate::expr::Expr;
use crate::graph::fingerprint::{Canonical, unordered};
use crate::graph::source::Section;
use crate::graph::{HostSet, Trigger, ZoomDef};

const KEYS: [&str; 10] =
    ["watch", "when", "for", "scope", "enable", "release", "lasts", "cooldown", "max_hosts", "users"];

impl Checker<'_> {
    pub(super) fn zoom(&mut self, section: &Section<'_>) {
        section.allow(&KEYS);
        section.require("lasts", &KEYS, "\"5m\"");
        let lasts = section.get::<Span>("lasts");
        if lasts.is_some_and(|lasts| lasts.0.is_zero()) {
            section.error(Problem::new("a zoom cannot last no time").help("write it like \"5m\"").under("lasts"));
        }
        let max_hosts = section.get::<i64>("max_hosts").and_then(|most| {
            let few = || Problem::new("`max_hosts` must be at least 1").help("for no limit, leave it out");
            section.ok("max_hosts", usize::try_from(most).ok().filter(|&most| most > 0).ok_or_else(few))
        });
        let keys = unordered(section.keys.clone(), "enable");
        let is_of_job = section.keys.get("scope").and_then(|scope| scope.as_str()).map(str::trim) == Some("job");
        let users = section.get::<bool>("users");
        if is_of_job && self.graph.spies.iter().all(|spy| spy.kind != "jobs") && self.broken.is_empty() {
            section.error(Problem::new("no spy finds jobs").help("add `[spies.jobs]`").under("scope"));
        } else if !is_of_job && users == Some(true) {
            section
                .error(Problem::new("users can zoom only on their jobs").help("add `scope = \"job\"`").under("users"));
        }
        let zoom = ZoomDef {
            name: section.name().into(),
            trigger: self.trigger(section),
            group: self.scope(section),
            is_of_job,
            is_for_users: is_of_job && users != Some(false),
            enable: self.enable(section),
            release: self.release(section),
            lasts: lasts.unwrap_or_default().0,
            cooldown: section.get::<Span>("cooldown").unwrap_or_default().0,
            max_hosts,
            fingerprint: Canonical::default().text("zoom").text(section.name()).section(&keys).finish(),
            section: section.keys.clone(),
        };
        if zoom.enable.is_empty() && zoom.release.is_empty() {
            section.warn(Problem::new("this zoom changes nothing").help("add `enable` or `release`"));
        }
        self.graph.zooms.push(zoom);
    }

    fn trigger(&self, section: &Section<'_>) -> Option<Trigger> {
        if ["watch", "when", "for"].iter().any(|key| section.has(key)) {
            section.require("watch", &KEYS, "\"load\"");
            section.require("when", &KEYS, "\"percent > 95\"");
        }
        let hold = section.get::<Span>("for").unwrap_or_default().0;
        let when = section.get::<String>("when").and_then(|text| section.ok("when", Expr::parse(&text)));
        let name = section.get::<String>("watch")?;
        let watch = section.ok("watch", self.stream(&name, None))??;
        let (flow, when) = (&self.flows[watch.0], when?);
        if let Some(partial) = &flow.partial {
            section.error(only_for_merge(&name, partial, None).under("watch"));
        } else if !flow.doubtful {
            let problems = when.check_condition(self.graph.streams[watch.0].shapes.iter()).err().unwrap_or_default();
            problems.into_iter().for_each(|problem| section.error(problem.under("when")));
        }
        Some(Trigger { watch, when, hold })
    }

    fn scope(&self, section: &Section<'_>) -> Option<HostSet> {
        let problem = match section.keys.get("scope")?.as_str().map(str::trim) {
            Some("host" | "job") => return None,
            Some(word)
                if !self.graph.groups.contains_key(word)
                    && strsim::osa_distance(word, "host") == 1
                    && !word.contains(|c: char| c.is_ascii_digit()) =>
            {
                Problem::unknown("scope", word, ["host"])
            }
            _ => return self.hosts(section, "scope"),
        };
        section.error(problem.under("scope"));
        None
    }

    /// The spy of this name, or `None` if it has been reported.
    fn spy_named(&self, name: &str) -> Result<Option<usize>, Problem> {
        if self.broken.contains(name) { Ok(None) } else { self.graph.spy(name).map(Some) }
    }

    fn enable(&self, section: &Section<'_>) -> Vec<(usize, Duration)> {
        let Some(table) = section.keys.get("enable").filter(|value| value.is_table()) else {
            let spies = distinct(section, "enable", |name| self.spy_named(name));
            return spies.into_iter().map(|spy| (spy, self.graph.spies[spy].every)).collect();
        };
        let Some(table) = section.child(&["enable"], table, "") else { return Vec::new() };
        let entry = |name: &String| {
            let spy = self.spy_named(name).map_err(|problem| table.key_error(problem.under(name))).ok()??;
            Some((spy, interval(&table, name, self.graph.spies[spy].kind)?))
        };
        table.keys.keys().filter_map(entry).collect()
    }

    fn release(&self, section: &Section<'_>) -> Vec<usize> {
        let stones = &self.graph.stones;
        let buffers = || stones.iter().filter(|stone| stone.kind == "buffer").map(|stone| stone.name.as_str());
        distinct(section, "release", |name| match stones.iter().position(|stone| stone.name == name) {
            Some(at) if stones[at].kind == "buffer" => Ok(Some(at)),
            Some(at) => Err(Problem::new(format!("`{name}` is a `{}`, and not a `buffer`", stones[at].kind))
                .help("a zoom releases only buffers")),
            None if self.broken.contains(name) => Ok(None),
            None => Err(Problem::unknown("buffer", name, buffers())),
        })
    }
}

/// Looks up the names at `key`, and keeps each once.
fn distinct(section: &Section<'_>, key: &str, find: impl Fn(&str) -> Result<Option<usize>, Problem>) -> Vec<usize> {
    let names = section.list(key).unwrap_or_default().into_iter().enumerate();
    let found = names.filter_map(|(at, name)| section.ok(key, find(name).map_err(|problem| problem.under(at)))?);
    found.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}
