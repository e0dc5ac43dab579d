//! The `lustre` spy: the traffic of a client's mounts, and of a server's targets and their jobs.

mod stats;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cairn_proto::Type;
use cairn_proto::kind::{About, Key, Problems};
use serde::Deserialize;

use crate::plugin::Place;
use crate::probe::{self, Found, Item, Part, Probe, files};
use crate::procfs::{Root, Spec};
use crate::{Outline, SpyError};

const ROLE: Spec = Spec::key("role", Type::Str, "`client`, `ost`, `mdt` or `mgs`. With `links`, also `osc` and `mdc`.");
const TARGET: Spec = Spec::key("target", Type::Str, "Lustre's name for the mount or target, such as `fs1-OST0003`.");
const FILESYSTEM: Spec = Spec::text("filesystem", "The file system's name.");

/// The counters of a record. Lustre names the operations so, but for `punch` and `fsync`.
const OPERATIONS: [Spec; 22] = [
    Spec::counter("read_bytes", "bytes", "Data read. On a client, that from its cache too."),
    Spec::counter("write_bytes", "bytes", "Data written."),
    Spec::counter("reads", "", "Calls or requests to read."),
    Spec::counter("writes", "", "Calls or requests to write."),
    Spec::counter("open", "", "Files opened."),
    Spec::counter("close", "", "Files closed."),
    Spec::counter("getattr", "", "Reads of a file's attributes."),
    Spec::counter("setattr", "", "Changes to them."),
    Spec::counter("getxattr", "", "Reads of extended attributes."),
    Spec::counter("setxattr", "", "Changes to them."),
    Spec::counter("mknod", "", "Files made."),
    Spec::counter("link", "", "Hard links made."),
    Spec::counter("unlink", "", "Files removed."),
    Spec::counter("mkdir", "", "Directories made."),
    Spec::counter("rmdir", "", "Directories removed."),
    Spec::counter("rename", "", "Renamings."),
    Spec::counter("readdir", "", "Reads of a directory."),
    Spec::counter("truncate", "", "Files cut short."),
    Spec::counter("sync", "", "Flushes to disk."),
    Spec::counter("statfs", "", "Questions about free space."),
    Spec::counter("create", "", "Objects made."),
    Spec::counter("destroy", "", "Objects removed."),
];

const fn with_operations<const N: usize>(first: &[Spec]) -> [Spec; N] {
    let (mut all, mut at) = ([ROLE; N], 0);
    while at < N {
        all[at] = if at < first.len() { first[at] } else { OPERATIONS[at - first.len()] };
        at += 1;
    }
    all
}

const JOBS: Part = Part {
    suffix: "jobs",
    fields: &with_operations::<{ 4 + OPERATIONS.len() }>(&[
        ROLE,
        TARGET,
        Spec::key("job", Type::Str, "What `jobid_var` gives. The server forgets a job that is idle for ten minutes."),
        FILESYSTEM,
    ]),
    events: false,
};

/// A directory of Lustre's with one entry for each target.
struct Kind {
    role: &'static str,
    dir: &'static str,
    /// The files to read. It has no counts without the first.
    files: &'static [&'static str],
    /// The fields that it counts. Lustre prints no line for one that is still zero.
    counts: &'static str,
}

const KINDS: [Kind; 6] = [
    Kind {
        role: "client",
        dir: "llite",
        files: &["stats"],
        counts: "read_bytes write_bytes reads writes open close getattr setattr getxattr setxattr mknod link unlink mkdir \
                 rmdir rename readdir truncate sync statfs",
    },
    Kind {
        role: "ost",
        dir: "obdfilter",
        files: &["stats"],
        counts: "read_bytes write_bytes reads writes getattr setattr truncate sync statfs create destroy",
    },
    Kind {
        role: "mdt",
        dir: "mdt",
        files: &["md_stats"],
        counts: "open close getattr setattr getxattr setxattr mknod link unlink mkdir rmdir rename sync statfs",
    },
    Kind { role: "mgs", dir: "mgs", files: &[], counts: "" },
    Kind {
        role: "osc",
        dir: "osc",
        files: &["stats"],
        counts: "read_bytes write_bytes reads writes requests request_time",
    },
    Kind { role: "mdc", dir: "mdc", files: &["stats", "md_stats"], counts: "requests request_time" },
];

#[derive(Clone, Deserialize)]
pub struct Config {
    #[serde(default)]
    root: Root,
    jobs: Option<bool>,
    #[serde(default)]
    links: bool,
}

pub struct Lustre(Config);

impl Lustre {
    /// One that reads only the totals of each mount and target.
    pub fn totals(root: &Root) -> Lustre {
        Lustre(Config { root: root.clone(), jobs: Some(false), links: false })
    }
}

impl Probe for Lustre {
    type Config = Config;
    const ABOUT: About = About {
        name: "lustre",
        text: "The traffic and operations of each Lustre mount or target, and on a server in `NAME.jobs` of each job. \
               It reads `/proc/fs/lustre`, `/sys/fs/lustre` and `/sys/kernel/debug/lustre`. Since Lustre 2.12 a \
               client's counts are in the last, which needs root or `CAP_DAC_READ_SEARCH`. An operation that a role \
               does not count is null.",
        keys: &[
            Root::KEY,
            Key::optional("jobs", "`true`", "Whether to read the servers' `job_stats`, up to 65,536 jobs of a target."),
            Key::optional(
                "links",
                "`false`",
                "Adds a record for each link: a client's to each target, and a target's to each client. They repeat \
                 the traffic of the other records, and there may be thousands.",
            ),
        ],
    };
    const FIELDS: &'static [Spec] = &with_operations::<{ 10 + OPERATIONS.len() }>(&[
        ROLE,
        TARGET,
        Spec::key(
            "client",
            Type::Str,
            "With `links`, the client that a server's record is about. Null for the whole target.",
        ),
        FILESYSTEM,
        Spec::flag("healthy", "Whether this host's `health_check` says so."),
        Spec::total("evictions", "", "Clients that the target has thrown out."),
        Spec::counter("cache_hits", "", "Pages that an OST found in its cache."),
        Spec::counter("cache_misses", "", "Pages that it had to read."),
        Spec::counter("requests", "", "Requests on a client's link."),
        Spec::counter("request_time", "us", "The time that it waited for them."),
    ]);
    const MORE: &'static [Part] = &[JOBS];
    const EVERY: u64 = 10;

    fn check(config: &Config, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, false, outline)
    }

    fn open(config: &Config, _: &Place) -> Result<Lustre, SpyError> {
        Ok(Lustre(config.clone()))
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let Config { root, jobs, links } = &self.0;
        // Files have moved from the first to the other two, a few with each release.
        let tops = [root.proc().join("fs/lustre"), root.sys("fs/lustre"), root.sys("kernel/debug/lustre")];
        let find = |path: &Path| tops.iter().map(|top| top.join(path)).find(|path| path.try_exists().unwrap_or(true));
        let health = find(Path::new("health_check")).and_then(files::text).map(|text| text == "healthy");
        for kind in KINDS.iter().filter(|kind| *links || !matches!(kind.role, "osc" | "mdc")) {
            // Every target has a directory that anyone may see, so the one that is closed to users is no fault here.
            let entries = tops.iter().flat_map(|top| files::try_list(&top.join(kind.dir)).unwrap_or_default());
            for target in entries.filter(|(_, path)| path.is_dir()).map(|(name, _)| name).collect::<BTreeSet<_>>() {
                let dir = Path::new(kind.dir).join(&target);
                let filesystem = filesystem(&target).map(str::to_owned);
                let key = Item::of("role", kind.role).with("target", target.clone()).with("filesystem", filesystem);
                let mut item = key.clone().with("healthy", health);
                kind.count(kind.files.iter().map(|file| find(&dir.join(file))), &mut item, found);
                let evictions =
                    tops[..2].iter().find_map(|top| found.number::<u64>(top.join(&dir).join("eviction_count")));
                item.set("evictions", evictions);
                if kind.role == "ost" {
                    cache(&tops, &target, &mut item, found);
                }
                found.rows.push(item);
                if !matches!(kind.role, "ost" | "mdt") {
                    continue;
                }
                if let Some(path) = find(&dir.join("job_stats")).filter(|_| jobs.unwrap_or(true)) {
                    let mut jobs = stats::Jobs::default();
                    found.lines_of(&path, |line| jobs.line(line, &key));
                    jobs.all.into_iter().for_each(|job| found.add(JOBS, job));
                }
                let exports = find(&dir.join("exports")).filter(|_| *links).map(|dir| found.list(dir));
                for (client, dir) in exports.into_iter().flatten().filter(|(_, dir)| dir.is_dir()) {
                    let mut item = key.clone().with("client", client);
                    kind.count([Some(dir.join("stats"))].into_iter(), &mut item, found);
                    found.rows.push(item);
                }
            }
        }
        found.or_none(format_args!("{} lists no mount or target", tops[0].display()))
    }
}

impl Kind {
    /// Sets the counts of `item` from its files. What has no line is zero only if the first file was read whole.
    fn count(&self, paths: impl Iterator<Item = Option<PathBuf>>, item: &mut Item, found: &mut Found) {
        for (at, path) in paths.enumerate() {
            let (mut whole, mut any) = (true, false);
            let read = |line: crate::procfs::Line<'_>| {
                any = true;
                stats::line(line, item).inspect_err(|_| whole = false)
            };
            if path.is_some_and(|path| found.lines_of(&path, read)) && at == 0 && whole && any {
                self.counts.split_ascii_whitespace().for_each(|field| _ = item.set(field, 0_u64));
            }
        }
    }
}

/// An OST's cache is counted by the layer beneath it.
fn cache(tops: &[PathBuf], target: &str, item: &mut Item, found: &mut Found) {
    let paths =
        tops.iter().flat_map(|top| ["osd-ldiskfs", "osd-zfs"].map(|dir| top.join(dir).join(target).join("stats")));
    if let Some(path) = paths.into_iter().find(|path| path.exists()) {
        let mut counts = Item::default();
        found.lines_of(&path, |line| stats::line(line, &mut counts));
        for field in ["cache_hits", "cache_misses"] {
            item.set(field, counts.get(field).cloned());
        }
    }
}

/// The start of `fs1-OST0003`, `fs1-ffff9c3e` or `fs1-OST0003-osc-ffff9c3e`. The name may have hyphens of its own.
fn filesystem(target: &str) -> Option<&str> {
    let link = target.rsplit_once("-osc-").or_else(|| target.rsplit_once("-mdc-"));
    link.map_or(target, |(target, _)| target).rsplit_once('-').map(|(name, _)| name)
}
