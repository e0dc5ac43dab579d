//! A running cluster is rewired again and again, while its relays crash.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::harness::{Cluster, until};
use crate::numbers::{self, bridge, list, sink, stone};

/// The ways in which the graph varies. Each is 0, 1 or 2.
#[derive(Clone, Copy)]
enum Knob {
    /// Where the transform `tag` runs: on the patrols, the relays or the ranger.
    TagPlace,
    /// Which of those have a filter, and which an extra sink.
    FilterPlace,
    CopyPlace,
    /// What the transforms compute.
    Version,
    Flush,
    Interval,
    /// Both relays in either order, or only one.
    Relays,
    /// The name of the relays' bridge, which makes it another route.
    Route,
}

const KNOBS: usize = Knob::Route as usize + 1;

/// The window and its merge stay as they are, since a change would start their sums again. All around them varies.
fn graph(knobs: [usize; KNOBS]) -> String {
    let knob = |knob: Knob| knobs[knob as usize];
    let version = format!("set = {{ version = '{}' }}", knob(Knob::Version));
    let relays = ["agg1,agg2", "agg2,agg1", "agg2"][knob(Knob::Relays)];
    let flush = ["0s", "100ms", "400ms"][knob(Knob::Flush)];
    let mut text = numbers::spy("cn[1-8]", ["40ms", "50ms", "100ms"][knob(Knob::Interval)]) + "rows = 2\n";
    let mut last = "seq";
    for place in 0..3 {
        if place == knob(Knob::TagPlace) {
            text += &stone("tag", "transform", std::mem::replace(&mut last, "tag"), &version);
        }
        if place == knob(Knob::FilterPlace) {
            let name = ["on_patrols", "on_relays", "on_ranger"][place];
            text += &stone(name, "filter", std::mem::replace(&mut last, name), "where = 'seq >= 0'");
        }
        if place == knob(Knob::CopyPlace) {
            text += &stone(&format!("copy{place}"), "file", last, "path = 'copies/{host}.jsonl'");
        }
        let next = ["up", ["home", "back", "onward"][knob(Knob::Route)], "numbers"][place];
        text += &match place {
            0 => stone(next, "bridge", last, &format!("to = '{relays}'\nflush = '{flush}'")),
            1 => bridge(next, last, "ranger"),
            _ => sink(next, last),
        };
        last = next;
    }
    let sums = [
        stone("counted", "transform", "up", &version),
        numbers::window("counted"),
        bridge("parts", "partial", "ranger"),
        stone("whole", "merge", "parts", ""),
        stone("labelled", "transform", "whole", &version),
        sink("sums", "labelled"),
    ];
    text + &sums.concat()
}

#[test]
fn fifty_deploys_and_crashes_of_each_relay_lose_and_repeat_nothing() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let names = ["agg1", "agg2"];
    let mut relays = names.map(|name| Some(numbers::relay(&cluster, name)));
    let first_address = relays[0].as_ref().unwrap().address();
    let _patrols = numbers::patrols(&cluster, 8);
    let (mut knobs, mut random) = ([0; KNOBS], fastrand::Rng::with_seed(3));
    cluster.deploy(&graph(knobs));

    // A relay, the deploy before which it is killed, and the one before which it starts again.
    let outages = [(0, 6, 8), (1, 18, 20), (0, 28, 28), (1, 35, 35), (0, 43, 44), (1, 43, 44)];
    let written = || cluster.dir().join("out/numbers.jsonl").metadata().map_or(0, |file| file.len());
    let mut done = BTreeSet::new();
    for round in 1..=50 {
        if relays.iter().all(Option::is_some) {
            let before = written();
            until("more records arrive", || (written() > before + 4000).then_some(()));
        }
        for (at, killed, back) in outages {
            if round == killed {
                relays[at].take().unwrap().signal(Signal::KILL);
            }
            if round == back {
                // One returns to its address, and the other to a new one.
                relays[at] = Some(cluster.patrol(names[at], &["--listen", [&first_address, "127.0.0.1:0"][at]]));
            }
        }
        for knob in random.choose_multiple(0..KNOBS, 2) {
            knobs[knob] = (knobs[knob] + random.usize(1..3)) % 3;
        }
        let deployed = cluster.deploy(&graph(knobs));
        assert_eq!(deployed["graph"], round + 1);
        assert!(!list(&deployed["diff"]["changes"]).is_empty(), "{deployed}");
        for change in list(&deployed["diff"]["changes"]) {
            let (hosts, action) = (format!("{}{}", change["old_hosts"], change["new_hosts"]), &change["action"]);
            let moved = ["old_hosts", "new_hosts"].iter().all(|key| change[key].is_string())
                && change["old_hosts"] != change["new_hosts"];
            let action = if moved { "moved" } else { action.as_str().unwrap() };
            let places = ["cn", "agg", "ranger"].into_iter().filter(|place| hosts.contains(place));
            done.extend(places.map(|place| format!("{action} on {place}")));
        }
    }
    assert_eq!(done.len(), 4 * 3, "not every change was made in every place: {done:?}");

    let made = numbers::drain(&cluster);
    assert_eq!(made.len(), 8);
    numbers::assert_each_once(&cluster, &made);
    numbers::assert_sums(&cluster);
    let status = cluster.json(&["status"]);
    assert!(list(&status["routes"]).iter().all(|route| route["lost"] == 0), "{status}");
    assert!(list(&status["hosts"]).iter().all(|host| host["state"] == "up" && host["graph"] == 51), "{status}");
    assert_eq!(names.map(|name| numbers::number(&numbers::entry(&status["hosts"], "host", name)["crashes"])), [3, 3]);
    println!("{} records, {} rows of windows", made.values().sum::<u64>(), cluster.sunk("sums.jsonl").len());
}
