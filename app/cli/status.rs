//! `cairn status` and `cairn log`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use cairn_core::graph::compress;
use cairn_proto::text::printable;
use cairn_runtime::client::{Host, Route, Status};

use super::diagnostics::count;
use super::remote::{Remote, show};
use super::{Global, hosts, spy, table, zoom};

/// Show the hosts, and what each route has produced, delivered and lost
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: Remote,
}

/// Show who has changed what
#[derive(clap::Args)]
pub struct Log {
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let status = self.remote.connect(global)?.status()?;
        show(global, &status, |out| print(out, &status))
    }
}

impl Log {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let log = self.remote.connect(global)?.log()?;
        show(global, &serde_json::json!({ "log": log }), |out| {
            if log.is_empty() {
                writeln!(out, "nothing has been changed yet")?;
            }
            let rows =
                log.iter().map(|it| [to_the_second(&it.time), it.who.clone(), it.what.clone(), it.detail.clone()]);
            table::print(out, "", ["TIME", "WHO", "WHAT", "DETAIL"], rows)
        })
    }
}

fn to_the_second(time: &str) -> String {
    time.split_once('.').map_or(time.into(), |(seconds, _)| format!("{seconds}Z"))
}

fn print(out: &mut impl Write, status: &Status) -> io::Result<()> {
    match status.graph {
        Some(number) => write!(out, "graph {number}")?,
        None => write!(out, "no graph is deployed")?,
    }
    if let Some(canary) = &status.canary {
        write!(out, ", and graph {} on the canary {}", canary.graph, canary.hosts)?;
    }
    writeln!(out, "; {}", count(status.subscriptions as usize, "subscriber", "subscribers"))?;
    table::print(out, "\n", ["HOSTS", "STATE", "GRAPH", "NOTE"], host_rows(status))?;

    // Routes of earlier graphs that have delivered everything are of no more concern, one by one.
    let is_done = |it: &&Route| it.guarantee.is_none() && it.delivered == it.produced;
    let (done, routes): (Vec<&Route>, Vec<&Route>) = status.routes.iter().partition(is_done);
    let earlier = done.iter().map(|it| it.produced).reduce(u64::saturating_add).map(|records| {
        let name = format!("({})", count(done.len(), "earlier route", "earlier routes"));
        [name, records.to_string(), records.to_string(), "0".into(), "0".into(), String::new()]
    });
    let row = |it: &&Route| {
        let guarantee = it.guarantee.map_or("(an earlier graph's)".into(), |guarantee| guarantee.to_string());
        let [produced, delivered, pending, lost] =
            [it.produced, it.delivered, it.pending, it.lost].map(|n| n.to_string());
        [it.route.clone(), produced, delivered, pending, lost, guarantee]
    };
    table::print(
        out,
        "\n",
        ["ROUTE", "PRODUCED", "DELIVERED", "PENDING", "LOST", "GUARANTEE"],
        routes.iter().map(row).chain(earlier),
    )?;
    status.notes.iter().try_for_each(|note| writeln!(out, "  {}", printable(note)))?;
    for route in routes {
        route_notes(route)
            .into_iter()
            .try_for_each(|note| writeln!(out, "  {}", printable(&format!("{}: {note}", route.route))))?;
    }

    let mut sinks: BTreeMap<_, (Vec<&str>, u64)> = BTreeMap::new();
    for sink in &status.sinks {
        let (hosts, written) = sinks.entry((&sink.sink, &sink.trouble)).or_default();
        hosts.push(&sink.host);
        *written = written.saturating_add(sink.written);
    }
    let rows = sinks.into_iter().map(|((sink, trouble), (hosts, written))| {
        [sink.clone(), compress(hosts), written.to_string(), trouble.clone().unwrap_or("ok".into())]
    });
    table::print(out, "\n", ["SINK", "HOSTS", "WRITTEN", "STATE"], rows)?;

    let mut notes: BTreeMap<_, (Vec<&str>, u64)> = BTreeMap::new();
    for sink in &status.sinks {
        for (reason, count) in &sink.notes {
            let (hosts, total) = notes.entry((&sink.sink, reason)).or_default();
            hosts.push(&sink.host);
            *total = total.saturating_add(*count);
        }
    }
    let rows = notes
        .into_iter()
        .map(|((sink, reason), (hosts, total))| [sink.clone(), compress(hosts), total.to_string(), reason.clone()]);
    table::print(out, "\n", ["SINK", "HOSTS", "COUNT", "NOTE"], rows)?;

    let notes = status.stones.iter().flat_map(|stone| {
        let dropped = stone.dropped.iter().map(|(why, count)| format!("dropped {count}: {why}"));
        dropped.chain(stone.warnings.iter().cloned()).map(|note| [stone.stone.clone(), stone.hosts.clone(), note])
    });
    table::print(out, "\n", ["STONE", "HOSTS", "NOTE"], notes)?;
    spy::print(out, "\n", &status.troubled_spies)?;
    let mut alerts: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    status.alerts.iter().for_each(|alert| alerts.entry(&alert.alert).or_default().push(alert));
    let rows = alerts.into_iter().map(|(name, all)| {
        let first = all.iter().map(|alert| to_the_second(&alert.since)).min().unwrap_or_default();
        [name.into(), compress(all.iter().map(|alert| &alert.host)), first]
    });
    table::print(out, "\n", ["ALERT", "HOSTS", "SINCE"], rows)?;
    zoom::print(out, "\n", &status.zooms)?;
    hosts::print(out, "\n", &status.silences)
}

/// One row for the hosts of which the same can be said.
fn host_rows(status: &Status) -> impl Iterator<Item = [String; 4]> {
    let note = |host: &Host| {
        let notes = [
            host.since
                .as_ref()
                .filter(|_| host.state != cairn_runtime::client::HostState::Up)
                .map(|it| format!("since {}", to_the_second(it))),
            host.relay.as_ref().map(|address| format!("relay at {address}")),
            host.via.as_ref().map(|relay| format!("joined through {relay}")),
            (host.crashes > 0)
                .then(|| format!("{}, so its counts may be short", count(host.crashes as usize, "crash", "crashes"))),
            host.trouble.clone(),
        ];
        notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
    };
    let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    status
        .hosts
        .iter()
        .for_each(|host| groups.entry((host.state, host.graph, note(host))).or_default().push(&host.host));
    let rows = groups.into_iter().map(|((state, graph, note), hosts)| {
        let graph = graph.filter(|&number| number > 0).map_or("-".into(), |number| number.to_string());
        [compress(hosts), format!("{state:?}").to_lowercase(), graph, note]
    });
    let absent = Some(&status.absent).filter(|hosts| !hosts.is_empty());
    rows.chain(absent.map(|hosts| [hosts, "absent", "-", "listed in the graph, and never joined"].map(String::from)))
}

fn route_notes(route: &Route) -> Vec<String> {
    let mut notes: Vec<String> = route.reasons.iter().map(|(why, count)| format!("{count} lost: {why}")).collect();
    notes.extend(route.caveats.iter().cloned());
    if route.guarantee.is_some() && route.route.matches(" > ").count() > 1 && (2..=16).contains(&route.senders.len()) {
        let shares: Vec<_> =
            route.senders.iter().map(|(receiver, senders)| format!("{senders} to {receiver}")).collect();
        notes.push(format!("senders: {}", shares.join(", ")));
    }
    if !route.outdated.is_empty() {
        notes.push(format!("counted as of their last answer: {}", route.outdated));
    }
    notes
}
