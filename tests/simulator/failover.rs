//! Senders and their relays.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::world::{RANGER, World, ms, secs};
use crate::{cluster, numbers, route, upto};

fn through(relays: &str) -> String {
    format!(
        "spies.sequence = {{ on = 'cn[1-12]', every = '500ms', count = 80 }}
         stones.up = {{ kind = 'bridge', from = 'sequence', to = '{relays}' }}
         stones.home = {{ kind = 'bridge', from = 'up', to = 'ranger' }}
         stones.out = {{ kind = 'store', from = 'home' }}"
    )
}

/// One sender, whose first choice is `a1`, after two seconds. It gives the sender and that relay.
fn one_sender() -> (World, usize, usize) {
    let mut world = cluster("a[1-2],cn1", &through("a[1-2]"));
    let (sender, relay) = (world.host("cn1"), world.host("a1"));
    world.run_for(ms(2400));
    assert_eq!(route(&world, sender).peer, "a1");
    (world, sender, relay)
}

fn assert_all_arrive(world: &mut World) {
    world.run_until(secs(120), |world| numbers(world, "out", "cn1").len() >= 80 && world.is_drained());
    assert_eq!(numbers(world, "out", "cn1"), upto(80));
}

#[test]
fn failover_takes_under_five_seconds_however_the_relay_fails() {
    type Failure = fn(&mut World, usize);
    let failures: [(&str, Failure); 7] = [
        ("killed", |world, relay| world.crash(relay)),
        ("stopped", |world, relay| world.stop(relay, secs(5))),
        ("frozen", |world, relay| world.freeze(relay, secs(20))),
        ("deaf", |world, relay| world.deafen(relay, secs(20))),
        ("isolated", |world, relay| world.isolate(relay, secs(20))),
        ("cut from the ranger", |world, relay| world.cut(relay, RANGER, secs(20))),
        ("restarted and cannot get its plan", |world, relay| {
            world.cut(relay, RANGER, secs(20));
            world.crash(relay);
            world.start(relay);
            world.reset_links(relay);
        }),
    ];
    for (how, fail) in failures {
        let (mut world, sender, relay) = one_sender();
        fail(&mut world, relay);
        let mut longest = Duration::ZERO;
        while world.now < secs(30) {
            let before = route(&world, sender).produced;
            longest = longest.max(world.run_until(secs(30), |world| route(world, sender).delivered > before));
        }
        println!("{how}: {longest:?}");
        assert!(longest < secs(5), "with a relay that was {how}, nothing was delivered for {longest:?}");
        assert_all_arrive(&mut world);
    }
}

#[test]
fn a_sender_does_not_go_back_to_a_relay_that_only_shakes_hands() {
    let (mut world, sender, relay) = one_sender();
    world.deafen(relay, secs(25));
    world.run_until(secs(5), |world| route(world, sender).peer == "a2");
    world.run_until(secs(35), |world| route(world, sender).peer != "a2");
    assert!(world.now > secs(27), "it went back at {:?}", world.now);
    assert_all_arrive(&mut world);
}

#[test]
fn a_slow_sink_is_no_failure_of_the_relay() {
    let (mut world, ..) = one_sender();
    world.disk.latency = secs(10);
    assert_all_arrive(&mut world);
    assert_eq!(world.marks.get("failover").or(world.marks.get("silent peer given up")), None);
}

#[test]
fn senders_spread_evenly_leave_a_dead_relay_and_come_back() {
    let mut world = cluster("a[1-4],cn[1-12]", &through("a[1-4]"));
    let spread = |world: &World| {
        let mut senders = BTreeMap::new();
        (5..17).for_each(|host| *senders.entry(route(world, host).peer).or_insert(0) += 1);
        senders
    };
    world.run_for(secs(2));
    let even = spread(&world);
    assert_eq!(even.values().collect::<Vec<_>>(), [&3; 4]);

    let dead = world.host("a1");
    world.crash(dead);
    world.run_for(secs(5));
    assert_eq!(spread(&world).keys().collect::<Vec<_>>(), ["a2", "a3", "a4"]);
    assert_eq!((2..5).map(|relay| world.links_to(relay)).sum::<usize>(), 12, "a sender dialled more than one relay");

    world.start(dead);
    world.run_until(secs(10), |world| spread(world) == even);
}

#[test]
fn a_credential_for_one_host_cannot_relay_and_the_sender_learns_why() {
    let mut world = cluster("a1,cn1", &through("a1"));
    let (relay, sender) = (world.host("a1"), world.host("cn1"));
    world.hosts[relay].named = true;
    world.run_until(secs(5), |world| world.report(sender).routes.iter().any(|route| !route.lost.is_empty()));
    assert!(route(&world, sender).lost.contains_key("the credential of `a1` does not speak for other hosts"));
    assert!(world.stored("out").is_empty());
}

#[test]
fn an_alert_on_a_relay_fires_once_though_its_input_is_sent_again() {
    let mut world = cluster(
        "a1,cn1",
        "spies.sequence = { on = 'cn1', count = 12 }
         stones.up = { kind = 'bridge', from = 'sequence', to = 'a1' }
         stones.odd = { kind = 'alert', from = 'up', when = 'seq in [4, 5]' }
         stones.home = { kind = 'bridge', from = 'odd', to = 'ranger' }
         stones.out = { kind = 'store', from = 'home' }",
    );
    world.run_for(secs(2));
    world.disk.broken_until = secs(10);
    world.run_for(secs(6));
    world.reset_links(world.host("cn1"));
    world.run_until(secs(20), |world| world.now > secs(13) && world.is_drained());
    assert_eq!(numbers(&world, "out", "cn1"), [4, 6]);
}
