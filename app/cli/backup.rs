//! `cairn backup` and `cairn restore`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use cairn_runtime::daemon::{self, Copied};

use super::remote::show;
use super::{Global, progress};

/// Copy the history and the ranger's state in --dir, even while the ranger runs. Run it on the ranger's host
///
/// `cairn query --dir TO` reads the copy, and `cairn restore` makes a ranger of it. Credentials are not copied.
#[derive(clap::Args)]
pub struct Backup {
    /// The directory to copy it to
    to: PathBuf,
}

/// Make a backup the state of the ranger that next starts in --dir, as on a host that is to take over
#[derive(clap::Args)]
pub struct Restore {
    /// The directory that `cairn backup` wrote
    from: PathBuf,
}

fn copy(
    global: &Global,
    work: impl FnOnce(&mut dyn FnMut(&str, u64, u64)) -> Result<Copied, cairn_runtime::Error>,
) -> anyhow::Result<ExitCode> {
    let bar = progress::bar(0, "pages");
    let copied = work(&mut |_, done, all| {
        bar.set_length(all);
        bar.set_position(done);
    });
    bar.finish_and_clear();
    let Copied { from, files } = copied?;
    let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    show(global, &serde_json::json!({ "from": from.to_string_lossy(), "files": files }), |out| {
        files.iter().try_for_each(|file| writeln!(out, "wrote {file}"))
    })
}

impl Backup {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let dir = global.dir()?;
        copy(global, |progress| daemon::back_up(&dir, &self.to, progress))
    }
}

impl Restore {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let dir = global.dir()?;
        copy(global, |progress| daemon::restore(&self.from, &dir, progress))
    }
}
