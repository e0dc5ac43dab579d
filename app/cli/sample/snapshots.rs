//! Several roots behind one link, so that one spy reads them all and keeps its state from each to the next.

use std::path::{Path, PathBuf};

use anyhow::Context;

pub struct Snapshots<'a> {
    pub roots: &'a [PathBuf],
    pub link: PathBuf,
    _dir: tempfile::TempDir,
}

impl Snapshots<'_> {
    /// Checks the roots. One alone needs no link, and may be a live tree.
    pub fn of(roots: &[PathBuf]) -> anyhow::Result<Option<Snapshots<'_>>> {
        for root in roots {
            std::fs::read_dir(root).with_context(|| format!("cannot read the directory {}", root.display()))?;
        }
        if roots.len() < 2 {
            return Ok(None);
        }
        let dir = tempfile::tempdir().context("cannot make a temporary directory; set TMPDIR")?;
        Ok(Some(Snapshots { roots, link: dir.path().join("root"), _dir: dir }))
    }

    pub fn root(&self, round: u64) -> &Path {
        &self.roots[round as usize]
    }

    pub fn choose(&self, round: u64) -> anyhow::Result<()> {
        let _absent_at_first = std::fs::remove_file(&self.link);
        std::os::unix::fs::symlink(std::path::absolute(self.root(round))?, &self.link)
            .with_context(|| format!("cannot make the link {}", self.link.display()))
    }

    /// `text` with the user's path in place of the link's.
    pub fn unlink(&self, text: &str, round: u64) -> String {
        text.replace(&*self.link.to_string_lossy(), self.root(round).to_string_lossy().trim_end_matches('/'))
    }
}
