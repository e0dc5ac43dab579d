//! Finds and reads the files under a spy's `root`.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cairn_proto::Stamp;
use cairn_proto::kind::Key;
use serde::Deserialize;

use super::{Flaw, Line, lines};
use crate::{Sample, SpyError};

/// The longest file that is read. `/proc/cpuinfo` for 8192 CPUs has a quarter of this.
pub const MAX_FILE_BYTES: usize = 64 << 20;
/// The most that the kernel puts in a file under `/sys`, on a machine with small pages.
const PAGE: usize = 4096;

/// The directory that holds `proc/` and `sys/`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Root(Option<PathBuf>);

/// The config of a spy that has no other key.
#[derive(Debug, Deserialize)]
pub struct RootOnly {
    #[serde(default)]
    pub root: Root,
}

impl Root {
    pub const KEY: Key = Key::optional(
        "root",
        "`/`",
        "The directory that holds `proc/` and `sys/`: the host's, mounted in a container, or a captured tree. \
         The `proc` directory itself also works, without what `sys/` would add.",
    );

    /// The directory, unless it is this host's own.
    pub fn foreign(&self) -> Option<&Path> {
        self.0.as_deref().filter(|dir| *dir != Path::new("/") && *dir != Path::new("/proc"))
    }

    /// Where `proc/` is just now.
    pub fn proc(&self) -> PathBuf {
        let Some(dir) = self.foreign() else { return "/proc".into() };
        let inner = dir.join("proc");
        let signs = ["stat", "meminfo", "vmstat", "loadavg", "diskstats", "net/dev", "1/stat"];
        let named_proc = || dir.canonicalize().is_ok_and(|dir| dir.ends_with("proc"));
        let is_proc = !inner.exists() && (signs.iter().any(|sign| dir.join(sign).exists()) || named_proc());
        if is_proc { dir.into() } else { inner }
    }

    /// What stands for `/`.
    pub fn top(&self) -> &Path {
        self.foreign().unwrap_or(Path::new("/"))
    }

    /// A file about the mounts, of which each process has its own. Under another root, those of `init` are the host's.
    pub fn of_mounts(&self, name: &str) -> PathBuf {
        let init = self.foreign().map(|_| self.proc().join("1").join(name)).filter(|path| path.exists());
        init.unwrap_or_else(|| self.proc().join("self").join(name))
    }

    /// A path under `sys/`.
    pub fn sys(&self, path: &str) -> PathBuf {
        self.top().join("sys").join(path)
    }

    /// The number in a file under `sys/`. Drivers refuse or give -1 for what they do not know, which is no fault.
    pub fn sys_number(&self, path: &str) -> Option<u64> {
        let mut bytes = Vec::new();
        File::open(self.sys(path)).ok()?.take(PAGE as u64).read_to_end(&mut bytes).ok()?;
        super::number(bytes.trim_ascii())
    }

    /// Says why `path` could not be read.
    pub fn error(path: &Path, error: &io::Error) -> SpyError {
        match error.kind() {
            io::ErrorKind::NotFound => SpyError::Unsupported(format!("{} does not exist", path.display())),
            _ => SpyError::Failed(format!("cannot read {}: {error}", path.display())),
        }
    }
}

/// One file under `proc/` that is read again and again into the same buffer.
#[derive(Debug)]
pub struct Source {
    root: Root,
    name: &'static str,
    path: PathBuf,
    /// Kept open only on this host's own `/proc`. Elsewhere a file may be replaced between two reads.
    file: Option<File>,
    buffer: Vec<u8>,
}

impl Source {
    pub fn new(root: &Root, name: &'static str) -> Source {
        Source { root: root.clone(), name, path: PathBuf::new(), file: None, buffer: vec![0; PAGE] }
    }

    /// The file's whole content now.
    pub fn read(&mut self) -> Result<Text<'_>, SpyError> {
        let length = self.fill().map_err(|error| Root::error(&self.path, &error))?;
        Ok(Text { path: &self.path, bytes: &self.buffer[..length] })
    }

    fn fill(&mut self) -> io::Result<usize> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                self.path = self.root.proc().join(self.name);
                File::open(&self.path)?
            }
        };
        let own = self.root.foreign().is_none();
        let mut length = 0;
        // A short read is not the end: the kernel hands over a page at a time.
        loop {
            if length == self.buffer.len() {
                if length >= MAX_FILE_BYTES {
                    return Err(io::Error::other(format!("it is longer than {} MiB", MAX_FILE_BYTES >> 20)));
                }
                self.buffer.resize(2 * length, 0);
            }
            let space = &mut self.buffer[length..];
            match if own { file.read_at(space, length as u64) } else { (&file).read(space) } {
                Ok(0) => break,
                Ok(more) => length += more,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.file = own.then_some(file);
        Ok(length)
    }
}

/// A file's content, and its path for complaints.
#[derive(Clone, Copy, Debug)]
pub struct Text<'a> {
    pub path: &'a Path,
    pub bytes: &'a [u8],
}

impl<'a> Text<'a> {
    /// Gives each line to `read`. One that it refuses is rejected, and the rest are still read.
    pub fn each_line(self, out: &mut Sample, mut read: impl FnMut(Line<'a>, Stamp<'_>) -> Result<(), Flaw>) {
        for line in lines(self.bytes) {
            if let Err(flaw) = read(line, out.stamp()) {
                self.reject(out, &flaw);
            }
        }
    }

    pub fn reject(self, out: &mut Sample, flaw: &Flaw) {
        out.reject(format_args!("{}, {flaw}", self.path.display()));
    }

    /// The error for a file without `what`, which every kernel gives.
    pub fn lacks(self, what: &str) -> SpyError {
        SpyError::Failed(format!("{} has no readable {what}", self.path.display()))
    }
}
