//! The `tag` stone, which adds to each record the job that it is about.

use std::collections::BTreeMap;

use cairn_proto::kind::{About, Problem, Problems, Shape};
use cairn_proto::{Batch, BatchBuilder, Field, Now, Record, Schema, SchemaError, Time, Type, Value};
use cairn_spies::jobs::{Account, cpu_ranges};
use serde::{Deserialize, Serialize};

use super::{Context, Memory, Outline, Setup, Stone, StoneKind, state};
use crate::expr::PerSchema;

const VERSION: u8 = 1;
/// How many lists of each host are kept, for records that come after a newer one.
const KEPT: usize = 8;

#[derive(Deserialize)]
pub(super) struct NoKeys {}

#[derive(Serialize, Deserialize)]
struct Job {
    id: String,
    uid: Option<u64>,
    cpus: Option<Vec<(u64, u64)>>,
    gpus: Vec<String>,
}

pub(super) struct Tag {
    name: String,
    /// The position of the list of jobs in `from`.
    list: usize,
    /// For each host, its jobs from each time on.
    hosts: BTreeMap<String, Vec<(Time, Vec<Job>)>>,
    schemas: PerSchema<Result<Schema, SchemaError>>,
}

/// Whether these are the records of a `jobs` spy's `NAME.info`.
pub(super) fn is_list(shape: &Shape) -> bool {
    let has = |name: &str| shape.schema.position(name).is_some();
    has("job") && has("gpu_uuids") && !has("source")
}

fn tagged(name: &str, schema: &Schema) -> Result<Schema, SchemaError> {
    Schema::new(name, schema.fields().iter().cloned().chain([Field::key("job", Type::Str)]))
}

impl StoneKind for Tag {
    type Config = NoKeys;
    const ABOUT: About = About {
        name: "tag",
        text: "Adds the key `job` to any records. The last stream in `from` is the `NAME.info` of a `jobs` spy.\n\n\
               A record with a `uuid` gets the job that has this GPU, one with a `uid` that user's job, and one with a \
               `cpu` the job whose cpuset has it. Any other gets the host's only job. Where none or several fit, `job` is \
               null. Put it before any bridge, so that it knows of a job as that begins, and after a `rate`.",
        keys: &[],
    };

    fn check(_: &NoKeys, setup: &Setup) -> Result<Outline, Problems> {
        let inputs =
            setup.inputs.split_last().filter(|(list, rest)| !rest.is_empty() && list.shapes.iter().all(is_list));
        let wrong = || Problem::new("a `tag` needs the records, and then the list of jobs");
        let (_, inputs) =
            inputs.ok_or_else(|| wrong().help("write it like `from = [\"cpu\", \"jobs.info\"]`").under("from"))?;
        let reshape = |shape: &Shape| {
            let mut shape = shape.clone();
            let taken =
                |error| Problem::new(format!("`{}` cannot be tagged: {error}", shape.schema.name())).under("from");
            shape.schema = tagged(&setup.name, &shape.schema).map_err(taken)?;
            Ok::<_, Problem>(shape)
        };
        let shapes = inputs.iter().flat_map(|input| &input.shapes).map(reshape).collect::<Result<_, _>>()?;
        Ok(Outline::new(shapes, Memory::Other))
    }

    fn build(_: &NoKeys, setup: &Setup) -> Box<dyn Stone> {
        let (name, list) = (setup.name.clone(), setup.inputs.len() - 1);
        Box::new(Tag { name, list, hosts: BTreeMap::new(), schemas: PerSchema::default() })
    }
}

impl Tag {
    /// The rows of one host and time are one list. That of a host with no job has one row of nulls.
    fn learn(&mut self, record: Record<'_>) {
        let (row, lists) = (Account::of(record), self.hosts.entry(record.host().into()).or_default());
        if lists.last().is_none_or(|(time, _)| *time != record.time()) {
            lists.drain(..(lists.len() + 1).saturating_sub(KEPT));
            lists.push((record.time(), Vec::new()));
        }
        let Some(((_, jobs), id)) = lists.last_mut().zip(row.text("job")) else { return };
        jobs.retain(|job| job.id != id);
        let (cpus, gpus) =
            (row.text("cpu_list").and_then(cpu_ranges), row.list("gpu_uuids").map(String::from).collect());
        jobs.push(Job { id: id.into(), uid: row.count("uid"), cpus, gpus });
    }

    fn job_of(&self, record: Record<'_>, [uuid, uid, core]: [Option<usize>; 3]) -> Option<&str> {
        let (_, jobs) = self.hosts.get(record.host())?.iter().rfind(|(time, _)| *time <= record.time())?;
        let [uuid, uid, core] = [uuid, uid, core].map(|at| at.map_or(Value::Null, |at| record.at(at)));
        let mut fitting =
            jobs.iter().filter(|job| match (uuid.as_str(), uid.as_u64(), core.as_u64().zip(job.cpus.as_ref())) {
                (Some(uuid), ..) => job.gpus.iter().any(|own| own == uuid),
                (_, Some(uid), _) => job.uid == Some(uid),
                (.., Some((core, cpus))) => cpus.iter().any(|&(first, last)| (first..=last).contains(&core)),
                _ => true,
            });
        fitting.next().filter(|_| fitting.next().is_none()).map(|job| job.id.as_str())
    }
}

impl Stone for Tag {
    fn push(&mut self, input: usize, batch: Batch, cx: &mut Context<'_>) {
        if input == self.list {
            return batch.records().for_each(|record| self.learn(record));
        }
        let Ok(schema) = self.schemas.get(batch.schema(), |schema| tagged(&self.name, schema)).clone() else {
            return cx.dropped(batch.len() as u64, "they have a field `job` already");
        };
        let (mut rows, clues) =
            (BatchBuilder::new(schema), ["uuid", "uid", "cpu"].map(|name| batch.schema().position(name)));
        for record in batch.records() {
            let mut row = rows.row(record.stamp());
            record.fields().for_each(|(_, value)| _ = row.push(value));
            row.push(self.job_of(record, clues));
        }
        cx.emit(rows.finish());
    }

    fn save(&self) -> Option<Vec<u8>> {
        state::save(VERSION, &self.hosts)
    }

    fn restore(&mut self, state: &[u8], _: Now) -> Result<(), String> {
        state::load(VERSION, state).map(|hosts| self.hosts = hosts)
    }
}
