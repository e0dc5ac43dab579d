//! `cairn fabric`.

mod simulate;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cairn_core::Registry;
use serde_json::{Value, json};

use super::export::target::Target;
use super::remote::show;
use super::{Global, table, web};
use crate::fabric::{self, Files};

/// Read a network's topology, look at its congestion, or simulate some
#[derive(clap::Subcommand)]
pub enum Command {
    /// Summarise a topology file
    ///
    /// It reads `rtr --interconnect`, `rtr --system-map`, a meta file of Boxfish, `ibnetdiscover` and Slurm's
    /// topology.conf, and tells them apart by content.
    Show {
        /// The file. A Cray's interconnect may be followed by its system map
        #[arg(value_name = "FILE", required = true, num_args = 1..=2)]
        files: Vec<PathBuf>,
    },
    View(View),
    Simulate(simulate::Args),
}

/// Open the web page's views of a network on files, with no cluster
#[derive(clap::Args)]
pub struct View {
    /// A topology, and files of values that end in .csv or .jsonl; or meta files of Boxfish; or a directory of
    /// `cairn fabric simulate`
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Save the view in this file, or with `-` print it, and serve nothing
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// A setting for the SVG, as in the page's address, such as field=packets
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting, requires = "svg")]
    settings: Vec<(String, String)>,
    /// Replace that file if it exists
    #[arg(long, requires = "svg")]
    force: bool,
    #[command(flatten)]
    web: web::Web,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => "not in this file".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        Value::Object(pairs) => {
            Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name} {}", plain(value)))).join(", ")
        }
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::Bool(_) => value.to_string(),
    }
}

fn summarise(files: &[PathBuf], global: &Global) -> Result<ExitCode> {
    let run = cairn_fabric::read(files, &|_| Ok(())).map_err(anyhow::Error::msg)?;
    let mut summary = run.topology.summary();
    let exact = |sum: f64| if sum.fract() == 0.0 && sum.abs() < 9e15 { json!(sum as i64) } else { json!(sum) };
    for (name, table) in [("link_totals", &run.links), ("node_totals", &run.nodes)]
        .into_iter()
        .filter(|it| it.1.names().next().is_some())
    {
        summary[name] = table.totals().map(|(field, sum)| (field, sum.map(exact))).collect();
    }
    if run.is_simulated {
        summary["simulated"] = true.into();
    }
    show(global, &summary, |out| {
        let facts = summary.as_object().into_iter().flatten().filter(|(name, _)| *name != "notes");
        let rows = facts.map(|(name, value)| [name.replace('_', " "), plain(value)]).filter(|row| !row[1].is_empty());
        table::aligned(rows.chain(run.topology.notes.iter().map(|note| ["note".into(), note.clone()])).collect())
            .iter()
            .try_for_each(|line| writeln!(out, "{line}"))
    })
}

impl Command {
    pub fn run(self, global: &Global, registry: &Registry) -> Result<ExitCode> {
        match self {
            Command::Show { files } => summarise(&files, global),
            Command::Simulate(args) => args.run(global),
            Command::View(view) => view.run(global, registry),
        }
    }
}

impl View {
    fn run(self, global: &Global, registry: &Registry) -> Result<ExitCode> {
        let files = Files::read(&self.files, registry)?;
        let Some(path) = &self.svg else {
            let Some((listener, tls)) = self.web.listen(true)? else { anyhow::bail!("with --no-web, pass --svg") };
            let announce =
                |address: String| _ = show(global, &json!({ "address": address }), |out| writeln!(out, "{address}"));
            return crate::web::serve_files(listener, tls, files, announce).map(|()| ExitCode::SUCCESS);
        };
        ensure!(!self.files.contains(path), "{} is one of the files to read", path.display());
        let (answer, target) =
            (fabric::answer(&files, self.settings.into_iter().collect())?, Target::begin(path, self.force, None)?);
        answer.notes.iter().for_each(|note| eprintln!("warning: {}", cairn_proto::text::printable(note)));
        let mut out = target.open()?;
        out.write_all(answer.svg()?.as_bytes()).and_then(|()| out.flush())?;
        target.publish().map(|()| ExitCode::SUCCESS)
    }
}
