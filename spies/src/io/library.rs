//! The tracing library as this program carries it, and the settings that it reads.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Empty in a build for anything but a 64-bit machine with the GNU C library.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcairn-trace.so"));
/// Its file's name.
pub const NAME: &str = "libcairn-trace.so";
/// The start and stop calls for C and C++.
pub const C_HEADER: &str = include_str!("../../tracer/cairn_trace.h");
/// The same for Fortran.
pub const FORTRAN_MODULE: &str = include_str!("../../tracer/cairn_trace.f90");

macro_rules! sources {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../tracer/", $name)))),*] };
}

/// What is compiled into a static program, against the C library of the host that links it. The first includes the rest.
pub const STATIC_SOURCES: &[(&str, &str)] = sources!(
    "tracer.c" "calls.def" "format.h" "state.h" "wrap.h" "settings.c" "output.c" "files.c" "counters.c" "events.c"
    "live.c" "submit.c" "posix.c" "stdio.c"
);

/// In one of [`Settings::patrols`], this stands for the short name of the host that a process runs on.
pub const THIS_HOST: &str = "\u{1}";
/// The library's room for its settings.
const MOST_BYTES: usize = 16_383;

/// What every traced process reads from `lib/settings`.
#[derive(Debug)]
pub struct Settings {
    /// Where the traces go.
    pub dir: PathBuf,
    /// Whether it records events unless a patrol asks otherwise.
    pub events: bool,
    /// Whether it waits for a start call.
    pub paused: bool,
    /// The most bytes of events of one process.
    pub cap: u64,
    /// The directories at which an `io` spy may be found, in the order in which they are tried.
    pub patrols: Vec<PathBuf>,
    /// With any of these, nothing outside them is traced.
    pub include: Vec<PathBuf>,
    /// The longest path that covers a file decides, and of two equal ones that in `include`.
    pub exclude: Vec<PathBuf>,
}

impl Settings {
    /// Entries of a letter and a value, each ended by a NUL. `None` if the library has no room for them.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let entry = |letter: u8, value: &[u8]| [&[letter], value, &[0]].concat();
        let path = |letter: u8, path: &Path| entry(letter, path.as_os_str().as_bytes());
        let mut entries = vec![path(b'D', &self.dir), entry(b'C', self.cap.to_string().as_bytes())];
        entries.extend(self.events.then(|| entry(b'E', b"")));
        entries.extend(self.paused.then(|| entry(b'P', b"")));
        for (letter, paths) in [(b'L', &self.patrols), (b'-', &self.exclude), (b'+', &self.include)] {
            entries.extend(paths.iter().map(|each| path(letter, each)));
        }
        Some(entries.concat()).filter(|text| text.len() <= MOST_BYTES)
    }
}
