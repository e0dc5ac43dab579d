//! Debian's Slurm and munge, in a network namespace of their own, with the shipped hooks.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::rig::{Node, assert_exact, is_bound, is_root, number, remove_cgroups, site};
use crate::fixtures::{exits, pick};
use crate::harness::{CAIRN, Process, until};

const CONTROLLERS: [&str; 5] = ["cpuacct", "memory", "freezer", "cpuset", "devices"];

struct Slurm {
    dir: tempfile::TempDir,
    /// Where `tests/run --prepare` has unpacked it.
    usr: PathBuf,
    node: String,
    /// The first holds the namespace.
    daemons: Vec<Process>,
}

impl Slurm {
    fn command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.daemons[0].id().to_string()]).arg(self.usr.join(program)).args(args);
        let libraries = format!("{0}:{0}/slurm-wlm", self.libraries().display());
        command
            .env_clear()
            .env("PATH", format!("{}/bin:/usr/bin:/bin", self.usr.display()))
            .env("LD_LIBRARY_PATH", libraries);
        command
            .env("SLURM_CONF", self.dir.path().join("slurm.conf"))
            .env("HOME", self.dir.path())
            .current_dir(self.dir.path());
        command
    }

    fn libraries(&self) -> PathBuf {
        self.usr.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH))
    }

    fn start(node: &Node, usr: PathBuf) -> Slurm {
        let hold = "ip link set lo up; ip address add 127.0.0.2/8 dev lo; echo up; exec sleep 600";
        let holder = Process::start(Command::new("unshare").args(["--net", "sh", "-ec", hold]));
        until("the namespace is there", || (!holder.stdout().is_empty()).then_some(()));
        let mut slurm =
            Slurm { dir: tempfile::tempdir().unwrap(), usr, node: node.name.clone(), daemons: vec![holder] };
        let (dir, name) = (slurm.dir.path().display().to_string(), &node.name);
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(format!("{dir}/spool")).unwrap();
        let write = |name: &str, text: String| fs::write(format!("{dir}/{name}"), text).unwrap();
        let hooks = ["prolog", "epilog"].map(|hook| format!("{}/examples/slurm/{hook}", env!("CARGO_MANIFEST_DIR")));
        exits(0, Command::new("install").args(hooks).arg(&dir));
        write("settings", format!("CAIRN={CAIRN} CAIRN_SOCKET={}", node.socket().display()));
        write("cgroup.conf", "CgroupPlugin=cgroup/v1\nConstrainRAMSpace=yes\nConstrainCores=yes\n".into());
        let host = rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap().to_owned();
        write(
            "slurm.conf",
            format!(
                "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=root\nAuthInfo=socket={dir}/munge.sock\n\
                 CommunicationParameters=NoInAddrAny,NoCtldInAddrAny\nStateSaveLocation={dir}/state\nSlurmdSpoolDir={dir}/spool\n\
                 SlurmctldPidFile={dir}/ctld.pid\nSlurmdPidFile={dir}/d.pid\nMailProg=/bin/true\nPluginDir={}/slurm-wlm\n\
                 ProctrackType=proctrack/cgroup\nJobAcctGatherType=jobacct_gather/cgroup\nTaskPlugin=task/cgroup\nMpiDefault=none\n\
                 SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=400\nPrologFlags=Alloc\nKillWait=1\n\
                 SchedulerParameters=batch_sched_delay=0,sched_min_interval=0\nSlurmdParameters=config_overrides\n\
                 Prolog={dir}/prolog\nEpilog={dir}/epilog\n\
                 NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=1000\nPartitionName=p Nodes={name} Default=YES\n",
                slurm.libraries().display()
            ),
        );
        exits(0, &mut slurm.command("sbin/mungekey", &["--keyfile", &format!("{dir}/munge.key")]));
        let files =
            ["socket={}/munge.sock", "key-file={}/munge.key", "pid-file={}/munge.pid", "seed-file={}/munge.seed"];
        let mut munged = slurm.command("sbin/munged", &["--foreground", "--force"]);
        slurm.daemons.push(Process::start(munged.args(files.map(|file| format!("--{}", file.replace("{}", &dir))))));
        until("munge listens", || Path::new(&dir).join("munge.sock").exists().then_some(()));
        // Each acts by its own name, which Debian gives it with a link.
        for name in ["slurmctld", "slurmd", "slurmstepd"] {
            symlink(slurm.usr.join(format!("sbin/{name}-wlm")), format!("{dir}/{name}")).unwrap();
        }
        for (program, args) in
            [("slurmctld", &["-D", "-c"][..]), ("slurmd", &["-D", "-N", name, "-d", &format!("{dir}/slurmstepd")])]
        {
            let daemon = Process::start(&mut slurm.command(format!("{dir}/{program}"), args));
            slurm.daemons.push(daemon);
        }
        until("the node is idle", || (slurm.ask("bin/sinfo", &["-h", "-o", "%t"]) == "idle").then_some(()));
        slurm
    }

    fn ask(&self, program: &str, args: &[&str]) -> String {
        String::from_utf8(self.command(program, args).output().unwrap().stdout).unwrap().trim().into()
    }

    fn submit(&self, flags: &[&str], script: &str) -> String {
        self.ask("bin/sbatch", &[flags, &["--parsable", "--wrap", script]].concat())
    }

    /// The kernel's count for all of Slurm's jobs, which outlasts their cgroups.
    fn seconds(&self) -> f64 {
        let nanos = fs::read_to_string(format!("/sys/fs/cgroup/cpuacct/slurm_{}/cpuacct.usage", self.node));
        nanos.map_or(0.0, |nanos| nanos.trim().parse::<f64>().unwrap() / 1e9)
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        self.ask("bin/scancel", &["--partition=p"]);
        self.daemons.clear();
        for controller in CONTROLLERS {
            remove_cgroups(Path::new(&format!("/sys/fs/cgroup/{controller}/slurm_{}", self.node)));
        }
    }
}

#[test]
fn lammps_an_array_and_a_job_that_is_killed_are_accounted_for_under_slurm() {
    let usr = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/servers/usr");
    let melt = usr.join("share/lammps/examples/melt/in.melt");
    if !usr.join("sbin/slurmd-wlm").exists() || !melt.exists() || !Path::new("/usr/bin/lmp").exists() {
        return println!("skipped: Slurm or LAMMPS is not installed; `tests/run --prepare` fetches them");
    } else if !Path::new("/sys/fs/cgroup/freezer").exists() {
        return println!("skipped: with no systemd, Slurm needs cgroups of version 1");
    } else if !is_root("Slurm") {
        return;
    }
    let (cluster, _ranger, _) = site("multiple_slurmd = true");
    let node = Node::new(&cluster, &format!("test{}", std::process::id()));
    for controller in CONTROLLERS {
        symlink(format!("/sys/fs/cgroup/{controller}"), node.dir.join("root/sys/fs/cgroup").join(controller)).unwrap();
    }
    let _patrol = node.up(&cluster);
    let slurm = Slurm::start(&node, usr);

    let lammps = format!(
        "srun -n1 head -c 1048576 /dev/zero >/dev/null; mpirun --allow-run-as-root --oversubscribe -np 2 --mca btl self,vader \
         --mca oob_tcp_if_include lo lmp -in {} && grep -q 'on 2 procs' log.lammps",
        melt.display()
    );
    let job = slurm.submit(&["-n2", "--mem=600", "--account=physics", "--job-name=melt $(id)"], &lammps);
    let report = cluster.report_when(&job, |it| it["state"] == "ended" && it["steps"].as_array().unwrap().len() >= 2);
    assert_exact(&report, slurm.seconds());
    assert_eq!(
        pick(
            std::slice::from_ref(&report),
            "name user account partition cpus memory_limit_bytes exit_code nodes nodes_expected complete"
        ),
        json!([["melt $(id)", "root", "physics", "p", 2, 600 << 20, 0, 1, 1, true]])
    );
    assert!(number(&report, "max_rss_bytes") > 1e7 && number(&report, "write_bytes") > 1_048_576.0, "{report}");
    assert!(!is_bound(&report, "processes"));

    let before = slurm.seconds();
    let job = slurm.submit(&[], "trap '' TERM; while :; do :; done");
    until("it has worked", || (slurm.seconds() > before + 1.0).then_some(()));
    slurm.ask("bin/scancel", &[&job]);
    let report = cluster.ended(&job);
    assert_exact(&report, slurm.seconds() - before);
    assert_eq!(report["exit_codes"], json!(["0:9"]));

    let array = slurm.submit(&["--array=4-5"], "sleep 1; exit $SLURM_ARRAY_TASK_ID");
    let sql = "SELECT * FROM jobs ORDER BY started";
    let mut rows =
        until("there is one record of each", || Some(cluster.rows(sql)).filter(|rows| rows.len() == 4)).split_off(2);
    rows.sort_by_key(|row| row["array_task"].to_string());
    assert_eq!(pick(&rows, "array_job array_task exit_code"), json!([[array, "4", 4], [array, "5", 5]]));

    cluster.ok(&["spy", "enable", "io", "--every", "200ms"]);
    let ranks = "srun -n2 sh -c 'head -c 5000 /dev/zero >part.$SLURM_PROCID'";
    let job = slurm.submit(
        &["-n2"],
        &format!(
            "{CAIRN} trace run --out traces --include part.0 --include part.1 --socket {} {ranks}",
            node.socket().display()
        ),
    );
    let report = cluster.report_when(&job, |it| it["state"] == "ended" && it["traced_io"]["bytes_written"] == 10_000);
    assert_eq!(report["traced_io"]["files"].as_array().unwrap().len(), 2);
    let traced = cluster.json(&["trace", "report", &slurm.dir.path().join("traces").display().to_string()]);
    assert_eq!(
        pick(traced["ranks"].as_array().unwrap(), "rank job bytes_written"),
        json!([[0, job, 5000], [1, job, 5000]])
    );

    // A user with no rights, who can reach nothing of the checkout. At 1 s, a spy always waits for its first tick.
    let home = slurm.dir.path().join("home");
    let script = "mkdir -p \"$0\"/slurm \"$0\"/graphs; cp \"$1\" \"$0\"; cp examples/slurm/own-allocation \"$0\"/slurm; \
                  sed /^every/s/10s/1s/ graphs/history.toml >\"$0\"/graphs/history.toml; chown -R 65534 \"$0\"";
    exits(0, Command::new("sh").args(["-ec", script]).arg(&home).arg(CAIRN).current_dir(env!("CARGO_MANIFEST_DIR")));
    let flags = ["--uid=65534", "--wait", "--output=log", &format!("--chdir={}", home.display())];
    let job = slurm.submit(&flags, "CAIRN=$PWD/cairn ADDRESS=127.0.0.1 slurm/own-allocation srun id -u; echo ended $?");
    crate::harness::assert_has(&fs::read_to_string(home.join("log")).unwrap(), "\n65534\nended 0\n");
    let mut query = Command::new(CAIRN);
    query.args(["query", "--csv", "SELECT DISTINCT host FROM mem", "--dir"]).arg(home.join(format!("cairn-{job}")));
    let output = query.env_remove("CAIRN_RANGER").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("host\n{}\n", node.name), "{output:?}");
    until("the node is idle, and not drained", || {
        (slurm.ask("bin/sinfo", &["-h", "-o", "%t"]) == "idle").then_some(())
    });
}
