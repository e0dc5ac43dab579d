//! Asks every host for its clock and its credential, and revokes credentials.

use std::collections::{BTreeMap, BTreeSet};

use cairn_core::graph::compress;
use cairn_proto::wire::{self, order::What};

use super::Ranger;
use crate::client::checkup::{Checkup, Revocation};
use crate::clock;

/// Every host is sent the whole list.
const MAX_REVOKED: usize = 4096;
/// Sessions that are ending may seem to form a ring.
const MAX_DEPTH: usize = 16;

impl Ranger {
    /// A host of a release that has no such answer is left out.
    pub(super) async fn examine(&self) -> Vec<Checkup> {
        let asked = clock::now().wall;
        let answers = self.ask(|_| Some(What::Examine(wire::Nothing {}))).await;
        let checkup = |(host, answer): (String, wire::Answer)| {
            let is_stuck = |route: &wire::RouteReport| route.pending > 0 && route.peer.is_empty();
            let stuck = answer.report?.routes.into_iter().filter(is_stuck).map(|route| route.name).collect();
            Some(Checkup { stuck, ..Checkup::new(host, asked, answer.health?) })
        };
        answers.answered.into_iter().filter_map(checkup).collect()
    }

    /// For each host that is connected, the relays that it has joined through, the nearest first.
    fn ways(&self) -> BTreeMap<String, Vec<String>> {
        let sessions = self.members.iter().filter_map(|it| Some((it.key().clone(), it.session.as_ref()?.via.clone())));
        let via = BTreeMap::from_iter(sessions);
        let way = |host: &String| {
            std::iter::successors(via[host].clone(), |relay| via.get(relay)?.clone()).take(MAX_DEPTH).collect()
        };
        via.keys().map(|host| (host.clone(), way(host))).collect()
    }

    /// `own` is the serial number of the credential that asks.
    pub(super) async fn revoke(&self, who: &str, own: &str, request: wire::Revoke) -> Result<Revocation, String> {
        let wire::Revoke { serials, force } = request;
        let (hosts, mut cut_off) = (self.examine().await, Vec::new());
        let ways = self.ways();
        for serial in &serials {
            let holders =
                BTreeSet::from_iter(hosts.iter().filter(|it| it.serial == *serial).map(|it| it.host.as_str()));
            let behind = ways.iter().filter(|(_, way)| way.iter().any(|relay| holders.contains(relay.as_str())));
            let holders = &holders | &behind.map(|(host, _)| host.as_str()).collect();
            if !Revocation::is_serial(serial) {
                return Err("a serial number is 32 hexadecimal digits".into());
            } else if serial == own || holders.contains(&*self.me.name) {
                let whose = if serial == own { "this command's own" } else { "the ranger's" };
                return Err(format!("{serial} is {whose} credential; renew it first, and then revoke this number"));
            } else if holders.len() > 1 && !force {
                let holders = compress(holders);
                return Err(format!(
                    "{holders} would be cut off without {serial}; first give its holders a renewed one, or pass --force"
                ));
            }
            cut_off.extend(holders);
        }
        self.archive
            .change(|state| {
                state.revoked.extend(serials.iter().cloned());
                let too_many =
                    || format!("at most {MAX_REVOKED} credentials can be revoked; beyond that, make a new cluster");
                (state.revoked.len() <= MAX_REVOKED).then_some(()).ok_or_else(too_many)
            })
            .await?;
        self.archive.log(who, "revoke", serials.join(", ")).await;
        let relays = self.relays();
        // A host that has the list may close the way to those behind it, so the furthest go first and the ranger last.
        let depth = |host: &str| if *host == *self.me.name { 0 } else { 1 + ways.get(host).map_or(0, Vec::len) };
        for wave in (0..=1 + ways.values().map(Vec::len).max().unwrap_or(0)).rev() {
            self.ask(|me| (depth(&me.name) == wave).then(|| What::Relays(relays.clone()))).await;
        }
        let is_known = |relay: &&String| hosts.binary_search_by(|it| it.host.cmp(relay)).is_ok();
        let uninformed = compress(relays.addresses.keys().filter(|relay| !is_known(relay)));
        Ok(Revocation { serials, cut_off: compress(cut_off), uninformed })
    }
}
