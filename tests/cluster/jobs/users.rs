//! What a user with no credential can do through the patrol's socket.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use super::rig::{is_root, site};
use crate::fixtures::{exits, pick};
use crate::harness::{CAIRN, assert_has, until};

#[test]
fn a_user_sees_and_zooms_their_own_jobs_and_no_one_elses() {
    if !is_root("acting as another user") {
        return;
    }
    let (cluster, _ranger, node) = site("");
    fs::set_permissions(cluster.dir(), fs::Permissions::from_mode(0o755)).unwrap();
    let (program, _patrol) = (cluster.dir().join("cairn"), node.up(&cluster));
    exits(0, Command::new("install").arg(CAIRN).arg(&program));
    let user = |args: &[&str]| {
        let mut command = Command::new(&program);
        command
            .args(args)
            .env_clear()
            .env("CAIRN_SOCKET", node.socket())
            .env("HOME", "/nonexistent")
            .uid(65534)
            .gid(65534);
        command
    };
    let json =
        |args: &[&str]| serde_json::from_slice::<Value>(&user(args).arg("--json").output().unwrap().stdout).unwrap();
    for (job, uid) in [("mine", "65534"), ("theirs", "5001")] {
        node.hook(&["begin", job, "--uid", uid, "--nodes", "1"]);
        cluster.report_when(job, |_| true);
    }
    assert_eq!(pick(&[json(&["job", "report", "mine"])], "state user"), json!([["running", "nobody"]]));
    let [hidden, absent] =
        ["theirs", "absent"].map(|job| exits(1, &mut user(&["job", "report", job])).replace(job, ""));
    assert_eq!(hidden, absent);
    assert_eq!(pick(json(&["job", "list"])["jobs"].as_array().unwrap(), "job"), json!([["mine"]]));
    assert_eq!(json(&["job", "list", "--user", "5001"])["jobs"], json!([]));
    assert_has(&exits(0, &mut user(&["job", "end", "theirs"])), "only root and the patrol's own user");

    let zoom = |args: &[&str]| user(&[&["zoom"], args].concat());
    assert_has(&exits(1, &mut zoom(&["start", "closer", "--job", "theirs"])), "no host runs a job `theirs` of yours");
    assert_has(&exits(1, &mut zoom(&["start", "closer", "--job", "mine", "--for", "6m"])), "for at most 5m");
    exits(1, &mut zoom(&["start", "closer", "--on", "cn1"]));
    exits(0, &mut zoom(&["start", "closer", "--job", "mine"]));
    assert_has(&cluster.ok(&["log"]), "uid 65534 on cn1");
    exits(0, &mut zoom(&["stop", "closer", "--job", "mine"]));
    assert_has(&exits(1, &mut zoom(&["start", "closer", "--job", "mine"])), "cools down");
    cluster.ok(&["zoom", "start", "closer", "--job", "theirs"]);
    assert_has(&exits(1, &mut zoom(&["stop", "closer", "--job", "mine"])), "you have not started");

    // A run of their own is listed as theirs, and is not billed again inside a job.
    exits(0, user(&["job", "run", "--", "/bin/true"]).env("USER", "root").env("SLURM_JOB_ID", "mine"));
    ["mine", "theirs"].iter().for_each(|job| node.hook(&["end", job]));
    cluster.ended("theirs");
    let list = json(&["job", "list"]);
    assert_eq!(pick(list["jobs"].as_array().unwrap(), "source user"), json!([["hook", "nobody"], ["run", "nobody"]]));
    assert_eq!(list["total"]["jobs"], 1);

    let files = ["nobody/mine.txt", "5001/theirs.txt"].map(|file| cluster.dir().join("out/reports").join(file));
    until("the files are there", || files.iter().all(|file| file.exists()).then_some(()));
    for (file, code) in files.iter().zip([0, 1]) {
        exits(code, Command::new("cat").arg(file).uid(65534).gid(65534));
    }
}
