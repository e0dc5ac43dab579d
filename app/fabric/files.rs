//! Runs from files: Boxfish's, or a topology with records of its links in CSV or JSON Lines.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cairn_core::Registry;
use cairn_fabric::views::Choice;
use cairn_fabric::{Moment, Run, Table};
use cairn_proto::text::{count, printable};
use cairn_proto::{Stamp, Time};
use cairn_spies::Sample;

use super::{Opened, Point, Source, Times, millis};

pub struct Files(Vec<(Arc<Run>, Vec<String>)>);

fn has_values(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| ["csv", "tsv", "jsonl", "json"].iter().any(|known| it.eq_ignore_ascii_case(known)))
}

fn is_boxfish(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "yaml" || it == "yml")
}

/// A directory stands for the meta files in it, or else for what `cairn fabric simulate` puts there.
fn expand(path: &Path) -> Result<Vec<PathBuf>> {
    let Ok(entries) = std::fs::read_dir(path) else { return Ok(vec![path.into()]) };
    let is_meant = |path: &PathBuf| {
        has_values(path) || path.ends_with("topology.txt") || path.to_string_lossy().ends_with("meta.yaml")
    };
    let mut found = Vec::from_iter(entries.flatten().map(|entry| entry.path()).filter(is_meant));
    ensure!(!found.is_empty(), "{} has no topology.txt and no meta file of Boxfish; name the files", path.display());
    found.sort();
    Ok(found)
}

/// Reads as the `file` spy does. A record with no time gets the earliest that there is.
fn add_values(run: &mut Run, path: &Path, registry: &Registry) -> Result<Vec<String>> {
    std::fs::File::open(path)?;
    let kind = registry.spies().iter().find(|kind| kind.about.name == "file").context("there is no `file` spy")?;
    let keys = toml::Table::from_iter([("path".into(), path.to_str().context("its name is not UTF-8")?.into())]);
    let blueprint = kind.configure("values", &keys, &mut Vec::new()).context("the `file` spy refuses it")?;
    let (mut spy, names, began) =
        (blueprint.build(&Default::default())?, run.topology.link_names(), crate::when::now());
    let (mut out, mut unknown, mut all) = (Sample::new(Stamp::event(began, "")), 0, 0);
    while !out.ended {
        spy.sample(&mut out)?;
        ensure!(out.rejected == 0, "{}", out.complaints.first().map_or("a line cannot be read", String::as_str));
        for batch in out.batches.drain(..) {
            let has_links = batch.schema().fields().iter().any(|field| field.name.eq_ignore_ascii_case("link"));
            ensure!(has_links, "it has no column `link`");
            let has_times = !(began..=crate::when::now()).contains(&batch.record(0).time());
            (unknown, all) = (unknown + run.take(&batch, &names, has_times), all + batch.len());
        }
    }
    ensure!(unknown < all, "it has no record of a link of this topology");
    Ok(Vec::from_iter(
        (unknown > 0).then(|| format!("{}: the topology lacks the links of {}.", run.name, count(unknown, "record"))),
    ))
}

impl Files {
    pub fn read(paths: &[PathBuf], registry: &Registry) -> Result<Files> {
        let paths = paths.iter().map(|path| expand(path)).collect::<Result<Vec<_>>>()?.concat();
        let (values, topologies): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| has_values(path));
        let read = |paths: &[PathBuf]| cairn_fabric::read(paths, &|_| Ok(())).map_err(anyhow::Error::msg);
        let mut runs = match &topologies[..] {
            [] => bail!("values need a topology file too"),
            all if all.iter().all(|path| is_boxfish(path)) => {
                all.chunks(1).map(|path| Ok((read(path)?, Vec::new()))).collect::<Result<_>>()?
            }
            all => vec![(read(all)?, Vec::new())],
        };
        let topology = runs[0].0.topology.clone();
        runs.retain(|(run, _)| values.is_empty() || run.links.names().next().is_some());
        for path in values {
            let mut run = Run::new(&path.file_stem().unwrap_or_default().to_string_lossy(), topology.clone());
            let notes = add_values(&mut run, &path, registry).map_err(|why| {
                let (name, why) = (path.display().to_string(), format!("{why:#}"));
                anyhow!("{}", printable(&if why.starts_with(&name) { why } else { format!("{name}: {why}") }))
            })?;
            runs.push((run, notes));
        }
        runs.iter_mut().flat_map(|(run, _)| [&mut run.links, &mut run.nodes]).for_each(Table::infer_intervals);
        for at in 1..runs.len() {
            if runs[..at].iter().any(|earlier| earlier.0.name == runs[at].0.name) {
                runs[at].0.name += &format!(" ({})", at + 1);
            }
        }
        Ok(Files(runs.into_iter().map(|(run, notes)| (Arc::new(run), notes)).collect()))
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.0.iter().map(|(run, _)| &**run)
    }

    fn find(&self, name: &str) -> Result<&(Arc<Run>, Vec<String>)> {
        self.0.iter().find(|(run, _)| run.name == name).context("there is no such run")
    }
}

impl Source for Files {
    fn names(&self) -> Vec<String> {
        self.runs().map(|run| run.name.clone()).collect()
    }

    fn times(&self, name: &str, _: Time) -> Option<Times> {
        self.find(name).ok()?.0.links.times()
    }

    fn open(&self, name: &str, time: Option<Time>, _: &Choice) -> Result<Opened> {
        let (run, notes) = self.find(name)?.clone();
        let moment =
            run.links.times().map_or(Moment::Whole, |(_, last, _)| time.map_or(Moment::Last(last), Moment::At));
        Ok(Opened { run, moment, notes })
    }

    fn history(&self, name: &str, link: &str, field: &str, region: Option<i64>, _: Times) -> Result<Vec<Point>> {
        let run = &self.find(name)?.0;
        let rows =
            run.topology.link_names().get(link).map(|&link| run.history(link, field, region)).unwrap_or_default();
        let point = |rows: &[(Time, std::time::Duration, Option<f64>)]| {
            let values = || rows.iter().filter_map(|row| row.2);
            let value = values().reduce(|sum, value| sum + value).map(|sum| sum / values().count() as f64);
            Point {
                time: millis(rows[0].0),
                span: rows[0].1.as_millis(),
                value,
                min: values().reduce(f64::min),
                max: values().reduce(f64::max),
            }
        };
        Ok(rows.chunk_by(|a, b| a.0 == b.0).map(point).collect())
    }
}
