//! Outages and relays, with numbered records and a real database.

use std::collections::BTreeSet;

use crate::harness::{Cluster, now, seconds, until};
use crate::rig::Victoria;
use crate::servers::program;

/// `cn1` and `cn2` each send `count` numbers over a bridge to `to`, where each of the database's sinks reads them.
fn graph(victoria: &Victoria, to: &str, count: u64) -> String {
    let sinks = victoria.sinks().map(|(name, keys)| format!("[stones.{name}]\nfrom = 'up'\n{keys}\n"));
    format!(
        "[nodes]\ncompute = 'cn[1-2]'\nrelays = 'agg[1-2]'\n\
         [spies.count]\nkind = 'sequence'\non = 'compute'\nevery = '100ms'\ncount = {count}\n\
         [stones.up]\nkind = 'bridge'\nfrom = 'count'\nto = '{to}'\n{}",
        sinks.concat()
    )
}

/// Waits until the database has every number of both hosts, by every protocol.
fn has_all(victoria: &Victoria, count: u64) {
    for (sink, _) in victoria.sinks() {
        let found = until(&format!("`{sink}` has delivered everything"), || {
            let samples = victoria.samples(&format!("{sink}_count_seq.*")).into_iter();
            let found: BTreeSet<(bool, u64)> =
                samples.map(|(_, labels, _, value)| (labels.contains("cn2"), value.parse().unwrap())).collect();
            (found.len() as u64 >= 2 * count).then_some(found)
        });
        assert_eq!(found, (0..count).flat_map(|n| [(false, n), (true, n)]).collect());
    }
}

#[test]
fn a_receiver_that_is_down_for_a_minute_gets_everything_and_delays_no_other_sink() {
    const COUNT: u64 = 640;
    let Some(program) = program("victoria-metrics") else { return };
    let ((cluster, _ranger), victoria) = (Cluster::start(&[]), Victoria::new());
    let mut server = victoria.start(&program, cluster.dir());
    let _patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    cluster.deploy(&(graph(&victoria, "ranger", COUNT) + "[stones.kept]\nkind = 'file'\nfrom = 'up'\npath = 'kept'"));
    let troubled = || {
        let status = cluster.json(&["status"]);
        status["sinks"].as_array().unwrap().iter().filter(|sink| sink["trouble"].is_string()).count()
    };
    until("records flow", || (cluster.sunk("kept").len() >= 10).then_some(()));

    // It answers before it stores, so it could lose what it has just taken unless it is stopped cleanly.
    server.stop();
    let stopped = now();
    until("the five sinks say that they have failed", || (troubled() == 5).then_some(()));
    for second in 1..=60 {
        let is_past =
            |record: &serde_json::Value| seconds(record) > stopped + second as f64 || record["seq"] == COUNT - 1;
        until("the file keeps up", || cluster.sunk("kept").last().filter(|last| is_past(last)).map(drop));
    }
    until("a minute has passed", || (now() > stopped + 60.0).then_some(()));
    assert_eq!(troubled(), 5);

    let _server = victoria.start(&program, cluster.dir());
    has_all(&victoria, COUNT);
    until("the sinks say that they work", || (troubled() == 0).then_some(()));
}

#[test]
fn sinks_on_two_relays_need_no_ranger_and_outlive_the_loss_of_one_relay() {
    const COUNT: u64 = 100;
    let Some(program) = program("victoria-metrics") else { return };
    let ((cluster, ranger), victoria) = (Cluster::start(&[]), Victoria::new());
    let _server = victoria.start(&program, cluster.dir());
    let [first, _second] = ["agg1", "agg2"].map(|name| cluster.patrol(name, &["--listen", "127.0.0.1:0"]));
    let _patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    cluster.deploy(&graph(&victoria, "relays", COUNT));
    until("every sink has written on both relays", || {
        let status = cluster.json(&["status"]);
        let working = status["sinks"].as_array()?.iter().filter(|sink| sink["written"].as_u64() > Some(0));
        (working.filter(|sink| sink["host"] == "agg1" || sink["host"] == "agg2").count() == 10).then_some(())
    });
    drop((ranger, first));
    has_all(&victoria, COUNT);
}
