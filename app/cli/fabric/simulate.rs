//! `cairn fabric simulate`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use cairn_fabric::simulate::{self, Mapping, Outcome, Pattern};
use cairn_fabric::{Kind, Topology};
use serde_json::{Value, json};

use crate::cli::export::target::{Directory, Target};
use crate::cli::remote::show;
use crate::cli::{Global, table};

/// The busiest link is this busy, in the model that gives `stall_ratio`.
const PEAK_USE: f64 = 0.8;
const MOST_ROWS: usize = 10_000_000;

/// Make simulated counters from a pattern of traffic and a mapping of its ranks
///
/// With no flag but --out it runs pF3D's pattern on a torus of 8x4x4x16x2, under the default and the tiled mapping.
#[derive(clap::Args)]
pub struct Args {
    /// The directory for the files, which `cairn fabric view` opens
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A torus of this shape, with three or five axes [default: 8x4x4x16x2]
    #[arg(long, value_name = "SHAPE", group = "machine", value_delimiter = 'x')]
    torus: Vec<usize>,
    /// A dragonfly of so many groups, with 96 routers each and four hosts on a router
    #[arg(long, value_name = "GROUPS", group = "machine")]
    dragonfly: Option<usize>,
    /// A fat tree of so many leaves, with 16 hosts each
    #[arg(long, value_name = "LEAVES", group = "machine")]
    fat_tree: Option<usize>,
    /// The machine in this topology file
    #[arg(long, value_name = "FILE", group = "machine")]
    topology: Option<PathBuf>,
    /// pf3d, all-to-all, neighbours, bisection or incast
    #[arg(long, default_value = "pf3d")]
    pattern: Pattern,
    /// block, cyclic or random; on a torus also an order such as ABCDET, or tiled-4,4,4,4,2,1. Repeat it to compare
    /// [default: ABCDET and tiled on the default torus, and else block and random]
    #[arg(long)]
    mapping: Vec<Mapping>,
    /// The ranks on each host
    #[arg(long, value_name = "N", default_value = "32", value_parser = clap::value_parser!(u16).range(1..))]
    ranks_per_node: u16,
    /// Write so many times, over which the traffic swells [default: 1 on a torus, and else 6]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    steps: Option<u16>,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

/// The most packets on any link of each class, in one phase or in all.
fn peaks(topology: &Topology, packets: impl Fn(usize) -> f64) -> BTreeMap<&str, f64> {
    let mut peaks = BTreeMap::new();
    for (at, link) in topology.links.iter().enumerate() {
        let peak = peaks.entry(link.class.as_str()).or_insert(0.0_f64);
        *peak = peak.max((packets(at) * 1e4).round() / 1e4);
    }
    peaks
}

fn peak(topology: &Topology, outcome: &Outcome) -> f64 {
    peaks(topology, |link| outcome.total(link)).into_values().fold(0.0, f64::max)
}

fn report(topology: &Topology, outcome: &Outcome, first: &Outcome) -> Value {
    let phases = outcome.phases.iter().map(|phase| (phase.name, json!(peaks(topology, |link| phase.packets[link]))));
    let (own, base) = (peak(topology, outcome), peak(topology, first));
    let fall = (base > 0.0 && !std::ptr::eq(outcome, first)).then(|| (1e3 * (1.0 - own / base)).round() / 10.0);
    json!({ "mapping": outcome.name, "peak": own, "fall_percent": fall, "peaks": peaks(topology, |link| outcome.total(link)), "phases": Value::from_iter(phases) })
}

impl Args {
    /// With the text of its file, if the outcomes do not have it.
    fn machine(&self) -> Result<(Arc<Topology>, Option<String>), String> {
        let with_text = |(topology, text)| (topology, Some(text));
        match (&self.topology, self.dragonfly, self.fat_tree) {
            (Some(path), ..) => {
                let topology = cairn_fabric::read(std::slice::from_ref(path), &|_| Ok(()))?.topology;
                let text = cairn_proto::text::decode(&std::fs::read(path).map_err(|error| error.to_string())?)?;
                Ok((topology.clone(), Some(text).filter(|_| !matches!(topology.kind, Kind::Torus(_)))))
            }
            (_, Some(groups), _) => simulate::dragonfly(groups).map(with_text),
            (.., Some(leaves)) => simulate::fat_tree(leaves).map(with_text),
            _ => Ok((
                Arc::new(simulate::torus(if self.torus.is_empty() { &[8, 4, 4, 16, 2] } else { &self.torus })?),
                None,
            )),
        }
    }

    fn save(&self, files: impl Iterator<Item = (String, String)>) -> Result<()> {
        let Some(dir) = &self.out else { return Ok(()) };
        let (directory, mut targets) = (Directory::make(dir)?, Vec::new());
        for (name, text) in files {
            let target = Target::begin(&dir.join(name), self.force, None)?;
            std::fs::write(target.draft(), text)
                .with_context(|| format!("cannot write {}", target.path().display()))?;
            targets.push(target);
        }
        targets.into_iter().try_for_each(Target::publish).map(|()| directory.keep())
    }

    pub fn run(mut self, global: &Global) -> Result<ExitCode> {
        let (topology, text) = self.machine().map_err(Error::msg)?;
        let is_study = text.is_none() && topology.summary()["shape"] == json!([8, 4, 4, 16, 2]);
        if self.mapping.is_empty() {
            let usual = if is_study { ["ABCDET", "tiled"] } else { ["block", "random"] };
            self.mapping = usual.into_iter().map(str::parse).collect::<Result<_, String>>().map_err(Error::msg)?;
        }
        let steps = self.steps.map_or(if text.is_some() { 6 } else { 1 }, usize::from);
        ensure!(
            steps * topology.links.len() <= MOST_ROWS,
            "that would be more than {MOST_ROWS} rows; choose fewer steps"
        );
        let outcomes = self
            .mapping
            .iter()
            .map(|mapping| simulate::run(&topology, self.pattern, mapping, self.ranks_per_node.into()));
        let outcomes = outcomes.collect::<Result<Vec<_>, _>>().map_err(Error::msg)?;
        ensure!(
            (1..outcomes.len()).all(|at| !self.mapping[..at].contains(&self.mapping[at])),
            "a mapping is given twice"
        );
        let capacity = outcomes.iter().map(|outcome| peak(&topology, outcome)).fold(0.0, f64::max) / PEAK_USE;
        let routing = if text.is_none() {
            "dimension order, the shorter way round"
        } else {
            "shortest paths, shared evenly at each hop"
        };
        self.save(
            text.map(|text| ("topology.txt".into(), text))
                .into_iter()
                .chain(outcomes.iter().flat_map(|it| simulate::files(&topology, it, steps, capacity))),
        )?;
        let runs = Vec::from_iter(outcomes.iter().map(|outcome| report(&topology, outcome, &outcomes[0])));
        show(
            global,
            &json!({ "simulated": true, "topology": topology.summary(), "routing": routing, "runs": runs }),
            |out| {
                let shape = topology
                    .summary()
                    .get("shape")
                    .map(|shape| format!(" of {}", super::plain(shape).replace(", ", "x")));
                let kind = super::plain(&topology.summary()["kind"]);
                writeln!(
                    out,
                    "Simulated packets on a {kind}{}, with {} ranks on each host.\nRouting: {routing}.",
                    shape.unwrap_or_default(),
                    self.ranks_per_node
                )?;
                let row = |run: &Value| {
                    ["mapping", "peak", "fall_percent", "peaks"]
                        .map(|name| if run[name].is_null() { String::new() } else { super::plain(&run[name]) })
                };
                table::print(
                    out,
                    "\n",
                    ["MAPPING", "PEAK ON A LINK", "FALL, %", "PEAK OF EACH CLASS"],
                    runs.iter().map(row),
                )?;
                self.out
                    .iter()
                    .try_for_each(|dir| writeln!(out, "\nLook at them with: cairn fabric view {}", dir.display()))
            },
        )
    }
}
