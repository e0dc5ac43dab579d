//! Outages, full spools and restarts.

use crate::world::{RANGER, World, ms, secs};
use crate::{allocator, cluster, numbers, route, upto};

fn graph(spy: &str, spool: &str) -> String {
    format!(
        "spies.sequence = {{ on = 'cn1', {spy} }}
         stones.up = {{ kind = 'bridge', from = 'sequence', to = 'a[1-2]', spool = {spool} }}
         stones.home = {{ kind = 'bridge', from = 'up', to = 'ranger', spool = '64KiB' }}
         stones.out = {{ kind = 'store', from = 'home' }}"
    )
}

#[test]
fn memory_stays_flat_through_a_ten_minute_outage_and_the_declared_loss_is_the_real_loss() {
    let outages: [fn(&mut World); 3] = [
        |world| world.crash(RANGER),
        |world| world.isolate(world.host("cn1"), secs(600)),
        |world| world.disk.broken_until = world.now + secs(600),
    ];
    for (kind, begin) in outages.into_iter().enumerate() {
        let mut world = cluster("a[1-2],cn1", &graph("every = '250ms', fields = 30, count = 2500", "'64KiB'"));
        let sender = world.host("cn1");
        world.run_for(secs(5));
        begin(&mut world);
        world.run_for(secs(120));
        let full = allocator::held();
        for _ in 0..48 {
            world.run_for(secs(10));
            let most = (0..4).filter_map(|host| world.node(host)).map(|node| node.held_bytes()).max();
            assert!(most <= Some(66 << 10), "in outage {kind} a node holds {most:?} bytes");
            // The records of these eight minutes take 1.2 MB.
            let growth = allocator::held() - full;
            assert!(growth < 32 << 10, "in outage {kind} the heap grew by {growth} bytes");
        }
        world.start(RANGER);
        world.run_until(secs(60), |world| route(world, sender).produced == 2500 && world.is_drained());

        let (mut arrived, account) = (numbers(&world, "out", "cn1"), route(&world, sender));
        arrived.sort();
        assert!(arrived.windows(2).all(|pair| pair[0] < pair[1]) && arrived.ends_with(&upto(2500)[2340..]));
        assert_eq!(account.delivered, arrived.len() as u64);
        assert_eq!(account.lost, [("the spool was full".into(), 2500 - account.delivered)].into());
    }
}

#[test]
fn a_deploy_in_an_outage_does_not_make_a_rates_baseline_grow() {
    let graph = "spies.sequence = { on = 'cn1', every = '100ms', fields = 30 }
                 stones.home = { kind = 'bridge', from = 'sequence', to = 'ranger', spool = '8KiB' }
                 stones.rates = { kind = 'rate', from = 'home' }
                 stones.out = { kind = 'store', from = 'rates' }";
    let mut world = cluster("cn1", graph);
    world.run_for(secs(1));
    world.deafen(RANGER, secs(1000));
    world.run_for(secs(1));
    world.deploy(&format!("{graph}\n# changed"));
    world.run_for(secs(60));
    let before = allocator::held();
    world.run_for(secs(240));
    let growth = allocator::held() - before;
    assert!(growth < 128 << 10, "the heap grew by {growth} bytes");
}

#[test]
fn a_spy_that_can_wait_loses_nothing_to_a_full_spool() {
    let mut world = cluster("a[1-2],cn1", &graph("every = '0s', rows = 10, count = 5000", "'8KiB'"));
    world.disk.broken_until = secs(30);
    world.run_for(secs(29));
    assert!((1..200).contains(&route(&world, world.host("cn1")).produced));
    world.run_until(secs(120), |world| route(world, 3).delivered == 5000);
    assert_eq!(numbers(&world, "out", "cn1"), upto(5000));
}

#[test]
fn a_disk_spool_outlives_a_crash_and_its_records_come_first() {
    let graph = graph("every = '1s'", "{ size = '1MiB', disk = true }");
    let mut world = cluster("a[1-2],cn1", &graph);
    let sender = world.host("cn1");
    world.run_for(ms(3500));
    world.isolate(sender, secs(6));
    world.run_for(secs(5));
    assert_eq!((route(&world, sender).pending, route(&world, sender).on_disk), (5, 5));
    world.crash(sender);
    // The spool names a plan that the new process does not have, and the ranger is slow to send it.
    world.deploy(&format!("{graph}\n# changed"));
    world.run_for(secs(2));
    world.start(sender);
    world.lag = secs(60);
    world.run_until(secs(10), |world| numbers(world, "out", "cn1").len() >= 10);
    assert_eq!(numbers(&world, "out", "cn1")[..10], [upto(8), upto(2)].concat());
}

#[test]
fn a_full_disk_keeps_records_in_memory() {
    let mut world = cluster("a[1-2],cn1", &graph("count = 8", "{ size = '1MiB', disk = true }"));
    let sender = world.host("cn1");
    world.disk.broken_until = secs(10);
    world.run_for(ms(3500));
    world.fill_spool(sender, true);
    world.run_for(secs(5));
    assert_eq!((route(&world, sender).pending, route(&world, sender).on_disk), (8, 3));
    world.run_until(secs(10), World::is_drained);
    assert_eq!((numbers(&world, "out", "cn1"), world.spooled(sender)), (upto(8), 0));
}

#[test]
fn a_patrol_that_is_stopped_delivers_what_it_holds_and_hurries_when_told() {
    let graph = graph("every = '100ms'", "'1MiB', flush = '1m'");
    for reachable in [true, false] {
        let mut world = cluster("a[1-2],cn1", &graph);
        let sender = world.host("cn1");
        world.run_for(ms(1050));
        if !reachable {
            world.isolate(sender, secs(60));
        }
        world.stop(sender, secs(5));
        let took = world.run_until(secs(6), |world| world.node(sender).is_none());
        let account = &world.hosts[sender].farewells[0].routes[0];
        let arrived = if reachable { 10 } else { 0 };
        assert_eq!((account.delivered, account.pending, took < secs(1)), (arrived, 10 - arrived, reachable));
        assert_eq!(numbers(&world, "out", "cn1"), upto(arrived));
    }
}

#[test]
fn a_broken_sink_does_not_hold_up_another_route() {
    let broken = "stones.bad = { kind = 'store', from = 'home', broken = true }";
    let mut world = cluster("a[1-2],cn1", &format!("{}\n{broken}", graph("every = '50ms', count = 600", "'8KiB'")));
    world.run_for(secs(31));
    assert_eq!(numbers(&world, "out", "cn1"), upto(600));
    let troubles: Vec<_> = world.report(RANGER).sinks.into_iter().filter(|sink| !sink.trouble.is_empty()).collect();
    assert_eq!((troubles.len(), &*troubles[0].name, &*troubles[0].trouble), (1, "bad", "the sink is broken"));
}
