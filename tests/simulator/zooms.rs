//! Zooms, from their conditions to their ends.

use std::time::Duration;

use crate::world::{RANGER, START, World, ms, number, secs};
use crate::{cluster, spy};

/// Four quiet hosts after 2.5 s, with the zoom `hot`, which has these keys besides its condition.
fn world(keys: &str, more: &str) -> World {
    let mut world = cluster(
        "cn[1-4]",
        &format!(
            "spies.probe = {{ on = 'cn[1-4]' }}
             zooms.hot = {{ when = 'key == 0 and value > 90', enable = {{ probe = '100ms' }}, {keys} }}
             stones.news = {{ kind = 'bridge', from = 'zooms', to = 'ranger' }}
             stones.log = {{ kind = 'store', from = 'news' }}\n{more}"
        ),
    );
    world.hosts.iter_mut().for_each(|host| host.level = Some(10));
    world.run_for(ms(2500));
    world
}

fn heat(world: &mut World, host: usize, hot: bool) {
    world.hosts[host].level = Some(if hot { 100 } else { 10 });
}

fn zoomed(world: &World) -> Vec<usize> {
    (1..=4).filter(|&host| spy(world, host, "probe").every == Some(100_000_000)).collect()
}

/// The host, state and tenth of a second of each record of the `zooms` stream.
fn log(world: &World) -> Vec<String> {
    world.rows("log", |row| {
        format!("{} {} {:.1}", row.host(), row.get("state").as_str().unwrap(), row.time().since(START).as_secs_f64())
    })
}

#[test]
fn a_condition_raises_the_rate_within_two_ticks_with_or_without_the_ranger() {
    for (limit, ranger_runs) in [("", true), ("", false), (", max_hosts = 2", true), (", max_hosts = 2", false)] {
        let mut world = world(&format!("watch = 'probe', lasts = '5s'{limit}"), "");
        if !ranger_runs {
            // The patrols have not noticed yet.
            world.freeze(RANGER, secs(60));
        }
        heat(&mut world, 2, true);
        world.run_for(secs(2));
        let fast = world.readings.iter().filter(|reading| reading.host == 2 && reading.at > secs(3)).count();
        assert!(zoomed(&world) == [2] && fast >= 10, "{fast} fast readings with {limit:?} and {ranger_runs}");
    }
}

#[test]
fn a_zoom_waits_for_its_condition_to_hold_lasts_its_time_and_cools_down() {
    let mut world = world("watch = 'probe', for = '3s', lasts = '5s', cooldown = '10s'", "");
    for (hot, seconds) in [(true, 3), (false, 1), (true, 21), (false, 30)] {
        heat(&mut world, 1, hot);
        world.run_for(secs(seconds));
    }
    assert_eq!(log(&world), ["cn1 start 10.0", "cn1 end 15.0", "cn1 start 25.0", "cn1 end 30.0"]);
    let details = world.rows("log", |row| format!("{} {} {}", row.get("zoom"), row.get("cause"), row.get("lasts")));
    assert_eq!(details[..2], [r#""hot" "key == 0 and value > 90" 5.0"#, r#""hot" "its time was up" null"#]);
}

#[test]
fn a_zoom_ends_on_time_with_the_ranger_down_and_the_clock_stepping() {
    let mut world = world("watch = 'probe', lasts = '10s', cooldown = '1h'", "");
    heat(&mut world, 1, true);
    world.run_until(secs(1), |world| zoomed(world) == [1]);
    world.crash(RANGER);
    world.step_clock(1, -3_600_000);
    assert_eq!(world.run_until(secs(20), |world| zoomed(world).is_empty()), secs(10));
    world.start(RANGER);
    world.run_until(secs(10), |world| log(world).len() == 2);
}

#[test]
fn max_hosts_holds_across_the_cluster_and_the_others_get_their_turn() {
    let mut world = world("watch = 'probe', lasts = '5s', cooldown = '1h', max_hosts = 2", "");
    (1..=4).for_each(|host| heat(&mut world, host, true));
    world.run_until(secs(20), |world| {
        assert!(zoomed(world).len() <= 2, "at {:?} it runs on {:?}", world.now, zoomed(world));
        log(world).len() == 8
    });
}

#[test]
fn a_zoom_with_a_group_as_its_scope_starts_on_all_of_that() {
    for (host, keys) in [(1, ""), (4, ""), (1, ", max_hosts = 3")] {
        let mut world = world(&format!("watch = 'probe', lasts = '5s', cooldown = '1h', scope = 'cn[1-3]'{keys}"), "");
        heat(&mut world, host, true);
        world.run_for(secs(1));
        assert_eq!(zoomed(&world), [1, 2, 3]);
        world.run_for(secs(6));
        assert_eq!((zoomed(&world), log(&world).len()), (vec![], 6));
    }
}

#[test]
fn a_condition_on_the_ranger_zooms_the_host_of_the_record() {
    let mut world =
        world("watch = 'home', lasts = '5s'", "stones.home = { kind = 'bridge', from = 'probe', to = 'ranger' }");
    heat(&mut world, 3, true);
    world.run_for(secs(1));
    assert_eq!(zoomed(&world), [3]);
}

#[test]
fn a_zoom_outlives_a_deploy_that_leaves_it_alone_and_no_other() {
    for (old, new, cause) in
        [("cn[1-4]", "all", "its time was up"), ("5s", "6s", "the graph changed"), ("hot", "warm", "the graph changed")]
    {
        let mut world = world("watch = 'probe', lasts = '5s'", "");
        world.start_zoom("hot", 1);
        world.run_for(secs(1));
        world.deploy(&world.plan().graph.text.replace(old, new));
        world.run_for(secs(10));
        assert_eq!(world.rows("log", |row| row.get("cause").as_str().unwrap().to_owned()), ["command", cause]);
    }
}

#[test]
fn a_buffer_sends_nothing_until_a_zoom_releases_the_seconds_before_its_trigger() {
    let mut world = world(
        "watch = 'probe', lasts = '2s', cooldown = '1h', release = 'past'",
        "spies.fast = { kind = 'sequence', on = 'cn1', every = '50ms' }
         stones.past = { kind = 'buffer', from = 'fast', keep = '5s' }
         stones.home = { kind = 'bridge', from = 'past', to = 'ranger' }
         stones.out = { kind = 'store', from = 'home' }",
    );
    world.run_for(secs(17));
    assert_eq!(world.hosts[1].parcels, 0);
    heat(&mut world, 1, true);
    world.run_for(secs(10));
    let times: Vec<Duration> = world.rows("out", |row| row.time().since(START));
    assert_eq!(times, (300..440).map(|tick| ms(50 * tick)).collect::<Vec<_>>());
}

#[test]
fn zooming_one_host_leaves_the_clusters_mean_unchanged() {
    let mut world = world(
        "watch = 'probe', lasts = '23s'",
        "stones.first = { kind = 'filter', from = 'probe', where = 'key == 0' }
         stones.home = { kind = 'bridge', from = 'first', to = 'ranger' }
         stones.all = { kind = 'window', from = 'home', size = '10s', by = [], set = { n = 'count()', mean = 'mean(value)' } }
         stones.out = { kind = 'store', from = 'all' }",
    );
    world.hosts[1].level = Some(90);
    world.run_for(ms(20_830));
    world.start_zoom("hot", 1);
    world.run_for(secs(38));
    let rows = world.rows("out", |row| (number(row, "n"), row.get("mean").as_f64().unwrap()));
    assert_eq!([rows[1], rows[5]], [(40, 30.); 2]);
    assert!(rows[3].0 == 130 && (rows[3].1 - 30.).abs() < 1e-9, "{rows:?}");
    // A sample stands for the time before it. Where the pace changes, up to one interval counts in the next window.
    assert!(rows[1..].iter().all(|row| (row.1 - 30.).abs() < 1.5), "{rows:?}");
}

#[test]
fn a_group_starts_together_each_time() {
    let mut world = world("watch = 'probe', lasts = '2s', cooldown = '3s', scope = 'cn[1-3]'", "");
    heat(&mut world, 1, true);
    world.run_for(secs(25));
    let starts =
        |host| log(&world).iter().filter_map(|line| line.strip_prefix(host).map(String::from)).collect::<Vec<_>>();
    assert!(starts("cn1 start").len() >= 4);
    assert_eq!([starts("cn2 start"), starts("cn3 start")], [starts("cn1 start"), starts("cn1 start")]);
}

#[test]
fn a_cooldown_that_the_ranger_keeps_outlives_its_restart_and_ends_when_the_zoom_is_changed() {
    let bridge = "stones.home = { kind = 'bridge', from = 'probe', to = 'ranger' }";
    let mut world = world("watch = 'home', lasts = '5s', cooldown = '1h'", bridge);
    heat(&mut world, 3, true);
    world.run_until(secs(10), |world| log(world).len() == 2);
    world.crash(RANGER);
    world.start(RANGER);
    world.run_for(secs(30));
    assert_eq!(log(&world).len(), 2);
    world.deploy(&world.plan().graph.text.replace("5s", "6s"));
    world.run_until(secs(5), |world| zoomed(world) == [3]);
}
