//! The state of the cluster. Hosts are asked when a client asks, so that they send nothing for it otherwise.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_core::graph::compress;
use cairn_core::node::Epoch;
use cairn_proto::Time;
use cairn_proto::wire::{self, order::What, spy_report::State};

use super::Ranger;
use super::accounts::{add, add_counts};
use super::commands::{everyone, hosts};
use super::members::{Answers, Member};
use super::standing::holds;
use crate::client::{
    Alert, Canary, Host, HostState, Route, Silence, SinkStatus, Spies, SpyState, SpyStatus, Status, StoneStatus, Zoom,
};
use crate::clock;
use crate::daemon::lock;

fn seconds(nanos: u64) -> f64 {
    Duration::from_nanos(nanos).as_secs_f64()
}

fn some(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

fn reports(answers: &Answers) -> impl Iterator<Item = (&String, &wire::Report)> {
    answers.answered.iter().filter_map(|(host, answer)| Some((host, answer.report.as_ref()?)))
}

pub(super) fn spy_states(answers: &Answers) -> impl Iterator<Item = SpyStatus> {
    reports(answers).flat_map(|(host, report)| {
        report.spies.iter().map(|spy| SpyStatus {
            host: host.clone(),
            spy: spy.name.clone(),
            kind: spy.kind.clone(),
            state: match spy.state() {
                State::Off => SpyState::Off,
                State::Running => SpyState::Running,
                State::Unsupported => SpyState::Unsupported,
                State::Stalled => SpyState::Stalled,
                State::Failed => SpyState::Failed,
                State::Ended => SpyState::Ended,
            },
            why: some(&spy.why),
            every: spy.every.map(seconds),
            set_by: spy.set_by.clone(),
            remaining: spy.remaining.map(seconds),
            samples: spy.samples,
            records: spy.records,
            rejected: spy.rejected,
            cpu: (spy.cpu > 0).then(|| seconds(spy.cpu)),
        })
    })
}

fn host(member: &Member, answered: bool, relays: &wire::Relays) -> Host {
    Host {
        host: member.me.name.to_string(),
        state: match member.stopped {
            true => HostState::Stopped,
            false if answered => HostState::Up,
            false => HostState::Silent,
        },
        since: member.since.filter(|_| answered || member.session.is_none()).map(|time| time.to_string()),
        graph: member.account.latest.as_ref().map(|report| Epoch(report.epoch).number()),
        via: member.session.as_ref().and_then(|session| session.via.clone()),
        relay: relays.addresses.get(&*member.me.name).cloned(),
        version: member.software.clone(),
        crashes: member.account.crashes,
        trouble: member.trouble.clone(),
    }
}

impl Ranger {
    pub(super) async fn spies(&self, text: &str) -> Result<Spies, String> {
        let plan = self.archive.plan(self.archive.state().current);
        let hosts = hosts(&plan.graph, text)?.unwrap_or_else(everyone);
        self.check_known(&hosts, &plan.graph)?;
        let answers = self.ask(|me| me.is_in(&hosts).then_some(What::Report(wire::Nothing {}))).await;
        let named = hosts.intersection(&plan.graph.named_hosts());
        Ok(Spies {
            spies: spy_states(&answers).collect(),
            unreachable: compress(self.absent(&named).chain(answers.silent)),
        })
    }

    pub(super) async fn status(&self) -> Status {
        let answers = self.ask(|_| Some(What::Report(wire::Nothing {}))).await;
        let (state, now, relays) = (self.archive.state(), clock::now(), self.relays());
        let answered = |name: &String| answers.answered.binary_search_by(|(host, _)| host.cmp(name)).is_ok();
        let mut hosts: Vec<Host> =
            self.members.iter().map(|member| host(&member, answered(member.key()), &relays)).collect();
        hosts.sort_by(|a, b| a.host.cmp(&b.host));
        let sinks = reports(&answers).flat_map(|(host, report)| {
            let status = |sink: &wire::SinkReport| SinkStatus {
                sink: sink.name.clone(),
                host: host.clone(),
                written: sink.written,
                trouble: some(&sink.trouble),
                notes: sink.notes.clone(),
            };
            report.sinks.iter().map(status)
        });
        let zoom = |(zoom, host, remaining, cause): (&str, &str, Duration, &str)| Zoom {
            zoom: zoom.into(),
            host: host.into(),
            remaining: remaining.as_secs_f64(),
            cause: cause.into(),
        };
        let plans = self.archive.plans();
        let has_sink = |name: &str| plans.iter().any(|plan| plan.graph.stones.iter().any(|def| def.name == name));
        let deployed = |zoom: &Zoom| plans.iter().any(|plan| plan.graph.zoom(&zoom.zoom).is_ok());
        let zooms = lock(&self.arbiter).running(now.mono).map(zoom).filter(deployed).collect();
        let silences =
            state.standing.silences.iter().filter(|silence| holds(silence.until, now.wall)).map(|silence| Silence {
                hosts: silence.hosts.to_string(),
                remaining: silence.until.map(|until| until.since(now.wall).as_secs_f64()),
                reason: some(&silence.reason),
                who: silence.who.clone(),
            });
        let troubled = |spy: &SpyStatus| match spy.state {
            SpyState::Stalled | SpyState::Failed => true,
            SpyState::Running if spy.why.is_some() => true,
            _ => spy.rejected > 0,
        };
        let unlisted = reports(&answers).map(|(_, report)| report.more_alerts).fold(0, u64::saturating_add);
        Status {
            graph: Some(state.current.number()).filter(|&number| number > 0),
            canary: state
                .canary
                .as_ref()
                .map(|canary| Canary { graph: canary.epoch.number(), hosts: canary.hosts.to_string() }),
            hosts,
            absent: compress(self.absent(&self.archive.plan(state.current).graph.named_hosts())),
            routes: self.routes(answered),
            sinks: sinks.filter(|sink| sink.trouble.is_some() || has_sink(&sink.sink)).collect(),
            notes: plans
                .iter()
                .flat_map(|plan| self.dead_ends(&plan.graph))
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .chain((unlisted > 0).then(|| format!("{unlisted} more alerts fire than are listed")))
                .collect(),
            alerts: alerts(&answers),
            rates: rates(&answers),
            jobs: self.held_jobs(),
            stones: stones(&answers),
            troubled_spies: spy_states(&answers).filter(troubled).collect(),
            zooms,
            silences: silences.collect(),
            subscriptions: lock(&self.subscribers).len() as u64,
        }
    }

    /// The routes of the deployed graphs in their order, and then earlier ones that carried records.
    fn routes(&self, answered: impl Fn(&String) -> bool) -> Vec<Route> {
        #[derive(Default)]
        struct Sum {
            counts: wire::RouteReport,
            senders: BTreeMap<String, u64>,
            outdated: Vec<String>,
        }
        let mut sums: BTreeMap<u64, Sum> = BTreeMap::new();
        for member in &self.members {
            let answered = answered(member.key());
            for route in member.account.routes() {
                let sum = sums.entry(route.id).or_default();
                sum.counts.name.clone_from(&route.name);
                add(&mut sum.counts, route);
                if answered && !route.peer.is_empty() {
                    *sum.senders.entry(route.peer.clone()).or_default() += 1;
                } else if !answered && !member.stopped {
                    sum.outdated.push(member.key().clone());
                }
            }
        }
        let route = |Sum { counts, senders, outdated }: Sum| Route {
            route: counts.name,
            guarantee: None,
            caveats: Vec::new(),
            produced: counts.produced,
            delivered: counts.delivered,
            pending: counts.pending,
            lost: counts.lost.values().fold(0, |sum, count| count.saturating_add(sum)),
            reasons: counts.lost,
            senders,
            outdated: compress(outdated),
        };
        let (mut routes, mut seen) = (Vec::new(), std::collections::BTreeSet::new());
        for promise in self.archive.plans().iter().flat_map(|plan| plan.routes.promises(&plan.graph)) {
            if seen.insert(promise.id) {
                let counts = route(sums.remove(&promise.id.0).unwrap_or_default());
                routes.push(Route {
                    route: promise.route,
                    guarantee: Some(promise.guarantee),
                    caveats: promise.caveats,
                    ..counts
                });
            }
        }
        routes.extend(sums.into_values().map(route).filter(|route| route.produced > 0));
        routes
    }
}

fn alerts(answers: &Answers) -> Vec<Alert> {
    let alert = |firing: &wire::Firing| Alert {
        alert: firing.stone.clone(),
        host: firing.host.clone(),
        since: Time(firing.since).to_string(),
        groups: firing.groups,
    };
    reports(answers).flat_map(|(_, report)| &report.alerts).map(alert).collect()
}

/// A host that has not measured its rate yet, as one that has just joined, is left out of the sum.
fn rates(answers: &Answers) -> BTreeMap<String, Option<f64>> {
    let mut rates = BTreeMap::<String, Option<f64>>::new();
    for flow in reports(answers).flat_map(|(_, report)| &report.flows) {
        let sum = rates.entry(flow.stream.clone()).or_default();
        *sum = sum.iter().copied().chain(flow.rate).reduce(|sum, rate| sum + rate);
    }
    rates
}

fn stones(answers: &Answers) -> Vec<StoneStatus> {
    let mut stones: BTreeMap<&str, (StoneStatus, Vec<&String>)> = BTreeMap::new();
    for (host, stone) in
        reports(answers).flat_map(|(host, report)| report.stones.iter().map(move |stone| (host, stone)))
    {
        let (status, hosts) = stones.entry(&stone.name).or_default();
        add_counts(&mut status.dropped, &stone.dropped);
        status.warnings.extend(stone.warnings.iter().cloned());
        hosts.extend((!stone.dropped.is_empty() || !stone.warnings.is_empty()).then_some(host));
    }
    let noted = stones.into_iter().filter(|(_, (_, hosts))| !hosts.is_empty());
    noted.map(|(name, (status, hosts))| StoneStatus { stone: name.into(), hosts: compress(hosts), ..status }).collect()
}
