//! Appends lines to regular files, and takes back what was not committed after an error.
//!
//! A file is open, and locked, only while it is written. So thousands of hosts need no more descriptors than one,
//! several sinks may share a file, and another program may move or remove it at any time.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cairn_core::sink::SinkError;
use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::lines::Lines;
use super::rotation::{self, Rotation};
use super::{cannot_write, repair};
use crate::files;

/// The most files that are remembered past a commit. One that is forgotten is only examined again.
const REMEMBERED_FILES: usize = 1 << 16;

/// A file as this sink left it.
struct Known {
    inode: u64,
    born: SystemTime,
    /// The bytes at its end that this sink has written since its last commit.
    fresh: Range<u64>,
    unsynced: bool,
}

pub(super) struct Disk {
    rotation: Rotation,
    files: HashMap<PathBuf, Known>,
    /// The paths that were rotated since the last commit, each with its latest stamp.
    rotated: HashMap<PathBuf, Timestamp>,
    /// The rotated files that hold nothing but uncommitted records.
    tentative: Vec<PathBuf>,
    /// The directories with names that are not yet durable.
    directories: BTreeSet<PathBuf>,
}

/// Opens a file for appending, once no other sink is writing it.
fn open(path: &Path) -> io::Result<(File, fs::Metadata)> {
    let open = || File::options().read(true).append(true).create(true).open(path);
    let mut tries = 0..8;
    loop {
        let file = match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                files::create_directory(files::parent(path)).and_then(|()| open())
            }
            opened => opened,
        }?;
        // Some parallel file systems have no locks, and one writer needs none.
        let _ = file.lock();
        let found = file.metadata()?;
        // The sink that held the lock may have rotated it.
        if fs::metadata(path).is_ok_and(|named| named.ino() == found.ino()) || tries.next().is_none() {
            return Ok((file, found));
        }
    }
}

/// Whether the file starts with this header, or with as much of it as a crash left.
fn fits(file: &File, length: u64, header: &[u8]) -> io::Result<bool> {
    let mut start = vec![0; length.min(header.len() as u64) as usize];
    file.read_exact_at(&mut start, 0)?;
    Ok(header.starts_with(&start))
}

impl Disk {
    pub(super) fn new(rotation: Rotation) -> Disk {
        let (files, rotated) = Default::default();
        Disk { rotation, files, rotated, tentative: Vec::new(), directories: BTreeSet::new() }
    }

    /// Appends to `wanted`, or to a file beside it if that has another header. With no lines it only makes the file.
    pub(super) fn append(&mut self, wanted: &Path, lines: &Lines) -> io::Result<()> {
        if lines.ends.is_empty() {
            return open(wanted).map(drop);
        }
        let (mut path, mut misfits, mut done) = (wanted.to_owned(), 0, 0);
        while done < lines.ends.len() {
            let (file, found) = open(&path)?;
            if fits(&file, found.len(), &lines.header)? {
                if misfits > 0 && !self.files.contains_key(&path) {
                    tracing::warn!("{} has other columns, so some records go to {}", wanted.display(), path.display());
                }
                done += self.fill(&file, &found, &path, lines, done)?;
            } else {
                path = rotation::marked(wanted, &format!("~{:08x}", xxh3_64_with_seed(&lines.header, misfits) as u32));
                misfits += 1;
            }
        }
        Ok(())
    }

    /// Writes as many records after the first `done` as the file has room for, or else rotates it. Gives their number.
    fn fill(
        &mut self,
        mut file: &File,
        found: &fs::Metadata,
        path: &Path,
        lines: &Lines,
        done: usize,
    ) -> io::Result<usize> {
        let known = self.examine(file, found, path, !lines.header.is_empty())?;
        let (length, age) = (known.fresh.end, known.born.elapsed().unwrap_or_default());
        let header = if length == 0 { &lines.header[..] } else { &[] };
        let (start, ends) = (done.checked_sub(1).map_or(0, |last| lines.ends[last]), &lines.ends[done..]);
        let room = self.rotation.size.unwrap_or(u64::MAX).saturating_sub(length + header.len() as u64);
        let fitting = ends.partition_point(|&end| (end - start) as u64 <= room);
        let has_records = length > lines.header.len() as u64;
        if has_records && (fitting == 0 || self.rotation.age.is_some_and(|limit| age >= limit)) {
            return self.rotate(path).map(|()| 0);
        }

        let records = fitting.max(1);
        let bytes = &lines.bytes[start..ends[records - 1]];
        file.write_all(header).and_then(|()| file.write_all(bytes)).inspect_err(|_| drop(file.set_len(length)))?;
        if let Some(known) = self.files.get_mut(path) {
            known.fresh.end += (header.len() + bytes.len()) as u64;
            known.unsynced = true;
        }
        Ok(records)
    }

    /// What is known of a file, which is mended first if it is not as this sink left it.
    fn examine(&mut self, file: &File, found: &fs::Metadata, path: &Path, csv: bool) -> io::Result<&Known> {
        let known = self.files.get(path).filter(|known| known.inode == found.ino());
        if known.is_none_or(|known| known.fresh.end != found.len()) {
            let length = if found.len() == 0 { 0 } else { repair::mend(file, path, found.len(), csv)? };
            let born = known.map(|known| known.born).or(found.created().ok()).filter(|_| length > 0);
            let (born, unsynced) = (born.unwrap_or_else(SystemTime::now), known.is_some_and(|known| known.unsynced));
            if known.is_none() || length == 0 {
                self.directories.insert(files::parent(path).into());
            }
            self.files.insert(path.into(), Known { inode: found.ino(), born, fresh: length..length, unsynced });
        }
        Ok(&self.files[path])
    }

    fn rotate(&mut self, path: &Path) -> io::Result<()> {
        let (aside, stamp) = rotation::rotate(path, self.rotated.get(path).copied())?;
        self.rotated.insert(path.into(), stamp);
        if let Some(known) = self.files.remove(path).filter(|known| known.unsynced) {
            self.tentative.extend((known.fresh.start == 0).then(|| aside.clone()));
            self.files.insert(aside, known);
        }
        Ok(())
    }

    pub(super) fn commit(&mut self) -> Result<(), SinkError> {
        let unless_gone = |path: &Path, synced: io::Result<()>| match synced {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(cannot_write(path, &error)),
            _ => Ok(()),
        };
        for (path, _) in self.files.iter().filter(|(_, known)| known.unsynced) {
            unless_gone(path, File::options().append(true).open(path).and_then(|file| file.sync_data()))?;
        }
        for directory in std::mem::take(&mut self.directories) {
            unless_gone(&directory, files::sync_directory(&directory))?;
        }
        if self.files.len() > REMEMBERED_FILES {
            self.files.clear();
        }
        for known in self.files.values_mut() {
            (known.fresh.start, known.unsynced) = (known.fresh.end, false);
        }
        for path in self.tentative.drain(..) {
            self.files.remove(&path);
        }
        // Old files go only now, so that records which may yet be taken back never push out committed ones.
        for (path, _) in self.rotated.drain() {
            if let Some(Err(error)) = self.rotation.keep.map(|keep| rotation::prune(&path, keep)) {
                tracing::warn!("cannot remove the rotated files of {}: {error}", path.display());
            }
        }
        Ok(())
    }

    /// Cuts off what was written since the last commit, in each file that nothing else has written since.
    pub(super) fn undo(&mut self) {
        for (path, known) in self.files.drain().filter(|(_, known)| !known.fresh.is_empty()) {
            let Ok(file) = File::options().append(true).open(&path) else { continue };
            let _ = file.lock();
            if file.metadata().is_ok_and(|found| (found.ino(), found.len()) == (known.inode, known.fresh.end))
                && let Err(error) = file.set_len(known.fresh.start)
            {
                tracing::warn!("cannot take back the last records of {}, so they will repeat: {error}", path.display());
            }
        }
        for path in self.tentative.drain(..).filter(|path| fs::metadata(path).is_ok_and(|found| found.len() == 0)) {
            let _ = fs::remove_file(path);
        }
    }
}
