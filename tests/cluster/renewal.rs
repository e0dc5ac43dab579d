//! Credentials that are renewed and revoked while records flow.

use serde_json::Value;

use crate::fixtures::cut_off;
use crate::harness::{Cluster, assert_has, now, records};
use crate::numbers;

fn old_serials(renewed: &str) -> Vec<String> {
    records(renewed).iter().map(|it| it["replaces"].as_str().unwrap().into()).collect()
}

#[test]
fn every_credential_is_replaced_with_no_restart_and_no_record_lost() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let relay = numbers::relay(&cluster, "agg1");
    let _patrols = [cluster.patrol("cn1", &[]), cluster.patrol("cn2", &["--ranger", &relay.address()])];
    cluster.deploy(&(numbers::spy("cn[1-2]", "20ms") + &numbers::through("agg1")));
    numbers::flows_past(&cluster, now(), 2);
    let files = ["ranger.pem", "relay.pem", "patrol.pem", "admin.pem"];
    std::fs::create_dir(cluster.dir().join("old")).unwrap();
    files.iter().for_each(|file| _ = std::fs::copy(cluster.dir().join(file), cluster.dir().join("old").join(file)));

    for (file, why) in
        [("ranger.pem", "the ranger's credential"), ("admin.pem", "own"), ("patrol.pem", "cn[1-2] would be cut off")]
    {
        assert_has(&cluster.failure(&["credential", "revoke", file]), why);
    }
    let old = old_serials(&cluster.ok(&[&["credential", "renew", "--json"], &files[..]].concat()));
    let revoked =
        cluster.json(&Vec::from_iter(["credential", "revoke"].into_iter().chain(old.iter().map(String::as_str))));
    assert_eq!((&revoked["cut_off"], &revoked["uninformed"]), (&"".into(), &"".into()));
    numbers::flows_past(&cluster, now(), 2);
    numbers::assert_each_once(&cluster, &numbers::drain(&cluster));

    let refusal = "says that our credential has been revoked";
    assert_has(&cluster.failure(&["status", "--dir", "old"]), refusal);
    for way in [&cluster.address, &relay.address()] {
        assert_has(&cluster.failure(&["patrol", "--name", "cn3", "--dir", "old", "--ranger", way]), refusal);
    }
    assert!(cluster.json(&["log"])["log"].as_array().unwrap().iter().any(|entry| entry["what"] == "revoke"));
}

#[test]
fn a_ranger_neither_takes_up_a_revoked_credential_nor_starts_with_one() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let path = cluster.dir().join("ranger.pem");
    let old = std::fs::read(&path).unwrap();
    let serial = old_serials(&cluster.ok(&["credential", "renew", "ranger.pem", "--json"])).remove(0);
    cluster.ok(&["credential", "revoke", &serial]);
    let _patrol = cluster.patrol("cn1", &[]);

    std::fs::write(&path, old).unwrap();
    // This makes it read the file.
    cluster.command(crate::harness::CAIRN, &["doctor"]).output().unwrap();
    assert_has(&ranger.logs(&format!("the credential {serial} has been revoked")), "keeping the credential");
    let _later = cluster.patrol("cn2", &[]);

    ranger.stop();
    let mut again = cluster.spawn(&["ranger", "--listen", &cluster.address]);
    again.logs(&format!("cannot start: its credential {serial} has been revoked"));
    assert!(!again.wait().success());
}

#[tokio::test]
async fn a_revoked_host_is_cut_off_across_restarts_and_returns_with_a_new_file() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    cluster.ok(&["credential", "issue", "patrol", "--host", "cn1"]);
    let patrol = cluster.patrol("cn1", &[]);
    cluster.deploy(
        &(numbers::spy("cn1", "20ms") + &numbers::bridge("up", "seq", "ranger") + &numbers::sink("numbers", "up")),
    );
    numbers::flows_past(&cluster, now(), 1);
    let viewer = cluster.dial("viewer.pem").await;
    let revoke = cluster.spawn(&["credential", "revoke", "patrol-cn1.pem", "viewer.pem", "--json"]);
    assert_has(&cut_off(&viewer).await, "has been revoked");
    let revoked: Value = crate::harness::until("it has answered", || records(&revoke.stdout()).pop());
    assert_eq!(revoked["cut_off"], "cn1");
    patrol.logs("says that our credential has been revoked");

    ranger.stop();
    let ranger = cluster.ranger(&[]);
    assert_has(&ranger.logs("refused a connection"), "has been revoked");
    assert_eq!(cluster.member("cn1")["state"], "silent");
    cluster.ok(&["credential", "renew", "patrol-cn1.pem"]);
    numbers::flows_past(&cluster, now(), 1);
    numbers::assert_each_once(&cluster, &numbers::drain(&cluster));
}

#[test]
fn renewal_keeps_the_holder_and_the_lifetime_and_refuses_what_is_not_the_clusters() {
    let (cluster, ranger) = Cluster::start(&[]);
    let first = cluster.json(&["credential", "issue", "admin", "--name", "ada", "--days", "90"]);
    let second = cluster.json(&["credential", "renew", "admin-ada.pem"]);
    let expiry = |it: &Value| it["expires"].as_str().unwrap().parse::<cairn::record::Time>().unwrap();
    assert!(second["name"] == "ada" && second["replaces"] == first["serial"] && second["serial"] != first["serial"]);
    assert!(expiry(&second).since(expiry(&first)).as_secs() < 3600 && expiry(&second) >= expiry(&first));

    cluster.ok(&["init", "--dir", "other"]);
    let foreign = std::fs::read_to_string(cluster.dir().join("other/ranger.pem")).unwrap();
    assert_has(&cluster.failure(&["credential", "renew", "other/ranger.pem"]), "belongs to another cluster");
    assert_eq!(std::fs::read_to_string(cluster.dir().join("other/ranger.pem")).unwrap(), foreign);
    assert_has(&cluster.failure(&["credential", "revoke", "12ab"]), "neither 32 hexadecimal digits nor a credential");

    cluster.write("ranger.pem", &foreign);
    cluster.run(&["doctor"]);
    ranger.logs("belongs to another cluster; keeping the credential that was read before");
    cluster.ok(&["status"]);
}

#[test]
fn the_hosts_behind_a_revoked_relay_hear_of_it_first_and_so_does_the_relay() {
    let (cluster, _ranger) = Cluster::start(&[]);
    cluster.ok(&["credential", "issue", "patrol", "--host", "cn2"]);
    let relay = numbers::relay(&cluster, "agg1");
    let [kept, revoked] = ["cn1", "cn2"].map(|name| cluster.patrol(name, &["--ranger", &relay.address()]));
    assert_has(&cluster.failure(&["credential", "revoke", "relay.pem"]), "agg1,cn[1-2] would be cut off");
    let answer = cluster.json(&["credential", "revoke", "relay.pem", "patrol-cn2.pem", "--force"]);
    assert_eq!(answer["cut_off"], "agg1,cn[1-2]");
    kept.logs(&format!("the credential of {} has been revoked", relay.address()));
    revoked.logs("has been revoked");
    let doctor =
        cluster.run(&["doctor", "--dir", cluster.dir_with("cn2", "patrol-cn2.pem"), "--ranger", &relay.address()]);
    assert_has(&String::from_utf8_lossy(&doctor.stdout), "says that our credential has been revoked");
}
