//! What a host has produced, delivered and lost, over all of its runs.

use std::collections::BTreeMap;

use cairn_proto::wire::{Report, RouteReport, Run};
use serde::{Deserialize, Serialize};

/// The most routes of a host's earlier runs that are kept apart.
const MAX_ROUTES: usize = 256;
/// The most reasons that one sum keeps apart.
const MAX_REASONS: usize = 64;
const UNACKNOWLEDGED: &str = "the patrol stopped before they were acknowledged";
const CRASHED: &str = "they were pending when their patrol last answered, and then it crashed";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Account {
    /// The last report of its present run. The patrol keeps those counts, so the ranger need not store them.
    #[serde(skip)]
    pub latest: Option<Report>,
    earlier: Vec<RouteReport>,
    /// How many runs ended with no last report, so that their counts are short.
    pub crashes: u64,
    /// The last run whose end is counted.
    closed: u64,
}

impl Account {
    /// For a host that is new to the ranger. If it has had `earlier` runs, they were counted before it was forgotten.
    pub fn after(earlier: &[Run]) -> Account {
        Account { closed: earlier.last().map_or(0, |run| run.incarnation), ..Account::default() }
    }

    /// Takes the last report of a run. What it left on disk stays pending until the next run counts that as its own.
    pub fn farewell(&mut self, run: u64, report: Report) {
        (self.latest, self.closed) = (None, run);
        self.settle(report, UNACKNOWLEDGED);
    }

    /// Notes that a new run has joined, which tells how the `earlier` ones ended. `known` is the run of `latest`.
    pub fn begin_run(&mut self, known: u64, earlier: &[Run]) {
        let counted = earlier.iter().position(|run| run.incarnation == self.closed).map_or(0, |at| at + 1);
        for run in &earlier[counted..] {
            if run.incarnation != known {
                self.close_run();
            }
            match run.report.clone() {
                Some(report) => self.farewell(run.incarnation, report),
                None => {
                    self.latest.get_or_insert_default();
                    self.close_run();
                    self.closed = run.incarnation;
                }
            }
        }
        self.close_run();
    }

    /// Takes over the counts of a host that is forgotten.
    pub fn absorb(&mut self, mut other: Account) {
        other.latest.take().into_iter().for_each(|report| other.settle(report, UNACKNOWLEDGED));
        let stranded = |route| RouteReport { on_disk: 0, ..route };
        self.settle(
            Report { routes: other.earlier.into_iter().map(stranded).collect(), ..Report::default() },
            UNACKNOWLEDGED,
        );
    }

    fn close_run(&mut self) {
        if let Some(report) = self.latest.take() {
            self.crashes += 1;
            self.settle(report, CRASHED);
        }
        for route in &mut self.earlier {
            route.produced = route.produced.saturating_sub(std::mem::take(&mut route.pending));
        }
    }

    /// What a run's memory held is declared lost, although some of it may have arrived.
    fn settle(&mut self, report: Report, reason: &str) {
        for mut route in report.routes {
            let unsure = route.pending.saturating_sub(route.on_disk);
            if unsure > 0 {
                add_counts(&mut route.lost, &[(reason.into(), unsure)].into());
            }
            route.pending -= unsure;
            self.keep(route);
        }
    }

    fn keep(&mut self, route: RouteReport) {
        let known = self.earlier.len() < MAX_ROUTES || self.earlier.iter().any(|old| old.id == route.id);
        let (id, name) = if known { (route.id, route.name.clone()) } else { (0, "(earlier routes)".into()) };
        let at = self.earlier.iter().position(|old| old.id == id).unwrap_or_else(|| {
            self.earlier.push(RouteReport { id, name, ..Default::default() });
            self.earlier.len() - 1
        });
        add(&mut self.earlier[at], &route);
    }

    pub fn routes(&self) -> impl Iterator<Item = &RouteReport> {
        self.latest.iter().flat_map(|report| &report.routes).chain(&self.earlier)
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
        account.farewell(
            1,
            report(RouteReport { produced: 10, delivered: 5, pending: 5, on_disk: 3, ..Default::default() }),
        );
        let lost: BTreeMap<_, _> = [(UNACKNOWLEDGED.to_owned(), 2)].into();
        let stopped = RouteReport { produced: 10, delivered: 5, pending: 3, lost, ..Default::default() };
        assert_eq!(sum(&account), stopped);
        account.close_run();
        account.latest = Some(report(RouteReport { produced: 3, delivered: 3, ..Default::default() }));
        assert_eq!(sum(&account), RouteReport { delivered: 8, pending: 0, ..stopped });
    }

    #[test]
    fn runs_that_ended_while_the_ranger_was_away_count_once() {
        let left = report(RouteReport { produced: 10, delivered: 6, pending: 4, ..Default::default() });
        let earlier = [Run { incarnation: 1, report: Some(left) }, Run { incarnation: 2, report: None }];
        let mut account = Account {
            latest: Some(report(RouteReport { produced: 1, delivered: 1, ..Default::default() })),
            ..Account::default()
        };
        for _ in 0..2 {
            account.begin_run(1, &earlier);
            let lost = [(UNACKNOWLEDGED.to_owned(), 4)].into();
            assert_eq!(
                (sum(&account), account.crashes),
                (RouteReport { produced: 10, delivered: 6, lost, ..Default::default() }, 1)
            );
        }
    }

    #[test]
    fn what_a_crashed_run_had_pending_is_declared_and_outlives_its_host() {
        let pending = report(RouteReport { produced: 10, delivered: 6, pending: 4, ..Default::default() });
        let (mut account, mut heir) = (Account { latest: Some(pending), ..Account::default() }, Account::default());
        account.begin_run(1, &[Run { incarnation: 1, report: None }]);
        assert_eq!(account.crashes, 1);
        heir.absorb(account);
        assert_eq!(
            sum(&heir),
            RouteReport { produced: 10, delivered: 6, lost: [(CRASHED.to_owned(), 4)].into(), ..Default::default() }
        );
    }

    #[test]
    fn reasons_beyond_the_bound_are_summed_together() {
        let mut account = Account::default();
        for run in 0..1000 {
            account.farewell(1, report(RouteReport { lost: [(run.to_string(), 1)].into(), ..Default::default() }));
        }
        let lost = &account.earlier[0].lost;
        assert_eq!((lost.len(), lost.values().sum::<u64>()), (MAX_REASONS + 1, 1000));
    }
}
