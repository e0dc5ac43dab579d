//! `cairn init` and `cairn credential`.

/// Not built yet
#[derive(clap::Args)]
pub struct Init {}

/// Not built yet
#[derive(clap::Subcommand)]
pub enum Command {}

impl Init {
    pub fn run(self, _: &super::Global) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this command is not built yet")
    }
}

impl Command {
    pub fn run(self, _: &super::Global) -> anyhow::Result<std::process::ExitCode> {
        match self {}
    }
}
