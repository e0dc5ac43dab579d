//! What is worth showing of a graph with no set-up: by the kinds of its spies, whatever their names.

use cairn_core::graph::{Graph, HostSet, SpyDef, StoneDef};
use cairn_runtime::client::history::Table;
use serde::Serialize;

use super::source::spies_behind;
use super::{Colouring, Reduce};
use crate::series::Reading;

/// A stored stream that no usual chart reads gets its own if it has no more numbers than this.
const FEW_FIELDS: usize = 3;
const GPUS: &[&str] = &["nvml", "nvidia_smi", "amdgpu"];

struct Usual {
    title: &'static str,
    kinds: &'static [&'static str],
    fields: &'static [&'static str],
    of: Option<&'static str>,
    /// How its first field makes one number of a host, and from which records.
    whole: Option<(Reduce, Option<&'static str>)>,
}

const fn usual(title: &'static str, kinds: &'static [&'static str], fields: &'static [&'static str]) -> Usual {
    Usual { title, kinds, fields, of: None, whole: None }
}

const MAX: Option<(Reduce, Option<&str>)> = Some((Reduce::Max, None));
/// A bond or a partition repeats what its devices carry.
const PHYSICAL: Option<(Reduce, Option<&str>)> = Some((Reduce::Sum, Some("kind == 'physical'")));
const DISKS: Option<(Reduce, Option<&str>)> = Some((Reduce::Sum, Some("kind == 'disk'")));

const USUAL: &[Usual] = &[
    Usual { of: Some("total"), whole: MAX, ..usual("CPU use", &["cpu"], &["busy", "user", "system", "iowait"]) },
    Usual { of: Some("total"), ..usual("CPU per core", &["cores"], &["busy"]) },
    Usual { whole: MAX, ..usual("Memory", &["mem"], &["used", "cached", "total"]) },
    Usual { whole: MAX, ..usual("Load", &["load"], &["load1", "load5", "load15"]) },
    Usual { whole: PHYSICAL, ..usual("Network in", &["net"], &["rx_bytes"]) },
    Usual { whole: PHYSICAL, ..usual("Network out", &["net"], &["tx_bytes"]) },
    Usual { whole: DISKS, ..usual("Disk reads", &["disk"], &["read_bytes"]) },
    Usual { whole: DISKS, ..usual("Disk writes", &["disk"], &["write_bytes"]) },
    Usual { whole: Some((Reduce::Mean, None)), ..usual("GPU use", GPUS, &["utilization"]) },
    Usual { whole: MAX, ..usual("GPU memory", GPUS, &["memory_used"]) },
    Usual { whole: Some((Reduce::Sum, None)), ..usual("GPU power", GPUS, &["power"]) },
    Usual { whole: MAX, ..usual("GPU temperature", GPUS, &["temperature"]) },
];

/// One chart of a host.
#[derive(Serialize)]
pub struct Panel {
    pub title: String,
    /// The spy that it shows.
    pub spy: Option<String>,
    /// What to watch for its live part.
    pub reading: Reading,
    /// Where its past is, if that is kept.
    pub table: Option<String>,
}

/// Each usual chart with each spy that can fill it, and its title. Where there are several, that names the spy.
fn matches<'a>(spies: &[&'a SpyDef]) -> Vec<(&'static Usual, &'a SpyDef, String)> {
    let each = USUAL.iter().flat_map(|usual| {
        let able = Vec::from_iter(spies.iter().filter(|spy| usual.kinds.contains(&spy.kind)));
        let is_only = able.len() == 1;
        able.into_iter().map(move |&spy| {
            (usual, spy, if is_only { usual.title.into() } else { format!("{} ({})", usual.title, spy.name) })
        })
    });
    each.collect()
}

/// The usual ways to give each host one number, with their titles. Those of spies that are off come last.
pub fn colourings(graph: &Graph) -> Vec<(String, Colouring)> {
    let colouring = |(usual, spy, title): (&Usual, &SpyDef, String)| {
        let (reduce, condition) = usual.whole?;
        let (stream, field, of) = (spy.name.clone(), usual.fields[0].into(), usual.of.map(String::from));
        Some((title, Colouring { stream, field, of, reduce, condition: condition.map(String::from) }))
    };
    let mut all = matches(&Vec::from_iter(&graph.spies));
    all.sort_by_key(|(_, spy, _)| !spy.enabled);
    all.into_iter().filter_map(colouring).collect()
}

/// Whether a stone's records still say all that its input did.
fn keeps_meaning(stone: &StoneDef) -> bool {
    let is_delta = stone.section.get("as").and_then(toml::Value::as_str) == Some("delta");
    matches!(stone.kind, "bridge" | "buffer")
        || stone.kind == "rate" && !is_delta && !stone.section.contains_key("fields")
}

/// The charts for some hosts, or for any.
pub fn panels(graph: &Graph, tables: &[Table], hosts: Option<&HostSet>) -> Vec<Panel> {
    let is_there = |spy: &&SpyDef| hosts.is_none_or(|hosts| !hosts.intersection(&spy.on).is_empty());
    let panel = |(usual, spy, title): (&Usual, &SpyDef, String)| {
        let has_it = |table: &&Table| {
            let behind = graph.stream(&table.stream).map(|id| spies_behind(graph, id, keeps_meaning));
            let has = |name: &&str| table.columns.iter().any(|column| column.field == *name);
            behind.is_ok_and(|spies| spies.len() == 1 && spies[0].name == spy.name) && usual.fields.iter().all(has)
        };
        let table = tables.iter().filter(has_it).min_by_key(|table| table.stream != spy.name);
        let (fields, of) = (usual.fields.iter().map(|&name| name.into()).collect(), usual.of.map(String::from));
        let reading = Reading { stream: spy.name.clone(), fields, of };
        Panel { title, spy: Some(spy.name.clone()), reading, table: table.map(|table| table.name.clone()) }
    };
    let mut panels =
        Vec::from_iter(matches(&Vec::from_iter(graph.spies.iter().filter(is_there))).into_iter().map(panel));
    for table in tables {
        let numbers = table.columns.iter().filter(|it| it.role != "key" && !it.r#type.starts_with("string"));
        let fields = Vec::from_iter(numbers.map(|column| column.field.clone()));
        let spies = graph.stream(&table.stream).map(|id| spies_behind(graph, id, |_| true)).unwrap_or_default();
        let is_sampled =
            spies.into_iter().filter(is_there).any(|spy| spy.blueprint.outline.has_interval() && !spy.implicit);
        let is_shown = panels.iter().any(|panel| panel.table.as_ref() == Some(&table.name));
        if is_sampled && !is_shown && (1..=FEW_FIELDS).contains(&fields.len()) {
            panels.extend(fields.into_iter().map(|field| Panel {
                title: format!("{} · {field}", table.stream),
                spy: None,
                reading: Reading { stream: table.stream.clone(), fields: vec![field], of: None },
                table: Some(table.name.clone()),
            }));
        }
    }
    panels
}
