//! Adds up the counters of all processes, by file and by lane.

use std::collections::{BTreeMap, BTreeSet};

use cairn_spies::io::format::{CALLS, CallTotals, Counters, Entry, Sort};

use super::Set;

/// MPI-IO does its work by POSIX calls, so the two are never added.
#[derive(Clone, Copy, Default)]
pub struct Layers {
    pub posix: Counters,
    pub mpi_io: Counters,
}

impl Layers {
    fn add(&mut self, entry: &Entry) {
        if entry.is_mpi_io { &mut self.mpi_io } else { &mut self.posix }.add(&entry.counters);
    }
}

/// What one lane has done to one file.
#[derive(Default)]
pub struct Use {
    pub layers: Layers,
    /// When it first opened the file in a way that creates it.
    pub created: Option<u64>,
}

#[derive(Default)]
pub struct File {
    pub is_device: bool,
    pub is_directory: bool,
    pub layers: Layers,
    pub by_lane: BTreeMap<usize, Use>,
}

#[derive(Clone, Default)]
pub struct Lane {
    pub layers: Layers,
    /// Time in MPI, without MPI-IO. `None` if it has made no such call.
    pub mpi_nanos: Option<u64>,
}

pub struct Summary {
    /// Those that most bytes moved through come first.
    pub files: Vec<(String, File)>,
    pub lanes: Vec<Lane>,
    pub total: Layers,
    /// Each call that was made, by its number.
    pub calls: BTreeMap<usize, CallTotals>,
}

impl Summary {
    /// Devices are no storage, so they are left out of the totals of lanes and of the whole.
    pub fn of(set: &Set) -> Summary {
        let (mut files, mut calls) = (BTreeMap::<String, File>::new(), BTreeMap::<usize, CallTotals>::new());
        let mut lanes = vec![Lane::default(); set.lanes.len()];
        for process in &set.processes {
            for entry in set.files(process).into_iter().filter(|entry| !entry.counters.is_empty()) {
                let file = files.entry(entry.path.clone()).or_default();
                file.is_device |= entry.is_device;
                file.is_directory |= entry.is_directory;
                file.layers.add(&entry);
                let used = file.by_lane.entry(process.lane).or_default();
                used.layers.add(&entry);
                used.created = used.created.or(entry.created.map(|time| time.saturating_add(process.start)));
            }
            for &(number, more) in &process.trace.header.by_call {
                let sum = calls.entry(number).or_default();
                sum.calls = sum.calls.saturating_add(more.calls);
                sum.nanos = sum.nanos.saturating_add(more.nanos);
                sum.bytes = sum.bytes.saturating_add(more.bytes);
                if matches!(CALLS[number].sort, Sort::Mpi | Sort::Send | Sort::Receive | Sort::Collective) {
                    let nanos = lanes[process.lane].mpi_nanos.get_or_insert(0);
                    *nanos = nanos.saturating_add(more.nanos);
                }
            }
        }
        let mut total = Layers::default();
        for (&lane, used) in files.values().filter(|file| !file.is_device).flat_map(|file| &file.by_lane) {
            for sum in [&mut lanes[lane].layers, &mut total] {
                sum.posix.add(&used.layers.posix);
                sum.mpi_io.add(&used.layers.mpi_io);
            }
        }
        let mut files = Vec::from_iter(files);
        files
            .sort_by_key(|(_, File { layers, .. })| std::cmp::Reverse(layers.posix.bytes().max(layers.mpi_io.bytes())));
        Summary { files, lanes, total, calls }
    }
}

impl File {
    /// The lanes that have written to it, at either layer.
    pub fn writers(&self) -> BTreeSet<usize> {
        let wrote = |used: &Use| used.layers.posix.write.bytes > 0 || used.layers.mpi_io.write.bytes > 0;
        self.by_lane.iter().filter(|(_, used)| wrote(used)).map(|(&lane, _)| lane).collect()
    }
}

/// Whether a path can be on storage. MPI libraries keep their shared memory directly in `/dev/shm`.
pub fn is_storage(path: &str) -> bool {
    let is_under = |dir| path.starts_with(dir);
    match path.strip_prefix("/dev/shm/") {
        Some(rest) => rest.contains('/'),
        None => !["/dev/", "/proc/", "/sys/"].into_iter().any(is_under),
    }
}
