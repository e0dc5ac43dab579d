//! In each text, « and » mark where the one diagnostic must point.

use cairn_core::graph::{Graph, MAX_GRAPH_BYTES};

use crate::{TREE, edit, errors, graph, one};

/// Stones after a `cpu` spy, with a reader of `a` that must not add an error of its own.
fn stones(text: &str) -> String {
    format!("[spies.cpu]\n[stones]\n{text}\nreader = {{ kind = 'filter', from = 'a', where = 'busy > 1' }}\n")
}

#[test]
fn a_mistake_in_the_file_or_a_spy_is_one_error_at_its_place() {
    let reader = "\n[stones.r]\nkind = 'rate'\nfrom = 'cpu'";
    for (text, words) in [
        ("[«spys».cpu]", "did you mean `spies`"),
        ("version = «2»\n[later]", "reads up to version 1"),
        ("spies = { cpu = «1» }", "expected a table"),
        ("[spies.cpu]\n[spies.«cpu»]", "used twice"),
        ("[spies.cpu]\nevery = «1s»", "write \"1s\""),
        ("[spies.cpu]\n«evry» = '1s'", "did you mean `every`"),
        ("[spies.cpu]\nevery = «5»", "has no unit"),
        ("[spies.cpu]\nevery = «'0s'»", "cannot be zero"),
        ("[spies.cpu]\nenabled = «'no'»", "expected a boolean"),
        ("[spies.cpu]\nkind = «'cpuu'»", "did you mean `cpu`"),
        ("[spies.cpu]\nkind = «'filter'»", "goes under `[stones]`"),
        ("[spies.cpu]\n[spies.«mme»]", "name is its kind"),
        ("[spies.cpu]\n[spies.«'a.b'»]\nkind = 'mem'", "cannot be a name"),
        ("[spies.cpu]\n[stones.«cpu»]\nkind = 'rate'\nfrom = 'cpu'", "used twice"),
        ("[nodes]\ncompute = 'a1'\n[spies.cpu]\non = 'b1,«compte»'", "did you mean `compute`"),
        ("[spies.cpu]\non = ['a1', '«b[2-1]»']", "backwards"),
        ("[spies.cpu]\non = «[]»", "no host"),
        ("[nodes]\ncompute = '«cn[1-»'\n[spies.cpu]\non = 'compute'", "not closed"),
        ("[nodes]\nboth = '«gpu»'\ngpu = 'g1'\n[spies.cpu]", "defined after"),
        ("[nodes]\n«all» = 'a1'\n[spies.cpu]", "another name"),
    ] {
        one(&format!("{text}{reader}"), words, errors);
    }
}

#[test]
fn a_mistake_in_a_stone_is_one_error_at_its_place() {
    for (text, words) in [
        ("a = { kind = «'fliter'», from = 'cpu', where = 'true' }", "did you mean `filter`"),
        ("«a» = { from = 'cpu' }", "missing key `kind`"),
        ("«a» = { kind = 'merge' }", "missing key `from`"),
        ("«a» = { kind = 'filter', from = 'cpu' }", "missing key `where`"),
        ("a = { kind = 'rate', «form» = 'cpu' }", "did you mean `from`"),
        ("a = { kind = 'rate', from = «'cpi'» }", "did you mean `cpu`"),
        ("a = { kind = 'merge', from = «'cpu.inf'» }", "did you mean `cpu.info`"),
        ("a = { kind = 'rate', from = «[]» }", "0 streams"),
        ("a = { kind = 'rate', from = ['cpu', «3»] }", "this is an integer"),
        ("a = { kind = 'rate', from = ['cpu', «'cpu'»] }", "listed twice"),
        ("a = { kind = 'rate', from = «'a'» }", "`a` reads `a`"),
        ("a = { kind = 'rate', from = ['cpu', «'reader'»] }", "`a` reads `reader`, which reads `a`"),
        ("a = { kind = 'filter', from = 'cpu', where = 'idle + «bsy» > 1' }", "did you mean `busy`"),
        ("a = { kind = 'filter', from = 'cpu', where = \"host != \\\"\\u00e9é\\\" and «bsy» > 1\" }", "`bsy`"),
        ("a = { kind = 'filter', from = 'cpu', where = \"\"\"\r\n1 + \\\r\n  «bsy» > 1\"\"\" }", "`bsy`"),
        ("a = { kind = 'transform', from = 'cpu.info', «sett» = { busy = '1' }, keep = ['cpus'] }", "mean `set`"),
        ("s = { kind = 'file', from = 'cpu', path = '-' }\na = { kind = 'rate', from = «'s'» }", "is a sink"),
        (
            "s = { kind = 'split', from = 'cpu', routes = { hot = 'busy > 1' } }\na = { kind = 'rate', from = «'s'» }",
            "name a route: `s.hot`, `s.rest`",
        ),
        ("«a» = { kind = 'bridge', from = 'cpu' }", "missing key `to`"),
        ("a = { kind = 'bridge', from = 'cpu', to = «'all'» }", "cannot go to `all`"),
        ("a = { kind = 'bridge', from = 'cpu', to = «'ranger,r1'» }", "not to both"),
        ("a = { kind = 'bridge', from = 'cpu', to = 'r1', spool = «64» }", "too small"),
        ("a = { kind = 'bridge', from = 'cpu', to = 'r1', spool = { «dsk» = true } }", "did you mean `disk`"),
    ] {
        one(&stones(text), words, errors);
    }
}

#[test]
fn partial_windows_go_only_to_a_merge() {
    for (text, words) in [
        ("a = { kind = 'file', from = «'part'», path = '-' }", "read `whole` instead"),
        ("a = { kind = 'filter', from = «'home'», where = 'mean > 1' }", "only a `merge`"),
        ("a = { kind = 'bridge', from = «'part'», to = 'ranger' }", "no `merge` reads it"),
        ("[zooms.z]\nwatch = «'home'»\nwhen = 'mean > 1'\nlasts = '1m'", "only a `merge`"),
    ] {
        one(&format!("{TREE}{text}"), words, errors);
    }
    one(&edit(TREE, "from = \"part\"", "from = ['up', «'part'»]"), "a bridge of its own", errors);
}

#[test]
fn a_stone_that_cannot_work_where_it_runs_is_refused() {
    one(&format!("{TREE}a = {{ kind = 'join', from = «['cpu', 'up']», within = '1s' }}"), "never meet", errors);
    one(&format!("{TREE}a = {{ kind = 'buffer', from = «'up'», keep = '1s' }}"), "after a bridge", errors);
}

#[test]
fn a_mistake_in_a_zoom_is_one_error_at_its_place() {
    for (text, words) in [
        ("«z» = { enable = ['cpu'] }", "missing key `lasts`"),
        ("«z» = { lasts = '1m', watch = 'cpu' }", "missing key `when`"),
        ("z = { lasts = «'0s'» }", "no time"),
        ("z = { lasts = '1m', watch = 'cpu', when = '«bsy» > 1' }", "did you mean `busy`"),
        ("z = { lasts = '1m', watch = «'rate'», when = 'bsy > 1' }", "did you mean `rates`"),
        ("z = { lasts = '1m', scope = «'job'» }", "no spy finds jobs"),
        ("z = { lasts = '1m', users = «true» }", "only on their jobs"),
        ("z = { lasts = '1m', scope = «'hosts'» }", "did you mean `host`"),
        ("z = { lasts = '1m', enable = { «cpi» = '1s' } }", "did you mean `cpu`"),
        ("z = { lasts = '1m', enable = { cpu = «'0s'» } }", "cannot be zero"),
        ("z = { lasts = '1m', release = «'rates'» }", "not a `buffer`"),
        ("z = { lasts = '1m', max_hosts = «0» }", "at least 1"),
    ] {
        one(&format!("{TREE}[zooms]\n{text}"), words, errors);
    }
}

#[test]
fn what_is_probably_not_meant_is_a_warning() {
    assert_eq!(graph(TREE).warnings, []);
    for (text, words) in [
        ("a = { kind = 'file', from = «['cpu', 'whole']», path = '-' }", "add a bridge"),
        ("«a» = { kind = 'buffer', from = 'cpu', keep = '1s' }", "no zoom releases"),
        ("a = { kind = 'window', from = 'up', size = '1s', by = «[]», set = { n = 'count()' } }", "only a part"),
        ("[zooms.«z»]\nlasts = '1m'", "changes nothing"),
    ] {
        one(&format!("{TREE}{text}"), words, |text| graph(text).warnings);
    }
}

#[test]
fn a_pasted_space_or_quote_is_named() {
    for (line, code) in [("on =\u{a0}'cn1'", "U+00A0"), ("on\u{a0}= 'cn1'", "U+00A0"), ("on = “cn1”", "U+201C")] {
        let found = errors(&format!("[spies.cpu]\n{line}"));
        assert!(matches!(&found[..], [only] if only.line == 2 && only.message.contains(code)), "{found:#?}");
    }
}

#[test]
fn separate_mistakes_are_all_reported_in_the_order_of_the_file() {
    let text = "[stones.f]\r\nkind = 'filter'\r\nfrom = 'cpu'\r\nwhere = 'bsy > 1'\r\n\
        [stones.g]\r\nkind = 'filter'\r\nfrom = 'f'\r\nwhere = 'busy >'\r\n\
        [spies.cpu]\r\nevry = '1s'\r\non = 'é[1'\r\n";
    let places: Vec<_> = errors(text).iter().map(|error| (error.line, error.column)).collect();
    assert_eq!(places, [(4, 10), (8, 15), (10, 1), (11, 7)]);
    let lines = |text| errors(text).iter().map(|error| error.line).collect::<Vec<_>>();
    assert_eq!(lines("[spies.cpu]\nevery = 1s\non = 'a\n[spies.mem]\nevery 1\n"), [2, 3, 5]);
    assert_eq!(lines("[stones.a]\nfrom = ['a', 'b'\nkind = 'rate'\n[spies.mem]\nevery = '1s'\n").len(), 1);
}

#[test]
fn limits_are_errors_and_the_longest_chain_is_within_them() {
    let chain = |count: usize| {
        let link = |at: usize| format!("s{at} = {{ kind = 'split', from = 's{}' }}\n", at + 1);
        format!("[spies.s{count}]\nkind = 'load'\n[stones]\n{}", (0..count).map(link).collect::<String>())
    };
    assert_eq!(graph(&chain(1024)).stones[0].name, "s1023");
    assert!(errors(&chain(1025))[0].message.contains("the limit is 1024"));
    assert!(errors(&"#".repeat(MAX_GRAPH_BYTES + 1))[0].message.contains("limit"));
    let many = errors(&chain(300).replace("split", "splat"));
    assert_eq!((many.len(), many[200].message.as_str()), (201, "100 more are not listed"));
}

#[test]
fn a_damaged_file_gives_errors_or_a_whole_graph() {
    let (original, registry) = (include_str!("../../graphs/cluster.toml"), cairn::registry());
    let words: Vec<&str> = original.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
    let mut refused = 0;
    for seed in 0..600 {
        let (mut rng, mut damaged) = (fastrand::Rng::with_seed(seed), words.clone());
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..words.len());
            let alike = words.iter().filter(|word| word.chars().last() == words[at].chars().last());
            damaged[at] = if rng.u8(..4) == 0 { "é" } else { rng.choice(alike.collect::<Vec<_>>()).unwrap() };
        }
        let text = damaged.concat();
        match Graph::parse_with_cases(&text, &registry) {
            Ok((graph, cases)) => {
                assert_eq!(graph.stones.len(), text.matches("\n[stones.").count(), "seed {seed}");
                cases.iter().for_each(|case| assert_eq!(case.run(&graph).name, case.name));
            }
            Err(errors) => {
                assert!(
                    !errors.is_empty() && errors.iter().all(|it| text.get(it.span.clone()).is_some()),
                    "seed {seed}"
                );
                refused += 1;
            }
        }
    }
    assert!((100..550).contains(&refused), "{refused}");
}
