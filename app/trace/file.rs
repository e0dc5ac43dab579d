//! The trace of one process. No descriptor is kept, for a job may have more processes than this one may open files.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cairn_spies::io::format::{Entry, Header};

const FILES: u32 = 1;
const EVENTS: u32 = 2;
const BLOCK_HEADER: u64 = 16;
const LARGEST_BLOCK: u64 = 1 << 20;

/// Where a block's data lies in the file.
pub type Block = std::ops::Range<u64>;

pub struct Trace {
    pub path: PathBuf,
    pub header: Header,
    /// Fixed when it is opened, so that a process which still runs cannot add events of files that were not read.
    pub events: Vec<Block>,
    /// Why the rest of the file cannot be read.
    pub damage: Option<String>,
}

fn header_of(file: &File) -> Result<Header> {
    let mut bytes = Vec::with_capacity(Header::SIZE);
    file.take(Header::SIZE as u64).read_to_end(&mut bytes)?;
    Header::parse(&bytes).map_err(anyhow::Error::msg)
}

/// Adds the blocks of one kind to `found`, as far as the file is sound.
fn walk(file: &File, size: u64, wanted: u32, found: &mut Vec<Block>) -> Result<()> {
    let (mut at, length) = (Header::SIZE as u64, file.metadata()?.len());
    ensure!(size >= at, "its header is damaged");
    while at < size {
        let mut fields = [[0; 4]; 3];
        ensure!(at + BLOCK_HEADER <= length, "it is cut short: it has {length} of {size} bytes");
        file.read_exact_at(fields.as_flattened_mut(), at)?;
        let [kind, whole, used] = fields.map(u32::from_ne_bytes);
        let data = at + BLOCK_HEADER..at + BLOCK_HEADER + u64::from(used);
        if ![FILES, EVENTS].contains(&kind) || u64::from(whole) > LARGEST_BLOCK || data.end > at + u64::from(whole) {
            bail!("the block at byte {at} is damaged");
        }
        ensure!(data.end <= length, "it is cut short: it has {length} of {size} bytes");
        found.extend((kind == wanted && used > 0).then_some(data));
        at += u64::from(whole);
    }
    Ok(())
}

impl Trace {
    pub fn header(path: &Path) -> Result<Header> {
        // Opening a pipe would wait for ever.
        ensure!(path.metadata()?.is_file(), "it is not a file");
        header_of(&File::open(path)?)
    }

    pub fn open(path: PathBuf) -> Result<Trace> {
        let (header, mut events) = (Trace::header(&path)?, Vec::new());
        let damage = walk(&File::open(&path)?, header.size, EVENTS, &mut events).err().map(|why| why.to_string());
        Ok(Trace { path, header, events, damage })
    }

    /// Its files by their numbers, and why there are no more if some are damaged.
    pub fn files(&self) -> (Vec<Entry>, Option<String>) {
        let mut entries = Vec::new();
        let mut read = || {
            let (file, mut blocks) = (File::open(&self.path)?, Vec::new());
            let walked = walk(&file, header_of(&file)?.size, FILES, &mut blocks);
            for block in blocks {
                let mut bytes = vec![0; (block.end - block.start) as usize];
                file.read_exact_at(&mut bytes, block.start)?;
                let mut rest = &bytes[..];
                while !rest.is_empty() {
                    let (entry, size) = Entry::parse(rest).map_err(anyhow::Error::msg)?;
                    entries.push(entry);
                    rest = rest.get(size..).unwrap_or_default();
                }
            }
            walked
        };
        let damage = read().err().map(|why: anyhow::Error| why.to_string());
        (entries, damage)
    }
}
