//! The ranger is away: spools hold the records, or declare what they drop, and open windows go on afterwards.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, now, seconds, until};
use crate::numbers::{self, Samples, bridge, entry, number, sink, status_when, stone};

#[test]
fn a_window_that_is_open_when_the_ranger_stops_or_crashes_is_right_afterwards() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let (samples, _patrol, spy) = Samples::start(&cluster);
    let window = stone("minutes", "window", "home", "size = '1m'\nwait = '1h'\nset = { sum = 'sum(n)' }");
    cluster.deploy(&[spy, bridge("home", "samples", "ranger"), window, sink("sums", "minutes")].concat());
    let delivered =
        |count: u64| status_when(&cluster, "they are delivered", |it| it["routes"][0]["delivered"] == count);

    samples.add(0..5);
    delivered(5);
    ranger.stop();
    samples.add(5..15);
    ranger = cluster.ranger(&[]);
    delivered(15);
    ranger.signal(Signal::KILL);
    ranger.wait();
    samples.add(15..=20);
    let _ranger = cluster.ranger(&[]);
    delivered(21);
    drop(samples);
    let rows = until("the window closes", || Some(cluster.sunk("sums.jsonl")).filter(|rows| !rows.is_empty()));
    let rows: Value = rows.iter().map(|row| json!([row["sum"], row["revision"]])).collect();
    assert_eq!(rows, json!([[210, 0]]));
}

#[test]
fn a_ranger_that_is_killed_under_load_comes_back_with_its_graph_and_misses_nothing() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let _daemons = (numbers::patrols(&cluster, 3), ["agg1", "agg2"].map(|name| numbers::relay(&cluster, name)));
    cluster.deploy(&(numbers::spy("cn[1-3]", "50ms") + &numbers::through("agg[1-2]")));
    for _ in 0..2 {
        numbers::flows_past(&cluster, now() + 0.5, 3);
        ranger.signal(Signal::KILL);
        ranger.wait();
        ranger = cluster.ranger(&[]);
    }
    numbers::flows_past(&cluster, now(), 3);
    let (made, records) = (numbers::drain(&cluster), cluster.sunk("numbers.jsonl"));
    // A file cannot take back what it wrote after its last commit, so records and rows may repeat.
    assert!(made.iter().all(|(host, &count)| !numbers::tally(&records, host, count).contains(&0)));
    let total = made.values().map(|count| count * (count - 1) / 2).sum::<u64>();
    let summed = until("the windows have counted every record", || {
        let rows = cluster.sunk("sums.jsonl");
        let last: std::collections::BTreeMap<_, _> = rows.iter().map(|row| (row["time"].as_str(), row)).collect();
        let sum = |field: &str| last.values().map(|row| number(&row[field])).sum::<u64>();
        (sum("n") >= made.values().sum()).then(|| sum("sum"))
    });
    assert_eq!(summed, total);
}

#[test]
fn a_disk_spool_carries_records_over_a_restart_and_a_crash_while_the_ranger_is_down() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let mut patrol = cluster.patrol("cn1", &[]);
    let home = stone("home", "bridge", "seq", "to = 'ranger'\nspool = { size = '1MiB', disk = true }");
    cluster.deploy(&[numbers::spy("cn1", "20ms"), home, sink("numbers", "home"), sink("local", "seq")].concat());
    let sampled_more = || {
        let since = now();
        let new = |records: &Vec<Value>| records.iter().filter(|record| seconds(record) > since).count() >= 20;
        until("the patrol samples", || Some(cluster.sunk("local.jsonl")).filter(new))
    };
    numbers::flows_past(&cluster, 0.0, 1);
    ranger.stop();

    sampled_more();
    // The second signal ends its wait for the ranger.
    patrol.signal(Signal::INT);
    patrol.stop();
    assert!(patrol.log().contains("wait in the disk spool"));
    let mut patrol = cluster.spawn(&["patrol", "--name", "cn1"]);
    let before_the_crash = sampled_more();
    patrol.signal(Signal::KILL);
    patrol.wait();

    let _daemons = (cluster.ranger(&[]), cluster.patrol("cn1", &[]));
    numbers::flows_past(&cluster, now(), 1);
    numbers::drain(&cluster);
    let arrived = cluster.sunk("numbers.jsonl");
    assert_eq!(arrived[..before_the_crash.len()], before_the_crash);
    assert_eq!(arrived.iter().map(Value::to_string).collect::<BTreeSet<_>>().len(), arrived.len());
    let runs = arrived.chunk_by(|a, b| number(&b["seq"]) == number(&a["seq"]) + 1);
    assert_eq!(runs.map(|run| number(&run[0]["seq"])).collect::<Vec<_>>(), [0, 0, 0]);
}

#[test]
fn the_loss_that_a_full_spool_declares_is_what_the_sink_lacks() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let patrol = cluster.patrol("cn1", &[]);
    let route = |name: &str, disk: bool| {
        let keys = format!("to = 'ranger'\nspool = {{ size = '16KiB', disk = {disk} }}");
        stone(name, "bridge", "seq", &keys) + &sink(&format!("from_{name}"), name)
    };
    let spy = numbers::spy("cn1", "20ms") + "fields = 8\nrows = 2\nvalues = 'random'\n";
    cluster.deploy(&[spy, route("memory", false), route("disk", true), sink("numbers", "seq")].concat());
    let overflow = || numbers::flows_past(&cluster, now() + 2.0, 1);
    let flows = || {
        let since = now();
        let is_new = |path| cluster.sunk(path).last().is_some_and(|record| seconds(record) > since);
        until("records arrive", || ["from_memory.jsonl", "from_disk.jsonl"].into_iter().all(is_new).then_some(()));
    };

    // First it drops records that it has sent, and that will arrive after all; then records that it could not send.
    flows();
    ranger.signal(Signal::STOP);
    overflow();
    ranger.signal(Signal::CONT);
    flows();
    ranger.stop();
    overflow();
    let _ranger = cluster.ranger(&[]);
    flows();

    let (made, status) = (numbers::drain(&cluster)["cn1"], cluster.json(&["status"]));
    for name in ["memory", "disk"] {
        let name_of_route = format!("seq > {name} > from_{name}");
        let tally = numbers::tally(&cluster.sunk(&format!("from_{name}.jsonl")), "cn1", made);
        let missing = tally.iter().filter(|&&times| times == 0).count() as u64;
        assert!(missing > 0 && tally.iter().all(|&times| times <= 1));
        let route = entry(&status["routes"], "route", &name_of_route);
        assert_eq!(
            json!([route["produced"], route["delivered"], route["lost"], route["reasons"]]),
            json!([made, made - missing, missing, { "the spool was full": missing }])
        );
        assert!(cluster.ok(&["status"]).contains(&format!("{name_of_route}: {missing} lost: the spool was full")));
        patrol.logs(&format!("route {name_of_route} is losing records"));
    }
}

#[test]
fn a_relay_and_the_patrol_behind_it_start_again_with_no_ranger_and_deliver_when_it_returns() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let mut relay = numbers::relay(&cluster, "agg1");
    let way = relay.address();
    let mut patrol = cluster.patrol("cn1", &["--ranger", &way]);
    let route = [bridge("up", "seq", "agg1"), bridge("home", "up", "ranger"), sink("numbers", "home")].concat();
    cluster.deploy(&(numbers::spy("cn1", "20ms") + "count = 20\n" + &route + &sink("local", "seq")));
    let holds = |path, count| until("they are written", || Some(cluster.sunk(path)).filter(|it| it.len() >= count));
    holds("numbers.jsonl", 20);
    patrol.stop();
    assert_eq!(entry(&cluster.json(&["status"])["hosts"], "host", "cn1")["state"], "stopped");
    relay.stop();
    ranger.stop();

    let _relay = cluster.spawn(&["patrol", "--name", "agg1", "--listen", &way]);
    let patrol = cluster.spawn(&["patrol", "--name", "cn1", "--ranger", &way]);
    let sampled = holds("local.jsonl", 40);
    patrol.logs("the relay agg1 cannot reach the ranger");
    let _ranger = cluster.ranger(&[]);
    assert_eq!(holds("numbers.jsonl", 40), sampled);
}

#[test]
fn what_patrols_lose_while_the_ranger_is_away_is_counted_and_stays_counted() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let mut patrols = numbers::patrols(&cluster, 2);
    cluster
        .deploy(&[numbers::spy("cn[1-2]", "50ms"), bridge("home", "seq", "ranger"), sink("numbers", "home")].concat());
    numbers::flows_past(&cluster, now(), 2);
    ranger.stop();
    let began = now();
    until("records have piled up", || (now() > began + 0.5).then_some(()));
    patrols[1].signal(Signal::KILL);
    patrols[0].stop();
    let left: u64 =
        patrols[0].log().split_once(" records of route").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
    drop(patrols);

    ranger = cluster.ranger(&[]);
    numbers::patrols(&cluster, 2).iter_mut().for_each(|patrol| patrol.stop());
    let status = cluster.json(&["status"]);
    assert_eq!(status["routes"][0]["reasons"], json!({ "the patrol stopped before they were acknowledged": left }));
    assert_eq!(["cn1", "cn2"].map(|host| number(&entry(&status["hosts"], "host", host)["crashes"])), [0, 1]);

    cluster.ok(&["forget", "cn1"]);
    ranger.stop();
    let _ranger = cluster.ranger(&[]);
    let later = &cluster.json(&["status"])["routes"][0];
    assert_eq!((&later["produced"], &later["lost"]), (&status["routes"][0]["produced"], &left.into()));
}
