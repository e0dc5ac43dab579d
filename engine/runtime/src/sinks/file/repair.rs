//! Mends the end of a file that a crash left in the middle of a record.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use cairn_proto::Time;

/// How much of the end is read first. Only a file that looks torn there is read in full.
const TAIL_BYTES: u64 = 256 << 10;

/// Makes a file of `length` bytes end with a whole line, and gives its new length.
///
/// What is cut off goes to `PATH.torn`, since it may be the last line of a file that someone has edited.
pub(super) fn mend(mut file: &File, path: &Path, length: u64, csv: bool) -> io::Result<u64> {
    let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
    file.read_exact_at(&mut tail, length - length.min(TAIL_BYTES))?;
    let last_line = |bytes: &'_ [u8]| bytes.rsplit(|&byte| byte == b'\n').next().unwrap_or_default().to_vec();
    let whole = match tail.strip_suffix(b"\n") {
        Some(lines) if !csv || is_csv_record(&last_line(lines)) => return Ok(length),
        None if !csv && (length <= TAIL_BYTES || tail.contains(&b'\n')) => {
            let line = last_line(&tail);
            let ours = line.iter().zip(b"{\"time\":\"").all(|(found, written)| found == written);
            if !ours || serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_ok() {
                return file.write_all(b"\n").map(|()| length + 1);
            }
            length - line.len() as u64
        }
        _ => end_of_last_record(file, csv)?,
    };
    if whole < length {
        let aside = path.with_added_extension("torn");
        let mut torn = File::options().append(true).create(true).open(&aside)?;
        file.seek(SeekFrom::Start(whole))?;
        io::copy(&mut file.chain(&b"\n"[..]), &mut torn)?;
        torn.sync_data()?;
        file.set_len(whole)?;
        tracing::warn!("{} ended in the middle of a record, which is now in {}", path.display(), aside.display());
    }
    Ok(whole)
}

/// Whether a line is a whole record, rather than a part of one that has line breaks in its text.
fn is_csv_record(line: &[u8]) -> bool {
    let first = line.split(|&byte| byte == b',').next().unwrap_or_default();
    let quotes = line.iter().filter(|&&byte| byte == b'"').count();
    quotes.is_multiple_of(2) && str::from_utf8(first).is_ok_and(|first| first.parse::<Time>().is_ok())
}

fn end_of_last_record(mut file: &File, csv: bool) -> io::Result<u64> {
    file.rewind()?;
    let mut reader = BufReader::with_capacity(TAIL_BYTES as usize, file);
    let (mut offset, mut whole, mut quoted) = (0, 0, false);
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(whole);
        }
        for &byte in chunk {
            offset += 1;
            quoted ^= csv && byte == b'"';
            if byte == b'\n' && !quoted {
                whole = offset;
            }
        }
        let read = chunk.len();
        reader.consume(read);
    }
}
