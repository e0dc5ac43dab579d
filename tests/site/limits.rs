//! Input at a limit of docs/limits.md is taken, and input past it is refused, within 1 GiB and a minute of CPU.

use crate::harness::{CAIRN, Cluster, assert_has};

/// The exit status, and the start of the messages.
fn capped(place: &Cluster, args: &[&str]) -> (Option<i32>, String) {
    let script = ["-c", "ulimit -d 1048576; ulimit -t 60; exec \"$0\" \"$@\"", CAIRN];
    let output = place.command("sh", &[&script, args].concat()).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).chars().take(5000).collect())
}

#[track_caller]
fn assert_refuses(place: &Cluster, args: &[&str], why: &str) {
    let (status, log) = capped(place, args);
    assert_eq!(status, Some(1), "{args:?}: {log}");
    assert_has(&log.replace(',', ""), why);
}

/// `make` gives a file of a size, which the command reads as `input`.
#[track_caller]
fn assert_limit(args: &[&str], most: usize, why: &str, make: impl Fn(usize) -> String) {
    let place = Cluster::empty();
    place.write("input", &make(most));
    let (status, log) = capped(&place, args);
    assert_eq!(status, Some(0), "{why}: {log}");
    place.write("input", &make(most + 1));
    assert_refuses(&place, args, why);
}

fn list(count: usize, between: &str, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(between)
}

const CHECK: &[&str] = &["check", "input"];
const SAMPLE: &[&str] = &["sample", "file", "--json", "--set", "path=input"];

fn condition(text: &str) -> String {
    format!("[spies.load]\n[stones.a]\nkind = 'filter'\nfrom = 'load'\nwhere = '''{text}'''\n")
}

#[test]
fn a_graph_and_a_host_list_have_theirs() {
    assert_limit(CHECK, 1 << 20, "1048576 bytes", |bytes| format!("[spies.load]\n#{}", "x".repeat(bytes - 14)));
    assert_limit(CHECK, 1024, "1024", |count| list(count, "\n", |at| format!("spies.s{at}.kind = 'load'")));
    assert_limit(CHECK, 100, "100", |bytes| format!("spies.{}.kind = 'load'", "s".repeat(bytes)));
    assert_limit(CHECK, 262_144, "262144", |hosts| format!("spies.load.on = 'cn[1-{hosts}]'"));
    assert_limit(&["import", "ldms", "input"], 2000, "2000", |count| {
        list(count, "\n", |at| format!("s x{at} RAW 1 a 1 1"))
    });
    assert_limit(CHECK, 253, "253", |bytes| format!("spies.load.on = '{}'", "h".repeat(bytes)));
}

#[test]
fn an_expression_has_its_own() {
    assert_limit(CHECK, 64 << 10, "65536", |bytes| condition(&format!("host == \"{}\"", "x".repeat(bytes - 10))));
    assert_limit(CHECK, 99, "100", |depth| condition(&format!("{}true{}", "(".repeat(depth), ")".repeat(depth))));
    assert_limit(CHECK, 64, "64", |count| condition(&list(count, " or ", |at| format!("host =~ \"a{at}\""))));
}

#[test]
fn a_schema_and_a_record_have_theirs() {
    let table =
        |fields| format!("{}\n{}\n", list(fields, ",", |at| format!("f{at}")), list(fields, ",", |_| "1".into()));
    assert_limit(SAMPLE, 8192, "8192", table);
    assert_limit(SAMPLE, 255, "255", |bytes| format!("{{\"{}\": 1}}\n", "f".repeat(bytes)));
    assert_limit(SAMPLE, 4 << 20, "4 MiB", |bytes| format!("{{\"a\":\"{}\"}}\n", "x".repeat(bytes - 9)));
}

#[test]
fn input_that_is_far_too_large_deep_or_endless_is_refused_as_well() {
    let place = Cluster::empty();
    let boxfish = "key: k\nhardware:\n  network: torus\n  coords: [x, y, z]\n  dim: {x: 9999, y: 9999, z: 9999}\n";
    for (args, text, why) in [
        (CHECK, "spies.load.on = 'a[1-999999999]b[1-999999999]'".into(), "262144"),
        (CHECK, format!("x = {}", "[".repeat(500_000)), "recurs"),
        (CHECK, condition(&"(".repeat(60_000)), "100"),
        (CHECK, condition("host =~ \"((a{999}){999}){999}\""), "exceeds size limit"),
        (SAMPLE, "\0".repeat(100_000), "line 1: the line starts with NUL"),
        (SAMPLE, format!("{{\"a\": {}\n", "[".repeat(1_000_000)), "line 1"),
        (&["fabric", "show", "input"], list(5, "\n", |at| format!("SwitchName=s{at} Nodes=n[1-262144]")), "1048576"),
        (&["fabric", "show", "input"], boxfish.into(), "`dim`"),
    ] {
        place.write("input", &text);
        assert_refuses(&place, args, why);
    }
    for (command, why) in [
        ("check /dev/zero", "1048576 bytes"),
        ("import ldms /dev/zero", "16 MiB"),
        ("fabric show /dev/zero", "500 MiB"),
        ("credential renew /dev/zero", "damaged"),
    ] {
        assert_refuses(&place, &Vec::from_iter(command.split(' ')), why);
    }
    place.spawn(&["sample", "file", "--set", "path=/dev/zero"]).logs("line 1: the line is longer than 4 MiB");
}

#[test]
fn the_ranger_refuses_a_subscriber_or_a_query_too_many_and_goes_on() {
    let (cluster, _ranger) = Cluster::start(&["--no-web"]);
    cluster.deploy("spies.load.on = 'ranger'\nstones.kept = { kind = 'store', from = 'load' }");
    let clients = [(); 8].map(|()| cairn::Client::connect(cluster.dir(), Some(&cluster.address)).unwrap());
    let taps = Vec::from_iter((0..256).map(|at| clients[at % 8].subscribe(cairn::Tap::new("load")).unwrap()));
    assert_refuses(&cluster, &["tap", "load"], "256");
    drop(taps);
    let endless = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT max(x) FROM n";
    assert_refuses(&cluster, &["query", "--timeout", "200ms", endless], "200ms");
    assert_refuses(&cluster, &["query", "SELECT zeroblob(16777217)"], "too big");
    assert_eq!(cluster.json(&["query", "SELECT length(zeroblob(16777216)) AS n"])["n"], 1 << 24);
}
