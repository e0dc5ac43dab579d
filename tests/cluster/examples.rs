//! The programs in `examples/`.

use crate::fixtures::exits;
use crate::harness::{CAIRN, Cluster, Process, assert_has, example, records, until};
use crate::run::Home;

const GRAPH: &str = include_str!("../../examples/custom/graph.toml");

#[test]
fn the_subscriber_finds_a_run_and_gets_the_records_that_it_asks_for() {
    let home = Home::new();
    let graph = home.write("graph.toml", "[spies.count]\nkind = 'sequence'\nevery = '10ms'");
    let mut run = Process::start(&mut home.command(CAIRN, &["run", graph]));
    until("it can be reached", || home.command(CAIRN, &["status"]).output().unwrap().status.success().then_some(()));
    assert_has(&exits(1, &mut home.command(example("subscribe"), &["cuont"])), "did you mean `count`?");
    let mut sink = Process::start(&mut home.command(example("subscribe"), &["count", "seq % 3 == 0"]));
    until("records come", || records(&sink.stdout()).get(3).cloned());
    run.stop();
    assert!(sink.wait().success());
    let numbers: Vec<u64> = records(&sink.stdout()).iter().map(|record| record["seq"].as_u64().unwrap()).collect();
    assert!(numbers[0].is_multiple_of(3) && numbers.windows(2).all(|pair| pair[1] == pair[0] + 3), "{numbers:?}");
}

#[test]
fn a_users_own_spy_stone_and_sink_run_alone() {
    let home = Home::new();
    std::fs::create_dir(home.path("queue")).unwrap();
    let graph = home.write("graph.toml", &GRAPH.replace("/tmp", "queue"));
    let mut run = Process::start(&mut home.command(example("custom"), &["run", graph, "--name", "here"]));
    until("it has counted", || (!run.stdout().is_empty()).then_some(()));
    home.write("queue/job", "");
    until("it sees the change", || run.stdout().contains("has 1").then_some(()));
    run.stop();
    assert_eq!(run.stdout(), "here has 0 entries\nhere has 1 entries\n");
}

#[test]
fn a_users_own_kinds_run_on_a_cluster_once_every_daemon_has_them() {
    let (cluster, mut plain_ranger) = Cluster::start(&[]);
    let graph = cluster.write("custom.toml", &GRAPH.replace("/tmp", "queue"));
    assert_has(&cluster.failure(&["deploy", graph]), "`entries`");
    plain_ranger.stop();

    let custom = |args: &[&str]| Process::start(&mut cluster.command(example("custom"), args));
    let ranger = custom(&["ranger", "--listen", &cluster.address, "--allow-stdio"]);
    ranger.address();
    let patrol = custom(&["patrol", "--name", "cn1", "--allow-read", "queue"]);
    patrol.logs("joined the ranger");
    let mut plain = cluster.patrol("cn2", &[]);
    assert_has(&cluster.failure(&["deploy", graph]), "cn2 would not run this graph");
    plain.stop();
    std::fs::create_dir(cluster.dir().join("queue")).unwrap();
    cluster.ok(&["deploy", graph]);
    until("the sink prints", || (ranger.stdout() == "cn1 has 0 entries\n").then_some(()));
}
