//! The `procs` spy: the processes that use the most CPU and memory, from `/proc/PID`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::Path;

use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::{BatchBuilder, Type};
use rustix::fs::{Mode, OFlags, RawDir};
use rustix::io::Errno;
use serde::Deserialize;

use crate::procfs::times::to_ms;
use crate::procfs::{self, Flaw, Line, Root, Spec, Text};
use crate::{Outline, Pace, Sample, Spy, SpyError, SpyKind};

/// The highest `top`.
const MAX_TOP: usize = 10_000;
/// How much of a process's file is read. All that is wanted lies in the first few hundred bytes.
const FILE_BYTES: usize = 4096;

const FIELDS: &[Spec] = &[
    Spec::key("pid", Type::U64, "The process id."),
    Spec::key("start_time", Type::U64, "When it started, in ms after boot. It tells apart two uses of one `pid`."),
    Spec::text("name", "The program's name, which the kernel cuts short. A byte that is not UTF-8 reads `\\xNN`."),
    Spec::gauge("uid", "", "The real user id."),
    Spec::gauge("ppid", "", "The parent's process id."),
    Spec::text("state", "The kernel's letter: `R` running, `S` sleeping, `D` waiting for I/O, `Z` ended, and others."),
    Spec::gauge("threads", "", "The number of threads."),
    Spec::gauge("cpu_percent", "%", "CPU use since the last sample, where one CPU is 100. Null in the first sample.")
        .of(Type::F64),
    Spec::gauge("resident", "bytes", "Memory in use, shared pages included."),
    Spec::gauge("virtual_size", "bytes", "The size of its address space."),
    Spec::counter("user_time", "ms", "CPU time in user code, without its children's."),
    Spec::counter("system_time", "ms", "CPU time in the kernel."),
    Spec::counter("minor_faults", "", "Page faults that needed no I/O."),
    Spec::counter("major_faults", "", "Page faults that waited for storage."),
    Spec::counter(
        "read_bytes",
        "bytes",
        "Data read from storage, by it and its ended children. Null for another user's process, unless the patrol has \
         `CAP_SYS_PTRACE` and `CAP_DAC_READ_SEARCH`.",
    ),
    Spec::counter("write_bytes", "bytes", "Data bound for storage. Null when `read_bytes` is."),
];

#[derive(Debug, Deserialize)]
pub struct Config {
    #[serde(default)]
    root: Root,
    top: Option<usize>,
}

pub struct Procs {
    root: Root,
    top: usize,
    rows: BatchBuilder,
    /// The CPU time of each process at the last sample, by id and start time.
    before: HashMap<(u64, u64), u64>,
    /// When the last sample was.
    sampled: Option<u64>,
    /// The latest start time in the last sample, if that missed no process. One that started since has used all its
    /// CPU time since.
    newest: Option<u64>,
    all: Vec<Process>,
    /// The names of `all`, end to end.
    names: Vec<u8>,
}

/// One line of `/proc/PID/stat`. Times are in milliseconds.
#[derive(Debug)]
struct Process {
    pid: u64,
    name: Range<usize>,
    state: u8,
    ppid: u64,
    minor_faults: u64,
    major_faults: u64,
    user_time: u64,
    system_time: u64,
    threads: u64,
    start_time: u64,
    virtual_size: u64,
    resident: u64,
    /// CPU time since the last sample.
    recent: Option<u64>,
}

impl SpyKind for Procs {
    type Config = Config;
    const ABOUT: About = About {
        name: "procs",
        text: "The processes that use the most CPU, and those that use the most memory. It reads every \
               `/proc/PID/stat` on each tick, so its cost grows with the number of processes: on a busy host give \
               it a long interval, or leave it to a zoom. It misses a process that starts and ends between two \
               ticks, and those that `hidepid` hides. The first sample ranks by CPU time since each one started.",
        keys: &[
            Root::KEY,
            Key::optional("top", "`10`", "How many to take by CPU, and how many by resident memory, up to 10,000."),
        ],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        if config.top.is_some_and(|top| !(1..=MAX_TOP).contains(&top)) {
            return Err(Problem::new(format!("`top` must be from 1 to {MAX_TOP}")).under("top").into());
        }
        // Reading about a process waits for its locks, which one that is stuck in the kernel may hold.
        Ok(Outline { pace: Pace::Blocking, ..procfs::outline(name, &config.root, FIELDS, &[])? })
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        Ok(Box::new(Procs {
            root: config.root.clone(),
            top: config.top.unwrap_or(10),
            rows: BatchBuilder::new(procfs::schema(name, FIELDS)?),
            before: HashMap::new(),
            sampled: None,
            newest: None,
            all: Vec::new(),
            names: Vec::new(),
        }))
    }
}

impl Spy for Procs {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let path = self.root.proc();
        let failed = |errno: Errno| Root::error(&path, &errno.into());
        let dir = rustix::fs::open(&path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map_err(failed)?;
        let mut files = Files { dir: &dir, name: Vec::new(), buffer: [0; FILE_BYTES] };
        let rejected = out.rejected;
        self.scan(&path, &mut files, out).map_err(failed)?;
        if self.all.is_empty() {
            return Err(SpyError::Unsupported(format!("{} lists no readable process", path.display())));
        }

        let now = procfs::instant(out.stamp());
        let elapsed_ms = self.sampled.replace(now).map(|then| now.saturating_sub(then) as f64 / 1e6);
        self.newest = self.all.iter().map(|process| process.start_time).max().filter(|_| out.rejected == rejected);
        self.before.clear();
        self.before.extend(self.all.iter().map(|process| ((process.pid, process.start_time), process.cpu_time())));

        for process in leaders(&self.all, self.top, elapsed_ms.is_none()) {
            let percent = process.recent.zip(elapsed_ms).map(|(used, elapsed)| 100.0 * used as f64 / elapsed);
            let uid = files.read(process.pid, "status").ok().and_then(|status| labelled(status, b"Uid"));
            let io = files.read(process.pid, "io").unwrap_or_default();
            let mut row = self.rows.row(out.stamp());
            row.push(process.pid).push(process.start_time).push(&*procfs::to_text(&self.names[process.name.clone()]));
            row.push(uid).push(process.ppid).push(&*procfs::to_text(&[process.state])).push(process.threads);
            row.push(percent).push(process.resident).push(process.virtual_size);
            row.push(process.user_time).push(process.system_time).push(process.minor_faults).push(process.major_faults);
            row.push(labelled(io, b"read_bytes")).push(labelled(io, b"write_bytes"));
        }
        out.emit(self.rows.finish());
        Ok(())
    }
}

impl Procs {
    /// Fills `all`.
    fn scan(&mut self, path: &Path, files: &mut Files<'_>, out: &mut Sample) -> Result<(), Errno> {
        self.all.clear();
        self.names.clear();
        let mut space = [MaybeUninit::uninit(); 32 << 10];
        let mut entries = RawDir::new(files.dir, &mut space);
        while let Some(entry) = entries.next() {
            let Some(pid) = procfs::number(entry?.file_name().to_bytes()) else { continue };
            let place = || path.join(format!("{pid}/stat"));
            match files.read(pid, "stat") {
                // It has ended since it was listed, or `hidepid` keeps it private.
                Ok([]) | Err(Errno::NOENT | Errno::SRCH | Errno::PERM | Errno::ACCESS) => {}
                Err(errno) => out.reject(Root::error(&place(), &errno.into())),
                Ok(bytes) => match Process::parse(pid, bytes, &mut self.names) {
                    Ok(process) => self.all.push(Process { recent: self.recent(&process), ..process }),
                    Err(flaw) => Text { path: &place(), bytes }.reject(out, &flaw),
                },
            }
        }
        Ok(())
    }

    fn recent(&self, process: &Process) -> Option<u64> {
        match self.before.get(&(process.pid, process.start_time)) {
            Some(&before) => process.cpu_time().checked_sub(before),
            None => self.newest.filter(|&newest| process.start_time >= newest).map(|_| process.cpu_time()),
        }
    }
}

/// The `top` by CPU and the `top` by memory, each once, busiest first.
fn leaders(all: &[Process], top: usize, first_sample: bool) -> Vec<&Process> {
    let cpu = |process: &Process| if first_sample { Some(process.cpu_time()) } else { process.recent };
    let by_cpu = |process: &&Process| (Reverse((cpu(process), process.resident)), process.pid);
    let mut ranked: Vec<&Process> = all.iter().collect();
    if ranked.len() > top {
        let mut busiest = ranked.select_nth_unstable_by_key(top, by_cpu).0.to_vec();
        ranked.select_nth_unstable_by_key(top, |process| (Reverse(process.resident), process.pid));
        ranked.truncate(top);
        ranked.append(&mut busiest);
    }
    ranked.sort_unstable_by_key(by_cpu);
    ranked.dedup_by_key(|process| process.pid);
    ranked
}

/// Reads processes' files through one open directory, with no allocation.
struct Files<'a> {
    dir: &'a OwnedFd,
    name: Vec<u8>,
    buffer: [u8; FILE_BYTES],
}

impl Files<'_> {
    fn read(&mut self, pid: u64, file: &str) -> Result<&[u8], Errno> {
        use std::io::Write;
        self.name.clear();
        let _infallible = write!(self.name, "{pid}/{file}");
        let file = rustix::fs::openat(self.dir, &self.name[..], OFlags::CLOEXEC, Mode::empty())?;
        // The kernel makes each of these files in one piece, so one read has it all.
        let length = rustix::io::retry_on_intr(|| rustix::io::read(&file, &mut self.buffer))?;
        Ok(&self.buffer[..length])
    }
}

/// The first number on the line with this label.
fn labelled(bytes: &[u8], label: &[u8]) -> Option<u64> {
    let value = |mut line: Line<'_>| {
        line.rest = line.rest.strip_prefix(label)?.strip_prefix(b":")?;
        procfs::number(line.word())
    };
    procfs::lines(bytes).find_map(value)
}

impl Process {
    /// Reads a `stat` file, whose columns proc_pid_stat(5) lists, and adds the name to `names`.
    fn parse(pid: u64, bytes: &[u8], names: &mut Vec<u8>) -> Result<Process, Flaw> {
        // The name may hold anything, parentheses and line breaks too, but nothing after it has a parenthesis.
        let (open, close) = (bytes.iter().position(|&byte| byte == b'('), bytes.iter().rposition(|&byte| byte == b')'));
        let Some((open, close)) = open.zip(close).filter(|(open, close)| open < close) else {
            return Err(Line { number: 1, rest: bytes }.flaw("the name in parentheses is missing".into()));
        };
        let mut line = Line { number: 1, rest: &bytes[close + 1..] };
        let state = match line.word() {
            &[letter] => letter,
            other => return Err(line.wrong("state", other, "a letter")),
        };
        let mut after = |skipped: usize, item: &str| {
            line.skip(skipped);
            line.number(item)
        };
        let process = Process {
            pid,
            name: names.len()..names.len() + close - open - 1,
            state,
            ppid: after(0, "ppid")?,
            minor_faults: after(5, "minflt")?,
            major_faults: after(1, "majflt")?,
            user_time: to_ms(after(1, "utime")?),
            system_time: to_ms(after(0, "stime")?),
            threads: after(4, "num_threads")?,
            start_time: to_ms(after(1, "starttime")?),
            virtual_size: after(0, "vsize")?,
            resident: after(0, "rss")?.saturating_mul(rustix::param::page_size() as u64),
            recent: None,
        };
        names.extend_from_slice(&bytes[open + 1..close]);
        Ok(process)
    }

    fn cpu_time(&self) -> u64 {
        self.user_time.saturating_add(self.system_time)
    }
}
