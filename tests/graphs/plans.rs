use cairn_core::graph::{Diff, diff};

use crate::{TREE, edit, graph};

fn plan(old: &str, new: &str) -> Diff {
    diff(&graph(TREE), &graph(&edit(TREE, old, new)))
}

#[test]
fn comments_and_spelled_out_defaults_are_no_change() {
    let plan = plan("on = \"compute\"", "on = 'cn[09-16],cn[01-08]' # the same\nevery = '1000ms'\nenabled = true");
    assert!(plan.is_empty(), "{plan}");
}

#[test]
fn a_changed_window_resets_itself_and_its_merge() {
    let expected = "\
~ change stone part on agg[1-2]
    size: \"10s\" -> \"20s\"
    its state resets on agg[1-2]
~ change stone whole on ranger
    the window that it merges has changed, or whether a merge reads it
    its state resets on ranger

hosts touched: ranger,agg[1-2]
state that resets: part, whole";
    let plan = plan("\"10s\"", "'20s'");
    assert_eq!(plan.to_string(), expected);
    assert_eq!(serde_json::from_str::<Diff>(&serde_json::to_string(&plan).unwrap()).unwrap(), plan);
}

#[test]
fn a_new_interval_is_a_change_that_resets_nothing() {
    let expected = "~ change spy cpu on cn[01-16]\n    every: \"1s\" -> \"5s\"\n\nhosts touched: cn[01-16]\nstate that resets: none";
    assert_eq!(plan("on = ", "every = '5s'\non = ").to_string(), expected);
}

#[test]
fn a_changed_group_touches_only_the_hosts_that_join_or_leave() {
    let plan = plan("cn[01-16]", "cn[03-18]");
    assert_eq!(plan.hosts, "cn[01-02,17-18]");
    assert!(
        plan.to_string()
            .contains("> move stone rates from cn[01-16] to cn[03-18]\n    its state resets on cn[01-02]\n"),
        "{plan}"
    );
}

#[test]
fn another_relay_changes_the_bridge_and_resets_the_windows_behind_it() {
    let plan = plan("agg[1-2]", "agg[1-3]");
    assert!(plan.to_string().contains("stone up on cn[01-16]\n    to: \"agg[1-2]\" -> \"agg[1-3]\"\n"), "{plan}");
    assert!(plan.to_string().ends_with("hosts touched: ranger,agg[1-3],cn[01-16]\nstate that resets: part"), "{plan}");
}

#[test]
fn what_is_added_or_removed_is_listed_with_its_hosts() {
    let plan = plan(
        "out = { kind = \"file\", from = \"whole\", path = \"-\" }",
        "[spies.mem]\n[zooms.z]\nlasts = '1m'\nenable = 'cpu'",
    );
    let lines: Vec<String> = plan.changes.iter().map(ToString::to_string).collect();
    assert_eq!(lines, ["+ add spy mem on all", "- remove stone out on ranger", "+ add zoom z on cn[01-16]"]);
    assert_eq!(plan.hosts, "all,ranger");
}
