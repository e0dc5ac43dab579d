//! The alerts that fire on this node, for its report.

use std::collections::BTreeMap;

use cairn_proto::{Time, wire};

/// A report must fit a notice of 4 MiB.
const MAX_BYTES: usize = 2 << 20;
/// What an entry takes besides its two names.
const ENTRY_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Alerts {
    listed: BTreeMap<(String, String), (Time, u64)>,
    bytes: usize,
    unlisted: u64,
}

impl Alerts {
    pub fn add(&mut self, stone: &str, host: &str, since: Time) {
        let key = (stone.to_owned(), host.to_owned());
        if let Some((first, groups)) = self.listed.get_mut(&key) {
            (*first, *groups) = (since.min(*first), *groups + 1);
        } else if self.bytes + stone.len() + host.len() < MAX_BYTES {
            self.bytes += stone.len() + host.len() + ENTRY_BYTES;
            self.listed.insert(key, (since, 1));
        } else {
            self.unlisted += 1;
        }
    }

    /// Those that fit, and how many do not.
    pub fn finish(self) -> (Vec<wire::Firing>, u64) {
        let firing = |((stone, host), (Time(since), groups))| wire::Firing { stone, host, since, groups };
        (self.listed.into_iter().map(firing).collect(), self.unlisted)
    }
}
