//! The `nfs` spy: the traffic of each NFS mount, from `/proc/self/mountstats`.

use cairn_proto::Type;
use cairn_proto::kind::{About, Problems};
use indexmap::IndexMap;

use crate::plugin::Place;
use crate::probe::{self, Found, Item, Probe, files};
use crate::procfs::mounts::unescape;
use crate::procfs::{Flaw, Line, Root, RootOnly, Spec};
use crate::{Outline, SpyError};

/// The fields that are sums over all operations, each with its column in an operation's line.
const SUMS: [(&str, usize); 5] =
    [("operations", 0), ("transmissions", 1), ("timeouts", 2), ("operation_time", 7), ("errors", 8)];

pub struct Nfs(Root);

/// The mount whose lines are being read.
struct Mount {
    path: String,
    item: Item,
    /// `None` before the table of operations, and for a column that a line lacks.
    sums: Option<[Option<u64>; SUMS.len()]>,
}

impl Probe for Nfs {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "nfs",
        text: "The traffic and delays of each NFS mount of this host. It reads `/proc/self/mountstats`, which asks no \
               server, so it works while one hangs. Mounts of one export may share their counters: do not add those.",
        keys: &[Root::KEY],
    };
    const FIELDS: &'static [Spec] = &[
        Spec::key("mount", Type::Str, "Where it is mounted."),
        Spec::text("export", "The server and its path."),
        Spec::text("version", "Such as `3` or `4.2`."),
        Spec::counter("read_bytes", "bytes", "Data that programs have read by calls, from the cache too."),
        Spec::counter("write_bytes", "bytes", "Data that they have written by calls."),
        Spec::counter("server_read_bytes", "bytes", "Data read from the server."),
        Spec::counter("server_write_bytes", "bytes", "Data written to the server."),
        Spec::counter("operations", "", "Requests of any kind that have ended."),
        Spec::counter("transmissions", "", "Times that they were sent. Any more than `operations` are retries."),
        Spec::counter("timeouts", "", "Times that the server did not answer."),
        Spec::counter("errors", "", "Requests that ended in an error. Null before Linux 5.3."),
        Spec::counter("operation_time", "ms", "The time that requests took, from start to end."),
        Spec::counter("reads", "", "Requests to read."),
        Spec::counter("read_time", "ms", "The time that those took."),
        Spec::counter("writes", "", "Requests to write."),
        Spec::counter("write_time", "ms", "The time that those took."),
    ];
    const EVERY: u64 = 10;

    fn check(config: &RootOnly, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, false, outline)
    }

    fn open(config: &RootOnly, _: &Place) -> Result<Nfs, SpyError> {
        Ok(Nfs(config.root.clone()))
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let (path, mut mounts) = (self.0.of_mounts("mountstats"), Vec::new());
        found.each_line(&path, &files::read(&path)?, |line| {
            match (line.rest.starts_with(b"device ") || line.rest.starts_with(b"no device "), mounts.last_mut()) {
                (true, _) => {
                    mounts.push(heading(line));
                    Ok(())
                }
                (false, Some(Some(mount))) => mount.read(line),
                (false, _) => Ok(()),
            }
        });
        // A later mount hides an earlier one in the same place.
        let mounts: IndexMap<_, _> = mounts.into_iter().flatten().map(|mount| (mount.path.clone(), mount)).collect();
        for Mount { path, mut item, sums } in mounts.into_values() {
            SUMS.iter().zip(sums.unwrap_or_default()).for_each(|((field, _), sum)| _ = item.set(field, sum));
            found.rows.push(item.with("mount", path));
        }
        found.or_none(format_args!("{} lists no NFS mount", path.display()))
    }
}

/// Reads a line like `device server:/home mounted on /home with fstype nfs4 statvers=1.1`.
fn heading(mut line: Line<'_>) -> Option<Mount> {
    let [_, export, _, _, path, _, _, kind] = std::array::from_fn(|_| line.word());
    let text = |word| crate::procfs::to_text(&unescape(word)).into_owned();
    matches!(kind, b"nfs" | b"nfs4").then(|| Mount {
        path: text(path),
        item: Item::of("export", text(export)),
        sums: None,
    })
}

impl Mount {
    fn read(&mut self, mut line: Line<'_>) -> Result<(), Flaw> {
        let columns = |line: &mut Line<'_>, least: usize| {
            let number =
                |at| if at < least { line.number("a counter").map(Some) } else { line.optional("a counter", 1) };
            (0..9).map(number).collect::<Result<Vec<_>, _>>()
        };
        let label = line.word();
        match (label, &mut self.sums) {
            (b"opts:", None) => {
                let version = line.word().split(|&byte| byte == b',').find_map(|option| option.strip_prefix(b"vers="));
                self.item.set("version", version.map(|version| String::from_utf8_lossy(version).into_owned()));
            }
            (b"bytes:", None) => {
                let bytes = columns(&mut line, 6)?;
                let both = |at: usize| bytes[at]?.checked_add(bytes[at + 2]?);
                self.item.set("read_bytes", both(0)).set("write_bytes", both(1));
                self.item.set("server_read_bytes", bytes[4]).set("server_write_bytes", bytes[5]);
            }
            (b"per-op", None) => self.sums = Some([Some(0); SUMS.len()]),
            (_, Some(sums)) => {
                // A sum without this line would be too low.
                let counts = columns(&mut line, 8).inspect_err(|_| *sums = Default::default())?;
                for (sum, (_, at)) in sums.iter_mut().zip(SUMS) {
                    *sum = sum.zip(counts[at]).and_then(|(sum, count)| sum.checked_add(count));
                }
                match label {
                    b"READ:" => _ = self.item.set("reads", counts[0]).set("read_time", counts[7]),
                    b"WRITE:" => _ = self.item.set("writes", counts[0]).set("write_time", counts[7]),
                    _ => {}
                }
            }
            (_, None) => {}
        }
        Ok(())
    }
}
