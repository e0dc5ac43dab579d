//! Keeps a patrol's resident memory to the code that it runs in every round.
//!
//! Joining, reading a graph and answering a command touch megabytes of the program, and the kernel maps their
//! neighbours too. Those pages stay counted against the node until they are given back. One that is needed again is
//! mapped again.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use rustix::mm::{Advice, madvise};
use tokio::sync::watch;
use tokio::time::timeout;

/// By then the first rounds of a new graph are over.
const SETTLED: Duration = Duration::from_millis(1500);
/// The longest that it waits for orders to pause.
const LONGEST: Duration = Duration::from_secs(10);

/// The mappings of the program and of the C runtime, which are never unloaded.
pub(super) struct Code(Vec<Range<usize>>);

impl Code {
    /// Call this before any other thread runs.
    pub fn find() -> Code {
        let program = std::env::current_exe().unwrap_or_default();
        Code(untouched(&std::fs::read_to_string("/proc/self/smaps").unwrap_or_default(), &program))
    }

    /// Gives the pages back whenever orders have come and then paused.
    pub async fn release_after(self, mut orders: watch::Receiver<()>) {
        while orders.changed().await.is_ok() {
            let pause = async { while let Ok(Ok(())) = timeout(SETTLED, orders.changed()).await {} };
            _ = timeout(LONGEST, pause).await;
            for range in &self.0 {
                // SAFETY: the mapping cannot be written and never was, so each page comes back from its file as it is.
                #[allow(unsafe_code)]
                let _ = unsafe { madvise(range.start as *mut _, range.len(), Advice::LinuxDontNeed) };
            }
        }
    }
}

/// Their read-only mappings that the loader has not changed.
fn untouched(smaps: &str, program: &Path) -> Vec<Range<usize>> {
    let stays = |path: &str| {
        ["/libc.so", "/libm.so", "/libgcc_s.so", "/ld-linux"].iter().any(|name| path.contains(name)) || program == path
    };
    let (mut found, mut mapping) = (Vec::new(), None);
    for line in smaps.lines() {
        match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            ["Anonymous:" | "Swap:", size, ..] => mapping = mapping.filter(|_| size == "0"),
            ["VmFlags:", ..] => found.extend(mapping.take()),
            [range, "r--p" | "r-xp", _, _, _, path, ..] if stays(path) => {
                let address = |text| usize::from_str_radix(text, 16).ok();
                mapping = range.split_once('-').and_then(|(start, end)| Some(address(start)?..address(end)?));
            }
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_come_back_from_its_file_is_given_back() {
        let mapping =
            |head, anonymous, swap| format!("{head}\nAnonymous: {anonymous} kB\nSwap: {swap} kB\nVmFlags: rd\n");
        let smaps = [
            mapping("1000-2000 r-xp 0 fe:00 7 /usr/bin/cairn", 0, 0),
            mapping("2000-3000 r--p 0 fe:00 7 /usr/bin/cairn", 4, 0),
            mapping("3000-4000 r--p 0 fe:00 7 /usr/bin/cairn", 0, 4),
            mapping("4000-5000 rw-p 0 fe:00 7 /usr/bin/cairn", 0, 0),
            mapping("5000-6000 r-xp 0 00:00 0 [vdso]", 0, 0),
            mapping("6000-7000 r--p 0 fe:00 8 /lib/libc.so.6", 0, 0),
            mapping("7000-8000 r-xp 0 fe:00 9 /lib/plugin.so", 0, 0),
        ];
        assert_eq!(untouched(&smaps.concat(), Path::new("/usr/bin/cairn")), [0x1000..0x2000, 0x6000..0x7000]);
    }
}
