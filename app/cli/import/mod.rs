//! `cairn import`.

mod definitions;
mod graph;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use cairn_core::Registry;
use cairn_core::graph::Graph;
use cairn_proto::text::{count, decode, printable, read_within};

use super::Global;

const MAX_BYTES: usize = 16 << 20;

/// Turn another monitor's configuration into a graph file
#[derive(clap::Subcommand)]
pub enum Command {
    Ldms(Ldms),
}

/// Print the graph that computes what a file of LDMS's function store defines
///
/// For each schema the graph reads DIR/SCHEMA, as store_csv writes it. Results are floats, and null where invalid.
#[derive(clap::Args)]
pub struct Ldms {
    /// The files of `derivedconf`
    #[arg(value_name = "FILE", required = true, value_delimiter = ',')]
    files: Vec<PathBuf>,
    /// The directory of the CSV files
    #[arg(long, value_name = "DIR", default_value = ".")]
    csv: String,
    /// Their headers are in SCHEMA.HEADER, as with `altheader=1`
    #[arg(long)]
    altheader: bool,
    /// Metrics that are vectors, besides those that a function of vectors reads
    #[arg(long, value_name = "NAME,NAME", value_delimiter = ',')]
    arrays: Vec<String>,
    /// For a cluster: the hosts that have the files, which are then followed. The ranger stores the results
    #[arg(long, value_name = "HOSTS", requires = "relays")]
    on: Option<String>,
    /// For a cluster: the hosts that compute
    #[arg(long, value_name = "HOSTS", requires = "on")]
    relays: Option<String>,
}

impl Command {
    pub fn run(self, global: &Global, registry: &Registry) -> Result<ExitCode> {
        let (Command::Ldms(args), mut schemas) = (self, definitions::Schemas::new());
        for path in &args.files {
            let read = std::fs::File::open(path).and_then(|file| read_within(file, MAX_BYTES));
            let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
            let bytes = bytes.with_context(|| format!("{} is larger than {} MiB", path.display(), MAX_BYTES >> 20))?;
            let text = decode(&bytes).map_err(|why| anyhow!("{}: {why}", path.display()))?;
            for (at, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
                let wrong = |why| anyhow!("{}", printable(&format!("{}, line {}: {why}", path.display(), at + 1)));
                definitions::add(&mut schemas, line).map_err(wrong)?;
            }
        }
        let (text, found) = (graph::write(&schemas, &args), schemas.iter().map(|(_, all)| all.len()).sum::<usize>());
        match Graph::parse(&text, registry) {
            _ if !schemas.iter().flat_map(|(_, all)| all).any(|it| it.is_written) => {
                bail!("no definition has 1 in its last field, so there is nothing to write")
            }
            Err(errors) => bail!("the graph for this would not be valid: {}", printable(&errors[0].to_string())),
            Ok(_) => {}
        }
        let summary = serde_json::json!({ "definitions": found, "schemas": schemas.len(), "graph": text });
        std::io::stdout().write_all(if global.json { format!("{summary}\n") } else { text }.as_bytes())?;
        eprintln!("{} of {} converted", count(found, "definition"), count(schemas.len(), "schema"));
        Ok(ExitCode::SUCCESS)
    }
}
