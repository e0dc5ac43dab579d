//! The disk spool: where bridges with `disk = true` keep records until they are acknowledged.
//!
//! Entries are appended to segment files. Removing one appends a mark to its segment, and removing a segment's last
//! deletes the file. When a few old entries hold on to many segments they are moved, so the files take about twice
//! what is pending, plus two segments, at most.
//!
//! A crash of the process loses nothing that was appended. Syncing is left to another thread, a second after the first
//! new write, so **a power cut can lose the entries of the last second**, plus the time that the disk takes to sync.
//! It can also bring back removed entries, which are sent again and recognised at the end of their route.
//!
//! Damage costs only the entries that it touches. Bodies are checked when they are read and not at the start, so that
//! the node, which still has the head, can declare how many records it lost.

mod format;
mod recovery;
mod syncer;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cairn_core::node::Spool;

use format::{Entry, Frame};
use syncer::Syncer;

/// No entry begins past this offset. Segments are numbered this far apart, so number plus offset makes a key.
const SEGMENT_BYTES: u64 = 4 << 20;
const MAX_ENTRY_BYTES: usize = 1 << 30;
const EXTENSION: &str = ".spool";

#[derive(Clone, Copy)]
struct Place {
    segment: u64,
    offset: u64,
    size: u64,
}

#[derive(Default)]
struct Segment {
    length: u64,
    /// The bytes of its entries that are not removed.
    live: u64,
}

/// A spool in a directory of its own. It holds no segment open, so its size costs no descriptors.
pub(crate) struct DiskSpool {
    directory: PathBuf,
    entries: BTreeMap<u64, Place>,
    segments: BTreeMap<u64, Segment>,
    /// The sums of the segments' `length` and `live`.
    stored: u64,
    live: u64,
    /// The segment that takes new entries.
    active: Option<u64>,
    next_segment: u64,
    /// The heads and body lengths of an earlier run's entries, until the node asks for them.
    found: BTreeMap<u64, (Vec<u8>, usize)>,
    /// Moving entries has failed, and is not tried again until an append works.
    stuck: bool,
    syncer: Option<Syncer>,
    lock: Option<File>,
    /// Tests make segments small and the disk full.
    segment_bytes: u64,
    write_at: fn(&File, &[u8], u64) -> io::Result<()>,
}

impl DiskSpool {
    /// Opens the spool in `directory`, which is not made until the first append. Fails if it is in use.
    pub(crate) fn open(directory: &Path) -> io::Result<DiskSpool> {
        let (spool, problems) = Self::open_quietly(directory).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot open the spool in {}: {error}", directory.display()))
        })?;
        problems.iter().for_each(|problem| tracing::warn!("{problem}"));
        Ok(spool)
    }

    fn open_quietly(directory: &Path) -> io::Result<(DiskSpool, Vec<String>)> {
        let mut spool = DiskSpool {
            directory: directory.into(),
            entries: BTreeMap::new(),
            segments: BTreeMap::new(),
            stored: 0,
            live: 0,
            active: None,
            next_segment: 0,
            found: BTreeMap::new(),
            stuck: false,
            syncer: None,
            lock: None,
            segment_bytes: SEGMENT_BYTES,
            write_at: File::write_all_at,
        };
        let problems = match spool.take_lock() {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            locked => locked.and_then(|()| spool.load())?,
        };
        Ok((spool, problems))
    }

    fn take_lock(&mut self) -> io::Result<()> {
        if self.lock.is_none() {
            let directory = File::open(&self.directory)?;
            // Any other error means that the file system has no locks.
            if let Err(TryLockError::WouldBlock) = directory.try_lock() {
                return Err(io::Error::new(ErrorKind::ResourceBusy, "another process is using it"));
            }
            self.lock = Some(directory);
        }
        Ok(())
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.directory.join(format!("{segment:016x}{EXTENSION}"))
    }

    fn remember(&mut self, key: u64, place: Place) {
        self.entries.insert(key, place);
        self.segments.entry(place.segment).or_default().live += place.size;
        self.live += place.size;
    }

    /// Drops an entry from the index, and gives its segment.
    fn forget(&mut self, key: u64) -> Option<u64> {
        let place = self.entries.remove(&key)?;
        self.found.remove(&key);
        self.segments.get_mut(&place.segment)?.live -= place.size;
        self.live -= place.size;
        Some(place.segment)
    }

    fn start_segment(&mut self) -> io::Result<u64> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        self.take_lock()?;
        if self.syncer.is_none() {
            self.syncer = Some(Syncer::start(self.directory.clone())?);
        }
        let segment = self.next_segment;
        self.next_segment += SEGMENT_BYTES;
        File::options().write(true).create_new(true).mode(0o600).open(self.path(segment))?;
        self.extend(segment, |_| format::HEADER.to_vec()).inspect_err(|_| self.delete(segment))?;
        Ok(segment)
    }

    /// Adds the bytes that `frame` makes for the offset of a segment's end, or else nothing. Gives that offset.
    fn extend(&mut self, segment: u64, frame: impl FnOnce(u64) -> Vec<u8>) -> io::Result<u64> {
        let path = self.path(segment);
        let file = File::options().write(true).open(&path)?;
        let length = &mut self.segments.entry(segment).or_default().length;
        let (offset, bytes) = (*length, frame(*length));
        (self.write_at)(&file, &bytes, offset).inspect_err(|_| drop(file.set_len(offset)))?;
        *length += bytes.len() as u64;
        self.stored += bytes.len() as u64;
        if let Some(syncer) = &self.syncer {
            syncer.written(path);
        }
        Ok(offset)
    }

    /// Writes the entry that `entry` makes from the next free key. An entry that is being moved keeps its own.
    fn put<'a>(&mut self, entry: impl FnOnce(u64) -> Entry<'a>) -> io::Result<u64> {
        let roomy = |segment: &u64| self.segments.get(segment).is_some_and(|it| it.length < self.segment_bytes);
        let segment = self.active.filter(roomy).map_or_else(|| self.start_segment(), Ok)?;
        let entry = entry(segment + self.segments.get(&segment).map_or(0, |it| it.length));
        let written = self.extend(segment, |offset| entry.encode(offset));
        // The fault may lie with this file, so the next try has another.
        self.active = written.is_ok().then_some(segment);
        let offset = written.inspect_err(|_| _ = self.delete_if_spent(segment))?;
        self.forget(entry.key);
        self.remember(entry.key, Place { segment, offset, size: entry.size() as u64 });
        Ok(entry.key)
    }

    /// Reads an entry through `bytes`. Its body is not checked.
    fn get<'a>(&self, key: u64, place: Place, bytes: &'a mut Vec<u8>) -> io::Result<Entry<'a>> {
        bytes.resize(place.size as usize, 0);
        File::open(self.path(place.segment))?.read_exact_at(bytes, place.offset)?;
        match format::decode(bytes, place.offset) {
            Some(Frame::Entry(entry)) if entry.key == key => Ok(entry),
            _ => Err(damaged()),
        }
    }

    /// Drops a segment from the index, and gives its path.
    fn release(&mut self, segment: u64) -> PathBuf {
        self.stored -= self.segments.remove(&segment).map_or(0, |it| it.length);
        self.path(segment)
    }

    fn delete(&mut self, segment: u64) {
        let path = self.release(segment);
        self.syncer.iter().for_each(|syncer| syncer.deleted(&path));
        if let Some(error) = fs::remove_file(&path).err().filter(|error| error.kind() != ErrorKind::NotFound) {
            tracing::warn!("cannot delete {}: {error}", path.display());
        }
    }

    fn delete_if_spent(&mut self, segment: u64) -> bool {
        let spent = self.segments.get(&segment).is_some_and(|it| it.live == 0);
        if spent {
            self.delete(segment);
        }
        spent
    }

    /// Moves the entries of the segment with the most waste, if waste is most of the spool. That happens when one
    /// bridge is stalled and another is busy.
    fn compact(&mut self) -> io::Result<()> {
        if self.stored <= 2 * (self.live + self.segment_bytes) {
            return Ok(());
        }
        let sparse = self.segments.iter().filter(|(_, it)| it.live < it.length / 2);
        let Some((&segment, _)) = sparse.max_by_key(|(_, it)| it.length - it.live) else { return Ok(()) };
        self.active.take_if(|active| *active == segment);
        let held = self.entries.iter().filter(|(_, place)| place.segment == segment);
        let mut bytes = Vec::new();
        for (key, place) in held.map(|(&key, &place)| (key, place)).collect::<Vec<_>>() {
            let entry = self.get(key, place, &mut bytes)?;
            self.put(|_| entry)?;
        }
        let path = self.release(segment);
        self.syncer.iter().for_each(|syncer| syncer.replaced(path.clone()));
        Ok(())
    }
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its checksum is wrong")
}

impl Spool for DiskSpool {
    fn append(&mut self, head: &[u8], body: &[u8]) -> Result<u64, String> {
        let size = head.len() + body.len();
        if size > MAX_ENTRY_BYTES {
            return Err(format!("an entry of {size} bytes is over the spool's limit of {MAX_ENTRY_BYTES}"));
        }
        let key = self.put(|key| Entry::new(key, head, body));
        self.stuck = key.is_err();
        key.map_err(|error| format!("cannot write to the spool in {}: {error}", self.directory.display()))
    }

    fn read(&mut self, key: u64) -> Result<Vec<u8>, String> {
        let place = *self.entries.get(&key).ok_or_else(|| format!("the spool has no entry {key}"))?;
        let body = |entry: Entry| entry.is_intact().then(|| entry.body.to_vec()).ok_or_else(damaged);
        self.get(key, place, &mut Vec::new()).and_then(body).map_err(|error| {
            format!("{}: cannot read the entry at offset {}: {error}", self.path(place.segment).display(), place.offset)
        })
    }

    fn remove(&mut self, key: u64) {
        let Some(segment) = self.forget(key) else { return };
        if !self.delete_if_spent(segment) {
            // Without its mark the entry is only sent again after a restart.
            let _ = self.extend(segment, |offset| format::mark(key, offset));
        }
        self.stuck = self.stuck || self.compact().is_err();
    }

    fn recover(&mut self) -> Vec<(u64, Vec<u8>, usize)> {
        std::mem::take(&mut self.found).into_iter().map(|(key, (head, bytes))| (key, head, bytes)).collect()
    }
}

impl Drop for DiskSpool {
    fn drop(&mut self) {
        self.syncer = None;
        // Closing is not enough while a child process that is being started has a copy of the descriptor.
        let _ = self.lock.as_ref().map(File::unlock);
    }
}
