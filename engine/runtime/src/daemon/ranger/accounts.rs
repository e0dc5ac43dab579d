//! What a host has produced, delivered and lost, over all of its runs that this ranger has seen.

use std::collections::BTreeMap;

use cairn_proto::wire::{Report, RouteReport};

/// The most routes of a host's earlier runs that are kept apart.
const MAX_ROUTES: usize = 256;
/// The most reasons that one sum keeps apart.
const MAX_REASONS: usize = 64;
const UNACKNOWLEDGED: &str = "the patrol stopped before they were acknowledged";

#[derive(Default)]
pub(super) struct Account {
    /// The last report of its present run.
    pub latest: Option<Report>,
    earlier: BTreeMap<u64, RouteReport>,
    /// How many runs ended with no last report, so that their counts are short.
    pub crashes: u64,
}

impl Account {
    /// Takes the last report of a run. What it left on disk stays pending until the next run counts that as its own.
    pub fn farewell(&mut self, report: Report) {
        self.latest = None;
        for mut route in report.routes {
            let unsure = route.pending.saturating_sub(route.on_disk);
            if unsure > 0 {
                add_counts(&mut route.lost, &[(UNACKNOWLEDGED.into(), unsure)].into());
            }
            route.pending -= unsure;
            self.keep(route);
        }
    }

    /// Notes that a new run has begun. Nobody knows what became of what a crashed one had pending.
    pub fn close_run(&mut self) {
        if let Some(report) = self.latest.take() {
            self.crashes += 1;
            report.routes.into_iter().for_each(|route| self.keep(route));
        }
        for route in self.earlier.values_mut() {
            route.produced = route.produced.saturating_sub(std::mem::take(&mut route.pending));
        }
    }

    fn keep(&mut self, route: RouteReport) {
        let known = self.earlier.len() < MAX_ROUTES || self.earlier.contains_key(&route.id);
        let (id, name) = if known { (route.id, route.name.clone()) } else { (0, "(earlier routes)".into()) };
        add(self.earlier.entry(id).or_insert_with(|| RouteReport { id, name, ..Default::default() }), &route);
    }

    pub fn routes(&self) -> impl Iterator<Item = &RouteReport> {
        self.latest.iter().flat_map(|report| &report.routes).chain(self.earlier.values())
    }
}

/// A patrol may say anything, so sums saturate.
pub(super) fn add(total: &mut RouteReport, route: &RouteReport) {
    total.produced = total.produced.saturating_add(route.produced);
    total.delivered = total.delivered.saturating_add(route.delivered);
    total.pending = total.pending.saturating_add(route.pending);
    add_counts(&mut total.lost, &route.lost);
}

pub(super) fn add_counts(totals: &mut BTreeMap<String, u64>, counts: &BTreeMap<String, u64>) {
    for (reason, count) in counts {
        let known = totals.len() < MAX_REASONS || totals.contains_key(reason);
        let total = totals.entry(if known { reason.clone() } else { "other reasons".into() }).or_default();
        *total = total.saturating_add(*count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(route: RouteReport) -> Report {
        Report { routes: vec![route], ..Default::default() }
    }

    fn sum(account: &Account) -> RouteReport {
        let mut total = RouteReport::default();
        account.routes().for_each(|route| add(&mut total, route));
        total
    }

    #[test]
    fn records_left_on_disk_count_once_and_those_left_in_memory_are_lost() {
        let mut account = Account::default();
        account.farewell(report(RouteReport {
            produced: 10,
            delivered: 5,
            pending: 5,
            on_disk: 3,
            ..Default::default()
        }));
        let lost: BTreeMap<_, _> = [(UNACKNOWLEDGED.to_owned(), 2)].into();
        let stopped = RouteReport { produced: 10, delivered: 5, pending: 3, lost, ..Default::default() };
        assert_eq!(sum(&account), stopped);
        account.close_run();
        account.latest = Some(report(RouteReport { produced: 3, delivered: 3, ..Default::default() }));
        assert_eq!(sum(&account), RouteReport { delivered: 8, pending: 0, ..stopped });
    }

    #[test]
    fn reasons_beyond_the_bound_are_summed_together() {
        let mut account = Account::default();
        for run in 0..1000 {
            account.farewell(report(RouteReport { lost: [(run.to_string(), 1)].into(), ..Default::default() }));
        }
        let lost = &account.earlier[&0].lost;
        assert_eq!((lost.len(), lost.values().sum::<u64>()), (MAX_REASONS + 1, 1000));
    }
}
