//! What each rank did in each step of time, for a timeline.

use anyhow::Result;
use cairn_spies::io::format::Sort;

use super::events::Step;
use super::set::Launch;
use super::{Set, count};
use crate::plot::{Activity, Timeline};

/// With more ranks than this, neighbours share a row.
const MOST_ROWS: usize = 256;

fn activity(sort: Sort) -> Option<Activity> {
    Some(match sort {
        Sort::Mark => return None,
        Sort::Read => Activity::Read,
        Sort::Write => Activity::Write,
        Sort::Sync => Activity::Sync,
        Sort::Open | Sort::Close | Sort::Seek | Sort::Meta | Sort::Unlink | Sort::Rename => Activity::Metadata,
        Sort::Mpi | Sort::Send | Sort::Receive | Sort::Collective => Activity::Mpi,
    })
}

/// The name and the lanes of each row. Beside ranks, the other processes are the launcher's, and share one.
pub fn rows(set: &Set) -> Vec<(String, Vec<usize>)> {
    let (mut own, mut others): (Vec<_>, Vec<_>) =
        (0..set.lanes.len()).partition(|&lane| set.lanes[lane].rank.is_some());
    if own.is_empty() {
        own = std::mem::take(&mut others);
    }
    let row = |lanes: &[usize]| {
        let more = if lanes.len() > 1 { format!(" +{}", lanes.len() - 1) } else { String::new() };
        (format!("{}{more}", set.lanes[lanes[0]].name), lanes.to_vec())
    };
    let others = (!others.is_empty()).then(|| (count(others.len(), "other"), others));
    own.chunks(own.len().div_ceil(MOST_ROWS).max(1)).map(row).chain(others).collect()
}

/// Fills in a timeline that has these rows. What an MPI call does by other calls counts as its own time.
/// One that has not returned lasts until the last that is known of its launch.
pub fn fill(set: &Set, rows: &[(String, Vec<usize>)], timeline: &mut Timeline) -> Result<()> {
    let last_of = |launch: &Launch| launch.lanes.values().map(|&lane| set.leader(lane).end()).max().unwrap_or(0);
    let ends = Vec::from_iter(set.launches.iter().map(last_of));
    for (row, (_, lanes)) in rows.iter().enumerate() {
        let weight = 1.0 / lanes.len() as f64;
        for process in lanes.iter().flat_map(|&lane| &set.lanes[lane].processes).map(|&at| &set.processes[at]) {
            timeline.lived(row, process.start..process.end());
            if let Some(((call, since), (launch, _))) =
                process.trace.header.unfinished.zip(set.lanes[process.lane].rank)
                && let Some(activity) = activity(call.sort)
            {
                let rest = process.start.saturating_add(since)..ends[launch].max(process.end());
                timeline.lived(row, rest.clone());
                timeline.add(row, activity, rest, weight);
            }
            set.replay(process, &set.files(process), |step| {
                if let Step::End(event) = step
                    && let Some(activity) =
                        activity(event.call.sort).filter(|_| !event.is_inner && event.result.is_some())
                {
                    let [start, end] = [event.start, event.end].map(|time| process.start.saturating_add(time));
                    timeline.add(row, activity, start..end, weight);
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}
