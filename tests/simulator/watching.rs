//! What the cluster says about itself, and subscriptions.

use cairn_proto::wire;

use crate::cluster;
use crate::world::{World, ms, number, secs};

#[test]
fn a_silent_host_raises_an_alert_unless_it_is_silenced() {
    let mut world = cluster(
        "cn[1-3]",
        "spies.hosts = { every = '1s' }
         stones.down = { kind = 'alert', from = 'hosts', when = 'silent', for = '2s' }
         stones.out = { kind = 'store', from = 'down' }",
    );
    let alerts =
        |world: &World| world.rows("out", |row| format!("{} {}", row.host(), row.get("state").as_str().unwrap()));
    world.run_for(secs(5));
    world.silence("cn3", Some(secs(20)));
    [2, 3].into_iter().for_each(|host| world.crash(host));
    world.run_for(secs(10));
    assert_eq!(alerts(&world), ["cn2 firing"]);
    world.start(2);
    world.run_for(secs(5));
    assert_eq!(alerts(&world)[1..], ["cn2 resolved"]);
    world.run_for(secs(7));
    assert_eq!(alerts(&world)[2..], ["cn3 firing"]);
}

#[test]
fn the_cairn_spy_gives_a_hosts_account_through_an_outage() {
    let mut world = cluster(
        "cn1",
        "spies.sequence = { every = '100ms', count = 100 }
         spies.cairn = { every = '1s' }
         stones.home = { kind = 'bridge', from = 'sequence', to = 'ranger', spool = '8KiB' }
         stones.out = { kind = 'store', from = 'home' }",
    );
    world.tap(vec![wire::Tap { id: 1, stream: "cairn".into(), ..Default::default() }]);
    let last = |world: &World| {
        let row = world.tapped.last().unwrap().1.record(0);
        ["graph", "produced", "delivered", "pending", "lost", "spooled"].map(|field| number(row, field))
    };
    world.run_for(ms(1050));
    world.isolate(1, secs(12));
    world.run_for(secs(11));
    let [graph, produced, delivered, pending, lost, spooled] = last(&world);
    assert_eq!((graph, produced, delivered + pending + lost), (1, 100, 100));
    assert!(pending > 0 && lost > 0 && (4096..=8192).contains(&spooled), "{:?}", last(&world));
    world.run_for(secs(10));
    let arrived = crate::numbers(&world, "out", "cn1").len() as u64;
    assert_eq!(last(&world), [1, 100, arrived, 0, 100 - arrived, 0]);
}

#[test]
fn a_tap_chooses_records_where_their_stream_is_and_sees_each_once() {
    let mut world = cluster(
        "a1,cn[1-3]",
        "spies.sequence = { on = 'cn[1-3]', count = 6 }
         stones.up = { kind = 'bridge', from = 'sequence', to = 'a1' }
         stones.twice = { kind = 'transform', from = 'up', set = { seq = '2 * seq' } }
         stones.one = { kind = 'bridge', from = 'twice', to = 'ranger' }
         stones.two = { kind = 'bridge', from = 'twice', to = 'ranger' }",
    );
    let tap = |id, stream: &str, hosts: &str, condition: &str| {
        let (stream, hosts, condition) = (stream.into(), hosts.into(), condition.into());
        wire::Tap { id, stream, hosts, condition, ..Default::default() }
    };
    world.tap(vec![tap(1, "sequence", "cn2", "seq >= 2"), tap(2, "twice", "cn3", "seq == 2")]);
    world.run_for(ms(4500));
    world.tap(Vec::new());
    world.run_for(secs(3));
    let seen = world.tapped.iter().flat_map(|(at, batch)| batch.records().map(move |row| (*at, row)));
    let seen: Vec<_> = seen.map(|(at, row)| (&*world.hosts[at].name, row.host(), number(row, "seq"))).collect();
    assert_eq!(seen, [("a1", "cn3", 2), ("cn2", "cn2", 2), ("cn2", "cn2", 3)]);
}
