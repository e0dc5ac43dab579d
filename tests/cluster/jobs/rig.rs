//! A node whose `/sys` is a directory of the test's, with real cgroups where the test needs them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::harness::{CAIRN, Cluster, Process, until};

/// The shipped graph, with each patrol's `/sys` under `root` in its working directory.
pub fn graph(keys: &str) -> String {
    let spy = format!("[spies.jobs]\nroot = 'root'\n{keys}\n");
    include_str!("../../../graphs/jobs.toml")
        .replace("[spies.jobs]\n", &spy)
        .replace("kind = \"reduce\"", "kind = 'reduce'\nwait = '500ms'")
}

pub fn is_root(why: &str) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        println!("skipped: {why} needs root");
    }
    is_root
}

#[track_caller]
pub fn number(record: &Value, name: &str) -> f64 {
    record[name].as_f64().unwrap_or_else(|| panic!("no {name} in {record}"))
}

pub fn is_bound(record: &Value, name: &str) -> bool {
    record["lower_bounds"].as_array().unwrap().contains(&name.into())
}

/// Requires a record's CPU time to be within 1% or 20 ms of the kernel's count.
#[track_caller]
pub fn assert_exact(record: &Value, kernel: f64) {
    let own = number(record, "user_seconds") + number(record, "system_seconds");
    assert!((own - kernel).abs() <= (0.01 * kernel).max(0.02), "the kernel counted {kernel}: {record}");
}

pub struct Node {
    pub name: String,
    pub dir: PathBuf,
}

impl Node {
    pub fn new(cluster: &Cluster, name: &str) -> Node {
        let dir = cluster.dir().join(name);
        fs::create_dir_all(dir.join("root/sys/fs/cgroup")).unwrap();
        symlink("/proc", dir.join("root/proc")).unwrap();
        Node { name: name.into(), dir }
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("socket")
    }

    pub fn patrol(&self, cluster: &Cluster, flags: &[&str]) -> Command {
        let mut command = cluster.command(CAIRN, &["patrol", "--name", &self.name, "--allow-read", "root"]);
        command.args(flags).current_dir(&self.dir).env("CAIRN_SOCKET", self.socket());
        command
    }

    /// Starts its patrol, and waits until the spy of a deployed graph takes calls.
    pub fn start(&self, cluster: &Cluster, command: &mut Command) -> Process {
        let patrol = Process::start(command);
        patrol.logs("joined the ranger");
        until("the spy is at work", || {
            (cluster.spy_on(&self.name, "jobs")["samples"].as_u64() > Some(0)).then_some(())
        });
        patrol
    }

    pub fn up(&self, cluster: &Cluster) -> Process {
        self.start(cluster, &mut self.patrol(cluster, &[]))
    }

    /// Runs a hook, which must have nothing to say.
    #[track_caller]
    pub fn hook(&self, args: &[&str]) {
        let output =
            Command::new(CAIRN).arg("job").args(args).env_clear().env("CAIRN_SOCKET", self.socket()).output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    }

    /// Replaces a file under its `/sys`.
    pub fn put(&self, path: &str, text: impl ToString) {
        let (path, draft) = (self.dir.join("root/sys").join(path), self.dir.join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, text.to_string()).unwrap();
        fs::rename(draft, path).unwrap();
    }
}

/// A cluster with the shipped graph and one node.
pub fn site(keys: &str) -> (Cluster, Process, Node) {
    let (cluster, ranger) = Cluster::start(&[]);
    cluster.deploy(&graph(keys));
    let node = Node::new(&cluster, "cn1");
    (cluster, ranger, node)
}

impl Cluster {
    #[track_caller]
    pub fn report_when(&self, job: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
        let mut last = Value::Null;
        let look = || {
            let report =
                serde_json::from_slice(&self.run(&["job", "report", job, "--json"]).stdout).unwrap_or_default();
            if report != last {
                println!("{report}");
                last = report;
            }
            Some(last.clone()).filter(|report| !report.is_null() && is_ready(report))
        };
        until(&format!("the report on {job} is as it should be"), look)
    }

    #[track_caller]
    pub fn ended(&self, job: &str) -> Value {
        self.report_when(job, |report| report["state"] == "ended")
    }

    pub fn rows(&self, sql: &str) -> Vec<Value> {
        crate::harness::records(&String::from_utf8_lossy(&self.run(&["query", sql, "--json"]).stdout))
    }
}

/// Real cgroups beneath this process's own, which a node sees as whole hierarchies.
pub struct Cgroups(Vec<PathBuf>);

pub fn remove_cgroups(dir: &Path) {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.path().is_dir()).for_each(|entry| remove_cgroups(&entry.path()));
    _ = fs::remove_dir(dir);
}

impl Cgroups {
    /// Of version 1 if that is wanted and the host has it.
    pub fn new(node: &Node, version: u8) -> Option<Cgroups> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let find = |controller: &str| {
            let lines = own.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
            let line = lines.into_iter().find(|line| line[1].split(',').any(|name| name == controller))?;
            let mount = Path::new("/sys/fs/cgroup").join(if controller.is_empty() { "unified" } else { line[1] });
            let mount = if mount.exists() { mount } else { "/sys/fs/cgroup".into() };
            Some((if controller.is_empty() { "unified" } else { controller }.to_owned(), mount.join(&line[2][1..])))
        };
        let first = find("cpuacct").zip(find("memory")).filter(|_| version == 1).map(|(cpu, memory)| vec![cpu, memory]);
        let name = format!("cairn-test{}", node.dir.display()).replace('/', "-");
        let mut made = Cgroups(Vec::new());
        for (hierarchy, dir) in first.or_else(|| Some(vec![find("")?]))? {
            if let Err(error) = fs::create_dir(dir.join(&name)) {
                println!("skipped: cannot make a cgroup: {error}");
                return None;
            }
            symlink(dir.join(&name), node.dir.join("root/sys/fs/cgroup").join(hierarchy)).unwrap();
            made.0.push(dir.join(&name));
        }
        Some(made)
    }

    /// As the host knows it.
    pub fn whole_path(&self, path: &str) -> String {
        self.0[0].join(path).display().to_string()
    }

    pub fn make(&self, path: &str) {
        self.0.iter().for_each(|top| fs::create_dir_all(top.join(path)).unwrap());
    }

    pub fn remove(&self, path: &str) {
        self.0.iter().for_each(|top| remove_cgroups(&top.join(path)));
    }

    /// The file of a memory cgroup of version 1.
    pub fn memory(&self, path: &str) -> Option<PathBuf> {
        self.0.get(1).map(|top| top.join(path))
    }

    /// Starts a script in a cgroup, once the cgroup holds it.
    pub fn start(&self, path: &str, script: &str, variables: &[(&str, &str)]) -> Process {
        self.make(path);
        let enter = r#"script=$1; shift; for dir; do echo $$ >"$dir/cgroup.procs"; done; exec sh -c "$script""#;
        let mut command = Command::new("sh");
        command.args(["-ec", enter, "sh", script]).args(self.0.iter().map(|top| top.join(path)));
        Process::start(command.envs(variables.iter().copied()))
    }

    /// The kernel's count of a cgroup's CPU time.
    pub fn seconds(&self, path: &str) -> f64 {
        let read = |name| fs::read_to_string(self.0[0].join(path).join(name));
        let micros = || read("cpu.stat").unwrap().split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1e6;
        read("cpuacct.usage").map_or_else(|_| micros(), |nanos| nanos.trim().parse::<f64>().unwrap() / 1e9)
    }

    /// Kills all its processes, as a scheduler does at a job's limit.
    pub fn kill(&self, path: &str) {
        until("the cgroup is empty", || {
            let pids = fs::read_to_string(self.0[0].join(path).join("cgroup.procs")).unwrap_or_default();
            for pid in pids.lines().filter_map(|pid| rustix::process::Pid::from_raw(pid.parse().ok()?)) {
                _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
            }
            pids.is_empty().then_some(())
        });
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.0.iter().for_each(|top| remove_cgroups(top));
    }
}
