//! `cairn backup`: copies history while it is in use.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use cairn_runtime::client::history::stores_in;

use super::remote::show;
use super::{Global, progress};

/// Copy the history in --dir, as of one moment, even while the ranger runs. Run it on the ranger's host
///
/// `cairn query --dir TO` reads the copy.
#[derive(clap::Args)]
pub struct Args {
    /// The directory to copy it to
    to: PathBuf,
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let (from, bar) = (stores_in(&global.dir()?)?, progress::bar(0, "pages"));
        let files = cairn_store::backup(&from, &self.to.join(cairn_store::DIRECTORY), |_, done, all| {
            bar.set_length(all);
            bar.set_position(done);
        });
        bar.finish_and_clear();
        let files = files?;
        anyhow::ensure!(!files.is_empty(), "{} has no store to copy", from.display());
        let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
        show(global, &serde_json::json!({ "from": from.to_string_lossy(), "files": files }), |out| {
            files.iter().try_for_each(|file| writeln!(out, "wrote {file}, from {}", from.display()))
        })
    }
}
