//! Asks every host for its clock and its credential, and revokes credentials.

use cairn_core::graph::compress;
use cairn_proto::wire::{self, order::What};

use super::Ranger;
use crate::client::checkup::{Checkup, Revocation};
use crate::clock;

/// Every host is sent the whole list.
const MAX_REVOKED: usize = 4096;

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

    /// `own` is the serial number of the credential that asks.
    pub(super) async fn revoke(&self, who: &str, own: &str, request: wire::Revoke) -> Result<Revocation, String> {
        let wire::Revoke { serials, force } = request;
        let (hosts, mut cut_off) = (self.examine().await, Vec::new());
        for serial in &serials {
            let holders = Vec::from_iter(hosts.iter().filter(|it| it.serial == *serial).map(|it| it.host.as_str()));
            if !Revocation::is_serial(serial) {
                return Err("a serial number is 32 hexadecimal digits".into());
            } else if serial == own || holders.contains(&&*self.me.name) {
                let whose = if serial == own { "this command's own" } else { "the ranger's" };
                return Err(format!("{serial} is {whose} credential; renew it first, and then revoke this number"));
            } else if holders.len() > 1 && !force {
                let holders = compress(holders);
                return Err(format!(
                    "{holders} have no other credential than {serial}; give them a renewed one, or pass --force"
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
        // A host whose connection this closes gets the list as it joins again.
        self.ask(|_| Some(What::Relays(relays.clone()))).await;
        let is_known = |relay: &&String| hosts.binary_search_by(|it| it.host.cmp(relay)).is_ok();
        let uninformed = compress(relays.addresses.keys().filter(|relay| !is_known(relay)));
        Ok(Revocation { serials, cut_off: compress(cut_off), uninformed })
    }
}
