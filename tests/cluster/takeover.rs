//! A ranger that is restored from its backup elsewhere.

use crate::harness::{Cluster, assert_has, until};
use crate::numbers::{self, number};

#[test]
fn a_restored_ranger_takes_over_with_the_graph_the_history_and_the_revocations() {
    let (mut cluster, first) = Cluster::start(&[]);
    let spare = cluster.dir_with("spare", "ranger.pem");
    let mut second = cluster.spawn(&["ranger", "--dir", spare, "--listen", "127.0.0.1:0"]);
    let elsewhere = second.address();
    second.stop();
    let _patrol = cluster.patrol("cn1", &["--ranger", &format!("{},{elsewhere}", cluster.address)]);
    let graph = numbers::spy("cn1", "20ms")
        + &numbers::bridge("up", "seq", "ranger")
        + &numbers::stone("kept", "store", "up", "");
    cluster.deploy("version = 1");
    cluster.deploy(&graph);
    cluster.ok(&["credential", "revoke", "viewer.pem"]);
    until("some are stored", || (cluster.rows("SELECT * FROM seq").len() > 5).then_some(()));
    // What is acknowledged after the backup would be lost, so nothing is until the ranger has died.
    let before = numbers::drain(&cluster)["cn1"];
    cluster.ok(&["backup", "monday"]);
    assert_has(&cluster.failure(&["backup", "monday"]), "exists already");
    assert_has(&cluster.failure(&["restore", "monday"]), "another process uses");
    assert_has(&cluster.failure(&["restore", "spare", "--dir", spare]), "is no backup of a ranger");
    drop(first);
    cluster.ok(&["restore", "monday", "--dir", "new/home"]);
    let mode = |path: &str| std::os::unix::fs::MetadataExt::mode(&cluster.dir().join(path).metadata().unwrap()) & 0o777;
    assert_eq!(["monday", "new/home"].map(mode), [0o700; 2], "a store has every user's jobs");

    std::fs::remove_dir_all(cluster.dir().join("spare/ranger")).unwrap();
    // This takes effect only for root.
    _ = std::os::unix::fs::chown(cluster.dir().join(spare), Some(65_534), None);
    cluster.ok(&["restore", "monday", "--dir", spare]);
    let owner = |path: &str| std::os::unix::fs::MetadataExt::uid(&cluster.dir().join(path).metadata().unwrap());
    assert_eq!(["spare/ranger", "spare/ranger/history/kept.db"].map(owner), [owner(spare); 2]);
    assert_has(&cluster.failure(&["restore", "monday", "--dir", spare]), "exists already");
    cluster.address = elsewhere;
    let second = cluster.ranger(&["--dir", spare]);
    second.logs("cn1 has joined");
    assert_eq!(cluster.ok(&["graph"]), graph);
    cluster.ok(&["spy", "reset", "seq"]);
    until("more are stored", || (cluster.rows("SELECT * FROM seq").len() as u64 > before + 5).then_some(()));
    let made = numbers::drain(&cluster)["cn1"];
    let stored = Vec::from_iter(cluster.rows("SELECT seq FROM seq ORDER BY 1").iter().map(|row| number(&row["seq"])));
    assert_eq!(stored, Vec::from_iter(0..made));
    assert_has(&cluster.failure(&["status", "--dir", cluster.dir_with("viewer", "viewer.pem")]), "revoked");
    assert_eq!(cluster.json(&["rollback"])["outcome"], "deployed");
}
