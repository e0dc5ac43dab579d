//! Reads back what an earlier run left in a spool's directory.

use std::fs::{self, File};
use std::io;

use super::format::{self, Frame};
use super::{DiskSpool, EXTENSION, Place, SEGMENT_BYTES, Segment};

/// The most damaged stretches of one file that are named in the log.
const NAMED_DAMAGE: usize = 16;

/// The number in a segment's name. Those from 2^63 up are not ours, so that counting on cannot overflow.
fn number(name: &str) -> Option<u64> {
    let number = u64::from_str_radix(name.strip_suffix(EXTENSION)?, 16).ok()?;
    (number < 1 << 63 && name == format!("{number:016x}{EXTENSION}")).then_some(number)
}

impl DiskSpool {
    /// Indexes the directory, and says what was wrong in it.
    pub(super) fn load(&mut self) -> io::Result<Vec<String>> {
        let mut numbers = Vec::new();
        for file in fs::read_dir(&self.directory)? {
            numbers.extend(file?.file_name().to_str().and_then(number));
        }
        numbers.sort_unstable();
        self.next_segment = numbers.last().map_or(0, |last| last + SEGMENT_BYTES);
        let mut problems = Vec::new();
        for segment in numbers {
            let path = self.path(segment);
            let found = fs::read(&path).map(|bytes| self.load_segment(segment, &bytes));
            let found = found.unwrap_or_else(|error| vec![format!("left alone, because it cannot be read: {error}")]);
            problems.extend(found.iter().map(|problem| format!("{}: {problem}", path.display())));
        }
        let spent: Vec<_> = self.segments.iter().filter(|(_, it)| it.live == 0).map(|(&number, _)| number).collect();
        spent.into_iter().for_each(|segment| self.delete(segment));
        Ok(problems)
    }

    fn load_segment(&mut self, segment: u64, bytes: &[u8]) -> Vec<String> {
        if let Some(version) = format::newer_version(bytes) {
            return vec![format!("left alone, because its format (version {version}) needs a newer Cairn")];
        }
        let (frames, damage) = format::scan(bytes);
        let tail = damage.last().filter(|last| last.end == bytes.len());
        let length = tail.map_or(bytes.len(), |tail| tail.start) as u64;
        if tail.is_some() {
            // Marks go here next. If this fails they overwrite the tail, which is as good.
            let _ = File::options().write(true).open(self.path(segment)).and_then(|file| file.set_len(length));
        }
        self.segments.insert(segment, Segment { length, live: 0 });
        self.stored += length;
        for (offset, frame) in frames {
            // An entry is in two segments if the last run ended while moving it. The later copy counts.
            let (Frame::Mark(key) | Frame::Entry(format::Entry { key, .. })) = frame;
            self.forget(key);
            if let Frame::Entry(entry) = frame {
                self.remember(key, Place { segment, offset, size: entry.size() as u64 });
                self.found.insert(key, (entry.head.to_vec(), entry.body.len()));
            }
        }
        let named = damage.iter().take(NAMED_DAMAGE).map(|stretch| {
            let what = if Some(stretch) == tail { "an unfinished write" } else { "damage" };
            format!("skipped {what}: {} bytes at offset {}", stretch.len(), stretch.start)
        });
        let more = damage.len().saturating_sub(NAMED_DAMAGE);
        named.chain((more > 0).then(|| format!("skipped damage in {more} more places"))).collect()
    }
}
