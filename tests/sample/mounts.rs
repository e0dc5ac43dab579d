//! The `fs` and `nfs` spies.

use std::process::Command;

use crate::captured::Page;
use crate::harness::{CAIRN, Process, captured, records, until};
use crate::{Ran, pick, run, sample, tree};

/// A shell with mounts of its own, in a new directory, where `$0` is the program.
fn isolated(dir: &tempfile::TempDir, script: &str) -> Option<Command> {
    let shell = |script: &str| {
        let mut command = Command::new("unshare");
        command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
        command.args(["--mount", "sh", "-ec", script, CAIRN]).current_dir(dir);
        command
    };
    if !shell("mount -t tmpfs x . && exec 3<>/dev/fuse").output().is_ok_and(|output| output.status.success()) {
        println!("skipped: making mounts needs unshare, the right to use it, and /dev/fuse");
        return None;
    }
    Some(shell(script))
}

#[test]
fn space_and_inodes_are_those_of_a_real_mount_which_counts_once() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"mkdir 'a b' bound; mount -t tmpfs -o size=1m,nr_inodes=10 small 'a b'; head -c 65536 /dev/zero >'a b/file'
        mount --bind 'a b' bound; mount -o remount,ro 'a b'; "$0" sample fs --json"#;
    let Some(mut shell) = isolated(&dir, script) else { return };
    let mut mounts = Ran::of(shell.output().unwrap()).records();
    mounts.retain(|mount| mount["device"] == "small");
    assert_eq!(
        pick(&mounts, "type,read_only,hung,size,used,available,inodes,inodes_used"),
        "tmpfs,true,false,1048576,65536,983040,10,2"
    );
    assert!(mounts[0]["mount"].as_str().unwrap().ends_with("/a b"));
}

/// A FUSE mount whose server never speaks hangs just as a dead NFS server does.
#[test]
fn a_hung_mount_holds_one_thread_while_local_ones_go_on_and_then_recovers() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"mkdir hung other local; mount -t tmpfs local local; exec 3<>/dev/fuse 4<>/dev/fuse
        mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung hung
        mount -i -t fuse -o fd=4,rootmode=40000,user_id=0,group_id=0 other other
        (for _ in $(seq 1200); do [ -e mend ] || [ ! -e local ] || sleep 0.05; done; umount -c -l hung other) >/dev/null 2>&1 &
        exec "$0" sample fs --json --count 600 --every 100ms --set "include=$PWD/*" 3<&- 4<&-"#;
    let Some(mut shell) = isolated(&dir, script) else { return };
    let spy = Process::start(&mut shell);
    let seen = until("there are five samples", || Some(records(&spy.stdout())).filter(|all| all.len() >= 15));
    let mut last = seen[12..15].to_vec();
    last.sort_by_key(|mount| mount["device"].to_string());
    assert_eq!(pick(&last, "device,hung,used"), "hung,true,null local,false,0 other,null,null");
    let threads = || std::fs::read_dir(format!("/proc/{}/task", spy.id())).unwrap().count();
    assert_eq!(threads(), 2);
    spy.logs("hung does not answer");
    std::fs::write(dir.path().join("mend"), "").unwrap();
    let is_mended = || records(&spy.stdout()).iter().rev().take(4).all(|mount| mount["device"] == "local");
    until("the thread has ended", || (threads() == 1 && is_mended()).then_some(()));
}

#[test]
fn an_nfs_mount_has_its_sums_and_a_bad_line_makes_them_null() {
    let stats = |last: &str| {
        format!(
            "device /dev/sda mounted on / with fstype ext4\ndevice srv:/a\\040b mounted on /my\\040home with fstype nfs4 statvers=1.1\n\
             \topts:\trw,vers=4.2,hard\n\tbytes:\t100 200 10 20 50 220 1 1\n\tper-op statistics\n\
             \tREAD: 4 5 1 0 0 0 30 40 0\n\tWRITE: 2 2 0 0 0 0 7 8 1\n\t{last}\nno device mounted on /x with fstype tmpfs\n"
        )
    };
    let fields = "mount,export,version,read_bytes,write_bytes,server_read_bytes,reads,read_time,operations,transmissions,timeouts,errors";
    let read = |last| sample("nfs", "self/mountstats", &[&stats(last)]);
    assert_eq!(pick(&read("OPEN: 1 1 0 0 0 0 1 1 0").clean(), fields), "/my home,srv:/a b,4.2,110,220,50,4,40,7,8,1,1");
    read("OPEN: 1 x").complained(1, "line 8");
    assert_eq!(pick(&read("OPEN: 1 x").records(), "reads,operations"), "4,null");
}

#[test]
fn a_captured_nfs_mount_agrees_with_node_exporter() {
    let Some(data) = captured() else { return };
    let root = data.join("node_exporter");
    let stats = std::fs::read(root.join("proc/10/mountstats")).unwrap();
    let mounts = run("nfs --json", &[tree(&[("proc/1/mountstats", stats)])]).clean();
    // It has a series for each export and protocol. The third mount hides the second.
    assert_eq!(pick(&mounts, "mount,version,errors"), "/mnt/nfs/test,4.0,null /mnt/nfs/test-dupe,3,null");
    let page = Page::of(&root.join("e2e-output.txt"), "node_mountstats_nfs_");
    for (mount, protocol) in mounts.iter().zip(["tcp", "udp"]) {
        let labels = |more| {
            format!("{{export=\"192.168.1.1:/srv/test\",mountaddr=\"192.168.1.1\",{more}protocol=\"{protocol}\"}}")
        };
        let compared = page.agree(mount, "read_bytes", &format!("read_bytes_total{}", labels("")), 1.0)
            + page.agree(mount, "server_read_bytes", &format!("total_read_bytes_total{}", labels("")), 1.0)
            + page.agree(
                mount,
                "read_time",
                &format!("operations_request_time_seconds_total{}", labels("operation=\"READ\",")),
                1e3,
            );
        assert_eq!(compared, 3);
    }
}
