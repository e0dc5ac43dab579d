//! The files of a simulation: a run of Boxfish for a torus, and else the records of a `links` stone as CSV.

use std::fmt::Write;
use std::time::Duration;

use cairn_proto::Time;

use super::Outcome;
use crate::{Kind, Topology};

/// The first of January 2026.
const START: u64 = 1_767_225_600;
const STEP_SECONDS: u64 = 10;
/// The groups of each phase that are written as communicators.
const MOST_COMMUNICATORS: usize = 16;

/// Each step's time, and the share of the traffic that it has. That swells to all of it in the last.
fn steps(count: usize) -> impl Iterator<Item = (u64, f64)> {
    (1..=count).map(move |step| (START + STEP_SECONDS * step as u64, step as f64 / count as f64))
}

fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}

/// The names and texts of the files of one outcome. `capacity` is the packets at which a link would stall for ever.
pub fn files(topology: &Topology, outcome: &Outcome, count: usize, capacity: f64) -> Vec<(String, String)> {
    let Kind::Torus(axes) = &topology.kind else {
        let mut text = String::from("time,link,stall_ratio,packets,simulated\n");
        for ((seconds, share), link) in
            steps(count).flat_map(|step| (0..topology.links.len()).map(move |link| (step, link)))
        {
            let (packets, time) = (share * outcome.total(link), Time(0) + Duration::from_secs(seconds));
            let stalls = if packets > 0.0 { format!("{:.4e}", packets / (capacity - packets)) } else { String::new() };
            _ = writeln!(
                text,
                "{time},\"{}\",{stalls},{},true",
                topology.link_name(link).replace('"', "\"\""),
                rounded(packets)
            );
        }
        return vec![(format!("{}.csv", outcome.name), text)];
    };
    boxfish(topology, &Vec::from_iter(axes.iter().map(|axis| (axis.0.as_str(), axis.1))), outcome, count)
}

fn boxfish(topology: &Topology, axes: &[(&str, usize)], outcome: &Outcome, count: usize) -> Vec<(String, String)> {
    let (name, each) = (&outcome.name, |form: &dyn Fn(&str, usize) -> String, between: &str| {
        Vec::from_iter(axes.iter().map(|&(axis, size)| form(axis, size))).join(between)
    });
    let head = |columns: &str| {
        let column = |name: &str| {
            format!(
                "- [{name}, {}]\n",
                match name {
                    "packets" | "sent" => "float64",
                    "time" => "int64",
                    "communicator" => "S32",
                    _ => "int32",
                }
            )
        };
        format!("---\nkey: \"{name}\"\n---\n{}...\n", String::from_iter(columns.split_whitespace().map(column)))
    };
    let (timed, place) = (if count > 1 { "time" } else { "" }, |node: usize| topology.name(node).replace(',', " "));
    let [own, sources, targets] = ["", "s", "t"].map(|lead| each(&|axis, _| format!("{lead}{axis}"), " "));
    let (mut nodes, mut links) = (
        head(&format!("nodeid {own} code_region {timed} sent")),
        head(&format!("linkid {sources} {targets} code_region {timed} packets")),
    );
    let (mut ranks, mut groups) = (head("mpirank nodeid"), head("mpirank communicator"));
    for (region, phase) in (1..).zip(&outcome.phases) {
        for (seconds, share) in steps(count) {
            let when = if count > 1 { format!("{region} {seconds}") } else { format!("{region}") };
            phase.sent.iter().enumerate().for_each(|(node, sent)| {
                _ = writeln!(nodes, "{node} {} {when} {}", place(node), rounded(share * sent))
            });
            for (at, link) in topology.links.iter().enumerate() {
                _ = writeln!(
                    links,
                    "{at} {} {} {when} {}",
                    place(link.source.node),
                    place(link.target.node),
                    rounded(share * phase.packets[at])
                );
            }
        }
        for (at, group) in phase.groups.iter().enumerate().take(MOST_COMMUNICATORS) {
            group.iter().for_each(|rank| _ = writeln!(groups, "{rank} {}{at}", phase.name));
        }
    }
    outcome.nodes.iter().enumerate().for_each(|(rank, node)| _ = writeln!(ranks, "{rank} {node}"));
    let [names, sizes] = [each(&|axis, _| axis.into(), ", "), each(&|axis, size| format!("{axis}: {size}"), ", ")];
    let [sources, targets] = ["s", "t"].map(|lead| each(&|axis, _| format!("{axis}: {lead}{axis}"), ", "));
    let (node, rank) = ("- {domain: HW, type: NODE, field: nodeid}", "- {domain: COMM, type: RANK, field: mpirank}");
    let documents = [
        format!(
            "key: \"{name}\"\nsimulated: true\nhardware:\n  network: torus\n  coords: [{names}]\n  dim: {{{sizes}}}\n  coords_table: {name}_nodes.yaml\n  \
             source_coords: {{{sources}}}\n  destination_coords: {{{targets}}}\n  link_coords_table: {name}_links.yaml"
        ),
        format!("filetype: table\nfilename: {name}_nodes.yaml\ndomain: HW\ntype: NODE\nfield: nodeid\nflags: 0"),
        format!("filetype: table\nfilename: {name}_links.yaml\ndomain: HW\ntype: LINK\nfield: linkid\nflags: 0"),
        format!("filetype: projection\ntype: file\nfilename: {name}_ranks.yaml\nsubdomain:\n{node}\n{rank}\nflags: 0"),
        format!(
            "filetype: projection\ntype: file\nfilename: {name}_groups.yaml\nsubdomain:\n{rank}\n- {{domain: COMM, type: COMMUNICATOR, field: communicator}}\nflags: 0"
        ),
        format!(
            "filetype: projection\ntype: node link\nnode_policy: Source\nlink_policy: Source\nsubdomain:\n{node}\n- {{domain: HW, type: LINK, field: linkid}}\nflags: 0"
        ),
    ];
    let meta = format!("---\n{}\n...\n", documents.join("\n---\n"));
    [("meta", meta), ("nodes", nodes), ("links", links), ("ranks", ranks), ("groups", groups)]
        .map(|(part, text)| (format!("{name}_{part}.yaml"), text))
        .into()
}
