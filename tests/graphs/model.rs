use std::time::Duration;

use cairn_core::graph::{Body, Fingerprint, Graph, StoneDef};
use cairn_core::stones::Setup;

use crate::{TREE, edit, graph};

fn stone<'g>(graph: &'g Graph, name: &str) -> &'g StoneDef {
    graph.stones.iter().find(|stone| stone.name == name).unwrap()
}

fn setup<'g>(graph: &'g Graph, name: &str) -> &'g Setup {
    let Body::Step(blueprint) = &stone(graph, name).body else { panic!("{name} is no step") };
    &blueprint.setup
}

#[test]
fn an_empty_file_is_an_empty_graph() {
    let graph = graph("");
    assert!(graph.stones.is_empty() && graph.warnings.is_empty() && graph.spies.iter().all(|spy| spy.implicit));
}

#[test]
fn a_stone_runs_where_its_input_is_and_only_a_bridge_moves_it() {
    let graph = graph(TREE);
    let places: Vec<String> = graph.stones.iter().map(|it| format!("{} {}", it.name, graph.describe(&it.on))).collect();
    assert_eq!(places, ["rates compute", "up compute", "part relays", "home relays", "whole ranger", "out ranger"]);
    let up = &graph.streams[graph.stream("up").unwrap().0];
    assert_eq!(
        (up.on.to_string(), up.shapes[0].schema.name(), &up.readers[..]),
        ("agg[1-2]".into(), "rates", &[(2, 0)][..])
    );
    assert_eq!(graph.stream("rats").unwrap_err().help.unwrap(), "did you mean `rates`?");
    assert!(graph.stream("out").unwrap_err().message.contains("is a sink"));
}

#[test]
fn a_window_before_a_merge_is_partial_and_delays_add_up() {
    let graph = graph(&format!("{TREE}again = {{ kind = 'filter', from = ['cpu', 'up'], where = 'true' }}"));
    let facts = |name| (setup(&graph, name).partial, setup(&graph, name).delay.as_secs());
    assert_eq!(["rates", "part", "whole", "again"].map(facts), [(false, 0), (true, 2), (false, 6), (false, 2)]);
    assert!(setup(&graph, "whole").inputs[0].partial.is_some() && setup(&graph, "part").inputs[0].partial.is_none());
}

#[test]
fn bridges_and_zooms_have_their_keys_and_defaults() {
    let text = edit(TREE, "flush = \"1s\"", "spool = { size = '1GiB', disk = true }")
        + "[spies.mem]\nevery = '7s'\nenabled = false\n[zooms.z]\nlasts = '1m'\nenable = ['mem']\nscope = 'relays'";
    let graph = graph(&text);
    let keys = |name| match &stone(&graph, name).body {
        Body::Bridge(bridge) => (bridge.flush.as_secs(), bridge.spool_bytes, bridge.spool_on_disk),
        other => panic!("{other:?}"),
    };
    assert_eq!(["up", "home"].map(keys), [(2, 16 << 20, false), (0, 1 << 30, true)]);
    let (mem, zoom) = (graph.spy("mem").unwrap(), &graph.zooms[graph.zoom("z").unwrap()]);
    assert!(graph.spies[mem].on.has_all() && !graph.spies[mem].enabled);
    assert_eq!((&zoom.enable[..], zoom.cooldown), (&[(mem, Duration::from_secs(7))][..], Duration::ZERO));
    assert_eq!(zoom.group.as_ref(), Some(&graph.groups["relays"]));
}

/// The names of the spies and stones whose fingerprints an edit changes.
fn changed(old: &str, new: &str) -> Vec<String> {
    let prints = |graph: Graph| -> Vec<(String, Fingerprint)> {
        let spies = graph.spies.into_iter().map(|spy| (spy.name, spy.fingerprint));
        spies.chain(graph.stones.into_iter().map(|stone| (stone.name, stone.fingerprint))).collect()
    };
    let before = prints(graph(TREE));
    prints(graph(&edit(TREE, old, new))).into_iter().filter(|it| !before.contains(it)).map(|it| it.0).collect()
}

#[test]
fn a_fingerprint_changes_with_meaning_and_not_with_layout() {
    let none: [&str; 0] = [];
    assert_eq!(changed("on = \"compute\"", "kind = 'cpu' # all\nevery = '9s'\nenabled = false"), none);
    assert_eq!(
        changed("from = \"up\", size = \"10s\", wait = \"3s\"", "wait = '3s', size = '10s', from = ['up']"),
        none
    );
    assert_eq!(changed("on = \"compute\"", "root = '/host'"), ["cpu"]);
    assert_eq!(changed("\"10s\"", "'20s'"), ["part", "whole"]);
    assert_eq!(
        changed("mean = \"mean(busy)\", n = \"count()\"", "n = 'count()', mean = 'mean(busy)'"),
        ["part", "whole"]
    );
    assert_eq!(changed("kind = \"merge\"", "kind = 'split'"), ["part", "whole"]);
}

/// Nodes of different versions compare these, and stored state is filed under them.
#[test]
fn fingerprints_are_the_same_in_every_version() {
    let graph = graph(&format!("{TREE}[zooms.z]\nlasts = '1m'\nenable = {{ cpu = '1s' }}\nmax_hosts = 2"));
    let prints = [graph.spies[0].fingerprint, stone(&graph, "whole").fingerprint, graph.zooms[0].fingerprint];
    assert_eq!(prints.map(|print| print.0), [5666201823962029750, 13243288722052846042, 7986573575969508184]);
}

#[test]
fn the_zooms_spy_is_always_there_and_shown_only_if_it_is_read() {
    let (unread, read) = (graph(""), graph("stones.out = { kind = 'file', from = 'zooms', path = '-' }"));
    assert_eq!(unread.spies[unread.spy("zooms").unwrap()].on.to_string(), "all,ranger");
    assert_eq!([&unread, &read].map(|graph| cairn_core::graph::dot(graph).contains("zooms")), [false, true]);
    let taken = graph("spies.zooms.kind = 'load'");
    assert_eq!(taken.spies.iter().map(|spy| spy.kind).collect::<Vec<_>>(), ["load", "events"]);
    let without = graph("stones.zooms = { kind = 'split', from = 'events' }");
    let changes = cairn_core::graph::diff(&without, &unread).changes;
    assert_eq!(changes.iter().map(ToString::to_string).collect::<Vec<_>>(), ["- remove stone zooms on all,ranger"]);
}
