//! The `kmsg` spy: the kernel's messages as they come, from `/dev/kmsg`.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::time::Duration;

use cairn_proto::kind::{About, Key, Problems};
use cairn_proto::text::printable;
use cairn_proto::{BatchBuilder, Stamp};
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;

use crate::file::shown;
use crate::plugin::{Place, Stop, Throttle};
use crate::procfs::{self, Root, Spec};
use crate::{Outline, Pace, Sample, Spy, SpyError, SpyKind, clock};

const LEVELS: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
/// The kernel refuses a read that is too short for its next message.
const MESSAGE_BYTES: usize = 16 << 10;
const MESSAGES_A_SECOND: u64 = 1000;

const FIELDS: &[Spec] = &[
    Spec::text("level", "`emerg`, `alert`, `crit`, `err`, `warning`, `notice`, `info` or `debug`."),
    Spec::gauge("severity", "", "The same as a number, from 0 for `emerg` to 7."),
    Spec::gauge("facility", "", "0 for the kernel itself. Any other is a program that wrote to the log."),
    Spec::gauge("sequence", "", "Its number since boot."),
    Spec::float("uptime", "s", "When the kernel logged it, as `dmesg` shows. `time` is when it was read."),
    Spec::text("message", "The text. A control character, a backslash or a byte that is not UTF-8 reads `\\xNN`."),
    Spec::gauge("xid", "", "The number of an NVIDIA Xid error, if the message is one."),
];

#[derive(Deserialize)]
pub struct Config {
    #[serde(default)]
    root: Root,
    #[serde(default)]
    backlog: bool,
}

pub struct Kmsg {
    path: PathBuf,
    file: File,
    /// What has been read and not yet parsed. The device gives whole messages, but a captured file does not.
    unread: Vec<u8>,
    next: Option<u64>,
    rows: BatchBuilder,
    stop: Stop,
    throttle: Throttle,
    /// Whether it has told the node that it works.
    started: bool,
}

impl SpyKind for Kmsg {
    type Config = Config;
    const ABOUT: About = About {
        name: "kmsg",
        text: "The kernel's messages, each as it comes. It reads `/dev/kmsg`, which needs `CAP_SYSLOG` where \
               `kernel.dmesg_restrict` is set. It takes up to 1,000 a second. If the kernel overwrites some before \
               they are read, they are counted as rejected.",
        keys: &[
            Key::optional("root", "`/`", "The directory that holds `dev/kmsg`. An ordinary file there is read once."),
            Key::optional(
                "backlog",
                "`false`",
                "Starts with the oldest message that the kernel has, each time that it is switched on.",
            ),
        ],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        Ok(Outline { pace: Pace::Live, ..procfs::outline(name, &config.root, FIELDS, &[])? })
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        Kmsg::build_at(name, config, &Place::default())
    }

    fn build_at(name: &str, config: &Config, place: &Place) -> Result<Box<dyn Spy>, SpyError> {
        let path = config.root.top().join("dev/kmsg");
        let open = || {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::open(&path, flags, Mode::empty())?);
            if !config.backlog && file.metadata()?.file_type().is_char_device() {
                file.seek(SeekFrom::End(0))?;
            }
            Ok(file)
        };
        let file = open().map_err(|error| Root::error(&path, &error))?;
        let (rows, throttle) = (BatchBuilder::new(procfs::schema(name, FIELDS)?), Throttle::new(MESSAGES_A_SECOND));
        let stop = place.stop.clone();
        Ok(Box::new(Kmsg { path, file, unread: Vec::new(), next: None, rows, stop, throttle, started: false }))
    }
}

impl Spy for Kmsg {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        if std::mem::replace(&mut self.started, true) {
            self.stop.wait([], Some(self.throttle.debt()));
            self.stop.wait([self.file.as_fd()], None::<Duration>);
        }
        let (mut buffer, mut result, mut lines) = ([0; MESSAGE_BYTES], Ok(()), 0);
        for _ in 0..MESSAGES_A_SECOND / 10 {
            match self.file.read(&mut buffer) {
                Ok(0) => {
                    self.unread.push(b'\n');
                    out.ended = true;
                }
                Ok(length) => self.unread.extend(&buffer[..length]),
                // It has overwritten the next message, which the numbers will show.
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::Interrupted) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => result = Err(Root::error(&self.path, &error)),
            }
            let whole = memchr::memrchr(b'\n', &self.unread).map_or(0, |at| at + 1);
            let whole = if self.unread.len() - whole > MESSAGE_BYTES { self.unread.len() } else { whole };
            let text: Vec<u8> = self.unread.drain(..whole).collect();
            // Lines that start with a space add details to the message before.
            for line in text.split(|&byte| byte == b'\n').filter(|line| !matches!(line, [] | [b' ', ..])) {
                self.message(&procfs::to_text(line), out);
                lines += 1;
            }
            if out.ended || result.is_err() {
                break;
            }
        }
        self.throttle.spend(lines);
        out.emit(self.rows.finish());
        result
    }
}

impl Kmsg {
    /// Reads a line like `6,339,5140900,-;NET: Registered protocol family 10`.
    fn message(&mut self, line: &str, out: &mut Sample) {
        let (head, text) = line.split_once(';').unwrap_or_default();
        let mut numbers = head.split(',').map(|number| number.parse::<u64>().ok());
        let [Some(priority), Some(sequence), Some(micros)] = std::array::from_fn(|_| numbers.next().flatten()) else {
            return out.reject(printable(&format!(
                "{}: `{}` is not a kernel message",
                self.path.display(),
                shown(line)
            )));
        };
        let next = self.next.replace(sequence.saturating_add(1));
        if let Some(missed @ 1..) = next.map(|next| sequence.saturating_sub(next)) {
            out.reject(format_args!("the kernel overwrote {missed} messages before number {sequence}"));
            out.rejected = out.rejected.saturating_add(missed - 1);
        }
        // `NVRM: Xid (PCI:0000:3b:00): 79, pid=...`
        let xid = text.strip_prefix("NVRM: Xid (").and_then(|rest| rest.split_once("): ")).filter(|_| priority < 8);
        let xid = xid.and_then(|(_, rest)| rest.split(',').next()?.parse::<u64>().ok());
        let mut row = self.rows.row(Stamp::event(clock::now().wall, out.stamp().host));
        row.push(LEVELS[priority as usize & 7]).push(priority & 7).push(priority >> 3).push(sequence);
        row.push(micros as f64 / 1e6).push(readable(text)).push(xid);
    }
}

/// The kernel escapes every byte above 127, which hides text that is not English.
fn readable(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text.trim_end_matches('\r').as_bytes());
    while let Some((&first, after)) = rest.split_first() {
        let digits = rest.strip_prefix(b"\\x").and_then(|digits| str::from_utf8(digits.get(..2)?).ok());
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()).filter(|byte| !byte.is_ascii());
        bytes.push(byte.unwrap_or(first));
        rest = if byte.is_some() { &rest[4..] } else { after };
    }
    let escape = |c: char| c.to_string().bytes().map(|byte| format!("\\x{byte:02x}")).collect();
    procfs::to_text(&bytes).chars().map(|c| if c.is_control() { escape(c) } else { String::from(c) }).collect()
}
