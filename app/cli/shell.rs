//! `cairn completions` and `cairn manpages`, which are made from the command line's own description.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

/// Print a script that makes a shell complete Cairn's commands and flags
#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
pub struct Manpages {
    /// The directory, such as ~/.local/share/man/man1
    to: PathBuf,
}

impl Completions {
    pub fn run(self, mut commands: clap::Command) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut commands, "cairn", &mut script);
        std::io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Manpages {
    pub fn run(self, commands: clap::Command) -> Result<ExitCode> {
        let written = std::fs::create_dir_all(&self.to).and_then(|()| clap_mangen::generate_to(commands, &self.to));
        written.with_context(|| format!("cannot write to {}", self.to.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
