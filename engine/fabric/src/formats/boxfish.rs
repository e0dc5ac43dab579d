//! A run of Boxfish on a torus: its meta file, and the tables that it names.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use cairn_proto::Time;
use indexmap::IndexMap;
use yaml_rust2::Yaml;

use super::boxfish_table::{Cells, Sheet, documents, text};
use super::{File, MAX_NODES, Permit};
use crate::run::Row;
use crate::{End, Group, Run, Table, Topology};

pub(super) fn is_sign(line: &str) -> bool {
    line.starts_with("hardware:") || line.starts_with("filetype:")
}

/// What the ids of a table stand for.
type Ids = HashMap<String, usize>;

struct Meta<'a> {
    file: &'a File,
    permit: Permit<'a>,
    documents: Vec<Yaml>,
    axes: Vec<(String, usize)>,
}

impl Meta<'_> {
    fn hardware(&self) -> &Yaml {
        &self.documents[0]["hardware"]
    }

    /// An error at the first line with a key, or else at the first of all.
    fn fault(&self, key: &str, why: &str) -> String {
        let line = self.file.lines().find(|line| line.text.contains(&format!("{key}:")));
        self.file.fault_at(line.map_or(1, |line| line.number), format!("`{key}` {why}"))
    }

    fn named(&self, map: &Yaml, key: &str) -> Result<String, String> {
        text(&map[key]).ok_or_else(|| self.fault(key, "is missing, or is no name"))
    }

    fn sheet(&self, name: &str) -> Result<Sheet, String> {
        let sheet = Sheet::new(File::read(&self.file.path.parent().unwrap_or(Path::new("")).join(name), self.permit)?)?;
        match sheet.key.as_ref().zip(text(&self.documents[0]["key"])).filter(|(own, key)| *own != key) {
            Some((own, key)) => {
                Err(sheet.file.fault(format!("it is of the run `{own}`, and the meta file of `{key}`")))
            }
            None => Ok(sheet),
        }
    }

    fn tables(&self, kind: &str) -> impl Iterator<Item = &Yaml> {
        self.documents
            .iter()
            .filter(move |it| it["filetype"].as_str() == Some("table") && it["type"].as_str() == Some(kind))
    }

    fn read_axes(&self) -> Result<Vec<(String, usize)>, String> {
        if self.hardware()["network"].as_str() != Some("torus") {
            return Err(self.fault("network", "must be `torus`, under `hardware`"));
        }
        let names =
            self.hardware()["coords"].as_vec().and_then(|names| names.iter().map(text).collect::<Option<Vec<_>>>());
        let names = names.filter(|names| [3, 5].contains(&BTreeSet::from_iter(names).len()) && names.len() % 2 == 1);
        let sized = |name: String| {
            let size = self.hardware()["dim"][name.as_str()].as_i64().filter(|size| (1..=256).contains(size));
            Ok((
                name.clone(),
                size.ok_or_else(|| self.fault("dim", &format!("needs a size from 1 to 256 for `{name}`")))? as usize,
            ))
        };
        let axes = names.ok_or_else(|| self.fault("coords", "must name three or five axes"))?.into_iter().map(sized);
        let axes = axes.collect::<Result<Vec<_>, String>>()?;
        match axes.iter().map(|axis| axis.1).product::<usize>() > MAX_NODES
            || axes.get(4).is_some_and(|fifth| fifth.1 > 2)
        {
            true => Err(self.fault("dim", &format!("may give {MAX_NODES} nodes, and the fifth axis a size of 2"))),
            false => Ok(axes),
        }
    }

    /// The node at the coordinates in some columns.
    fn node(&self, row: &Cells<'_>, columns: &[usize]) -> Result<usize, String> {
        self.axes.iter().zip(columns).try_fold(0, |node, ((name, size), &column)| {
            match row.number::<usize>(column)? {
                at if at < *size => Ok(node * size + at),
                at => Err(row.line.fault(format!("`{name}` is {at}, and the torus has the size {size} there"))),
            }
        })
    }

    /// The columns of the coordinates that `key` names, or without one of those named like the axes.
    fn coordinates(&self, sheet: &Sheet, key: Option<&str>) -> Result<Vec<usize>, String> {
        let name = |axis: &str| {
            key.map_or(Ok(axis.into()), |key| {
                text(&self.hardware()[key][axis]).ok_or_else(|| self.fault(key, "needs a column for each axis"))
            })
        };
        self.axes.iter().map(|(axis, _)| sheet.require(&name(axis)?)).collect()
    }

    /// Reads all tables of a kind. The one that `key` names has the coordinates, which `place` turns into a position.
    fn read(
        &self,
        (kind, key, ends): (&str, &str, &[Option<&str>]),
        mut place: impl FnMut(&Cells<'_>, &[usize], Option<usize>) -> Result<usize, String>,
        jobs: &mut IndexMap<String, BTreeSet<usize>>,
    ) -> Result<(Table, Ids), String> {
        let (first, mut table, mut ids) = (self.named(self.hardware(), key)?, Table::default(), Ids::new());
        let mut listed = Vec::from_iter(self.tables(kind));
        listed.sort_by_key(|it| text(&it["filename"]).as_ref() != Some(&first));
        if listed.first().and_then(|it| text(&it["filename"])).as_ref() != Some(&first) {
            return Err(self
                .fault(key, &format!("names `{first}`, which is no table of the type {kind}; is the file cut off?")));
        }
        for (number, about) in listed.into_iter().enumerate() {
            let sheet = self.sheet(&self.named(about, "filename")?)?;
            let (id, [region, time, job]) = (
                sheet.require(&self.named(about, "field")?)?,
                ["code_region", "time", "job"].map(|it| sheet.position(it)),
            );
            let columns = ends.iter().map(|end| self.coordinates(&sheet, *end)).collect::<Result<Vec<_>, _>>();
            let columns = if number == 0 { columns? } else { columns.unwrap_or_default() };
            let is_value = |at: &usize| {
                sheet.columns[*at].1
                    && ![Some(id), region, time, job].contains(&Some(*at))
                    && !columns.concat().contains(at)
            };
            let fields = Vec::from_iter(
                (0..sheet.columns.len()).filter(is_value).map(|at| (at, table.declare(&sheet.columns[at].0, ""))),
            );
            for row in sheet.rows() {
                let row = row?;
                let known = ids.get(row.cells[id]).copied();
                let at = match number {
                    0 => place(
                        &row,
                        &columns.iter().map(|it| self.node(&row, it)).collect::<Result<Vec<_>, _>>()?,
                        known,
                    )?,
                    _ => known.ok_or_else(|| row.line.fault(format!("{first} has no id {}", row.cells[id])))?,
                };
                match known {
                    Some(known) if known != at => {
                        return Err(row.line.fault(format!("the id {} had other coordinates before", row.cells[id])));
                    }
                    Some(_) => {}
                    None => _ = ids.insert(row.cells[id].into(), at),
                }
                let time = time
                    .map(|it| row.number::<f64>(it))
                    .transpose()?
                    .map(|seconds| Time(((seconds * 1e3).round() as i64).saturating_mul(1_000_000)));
                let values = fields.iter().map(|&(column, field)| {
                    Ok((field, Some(row.number::<f64>(column)?).filter(|it| it.is_finite()).unwrap_or(f64::NAN)))
                });
                let region = region.map(|it| row.number(it)).transpose()?;
                table.push(Row { id: at, region, time, interval: None }, values.collect::<Result<Vec<_>, String>>()?);
                job.filter(|_| kind == "NODE")
                    .inspect(|&job| _ = jobs.entry(row.cells[job].into()).or_default().insert(at));
            }
        }
        Ok((table, ids))
    }

    /// Each row of the projections from one type of id to another.
    fn project(
        &self,
        types: [&str; 2],
        mut each: impl FnMut(&Cells<'_>, [&str; 2]) -> Result<(), String>,
    ) -> Result<(), String> {
        for about in self.documents.iter().filter(|it| it["type"].as_str() == Some("file")) {
            let field = |kind| {
                text(&about["subdomain"].as_vec()?.iter().find(|it| it["type"].as_str() == Some(kind))?["field"])
            };
            let [Some(from), Some(to)] = types.map(field) else { continue };
            let sheet = self.sheet(&self.named(about, "filename")?)?;
            let columns = [sheet.require(&from)?, sheet.require(&to)?];
            sheet.rows().try_for_each(|row| row.and_then(|row| each(&row, columns.map(|at| row.cells[at]))))?;
        }
        Ok(())
    }

    fn communicators(&self, nodes: &Ids) -> Result<IndexMap<String, BTreeSet<usize>>, String> {
        let (mut ranks, mut all) = (Ids::new(), IndexMap::<String, BTreeSet<usize>>::new());
        self.project(["RANK", "NODE"], |row, [rank, node]| {
            let at = nodes
                .get(node)
                .ok_or_else(|| row.line.fault(format!("there is no node {node}; is the table of nodes cut off?")))?;
            ranks.insert(rank.into(), *at);
            Ok(())
        })?;
        self.project(["RANK", "COMMUNICATOR"], |row, [rank, communicator]| {
            let at =
                ranks.get(rank).ok_or_else(|| row.line.fault(format!("no projection puts rank {rank} on a node")))?;
            all.entry(communicator.into()).or_default().insert(*at);
            Ok(())
        })?;
        Ok(all)
    }
}

pub(super) fn parse(file: &File, permit: Permit<'_>) -> Result<Run, String> {
    let mut meta = Meta { file, permit, documents: documents(file)?.0, axes: Vec::new() };
    meta.documents.retain(|document| document.as_hash().is_some());
    if meta.documents.is_empty() {
        return Err(file.fault("expected YAML with `hardware` before the line `...`"));
    }
    meta.axes = meta.read_axes()?;
    let (mut topology, mut jobs, mut taken) =
        (Topology::torus(meta.axes.clone()), IndexMap::new(), HashMap::<End, usize>::new());
    let (nodes, node_ids) = meta.read(("NODE", "coords_table", &[None]), |_, nodes, _| Ok(nodes[0]), &mut jobs)?;
    let place = |row: &Cells<'_>, ends: &[usize], known: Option<usize>| {
        if let Some(known) =
            known.filter(|&at| [topology.links[at].source.node, topology.links[at].target.node] == ends)
        {
            return Ok(known);
        }
        let mut link = topology
            .step(ends[0], ends[1])
            .ok_or_else(|| row.line.fault("the ends of this link are not neighbours"))?;
        // On an axis of size 2 the link that wraps around has the same ends as the direct one.
        let uses = taken.entry(link.source.clone()).and_modify(|uses| *uses += 1).or_insert(1);
        link.source.port += &if *uses > 1 { uses.to_string() } else { String::new() };
        topology.links.push(link);
        Ok(topology.links.len() - 1)
    };
    let ends = [Some("source_coords"), Some("destination_coords")];
    let (links, _) = meta.read(("LINK", "link_coords_table", &ends), place, &mut jobs)?;
    let (unlisted, linked) = (
        topology.nodes.len().saturating_sub(node_ids.len()),
        BTreeSet::from_iter(topology.links.iter().map(|it| it.source.node)),
    );
    topology.notes.extend((unlisted > 0).then(|| format!("nodes of the torus that its table lacks: {unlisted}")));
    let unlinked = topology.nodes.len() - linked.len();
    topology
        .notes
        .extend((unlinked > 0).then(|| format!("nodes with no link: {unlinked}; the table of links may be cut off")));
    let policy = meta.documents.iter().find_map(|it| it["link_policy"].as_str()).unwrap_or("Both");
    let groups = [("job", jobs), ("communicator", meta.communicators(&node_ids)?)].into_iter();
    let groups =
        groups.flat_map(|(kind, all)| all.into_iter().map(move |(name, nodes)| Group { kind, name, nodes })).collect();
    let (belongs, is_simulated) =
        ((policy != "Destination", policy != "Source"), meta.documents[0]["simulated"].as_bool() == Some(true));
    let name = text(&meta.documents[0]["key"]).unwrap_or_else(|| file.path.display().to_string());
    Ok(Run { links, nodes, groups, belongs, is_simulated, ..Run::new(&name, Arc::new(topology)) })
}
