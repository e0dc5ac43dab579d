//! The `disk` spy: the work of each block device, from `/proc/diskstats`.

use std::path::Path;

use cairn_proto::Type;
use cairn_proto::kind::{About, Problems};

use crate::procfs::devices::{self, Config, Devices, Facts, Format, VIRTUAL};
use crate::procfs::{self, Flaw, Line, Root, Spec};
use crate::{Outline, Spy, SpyError, SpyKind};

/// The kernel counts in these, whatever the device's own sectors are.
const SECTOR: u64 = 512;
/// The numbers that every kernel gives. Discards came with 4.18 and flushes with 5.5.
const ALWAYS: usize = 11;
/// Which of the numbers are in sectors.
const IN_SECTORS: [usize; 3] = [2, 6, 13];

const DEVICE: Spec = Spec::key("device", Type::Str, "The device's name, as under `/dev`.");
const KIND: Spec = Spec::text(
    "kind",
    "`disk`, `partition`, or `virtual` for RAID, LVM, multipath, loop and RAM devices. Sum only `disk` ones, or I/O \
     counts twice. Without `sys/` it is judged by the name.",
);

pub struct Disk;

impl SpyKind for Disk {
    type Config = Config;
    const ABOUT: About = About {
        name: "disk",
        text: "The reads and writes of each block device. It reads `/proc/diskstats`, so it does not see network \
               file systems. Unless `include` is given, a virtual device is left out until it has been used. \
               `NAME.info` has each device's size, which is looked up once a minute. The limit is 32,768 devices.",
        keys: devices::KEYS,
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        Ok(procfs::outline(name, &config.root, Disk::FIELDS, Disk::INFO)?)
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        Devices::<Disk>::start(name, config)
    }
}

impl Format for Disk {
    const FILE: &'static str = "diskstats";
    const FIELDS: &'static [Spec] = &[
        DEVICE,
        KIND,
        Spec::counter("reads", "", "Reads completed."),
        Spec::counter("reads_merged", "", "Reads that were joined to a neighbour before they reached the device."),
        Spec::counter("read_bytes", "bytes", "Data read."),
        Spec::wrapping("read_time", "ms", 32, "The time of all reads. After `rate`, one takes `read_time / reads`."),
        Spec::counter("writes", "", "Writes completed."),
        Spec::counter("writes_merged", "", "Writes that were joined to a neighbour."),
        Spec::counter("write_bytes", "bytes", "Data written."),
        Spec::wrapping("write_time", "ms", 32, "The time of all writes."),
        Spec::gauge("in_flight", "", "Requests under way."),
        Spec::wrapping("busy_time", "ms", 32, "Time with any request under way. A rate of 1000 is always busy."),
        Spec::wrapping("queue_time", "ms", 32, "The time of all requests. A rate of 1000 is a mean queue of one."),
        Spec::counter("discards", "", "Discards completed. Null before Linux 4.18, as are the next three."),
        Spec::counter("discards_merged", "", "Discards that were joined to a neighbour."),
        Spec::counter("discard_bytes", "bytes", "Data discarded."),
        Spec::wrapping("discard_time", "ms", 32, "The time of all discards."),
        Spec::counter("flushes", "", "Cache flushes completed. Null before Linux 5.5, as is the next."),
        Spec::wrapping("flush_time", "ms", 32, "The time of all flushes."),
    ];
    const INFO: &'static [Spec] = &[DEVICE, KIND, Spec::gauge("size", "bytes", "The device's capacity.")];

    fn parse<'a>(mut line: Line<'a>, numbers: &mut [Option<u64>]) -> Result<Option<&'a [u8]>, Flaw> {
        line.number("the major number")?;
        line.number("the minor number")?;
        let name = line.word();
        for (at, (number, spec)) in numbers.iter_mut().zip(&Disk::FIELDS[2..]).enumerate() {
            let factor = if IN_SECTORS.contains(&at) { SECTOR } else { 1 };
            *number =
                if at < ALWAYS { Some(line.scaled(spec.name, factor)?) } else { line.optional(spec.name, factor)? };
        }
        Ok(Some(name))
    }

    fn facts(root: &Root, name: &str) -> Facts {
        let dir = format!("class/block/{}", name.replace('/', "!"));
        let kind = kind_in_sys(&root.sys(&dir)).unwrap_or_else(|| kind_by_name(name));
        let size = root.sys_number(&format!("{dir}/size")).and_then(|sectors| sectors.checked_mul(SECTOR));
        Facts { kind: Some(kind), numbers: vec![size] }
    }
}

fn kind_in_sys(dir: &Path) -> Option<&'static str> {
    let real = dir.canonicalize().ok()?;
    // With NVMe multipath, the paths have lines of their own, and the namespace above them repeats their I/O.
    let multipath = real.iter().any(|step| step == "nvme-subsystem");
    let has = |entry| real.join(entry).symlink_metadata().is_ok();
    Some(match () {
        () if has("partition") => "partition",
        () if has("device") && !multipath => "disk",
        () => VIRTUAL,
    })
}

fn kind_by_name(name: &str) -> &'static str {
    let digit = |c: char| c.is_ascii_digit();
    let stem = name.trim_end_matches(digit);
    let lettered = ["sd", "hd", "vd", "xvd", "dasd"].iter().any(|family| stem.starts_with(family));
    let numbered = stem.strip_suffix('p').is_some_and(|disk| disk.ends_with(digit));
    if stem != name && (lettered || numbered) {
        "partition"
    } else if ["loop", "ram", "zram", "dm-", "md", "nbd", "bcache", "drbd", "zd"].contains(&stem) {
        VIRTUAL
    } else {
        "disk"
    }
}
