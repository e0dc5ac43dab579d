//! The flags that choose hosts and a stretch of history, for `export`, `plot` and `replay`.

use std::sync::OnceLock;

use cairn_core::graph::HostSet;
use cairn_proto::Time;
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use cairn_runtime::client::history::Selection;

use super::Global;
use super::remote::Remote;
use crate::when;

#[derive(clap::Args)]
pub struct Range {
    /// Only the records about these hosts: a host list, or a group of the deployed graph
    #[arg(long, value_name = "HOSTS")]
    pub on: Option<String>,
    /// The first time: '2026-01-31 12:00' (UTC), '2026-01-31T13:00+01:00', Unix seconds, or 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Time>,
    /// The time after the last, written like --from
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Option<Time>,
    /// Only this long before --to, or before now
    #[arg(long, value_name = "TIME", conflicts_with = "from")]
    last: Option<Span>,
}

/// Read once, so that `--from 2h --to 1h` is exactly an hour.
pub fn now() -> Time {
    static NOW: OnceLock<Time> = OnceLock::new();
    *NOW.get_or_init(when::now)
}

pub fn moment(text: &str) -> Result<Time, String> {
    when::moment(text, now())
}

/// Reads `text` with the groups of a graph file that has passed its check. Its kinds need not be known here.
fn hosts_in(graph: &str, text: &str) -> anyhow::Result<HostSet> {
    let (file, mut groups) = (graph.parse::<toml::Table>().unwrap_or_default(), Default::default());
    for (name, value) in file.get("nodes").and_then(toml::Value::as_table).into_iter().flatten() {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let list = items.iter().filter_map(toml::Value::as_str).collect::<Vec<_>>().join(",");
        let hosts = HostSet::parse(&list, &groups).or_else(|_| HostSet::parse_listed(&list)).unwrap_or_default();
        groups.insert(name.clone(), hosts);
    }
    HostSet::parse(text, &groups).map_err(|problem| anyhow::anyhow!("--on: {}", printable(&problem.to_string())))
}

/// Advice for a selection that has no records.
pub fn why_none(selection: &Selection) -> String {
    let hosts = selection.hosts.as_ref().map(|hosts| {
        format!("check that --on means the hosts {hosts}, since a group is known only while its graph is at hand; ")
    });
    format!("{}`cairn query --tables` shows the times that history has", hosts.unwrap_or_default())
}

impl Range {
    /// What the flags choose of `table`. With no flags that is all of it, from `Time::MIN` to `Time::MAX`.
    pub fn selection(&self, table: &str, remote: &Remote, global: &Global) -> anyhow::Result<Selection> {
        let deployed = || Some(remote.connect(global).ok()?.graph().ok()?.text);
        self.selection_in(table, &self.on.as_ref().and_then(|_| deployed()).unwrap_or_default())
    }

    /// The same, with the groups of the graph file whose text is `graph`.
    pub fn selection_in(&self, table: &str, graph: &str) -> anyhow::Result<Selection> {
        let last = self.last.map(|last| self.to.unwrap_or_else(now) - last.0);
        let (from, to) = (self.from.or(last).unwrap_or(Time::MIN), self.to.unwrap_or(Time::MAX));
        anyhow::ensure!(from < to, "the range is empty: it starts at {from} and ends at {to}");
        let hosts = self.on.as_deref().map(|text| hosts_in(graph, text)).transpose()?;
        Ok(Selection { hosts, from, to, ..Selection::new(table) })
    }
}
