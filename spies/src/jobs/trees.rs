//! Finds jobs, their steps and their processes in the cgroup hierarchies.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::procfs::Root;

/// Where Slurm may make its cgroups. One that counts CPU time comes before any that does not.
const HIERARCHIES: [&str; 7] = ["cpuacct", "cpu,cpuacct", "", "unified", "freezer", "memory", "cpuset"];
/// A job may make cgroups of its own.
const MAX_DIRECTORIES: usize = 4096;

/// A cgroup is known by its path inside the hierarchies, which is the same in each.
pub struct Trees {
    pub tops: Vec<PathBuf>,
    /// The one node whose jobs count, on a host that runs several `slurmd`.
    node: Option<String>,
}

/// The processes in a job's cgroup, by step.
#[derive(Default)]
pub struct Members(pub BTreeMap<Option<String>, Vec<u32>>);

fn children(dir: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    dirs.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

/// `dir` and the directories beneath it.
pub fn subtree(dir: PathBuf) -> Vec<PathBuf> {
    let (mut all, mut at) = (vec![dir], 0);
    while at < all.len() && all.len() < MAX_DIRECTORIES {
        all.extend(children(&all[at]).map(|(_, dir)| dir));
        at += 1;
    }
    all
}

/// A path that a hook has given, as one inside the hierarchies.
pub fn inner_path(given: &str) -> Result<String, String> {
    let path = given.strip_prefix("/sys/fs/cgroup/").map_or(given, |path| {
        let is_hierarchy = |name: &str| HIERARCHIES.contains(&name) || ["cpu", "devices", "pids"].contains(&name);
        path.split_once('/').filter(|(first, _)| is_hierarchy(first)).map_or(path, |(_, rest)| rest)
    });
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    if parts.is_empty() || parts.contains(&".") || Path::new(path).components().any(|it| it == Component::ParentDir) {
        return Err(format!("`{given}` is not the path of a job's own cgroup"));
    }
    Ok(parts.join("/"))
}

/// The job's id, or its SLUID, and its owner if the path says so.
pub fn job_at(path: &str) -> (&str, Option<u64>) {
    let mut parts = path.rsplit('/');
    let name = parts.next().unwrap_or(path);
    (name.strip_prefix("job_").unwrap_or(name), parts.next().and_then(|it| it.strip_prefix("uid_")?.parse().ok()))
}

/// Whether Slurm would have made this cgroup.
pub fn is_slurms(path: &str) -> bool {
    job_at(path).1.is_some() || path.contains("slurmstepd.scope/")
}

impl Trees {
    /// A `root` with no `sys/` may be the cgroup file system itself.
    pub fn new(root: &Root, node: Option<String>) -> Trees {
        let base = Some(root.sys("fs/cgroup")).filter(|base| base.exists()).unwrap_or_else(|| root.top().into());
        let mut tops = Vec::new();
        for top in HIERARCHIES.iter().filter_map(|name| base.join(name).canonicalize().ok()) {
            if !tops.contains(&top) {
                tops.push(top);
            }
        }
        Trees { tops, node }
    }

    /// Slurm's jobs and the `wanted` cgroups, each with a bit for every hierarchy that has it. `watch` is given each
    /// directory in which another may appear, before that is listed.
    pub fn find<'a>(
        &self,
        wanted: impl Iterator<Item = &'a str> + Clone,
        mut watch: impl FnMut(&Path),
    ) -> BTreeMap<String, u8> {
        let is_mine = |node: Option<&str>| self.node.is_none() || self.node.as_deref() == node;
        let mut found = BTreeMap::<String, u8>::new();
        for (bit, top) in self.tops.iter().enumerate() {
            let mut list = |dir: &Path| {
                watch(dir);
                children(dir).collect::<Vec<_>>()
            };
            let mut jobs = Vec::new();
            for (name, dir) in list(top) {
                if name == "system.slice" {
                    for (name, scope) in list(&dir) {
                        if name.strip_suffix("slurmstepd.scope").is_some_and(|node| is_mine(node.strip_suffix('_'))) {
                            jobs.extend(list(&scope).into_iter().filter(|(name, _)| name != "system"));
                        }
                    }
                } else if (name == "slurm" || name.starts_with("slurm_")) && is_mine(name.strip_prefix("slurm_")) {
                    for (_, user) in list(&dir).into_iter().filter(|(name, _)| name.starts_with("uid_")) {
                        jobs.extend(list(&user).into_iter().filter(|(name, _)| name.starts_with("job_")));
                    }
                }
            }
            let mut paths: Vec<_> = jobs.iter().filter_map(|(_, dir)| dir.strip_prefix(top).ok()?.to_str()).collect();
            for path in wanted.clone() {
                let above: Vec<_> = Path::new(path).ancestors().skip(1).map(|above| top.join(above)).collect();
                above.iter().rev().take_while(|dir| dir.is_dir()).for_each(|dir| watch(dir));
                paths.extend(top.join(path).is_dir().then_some(path));
            }
            paths.into_iter().for_each(|path| *found.entry(path.into()).or_default() |= 1 << bit);
        }
        found
    }

    /// Where a cgroup's directories would be.
    pub fn dirs<'a>(&'a self, path: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
        self.tops.iter().map(move |top| top.join(path))
    }

    /// `None` if the cgroup has gone. `watch` is given each directory before it is read.
    pub fn members(&self, path: &str, mut watch: impl FnMut(&Path)) -> Option<Members> {
        let job = self.dirs(path).find(|dir| dir.is_dir())?;
        let (mut members, mut dirs, mut seen) = (Members::default(), vec![(job.clone(), None)], 0);
        while let Some((dir, step)) = dirs.pop().filter(|_| seen < MAX_DIRECTORIES) {
            watch(&dir);
            let pids = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
            members.0.entry(step.clone()).or_default().extend(pids.lines().filter_map(|pid| pid.parse::<u32>().ok()));
            let step_of = |name: &str| name.strip_prefix("step_").filter(|_| dir == job).map(String::from);
            dirs.extend(children(&dir).map(|(name, child)| (child, step.clone().or_else(|| step_of(&name)))));
            seen += 1;
        }
        Some(members)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hooks_path_is_taken_in_each_usual_form_and_cannot_leave_the_hierarchies() {
        for given in ["pbs/7", "/pbs/7/", "/sys/fs/cgroup/pbs/7", "/sys/fs/cgroup/cpu,cpuacct/pbs/7"] {
            assert_eq!(super::inner_path(given).as_deref(), Ok("pbs/7"));
        }
        assert!(["/", ".", "a/../../b", "/sys/fs/cgroup/"].into_iter().all(|given| super::inner_path(given).is_err()));
    }
}
