//! A node's Lustre and InfiniBand traffic during a job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::infiniband::Infiniband;
use crate::jobs::Account;
use crate::lustre::Lustre;
use crate::probe::{Found, Item, Probe};
use crate::procfs::Root;

pub const FIELDS: [&str; 4] = ["lustre_read_bytes", "lustre_write_bytes", "infiniband_rx_bytes", "infiniband_tx_bytes"];

/// For each of [`FIELDS`], the count of each mount or port. That is `None` if it cannot be read, as when it is full.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic([BTreeMap<String, Option<u64>>; 4]);

fn rows(mut probe: impl Probe) -> Vec<Item> {
    let mut found = Found::new(0, None, false);
    _ = probe.read(&mut found);
    found.rows
}

impl Traffic {
    pub fn read(root: &Root) -> Traffic {
        let mounts = rows(Lustre::totals(root));
        let mounts: Vec<_> = mounts.into_iter().filter(|row| row.text("role") == Some("client")).collect();
        let ports = rows(Infiniband(root.clone()));
        let counts = |rows: &[Item], field| {
            let key =
                |row: &Item| format!("{:?}", ["target", "device", "port"].map(|name| Some(row.get(name)?.to_string())));
            rows.iter().map(|row| (key(row), row.get(field).and_then(|count| count.as_u64()))).collect()
        };
        Traffic([
            counts(&mounts, "read_bytes"),
            counts(&mounts, "write_bytes"),
            counts(&ports, "rx_bytes"),
            counts(&ports, "tx_bytes"),
        ])
    }

    /// Charges the change since `before`. A counter that has come, gone or been cleared makes that a lower bound.
    pub fn charge(&self, before: &Traffic, account: &mut Account) {
        for ((field, now), before) in FIELDS.into_iter().zip(&self.0).zip(&before.0) {
            let changes: Vec<u64> =
                now.iter().filter_map(|(key, count)| (*count)?.checked_sub((*before.get(key)?)?)).collect();
            changes.iter().for_each(|&change| _ = account.add(field, change));
            if changes.len() < now.len().max(before.len()) {
                account.bound(&[field]);
            }
        }
    }
}
