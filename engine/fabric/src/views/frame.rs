//! The values that are drawn: one for each link and node, after the filters, and the scale of their colours.

use std::collections::BTreeSet;

use cairn_core::graph::HostSet;
use indexmap::IndexSet;

use super::Choice;
use super::scene::Paint;
use crate::{Moment, Run, Table, Topology};

/// A tooltip lists no more links than this.
const MOST_LISTED: usize = 96;

/// A run at a time.
pub struct Shown<'a> {
    /// The run.
    pub run: &'a Run,
    /// The time.
    pub moment: Moment,
    /// What the picture calls it.
    pub title: String,
}

#[derive(Clone, Default)]
pub(super) struct Scale {
    pub low: f64,
    pub high: f64,
    pub has_values: bool,
    unit: String,
}

/// Four significant digits, and every digit of a large number.
pub(super) fn number(value: f64) -> String {
    let size = value.abs();
    if size >= 1e15 || size < 1e-4 && size > 0.0 {
        return format!("{value:.3e}");
    } else if size < 1000.0 {
        return format!("{value:.3e}").parse::<f64>().map_or(String::new(), |short| (short + 0.0).to_string());
    }
    let digits = format!("{size:.0}");
    let groups = Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy));
    format!("{}{}", if value < 0.0 { "-" } else { "" }, groups.join(","))
}

impl Scale {
    fn over(values: impl Iterator<Item = f64>, unit: &str) -> Scale {
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        let has_values = low <= high;
        let (low, high) = if has_values { (low, high) } else { (0.0, 0.0) };
        Scale { low, high, has_values, unit: unit.into() }
    }

    pub fn share(&self, value: f64) -> f32 {
        match self.high > self.low {
            true => ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0) as f32,
            false => f32::from(value > 0.0) / 2.0,
        }
    }

    pub fn paint(&self, value: Option<f64>) -> Paint {
        // The mean of equal values may differ from them in its last digit.
        let slack = 1e-12 * self.low.abs().max(self.high.abs());
        match value {
            None => Paint::Missing,
            Some(value) if value < self.low - slack || value > self.high + slack => Paint::Faded,
            Some(value) => Paint::Shade((255.0 * self.share(value)).round() as u8),
        }
    }

    pub fn text(&self, value: f64) -> String {
        format!("{} {}", number(value), self.unit).trim_end().into()
    }

    pub fn told(&self, value: Option<f64>) -> String {
        value.map_or("no data".into(), |value| self.text(value))
    }
}

pub(super) struct Stats {
    pub mean: f64,
    /// Of the population.
    pub variance: f64,
    pub min: f64,
    pub max: f64,
}

impl Stats {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Option<Stats> {
        let count = values.clone().count() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let variance = values.clone().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
        Some(Stats { mean, variance, min: values.clone().reduce(f64::min)?, max: values.reduce(f64::max)? })
    }
}

pub(super) struct Frame<'a> {
    pub topology: &'a Topology,
    pub field: String,
    pub node_field: String,
    /// `None` too for a link that is filtered out.
    pub values: Vec<Option<f64>>,
    pub node_values: Vec<Option<f64>>,
    /// Whether each link passes the filters by job, communicator and host.
    pub passes: Vec<bool>,
    pub node_passes: Vec<bool>,
    pub scale: Scale,
    pub node_scale: Scale,
    /// The name of the link whose history is open.
    pub link: Option<String>,
}

/// The nodes that pass the filters, if there is any filter.
fn chosen_nodes(run: &Run, choice: &Choice) -> Result<Option<BTreeSet<usize>>, String> {
    let hosts =
        choice.get("on").map(|list| HostSet::parse_listed(list).map_err(|why| format!("`on`: {why}"))).transpose()?;
    let group = |kind: &str| {
        let name = choice.get(kind)?;
        Some(
            run.groups
                .iter()
                .find(|it| it.kind == kind && it.name == name)
                .map(|it| it.nodes.clone())
                .unwrap_or_default(),
        )
    };
    let sets = [group("job"), group("communicator"), hosts.map(|hosts| run.nodes_of(|host| hosts.contains(host)))];
    Ok(sets.into_iter().flatten().reduce(|all, set| &all & &set))
}

impl<'a> Frame<'a> {
    pub fn all(shown: &[Shown<'a>], choice: &mut Choice) -> Result<Vec<Frame<'a>>, String> {
        let runs = || shown.iter().map(|it| it.run);
        let named = |names: IndexSet<&'a str>| names.into_iter().map(|name| (name, name));
        let or_none = |text: &'static str, names| [("", text)].into_iter().chain(named(names));
        let field = choice.menu("field", "Field", named(runs().flat_map(|run| run.links.names()).collect()))?;
        let node_field = choice.menu(
            "node_field",
            "Nodes by",
            or_none("Nothing", runs().flat_map(|run| run.nodes.names()).collect()),
        )?;
        let regions = BTreeSet::from_iter(runs().flat_map(|run| &run.links.regions() | &run.nodes.regions()));
        let options = regions.iter().map(|it| (it.to_string(), it.to_string()));
        let region = choice
            .menu("region", "Code region", [(String::new(), "All".into())].into_iter().chain(options))?
            .parse()
            .ok();
        let ways = [("mean", "Mean"), ("sum", "Sum")]
            .into_iter()
            .take(if regions.is_empty() && choice.get("rows").is_none() { 1 } else { 2 });
        let sums = choice.menu("rows", "Of a link's rows", ways)? == "sum";
        for (kind, label) in [("job", "Job"), ("communicator", "Communicator")] {
            let groups = runs().flat_map(|run| &run.groups).filter(|group| group.kind == kind);
            choice.menu(kind, label, or_none("All", groups.map(|group| group.name.as_str()).collect()))?;
        }
        let mut frames = Vec::new();
        for &Shown { run, moment, .. } in shown {
            let (topology, chosen) = (&*run.topology, chosen_nodes(run, choice)?);
            let node_passes = Vec::from_iter(
                (0..topology.nodes.len()).map(|node| chosen.as_ref().is_none_or(|it| it.contains(&node))),
            );
            let passes = Vec::from_iter(topology.links.iter().map(|link| {
                let ends = [link.source.node, link.target.node];
                match ends.into_iter().find(|&node| topology.is_host(node)) {
                    Some(host) => node_passes[host],
                    None => run.belongs.0 && node_passes[ends[0]] || run.belongs.1 && node_passes[ends[1]],
                }
            }));
            let values = |table: &Table, field: &str, passes: &[bool]| {
                let all = table.values(field, passes.len(), region, moment, sums);
                Vec::from_iter(all.into_iter().zip(passes).map(|(value, &passes)| value.filter(|_| passes)))
            };
            let (values, node_values) =
                (values(&run.links, &field, &passes), values(&run.nodes, &node_field, &node_passes));
            let (field, node_field, link, (scale, node_scale)) =
                (field.clone(), node_field.clone(), choice.get("link").map(String::from), Default::default());
            frames.push(Frame {
                topology,
                field,
                node_field,
                values,
                node_values,
                passes,
                node_passes,
                scale,
                node_scale,
                link,
            });
        }
        let unit = runs().find_map(|run| run.links.fields.get(&field)).map_or("", |field| &field.0);
        let mut scale = Scale::over(frames.iter().flat_map(|frame| frame.values.iter().flatten().copied()), unit);
        let bound = |name: &str| {
            let parse = |text: &str| {
                text.trim()
                    .parse()
                    .ok()
                    .filter(|it: &f64| it.is_finite())
                    .ok_or(format!("`{name}` must be a number, and is `{text}`"))
            };
            choice.get(name).map(parse).transpose()
        };
        (scale.low, scale.high) = match (bound("low")?, bound("high")?) {
            (Some(low), Some(high)) if low > high => return Err("`low` is above `high`".into()),
            (low, high) => (
                low.unwrap_or(scale.low.min(high.unwrap_or(f64::MAX))),
                high.unwrap_or(scale.high.max(low.unwrap_or(f64::MIN))),
            ),
        };
        let node_scale = Scale::over(frames.iter().flat_map(|frame| frame.node_values.iter().flatten().copied()), "");
        frames.iter_mut().for_each(|frame| (frame.scale, frame.node_scale) = (scale.clone(), node_scale.clone()));
        Ok(frames)
    }

    pub fn stats(&self, links: &[usize]) -> Option<Stats> {
        Stats::of(links.iter().filter_map(|&link| self.values[link]))
    }

    pub fn is_out(&self, links: &[usize]) -> bool {
        !links.is_empty() && links.iter().all(|&link| !self.passes[link])
    }

    /// The colour of some links' maximum or mean.
    pub fn paint(&self, links: &[usize], peaks: bool) -> Paint {
        let value = self.stats(links).map(|stats| if peaks { stats.max } else { stats.mean });
        if self.is_out(links) { Paint::Faded } else { self.scale.paint(value) }
    }

    pub fn told(&self, link: usize) -> String {
        if self.passes[link] { self.scale.told(self.values[link]) } else { "filtered out".into() }
    }

    /// The highest first, and those with no data last.
    pub fn ranked(&self, links: &[usize]) -> Vec<usize> {
        let (mut links, rank) = (links.to_vec(), |link: &usize| self.values[*link].unwrap_or(f64::MIN));
        links.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
        links
    }

    /// A tooltip with a heading, the figures of some links, and each of those.
    pub fn tip(&self, heading: &str, links: &[usize]) -> String {
        let mut lines = Vec::from_iter([heading.to_owned()].into_iter().filter(|heading| !heading.is_empty()));
        let missing = links.iter().filter(|&&link| self.passes[link] && self.values[link].is_none()).count();
        if links.is_empty() {
            lines.push("no link".into());
        } else if links.len() > 2 {
            lines.push(format!("{} links, {missing} with no data", links.len()));
            lines.extend(
                self.stats(links)
                    .map(|it| format!("maximum {}, mean {}", self.scale.text(it.max), self.scale.text(it.mean))),
            );
        }
        let listed = if links.len() > MOST_LISTED { 10 } else { links.len() };
        lines.extend(
            self.ranked(links)[..listed]
                .iter()
                .map(|&link| format!("{}: {}", self.topology.link_name(link), self.told(link))),
        );
        lines.extend((listed < links.len()).then(|| format!("and {} more", links.len() - listed)));
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_small_number_never_reads_as_zero_and_a_large_one_keeps_its_digits() {
        let texts = [0.0, -0.0, 0.25, 0.000_012_34, 1.0 / 3.0, 999.96, 32_321_586.0, -1234.4].map(super::number);
        assert_eq!(texts, ["0", "0", "0.25", "1.234e-5", "0.3333", "1000", "32,321,586", "-1,234"]);
    }
}
