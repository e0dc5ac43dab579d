//! The `job_file` sink, which leaves each job's report where its owner, and no one else, can read it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use cairn_core::jobs::describe;
use cairn_core::sink::{Notes, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Batch;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_spies::jobs::Account;
use serde::Deserialize;

use super::file::safe_name;
use crate::files;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Deserialize)]
pub(super) struct Config {
    dir: PathBuf,
    #[serde(default)]
    format: Format,
}

pub(super) struct JobFile {
    dir: PathBuf,
    format: Format,
    notes: Notes,
}

impl SinkKind for JobFile {
    type Config = Config;
    const ABOUT: About = About {
        name: "job_file",
        text: "Writes each row of a `reduce` to `DIR/USER/JOB.txt`, which only that user can read. A revision replaces the \
               file. A daemon that is not root grants that with a POSIX ACL, which the file system must have. Nothing \
               removes old files.",
        keys: &[
            Key::required("dir", "A directory that users can reach, and cannot write."),
            Key::optional(
                "format",
                "`\"text\"`",
                "`\"text\"` as `cairn job report` prints it, or `\"json\"` for `JOB.json`.",
            ),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let is_row =
            |schema: &cairn_proto::Schema| ["job", "uid", "nodes"].iter().all(|name| schema.position(name).is_some());
        if let Some(shape) = setup.shapes().find(|shape| !is_row(&shape.schema)) {
            let problem = Problem::new(format!("`{}` has not the totals of jobs", shape.schema.name()));
            return Err(problem.help("read a `reduce` stone").under("from").into());
        }
        let mut outline = Outline::default();
        outline.writes.push(config.dir.clone());
        Ok(outline)
    }

    fn build(config: &Config, site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let dir = site.out.join(&config.dir);
        files::create_directory(&dir).map_err(|error| format!("cannot make {}: {error}", dir.display()))?;
        Ok(Box::new(JobFile { dir, format: config.format, notes: Notes::default() }))
    }
}

/// Lets one more user read a file. The layout is that of `linux/posix_acl_xattr.h`.
fn grant(file: &File, uid: u32) -> io::Result<()> {
    if rustix::process::geteuid().is_root() || rustix::process::geteuid().as_raw() == uid {
        return fchown(file, Some(uid), None);
    }
    // The owner, that user, the group, the mask and the rest.
    let entries = [(1_u16, 6_u16, u32::MAX), (2, 4, uid), (4, 0, u32::MAX), (0x10, 4, u32::MAX), (0x20, 0, u32::MAX)];
    let entry = |(tag, rights, id): (u16, u16, u32)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    let list = [2_u32.to_le_bytes().into()].into_iter().chain(entries.map(entry)).collect::<Vec<_>>().concat();
    Ok(rustix::fs::fsetxattr(file, "system.posix_acl_access", &list, rustix::fs::XattrFlags::empty())?)
}

impl JobFile {
    fn put(&mut self, path: &Path, text: &str, uid: u32) -> io::Result<()> {
        // The directory stays the daemon's, so that no user can plant a link in it. Others cannot list it.
        let dir = files::parent(path);
        if !dir.exists() {
            DirBuilder::new()
                .mode(0o711)
                .create(dir)
                .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o711)))?;
            files::sync_directory(&self.dir)?;
        }
        let draft = dir.join(".draft");
        _ = fs::remove_file(&draft);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        if let Err(error) = grant(&file, uid) {
            self.notes.add(&format!("kept files from their users: {error}"), 1);
        }
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())?;
        fs::rename(draft, path).and_then(|()| files::sync_directory(dir))
    }
}

impl Sink for JobFile {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        for record in batch.records() {
            let job = Account::of(record);
            let Some((id, uid)) = job.text("job").zip(job.count("uid").and_then(|uid| u32::try_from(uid).ok())) else {
                self.notes.add("dropped jobs: their owner is not known", 1);
                continue;
            };
            let (text, extension) = match self.format {
                Format::Text => (describe(&job), "txt"),
                Format::Json => (format!("{record}\n"), "json"),
            };
            let name = safe_name(&job.text("step").map_or(id.into(), |step| format!("{id}.{step}")));
            let path =
                self.dir.join(job.text("user").map_or(uid.to_string(), safe_name)).join(format!("{name}.{extension}"));
            self.put(&path, &text, uid).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        Ok(())
    }

    fn notes(&mut self) -> Notes {
        std::mem::take(&mut self.notes)
    }
}
