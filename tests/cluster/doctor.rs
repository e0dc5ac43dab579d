//! `cairn doctor`. `network.rs` has it behind a firewall.

use std::os::unix::fs::PermissionsExt;

use cairn_proto::wire::{self, hello::Purpose, notice, order::What};
use prost::Message;
use serde_json::Value;

use crate::fixtures::{hello, open};
use crate::harness::{Cluster, Process, assert_has, now, records, until};
use crate::numbers::{self, list};

/// Each finding that is not `ok`, as a line.
pub fn complaints(report: &Value) -> String {
    let line = |it: &Value| ["level", "check", "about", "text"].map(|name| it[name].as_str().unwrap()).join(" ") + "\n";
    list(&report["findings"]).iter().filter(|it| it["level"] != "ok").map(line).collect()
}

fn doctor(cluster: &Cluster, flags: &[&str]) -> String {
    let output = cluster.run(&[&["doctor", "--json"], flags].concat());
    let report = records(&String::from_utf8_lossy(&output.stdout)).remove(0);
    assert_eq!([output.status.success(), report["ok"] == true], [!complaints(&report).contains("problem "); 2]);
    complaints(&report)
}

#[test]
fn a_sound_cluster_has_no_problem_and_a_small_buffer_is_as_the_kernel_has_it() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = (numbers::relay(&cluster, "agg1"), numbers::patrols(&cluster, 1));
    cluster.deploy(&(numbers::spy("cn1", "100ms") + &numbers::through("agg1")));
    numbers::flows_past(&cluster, now(), 1);
    let most: u64 = std::fs::read_to_string("/proc/sys/net/core/rmem_max").unwrap().trim().parse().unwrap();
    let report = cluster.json(&["doctor"]);
    assert_eq!(numbers::entry(&report["hosts"], "host", "agg1")["receive_buffer"], most.min(8 << 20));
    assert!(complaints(&report).lines().all(|line| line.starts_with("warning buffer")), "{report}");
    assert_eq!(complaints(&report).is_empty(), most >= 4 << 20);
    assert_has(&cluster.ok(&["doctor", "--dir", cluster.dir_with("node", "patrol.pem")]), "the ranger answers");
}

#[test]
fn a_wrong_expiring_or_exposed_credential_and_a_missing_daemon_are_named() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    cluster.ok(&["init", "--dir", "other"]);
    assert_has(
        &doctor(&cluster, &["--dir", "other"]),
        &format!(
            "problem credential admin.pem,patrol.pem,ranger.pem,relay.pem,viewer.pem {} belongs to another",
            cluster.address
        ),
    );
    assert_has(&doctor(&cluster, &["--dir", "nowhere"]), "problem credential nowhere it has none");

    let node = cluster.dir_with("node", "viewer.pem");
    cluster.ok(&["credential", "issue", "patrol", "--host", "cn1", "--days", "7", "--out", node]);
    std::fs::set_permissions(cluster.dir().join("node/viewer.pem"), PermissionsExt::from_mode(0o644)).unwrap();
    std::fs::copy(cluster.dir().join("admin.pem"), cluster.dir().join("node/relay.pem")).unwrap();
    let _patrol = cluster.patrol("cn1", &["--dir", node]);
    cluster.deploy(&(numbers::spy("cn[1-2]", "100ms") + &numbers::through("agg1")));
    let found = until("records wait", || Some(doctor(&cluster, &["--dir", node])).filter(|it| it.contains("no link")));
    for line in [
        "warning credential cn1,patrol-cn1.pem it expires on",
        "warning credential viewer.pem other users may read its key",
        "problem credential relay.pem it was issued for `admin`",
        "problem network cn1 it has no link for `seq > ",
        "warning network agg1,cn2 it is in the graph, and has never joined",
    ] {
        assert_has(&found, line);
    }
    cluster.ok(&["credential", "issue", "admin", "--name", "ada"]);
    cluster.ok(&["credential", "revoke", "admin-ada.pem"]);
    assert_has(&doctor(&cluster, &[]), &format!("problem credential admin-ada.pem {} says", cluster.address));
    let (relay, lone) = (numbers::relay(&cluster, "agg2"), cluster.dir_with("lone", "viewer.pem"));
    cluster.ok(&["credential", "issue", "patrol", "--host", "elsewhere", "--out", lone]);
    ranger.stop();
    relay.logs("lost the ranger");
    let found = doctor(&cluster, &["--dir", lone, "--ranger", &relay.address()]);
    assert_has(&found, "this relay cannot reach the ranger");
    assert_has(&found, "warning credential patrol-elsewhere.pem it is for another host");
    assert_has(&doctor(&cluster, &[]), &format!("nothing listens at {}", cluster.address));
}

#[test]
fn records_that_wait_on_the_rangers_own_host_are_named() {
    let (cluster, _ranger) = Cluster::start(&[]);
    cluster.deploy(&(numbers::spy("ranger", "100ms") + &numbers::through("agg1")));
    let found = until("records wait", || Some(doctor(&cluster, &[])).filter(|it| it.contains("no link")));
    assert_has(&found, "problem network ranger it has no link for `seq > ");
}

/// Joins as a patrol that gives `health` for itself.
async fn pose(cluster: &Cluster, host: &str, health: impl Fn() -> Option<wire::Health>) {
    let connection = cluster.dial("patrol.pem").await;
    let join = Purpose::Join(wire::Join { incarnation: 1, ..Default::default() });
    // A later release may give a higher version.
    let (mut writer, mut reader) = open(&connection, &wire::Hello { version: 2, ..hello(host, join) }).await;
    while let Ok(Some(sealed)) = reader.next::<wire::Sealed>().await {
        let wire::Order { id, what } = wire::Order::decode(&sealed.order[..]).unwrap();
        let health = health().filter(|_| matches!(what, Some(What::Examine(_))));
        let answer = wire::Answer { id, report: Some(Default::default()), health, ..Default::default() };
        writer.send(&wire::Notice { what: Some(notice::What::Answer(answer)) }).await.unwrap();
    }
}

#[tokio::test]
async fn a_wrong_clock_another_release_and_a_small_buffer_are_named() {
    let (cluster, ranger) = Cluster::start(&[]);
    let health = |ahead: f64, software: &str, receive_buffer| {
        let (time, software) = (((now() + ahead) * 1e9) as i64, software.into());
        Some(wire::Health { time, software, receive_buffer, expires: i64::MAX, ..Default::default() })
    };
    let examine = async {
        let pause = || tokio::time::sleep(std::time::Duration::from_millis(25));
        while ranger.log().matches("has joined").count() < 3 {
            pause().await;
        }
        let doctor: Process = cluster.spawn(&["doctor", "--json"]);
        loop {
            match records(&doctor.stdout()).pop() {
                Some(report) => break complaints(&report),
                None => pause().await,
            }
        }
    };
    let posing = async {
        tokio::join!(
            pose(&cluster, "fast", || health(600.0, "9.0.0", Some(212_992))),
            pose(&cluster, "slow", || health(-600.0, env!("CARGO_PKG_VERSION"), None)),
            pose(&cluster, "old", || None),
        )
    };
    let found = tokio::select! {
        found = tokio::time::timeout(std::time::Duration::from_secs(60), examine) => found.unwrap(),
        _ = posing => panic!("the ranger has ended the sessions"),
    };
    for line in [
        "problem clock fast its clock is at least 59",
        "s ahead of the ranger's",
        "problem clock slow its clock is at least 59",
        "s behind the ranger's",
        "warning version fast it runs Cairn 9.0.0, and the ranger",
        "warning version old its release is too old",
        "its socket holds only 208 KiB",
    ] {
        assert_has(&found, line);
    }
}
