//! The `io` spy, which reads the counters of traced processes, and what `cairn trace` shares with it.

mod control;
pub mod format;
pub mod library;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use cairn_proto::kind::{About, Key, Problems};
use cairn_proto::{Type, Value};
use rustix::fs::{FlockOperation, flock};
use serde::Deserialize;

pub use self::control::directory_of;
use self::control::{Level, Seat};
use self::format::{Entry, Header, trouble};
use crate::plugin::Place;
use crate::probe::{Found, Item, Probe};
use crate::procfs::Spec;
use crate::{ONLY_IN_DAEMONS, Outline, SpyError};

const SLOTS: usize = 64;
const SLOT_SIZE: usize = 640;
/// How many processes of one user a sample reads. The others wait for the next.
const MOST_OF_A_USER: usize = 2048;
/// A process has this long to fill in the file that it has made.
const UNFINISHED_FOR: Duration = Duration::from_secs(10);

const FIELDS: &[Spec] = &[
    Spec::key("pid", Type::U64, "The process."),
    Spec::key("since", Type::U64, "When its trace began, in Unix microseconds. `exec` begins a new one."),
    Spec::key("path", Type::Str, "The file, or `(other files)` for all that have no record of their own."),
    Spec::gauge("uid", "", "The process's user, by the kernel's word."),
    Spec::text("job", "Its job, from `CAIRN_JOB`, `SLURM_JOB_ID`, `PBS_JOBID` or `LSB_JOBID`."),
    Spec::text("within", "The scheduler's job, if `job` is a `cairn job run` inside one."),
    Spec::gauge("rank", "", "Its MPI rank."),
    Spec::text("level", "`counters` or `events`, as of its last call."),
    Spec::flag("ended", "Whether the process has ended, so that these are its last records."),
    Spec::flag("whole", "False if some of its calls could not be counted."),
    Spec::counter("reads", "", "Reads that succeeded."),
    Spec::counter("writes", "", "Writes that succeeded."),
    Spec::counter("bytes_read", "bytes", "What the reads returned."),
    Spec::counter("bytes_written", "bytes", "What the writes took."),
    Spec::counter("read_time", "ns", "Time in reads."),
    Spec::counter("write_time", "ns", "Time in writes."),
    Spec::counter("sync_time", "ns", "Time in `fsync` and its kin."),
    Spec::counter("metadata_time", "ns", "Time in all other calls."),
    Spec::counter("opens", "", "Opens that succeeded."),
    Spec::counter("syncs", "", "Calls of `fsync` and its kin that succeeded."),
    Spec::counter("metadata_calls", "", "Opens, closes, seeks, `stat`s and the like, and all calls that failed."),
    Spec::counter("failures", "", "Calls that failed."),
    Spec::counter("small_reads", "", "Reads of 10 KiB or less."),
    Spec::counter("small_writes", "", "Writes of 10 KiB or less."),
    Spec::counter("sequential_reads", "", "Reads that began where the one before ended."),
    Spec::counter("sequential_writes", "", "Writes that began where the one before ended."),
    Spec::text("traces", "The directory of its trace."),
];

#[derive(Deserialize)]
pub(crate) struct Config {
    level: Option<Level>,
}

pub(crate) struct Io {
    seat: Seat,
}

impl Probe for Io {
    type Config = Config;
    const ABOUT: About = About {
        name: "io",
        text: "The counters of the processes that `cairn trace run` traces on this host, for each of their files. They \
               count from the start of the process, whenever the spy was switched on. Up to 63 files of a process \
               have records of their own, and half of those are kept for files that it writes. Devices are left out, \
               and MPI-IO counts as the calls beneath it. A process is found once it makes a call.",
        keys: &[Key::optional(
            "level",
            "none",
            "`events` or `counters`: while this spy is on, every traced process of the host records at that level. \
             If two spies differ, `events` wins.",
        )],
    };
    const FIELDS: &'static [Spec] = FIELDS;
    const EVERY: u64 = 10;
    // A second read would not find the processes that the first saw end.
    const MAY_BE_SLOW: bool = true;

    fn check(_: &Config, _: &mut Outline) -> Result<(), Problems> {
        Ok(())
    }

    fn open(config: &Config, place: &Place) -> Result<Io, SpyError> {
        let Some(desk) = &place.desk else {
            return Err(SpyError::Unsupported(format!("{ONLY_IN_DAEMONS} traced processes")));
        };
        let socket = desk.socket().ok_or(SpyError::Failed("this daemon has no socket; give it --socket".into()))?;
        let io = Io { seat: Seat::take(directory_of(&socket), config.level) };
        // The first tick may be an interval away.
        io.renew(None).map(|()| io)
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        self.renew(found.interval)?;
        let (mut finished, mut of_user) = (HashSet::new(), HashMap::new());
        for entry in self.seat.dir.read_dir().map_err(|error| self.failure(&error))?.flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            let Some(file) = entry.metadata().ok().filter(|_| name != "control") else { continue };
            if self.seat.has_finished(&name) {
                finished.insert(name);
                continue;
            }
            let count: &mut usize = of_user.entry(file.uid()).or_default();
            *count += 1;
            if *count == MOST_OF_A_USER + 1 {
                found.reject(format_args!("uid {} has more than {MOST_OF_A_USER} traced processes", file.uid()));
            }
            match (*count <= MOST_OF_A_USER).then(|| read_process(&path)) {
                Some(Ok((rows, has_ended))) => {
                    found.rows.extend(rows);
                    finished.extend(has_ended.then_some(name));
                }
                Some(Err(why)) if file.modified().is_ok_and(|then| !is_recent(then)) => {
                    found.reject(format_args!("{}: {why}", path.display()));
                    _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
                }
                _ => {}
            }
        }
        self.seat.finish(finished, crate::clock::mono());
        Ok(())
    }
}

impl Io {
    fn failure(&self, error: &std::io::Error) -> SpyError {
        SpyError::Failed(format!("{}: {error}", self.seat.dir.display()))
    }

    fn renew(&self, interval: Option<Duration>) -> Result<(), SpyError> {
        self.seat.renew(interval.unwrap_or(Duration::from_secs(Io::EVERY))).map_err(|error| self.failure(&error))
    }
}

fn is_recent(time: std::time::SystemTime) -> bool {
    time.elapsed().unwrap_or_else(|ahead| ahead.duration()) < UNFINISHED_FOR
}

/// A process's records, and whether it has ended. Any user may have made the file.
fn read_process(path: &Path) -> Result<(Vec<Item>, bool), String> {
    let read = || {
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        let (about, mut bytes, size) = (file.metadata()?, Vec::new(), Header::SIZE + SLOTS * SLOT_SIZE);
        if !about.is_file() || about.nlink() != 1 || about.len() != size as u64 {
            return Err(std::io::Error::other("no traced process has made it"));
        }
        // A process locks its file before it gives it a size. If the lock is free, what is read next is final.
        let has_ended = flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok();
        file.take(size as u64).read_to_end(&mut bytes).map(|_| (about.uid(), has_ended, bytes))
    };
    let (uid, has_ended, bytes) = read().map_err(|error| error.to_string())?;
    let header = Header::parse(&bytes)?;
    let named = |text: &str| if text.is_empty() { Value::Null } else { text.to_owned().into() };
    let process = Item::of("pid", header.pid)
        .with("since", header.wall / 1000)
        .with("uid", uid)
        .with("job", named(&header.job))
        .with("within", named(&header.within))
        .with("rank", header.rank)
        .with("traces", named(&Header::directory(&bytes)))
        .with("level", if header.records_events { "events" } else { "counters" })
        .with("ended", has_ended)
        .with("whole", header.uncounted == 0 && header.troubles & trouble::NO_STDIO == 0);
    let slots = bytes[Header::SIZE..].chunks(SLOT_SIZE).take(header.events.min(SLOTS as u64) as usize);
    let rows = slots.map(|slot| Ok(row(process.clone(), Entry::parse(slot)?.0)));
    Ok((rows.collect::<Result<_, String>>()?, has_ended))
}

fn row(process: Item, Entry { path, counters, .. }: Entry) -> Item {
    let (read, write) = (counters.read, counters.write);
    let numbers = [
        ("reads", read.calls),
        ("writes", write.calls),
        ("bytes_read", read.bytes),
        ("bytes_written", write.bytes),
        ("read_time", read.nanos),
        ("write_time", write.nanos),
        ("sync_time", counters.sync_nanos),
        ("metadata_time", counters.meta_nanos),
        ("opens", counters.opens),
        ("syncs", counters.syncs),
        ("metadata_calls", counters.meta_calls()),
        ("failures", counters.failures),
        ("small_reads", read.small()),
        ("small_writes", write.small()),
        ("sequential_reads", read.sequential),
        ("sequential_writes", write.sequential),
    ];
    numbers.into_iter().fold(process.with("path", path), |row, (name, number)| row.with(name, number))
}
