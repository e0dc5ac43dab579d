//! The bytes of a segment file. Numbers are little-endian.
//!
//! | Part | Layout |
//! |---|---|
//! | Header | `CAIRNSPL`, version (4) |
//! | Entry | tag (4), sum (8), key (8), head's length (4), body's length (4), body's sum (8), head, body |
//! | Removal mark | tag (4), sum (8), key (8) |
//!
//! `sum` is the XXH3 of what follows it, up to the body. Its seed is the frame's offset, so that a search for the next
//! frame after damage does not take a copy of a frame within a body for a real one.

use std::ops::Range;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The magic and the version. Every later version must begin in the same way.
pub(super) const HEADER: &[u8; 12] = b"CAIRNSPL\x01\0\0\0";
const MAGIC: &[u8] = b"CAIRNSPL";
const VERSION: u32 = 1;
const ENTRY: &[u8; 4] = b"\xc5ENT";
const MARK: &[u8; 4] = b"\xc5DEL";
/// Where the bytes under `sum` begin.
const SUMMED: usize = 12;
const MARK_BYTES: usize = SUMMED + 8;
/// The size of an entry, less its head and body.
pub(super) const ENTRY_BYTES: usize = MARK_BYTES + 16;

pub(super) struct Entry<'a> {
    pub key: u64,
    pub head: &'a [u8],
    pub body: &'a [u8],
    body_sum: u64,
}

impl<'a> Entry<'a> {
    /// The head and the body must each be shorter than 4 GiB.
    pub fn new(key: u64, head: &'a [u8], body: &'a [u8]) -> Self {
        Entry { key, head, body, body_sum: xxh3_64(body) }
    }

    pub fn is_intact(&self) -> bool {
        xxh3_64(self.body) == self.body_sum
    }

    pub fn size(&self) -> usize {
        ENTRY_BYTES + self.head.len() + self.body.len()
    }

    pub fn encode(&self, offset: u64) -> Vec<u8> {
        let lengths = [self.head, self.body].map(|part| (part.len() as u32).to_le_bytes());
        let summed =
            [&self.key.to_le_bytes(), lengths.as_flattened(), &self.body_sum.to_le_bytes(), self.head].concat();
        [ENTRY, &xxh3_64_with_seed(&summed, offset).to_le_bytes()[..], &summed, self.body].concat()
    }
}

pub(super) fn mark(key: u64, offset: u64) -> Vec<u8> {
    let key = key.to_le_bytes();
    [MARK, &xxh3_64_with_seed(&key, offset).to_le_bytes()[..], &key].concat()
}

pub(super) enum Frame<'a> {
    Entry(Entry<'a>),
    Mark(u64),
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// The version in a file's header, if it is above this program's.
pub(super) fn newer_version(file: &[u8]) -> Option<u32> {
    field(file.strip_prefix(MAGIC)?, 0).map(u32::from_le_bytes).filter(|&version| version > VERSION)
}

/// The frame at the start of `bytes`, which lie at `offset` in their file. An entry's body is not checked.
pub(super) fn decode(bytes: &[u8], offset: u64) -> Option<Frame<'_>> {
    let long = |at| field(bytes, at).map(u64::from_le_bytes);
    let length = |at| field(bytes, at).map(|length| u32::from_le_bytes(length) as usize);
    let (frame, end) = match bytes.first_chunk()? {
        MARK => (Frame::Mark(long(SUMMED)?), MARK_BYTES),
        ENTRY => {
            let (head, rest) = bytes.get(ENTRY_BYTES..)?.split_at_checked(length(MARK_BYTES)?)?;
            let body = rest.get(..length(MARK_BYTES + 4)?)?;
            let entry = Entry { key: long(SUMMED)?, head, body, body_sum: long(MARK_BYTES + 8)? };
            (Frame::Entry(entry), ENTRY_BYTES + head.len())
        }
        _ => return None,
    };
    (long(ENTRY.len())? == xxh3_64_with_seed(&bytes[SUMMED..end], offset)).then_some(frame)
}

/// A file's frames with their offsets, and the stretches that are neither a frame nor the header.
pub(super) fn scan(file: &[u8]) -> (Vec<(u64, Frame<'_>)>, Vec<Range<usize>>) {
    let (mut frames, mut damage) = (Vec::new(), Vec::<Range<usize>>::new());
    let mut at = if file.starts_with(HEADER) { HEADER.len() } else { 0 };
    while at < file.len() {
        if let Some(frame) = decode(&file[at..], at as u64) {
            let size = if let Frame::Entry(entry) = &frame { entry.size() } else { MARK_BYTES };
            frames.push((at as u64, frame));
            at += size;
            continue;
        }
        match damage.last_mut().filter(|last| last.end == at) {
            Some(last) => last.end += 1,
            None => damage.push(at..at + 1),
        }
        at += 1;
    }
    (frames, damage)
}
