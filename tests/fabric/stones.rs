//! `derive`, `once`, `links` and `episodes`, through the cases of graph files.

use crate::harness::Cluster;
use crate::{TREE, refused};

const INPUT: &str = "[spies]\nin = { kind = 'file', path = 'in.csv' }\njobs = {}\n[stones]\n";

#[track_caller]
fn passes(place: &Cluster, stones: &str, case: &str) {
    let output =
        place.run(&["test", place.write("graph.toml", &format!("{INPUT}{stones}\n[[tests]]\nname = 'it'\n{case}"))]);
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn one_formula_serves_every_tile_and_a_missing_counter_leaves_its_results_null() {
    passes(
        &Cluster::empty(),
        "out = { kind = 'derive', from = 'in', set = { 'f{t}' = 'sum(vc{t}_{v})', 'r{t}' = 's{t} / f{t}', worst = 'max(r{t})', usual = 'mean(s{t})' } }",
        "input.in = [
           { host = 'a', vc0_0 = 1, vc0_1 = 3, s0 = 1, vc1_0 = 2, vc1_1 = 0, s1 = 4 },
           { host = 'b', vc0_0 = 0, vc0_1 = 0, s0 = 1, vc1_0 = 2, s1 = 4 },
         ]
         expect.out = [
           { host = 'a', f0 = 4, r0 = 0.25, r1 = 2, worst = 2, usual = 2.5 },
           { host = 'b', f0 = 0, r0 = {}, f1 = {}, r1 = {}, worst = {} },
         ]",
    );
}

#[test]
fn a_formula_that_can_never_fit_is_refused() {
    let place = Cluster::empty();
    for (set, why) in [
        ("'x{a}' = 'v{a} + w{b}'", "`{b}` is not in the name of the result"),
        ("'x{a}' = '1'", "no field of the formula has all the placeholders"),
        ("'x{a}' = 'lod{a}'", "no record has all the fields of this formula"),
    ] {
        let graph = format!("[spies.load]\n[stones.out]\nkind = 'derive'\nfrom = 'load'\nset = {{ {set} }}\n");
        refused(&place, &["check", place.write("graph.toml", &graph)], why);
    }
}

#[test]
fn a_second_reader_fills_in_only_the_time_that_the_first_has_missed() {
    let sample = |(second, host): (&str, &str)| {
        format!("{{ time = '{second}s', interval = '1s', host = '{host}', router = 'r' }},")
    };
    let list = |samples: &[(&str, &str)]| String::from_iter(samples.iter().copied().map(sample));
    let all = [("1", "a"), ("1.02", "b"), ("2", "a"), ("2.02", "b"), ("3.02", "b"), ("4", "a"), ("4.02", "b")];
    passes(
        &Cluster::empty(),
        "out = { kind = 'once', from = 'in', by = ['router'] }",
        &format!(
            "input.in = [{}]\nexpect.out = [{}]",
            list(&all),
            list(&[all[0], all[2], all[4], all[5]]).replace("interval = '1s',", "")
        ),
    );
}

#[test]
fn a_port_is_found_by_its_switch_its_guid_or_its_hosts_adapter() {
    let place = Cluster::empty();
    let stone = "out = { kind = 'links', from = 'in', topology = 'net', sent = { bytes = 'tx' }, received = { errors = 'bad' } }";
    place.write(
        "net",
        "SW 1 1 0x0a 4x NDR - CA 2 1 0x0b ( 's1' - 'cn1 mlx5_0' )\nSW 1 2 0x0a 4x NDR - CA 3 1 0x0c ( 's1' - 'cn1 mlx5_1' )\n",
    );
    passes(
        &place,
        stone,
        "input.in = [
           { time = '1s', switch = 's1', port = 2, tx = 7, bad = 1 },
           { time = '2s', guid = '0x000000000000000a', port = 1, tx = 8 },
           { time = '3s', host = 'cn1.example', device = 'mlx5_1', port = 1, tx = 9 },
           { time = '4s', switch = 's1', port = 3, tx = 10 },
         ]
         expect.out = [
           { time = '1s', link = 's1:2 > cn1:mlx5_1/1', class = 'down', near = 'cn1', bytes = 7, errors = {} },
           { time = '1s', link = 'cn1:mlx5_1/1 > s1:2', class = 'up', bytes = {}, errors = 1 },
           { time = '2s', link = 's1:1 > cn1:mlx5_0/1', bytes = 8 },
           { time = '2s', link = 'cn1:mlx5_0/1 > s1:1', errors = {} },
           { time = '3s', link = 'cn1:mlx5_1/1 > s1:2', bytes = 9 },
           { time = '3s', link = 's1:2 > cn1:mlx5_1/1', errors = {} },
         ]",
    );
    // This file has no ports, so the adapters of one sample add up.
    place.write("net", TREE);
    place.write("in.csv", "time,host,device,port,tx\n1,cn3,a,1,2\n1,cn3,b,1,3\n2,cn3,a,1,2\n2,cn3,b,1,\n");
    let graph =
        format!("{}{stone}\nshow = {{ kind = 'file', from = 'out', path = '-' }}", INPUT.replace("jobs = {}", ""));
    let found = crate::harness::records(&place.ok(&["run", place.write("graph.toml", &graph)]));
    let found = Vec::from_iter(found.iter().map(|it| (it["link"].as_str().unwrap(), it["bytes"].as_f64())));
    assert_eq!(found, [("cn3 > s2", Some(5.0)), ("cn3 > s2", None)]);
}

#[test]
fn a_short_burst_is_no_episode_and_two_places_have_their_own() {
    let sample = |(second, target, value): (u32, &str, f64)| {
        format!("{{ time = '{second}s', interval = '1s', link = 'x > {target}', target = '{target}', v = {value:?} }},")
    };
    let samples = [
        (1, "a", 9.0),
        (2, "a", 0.1),
        (3, "a", 0.1),
        (4, "a", 1.0),
        (4, "b", 0.5),
        (5, "a", 3.0),
        (5, "b", 0.5),
        (7, "a", 0.0),
    ];
    passes(
        &Cluster::empty(),
        "out = { kind = 'episodes', from = 'in', field = 'v', above = 0.25, for = '2s' }",
        &format!(
            "input.in = [{}]
             expect.out = [
               {{ time = '5s', place = 'a', state = 'start' }},
               {{ time = '5s', place = 'b', state = 'start' }},
               {{ place = 'a', state = 'end', since = '1970-01-01T00:00:03Z', seconds = 2, peak = 3, mean = 2, jobs = {{}} }},
               {{ place = 'b', state = 'end', seconds = 2, peak = 0.5, worst_link = 'x > b' }},
             ]",
            String::from_iter(samples.map(sample))
        ),
    );
}

#[test]
fn records_with_no_interval_make_one_episode_and_a_simulated_one_says_so() {
    let place = Cluster::empty();
    place.write("net", TREE);
    let samples = [0, 10, 20, 30, 100].map(|second| format!("{{ time = '{second}s', host = 'cn1', x = 1.0 }},"));
    passes(
        &place,
        "net = { kind = 'links', from = 'in', topology = 'net', sent = { v = 'x' }, simulated = true }
         out = { kind = 'episodes', from = 'net', field = 'v', above = 0.25, for = '30s' }",
        &format!(
            "input.in = [{}]\nexpect.out = [{{ state = 'start' }}, {{ state = 'end', seconds = 30, simulated = true }}]",
            samples.concat()
        ),
    );
}
