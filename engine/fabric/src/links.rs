//! The `links` stone, which turns records about routers, switches and hosts into records about links.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use cairn_core::expr::PerSchema;
use cairn_core::graph::compress;
use cairn_core::stones::template::Template;
use cairn_core::stones::{Context, Memory, Outline, Setup, Stone, StoneKind};
use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
use cairn_proto::{Batch, BatchBuilder, Field, Mono, Now, Record, Schema, SchemaError, Type};
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;

use crate::{End, Topology};

/// How long a file that could not be read is left alone.
const RETRY: Duration = Duration::from_secs(10);

type Judge = Box<dyn Fn(&Path) -> Result<(), String> + Send + Sync>;
static PERMIT: RwLock<Option<Judge>> = RwLock::new(None);

/// Limits what the `links` stones of this process may read.
pub fn restrict(permit: impl Fn(&Path) -> Result<(), String> + Send + Sync + 'static) {
    *PERMIT.write().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(permit));
}

/// The keys of the stone.
#[derive(Clone, Deserialize)]
pub struct Config {
    topology: PathBuf,
    system_map: Option<PathBuf>,
    #[serde(default)]
    sent: IndexMap<String, String>,
    #[serde(default)]
    received: IndexMap<String, String>,
    #[serde(default)]
    simulated: bool,
}

impl Config {
    fn paths(&self) -> Vec<PathBuf> {
        [&self.topology].into_iter().chain(&self.system_map).cloned().collect()
    }

    fn values(&self) -> IndexSet<&String> {
        self.sent.keys().chain(self.received.keys()).collect()
    }

    /// The schema of the output, with the units that `fields` have.
    fn schema<'a>(&self, name: &str, fields: impl Iterator<Item = &'a Field> + Clone) -> Result<Schema, SchemaError> {
        let value = |name: &String| {
            let pattern = Template::new(self.sent.get(name).or(self.received.get(name)).map_or("", String::as_str));
            Field::gauge(name, Type::F64)
                .unit(fields.clone().find(|it| pattern.fit(&it.name).is_some()).map_or("", |it| &it.unit))
        };
        let texts = ["source", "target", "class", "near"].map(|name| Field::gauge(name, Type::Str));
        let fields =
            [Field::key("link", Type::Str)].into_iter().chain(texts).chain(self.values().into_iter().map(value));
        Schema::new(name, fields.chain(self.simulated.then(|| Field::gauge("simulated", Type::Bool))))
    }
}

/// A topology, ready for looking up.
struct Index {
    topology: Topology,
    /// The link that leaves each port, and the one that arrives at it.
    ports: [HashMap<End, usize>; 2],
    /// Each link's name, and the hosts at its ends.
    labels: Vec<(String, String)>,
}

impl Index {
    fn read(config: &Config) -> Result<Index, String> {
        let permit = PERMIT.read().unwrap_or_else(PoisonError::into_inner);
        let run = crate::read(&config.paths(), &|path| permit.as_ref().map_or(Ok(()), |permit| permit(path)))?;
        let topology = std::sync::Arc::unwrap_or_clone(run.topology);
        let (mut ports, mut labels, mut near) = ([HashMap::new(), HashMap::new()], Vec::new(), HashMap::new());
        for (at, link) in topology.links.iter().enumerate() {
            let ends = [link.source.node, link.target.node];
            for (side, end) in [&link.source, &link.target].into_iter().enumerate() {
                // With no port, a counter fits only the one link that a host has.
                let (end, none) = (end.clone(), usize::MAX);
                ports[side].entry(end).and_modify(|link| *link = none).or_insert(at);
            }
            let hosts = || match ends.into_iter().find(|&node| topology.is_host(node)) {
                Some(host) => topology.name(host).into(),
                None => compress(ends.iter().flat_map(|&node| &topology.nodes[node].hosts)),
            };
            labels.push((topology.link_name(at), String::clone(near.entry(ends).or_insert_with(hosts))));
        }
        ports.iter_mut().for_each(|side| side.retain(|_, link| *link != usize::MAX));
        Ok(Index { topology, ports, labels })
    }

    /// The node that a record is about, and for a host the adapter. `guids` has those of hosts' devices.
    fn place(&self, record: Record<'_>, guids: &HashMap<String, u64>) -> Option<(usize, String)> {
        let named = ["router", "switch", "node", "guid"]
            .into_iter()
            .find_map(|key| Some(record.get(key)).filter(|it| !it.is_null()));
        let by_guid = |guid: u64| self.topology.guids.get(&guid).cloned();
        if let Some(name) = named.map(|it| it.as_str().map_or_else(|| it.to_string(), String::from)) {
            return self
                .topology
                .nodes
                .get_index_of(&name)
                .map(|node| (node, String::new()))
                .or_else(|| by_guid(guid(&name)?));
        }
        let (host, device) = (record.host(), record.get("device").as_str().unwrap_or_default().to_owned());
        let short = host.split('.').next().unwrap_or(host);
        let by_name =
            || Some(([host, short].into_iter().find_map(|it| self.topology.nodes.get_index_of(it))?, device.clone()));
        guids.get(&format!("{host} {device}")).and_then(|&guid| by_guid(guid)).or_else(by_name)
    }
}

/// Such as `0x7cfe9003003b4bde` or `7cfe:9003:003b:4bde`.
fn guid(text: &str) -> Option<u64> {
    u64::from_str_radix(&text.trim_start_matches("0x").replace(':', ""), 16).ok()
}

fn teaches(schema: &Schema) -> bool {
    ["device", "guid", "link_layer"].iter().all(|name| schema.position(name).is_some())
}

/// For each side and port that a schema's names give, the columns and the values that they become.
type Plan = IndexMap<(usize, String), Vec<(usize, usize)>>;

fn plan(config: &Config, schema: &Schema) -> Plan {
    let (mut plan, values) = (Plan::new(), config.values());
    for (side, table) in [&config.sent, &config.received].into_iter().enumerate() {
        for (value, pattern) in
            table.iter().filter_map(|(name, pattern)| Some((values.get_index_of(name)?, Template::new(pattern))))
        {
            for (column, field) in schema.fields().iter().enumerate().filter(|(_, field)| field.ty.is_number()) {
                let port =
                    pattern.fit(&field.name).map(|binding| pattern.places().map(|it| binding[it].as_str()).collect());
                port.into_iter().for_each(|port| plan.entry((side, port)).or_default().push((column, value)));
            }
        }
    }
    plan
}

/// The `links` stone.
pub struct Links {
    name: String,
    config: Config,
    /// Or else when it is read next.
    index: Result<Index, Mono>,
    plans: PerSchema<Option<(Plan, BatchBuilder)>>,
    guids: HashMap<String, u64>,
}

impl StoneKind for Links {
    type Config = Config;
    const ABOUT: About = About {
        name: "links",
        text: "Joins counters to the links of a topology, with one record for each directed link.\n\n\
               Each has the key `link`, its `source`, `target` and `class`, the hosts `near` it, and the values. A record \
               that fits no link is dropped and counted. [Fabrics](fabrics.md#from-counters-to-links) says how a record \
               finds its node and port.",
        keys: &[
            Key::required(
                "topology",
                "A topology file on the stone's host, under `--allow-read`. It is read when the stone starts.",
            ),
            Key::optional(
                "system_map",
                "none",
                "The output of `rtr --system-map`, for the hosts on each Aries router.",
            ),
            Key::optional(
                "sent",
                "none",
                "A table from a value's name to the field that has it for the link that leaves a port.",
            ),
            Key::optional(
                "received",
                "none",
                "The same for the link that arrives. In both, placeholders such as `{r}_{c}` give the port.",
            ),
            Key::optional("simulated", "`false`", "Adds the field `simulated`, so that views label the values."),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let (fields, mut problems) = (setup.shapes().flat_map(|shape| shape.schema.fields()), Problems::new());
        problems.extend(config.values().is_empty().then(|| Problem::new("give `sent` or `received`, or both")));
        for (key, table) in [("sent", &config.sent), ("received", &config.received)] {
            let fits = |pattern: &str| {
                fields.clone().any(|it| it.ty.is_number() && Template::new(pattern).fit(&it.name).is_some())
            };
            for (name, pattern) in table.iter().filter(|(_, it)| !fits(it) && setup.shapes().all(|shape| !shape.open)) {
                problems.push(
                    Problem::unknown("field", pattern, fields.clone().map(|it| it.name.as_str()))
                        .under(name)
                        .under(key),
                );
            }
        }
        let memory = if setup.shapes().any(|shape| teaches(&shape.schema)) { Memory::Other } else { Memory::None };
        let mut outline =
            Outline::new(vec![Shape::closed(config.schema(&setup.name, fields).map_err(Problem::from)?)], memory);
        outline.topology = config.paths();
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        let (plans, guids) = Default::default();
        Box::new(Links { name: setup.name.clone(), config: config.clone(), index: Err(Mono(0)), plans, guids })
    }
}

impl Stone for Links {
    fn push(&mut self, _: usize, batch: Batch, cx: &mut Context<'_>) {
        if teaches(batch.schema()) {
            let pair = |it: Record<'_>| {
                Some((format!("{} {}", it.host(), it.get("device").as_str()?), guid(it.get("guid").as_str()?)?))
            };
            return self.guids.extend(batch.records().filter_map(pair));
        }
        if self.index.as_ref().is_err_and(|&due| due <= cx.now.mono) {
            self.index = Index::read(&self.config).map_err(|why| cx.warn(why)).map_err(|()| cx.now.mono + RETRY);
        }
        let Ok(index) = &self.index else { return cx.dropped(batch.len() as u64, "the topology cannot be read") };
        let prepare = |schema: &Schema| {
            let out = self.config.schema(&self.name, schema.fields().iter()).ok()?;
            Some((plan(&self.config, schema), BatchBuilder::new(out))).filter(|(plan, _)| !plan.is_empty())
        };
        let Some((plan, out)) = self.plans.get(batch.schema(), prepare) else {
            return cx.dropped(batch.len() as u64, "it has none of the fields");
        };
        let (mut rows, mut unplaced, count) = (IndexMap::new(), 0, self.config.values().len());
        for record in batch.records() {
            let (place, own, mut is_placed) = (index.place(record, &self.guids), record.get("port"), false);
            let own = own.as_str().map_or_else(|| own.to_string(), String::from);
            for ((node, adapter), ((side, port), columns)) in
                place.iter().flat_map(|place| plan.iter().map(move |it| (place, it)))
            {
                let port = if port.is_empty() { &own } else { port };
                let port = if adapter.is_empty() { port.clone() } else { format!("{adapter}/{port}") };
                let unnamed = index.topology.is_host(*node).then(String::new);
                let link = [port]
                    .into_iter()
                    .chain(unnamed)
                    .find_map(|port| index.ports[*side].get(&End { node: *node, port }));
                let Some(&link) = link else { continue };
                // Where the file has no ports, a host's adapters add up, and one with no value leaves the sum unknown.
                let (_, values) = rows
                    .entry((link, *side, record.time(), record.host()))
                    .or_insert((record, vec![None::<f64>; count]));
                for &(column, value) in columns {
                    *values[value].get_or_insert(0.0) += record.at(column).as_f64().unwrap_or(f64::NAN);
                }
                is_placed = true;
            }
            unplaced += u64::from(!is_placed);
        }
        for ((at, ..), (record, values)) in rows {
            let (link, (name, near), mut row) = (&index.topology.links[at], &index.labels[at], out.row(record.stamp()));
            row.push(name.as_str())
                .push(index.topology.name(link.source.node))
                .push(index.topology.name(link.target.node));
            row.push(link.class.as_str()).push(Some(near.as_str()).filter(|near| !near.is_empty()));
            values.into_iter().for_each(|value| _ = row.push(value.filter(|sum| !sum.is_nan())));
            self.config.simulated.then(|| row.push(true));
        }
        cx.dropped(unplaced, "the topology has no such node or port");
        cx.emit(out.finish());
    }

    fn save(&self) -> Option<Vec<u8>> {
        serde_json::to_vec(&self.guids).ok().filter(|_| !self.guids.is_empty())
    }

    fn restore(&mut self, state: &[u8], _: Now) -> Result<(), String> {
        serde_json::from_slice(state).map(|guids| self.guids = guids).map_err(|error| error.to_string())
    }
}
