use cairn_core::graph::{Graph, Outcome};

use crate::{TREE, errors, one};

const STONES: &str = "
spies = { load = {}, vmstat = {} }
stones.levels = { kind = 'split', from = 'load', routes = { high = 'load1 > 10' } }
stones.both = { kind = 'bridge', from = ['load', 'vmstat'], to = 'ranger' }
stones.means = { kind = 'window', from = 'load', size = '10s', by = [], set = { mean = 'mean(load1)' } }
";

fn case(keys: &str) -> String {
    format!("{STONES}[[tests]]\nname = 'a case'\n{keys}")
}

fn run(text: &str) -> Outcome {
    let (graph, cases) = Graph::parse_with_cases(text, &cairn::registry()).unwrap();
    cases[0].run(&graph)
}

#[test]
fn a_case_passes_only_if_every_record_is_as_expected() {
    let input = "input.load = [{ time = '1s', host = 'a', load1 = 20, threads = 7 }, { time = '2s', load1 = 30 }]\n";
    for (expect, passes) in [
        ("expect.levels.high = [{ load1 = 30, threads = {} }, { host = 'a', threads = 7 }]", true),
        ("expect.'levels.high' = [{}, { time = 1970-01-01T00:00:01Z }]", true),
        ("expect.levels.rest = []", true),
        ("expect.levels.high = []", false),
        ("expect.levels.high = [{}]", false),
        ("expect.levels.high = [{}, {}, {}]", false),
        ("expect.levels.high = [{ host = 'a' }, { threads = 7 }]", false),
        ("expect.levels.high = [{}, { threads = 0 }]", false),
        ("expect.levels.high = [{}, { time = '3s' }]", false),
        ("expect.levels.high = [{}, { load1 = {} }]", false),
        ("expect.means = [{ time = '0s', mean = 25.1 }]", false),
        ("expect.means = [{ time = '0s', mean = 25.1 }]\ntolerance = 0.01", true),
        ("expect.levels.high = [{}, { threads = 8 }]\ntolerance = 0.5", false),
    ] {
        let outcome = run(&case(&format!("{input}{expect}")));
        assert_eq!(outcome.passed, passes, "{expect}\n{outcome}");
    }
}

#[test]
fn a_failure_shows_expected_against_actual() {
    let text =
        case("input.load = [{ load1 = 1 }, { time = '12s', load1 = 3 }]\nexpect.means = [{ mean = 1 }, { mean = 2 }]");
    let expected = r#"FAILED a case
  means: 2 expected, 2 came, 1 matched
    expected {"mean":2.0}
    actual   {"time":"10s","host":"test","mean":3.0}"#;
    assert_eq!(run(&text).to_string(), expected);
}

#[test]
fn records_run_in_order_of_time_through_bridges_windows_and_merges() {
    let text = format!(
        "{TREE}[[tests]]\nname = 'a'\nexpect.whole = [{{ time = '2026-01-01T00:00:00Z', mean = 5, n = 1 }}, {{ mean = 1 }}]\n\
        input.cpu = [{{ time = '2036-01-01T00:00:00Z', busy = 315532804 }}, {{ time = '2026-01-01T00:00:01Z', busy = 5 }},\
        {{ time = '2026-01-01T01:00:00+01:00', busy = 0 }}]"
    );
    assert_eq!(run(&text).to_string(), "ok     a");
}

#[test]
fn a_record_weighs_by_its_interval_and_an_open_stream_takes_any_field() {
    let text = case(
        "input.load = [{ host = 'a', load1 = 0, interval = '3s' }, { host = 'b', load1 = 8, interval = '1s' }]
        input.vmstat = [{ other = 1 }, { other = 1.5 }]
        expect.means = [{ mean = 2 }]
        expect.both = [{ other = 1 }, { other = 1.5 }, { host = 'a' }, { host = 'b' }]",
    );
    assert_eq!(run(&text).to_string(), "ok     a case");
}

#[test]
fn a_mistake_in_a_case_is_one_error_at_its_place() {
    for (keys, words) in [
        ("input.«lod» = [{}]\nexpect.means = []", "did you mean `load`"),
        ("input.load = [{}]\nexpect.levels.«hihg» = []", "did you mean `levels.high`"),
        ("input.load = [{ «lod1» = 1 }]\nexpect.means = []", "did you mean `load1`"),
        ("input.load = [{}]\nexpect.means = [{ «maen» = 1 }]", "did you mean `mean`"),
        ("input.load = [{ threads = «-1» }]\nexpect.means = []", "is negative"),
        ("input.load = [{ load1 = «'null'» }]\nexpect.means = []", "for null, write `{}`"),
        ("input.load = [{ load1 = «nan» }]\nexpect.means = []", "finite"),
        ("input.load = [{ time = «3» }]\nexpect.means = []", "no unit"),
        ("input.«load» = { load1 = 1 }\nexpect.means = []", "a list of records"),
        ("input.vmstat = [{}]\nexpect.«means» = []", "no input of this case reaches"),
        ("input.load = [{ time = '2s' }]\nexpect.means = []\nuntil = «'1s'»", "before the last input"),
        ("input.load = [{}]\n«expekt».means = []", "did you mean `expect`"),
    ] {
        one(&case(keys), words, errors);
    }
    one(&format!("{STONES}«[[tests]]»\nname = 'a'\ninput.load = [{{}}]"), "expects nothing", errors);
    one(&format!("{TREE}[[tests]]\nname = 'a'\ninput.cpu = [{{}}]\nexpect.«home» = []"), "partial windows", errors);
}
