//! Reads a process's job and step from its file `cgroup`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::fs::unescape;
use crate::procfs::{Line, lines};

/// A job's cgroup, and a step.
pub type Owner = (String, Option<String>);

/// The name that the kernel has for the top of each hierarchy. It is `/` unless only a part is mounted there.
pub struct Membership(Vec<PathBuf>);

/// Where a hierarchy is mounted, and the cgroup that is seen there.
fn cgroup_mount(mut line: Line<'_>) -> Option<(PathBuf, PathBuf)> {
    line.skip(3);
    let mut path = || PathBuf::from(OsString::from_vec(unescape(line.word())));
    let (cgroup, point) = (path(), path());
    while !matches!(line.word(), b"-" | b"") {}
    matches!(line.word(), b"cgroup" | b"cgroup2").then_some((point, cgroup))
}

impl Membership {
    /// `tops` have no symbolic links, and `mountinfo` is this process's.
    pub fn new(tops: &[PathBuf], mountinfo: &[u8]) -> Membership {
        let mounts: Vec<_> = lines(mountinfo).filter_map(cgroup_mount).collect();
        let name = |top: &PathBuf| {
            let mut latest_first = mounts.iter().rev();
            latest_first.find_map(|(point, cgroup)| Some(cgroup.join(top.strip_prefix(point).ok()?)))
        };
        Membership(tops.iter().map(|top| name(top).unwrap_or_else(|| "/".into())).collect())
    }

    /// Which of the cgroups at `paths` holds the process that has this `file`.
    pub fn owner(&self, file: &[u8], paths: &[&str]) -> Option<Owner> {
        let names = lines(file).filter_map(|line| line.rest.splitn(3, |&byte| byte == b':').nth(2));
        let names = names.map(|name| Path::new(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name))));
        let inner: Vec<_> =
            names.flat_map(|name| self.0.iter().filter_map(|top| name.strip_prefix(top).ok())).collect();
        paths.iter().find_map(|&path| {
            let rests: Vec<_> = inner.iter().filter_map(|name| name.strip_prefix(path).ok()).collect();
            let step = rests.iter().find_map(|rest| rest.iter().next()?.to_str()?.strip_prefix("step_"));
            (!rests.is_empty()).then(|| (path.into(), step.map(String::from)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Membership;

    #[test]
    fn a_process_belongs_to_the_job_whose_path_begins_its_own_from_the_top_of_the_hierarchy() {
        let (one, two) = (Some(("batch/1", None)), Some(("batch/2", None)));
        for (mounted, top, file, expected) in [
            ("/", "", "0::/batch/1\n", one),
            ("/", "", "0::/batch/1 (deleted)\n", one),
            ("/", "", "3:pids:/\n2:freezer:/batch/1\n1:memory:/batch/1/step_0/task_1\n", Some(("batch/1", Some("0")))),
            ("/", "", "0::/batch/1/a:b/step_0\n", one),
            ("/", "", "0::/batch/2/batch/1\n", two),
            ("/", "", "0::/user.slice/batch/1\n", None),
            ("/", "", "0::/batch/10\n", None),
            ("/", "", "", None),
            ("/", "/part", "0::/part/batch/1\n", one),
            ("/", "/part", "0::/batch/1\n", None),
            ("/a\\040pod", "", "0::/a pod/batch/2\n", two),
            ("/a\\040pod", "", "0::/another/batch/2\n", None),
            // The host's hierarchy, seen from a cgroup namespace.
            ("/../..", "", "0::/../../batch/1\n", one),
            ("/../..", "", "0::/batch/1\n", None),
        ] {
            let mountinfo = format!(
                "20 1 8:1 /other / rw - ext4 /dev/sda1 rw\n\
                 30 20 0:26 /hidden /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n\
                 31 30 0:26 {mounted} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
            );
            let membership = Membership::new(&[format!("/sys/fs/cgroup{top}").into()], mountinfo.as_bytes());
            let owner = membership.owner(file.as_bytes(), &["batch/1", "batch/2"]);
            assert_eq!(
                owner.as_ref().map(|(path, step)| (&**path, step.as_deref())),
                expected,
                "{mounted} {top} {file}"
            );
        }
    }
}
