//! Subscriptions: chosen at the source, bounded one by one, and honest about what they miss.

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cairn::client::{Client, Subscription, Tap};
use rustix::process::Signal;

use crate::fixtures::{counting, numbers, runs};
use crate::harness::{Cluster, Process, assert_has, records, until};

fn client(cluster: &Cluster) -> Client {
    Client::connect(cluster.dir(), Some(&cluster.address)).unwrap()
}

fn subscribed(cluster: &Cluster, count: u64) {
    until(&format!("{count} are subscribed"), || (cluster.json(&["status"])["subscriptions"] == count).then_some(()));
}

/// Reads until `total` records are accounted for, and gives the numbers of those that came and the count of the rest.
fn take(subscription: &mut Subscription, total: u64) -> (Vec<u64>, u64) {
    let (mut numbers, mut missed) = (Vec::new(), 0);
    while numbers.len() as u64 + missed < total {
        let delivery = subscription.next_within(Duration::from_secs(60)).unwrap().unwrap();
        assert!(delivery.missed > 0 || !delivery.batches.is_empty(), "{} came and {missed} were missed", numbers.len());
        numbers.extend(delivery.records().map(|record| record.get("seq").as_f64().unwrap() as u64));
        missed += delivery.missed;
    }
    (numbers, missed)
}

#[test]
fn a_slow_or_dead_subscriber_loses_only_its_own_records_and_is_told_how_many() {
    // 32 MB that do not compress: more than the ranger and QUIC hold for one subscriber.
    const TOTAL: u64 = 8000;
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrol = cluster.patrol("cn1", &[]);
    let keys =
        format!("every = '100ms'\nrows = 200\nfields = 500\nvalues = 'random'\ncount = {TOTAL}\nenabled = false");
    let slim = "[stones.slim]\nkind = 'transform'\nfrom = 'count'\nkeep = ['seq']";
    cluster.deploy(&(counting(&keys).replace("from = 'count'", "from = 'slim'") + slim));
    let [mut slow, mut quick] = [(); 2].map(|()| client(&cluster).subscribe(Tap::new("count")).unwrap());
    let mut dead = cluster.spawn(&["tap", "count"]);
    subscribed(&cluster, 3);
    dead.signal(Signal::KILL);
    dead.wait();

    // The spy is paused until the quick one has caught up, so that a busy machine does not make that one slow too.
    let mut got = Vec::new();
    while (got.len() as u64) < TOTAL {
        cluster.ok(&["spy", "enable", "count", "--for", "400ms"]);
        let paused = |spy: &serde_json::Value| spy["state"] != "running";
        let emitted = until("it pauses", || Some(cluster.spy_on("cn1", "count")).filter(paused))["records"].take();
        let (numbers, missed) = take(&mut quick, emitted.as_u64().unwrap() - got.len() as u64);
        assert_eq!(missed, 0);
        got.extend(numbers);
    }
    assert_eq!(runs(&got), [TOTAL]);
    until("the sink has all", || (runs(&cluster.counted("cn1")) == [TOTAL]).then_some(()));

    let (numbers, missed) = take(&mut slow, TOTAL);
    assert!(missed > 0 && !numbers.is_empty() && numbers.is_sorted_by(|a, b| a < b));
    assert_eq!(numbers.len() as u64 + missed, TOTAL);
    assert_eq!(slow.next_within(Duration::from_millis(100)).unwrap().unwrap().missed, 0);
}

#[test]
fn a_tap_that_was_suspended_says_how_many_records_it_missed() {
    const TOTAL: usize = 26;
    let (cluster, _ranger) = Cluster::start(&[]);
    // Few and large records, which are quick to print.
    let padded = (0..TOTAL).map(|seq| format!("{{\"seq\":{seq},\"pad\":\"{seq}{}\"}}\n", "x".repeat(1 << 20)));
    cluster.write("in.jsonl", &padded.collect::<String>());
    let _patrol = cluster.patrol("cn1", &["--allow-read", "."]);
    cluster.deploy("[spies.in]\nkind = 'file'\npath = 'in.jsonl'\nenabled = false");
    let mut tap = cluster.spawn(&["tap", "in", "--json"]);
    subscribed(&cluster, 1);
    tap.signal(Signal::STOP);
    cluster.ok(&["spy", "enable", "in"]);
    cluster.spy_becomes("cn1", "in", "ended");
    tap.signal(Signal::CONT);
    let missed = |tap: &Process| -> usize {
        tap.log().split("missed ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    };
    until("all is accounted for", || (tap.stdout().lines().count() + missed(&tap) >= TOTAL).then_some(()));
    tap.stop();
    assert!(missed(&tap) > 0);
    assert_eq!(tap.stdout().lines().count() + missed(&tap), TOTAL);
    subscribed(&cluster, 0);
}

/// Passes one patrol's packets on to the ranger and back, until the counter of the bytes that go up is dropped.
fn meter(ranger: &str) -> (String, Arc<AtomicUsize>) {
    let (socket, bytes) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    let (address, ranger, counter) = (socket.local_addr().unwrap(), ranger.parse().unwrap(), Arc::downgrade(&bytes));
    std::thread::spawn(move || {
        let (mut packet, mut patrol) = ([0; 1 << 16], None);
        while let Some(counter) = counter.upgrade() {
            let Ok((size, from)) = socket.recv_from(&mut packet) else { continue };
            if from != ranger {
                counter.fetch_add(size, Ordering::Relaxed);
                patrol = Some(from);
            }
            _ = socket.send_to(&packet[..size], patrol.filter(|_| from == ranger).unwrap_or(ranger));
        }
    });
    (address.to_string(), bytes)
}

#[test]
fn unwanted_records_never_cross_the_network() {
    // The random values of 2000 records take 6 bytes each at the very least.
    const ALL: usize = 2000 * 50 * 6;
    let (cluster, _ranger) = Cluster::start(&[]);
    let (address, bytes) = meter(&cluster.address);
    let _patrols = [cluster.patrol("cn1", &["--ranger", &address]), cluster.patrol("cn2", &[])];
    let mut seed = 0;
    let mut cost = |tap: Tap, count| {
        seed += 1;
        cluster.ok(&["deploy", cluster.write("graph.toml", "version = 1")]);
        cluster.deploy(&format!(
            "[spies.count]\nkind = 'sequence'\nevery = '10ms'\nrows = 200\ncount = 2000\nfields = 50\n\
             values = 'random'\nseed = {seed}\nenabled = false"
        ));
        let (mut subscription, before) = (client(&cluster).subscribe(tap).unwrap(), bytes.load(Ordering::Relaxed));
        cluster.ok(&["spy", "enable", "count"]);
        let (numbers, missed) = take(&mut subscription, count);
        assert_eq!((numbers.len() as u64, missed), (count, 0));
        until("cn1 has made them all", || {
            std::thread::sleep(Duration::from_millis(100));
            (cluster.spy_on("cn1", "count")["state"] == "ended").then_some(())
        });
        bytes.load(Ordering::Relaxed) - before
    };
    assert!(cost(Tap::new("count").on("cn1"), 2000) > ALL);
    let other_host = cost(Tap::new("count").on("cn2"), 2000);
    let last_record = cost(Tap::new("count").filter("seq == 1999"), 2);
    assert!(other_host.max(last_record) < ALL / 20, "{other_host} and {last_record} bytes");
}

#[test]
fn a_tap_has_a_patrols_records_from_its_first_to_its_last() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let window = "[stones.sum]\nkind = 'window'\nfrom = 'count'\nsize = '3650d'\nset = { n = 'count()' }";
    cluster.deploy(&format!("[spies.count]\nkind = 'sequence'\nevery = '1h'\n{window}"));
    let [counts, sums] = ["count", "sum"].map(|stream| cluster.spawn(&["tap", stream, "--json"]));
    subscribed(&cluster, 2);
    // The first sample is taken as the plan arrives, and the window closes as the patrol stops.
    let mut patrol = cluster.patrol("cn1", &[]);
    assert_eq!(until("the first comes", || records(&counts.stdout()).into_iter().next())["seq"], 0);
    patrol.stop();
    assert!(until("the last comes", || records(&sums.stdout()).pop())["n"].as_u64() >= Some(1));
}

#[test]
fn a_tap_lives_through_a_deploy_unless_that_takes_its_stream_or_field_away() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let _patrol = cluster.patrol("cn1", &[]);
    let copy = "[stones.copy]\nkind = 'filter'\nfrom = 'count'\nwhere = 'true'\n";
    let extra = |field| format!("[stones.extra]\nkind = 'transform'\nfrom = 'count'\nset = {{ {field} = 'seq' }}\n");
    cluster.deploy(&(counting("every = '50ms'") + copy + &extra("old")));
    let [mut kept, mut removed, mut blind] = [&["home"][..], &["copy"], &["extra", "--where", "old >= 0"]]
        .map(|args| cluster.spawn(&[&["tap", "--json"], args].concat()));
    until("all have records", || [&kept, &removed, &blind].iter().all(|tap| !tap.stdout().is_empty()).then_some(()));
    cluster.deploy(&(counting("every = '50ms'") + &extra("new")));
    assert!(removed.wait().success() && blind.wait().success());
    assert_has(&removed.log(), "a deploy has removed the stream `copy`");
    assert_has(&blind.log(), "unknown field `old`");
    subscribed(&cluster, 1);
    cluster.goes_on("cn1");
    ranger.stop();
    assert!(kept.wait().success());
    assert_has(&kept.log(), "the ranger has stopped");
    assert!(cluster.counted("cn1").ends_with(&numbers(&records(&kept.stdout()), "cn1")));
}

#[test]
fn a_tap_ends_as_asked_and_a_slip_gets_a_suggestion() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    cluster.deploy(&counting("every = '20ms'\nrows = 10"));
    let some =
        records(&cluster.ok(&["tap", "home", "--json", "--on", "cn2", "--where", "seq % 2 == 1", "--count", "7"]));
    assert_eq!(numbers(&some, "cn2").iter().map(|seq| seq % 2).collect::<Vec<_>>(), [1; 7]);
    assert_eq!(cluster.ok(&["tap", "count", "--where", "false", "--for", "200ms"]), "");
    subscribed(&cluster, 0);
    for (args, advice) in [
        (&["cuont"][..], "did you mean `count`?"),
        (&["count", "--where", "sqe > 1"], "did you mean `seq`?"),
        (&["count", "--on", "compte"], "did you mean `compute`?"),
        (&["count", "--on", "cn02"], "did you mean `cn2`?"),
        (&["count", "--where", "seq >"], "the condition is wrong"),
        (&["count", "--where", "seq + 1"], "the condition is wrong"),
        (&["kept"], "sink"),
    ] {
        assert_has(&cluster.failure(&[&["tap"], args].concat()), advice);
    }
}
