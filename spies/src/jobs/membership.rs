//! Reads a process's job and step from its file `cgroup`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::trees::subtree;
use crate::procfs::mounts::{Entry, to_path};
use crate::procfs::{Line, lines};

/// A job's cgroup, and a step.
pub type Owner = (String, Option<String>);

/// How the kernel names the cgroups of each hierarchy to this process.
pub struct Membership(Vec<Hierarchy>);

struct Hierarchy {
    /// The options of its mount, which name its controllers. Version 2 has one that is empty. `None` stands for any.
    options: Option<Vec<u8>>,
    /// The cgroup that the paths of jobs start from.
    top: PathBuf,
    /// The root of this process's cgroup namespace, if the mount shows it beneath its own. The kernel names a cgroup
    /// by the shortest way from there.
    home: Option<PathBuf>,
}

struct Mount {
    point: PathBuf,
    /// The cgroup that is seen there.
    cgroup: PathBuf,
    options: Vec<u8>,
}

fn cgroup_mount(line: Line<'_>) -> Option<Mount> {
    let entry = Entry::parse(line).ok()?;
    let options = match entry.kind {
        b"cgroup" => entry.fs_options.into(),
        b"cgroup2" => Vec::new(),
        _ => return None,
    };
    Some(Mount { point: to_path(entry.point), cgroup: to_path(entry.root), options })
}

impl Hierarchy {
    /// `None` unless `top` is in this mount. `own` is this process's file.
    fn new(top: &Path, mount: &Mount, own: &[u8]) -> Option<Hierarchy> {
        let below = top.strip_prefix(&mount.point).ok()?;
        let plain = Hierarchy { options: Some(mount.options.clone()), top: mount.cgroup.join(below), home: None };
        Some(match plain.find_home(mount, own) {
            Some(home) => Hierarchy { top: below.into(), home: Some(home), ..plain },
            None => plain,
        })
    }

    /// The kernel says only how deep it lies, so this looks for the cgroup that lists this process.
    fn find_home(&self, mount: &Mount, own: &[u8]) -> Option<PathBuf> {
        let ups =
            mount.cgroup.components().skip(1).try_fold(0, |ups, it| (it == Component::ParentDir).then_some(ups + 1));
        let depth = ups.filter(|&ups| ups > 0)?;
        let own = self.names_in(own).next()?.strip_prefix("/").ok().filter(|own| !own.starts_with(".."))?;
        let me = std::process::id().to_string();
        subtree(mount.point.clone()).iter().find_map(|dir| {
            let home = dir.strip_prefix(&mount.point).ok().filter(|home| home.iter().count() == depth)?;
            let pids = fs::read_to_string(dir.join(own).join("cgroup.procs")).ok()?;
            pids.lines().any(|pid| pid == me).then(|| home.into())
        })
    }

    fn names_in<'a>(&self, file: &'a [u8]) -> impl Iterator<Item = &'a Path> {
        file.split(|&byte| byte == b'\n').filter_map(|line| {
            let mut parts = line.splitn(3, |&byte| byte == b':').skip(1);
            let (controller, name) = (parts.next()?.split(|&byte| byte == b',').next()?, parts.next()?);
            let is_mine = |options: &Vec<u8>| options.split(|&byte| byte == b',').any(|option| option == controller);
            let name = Path::new(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)));
            self.options.as_ref().is_none_or(is_mine).then_some(name)
        })
    }

    /// The path from the top, of a cgroup that lies beneath it.
    fn inner(&self, name: &Path) -> Option<PathBuf> {
        let Some(mut whole) = self.home.clone() else { return name.strip_prefix(&self.top).ok().map(Into::into) };
        for part in name.components().skip(1) {
            match part {
                Component::ParentDir => whole.pop().then_some(())?,
                part => whole.push(part),
            }
        }
        whole.strip_prefix(&self.top).ok().map(Into::into)
    }
}

impl Membership {
    /// `tops` have no symbolic links. If none is a mount of cgroups, as in a captured tree, they count as whole.
    pub fn new(proc: &Path, tops: &[PathBuf]) -> Membership {
        let [table, own] = ["self/mountinfo", "self/cgroup"].map(|name| fs::read(proc.join(name)).unwrap_or_default());
        let mounts: Vec<_> = lines(&table).filter_map(cgroup_mount).collect();
        let in_last_mount = |top: &PathBuf| mounts.iter().rev().find_map(|mount| Hierarchy::new(top, mount, &own));
        let mut all: Vec<_> = tops.iter().filter_map(in_last_mount).collect();
        // Where all are whole, a job may also be in a hierarchy that is not read, such as `pids`.
        if all.iter().all(|it| it.top == Path::new("/")) {
            all = vec![Hierarchy { options: None, top: "/".into(), home: None }];
        }
        Membership(all)
    }

    /// Which of the cgroups at `paths` holds the process that has this `file`.
    pub fn owner(&self, file: &[u8], paths: &[&str]) -> Option<Owner> {
        let inner: Vec<_> = self.0.iter().flat_map(|it| it.names_in(file).filter_map(|name| it.inner(name))).collect();
        paths.iter().find_map(|&path| {
            let rests: Vec<_> = inner.iter().filter_map(|name| name.strip_prefix(path).ok()).collect();
            let step = rests.iter().find_map(|rest| rest.iter().next()?.to_str()?.strip_prefix("step_"));
            (!rests.is_empty()).then(|| (path.into(), step.map(String::from)))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::Membership;

    /// Each of `mounts` is a cgroup, a directory and a type with its options. This process is in `slice/box/me`.
    #[track_caller]
    fn check(mounts: &[(&str, &str, &str)], tops: &[&str], cases: &[(&str, &str)]) {
        let dir = tempfile::tempdir().unwrap();
        let line = |(cgroup, point, kind): &(&str, &str, &str)| {
            format!("31 30 0:26 {cgroup} {} rw shared:4 - {kind}\n", dir.path().join(point).display())
        };
        for (path, text) in [
            ("self/mountinfo", mounts.iter().map(line).collect()),
            ("self/cgroup", "0::/me\n".into()),
            ("fs/slice/box/me/cgroup.procs", format!("{}\n", std::process::id())),
            ("fs/another/box/me/cgroup.procs", "0\n".into()),
        ] {
            let path = dir.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let membership = Membership::new(dir.path(), &tops.iter().map(|top| dir.path().join(top)).collect::<Vec<_>>());
        for (file, expected) in cases {
            let (job, step) = membership.owner(file.as_bytes(), &["a/1", "a/2", "a/3 ", "slice/4"]).unwrap_or_default();
            assert_eq!(job + &step.map(|step| format!(".{step}")).unwrap_or_default(), *expected, "{file}");
        }
    }

    const V2: &str = "cgroup2 cgroup2 rw,nsdelegate";

    #[test]
    fn a_process_belongs_to_the_job_whose_path_begins_its_own() {
        let cases = [
            ("0::/a/1\n", "a/1"),
            ("0::/a/1 (deleted)\n", "a/1"),
            ("0::/a/1/step_0/task_1\n", "a/1.0"),
            ("0::/a/1/b:c/step_0\n", "a/1"),
            ("0::/a/2/a/1\n", "a/2"),
            ("1:pids:/a/2\n0::/\n", "a/2"),
            ("0::/a/3 \n", "a/3 "),
            ("0::/user.slice/a/1\n", ""),
            ("0::/a/10\n", ""),
            ("", ""),
        ];
        check(&[("/hidden", "fs", V2), ("/", "fs", V2)], &["fs"], &cases);
        check(&[("/other", "", "ext4 /dev/sda1 rw")], &["fs"], &cases);
    }

    #[test]
    fn paths_start_from_the_part_of_each_hierarchy_that_is_seen() {
        check(&[("/", "fs", V2)], &["fs/part"], &[("0::/part/a/1\n", "a/1"), ("0::/a/1\n", "")]);
        check(
            &[("/a\\040pod", "fs/cpu", "cgroup cgroup rw,cpu,cpuacct"), ("/", "fs/memory", "cgroup cgroup rw,memory")],
            &["fs/cpu", "fs", "fs/memory"],
            &[
                ("2:cpu,cpuacct:/a pod/a/1\n1:memory:/a/1/step_0\n", "a/1.0"),
                ("2:cpu,cpuacct:/a pod/a/2\n1:memory:/\n", "a/2"),
                ("2:cpu,cpuacct:/a/1\n1:memory:/a pod/a/1\n0::/a/1\n", ""),
            ],
        );
    }

    #[test]
    fn the_hosts_jobs_are_known_from_inside_a_cgroup_namespace() {
        let cases =
            [("0::/../../a/1\n", "a/1"), ("0::/../4/step_0\n", "slice/4.0"), ("0::/a/1\n", ""), ("0::/../a/1\n", "")];
        check(&[("/../..", "fs", V2)], &["fs"], &cases);
        check(&[("/../..", "fs", V2)], &["fs/slice"], &[("0::/../a/1\n", "a/1"), ("0::/../../../slice/a/1\n", "")]);
        check(&[("/../part", "fs", V2)], &["fs"], &[("0::/../part/a/1\n", "a/1"), ("0::/../a/1\n", "")]);
    }
}
