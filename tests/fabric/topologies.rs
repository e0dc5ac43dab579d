//! `cairn fabric show`.

use serde_json::{Value, json};

use crate::harness::Cluster;
use crate::{TREE, refused};

#[track_caller]
fn assert_shows(files: &[&str], wanted: Value) {
    let summary = Cluster::empty().json(&[&["fabric", "show"], files].concat());
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(&summary[name], value, "{name} in {summary}");
    }
}

#[test]
fn real_crays_have_their_published_routers_links_and_holes() {
    let Some(data) = crate::captured("aries") else { return };
    let classes = json!({ "green": 12960, "black": 12960, "blue": 3456 });
    assert_shows(
        &[&format!("{data}-theta/theta.interconnect")],
        json!({ "kind": "dragonfly", "routers": 864, "links": 29376, "classes": classes, "hosts": null }),
    );
    assert_shows(
        &[&format!("{data}-mutrino-maps/rtr-mutrino.out")],
        json!({ "routers": 68, "classes": { "green": 884, "black": 714 }, "vacant_slots": 28 }),
    );
    assert_shows(
        &[&format!("{data}-mutrino-maps/edison-system-map.txt")],
        json!({ "routers": 1440, "hosts": 5760, "missing_groups": [12], "links": null }),
    );
    let files = [format!("{data}-theta/theta.interconnect"), format!("{data}-mutrino-maps/edison-system-map.txt")];
    refused(&Cluster::empty(), &["fabric", "show", &files[0], &files[1]], "the files are of two machines");
}

#[test]
fn the_runs_of_boxfish_have_their_shapes_and_sums() {
    let Some(data) = crate::captured("boxfish") else { return };
    for (run, shape, links, packets) in
        [("bgpc", json!([8, 8, 8]), 3072, 32_321_586), ("bgq_synthetic", json!([6, 5, 4, 3, 2]), 6480, 352_000_080)]
    {
        let summary = Cluster::empty().json(&["fabric", "show", &format!("{data}/{run}_meta.yaml")]);
        let found = json!([summary["kind"], summary["shape"], summary["links"], summary["link_totals"]["packets"]]);
        assert_eq!(found, json!(["torus", shape, links, packets]));
    }
}

#[test]
fn real_fat_trees_have_their_levels_and_no_aggregation_node_as_a_host() {
    let Some(data) = crate::captured("ibnetdiscover") else { return };
    let path = format!("{data}-topograph/example.out");
    let text = std::fs::read_to_string(&path).unwrap();
    let ports = text.lines().filter(|line| line.starts_with('[')).count();
    let inner = text.lines().filter(|line| line.starts_with("Ca") && line.contains("Aggregation Node")).count();
    assert_shows(
        &[&path],
        json!({ "kind": "fat-tree", "switches": 40, "levels": [31, 9], "links": ports - 2 * inner }),
    );
    assert_shows(&[&format!("{data}-ports/test.out")], json!({ "format": "ibnetdiscover --ports", "links": 8 }));
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let place = Cluster::empty();
    let clean = place.json(&["fabric", "show", place.write("tree", TREE)]);
    assert_eq!(json!([clean["levels"], clean["hosts"], clean["links"]]), json!([[2, 1], 4, 12]));
    let cut = place.run(&["fabric", "show", place.write("cut", "SwitchName=s1 Nodes=cn1,c")]);
    crate::harness::assert_has(
        &String::from_utf8_lossy(&cut.stderr),
        "line 1: it has no line end, so it may be cut off",
    );
    let utf16 = Vec::from_iter(format!("\u{feff}{TREE}").encode_utf16().flat_map(u16::to_le_bytes));
    let spelled = format!("# ours\n\n{}", TREE.to_lowercase().replace(' ', " \\\n\t").replace("-2]\n", "-2] # x\n"));
    for bytes in [format!("\u{feff}{}", TREE.replace('\n', "\r\n")).into_bytes(), utf16, spelled.into_bytes()] {
        std::fs::write(place.dir().join("saved"), bytes).unwrap();
        assert_eq!(place.json(&["fabric", "show", "saved"]), clean);
    }
}

#[test]
fn a_cut_or_inconsistent_file_gets_its_line_and_the_cause() {
    let place = Cluster::empty();
    let (a, b) = ("c0-0c0s0a0l00(0:0:0)", "c0-0c0s1a0l00(0:0:1)");
    let pair = format!("{a} green -> {b}\n{b} green -> {a}\n");
    let switch = "Switch 8 \"S-01\" # \"s1\"\n[1] \"H-02\"[1]\n";
    for (text, why) in [
        (&pair[..pair.len() - 9], "line 2: the file is cut off"),
        (&format!("{a} green -> {b}\n"), "line 1: c0-0c0s0a0:00 leads to c0-0c0s1a0:00, but no line leads back"),
        (&pair.replace("green", "blue"), "line 1: a blue link joins two groups"),
        (&format!("{pair}{a} green -> {b}\n"), "line 3: c0-0c0s0a0:00 is on line 1 already"),
        (&pair.replacen("(0:0:1)", "(0:0:2)", 1), "line 2: c0-0c0s1a0 is at (0:0:1) here, and at (0:0:2) before"),
        (&pair.replace("(0:0:1)", "(0:0:16)"), "line 1: there is no place (0:0:16)"),
        ("NID NIC-Addr Node Aries Blue Black Green\n0 0 c0-0c0s0n0 c0-0c0s0a0 0 0\n", "line 2: expected the seven"),
        ("NID NIC-Addr Node Aries Blue Black Green\n0 0 c0-0c0s10n0 c0-0c0s10a0 0 0 1", "cannot be in slot 1"),
        (switch, "line 2: this port leads to 0000000000000002, which has no block"),
        (&format!("{switch}Ca 1 \"H-02\"\n[1] \"S-01\"[2]\n"), "line 2: s1:1 leads to"),
        (&TREE.replace("s[1-2]", "s[1-3]"), "line 3: no line defines the switch `s3`"),
        (&format!("{TREE}SwitchName=s1 Nodes=x\n"), "line 4: the switch `s1` is on line 1 already"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a\n", "a loop of switches"),
        ("SwitchName=a Nodes=cn[1-\n", "line 1: `Nodes`"),
        ("hello\n", "line 1: this is no topology that Cairn knows"),
        ("", "it is empty"),
    ] {
        refused(&place, &["fabric", "show", place.write("bad", text)], why);
    }
}

#[test]
fn a_damaged_table_of_boxfish_gets_its_line_and_the_cause() {
    let place = Cluster::empty();
    place.ok(&["fabric", "simulate", "--torus", "4x4x4", "--mapping", "block", "--out", "."]);
    let whole = std::fs::read_to_string(place.dir().join("block_links.yaml")).unwrap();
    let next = whole.lines().count() + 1;
    for (row, why) in [("9 0 0 0 0", "the file is cut off"), ("999 0 0 0 0 0 1 1 many\n", "`packets` cannot be `many`")]
    {
        place.write("block_links.yaml", &format!("{whole}{row}"));
        refused(&place, &["fabric", "show", "block_meta.yaml"], &format!("block_links.yaml, line {next}: {why}"));
    }
    for row in ["999 0 0 0 2 0 0 1 5\n", "999 0 0 3 0 0 4 1 5\n"] {
        place.write("block_links.yaml", &format!("{whole}{row}"));
        refused(&place, &["fabric", "show", "block_meta.yaml"], &format!("block_links.yaml, line {next}: "));
    }
}
