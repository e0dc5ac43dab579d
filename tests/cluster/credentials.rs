//! What each credential may do, as the ranger enforces it.

use cairn_proto::wire::{self, hello::Purpose, request::What, response};
use serde_json::json;

use crate::fixtures::{counting, cut_off, hello, open};
use crate::harness::{Cluster, assert_has, until};

#[tokio::test]
async fn the_ranger_refuses_each_request_that_a_role_does_not_cover() {
    let (cluster, ranger) = Cluster::start(&[]);
    cluster.deploy(&counting(""));
    let (nothing, log) = (wire::Nothing {}, cluster.json(&["log"]));
    let changes = [
        What::Deploy(wire::Deploy { text: "version = 1".into(), ..Default::default() }),
        What::Rollback(nothing),
        What::Switch(wire::SwitchRequest { spy: "count".into(), ..Default::default() }),
        What::Zoom(Default::default()),
        What::Silence(wire::SilenceRequest { start: true, hosts: "cn1".into(), ..Default::default() }),
        What::Forget("cn1".into()),
    ];
    let looks = [
        What::Subscribe(wire::Tap { stream: "count".into(), ..Default::default() }),
        What::Deploy(wire::Deploy { text: "version = 1".into(), dry_run: true, ..Default::default() }),
        What::Status(nothing),
        What::Log(nothing),
        What::Graph(nothing),
        What::Spies(String::new()),
    ];
    for role in ["patrol", "relay", "ranger", "viewer"] {
        let connection = cluster.dial(&format!("{role}.pem")).await;
        for what in changes.iter().chain(&looks) {
            let request =
                Purpose::Request(wire::Request { user: "root".into(), what: Some(what.clone()), pass: vec![0; 32] });
            let (_writer, mut reader) = open(&connection, &hello("", request)).await;
            match reader.next::<wire::Response>().await.unwrap().unwrap().what.unwrap() {
                response::What::Json(_) => assert!(role == "viewer" && looks.contains(what), "{role}: {what:?}"),
                response::What::Error(why) => {
                    assert!(role != "viewer" || changes.contains(what), "{what:?}: {why}");
                    assert_has(&why, &format!("the {role} role may not do this"));
                }
            }
        }
    }
    ranger.logs("refused a request by");
    assert_eq!((cluster.json(&["log"]), cluster.ok(&["graph"])), (log, counting("")));
}

#[test]
fn the_commands_say_which_credential_they_lack() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrol = cluster.patrol("cn1", &[]);
    cluster.deploy(&counting("every = '50ms'"));
    let (node, viewer) = (cluster.dir_with("node", "patrol.pem"), cluster.dir_with("viewer", "viewer.pem"));
    for command in [&["deploy", "graph.toml"][..], &["tap", "count"]] {
        assert_has(&cluster.failure(&[command, &["--dir", node]].concat()), "no usable admin or viewer credential");
    }
    for command in [&["deploy", "graph.toml"][..], &["spy", "disable", "count"]] {
        assert_has(&cluster.failure(&[command, &["--dir", viewer]].concat()), "it takes the admin role");
    }
    assert_has(&cluster.failure(&["patrol", "--name", "cn2", "--dir", viewer]), "no usable patrol or relay credential");
    assert_eq!(cluster.json(&["tap", "count", "--count", "1", "--dir", viewer])["host"], "cn1");
}

#[tokio::test]
async fn a_credential_cannot_join_or_send_as_a_host_that_it_does_not_speak_for() {
    let (cluster, _ranger) = Cluster::start(&[]);
    cluster.ok(&["credential", "issue", "patrol", "--host", "cn1"]);
    for purpose in [Purpose::Join(Default::default()), Purpose::LinkToRanger(true), Purpose::Taps(wire::Nothing {})] {
        for (credential, host, forwarded, complaint) in [
            ("patrol-cn1.pem", "cn2", false, "does not speak for the host `cn2`"),
            ("patrol-cn1.pem", "ranger", false, "does not speak for the host `ranger`"),
            ("patrol-cn1.pem", "cn2", true, "may not forward"),
            ("admin.pem", "cn2", false, "does not speak for the host `cn2`"),
        ] {
            let connection = cluster.dial(credential).await;
            let forwarded = forwarded.then(Default::default);
            let _stream = open(&connection, &wire::Hello { forwarded, ..hello(host, purpose.clone()) }).await;
            assert_has(&cut_off(&connection).await, complaint);
        }
    }
    assert!(cluster.member("cn2").is_null());
}

#[test]
fn a_named_patrol_cannot_pass_off_records_as_another_hosts() {
    let (cluster, _ranger) = Cluster::start(&[]);
    cluster.ok(&["credential", "issue", "patrol", "--host", "cn1"]);
    let node = cluster.dir_with("node", "patrol-cn1.pem");
    assert_has(&cluster.failure(&["patrol", "--name", "cn2", "--dir", node]), "credential for host cn2");
    let _patrol = cluster.patrol("cn1", &["--dir", node, "--allow-read", "."]);
    cluster.write("in.csv", "host,seq\ncn2,0\n");
    cluster.deploy(&counting("path = 'in.csv'\nenabled = false").replace("'sequence'", "'file'"));
    let tap = cluster.spawn(&["tap", "count"]);
    until("the tap listens", || (cluster.json(&["status"])["subscriptions"] == 1).then_some(()));
    cluster.ok(&["spy", "enable", "count"]);
    let route =
        until("it is refused", || Some(cluster.json(&["status"])["routes"][0].take()).filter(|it| it["lost"] == 1));
    assert_has(&route["reasons"].to_string(), "does not speak for other hosts");
    tap.logs("missed 1 records");
    assert_eq!((cluster.counted("cn2"), tap.stdout(), &route["delivered"]), (vec![], String::new(), &json!(0)));
}

#[test]
fn another_clusters_credentials_cannot_connect_and_both_ends_say_why() {
    let (cluster, ranger) = Cluster::start(&[]);
    cluster.ok(&["init", "--dir", "other"]);
    for command in [&["patrol", "--name", "cn1"][..], &["status"]] {
        assert_has(&cluster.failure(&[command, &["--dir", "other"]].concat()), "belongs to another cluster");
    }
    assert_has(&ranger.logs("refused a connection"), "belongs to another cluster");
    assert!(cluster.member("cn1").is_null());
}
