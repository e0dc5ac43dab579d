//! The traces of one directory: their common clock, and which of them are the ranks of one parallel program.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cairn_proto::text::printable;
use cairn_spies::io::format::{Entry, Header, trouble};

use super::events::{Step, Steps};
use super::file::Trace;
use super::{count, time};

/// A host's wall clock may be stepped by less than this without moving its traces apart, in nanoseconds.
const CLOCK_STEP: u64 = 1_000_000_000;
/// How many traces that cannot be read are named.
const LISTED: usize = 20;

pub struct Process {
    pub trace: Trace,
    /// Nanoseconds from the beginning of the first trace to that of this one.
    pub start: u64,
    /// Its place in [`Set::lanes`].
    pub lane: usize,
}

impl Process {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.trace.header.last)
    }
}

/// A rank with the processes that it starts, or a process that is no rank with the programs that it executes.
pub struct Lane {
    pub name: String,
    /// Its place in [`Set::launches`], and its rank.
    pub rank: Option<(usize, u32)>,
    /// Places in [`Set::processes`]. The first speaks for the lane.
    pub processes: Vec<usize>,
}

/// One start of a parallel program.
#[derive(Default)]
pub struct Launch {
    /// Some may have left no trace.
    pub size: u32,
    /// The places of its ranks in [`Set::lanes`].
    pub lanes: BTreeMap<u32, usize>,
}

pub struct Set {
    pub dir: PathBuf,
    /// When the first trace began, in Unix nanoseconds.
    pub origin: Option<u64>,
    pub processes: Vec<Process>,
    /// The ranks come first.
    pub lanes: Vec<Lane>,
    pub launches: Vec<Launch>,
    /// How many processes could not even write a header.
    untraced: usize,
    damaged: RefCell<BTreeMap<PathBuf, String>>,
}

impl Set {
    /// The traces in a directory.
    pub fn paths(dir: &Path) -> std::io::Result<Vec<PathBuf>> {
        let paths = dir.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
        Ok(paths.into_iter().filter(|path| path.extension().is_some_and(|ending| ending == "trace")).collect())
    }

    /// The header of one trace.
    pub fn header(path: &Path) -> Result<Header> {
        Trace::header(path)
    }

    pub fn open(dir: &Path) -> Result<Set> {
        Set::open_some(dir, |_| true)
    }

    /// Leaves out the processes that are not `wanted`.
    pub fn open_some(dir: &Path, wanted: impl Fn(&Header) -> bool) -> Result<Set> {
        let shown = printable(&dir.to_string_lossy()).into_owned();
        let paths = Set::paths(dir).with_context(|| format!("cannot read the directory {shown}"))?;
        let is_ours = !paths.is_empty() || dir.join("lib/settings").exists();
        ensure!(is_ours, "{shown} holds no trace; name the directory that `cairn trace run --out` was given");
        let (mut traces, mut damaged, mut untraced) = (Vec::new(), BTreeMap::new(), 0);
        for path in paths {
            let is_empty = path.metadata().is_ok_and(|file| file.len() == 0);
            match Trace::open(path.clone()) {
                Ok(trace) if !wanted(&trace.header) => {}
                Ok(trace) => {
                    damaged.extend(trace.damage.clone().map(|why| (path, why)));
                    traces.push(trace);
                }
                Err(_) if is_empty => untraced += 1,
                Err(why) => _ = damaged.insert(path, why.to_string()),
            }
        }
        if let Some((path, why)) = damaged.first_key_value().filter(|_| traces.is_empty()) {
            anyhow::bail!("cannot read {}: {why}", printable(&path.to_string_lossy()));
        }
        traces.sort_by(|one, other| (one.header.wall, &one.path).cmp(&(other.header.wall, &other.path)));
        let origin = traces.first().map(|trace| trace.header.wall);
        let mut clocks = HashMap::new();
        let place = |trace: Trace| {
            let Header { wall, mono, .. } = trace.header;
            // The monotonic clock orders the processes of one host exactly.
            let steady = mono.wrapping_add(*clocks.entry(trace.header.host.clone()).or_insert(wall.wrapping_sub(mono)));
            let start = if steady.abs_diff(wall) < CLOCK_STEP { steady } else { wall };
            Process { start: start.saturating_sub(origin.unwrap_or(0)), trace, lane: 0 }
        };
        let (processes, lanes, launches) = (traces.into_iter().map(place).collect(), Vec::new(), Vec::new());
        let mut set = Set { dir: dir.into(), origin, processes, lanes, launches, untraced, damaged: damaged.into() };
        set.group();
        Ok(set)
    }

    /// The launch of each process that has a rank, numbered in the order of their starts.
    fn launch_of_each(&self) -> Vec<Option<usize>> {
        // Not every launcher names its launches, so the Nth `MPI_Init` of a rank is taken to belong to the Nth.
        let (mut inits, mut seen) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, usize>::new());
        for (at, (process, header)) in self.processes.iter().zip(self.headers()).enumerate() {
            if let Some(size) = header.ranks {
                let nth = seen.entry((&header.job, &header.run, header.rank, size)).or_default();
                *nth += 1;
                inits.entry((&header.job, &header.run, header.rank)).or_default().push((at, process, (size, *nth)));
            }
        }
        let mut numbers = HashMap::new();
        let launch = |(at, (process, header)): (usize, (&Process, _))| {
            let &Header { ref job, ref run, rank, .. } = header;
            let apart =
                |other: &Process| process.start.saturating_sub(other.end()) + other.start.saturating_sub(process.start);
            let near = inits.get(&(job, run, Some(rank?))).into_iter().flatten();
            let init = near.min_by_key(|init| (init.0 != at, apart(init.1))).map(|init| init.2);
            let next = numbers.len();
            Some(*numbers.entry((job, run, init)).or_insert(next))
        };
        self.processes.iter().zip(self.headers()).enumerate().map(launch).collect()
    }

    fn group(&mut self) {
        let (mut groups, mut firsts) = (BTreeMap::<Result<(usize, u32), usize>, Vec<usize>>::new(), HashMap::new());
        for (at, (launch, header)) in self.launch_of_each().into_iter().zip(self.headers()).enumerate() {
            let first = *firsts.entry((&header.host, header.pid)).or_insert(at);
            groups.entry(launch.zip(header.rank).ok_or(first)).or_default().push(at);
        }
        let launches = groups.keys().flatten().map(|(launch, _)| launch + 1).max().unwrap_or(0);
        self.launches.resize_with(launches, Launch::default);
        for (lane, (rank, mut processes)) in groups.into_iter().enumerate() {
            processes.iter().for_each(|&at| self.processes[at].lane = lane);
            processes.reverse();
            processes.sort_by_key(|&at| self.processes[at].trace.header.ranks.is_none());
            let header = &self.processes[processes[0]].trace.header;
            let name = match rank {
                Ok((_, rank)) if launches == 1 => format!("rank {rank}"),
                Ok((launch, rank)) => format!("launch {} rank {rank}", launch + 1),
                Err(_) => format!("{} {}", program(header), header.pid),
            };
            if let Ok((launch, rank)) = rank {
                let launch = &mut self.launches[launch];
                launch.size = launch.size.max(header.ranks.unwrap_or(rank + 1));
                launch.lanes.insert(rank, lane);
            }
            self.lanes.push(Lane { name, rank: rank.ok(), processes });
        }
    }

    pub fn headers(&self) -> impl Iterator<Item = &Header> + Clone {
        self.processes.iter().map(|process| &process.trace.header)
    }

    /// The process that speaks for a lane.
    pub fn leader(&self, lane: usize) -> &Process {
        &self.processes[self.lanes[lane].processes[0]]
    }

    pub fn nanos(&self) -> u64 {
        self.processes.iter().map(Process::end).max().unwrap_or(0)
    }

    /// Remembers why a part of a trace could not be read.
    pub fn note(&self, process: &Process, damage: Option<String>) {
        if let Some(why) = damage {
            self.damaged.borrow_mut().entry(process.trace.path.clone()).or_insert(why);
        }
    }

    /// A process's files, by their numbers.
    pub fn files(&self, process: &Process) -> Vec<Entry> {
        let (files, damage) = process.trace.files();
        self.note(process, damage);
        files
    }

    /// Gives every step of a process that has these `files`.
    pub fn replay(&self, process: &Process, files: &[Entry], each: impl FnMut(Step) -> Result<()>) -> Result<()> {
        let mut steps = Steps::new(&process.trace, files.len());
        steps.by_ref().try_for_each(each)?;
        self.note(process, steps.damage);
        Ok(())
    }

    /// Why the counters lack calls, as far as the traces have been read.
    pub fn gaps_in_counters(&self) -> Vec<String> {
        let damaged = self.damaged.borrow();
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let named = damaged.iter().take(LISTED).map(|(path, why)| format!("{}: {why}", name(path)));
        let mut gaps: Vec<String> = named.collect();
        gaps.extend((damaged.len() > LISTED).then(|| format!("{} more traces are damaged", damaged.len() - LISTED)));
        if self.untraced > 0 {
            gaps.push(format!(
                "{} could not write a trace; the disk may have been full",
                count(self.untraced, "process")
            ));
        }
        let lost = self.sum(|header| header.uncounted);
        gaps.extend((lost > 0).then(|| format!("{} could not be counted{}", count(lost, "call"), self.cause())));
        gaps.extend(self.troubled(trouble::NO_STDIO, "the C library's streams could not be watched"));
        gaps.extend(
            self.troubled(trouble::UNKNOWN_MPI, "MPI is not traced, being neither Open MPI nor of MPICH's kin"),
        );
        gaps.extend(self.troubled(trouble::MANY_FILES, "some files are counted together as `(other files)`"));
        for launch in self.launches.iter().filter(|launch| launch.lanes.len() < launch.size as usize) {
            // A rank that never calls MPI may just have done no I/O.
            if launch.lanes.values().any(|&lane| self.leader(lane).trace.header.ranks.is_some()) {
                let (traced, size) = (launch.lanes.len(), launch.size);
                gaps.push(format!("only {traced} of {size} ranks left a trace; do all hosts share the directory?"));
            }
        }
        gaps
    }

    /// Why the events lack calls that the counters have.
    pub fn gaps_in_events(&self) -> Vec<String> {
        let (lost, eventless) = (self.sum(|header| header.unrecorded), self.sum(|header| header.eventless));
        let is_capped = self.headers().any(|header| header.troubles & trouble::CAPPED != 0);
        let why = if is_capped { ", past --max-size".into() } else { self.cause() };
        let lost = (lost > 0).then(|| format!("the events lack {}{why}", count(lost, "call")));
        let eventless = (eventless > 0)
            .then(|| format!("the events lack {} that were made at `--level counters`", count(eventless, "call")));
        lost.into_iter().chain(eventless).collect()
    }

    /// The MPI calls that processes were in when they were killed, or are in now.
    pub fn unfinished(&self) -> Vec<String> {
        let mut by_call = BTreeMap::<&str, Vec<(u64, usize)>>::new();
        for process in &self.processes {
            if let Some((call, since)) = process.trace.header.unfinished {
                by_call.entry(call.name).or_default().push((process.start.saturating_add(since), process.lane));
            }
        }
        let note = |(call, waits): (&str, Vec<(u64, usize)>)| {
            let &(since, lane) = waits.iter().min()?;
            Some(format!(
                "{} had not returned from {call}, {} since {} into the run; that time is in no total",
                count(waits.len(), "process"),
                self.lanes[lane].name,
                time(since)
            ))
        };
        by_call.into_iter().filter_map(note).collect()
    }

    pub fn sum(&self, of: impl Fn(&Header) -> u64) -> u64 {
        self.headers().map(of).fold(0, u64::saturating_add)
    }

    fn cause(&self) -> String {
        let error = self.headers().find(|header| header.error != 0).map(|header| header.error as i32);
        error.map(|error| format!(": {}", std::io::Error::from_raw_os_error(error))).unwrap_or_default()
    }

    fn troubled(&self, trouble: u32, text: &str) -> Option<String> {
        let processes = self.headers().filter(|header| header.troubles & trouble != 0).count();
        (processes > 0).then(|| format!("in {}, {text}", count(processes, "process")))
    }
}

/// The name of a process's program, without its directory.
pub fn program(header: &Header) -> &str {
    header.command.split(' ').next().and_then(|word| word.rsplit('/').next()).unwrap_or_default()
}
