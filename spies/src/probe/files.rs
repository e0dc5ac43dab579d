//! Reads the one-value files and the directories of `/sys`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::Found;
use crate::SpyError;
use crate::file::shown;
use crate::procfs::{self, Flaw, Line, MAX_FILE_BYTES, Root};

/// The most that the kernel puts in a file under `/sys`, on a machine with small pages.
const PAGE: usize = 4096;
/// The limits of a file that is read line by line.
const MAX_STREAMED: u64 = 1 << 30;
const MAX_LINE: usize = 1 << 20;

fn too_long(what: &str, limit: usize) -> io::Error {
    io::Error::other(format!("{what} is longer than {} MiB", limit >> 20))
}

/// A whole file, up to the limit of every spy.
pub fn whole(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(PAGE);
    if file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_FILE_BYTES {
        return Err(too_long("it", MAX_FILE_BYTES));
    }
    Ok(bytes)
}

pub fn read(path: &Path) -> Result<Vec<u8>, SpyError> {
    File::open(path).and_then(whole).map_err(|error| Root::error(path, &error))
}

/// The kernel gives such a file in one read.
pub fn try_text(path: &Path) -> io::Result<String> {
    let mut page = [0; PAGE];
    let length = File::open(path)?.read(&mut page)?;
    Ok(procfs::to_text(page[..length].trim_ascii()).into_owned())
}

/// A name or a label, which a device need not have.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    try_text(path.as_ref()).ok().filter(|text| !text.is_empty())
}

/// The names and paths in a directory, with `card2` before `card10`.
pub fn try_list(dir: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let entry = |entry: std::fs::DirEntry| (procfs::to_text(entry.file_name().as_encoded_bytes()).into(), entry.path());
    let mut all: Vec<(String, PathBuf)> = dir.read_dir()?.map(|found| found.map(entry)).collect::<io::Result<_>>()?;
    all.sort_by_cached_key(|(name, _)| {
        let pieces = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        pieces.map(|piece| (procfs::number(piece), piece.to_vec())).collect::<Vec<_>>()
    });
    Ok(all)
}

/// The entries that are called `prefix` and a number, with that number.
pub fn numbered(entries: Vec<(String, PathBuf)>, prefix: &str) -> impl Iterator<Item = (u64, PathBuf)> {
    let number = move |name: &str| procfs::number(name.strip_prefix(prefix)?.as_bytes());
    entries.into_iter().filter_map(move |(name, path)| Some((number(&name)?, path)))
}

impl Found {
    /// A directory that does not exist is empty.
    pub fn list(&mut self, dir: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
        try_list(dir.as_ref()).unwrap_or_else(|error| {
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                self.reject(Root::error(dir.as_ref(), &error));
            }
            Vec::new()
        })
    }

    /// The number that a file starts with. A driver refuses, or writes `N/A`, for what it does not know, which is no fault.
    pub fn number<N: FromStr>(&mut self, path: impl AsRef<Path>) -> Option<N> {
        let path = path.as_ref();
        let denied = |error: &io::Error| error.raw_os_error() == Some(rustix::io::Errno::ACCESS.raw_os_error());
        let text = match try_text(path) {
            Ok(text) => text,
            Err(error) => {
                if denied(&error) {
                    self.reject(Root::error(path, &error));
                }
                return None;
            }
        };
        let word = text.split_ascii_whitespace().next().filter(|word| *word != "N/A")?;
        let number = word.parse().ok();
        if number.is_none() {
            self.reject(format_args!("{} holds `{}`, not a number in range", path.display(), shown(&text)));
        }
        number
    }

    /// The same, divided by `units`.
    pub fn scaled(&mut self, path: impl AsRef<Path>, units: f64) -> Option<f64> {
        self.number::<i64>(path).map(|number| number as f64 / units)
    }

    /// Gives each line of a file to `read`. One that it refuses is rejected, and the rest are still read.
    pub fn each_line<'a>(&mut self, path: &Path, bytes: &'a [u8], mut read: impl FnMut(Line<'a>) -> Result<(), Flaw>) {
        for line in procfs::lines(bytes) {
            if let Err(flaw) = read(line) {
                self.reject(format_args!("{}, {flaw}", path.display()));
            }
        }
    }

    /// The same for a file that need not exist, and may be too long to hold. False if it could not be read to its end.
    pub fn lines_of(&mut self, path: &Path, mut read: impl FnMut(Line<'_>) -> Result<(), Flaw>) -> bool {
        let read_all = |file: File| {
            let (mut file, mut bytes) = (BufReader::with_capacity(16 * PAGE, file).take(MAX_STREAMED), Vec::new());
            for number in 1.. {
                bytes.clear();
                match file.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut bytes)? {
                    _ if file.limit() == 0 => return Err(too_long("it", MAX_STREAMED as usize)),
                    MAX_LINE => return Err(too_long(&format!("line {number}"), MAX_LINE)),
                    0 => break,
                    _ if bytes.trim_ascii().is_empty() => {}
                    _ => {
                        if let Err(flaw) = read(Line { number, rest: bytes.trim_ascii() }) {
                            self.reject(format_args!("{}, {flaw}", path.display()));
                        }
                    }
                }
            }
            Ok(())
        };
        match File::open(path).and_then(read_all).map_err(|error| Root::error(path, &error)) {
            Ok(()) => return true,
            Err(SpyError::Unsupported(_)) => {}
            Err(error) => self.reject(error),
        }
        false
    }
}
