//! Reads the kernel's tables of mounts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::{Flaw, Line};

/// The words of a line of `mountinfo`, like `36 35 98:0 / /mnt rw,noatime shared:1 - ext4 /dev/sda1 rw,errors=continue`.
pub struct Entry<'a> {
    pub id: &'a [u8],
    /// The directory of the file system that is seen at `point`.
    pub root: &'a [u8],
    pub point: &'a [u8],
    pub options: &'a [u8],
    pub kind: &'a [u8],
    pub device: &'a [u8],
    pub fs_options: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn parse(mut line: Line<'a>) -> Result<Entry<'a>, Flaw> {
        let [_, _, id, root, point, options] = std::array::from_fn(|_| line.word());
        while !matches!(line.word(), b"-" | b"") {}
        let [kind, device, fs_options] = std::array::from_fn(|_| line.word());
        if kind.is_empty() {
            return Err(line.wrong("the type", kind, "a name"));
        }
        Ok(Entry { id, root, point, options, kind, device, fs_options })
    }
}

/// A word of a table of mounts, in which `\040` is a space.
pub fn unescape(mut word: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(word.len());
    loop {
        let (byte, rest) = match word {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
        word = rest;
    }
}

pub fn to_path(word: &[u8]) -> PathBuf {
    OsString::from_vec(unescape(word)).into()
}
