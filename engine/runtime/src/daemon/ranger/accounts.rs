//! What a host has produced, delivered and lost, over all of its runs that this ranger has seen.

use std::collections::BTreeMap;

use cairn_proto::wire::{Report, RouteReport};

/// The most routes of a host's earlier runs that are kept apart.
const MAX_ROUTES: usize = 256;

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
                *route.lost.entry("the patrol stopped before they were acknowledged".into()).or_default() += unsure;
            }
            route.pending = route.on_disk;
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
        let total = totals.entry(reason.clone()).or_default();
        *total = total.saturating_add(*count);
    }
}
