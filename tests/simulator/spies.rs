//! When spies are read: hung reads, steps of the clock, commands, and what an idle patrol costs.

use std::time::Duration;

use cairn_proto::wire::spy_report::State;

use crate::world::{START, World, ms, secs};
use crate::{cluster, numbers, spy};

/// `what` and `subject` of each event but deploys.
fn events(world: &World) -> Vec<String> {
    let text = |row: cairn_proto::Record<'_>, field| row.get(field).as_str().unwrap().to_owned();
    let all = world.rows("log", |row| format!("{}: {}", text(row, "what"), text(row, "subject")));
    all.into_iter().filter(|event| !event.starts_with("deploy")).collect()
}

const LOG: &str = "stones.news = { kind = 'bridge', from = 'events', to = 'ranger' }
                   stones.log = { kind = 'store', from = 'news' }";

#[test]
fn a_hung_read_delays_nothing_else_is_reported_once_and_does_not_hold_up_a_stop() {
    let mut world = cluster(
        "cn1",
        &format!(
            "spies.a = {{ kind = 'sequence' }}
             spies.b = {{ kind = 'sequence' }}
             stones.home = {{ kind = 'bridge', from = ['a', 'b'], to = 'ranger' }}
             stones.out = {{ kind = 'store', from = 'home' }}\n{LOG}"
        ),
    );
    let times = |world: &World, spy: &str| -> Vec<Duration> {
        let rows = world.rows("out", |row| (row.schema().name() == spy).then(|| row.time().since(START)));
        rows.into_iter().flatten().collect()
    };
    world.hang(1, "b");
    world.run_for(ms(10_500));
    assert_eq!(times(&world, "a"), (1..=10).map(secs).collect::<Vec<_>>());
    assert_eq!((times(&world, "b"), spy(&world, 1, "b").state()), (vec![], State::Stalled));
    assert_eq!(events(&world), ["spy stalled: b"]);

    assert_eq!(world.unhang(1, "b"), 1, "more than one read was in flight");
    world.run_for(secs(2));
    assert_eq!(times(&world, "b"), [ms(10_500), secs(11), secs(12)]);
    assert_eq!(events(&world)[1..], ["spy recovered: b"]);

    world.hang(1, "b");
    world.run_for(secs(1));
    world.stop(1, secs(60));
    world.run_until(ms(100), |world| world.node(1).is_none());
}

#[test]
fn capability_records_come_again_each_day() {
    let graph = "spies.probe = { every = '1h', on = 'ranger' }
                 stones.out = { kind = 'store', from = 'probe.info' }";
    let mut world = cluster("cn1", graph);
    world.stop(1, secs(60));
    world.run_for(secs(50 * 3600));
    let hours = world.rows("out", |row| row.time().since(START).as_secs() / 3600);
    assert_eq!(hours, [0, 24, 48]);
}

#[test]
fn steps_of_the_wall_clock_bend_no_rate_and_cause_no_burst() {
    let mut world = cluster(
        "cn1",
        &format!(
            "spies.probe = {{ every = '10s' }}
             stones.rates = {{ kind = 'rate', from = 'probe' }}
             stones.first = {{ kind = 'filter', from = 'rates', where = 'key == 0' }}
             stones.home = {{ kind = 'bridge', from = 'first', to = 'ranger' }}
             stones.out = {{ kind = 'store', from = 'home' }}\n{LOG}"
        ),
    );
    world.hosts[1].level = Some(1000);
    world.run_for(secs(15));
    world.step_clock(1, -60_000);
    world.run_for(secs(10));
    world.step_clock(1, 3_600_000);
    world.run_for(secs(10));
    let read: Vec<_> = world.readings[1..].iter().map(|reading| (reading.at, reading.time)).collect();
    assert_eq!(read, [(secs(10), START + secs(10)), (secs(20), START - secs(40)), (secs(30), START + secs(3570))]);
    assert_eq!(world.rows("out", |row| row.get("total").as_f64())[1..], [Some(100.); 2]);
    assert_eq!(events(&world), ["clock step: -60.0", "clock step: +3600.0"]);
}

#[test]
fn an_idle_patrol_wakes_once_a_tick_and_sends_one_parcel() {
    for (flush, wakes, parcels) in [("0s", 60, 60), ("10s", 60, 6)] {
        let mut world = cluster(
            "cn1",
            &format!(
                "spies.a = {{ kind = 'sequence' }}
                 spies.b = {{ kind = 'sequence' }}
                 stones.home = {{ kind = 'bridge', from = ['a', 'b'], to = 'ranger', flush = '{flush}' }}
                 stones.out = {{ kind = 'store', from = 'home' }}"
            ),
        );
        world.run_for(ms(10_500));
        (world.hosts[1].wakes, world.hosts[1].parcels) = (0, 0);
        world.run_for(secs(60));
        assert_eq!((world.hosts[1].wakes, world.hosts[1].parcels), (wakes, parcels), "with a flush of {flush}");
        assert!(numbers(&world, "out", "cn1").len() > 120);
    }
}

const LEASES: &str = "spies.probe = { every = '2s' }
                      zooms.slow = { enable = { probe = '500ms' }, lasts = '1m' }
                      zooms.fast = { enable = { probe = '200ms' }, lasts = '10s' }";

/// The probe's interval in milliseconds and who set it, after so many seconds.
fn pace_after(world: &mut World, seconds: u64) -> (Option<u64>, String) {
    world.run_for(secs(seconds));
    let spy = spy(world, 1, "probe");
    (spy.every.map(|nanos| nanos / 1_000_000), spy.set_by)
}

#[test]
fn a_command_outranks_a_zoom_and_a_zoom_the_file() {
    let mut world = cluster("cn1", LEASES);
    assert_eq!(pace_after(&mut world, 1), (Some(2000), "graph".into()));
    world.start_zoom("slow", 1);
    assert_eq!(pace_after(&mut world, 1), (Some(500), "zoom slow".into()));
    world.switch("probe", Some(1), true, Some(secs(5)), Some(secs(10)));
    assert_eq!(pace_after(&mut world, 1), (Some(5000), "command".into()));
    assert_eq!(pace_after(&mut world, 10), (Some(500), "zoom slow".into()));
    world.switch("probe", Some(1), false, None, Some(secs(10)));
    assert_eq!(pace_after(&mut world, 1), (None, "command".into()));
    let readings = world.readings.len();
    world.run_for(secs(8));
    assert_eq!(world.readings.len(), readings);
    assert_eq!(pace_after(&mut world, 45), (Some(2000), "graph".into()));
}

#[test]
fn of_two_leases_the_faster_wins_until_it_ends_even_with_the_ranger_down() {
    let mut world = cluster("cn1", LEASES);
    world.run_for(secs(1));
    ["fast", "slow"].into_iter().for_each(|zoom| world.start_zoom(zoom, 1));
    assert_eq!(pace_after(&mut world, 1), (Some(200), "zoom fast".into()));
    assert_eq!(pace_after(&mut world, 10), (Some(500), "zoom slow".into()));

    world.switch("probe", None, true, Some(ms(100)), Some(secs(5)));
    world.switch("probe", None, true, Some(ms(250)), Some(secs(70)));
    assert_eq!(pace_after(&mut world, 1).0, Some(100));
    world.crash(crate::world::RANGER);
    assert_eq!(pace_after(&mut world, 5).0, Some(250));
    assert_eq!(pace_after(&mut world, 65), (Some(2000), "graph".into()));
}
