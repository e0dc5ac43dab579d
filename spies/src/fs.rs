//! The `fs` spy: the space and inodes of each mounted file system.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use cairn_proto::Type;
use cairn_proto::kind::{About, Key, Problems};
use indexmap::IndexMap;
use rustix::fs::{StatVfs, statvfs};
use serde::Deserialize;

use crate::plugin::Place;
use crate::probe::{self, Found, Item, Probe, files};
use crate::procfs::mounts::{Entry, to_path, unescape};
use crate::procfs::patterns::Patterns;
use crate::procfs::{self, Flaw, Line, Root, Spec};
use crate::{Outline, SpyError};

/// Types that the kernel answers for by itself. Any other may wait for a server.
const LOCAL: &str = "bcachefs btrfs erofs exfat ext2 ext3 ext4 f2fs jfs ntfs3 overlay rootfs tmpfs vfat xfs zfs";
/// Types that have no space to run out of. Asking `autofs` would also mount what it stands for.
const IDLE: &str = "autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts devtmpfs efivarfs fusectl hugetlbfs \
                    iso9660 mqueue nfsd nsfs proc pstore ramfs resctrl rpc_pipefs securityfs selinuxfs squashfs sysfs \
                    tracefs";
/// How long a server has to answer.
const PATIENCE: Duration = Duration::from_millis(1500);

/// The one thread of this process that waits for a mount, and that mount. It outlasts the spy that started it.
static STUCK: Mutex<Option<(JoinHandle<()>, PathBuf)>> = Mutex::new(None);

#[derive(Clone, Deserialize)]
pub struct Config {
    #[serde(default)]
    root: Root,
    #[serde(default)]
    include: Patterns,
    #[serde(default)]
    exclude: Patterns,
}

struct Mount {
    /// Its major and minor number, which bind mounts share.
    id: Vec<u8>,
    path: PathBuf,
    kind: String,
    item: Item,
}

pub struct Fs {
    config: Config,
    /// The mounts that have hung, in the order that they last did.
    suspects: Vec<PathBuf>,
}

fn is_among(kinds: &str, kind: &str) -> bool {
    kinds.split(' ').any(|known| known == kind)
}

impl Probe for Fs {
    type Config = Config;
    const ABOUT: About = About {
        name: "fs",
        text: "The space and inodes of each mounted file system. A mount whose server does not answer within 1.5 s is \
               marked `hung`. Until that call returns, local file systems are still reported. The other remote \
               ones have nulls, as does any beneath one, such as an NFS root, so that only one thread ever waits. Every node that asks adds to a server's load: \
               read a shared file system from a few hosts, and `exclude` it on the rest.",
        keys: &[
            Root::KEY,
            Key::optional(
                "include",
                "each file system's first mount",
                "The mount points to report: a pattern or a list of them, with `*`, `?` and `[a-z]` as in a shell.",
            ),
            Key::optional("exclude", "none", "The mount points to leave out, even if `include` matches them."),
        ],
    };
    const FIELDS: &'static [Spec] = &[
        Spec::key("mount", Type::Str, "Where it is mounted."),
        Spec::text("device", "What is mounted."),
        Spec::text("type", "Such as `xfs`, `nfs4` or `lustre`."),
        Spec::flag("read_only", "Whether it is mounted so, as the kernel does after some errors."),
        Spec::flag("hung", "Whether it has not answered. Null if it was not asked."),
        Spec::gauge("size", "bytes", "All of its space."),
        Spec::gauge("used", "bytes", "Space in use."),
        Spec::gauge("available", "bytes", "Space that users can fill, without what is kept for root."),
        Spec::gauge("inodes", "", "The most files that it can hold. Null if it has no such limit."),
        Spec::gauge("inodes_used", "", "Files that it holds. Null when `inodes` is."),
    ];
    const EVERY: u64 = 60;

    fn check(config: &Config, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, false, outline)
    }

    fn open(config: &Config, _: &Place) -> Result<Fs, SpyError> {
        Ok(Fs { config: config.clone(), suspects: Vec::new() })
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let (table, mut all) = (self.config.root.of_mounts("mountinfo"), IndexMap::new());
        // A later mount hides an earlier one in the same place.
        found
            .each_line(&table, &files::read(&table)?, |line| parse(line).map(|it| _ = all.insert(it.path.clone(), it)));
        let is_remote = |mount: &Mount| !is_among(LOCAL, &mount.kind) && !is_among(IDLE, &mount.kind);
        let (Config { root, include, exclude }, mut seen) = (&self.config, std::collections::HashSet::new());
        let (mut local, mut remote) = (Vec::new(), Vec::new());
        for mount in all.values().filter(|mount| !is_among(IDLE, &mount.kind)) {
            if include.choose(exclude, &mount.path.to_string_lossy()) && (seen.insert(&mount.id) || !include.is_empty())
            {
                // The way to a local mount may lead through a remote one.
                let waits = mount.path.ancestors().filter_map(|path| all.get(path)).any(is_remote);
                let path = root.top().join(mount.path.strip_prefix("/").unwrap_or(&mount.path));
                if waits { &mut remote } else { &mut local }.push((path, mount.item.clone()));
            }
        }
        local.into_iter().for_each(|(path, item)| report(&path, item, statvfs(&path), found));
        self.ask_servers(remote, found);
        found.or_none(format_args!("{} lists no such file system", table.display()))
    }
}

impl Fs {
    fn ask_servers(&mut self, mut mounts: Vec<(PathBuf, Item)>, found: &mut Found) {
        self.suspects.retain(|suspect| mounts.iter().any(|(path, _)| path == suspect));
        mounts.sort_by_key(|(path, _)| self.suspects.iter().position(|suspect| suspect == path));
        let mut stuck = STUCK.lock().unwrap_or_else(PoisonError::into_inner);
        stuck.take_if(|(thread, _)| thread.is_finished());
        let (answer, answers) = mpsc::sync_channel(0);
        let paths: Vec<PathBuf> = mounts.iter().map(|(path, _)| path.clone()).collect();
        let ask = move || _ = paths.iter().try_for_each(|path| answer.send(statvfs(path)));
        let start = || std::thread::Builder::new().name("mounts".into()).spawn(ask);
        let thread = (stuck.is_none() && !mounts.is_empty()).then(start).transpose();
        let mut thread =
            thread.inspect_err(|error| found.reject(format_args!("cannot start a thread: {error}"))).ok().flatten();
        for (path, item) in mounts {
            match thread.as_ref().map(|_| answers.recv_timeout(PATIENCE)) {
                Some(Ok(result)) => {
                    report(&path, item, result, found);
                    continue;
                }
                Some(Err(_)) => {
                    *stuck = thread.take().map(|thread| (thread, path.clone()));
                    self.suspects.retain(|suspect| *suspect != path);
                    self.suspects.push(path.clone());
                }
                None => {}
            }
            let hung = stuck.as_ref().is_some_and(|(_, stuck)| *stuck == path);
            if hung {
                found.reject(format_args!("{} does not answer", path.display()));
            }
            found.rows.push(item.with("hung", hung.then_some(true)));
        }
    }
}

fn parse(line: Line<'_>) -> Result<Mount, Flaw> {
    let Entry { id, point, options, kind, device, fs_options, .. } = Entry::parse(line)?;
    let text = |word| procfs::to_text(&unescape(word)).into_owned();
    let read_only =
        [options, fs_options].iter().any(|list| list.split(|&byte| byte == b',').any(|option| option == b"ro"));
    let item = Item::of("mount", text(point)).with("device", text(device)).with("type", text(kind));
    Ok(Mount { id: id.into(), path: to_path(point), kind: text(kind), item: item.with("read_only", read_only) })
}

fn report(path: &Path, mut item: Item, result: rustix::io::Result<StatVfs>, found: &mut Found) {
    use rustix::io::Errno;
    match result {
        // Another user's private mount, one that has just gone, or one with no space of its own.
        Err(Errno::ACCESS | Errno::NOENT | Errno::NOSYS) | Ok(StatVfs { f_blocks: 0, .. }) => return,
        Err(error) => found.reject(format_args!("cannot measure {}: {error}", path.display())),
        Ok(space) => {
            let bytes = |blocks: Option<u64>| blocks?.checked_mul(space.f_frsize);
            item.set("size", bytes(Some(space.f_blocks))).set("used", bytes(space.f_blocks.checked_sub(space.f_bfree)));
            item.set("available", bytes(Some(space.f_bavail).filter(|&blocks| blocks <= space.f_blocks)));
            if let Some(used) =
                space.f_files.checked_sub(space.f_ffree).filter(|_| (1..1 << 62).contains(&space.f_files))
            {
                item.set("inodes", space.f_files).set("inodes_used", used);
            }
        }
    }
    found.rows.push(item.with("hung", false));
}
