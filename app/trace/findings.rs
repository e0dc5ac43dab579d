//! The patterns that make I/O slow, each with its evidence and what to do about it.

use std::collections::{BTreeMap, BTreeSet};

use cairn_spies::io::format::{CALLS, Counters, Sort, Transfers};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::set::Launch;
use super::summary::{File, Summary, is_storage};
use super::waits::{self, SLOWER};
use super::{Set, count, seconds, size, time};

const SECOND: u64 = 1_000_000_000;
/// How many files or ranks the evidence names.
const LISTED: usize = 5;

#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub summary: String,
    pub evidence: Json,
    pub advice: &'static str,
}

struct Case<'a> {
    set: &'a Set,
    summary: &'a Summary,
}

pub fn findings(set: &Set, summary: &Summary) -> Vec<Finding> {
    let case = Case { set, summary };
    let mut found = Vec::new();
    for (number, launch) in set.launches.iter().enumerate().filter(|(_, launch)| launch.size > 1) {
        found.extend(case.slow_writer(number, launch));
        found.extend([true, false].into_iter().filter_map(|writes| case.one_rank(number, launch, writes)));
    }
    found.extend(case.file_per_process());
    found.extend(case.small_writes());
    found.extend(case.syncs());
    found.extend(case.metadata());
    found
}

fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

impl Case<'_> {
    fn stored(&self) -> impl Iterator<Item = (&str, &File)> {
        let files = self.summary.files.iter().map(|(path, file)| (path.as_str(), file));
        files.filter(|(path, file)| !file.is_device && is_storage(path))
    }

    fn small_writes(&self) -> Option<Finding> {
        const IN_A_FILE: u64 = 16;
        const IN_ALL: u64 = 1000;
        let writes = self.stored().map(|(path, file)| (path, file.layers.posix.write));
        let mut files: Vec<_> = writes.filter(|(_, it)| it.small() >= IN_A_FILE && it.small() > it.calls / 2).collect();
        files.sort_by_key(|(_, writes)| std::cmp::Reverse(writes.small()));
        let [small, calls, bytes, nanos] =
            [Transfers::small, |it: &Transfers| it.calls, |it: &Transfers| it.bytes, |it: &Transfers| it.nanos]
                .map(|of| sum(files.iter().map(|(_, writes)| of(writes))));
        let (most, _) = files.first().filter(|_| small >= IN_ALL)?;
        let place =
            if files.len() == 1 { most.to_string() } else { format!("{} files, above all {most},", files.len()) };
        let named = |(path, writes): &(&str, Transfers)| json!({ "path": path, "small_writes": writes.small(), "writes": writes.calls });
        Some(Finding {
            kind: "small_writes",
            summary: format!(
                "Many small writes: {small} of the {calls} writes to {place} were of 10 KiB or less. The mean was {}, \
                 and all took {}.",
                size(bytes / calls.max(1)),
                time(nanos)
            ),
            evidence: json!({
                "small_writes": small, "writes": calls, "bytes_written": bytes, "write_seconds": seconds(nanos),
                "file_count": files.len(), "files": Json::from_iter(files.iter().take(LISTED).map(named)),
            }),
            advice: "Gather the data, and write 1 MiB or more at a time: give a stream a larger buffer with setvbuf, do \
                     not flush after each record, or use collective MPI-IO, which joins the ranks' pieces.",
        })
    }

    fn one_rank(&self, number: usize, launch: &Launch, writes: bool) -> Option<Finding> {
        // Reading an input on one rank and sending it to the others is good practice, unless it is large.
        let least: u64 = if writes { 1 << 20 } else { 256 << 20 };
        let side = |counters: &Counters| if writes { counters.write } else { counters.read };
        let mut by_rank = BTreeMap::<u32, (u64, u64, (u64, &str))>::new();
        for (path, file) in self.stored() {
            // Collective MPI-IO may well choose one rank to do the work of all.
            let is_mpi_io = side(&file.layers.mpi_io).bytes > 0;
            for (&lane, used) in &file.by_lane {
                let Some((_, rank)) = self.set.lanes[lane].rank.filter(|(launch, _)| *launch == number) else {
                    continue;
                };
                let layer = if is_mpi_io { &used.layers.mpi_io } else { &used.layers.posix };
                let moved = side(layer);
                let took = moved.nanos.saturating_add(if writes { layer.sync_nanos } else { 0 });
                let (bytes, nanos, largest) = by_rank.entry(rank).or_default();
                (*bytes, *nanos) = (bytes.saturating_add(moved.bytes), nanos.saturating_add(took));
                *largest = (*largest).max((moved.bytes, path));
            }
        }
        let total = sum(by_rank.values().map(|moved| moved.0));
        let (&rank, &(bytes, nanos, (_, path))) = by_rank.iter().max_by_key(|(_, moved)| moved.0)?;
        let is_known = launch.lanes.len() > 1 || self.set.leader(launch.lanes[&rank]).trace.header.ranks.is_none();
        (total >= least && bytes >= total - total / 10 && is_known).then(|| Finding {
            kind: "one_rank",
            summary: format!(
                "One rank does the I/O: {} {} {} of the {} of all {} ranks, in {}, above all {} {path}.",
                self.set.lanes[launch.lanes[&rank]].name,
                if writes { "wrote" } else { "read" },
                size(bytes),
                size(total),
                launch.size,
                time(nanos),
                if writes { "to" } else { "from" },
            ),
            evidence: json!({
                "launch": number + 1, "rank": rank, "ranks": launch.size, "operation": if writes { "write" } else { "read" },
                "bytes": bytes, "bytes_of_all_ranks": total, "seconds": seconds(nanos), "path": path,
            }),
            advice: "A serial writer or reader has the bandwidth of one process, however large the job. Let each rank \
                     move its own part of one shared file, with collective MPI-IO or a library on it, such as parallel \
                     HDF5 or PnetCDF.",
        })
    }

    fn file_per_process(&self) -> Vec<Finding> {
        const AT_ONCE: u64 = 10 * SECOND;
        const SIBLINGS: usize = 4;
        // The ranks of a launch, or the children of one process.
        let mut families = BTreeMap::<Result<usize, (&str, u32)>, Vec<(u64, usize, &str)>>::new();
        for (path, file) in self.stored() {
            let writers = file.writers();
            let Some(&lane) = writers.first().filter(|_| writers.len() == 1) else { continue };
            let is_own = file.by_lane.iter().all(|(&other, used)| used.created.is_none() || other == lane);
            let header = &self.set.leader(lane).trace.header;
            let family = self.set.lanes[lane].rank.map(|(launch, _)| launch).ok_or((&*header.host, header.parent));
            let created = file.by_lane[&lane].created.filter(|_| is_own);
            families.entry(family).or_default().extend(created.map(|time| (time, lane, path)));
        }
        let finding = |(family, mut files): (Result<usize, _>, Vec<(u64, usize, &str)>)| {
            files.sort_unstable();
            let wanted =
                family.map_or(SIBLINGS, |launch| (self.set.launches[launch].size as usize * 3).div_ceil(4).max(2));
            // Siblings that run one after another do not create at once.
            let gone_by = |lane: usize| if family.is_ok() { u64::MAX } else { self.set.leader(lane).end() };
            let (mut latest, mut leaving, mut best) = (BTreeMap::new(), BTreeSet::new(), (0, 0));
            for (at, &(time, lane, _)) in files.iter().enumerate() {
                let until = time.saturating_add(AT_ONCE).min(gone_by(lane));
                latest.insert(lane, until).into_iter().for_each(|before| _ = leaving.remove(&(before, lane)));
                leaving.insert((until, lane));
                while leaving.first().is_some_and(|first| first.0 < time) {
                    leaving.pop_first();
                }
                best = if leaving.len() > best.0 { (leaving.len(), at) } else { best };
            }
            let now = files.get(best.1).filter(|_| best.0 >= wanted)?.0;
            let (mut lanes, recent) = (BTreeSet::new(), files[..=best.1].iter().rev());
            let recent = recent.take_while(|file| now - file.0 <= AT_ONCE);
            let burst: Vec<_> = recent.filter(|file| gone_by(file.1) >= now && lanes.insert(file.1)).collect();
            let &&(first, _, example) = burst.last()?;
            Some(Finding {
                kind: "file_per_process",
                summary: format!(
                    "A file per process: {} each created or reopened a file of their own within {}, such as {example}. \
                     They have {} in all.",
                    count(burst.len(), if family.is_ok() { "rank" } else { "process" }),
                    time(now - first),
                    count(files.len(), "such file"),
                ),
                evidence: json!({
                    "launch": family.ok().map(|launch| launch + 1), "processes": burst.len(), "file_count": files.len(),
                    "at_seconds": seconds(first), "within_seconds": seconds(now - first),
                    "paths": Json::from_iter(burst.iter().rev().take(LISTED).map(|file| file.2)),
                }),
                advice: "With thousands of processes, the creations queue at the metadata server and on the directory's \
                         lock. Write one shared file with collective MPI-IO, or one file for each node or group of ranks.",
            })
        };
        families.into_iter().filter_map(finding).collect()
    }

    fn slow_writer(&self, number: usize, launch: &Launch) -> Option<Finding> {
        let delays = waits::delays(self.set, launch)?;
        let (worst, piece) = (delays.worst, delays.worst.piece);
        let (meetings, nanos) =
            (sum(delays.by_rank.values().map(|it| it.0)), sum(delays.by_rank.values().map(|it| it.1)));
        // With equal shares of the data, a short delay may be no more than the scheduler's whim.
        let least = if piece.bytes / SLOWER > worst.usual_bytes { SECOND / 20 } else { SECOND / 4 };
        let mut ranks = Vec::from_iter(&delays.by_rank);
        ranks.sort_by_key(|(_, (_, nanos))| std::cmp::Reverse(*nanos));
        let named = |(rank, (meetings, nanos)): &(&u32, &(u64, u64))| json!({ "rank": rank, "collectives": meetings, "waited_seconds": seconds(*nanos) });
        let others = match worst.usual_writing {
            0 => "wrote nothing".into(),
            usual => format!("took {} for {}", time(usual), size(worst.usual_bytes)),
        };
        (nanos >= least && nanos >= delays.run_nanos / 10).then(|| Finding {
            kind: "slow_writer",
            summary: format!(
                "A slow writer holds up the others: {} took {} to write {}, above all to {}, where the others {others}. \
                 They waited {} for it, longest in {}, and {} for slow writers in the whole run of {}.",
                self.set.lanes[launch.lanes[&worst.rank]].name,
                time(piece.writing),
                size(piece.bytes),
                delays.worst_path,
                time(worst.nanos),
                worst.waited_in,
                time(nanos),
                time(delays.run_nanos),
            ),
            evidence: json!({
                "launch": number + 1, "rank": worst.rank, "host": self.set.leader(launch.lanes[&worst.rank]).trace.header.host,
                "path": delays.worst_path, "waited_in": worst.waited_in, "at_seconds": seconds(piece.arrival),
                "write_seconds": seconds(piece.writing), "bytes_written": piece.bytes,
                "others_write_seconds": seconds(worst.usual_writing), "others_bytes_written": worst.usual_bytes,
                "waited_seconds": seconds(worst.nanos), "collectives": meetings, "all_waited_seconds": seconds(nanos),
                "run_seconds": seconds(delays.run_nanos), "ranks": Json::from_iter(ranks.iter().take(LISTED).map(named)),
            }),
            advice: "If that rank has more data, share it out evenly, or let it write while the others go on. If not, look \
                     at its node, and at the storage targets that hold its part of the file.",
        })
    }

    fn syncs(&self) -> Option<Finding> {
        let lanes = self.summary.lanes.iter().map(|lane| lane.layers.posix).enumerate();
        let (lane, all) = lanes.filter(|(_, all)| all.syncs >= 100).max_by_key(|(_, all)| all.sync_nanos)?;
        let of_lane = |file: &File| file.by_lane.get(&lane).map_or(0, |used| used.layers.posix.sync_nanos);
        let (path, _) = self.stored().max_by_key(|(_, file)| of_lane(file))?;
        (all.sync_nanos >= (SECOND / 10).max(self.set.nanos() / 5)).then(|| Finding {
            kind: "syncs",
            summary: format!(
                "Many syncs: {} spent {} in {} that wait for the storage, in a run of {}. Most went to {path}.",
                self.set.lanes[lane].name,
                time(all.sync_nanos),
                count(all.syncs, "call"),
                time(self.set.nanos()),
            ),
            evidence: json!({
                "rank": self.set.lanes[lane].rank.map(|(_, rank)| rank), "syncs": all.syncs, "path": path,
                "sync_seconds": seconds(all.sync_nanos), "run_seconds": seconds(self.set.nanos()),
            }),
            advice: "Call fsync once, when a file is whole and before it is renamed into place, and not after each write.",
        })
    }

    fn metadata(&self) -> Option<Finding> {
        // Ranks work side by side. All other processes are taken as one, as the steps of a script are.
        let mut by_rank = BTreeMap::<Option<usize>, (u64, u64)>::new();
        let mut by_directory = BTreeMap::<&str, (u64, u64)>::new();
        for (path, file) in self.stored() {
            let directory = if file.is_directory { path } else { path.rsplit_once('/').map_or(path, |(dir, _)| dir) };
            for (&lane, used) in &file.by_lane {
                let (counters, rank) = (used.layers.posix, self.set.lanes[lane].rank.map(|_| lane));
                let directory = by_directory.entry(if directory.is_empty() { "/" } else { directory }).or_default();
                for (nanos, calls) in [by_rank.entry(rank).or_default(), directory] {
                    *nanos = nanos.saturating_add(counters.meta_nanos);
                    *calls = calls.saturating_add(counters.meta_calls());
                }
            }
        }
        let (&lane, &(nanos, calls)) = by_rank.iter().max_by_key(|(_, (nanos, _))| nanos)?;
        let is_much = nanos >= SECOND || nanos >= SECOND / 10 && calls >= 1000;
        let mut directories = Vec::from_iter(by_directory);
        directories.sort_by_key(|(_, (nanos, _))| std::cmp::Reverse(*nanos));
        let named = |(path, (nanos, calls)): &(&str, (u64, u64))| json!({ "path": path, "calls": calls, "seconds": seconds(*nanos) });
        let is_metadata =
            |sort| matches!(sort, Sort::Open | Sort::Close | Sort::Seek | Sort::Meta | Sort::Unlink | Sort::Rename);
        let made = self.summary.calls.iter().map(|(&number, totals)| (&CALLS[number], totals.nanos));
        let (call, _) = made.filter(|(call, _)| is_metadata(call.sort) && !call.is_mpi).max_by_key(|made| made.1)?;
        (is_much && nanos >= self.set.nanos() / 5).then(|| Finding {
            kind: "metadata",
            summary: format!(
                "Time lost in metadata: {} spent {} in {} that move no data, in a run of {}. Most went to `{}`, and to {}.",
                lane.map_or("the program", |lane| &self.set.lanes[lane].name),
                time(nanos),
                count(calls, "call"),
                time(self.set.nanos()),
                call.name,
                directories[0].0,
            ),
            evidence: json!({
                "rank": lane.and_then(|lane| self.set.lanes[lane].rank).map(|(_, rank)| rank),
                "metadata_seconds": seconds(nanos), "metadata_calls": calls, "run_seconds": seconds(self.set.nanos()),
                "call": call.name, "directories": Json::from_iter(directories.iter().take(LISTED).map(named)),
            }),
            advice: "Keep files open instead of opening them again, look once instead of polling, and pack small files \
                     into an archive or an HDF5 file. Copy what every rank loads, such as Python's packages, to a local disk.",
        })
    }
}
