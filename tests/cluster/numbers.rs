//! Graphs that send numbered records, and the checks that each has arrived once.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

use serde_json::Value;

use crate::fixtures::make_fifo;
use crate::harness::{Cluster, Process, seconds, until};

/// A `sequence` spy named `seq` on `hosts`.
pub fn spy(hosts: &str, every: &str) -> String {
    format!("[spies.seq]\nkind = 'sequence'\non = '{hosts}'\nevery = '{every}'\n")
}

/// `from` is one stream, or several with commas between.
pub fn stone(name: &str, kind: &str, from: &str, keys: &str) -> String {
    format!("[stones.{name}]\nkind = '{kind}'\nfrom = {:?}\n{keys}\n", from.split(',').collect::<Vec<_>>())
}

pub fn bridge(name: &str, from: &str, to: &str) -> String {
    stone(name, "bridge", from, &format!("to = '{to}'"))
}

/// A sink that writes `NAME.jsonl`.
pub fn sink(name: &str, from: &str) -> String {
    stone(name, "file", from, &format!("path = '{name}.jsonl'"))
}

/// The window `partial`, as [`assert_sums`] expects it.
pub fn window(from: &str) -> String {
    stone("partial", "window", from, "size = '1s'\nby = []\nset = { n = 'count()', sum = 'sum(seq)' }")
}

/// Takes `seq` through `relays` to the sink `numbers`, and its windows to the sink `sums`.
pub fn through(relays: &str) -> String {
    let numbers = [bridge("up", "seq", relays), bridge("home", "up", "ranger"), sink("numbers", "home")];
    let sums = [window("up"), bridge("parts", "partial", "ranger"), stone("whole", "merge", "parts", "")];
    numbers.concat() + &sums.concat() + &sink("sums", "whole")
}

pub fn relay(cluster: &Cluster, name: &str) -> Process {
    cluster.patrol(name, &["--listen", "127.0.0.1:0"])
}

/// Starts `cn1` and so on.
pub fn patrols(cluster: &Cluster, count: usize) -> Vec<Process> {
    (1..=count).map(|n| cluster.patrol(&format!("cn{n}"), &[])).collect()
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("not a count: {value}"))
}

/// The entry of a list whose `key` is `name`.
#[track_caller]
pub fn entry<'a>(entries: &'a Value, key: &str, name: &str) -> &'a Value {
    list(entries).iter().find(|entry| entry[key] == name).unwrap_or_else(|| panic!("no {name} in {entries}"))
}

/// One host's records, in the order given.
pub fn of(records: &[Value], host: &str) -> Vec<Value> {
    records.iter().filter(|record| record["host"] == host).cloned().collect()
}

/// Waits for a status of which `holds` is true, and shows the last one if there is none.
#[track_caller]
pub fn status_when(cluster: &Cluster, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    struct Last(Value);
    impl Drop for Last {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("--- the last status\n{}", self.0);
            }
        }
    }
    let mut last = Last(Value::Null);
    until(what, || {
        last.0 = cluster.json(&["status"]);
        holds(&last.0).then(|| last.0.clone())
    })
}

/// Waits until the sink `numbers` has a record from after `time` of each of `hosts` patrols.
#[track_caller]
pub fn flows_past(cluster: &Cluster, time: f64, hosts: usize) {
    until("each host's new records arrive", || {
        let records = cluster.sunk("numbers.jsonl");
        let arrived = |n| records.iter().rev().any(|it| it["host"] == format!("cn{n}") && seconds(it) > time);
        std::thread::sleep(std::time::Duration::from_millis(100));
        (1..=hosts).all(arrived).then_some(())
    });
}

/// Switches `seq` off, waits until nothing is pending, and gives how many records each host has made.
#[track_caller]
pub fn drain(cluster: &Cluster) -> BTreeMap<String, u64> {
    let off = until("every host has switched the spy off", || {
        Some(cluster.json(&["spy", "disable", "seq"])).filter(|applied| applied["unreachable"] == "")
    });
    let settled = |route: &Value| route["pending"] == 0 && route["outdated"] == "";
    let of_seq = |route: &&Value| !route["route"].as_str().unwrap().starts_with("clock");
    status_when(cluster, "nothing is pending", |status| list(&status["routes"]).iter().filter(of_seq).all(settled));
    list(&off["spies"]).iter().map(|spy| (spy["host"].as_str().unwrap().into(), number(&spy["records"]))).collect()
}

/// How often each of a host's numbers below `made` is among `records`.
pub fn tally(records: &[Value], host: &str, made: u64) -> Vec<usize> {
    let mut times = vec![0; made as usize];
    of(records, host).iter().for_each(|record| times[number(&record["seq"]) as usize] += 1);
    times
}

/// Checks the sink `numbers` against what the spies have made, and `cairn status` against both.
#[track_caller]
pub fn assert_each_once(cluster: &Cluster, made: &BTreeMap<String, u64>) {
    let records = cluster.sunk("numbers.jsonl");
    for (host, &count) in made {
        let wrong: Vec<_> = tally(&records, host, count).into_iter().enumerate().filter(|it| it.1 != 1).collect();
        assert!(count > 0 && wrong.is_empty(), "{host} made {count}; numbers, and how often they came: {wrong:?}");
    }
    let status = cluster.json(&["status"]);
    let routes = list(&status["routes"]).iter().filter(|route| {
        let name = route["route"].as_str().unwrap();
        name.ends_with("> numbers") && !name.starts_with("clock")
    });
    let counts = ["produced", "delivered", "pending", "lost"];
    let counts = counts.map(|count| routes.clone().map(|route| number(&route[count])).sum::<u64>());
    let total = made.values().sum();
    assert_eq!(counts, [total, total, 0, 0], "{}", status["routes"]);
}

/// Waits until the sink `sums` has counted as many records as the sink `numbers` holds, and checks every window.
#[track_caller]
pub fn assert_sums(cluster: &Cluster) {
    let second = |record: &Value| record["time"].as_str().unwrap()[..19].to_owned();
    let mut right = BTreeMap::<String, [u64; 2]>::new();
    for record in cluster.sunk("numbers.jsonl").iter().filter(|record| record["host"] != "ranger") {
        let [n, sum] = right.entry(second(record)).or_default();
        (*n, *sum) = (*n + 1, *sum + number(&record["seq"]));
    }
    let counted = |windows: &BTreeMap<String, [u64; 2]>| windows.values().map(|window| window[0]).sum::<u64>();
    let found = until("the windows have counted every record", || {
        let (mut found, mut revisions) = (BTreeMap::new(), BTreeMap::new());
        for row in cluster.sunk("sums.jsonl") {
            let next = revisions.entry(second(&row)).or_insert(0);
            assert_eq!(row["revision"], *next, "{row}");
            *next += 1;
            found.insert(second(&row), [number(&row["n"]), number(&row["sum"])]);
        }
        Some(found).filter(|found| counted(found) >= counted(&right))
    });
    assert_eq!(found, right);
}

/// A spy on the ranger. In a sink that reads it too, its records say when the others arrived.
pub const CLOCK: &str = "[spies.clock]\nkind = 'sequence'\non = 'ranger'\nevery = '20ms'\n";

/// The longest that one of these records, sampled at `since` or later, took to reach a sink that also reads [`CLOCK`].
pub fn longest_delay(records: &[Value], since: f64) -> f64 {
    let (mut arrived_by, mut longest) = (None, 0.0_f64);
    for record in records.iter().rev() {
        match (seconds(record), arrived_by) {
            (time, _) if record["host"] == "ranger" => arrived_by = Some(time),
            (time, Some(arrived_by)) if time >= since => longest = longest.max(arrived_by - time),
            _ => {}
        }
    }
    longest
}

/// A named pipe that a `file` spy named `samples` reads on `cn1`. Dropping it ends the spy, which closes its windows.
pub struct Samples(File);

impl Samples {
    /// Starts `cn1`, and gives the spy's section too.
    pub fn start(cluster: &Cluster) -> (Samples, Process, String) {
        let (dir, path) = (cluster.dir().to_str().unwrap(), cluster.dir().join("samples"));
        make_fifo(&path);
        let spy = format!(
            "[spies.samples]\nkind = 'file'\non = 'cn1'\nformat = 'jsonl'\ncounters = ['n']\npath = {path:?}\n"
        );
        let pipe = File::options().read(true).write(true).open(path).unwrap();
        (Samples(pipe), cluster.patrol("cn1", &["--allow-read", dir]), spy)
    }

    /// Sends records whose `n` is also their second.
    pub fn add(&self, numbers: impl IntoIterator<Item = u64>) {
        numbers
            .into_iter()
            .for_each(|n| writeln!(&self.0, r#"{{"time": "2020-01-01T00:00:{n:02}Z", "n": {n}}}"#).unwrap());
    }
}
