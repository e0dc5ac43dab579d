//! Deploys on a running cluster.

use cairn_core::node::Post;

use crate::world::{RANGER, World, ms, number, secs};
use crate::{cluster, numbers, upto};

/// The rows of a sink on a patrol, as one field of each.
fn local(world: &World, host: &str, sink: &str, field: &str) -> Vec<f64> {
    let batches = world.disk.committed(host, sink);
    batches.iter().flat_map(|batch| batch.records()).map(|row| row.get(field).as_f64().unwrap()).collect()
}

#[test]
fn a_deploy_that_mends_a_sink_loses_nothing_and_keeps_windows_and_baselines() {
    let graph = |broken: bool| {
        format!(
            "spies.sequence = {{ count = 8 }}
             stones.samples = {{ kind = 'transform', from = 'sequence', set = {{ n = 'seq + 1' }} }}
             stones.even = {{ kind = 'filter', from = 'samples', where = 'n in [2, 4, 6]' }}
             stones.window = {{ kind = 'window', from = 'even', size = '10s', set = {{ n = 'mean(n)' }} }}
             stones.rates = {{ kind = 'rate', from = 'samples' }}
             stones.out = {{ kind = 'store', from = 'samples', broken = {broken} }}
             stones.means = {{ kind = 'store', from = 'window', broken = {broken} }}
             stones.speeds = {{ kind = 'store', from = 'rates', broken = {broken} }}"
        )
    };
    let mut world = cluster("cn1", &graph(true));
    world.run_for(ms(5500));
    assert!(local(&world, "cn1", "out", "n").is_empty());
    world.deploy(&graph(false));
    world.run_until(secs(1), |world| local(world, "cn1", "out", "n").len() >= 5);
    world.run_for(secs(6));
    assert_eq!(local(&world, "cn1", "out", "n"), [1., 2., 3., 4., 5., 6., 7., 8.]);
    assert_eq!(local(&world, "cn1", "means", "n"), [4.]);
    assert_eq!(local(&world, "cn1", "speeds", "seq"), [1.; 7]);
}

#[test]
fn unchanged_stones_keep_their_state_on_every_kind_of_host() {
    let graph = |version: u64| {
        let stones = |at: &str, from: &str| {
            format!(
                "stones.{at}_tag = {{ kind = 'transform', from = '{from}', set = {{ version = '{version}' }} }}
                 stones.{at}_rate = {{ kind = 'rate', from = '{at}_tag', as = 'delta' }}
                 stones.{at} = {{ kind = 'window', from = '{at}_rate', size = '20s', set = {{ sum = 'sum(seq)' }} }}"
            )
        };
        format!(
            "spies.sequence = {{ on = 'cn1' }}
             stones.up = {{ kind = 'bridge', from = 'sequence', to = 'a1' }}
             stones.direct = {{ kind = 'bridge', from = 'sequence', to = 'ranger' }}
             {}\n{}\n{}
             stones.home = {{ kind = 'bridge', from = ['patrol', 'relay'], to = 'ranger' }}
             stones.out = {{ kind = 'store', from = ['home', 'head'] }}",
            stones("patrol", "sequence"),
            stones("relay", "up"),
            stones("head", "direct")
        )
    };
    let mut world = cluster("a1,cn1", &graph(0));
    for version in 1..=6 {
        world.run_for(secs(3));
        world.deploy(&graph(version));
        world.lag = secs(2);
    }
    world.run_for(secs(4));
    let mut rows = world.rows("out", |row| format!("{} {}", row.schema().name(), row.get("sum")));
    rows.sort();
    assert_eq!(rows, ["head 18", "patrol 18", "relay 18"]);
}

#[test]
fn fifty_deploys_and_killed_relays_leave_each_number_once_and_each_sum_right() {
    let graph = |version: u64| {
        let (tag, to_relays) = if version.is_multiple_of(2) { ("sequence", "tag") } else { ("up", "sequence") };
        let on_relay = if version.is_multiple_of(2) { "up" } else { "tag" };
        format!(
            "spies.sequence = {{ on = 'cn[1-8]', every = '500ms', count = 60 }}
             stones.tag = {{ kind = 'transform', from = '{tag}', set = {{ version = '{version}' }} }}
             stones.up = {{ kind = 'bridge', from = '{to_relays}', to = 'a[1-2]' }}
             stones.home = {{ kind = 'bridge', from = '{on_relay}', to = 'ranger' }}
             stones.out = {{ kind = 'store', from = 'home' }}
             stones.part = {{ kind = 'window', from = 'up', size = '5s', by = [], set = {{ sum = 'sum(seq)' }} }}
             stones.parts = {{ kind = 'bridge', from = 'part', to = 'ranger' }}
             stones.whole = {{ kind = 'merge', from = 'parts' }}
             stones.sums = {{ kind = 'store', from = 'whole' }}"
        )
    };
    let mut world = cluster("a[1-2],cn[1-8]", &graph(0));
    for version in 1..=50 {
        world.run_for(ms(550));
        world.deploy(&graph(version));
        match (version as usize / 10 % 2 + 1, version % 10) {
            (relay, 2) => world.crash(relay),
            (relay, 7) => world.start(relay),
            _ => {}
        }
    }
    world.run_for(secs(15));
    (1..=8).for_each(|host| assert_eq!(numbers(&world, "out", &format!("cn{host}")), upto(60)));
    let mut sums = std::collections::BTreeMap::new();
    for (start, seq) in world.rows("out", |row| (row.time().floor(secs(5)), number(row, "seq"))) {
        *sums.entry(start).or_default() += seq;
    }
    assert_eq!(sums, world.rows("sums", |row| (row.time(), number(row, "sum"))).into_iter().collect());
}

#[test]
fn a_bridge_that_keeps_its_name_takes_what_is_pending_to_its_new_address() {
    for ends_there in [false, true] {
        let graph = |to: &str| {
            let (home, from) = if ends_there { ("# ", "up") } else { ("", "home") };
            format!(
                "spies.sequence = {{ on = 'cn1', count = 10 }}
                 stones.up = {{ kind = 'bridge', from = 'sequence', to = '{to}' }}
                 {home}stones.home = {{ kind = 'bridge', from = 'up', to = 'ranger' }}
                 stones.out = {{ kind = 'store', from = '{from}' }}"
            )
        };
        let mut world = cluster("a[1-2],cn1", &graph("a1"));
        world.crash(world.host("a1"));
        world.run_for(secs(5));
        world.deploy(&graph("a2"));
        world.run_for(secs(6));
        let arrived = local(&world, if ends_there { "a2" } else { "head" }, "out", "seq");
        assert_eq!(arrived, (0..10).map(f64::from).collect::<Vec<_>>());
    }
}

#[test]
fn what_waits_for_a_removed_sink_is_declared_lost_after_ten_minutes_and_the_old_plan_goes() {
    let mut world = cluster(
        "a1,cn1",
        "spies.sequence = { on = 'cn1', count = 5 }
         stones.up = { kind = 'bridge', from = 'sequence', to = 'a1' }
         stones.home = { kind = 'bridge', from = 'up', to = 'ranger' }
         stones.out = { kind = 'store', from = 'home', broken = true }",
    );
    let sender = world.host("cn1");
    world.run_for(secs(6));
    let empty = world.deploy("");
    world.run_for(secs(595));
    assert_eq!(crate::route(&world, sender).pending, 5);
    world.run_for(secs(15));
    let lost = [("the route was removed before it acknowledged them".into(), 5)];
    assert_eq!(crate::route(&world, sender).lost, lost.into());
    world.run_until(secs(700), |world| world.is_drained() && world.plans_in_use() == [empty]);
    assert!(world.report(RANGER).sinks.is_empty());
    world.run_for(secs(120));
    assert!((0..3).all(|host| world.node(host).unwrap().next_deadline().is_none()), "an idle node still wakes");
}

#[test]
fn records_of_a_plan_that_the_ranger_has_forgotten_take_the_present_one_or_are_declared_lost() {
    let graph = "spies.sequence = { count = 5 }
                 stones.home = { kind = 'bridge', from = 'sequence', to = 'ranger' }
                 stones.out = { kind = 'store', from = 'home' }";
    let mut world = cluster("cn1", &format!("{graph}\nstones.gone = {{ kind = 'store', from = 'home' }}"));
    let old = world.plan().epoch;
    world.run_for(ms(2500));
    world.isolate(1, secs(100));
    world.deploy(graph);
    world.forget_plan(old);
    world.run_for(secs(110));
    assert_eq!((numbers(&world, "out", "cn1"), numbers(&world, "gone", "cn1")), (upto(5), upto(2)));
    let lost: Vec<_> = world.report(1).routes.into_iter().flat_map(|route| route.lost).collect();
    assert_eq!(lost, [("the ranger no longer has the graph of these records".into(), 3)]);
}

#[test]
fn one_process_runs_a_whole_clusters_graph_and_emits_its_open_windows_when_it_stops() {
    let mut world = World::with(1, "", Post::Solo, None);
    world.deploy(
        "spies.sequence = { on = 'cn[1-9]' }
         stones.up = { kind = 'bridge', from = 'sequence', to = 'a[1-2]', flush = '1s' }
         stones.part = { kind = 'window', from = 'up', size = '10s', by = [], set = { sum = 'sum(seq)' } }
         stones.home = { kind = 'bridge', from = 'part', to = 'ranger' }
         stones.whole = { kind = 'merge', from = 'home' }
         stones.out = { kind = 'store', from = 'whole' }",
    );
    let rows = |world: &World| world.rows("out", |row| ["sum", "expected"].map(|field| number(row, field)));
    world.run_for(ms(12_500));
    assert_eq!(rows(&world), [[36, 1]]);
    world.stop(RANGER, secs(5));
    world.run_until(secs(1), |world| world.node(RANGER).is_none());
    assert_eq!(rows(&world), [[36, 1], [30, 1]]);
}
