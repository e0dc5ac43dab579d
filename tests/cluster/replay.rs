//! `cairn run` replays a file through a graph.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use serde_json::Value;

use crate::harness::{assert_has, records, seconds};
use crate::run::{Home, piping};

#[test]
fn a_file_or_standard_input_is_replayed_exactly_and_the_run_ends_by_itself() {
    let home = Home::new();
    let csv = "time,host,temp\n10,a,70\n11,b,90.5\n12,a,\n13,a,hot\n14,a,100\n";
    let jsonl = "{\"time\":10,\"host\":\"a\",\"temp\":70.0}\n{\"time\":11,\"host\":\"b\",\"temp\":90.5}\n\
                 {\"time\":12,\"host\":\"a\"}\n\n{\"time\":13,\n{\"time\":14,\"host\":\"a\",\"temp\":100.0}";
    let graph = |path: &str| {
        let stones = "[stones.hot]\nkind = 'filter'\nfrom = 'in'\nwhere = 'temp > 80'\n\
                      [stones.over]\nkind = 'transform'\nfrom = 'hot'\nset = { by = 'temp - 80' }\nkeep = ['by']\n\
                      [stones.home]\nkind = 'bridge'\nfrom = 'over'\nto = 'ranger'\nflush = '1h'\n\
                      [stones.out]\nkind = 'file'\nfrom = 'home'\npath = '-'";
        home.write("graph.toml", &format!("[spies.in]\nkind = 'file'\npath = '{path}'\n{stones}"))
    };
    for (name, text) in [("in.csv", csv), ("in.jsonl", jsonl)] {
        for path in [home.write(name, text), "-"] {
            let stdin = fs::File::open(home.path(name)).unwrap();
            let output = home.cairn(&["run", graph(path)]).stdin(stdin).output().unwrap();
            let log = String::from_utf8(output.stderr).unwrap();
            assert!(output.status.success(), "{log}");
            assert_eq!(
                String::from_utf8(output.stdout).unwrap(),
                "{\"time\":\"1970-01-01T00:00:11Z\",\"host\":\"b\",\"by\":10.5}\n\
                 {\"time\":\"1970-01-01T00:00:14Z\",\"host\":\"a\",\"by\":20.0}\n"
            );
            assert_has(&log, "line 5");
            assert_has(&log, "could not read 1 of its lines");
        }
    }
    assert_eq!(home.ok(&["run", graph("-")]), "");
}

/// Replays 100,000 records of four hosts through `stones` to a reader that pauses, and gives the rows of `whole`.
fn replay_to_a_slow_reader(stones: &str) -> Vec<Value> {
    let home = Home::new();
    let rows = (0..25_000).flat_map(|time| (0..4).map(move |host| format!("{time},cn{host},{}\n", time * host)));
    home.write("in.csv", &format!("time,host,x\n{}", rows.collect::<String>()));
    let graph = piping("kind = 'file'\npath = 'in.csv'", "-").replace("from = 'in'", "from = 'whole'") + stones;
    let mut command = home.cairn(&["run", home.write("graph.toml", &graph)]);
    let mut run = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut out, mut text) = (BufReader::new(run.stdout.take().unwrap()), String::new());
    out.read_line(&mut text).unwrap();
    // There is more to come than a pipe holds.
    std::thread::sleep(std::time::Duration::from_millis(500));
    out.read_to_string(&mut text).unwrap();
    assert!(run.wait().unwrap().success());
    records(&text)
}

const SUMS: &str = "kind = 'window'\nsize = '10s'\nby = []\nset = { n = 'count()', sum = 'sum(x)' }\n";

#[track_caller]
fn assert_exact_sums(windows: &[Value]) {
    assert_eq!(windows.len(), 2500);
    for (window, start) in windows.iter().zip((0..).step_by(10)) {
        let found = [seconds(window), window["n"].as_f64().unwrap(), window["sum"].as_f64().unwrap()];
        assert_eq!(found, [start, 40, 6 * (10 * start + 45)].map(f64::from), "{window}");
    }
}

#[test]
fn a_large_replay_gives_each_window_once_and_exactly() {
    assert_exact_sums(&replay_to_a_slow_reader(&format!("[stones.whole]\nfrom = 'in'\n{SUMS}")));
}

#[test]
fn a_replay_that_outgrows_its_spool_loses_nothing_and_its_last_revisions_are_exact() {
    let rows = replay_to_a_slow_reader(&format!(
        "[stones.up]\nkind = 'bridge'\nfrom = 'in'\nto = 'agg1'\nspool = '1MiB'\n\
         [stones.part]\nfrom = 'up'\nwait = '100ms'\n{SUMS}\
         [stones.home]\nkind = 'bridge'\nfrom = 'part'\nto = 'ranger'\n\
         [stones.whole]\nkind = 'merge'\nfrom = 'home'\nwait = '100ms'"
    ));
    let last: BTreeMap<u64, Value> = rows.into_iter().map(|row| (seconds(&row) as u64, row)).collect();
    assert_exact_sums(&Vec::from_iter(last.into_values()));
}
