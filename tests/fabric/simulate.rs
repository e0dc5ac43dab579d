//! `cairn fabric simulate`.

use serde_json::{Value, json};

use crate::harness::{Cluster, assert_has};
use crate::refused;

fn loaded(peaks: &Value) -> String {
    peaks.as_object().unwrap().iter().filter(|(_, peak)| **peak != 0.0).map(|(axis, _)| axis.as_str()).collect()
}

#[test]
fn pf3d_loads_only_d_and_e_by_default_and_all_five_axes_when_tiled() {
    let study = Cluster::empty().json(&["fabric", "simulate"]);
    let [default, tiled] = [0, 1].map(|at| &study["runs"][at]);
    assert_eq!((&study["simulated"], &study["topology"]["shape"]), (&json!(true), &json!([8, 4, 4, 16, 2])));
    let axes = [default, tiled].map(|run| ["X", "Y"].map(|phase| loaded(&run["phases"][phase])));
    assert_eq!(axes, [["", "de"], ["cde", "ab"]]);
    // A group is on 8 places of D and both of E. On each of those, 4 nodes send half of 32 × 512 packets across D's middle.
    assert_eq!(json!([default["peak"], tiled["peak"], tiled["fall_percent"]]), json!([32768.0, 16384.0, 50.0]));
}

#[test]
fn every_packet_of_an_incast_arrives_and_all_output_says_that_it_is_simulated() {
    let place = Cluster::empty();
    let flags = "fabric simulate --fat-tree 2 --pattern incast --ranks-per-node 1 --mapping block --steps 1 --out run";
    assert_has(&place.ok(&Vec::from_iter(flags.split(' '))), "Simulated");
    let rows = std::fs::read_to_string(place.dir().join("run/block.csv")).unwrap();
    let packets = |link: &str| rows.lines().find(|row| row.contains(link)).unwrap().rsplit(',').nth(1).unwrap();
    // 31 hosts send 512 each, and 16 of those share eight cables.
    assert_eq!([packets("> sim00001:"), packets("\"leaf2:17 >"), packets("> sim00002:")], ["15872", "1024", "0"]);
    assert!(rows.lines().skip(1).all(|row| row.ends_with(",true")));
    assert_has(&place.ok(&["fabric", "view", "run", "--svg", "-"]).to_lowercase(), "simulated data");
    assert_eq!(place.json(&["fabric", "show", "run/topology.txt"])["simulated"], true);
    refused(&place, &Vec::from_iter(flags.split(' ')), "--force");
}

#[test]
fn a_mapping_that_does_not_fit_is_refused() {
    for (flags, why) in [
        ("--torus 4x4", "a torus has three axes"),
        ("--torus 3x3x3", "pf3d needs a multiple of 512 ranks, and there are 864"),
        ("--torus 4x4x4 --mapping XXZT", "an order names each of X = 4, Y = 4, Z = 4, T = 32 once"),
        ("--torus 4x4x4 --mapping tiled-3,1,1,1", "a tile needs a size that divides"),
        ("--fat-tree 2 --mapping ABCDET", "is for a torus"),
    ] {
        refused(&Cluster::empty(), &Vec::from_iter("fabric simulate".split(' ').chain(flags.split(' '))), why);
    }
}
