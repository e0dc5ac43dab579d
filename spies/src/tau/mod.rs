//! The `tau` spy: the profiles that TAU writes while a program runs and when it ends.

mod profile;

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cairn_proto::Type;
use cairn_proto::kind::{About, Key, Problem, Problems};
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;

use crate::plugin::Place;
use crate::probe::{Found, Item, Part, Probe, files};
use crate::procfs::{self, Root, Spec};
use crate::{Outline, SpyError};

/// How far below `path` it looks: a user, a job and a metric.
const DEPTH: usize = 3;
const MAX_ENTRIES: usize = 262_144;
/// What one sample reads, beyond its first file.
const SAMPLE_BYTES: u64 = 32 << 20;

const RUN: Spec = Spec::key("run", Type::Str, "The profile's directory under `path`, or `.` for that itself.");
const NODE: Spec = Spec::key("node", Type::U64, "TAU's node, which is the MPI rank.");
const CONTEXT: Spec = Spec::key("context", Type::U64, "TAU's context.");
const THREAD: Spec = Spec::key("thread", Type::U64, "The thread.");
const METRIC: Spec = Spec::key("metric", Type::Str, "What was measured, such as `TIME` or `PAPI_FP_OPS`.");
const STARTED: Spec =
    Spec::key("started", Type::U64, "When the program began, in Unix microseconds, if the file says.");
const WRITTEN: Spec = Spec::gauge(
    "written",
    "s",
    "When the file was written, in Unix time. A spy that starts again repeats the files that are there.",
);
const UID: Spec = Spec::gauge("uid", "", "The file's owner.");
const RAN_ON: Spec = Spec::text("ran_on", "The host that the file names.");

const TIMERS: &[Spec] = &[
    RUN,
    STARTED,
    NODE,
    CONTEXT,
    THREAD,
    METRIC,
    Spec::key("name", Type::Str, "The timer, just as TAU spells it, which may be with spaces at its end."),
    WRITTEN,
    UID,
    RAN_ON,
    Spec::text("groups", "TAU's groups, with `|` between."),
    Spec::total("calls", "", "Times that it was entered."),
    Spec::total("child_calls", "", "Timers that it entered."),
    Spec::total("exclusive", "", "The metric without those, in microseconds for a time.")
        .of(Type::F64)
        .within(0.0, f64::MAX),
    Spec::total("inclusive", "", "The metric with them.").of(Type::F64).within(0.0, f64::MAX),
];
const PATHS: Part = Part { suffix: "paths", fields: TIMERS, events: true };
const EVENTS: Part = Part {
    suffix: "events",
    fields: &[
        RUN,
        STARTED,
        NODE,
        CONTEXT,
        THREAD,
        METRIC,
        Spec::key("name", Type::Str, "The user event. Each metric's file repeats it."),
        WRITTEN,
        UID,
        RAN_ON,
        Spec::total("count", "", "Times that it happened. With none, the rest are null."),
        Spec::float("min", "", "Its lowest value."),
        Spec::float("max", "", "Its highest."),
        Spec::float("mean", "", "The mean of its values."),
        Spec::float("sum_of_squares", "", "The sum of their squares."),
    ],
    events: true,
};

#[derive(Deserialize)]
pub struct Config {
    path: PathBuf,
}

/// What changes when a file is written: its inode, its length and its time.
type Version = (u64, u64, i64, i64);

pub struct Tau {
    top: PathBuf,
    read: HashMap<PathBuf, Version>,
}

impl Probe for Tau {
    type Config = Config;
    const ABOUT: About = About {
        name: "tau",
        text: "The timers of TAU's profiles, each time that a program dumps one. It reads the files `profile.N.C.T` and \
               `dump.N.C.T` that are there when it starts, and then those that are new or have changed. Call paths \
               repeat the timers, so they go to `NAME.paths`, and user events go to `NAME.events`. It follows no \
               symbolic link, looks at 262,144 names, and reads 32 MiB in a sample; further files wait for the next. \
               Run it on one host if the directory is shared.",
        keys: &[Key::required(
            "path",
            "The directory that `PROFILEDIR` names, or one up to three levels above the files.",
        )],
    };
    const FIELDS: &'static [Spec] = TIMERS;
    const MORE: &'static [Part] = &[PATHS, EVENTS];
    const EVERY: u64 = 10;
    const EVENTS: bool = true;

    fn check(config: &Config, outline: &mut Outline) -> Result<(), Problems> {
        if config.path.as_os_str().is_empty() {
            return Err(Problem::new("the path is empty").under("path").into());
        }
        outline.reads.push(config.path.clone());
        Ok(())
    }

    fn open(config: &Config, _: &Place) -> Result<Tau, SpyError> {
        Ok(Tau { top: config.path.clone(), read: HashMap::new() })
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let (mut read, mut bytes) = (HashMap::new(), 0);
        for (path, ids, version) in self.find(found)? {
            if self.read.get(&path) != Some(&version) {
                if bytes > SAMPLE_BYTES {
                    continue;
                }
                bytes += version.1;
                self.emit(&path, ids, found)
                    .unwrap_or_else(|why| found.reject(format_args!("{}: {why}", path.display())));
            }
            read.insert(path, version);
        }
        self.read = read;
        Ok(())
    }
}

impl Tau {
    /// The profiles, oldest first, each with its node, context and thread.
    fn find(&self, found: &mut Found) -> Result<Vec<(PathBuf, [u64; 3], Version)>, SpyError> {
        let (mut dirs, mut profiles, mut room) = (VecDeque::from([(self.top.clone(), 0)]), Vec::new(), 0..MAX_ENTRIES);
        'walk: while let Some((dir, depth)) = dirs.pop_front() {
            let entries = match dir.read_dir() {
                Err(error) if depth == 0 => return Err(Root::error(&dir, &error)),
                Err(error) => {
                    found.reject(Root::error(&dir, &error));
                    continue;
                }
                Ok(entries) => entries,
            };
            for entry in entries.flatten() {
                if room.next().is_none() {
                    found.reject(format_args!("{} holds more than {MAX_ENTRIES} names", self.top.display()));
                    break 'walk;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    dirs.extend((depth < DEPTH).then(|| (entry.path(), depth + 1)));
                } else if let Some(ids) = ids(&entry.file_name().to_string_lossy())
                    && let Some(file) = entry.metadata().ok().filter(|file| file.is_file())
                {
                    profiles.push((entry.path(), ids, (file.ino(), file.len(), file.mtime(), file.mtime_nsec())));
                }
            }
        }
        // A thread's last profile outdates its dumps.
        profiles.sort_by_key(|&(_, ids, (_, _, seconds, nanos))| std::cmp::Reverse((seconds, nanos, ids)));
        let mut threads = std::collections::HashSet::new();
        profiles.retain(|(path, ids, _)| threads.insert((path.parent().map(Path::to_owned), *ids)));
        profiles.reverse();
        Ok(profiles)
    }

    fn emit(&self, path: &Path, [node, context, thread]: [u64; 3], found: &mut Found) -> Result<(), String> {
        let open = || {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
            Ok::<_, std::io::Error>((file.metadata()?, files::whole(file)?))
        };
        let (file, bytes) = open().map_err(|error| error.to_string())?;
        let profile = profile::parse(&procfs::to_text(&bytes))?;
        let mut dir = path.parent().and_then(|dir| dir.strip_prefix(&self.top).ok()).unwrap_or(Path::new(""));
        if dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"MULTI__")) {
            dir = dir.parent().unwrap_or(dir);
        }
        let run = if dir == Path::new("") { ".".into() } else { procfs::to_text(dir.as_os_str().as_encoded_bytes()) };
        let placed = |item: Item| {
            let item =
                item.with("run", run.to_string()).with("node", node).with("context", context).with("thread", thread);
            item.with("metric", profile.metric.clone())
                .with("uid", file.uid())
                .with("ran_on", profile.host.clone())
                .with("started", profile.started)
                .with("written", file.mtime())
        };
        for timer in profile.timers.into_iter().map(placed) {
            match timer.text("name").is_some_and(|name| name.contains(" => ")) {
                true => found.add(PATHS, timer),
                false => found.rows.push(timer),
            }
        }
        profile.events.into_iter().for_each(|event| found.add(EVENTS, placed(event)));
        Ok(())
    }
}

fn ids(name: &str) -> Option<[u64; 3]> {
    let numbers = name.strip_prefix("profile.").or_else(|| name.strip_prefix("dump."))?.split('.');
    numbers.map(|number| procfs::number(number.as_bytes())).collect::<Option<Vec<_>>>()?.try_into().ok()
}
