//! The graphs and the pages that come with Cairn are right and up to date.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cairn_core::graph::Graph;

use crate::commands::cairn;

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Requires a graph to have no errors, warnings or failing cases, and gives the number of its cases.
fn verify(text: &str, place: &str) -> usize {
    let (graph, cases) =
        Graph::parse_with_cases(text, &cairn::registry()).unwrap_or_else(|it| panic!("{place}: {it:#?}"));
    assert_eq!(graph.warnings, [], "{place}");
    for outcome in cases.iter().map(|case| case.run(&graph)) {
        assert!(outcome.passed, "{place}: {outcome}");
    }
    cases.len()
}

#[test]
fn every_shipped_graph_passes_its_check_and_its_cases() {
    let files = fs::read_dir(path("graphs")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<PathBuf> = files.filter(|file| file.extension().is_some_and(|it| it == "toml")).collect();
    assert!(files.len() >= 3);
    for file in files {
        let place = file.display().to_string();
        assert!(verify(&fs::read_to_string(file).unwrap(), &place) > 0, "{place} has no cases");
    }
}

#[test]
fn every_graph_in_the_manual_passes_its_check_and_its_cases() {
    for page in [
        "graphs",
        "stones",
        "files",
        "zooms",
        "history",
        "export",
        "sinks",
        "feeds",
        "spies",
        "plugins",
        "applications",
        "jobs",
        "fabrics",
        "expressions",
    ] {
        let has_cases = ["graphs", "stones"].contains(&page);
        // These pages leave out what their stones read.
        let inputs = match page {
            "feeds" => "[spies.up]\nkind = 'load'\n[spies.alerts]\nkind = 'load'\n",
            "expressions" => "[spies.cpu]\n[stones.rates]\nkind = 'rate'\nfrom = 'cpu'\n",
            _ => "",
        };
        let page = fs::read_to_string(path(&format!("docs/{page}.md"))).unwrap();
        let blocks = page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let cases: Vec<usize> = blocks.map(|block| verify(&format!("{block}{inputs}"), block)).collect();
        assert!(!cases.is_empty() && (cases.iter().sum::<usize>() > 0) == has_cases);
    }
}

#[test]
fn the_reference_page_is_what_the_program_prints() {
    let (page, (status, printed, log)) = (path("docs/reference.md"), cairn(&["reference"], ""));
    assert_eq!(status, 0, "{log}");
    let fresh = fs::read_to_string(page).is_ok_and(|text| text == printed);
    assert!(fresh, "docs/reference.md is stale; renew it with `cargo run -- reference > docs/reference.md`");
}

#[test]
fn every_kind_describes_just_the_keys_that_it_reads() {
    let registry = cairn::registry();
    let spies = registry.spies().iter().map(|kind| (kind.about, kind.keys));
    let stones = registry.stones().iter().map(|kind| (kind.about, kind.keys));
    for (about, keys) in spies.chain(stones).chain(registry.sinks().iter().map(|kind| (kind.about, kind.keys))) {
        let described: BTreeSet<&str> = about.keys.iter().map(|key| key.name).collect();
        assert_eq!(described, keys.iter().copied().collect(), "{}", about.name);
    }
}
