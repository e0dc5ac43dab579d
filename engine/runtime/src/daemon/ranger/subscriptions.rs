//! Subscriptions: the hosts choose the records, and the ranger passes them on.

use std::sync::Arc;
use std::time::Duration;

use cairn_core::expr::Expr;
use cairn_core::graph::{Graph, HostSet, Producer, StreamId};
use cairn_core::node::{Me, Plan};
use cairn_proto::codec::Decoder;
use cairn_proto::wire::{self, order::What};
use tokio::time::{sleep, timeout};

use super::Ranger;
use super::commands::hosts;
use crate::daemon::feed::Feed;
use crate::daemon::server::Caller;
use crate::daemon::{lock, random};
use crate::transport::{Reader, TransportError, Writer};

const MAX_SUBSCRIPTIONS: usize = 256;
/// How long a ranger that is stopping lets subscribers take what waits for them.
const LAST_RECORDS: Duration = Duration::from_secs(1);

pub(super) struct Subscriber {
    tap: wire::Tap,
    /// The hosts that are told of it. A look at one host then costs the others nothing.
    reach: HostSet,
    feed: Arc<Feed>,
}

/// The hosts on which a graph may have records for a subscription.
fn reach(tap: &wire::Tap, graph: &Graph) -> HostSet {
    let Ok(stream) = graph.stream(&tap.stream).map(|id| &graph.streams[id.0]) else { return HostSet::default() };
    let is_own = matches!(stream.producer, Producer::Spy(at) if !graph.spies[at].blueprint.outline.other_hosts);
    let about = HostSet::parse_listed(&tap.hosts).ok().filter(|_| is_own && !tap.hosts.is_empty());
    about.map_or_else(|| stream.on.clone(), |hosts| hosts.intersection(&stream.on))
}

fn check_condition(tap: &wire::Tap, graph: &Graph, stream: StreamId) -> Result<(), String> {
    if tap.condition.is_empty() {
        return Ok(());
    }
    let condition = Expr::parse(&tap.condition).map_err(|problem| problem.to_string())?;
    let checked = condition.check_condition(&graph.streams[stream.0].shapes);
    checked.map(drop).map_err(|problems| problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
}

impl Ranger {
    pub(super) fn feed(&self, tap: u64) -> Option<Arc<Feed>> {
        lock(&self.subscribers).get(&tap).map(|subscriber| subscriber.feed.clone())
    }

    pub(super) fn taps(&self, host: &Me) -> What {
        let subscribers = lock(&self.subscribers);
        let own = subscribers.values().filter(|subscriber| host.is_in(&subscriber.reach));
        What::Taps(wire::Taps { taps: own.map(|subscriber| subscriber.tap.clone()).collect() })
    }

    /// Checks a subscription, and gives its id once the hosts have it, with those that did not answer.
    pub(super) async fn subscribe(&self, mut tap: wire::Tap) -> Result<(u64, String), String> {
        let (plan, stream) = self.find(|graph| graph.stream(&tap.stream))?;
        check_condition(&tap, &plan.graph, stream).map_err(|why| format!("the condition is wrong: {why}"))?;
        let hosts = hosts(&plan.graph, &tap.hosts)?;
        if let Some(hosts) =
            hosts.as_ref().filter(|_| plan.graph.spies.iter().all(|spy| !spy.blueprint.outline.other_hosts))
        {
            self.check_known(hosts, &plan.graph)?;
        }
        let on = &plan.graph.streams[stream.0].on;
        let (id, wanted) =
            (u64::from_le_bytes(random()), hosts.as_ref().map_or(on.clone(), |hosts| hosts.intersection(on)));
        (tap.id, tap.hosts) = (id, hosts.map(|hosts| hosts.to_string()).unwrap_or_default());
        let reach = self.archive.plans().iter().fold(HostSet::default(), |all, it| all.union(&reach(&tap, &it.graph)));
        match &mut *lock(&self.subscribers) {
            all if all.len() >= MAX_SUBSCRIPTIONS => {
                return Err(format!("the ranger has {MAX_SUBSCRIPTIONS} subscribers already"));
            }
            all => _ = all.insert(id, Subscriber { tap, reach: reach.clone(), feed: Arc::default() }),
        }
        let silent = self.send_taps(&reach).await.into_iter().filter(|host| wanted.contains(host));
        Ok((id, cairn_core::graph::compress(silent)))
    }

    /// Gives the hosts that did not answer.
    async fn send_taps(&self, hosts: &HostSet) -> Vec<String> {
        self.ask(|me| me.is_in(hosts).then(|| self.taps(me))).await.silent
    }

    /// Gives the subscriptions to the hosts that `graph` brings their streams to.
    pub(super) fn widen_subscriptions(&self, graph: &Graph) {
        let mut grown = HostSet::default();
        for subscriber in lock(&self.subscribers).values_mut() {
            let wider = subscriber.reach.union(&reach(&subscriber.tap, graph));
            if wider != subscriber.reach {
                (grown, subscriber.reach) = (grown.union(&wider), wider);
            }
        }
        for member in self.members.iter().filter(|member| !grown.is_empty() && member.me.is_in(&grown)) {
            member.send((self.taps(&member.me), None));
        }
    }

    /// Sends a subscription's records until either end has had enough.
    pub(super) async fn serve_subscriber(&self, id: u64, mut writer: Writer, mut reader: Reader) {
        if let Some(feed) = self.feed(id) {
            tokio::select! {
                _ = async { feed.pump(&mut writer).await.map(|()| writer.finish()).ok()?.await.ok() } => {}
                _ = reader.next::<wire::Nothing>() => {}
            }
        }
        let reach = lock(&self.subscribers).remove(&id).map(|subscriber| subscriber.reach);
        self.send_taps(&reach.unwrap_or_default()).await;
    }

    /// Ends the subscriptions that a deploy has left with nothing to give.
    pub(super) fn drop_stale_subscriptions(&self) {
        for Subscriber { tap, feed, .. } in lock(&self.subscribers).values() {
            let plans = self.archive.plans();
            let check =
                |plan: &Arc<Plan>| Some(check_condition(tap, &plan.graph, plan.graph.stream(&tap.stream).ok()?));
            match plans.iter().filter_map(check).reduce(Result::or) {
                None => feed.end(tap.id, format!("a deploy has removed the stream `{}`", tap.stream)),
                Some(Err(why)) => feed.end(tap.id, format!("after a deploy the condition is wrong: {why}")),
                Some(Ok(())) => {}
            }
        }
    }

    pub(super) async fn end_subscriptions(&self, why: &str) {
        lock(&self.subscribers).values().for_each(|Subscriber { tap, feed, .. }| feed.end(tap.id, why.into()));
        let emptied = async {
            while !lock(&self.subscribers).is_empty() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        _ = timeout(LAST_RECORDS, emptied).await;
    }

    /// Takes a patrol's records for subscribers. It never waits for one of those.
    pub(super) async fn receive_taps(&self, caller: Caller, mut reader: Reader) -> Result<(), TransportError> {
        let (mut decoder, only_host) = (Decoder::default(), caller.only_host());
        while let Some(wire::Tapped { tap, batches, missed, .. }) = reader.next().await? {
            let batches = decoder.decode(batches).map_err(|error| reader.reject(error))?;
            let Some(feed) = self.feed(tap) else { continue };
            feed.miss(tap, missed);
            for batch in batches {
                match &only_host {
                    Some(host) if batch.records().any(|record| record.host() != host) => {
                        feed.miss(tap, batch.len() as u64)
                    }
                    _ => feed.push(tap, batch),
                }
            }
        }
        Ok(())
    }
}
