//! The `aries` spy on made-up counters, and graphs/aries.toml on a cluster.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{Cluster, assert_has, records, until};
use crate::site::Door;

fn write(place: &Cluster, name: &str, text: &str) {
    let path = place.dir().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

const SETS: &str = "sys/devices/virtual/gni/gpcdr0/metricsets";

#[test]
fn the_four_nodes_of_a_router_share_its_counters_out() {
    let place = Cluster::empty();
    let tiles = String::from_iter((0..40).map(|at| format!("traffic:0{}{} {at} bytes\n", at / 8, at % 8)));
    write(&place, &format!("{SETS}/linktraffic/metrics"), &format!("timestamp 1506443751811 ms\n{tiles}"));
    for copies in [1, 2] {
        let mut seen = [0; 40];
        for node in 0..4 {
            write(&place, "proc/cray_xt/cname", &format!("c3-0c1s12n{node}\n"));
            let flags = ["sample", "aries", "--json", "--root", ".", "--set", &format!("copies={copies}")];
            for record in records(&place.ok(&flags)) {
                assert_eq!(record["router"], "c3-0c1s12a0");
                for (name, value) in record.as_object().unwrap().iter().filter(|it| it.0.starts_with("traffic")) {
                    let at = value.as_u64().unwrap();
                    assert_eq!(
                        (name, &record["part"]),
                        (&format!("traffic_{}_{}", at / 8, at % 8), &json!(at % 8 / 2))
                    );
                    seen[at as usize] += 1;
                }
            }
        }
        assert_eq!(seen, [copies; 40]);
    }
}

#[test]
fn the_published_counters_fall_into_the_parts_that_ldms_gives_them() {
    let Some(dir) = crate::captured("ldms-aries-config") else { return };
    let names = |set: &str| {
        let text = std::fs::read_to_string(format!("{dir}/metric_set_{set}")).unwrap();
        Vec::from_iter(text.lines().filter(|line| line.starts_with("AR_")).map(|line| line.trim().to_owned()))
    };
    let (place, sets) = (Cluster::empty(), ["rtr_0", "rtr_1", "rtr_2", "rtr_3", "nic"].map(names));
    let lines = String::from_iter(sets.iter().flatten().map(|name| format!("{name} 1\n")));
    write(&place, &format!("{SETS}/all/metrics"), &format!("cname c0-0c0s0n0\n{lines}"));
    let found = records(&place.ok(&["sample", "aries", "--json", "--root", ".", "--set", "copies=4"]));
    let found = [found, records(&place.ok(&["sample", "aries.nic", "--json", "--root", "."]))].concat();
    assert_eq!((found.len(), sets[0].len(), sets[4].len()), (5, 198, 18));
    for (record, set) in found.iter().zip(&sets) {
        assert_eq!(
            &Vec::from_iter(record.as_object().unwrap().keys().filter(|it| it.starts_with("AR_")).cloned()),
            set
        );
    }
}

#[test]
fn what_belongs_to_no_tile_is_the_nics() {
    let place = Cluster::empty();
    let lines =
        "cname c0-0c0s0n2\ntotaloutput_optA 7 bytes\nAR_NIC_NETMON_ORB_EVENT_CNTR_REQ_FLITS 9\nstalled:004 3 ns\n";
    write(&place, &format!("{SETS}/nic/metrics"), lines);
    let [nic] = &records(&place.ok(&["sample", "aries.nic", "--json", "--root", "."]))[..] else { panic!() };
    let values =
        ["router", "totaloutput_optA", "AR_NIC_NETMON_ORB_EVENT_CNTR_REQ_FLITS", "stalled_0_4"].map(|it| &nic[it]);
    assert_eq!(json!(values), json!(["c0-0c0s0a0", 7, 9, null]));
}

#[test]
fn a_bad_line_is_reported_and_the_rest_is_read() {
    let place = Cluster::empty();
    write(
        &place,
        &format!("{SETS}/links/metrics"),
        "cname c0-0c0s0n0\nstalled:000 lots ns\nstalled:001 7 ns\nstalled:010 12",
    );
    let output = place.run(&["sample", "aries", "--json", "--root", "."]);
    let (found, errors) = (records(&String::from_utf8_lossy(&output.stdout)), String::from_utf8_lossy(&output.stderr));
    assert_eq!((&found[0]["stalled_0_1"], &found[0]["stalled_1_0"]), (&json!(7), &Value::Null));
    assert_has(&errors, "line 2: the value is no whole number");
    assert_has(&errors, "line 4: the line is cut short");
}

/// Tile 00 stalls once for two flits, and tile 01 is idle.
fn reader(node: usize) -> String {
    let counter = |tile: &str, name: &str, value: &str| format!("echo AR_RTR_{tile}_INQ_PRF_{name} {value}\n");
    let counters = [
        counter("0_0", "INCOMING_FLIT_VC0", "$((3 * t))"),
        counter("0_0", "INCOMING_FLIT_VC1", "$t"),
        counter("0_0", "ROWBUS_STALL_CNT", "$((2 * t))"),
        counter("0_1", "INCOMING_FLIT_VC0", "5"),
        counter("0_1", "ROWBUS_STALL_CNT", "5"),
    ];
    format!("#!/bin/sh\nt=$(date +%s%3N)\necho cname c0-0c0s0n{node}\n{}", counters.concat())
}

#[test]
fn ratios_reach_history_once_go_on_when_a_reader_dies_and_are_drawn() {
    let (cluster, ranger) = Cluster::start(&["--web", "0", "--allow-read", "."]);
    let door = Door::of(&ranger, "web page for viewers: ");
    assert_eq!(door.ok("fabric", None)["picture"], Value::Null);
    let (own, [near, far]) =
        (|tile: &str| format!("c0-0c0s0a0l{tile}(0:0:0)"), ["c0-0c0s1a0l10(0:0:1)", "c4-0c0s0a0l01(2:0:0)"]);
    let cable = |a: &str, class: &str, b: &str| format!("{a} {class} -> {b}\n{b} {class} -> {a}\n");
    cluster.write("interconnect", &(cable(&own("00"), "green", near) + &cable(&own("01"), "blue", far)));
    let hosts = "0 0 c0-0c0s0n0 c0-0c0s0a0 0 0 0\n1 1 c0-0c0s0n1 c0-0c0s0a0 0 0 0\n";
    cluster.write("system-map", &format!("NID NIC-Addr Node Aries Blue Black Green\n{hosts}"));
    let relay = cluster.spawn(&["patrol", "--name", "agg1", "--listen", "127.0.0.1:0"]);
    relay.logs("joined the ranger");
    let mut patrols = Vec::from_iter((0..2).map(|node| {
        write(&cluster, &format!("bin{node}/aries-counters"), &reader(node));
        cluster.patrol(
            &format!("nid0000{node}"),
            &["--allow-exec", &format!("bin{node}"), "--socket", &format!("{node}.socket")],
        )
    }));
    let graph = include_str!("../../graphs/aries.toml").replace("/etc/cairn/", "").replace("[1-4]", "1");
    cluster.deploy(&graph.replace("every = \"10s\"", "every = \"1s\"").replace("30s", "2s").replace("10367", "00001"));
    let begin = ["job", "begin", "41", "--uid", "0", "--socket", "1.socket"];
    until("the job has begun", || cluster.run(&begin).status.success().then_some(()));

    let rows = |sql: &str| records(&String::from_utf8_lossy(&cluster.run(&["query", "--json", sql]).stdout));
    let busy = "SELECT time, host, stall_ratio, near FROM dragonfly WHERE class = 'green' ORDER BY time";
    let before = until("ratios are stored", || Some(rows(busy)).filter(|rows| rows.len() >= 4)).len();
    drop(patrols.remove(0));
    let all = until("more are stored", || Some(rows(busy)).filter(|rows| rows.len() >= before + 4));
    assert!(
        all.iter()
            .all(|it| (it["stall_ratio"].as_f64().unwrap() - 0.5).abs() < 1e-9 && it["near"] == "nid[00000-00001]")
    );
    let seconds = Vec::from_iter(all.iter().map(crate::harness::seconds));
    assert!(seconds.windows(2).all(|pair| pair[1] - pair[0] > 0.3), "{all:?}");
    assert_eq!(
        rows("SELECT DISTINCT stall_ratio, flits FROM dragonfly WHERE class = 'blue'"),
        [json!({ "stall_ratio": null, "flits": 0.0 })]
    );
    let episode = until("an episode is stored", || rows("SELECT * FROM congestion").pop());
    assert_eq!(json!([episode["place"], episode["jobs"]]), json!(["c0-0c0s0a0", ["41"]]));

    let link = "c0-0c0s1a0:10 > c0-0c0s0a0:00";
    let view = |when: &str| door.ok(&format!("fabric?job=41&link={}{when}", link.replace(" > ", "%20%3E%20")), None);
    let points = |view: &Value| view["history"][0]["points"].as_array().unwrap().clone();
    // A point covers more than one record.
    until("the link's chart has six points", || (points(&view("")).len() >= 6).then_some(()));
    for when in [String::new(), format!("&time={}", all[1]["time"].as_str().unwrap())] {
        let view = view(&when);
        assert_eq!(view["live"], when.is_empty());
        let tips = crate::views::tips(&view["picture"]["sides"][0], "Groups").join("\n");
        for part in [&format!("{link}: 0.5"), "c0-0c0s0a0:00 > c0-0c0s1a0:10: no data", "The machine has no group 1"] {
            assert_has(&tips, part);
        }
        let points = points(&view);
        assert!(
            points.len() >= 6 && points.iter().all(|it| (it["value"].as_f64().unwrap() - 0.5).abs() < 1e-9),
            "{view}"
        );
    }
}

#[test]
fn a_topology_is_read_only_where_the_host_permits() {
    let (cluster, _ranger) = Cluster::start(&["--no-web"]);
    let graph =
        include_str!("../../graphs/fat-tree.toml").replace("/etc/cairn/fabric", cluster.write("tree", crate::TREE));
    let output = cluster.run(&["deploy", "--json", cluster.write("graph.toml", &graph)]);
    let answer = records(&String::from_utf8_lossy(&output.stdout)).remove(0);
    assert_eq!(answer["outcome"], "refused");
    assert_has(answer["refusals"][0]["why"].as_str().unwrap(), "--allow-read");
}
