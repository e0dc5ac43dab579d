//! The energy that a node has used from one read to the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::clock;
use crate::energy::used;
use crate::jobs::Account;
use crate::probe::files;
use crate::procfs::Root;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Energy {
    /// Microjoules, by zone.
    readings: BTreeMap<String, u64>,
    /// When those were read, in nanoseconds.
    at: u64,
    /// Whether any of the counters wraps.
    pub wraps: bool,
}

/// What came of one read.
pub struct Spent {
    joules: f64,
    /// Whether some could not be counted.
    short: bool,
    cap: Option<f64>,
}

/// A name, a reading and its range.
type Zone = (String, u64, Option<u64>);

/// The zones that no other contains, and their cap in watts.
fn zones(root: &Root) -> (Vec<Zone>, Option<f64>) {
    let number = |path| files::text(path)?.split(' ').next()?.parse::<u64>().ok();
    let cray = root.sys("cray/pm_counters");
    if let Some(joules) = number(cray.join("energy")) {
        let cap = number(cray.join("power_cap")).filter(|&watts| watts > 0).map(|watts| watts as f64);
        return (vec![("node".into(), joules.saturating_mul(1_000_000), None)], cap);
    }
    let (mut zones, mut caps) = (Vec::new(), Vec::new());
    let listed = files::try_list(&root.sys("class/powercap")).unwrap_or_default();
    for (id, dir) in listed.into_iter().filter(|(id, _)| id.starts_with("intel-rapl:")) {
        let name = files::text(dir.join("name")).unwrap_or_default();
        if name.starts_with("package") {
            let is_capped = number(dir.join("enabled")) == Some(1);
            caps.push(number(dir.join("constraint_0_power_limit_uw")).filter(|&cap| is_capped && cap > 0));
        } else if name != "dram" {
            continue;
        }
        let range = number(dir.join("max_energy_range_uj")).filter(|&range| range > 0);
        zones.extend(number(dir.join("energy_uj")).map(|reading| (id, reading, range)));
    }
    let cap = caps.into_iter().map(|cap| Some(cap? as f64 / 1e6)).sum::<Option<f64>>().filter(|&watts| watts > 0.0);
    (zones, cap)
}

impl Energy {
    /// `None` on a node with no meter that may be read.
    pub fn read(&mut self, root: &Root) -> Option<Spent> {
        let ((zones, cap), now) = (zones(root), clock::mono().0);
        let before = std::mem::replace(&mut self.readings, zones.iter().map(|zone| (zone.0.clone(), zone.1)).collect());
        let nanos = now.saturating_sub(std::mem::replace(&mut self.at, now));
        self.wraps = zones.iter().any(|(name, ..)| name != "node");
        let change = |(name, reading, range): &Zone| match name.as_str() {
            "node" => reading.checked_sub(*before.get(name)?),
            _ => used(*before.get(name)?, *reading, *range, nanos),
        };
        let changes: Vec<u64> = zones.iter().filter_map(change).collect();
        let (joules, most) = (changes.iter().map(|&it| it as f64 / 1e6).sum(), zones.len().max(before.len()));
        (most > 0).then_some(Spent { joules, short: changes.len() < most, cap })
    }
}

impl Spent {
    /// Opens the account of a job that begins at this read.
    pub fn open(&self, account: &mut Account) {
        account.set("energy_joules", 0.0).flag("energy_apportioned", false);
        account.set("power_cap_watts", self.cap).flag("power_cap_changed", false);
    }

    /// Charges a job its `share`, or all if it has the node to itself.
    pub fn charge(&self, share: Option<f64>, account: &mut Account) {
        if self.short || account.get("energy_joules").is_none() {
            account.bound(&["energy_joules"]);
        } else {
            let has_changed = account.number("power_cap_watts") != self.cap;
            account.flag("power_cap_changed", has_changed);
        }
        account.add("energy_joules", self.joules * share.unwrap_or(1.0)).flag("energy_apportioned", share.is_some());
        account.lower("power_cap_watts", self.cap);
    }
}
