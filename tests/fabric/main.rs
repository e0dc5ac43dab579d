//! Networks: topologies, derived counters, the views' marks, and the simulation. tests/web drives the views in a browser.

mod aries;
mod functions;
#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
mod simulate;
#[allow(dead_code)]
#[path = "../web/site.rs"]
mod site;
mod stones;
mod topologies;
mod views;

use harness::Cluster;

fn captured(name: &str) -> Option<String> {
    Some(harness::captured()?.join(name).display().to_string())
}

#[track_caller]
fn refused(place: &Cluster, args: &[&str], why: &str) {
    let output = place.run(args);
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{args:?}: {output:?}");
    harness::assert_has(&String::from_utf8_lossy(&output.stderr), why);
}

/// Two leaves with two hosts each, under one spine.
const TREE: &str = "SwitchName=s1 Nodes=cn[1-2]\nSwitchName=s2 Nodes=cn[3-4]\nSwitchName=top Switches=s[1-2]\n";
