//! Windows over many hosts.

use crate::cluster;
use crate::world::{RANGER, START, World, ms, number, secs};

fn graph(size: &str) -> String {
    format!(
        "spies.sequence = {{ on = 'cn[1-4]' }}
         stones.up = {{ kind = 'bridge', from = 'sequence', to = 'a[1-2]' }}
         stones.part = {{ kind = 'window', from = 'up', size = '{size}', by = [], set = {{ n = 'count()' }} }}
         stones.mid = {{ kind = 'bridge', from = 'part', to = 'b[1-2]' }}
         stones.half = {{ kind = 'merge', from = 'mid' }}
         stones.home = {{ kind = 'bridge', from = 'half', to = 'ranger' }}
         stones.whole = {{ kind = 'merge', from = 'home' }}
         stones.out = {{ kind = 'store', from = 'whole' }}"
    )
}

const HOSTS: &str = "a[1-2],b[1-2],cn[1-4]";

/// The rows of the window that starts at this second: the count, `hosts`, `expected`, `revision` and `complete`.
fn rows(world: &World, start: u64) -> Vec<([u64; 4], bool)> {
    let rows = world.rows("out", |row| {
        let counts = ["n", "hosts", "expected", "revision"].map(|field| number(row, field));
        (row.time() == START + secs(start)).then_some((counts, row.get("complete").as_bool().unwrap()))
    });
    rows.into_iter().flatten().collect()
}

#[test]
fn a_window_closes_as_soon_as_every_host_has_passed_it() {
    let mut world = cluster(HOSTS, &graph("10s"));
    for start in [10, 20, 30] {
        world.run_until(secs(30), |world| !rows(world, start).is_empty());
        assert_eq!(rows(&world, start), [([40, 4, 4, 0], true)]);
        assert!(world.now < secs(start + 10) + ms(500), "it closed at {:?}", world.now);
    }
}

#[test]
fn a_window_gives_up_on_a_host_says_so_and_is_revised_when_it_returns() {
    let mut world = cluster(HOSTS, &graph("10s"));
    world.run_for(ms(9500));
    world.isolate(world.host("cn4"), secs(40));
    world.run_for(secs(39));
    assert_eq!(rows(&world, 10), [([30, 3, 4, 0], false)]);
    world.run_for(secs(20));
    assert_eq!(rows(&world, 10)[1..], [([40, 4, 4, 1], true)]);
}

#[test]
fn nothing_waits_for_a_host_that_is_silenced_and_away() {
    let mut world = cluster(HOSTS, &graph("10s"));
    world.run_for(secs(5));
    world.crash(world.host("cn4"));
    world.silence("cn4", None);
    world.run_until(secs(40), |world| !rows(world, 30).is_empty());
    assert_eq!(rows(&world, 30), [([30, 3, 3, 0], true)]);
    assert!(world.now < ms(40_500), "it closed at {:?}", world.now);
}

#[test]
fn an_open_window_outlives_a_crash_of_the_ranger() {
    let mut world = cluster(HOSTS, &graph("1m"));
    world.run_for(secs(30));
    assert!(crate::route(&world, world.host("cn1")).delivered > 15, "records in an open window are not acknowledged");
    world.crash(RANGER);
    world.run_for(secs(5));
    world.start(RANGER);
    world.run_for(secs(26));
    assert_eq!(rows(&world, 0), [([4 * 59, 4, 4, 0], true)]);
}

#[test]
fn a_window_that_a_deploy_changed_is_not_lost_to_a_crash_while_its_plan_is_unloaded() {
    for crash_first in [false, true] {
        let mut world = cluster(HOSTS, &graph("1h"));
        world.run_for(ms(10_500));
        world.deploy(&graph("2h"));
        world.run_for(secs(10));
        // The rows cannot be committed when the old plan goes, or else the checkpoint cannot be read by then.
        world.disk.broken_until = secs(150);
        world.run_for(secs(if crash_first { 1 } else { 100 }));
        world.crash(RANGER);
        world.start(RANGER);
        world.run_until(secs(240), |world| !rows(world, 0).is_empty());
        assert_eq!(rows(&world, 0), [([40, 4, 4, 0], false)]);
    }
}

#[test]
fn a_window_never_hears_more_hosts_than_it_expects() {
    let mut world = cluster(HOSTS, &graph("10s"));
    world.run_for(secs(15));
    world.crash(world.host("cn4"));
    world.silence("cn4", None);
    world.run_until(secs(40), |world| !rows(world, 10).is_empty());
    assert_eq!(rows(&world, 10)[0].0[1..3], [4, 4]);
}
