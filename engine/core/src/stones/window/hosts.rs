//! Sets of hosts, small enough to keep one for each group of each window.

use serde::{Deserialize, Serialize};

/// A sparse bitmap of the numbers that a stone gave to host names: the words that are not zero, in order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct HostSet(Vec<(u32, u64)>);

impl HostSet {
    fn add_word(&mut self, word: u32, bits: u64) {
        match self.0.binary_search_by_key(&word, |&(word, _)| word) {
            Ok(at) => self.0[at].1 |= bits,
            Err(at) => self.0.insert(at, (word, bits)),
        }
    }

    pub fn insert(&mut self, host: usize) {
        self.add_word((host / 64) as u32, 1 << (host % 64));
    }

    pub fn merge(&mut self, other: &HostSet) {
        other.0.iter().for_each(|&(word, bits)| self.add_word(word, bits));
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(_, bits)| u64::from(bits.count_ones())).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.iter().flat_map(|&(word, bits)| {
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| word as usize * 64 + bit)
        })
    }
}

impl FromIterator<usize> for HostSet {
    fn from_iter<I: IntoIterator<Item = usize>>(hosts: I) -> HostSet {
        let mut set = HostSet::default();
        hosts.into_iter().for_each(|host| set.insert(host));
        set
    }
}
