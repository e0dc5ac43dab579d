//! Reads the bytes of a file, a named pipe or standard input, and follows a file as it grows or is rotated.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How long a followed file rests at its end.
const PAUSE: Duration = Duration::from_millis(100);
/// How many of the last bytes are kept, to tell a file that has grown from one that was written afresh.
const MEMENTO_BYTES: usize = 256;

pub(super) enum Chunk {
    /// This many bytes, which may be none just now.
    Bytes(usize),
    /// The next bytes are the start of a file.
    Rotated,
    /// The writer has closed a followed pipe. Another may come.
    Paused,
    End,
}

pub(super) struct Source {
    path: PathBuf,
    follow: bool,
    open: Option<Open>,
}

struct Open {
    file: File,
    regular: bool,
    offset: u64,
    memento: Vec<u8>,
}

impl Open {
    fn is_rewritten(&self) -> io::Result<bool> {
        let mut found = vec![0; self.memento.len()];
        match self.file.read_exact_at(&mut found, self.offset - self.memento.len() as u64) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(true),
            read => read.map(|()| found != self.memento),
        }
    }

    /// Whether another file has taken the name. Until that has something in it, the writer may still be using this one.
    fn is_replaced(&self, path: &Path) -> io::Result<bool> {
        let own = self.file.metadata()?;
        Ok(fs::metadata(path)
            .is_ok_and(|named| named.len() > 0 && (named.dev(), named.ino()) != (own.dev(), own.ino())))
    }
}

impl Source {
    pub(super) fn new(path: &Path, follow: bool) -> Source {
        Source { path: path.into(), follow, open: None }
    }

    pub(super) fn is_stdin(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    /// Gives what has arrived, and waits only if nothing has.
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> io::Result<Chunk> {
        match self.try_read(buffer) {
            Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => Ok(rest()),
            Err(error) if self.follow => {
                rest();
                Err(error)
            }
            read => read,
        }
    }

    fn try_read(&mut self, buffer: &mut [u8]) -> io::Result<Chunk> {
        let to_the_end = |length| if length == 0 { Chunk::End } else { Chunk::Bytes(length) };
        if self.is_stdin() {
            return io::stdin().read(buffer).map(to_the_end);
        }
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let file = File::open(&self.path)?;
                self.open.insert(Open { regular: file.metadata()?.is_file(), file, offset: 0, memento: Vec::new() })
            }
        };
        if !self.follow {
            return open.file.read(buffer).map(to_the_end);
        }
        if open.regular && open.is_rewritten()? {
            self.open = None;
            return Ok(Chunk::Rotated);
        }
        // Asked before the read, so that the last lines of the old file cannot slip between the two.
        let replaced = open.regular && open.is_replaced(&self.path)?;
        match open.file.read(buffer)? {
            0 if replaced => {
                self.open = None;
                Ok(Chunk::Rotated)
            }
            0 if open.regular => Ok(rest()),
            // The pipe stays open, so that the next writer never finds it without a reader.
            0 => {
                rest();
                Ok(Chunk::Paused)
            }
            length => {
                open.offset += length as u64;
                open.memento.extend(&buffer[length.saturating_sub(MEMENTO_BYTES)..length]);
                open.memento.drain(..open.memento.len().saturating_sub(MEMENTO_BYTES));
                Ok(Chunk::Bytes(length))
            }
        }
    }
}

fn rest() -> Chunk {
    std::thread::sleep(PAUSE);
    Chunk::Bytes(0)
}
