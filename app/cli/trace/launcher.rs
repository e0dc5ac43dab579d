//! What `cairn trace run` must know of the programs that start ranks.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

fn first_set(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty())
}

pub struct Rank {
    pub rank: u32,
    pub job: String,
    /// The launcher's name for this launch. It may be empty.
    pub run: String,
}

/// `None` if this process is no rank. The library reads the same variables.
pub fn as_rank() -> Option<Rank> {
    let is_parallel =
        first_set(&["SLURM_STEP_ID"]).is_some() && first_set(&["SLURM_STEP_NUM_TASKS"]) != Some("1".into());
    let task = first_set(&["SLURM_PROCID"]).filter(|_| is_parallel);
    Some(Rank {
        rank: first_set(&["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"]).or(task)?.parse().ok()?,
        job: first_set(&["CAIRN_JOB", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"]).unwrap_or_default(),
        run: first_set(&["PMIX_NAMESPACE", "SLURM_STEP_ID"]).unwrap_or_default(),
    })
}

fn is_open_mpi(program: &OsStr) -> bool {
    let places: Vec<PathBuf> = match program.as_encoded_bytes().contains(&b'/') {
        true => vec![program.into()],
        false => env::split_paths(&env::var_os("PATH").unwrap_or_default()).map(|dir| dir.join(program)).collect(),
    };
    let real = places.iter().find(|path| path.is_file()).and_then(|path| path.canonicalize().ok());
    // Up to version 4 `mpirun` is a link to `orterun`.
    real.is_some_and(|real| match Path::file_name(&real).and_then(OsStr::to_str) {
        Some("orterun") => true,
        Some("mpirun") => real.with_file_name("ompi_info").exists(),
        _ => false,
    })
}

/// The command with these variables. Open MPI gives a rank on another host only those that it is told to.
pub fn command(words: &[OsString], variables: &[(&str, OsString)]) -> Command {
    const LIST: &str = "OMPI_MCA_mca_base_env_list";
    let mut command = Command::new(&words[0]);
    command.envs(variables.iter().cloned());
    let names = variables.iter().map(|(name, _)| *name);
    let mut flags = Vec::new();
    // It refuses to be told in both ways.
    if let Some(mut list) = env::var_os(LIST).filter(|list| !list.is_empty()) {
        let delimiter = first_set(&["OMPI_MCA_mca_base_env_list_delimiter"]).unwrap_or(";".into());
        names.for_each(|name| list.push(format!("{delimiter}{name}")));
        command.env(LIST, list);
    } else if is_open_mpi(&words[0]) {
        flags.extend(names.flat_map(|name| ["-x", name]));
    }
    command.args(&flags);
    for word in &words[1..] {
        // A colon begins the flags of another program of the same launch.
        command.arg(word).args(flags.iter().filter(|_| word == ":"));
    }
    command
}
