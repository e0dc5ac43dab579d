//! Parsers that read files, which get the input in a temporary directory.

use std::path::{Path, PathBuf};

use cairn_fabric::views::{self, Choice, Shown};
use cairn_fabric::{Moment, simulate};
use cairn_proto::{Stamp, Time};
use cairn_spies::Sample;

use crate::{Seeds, contents, read, seeds};

/// Each spy, and a file that it parses. An input's first byte chooses one.
const SOURCES: [(&str, &str); 21] = [
    ("cpu", "proc/stat"),
    ("cores", "proc/stat"),
    ("mem", "proc/meminfo"),
    ("vmstat", "proc/vmstat"),
    ("net", "proc/net/dev"),
    ("disk", "proc/diskstats"),
    ("load", "proc/loadavg"),
    ("procs", "proc/1/stat"),
    ("pressure", "proc/pressure/memory"),
    ("numa", "sys/devices/system/node/node0/meminfo"),
    ("nfs", "proc/self/mountstats"),
    ("fs", "proc/self/mountinfo"),
    ("lustre", "proc/fs/lustre/obdfilter/x-OST0000/stats"),
    ("lustre", "proc/fs/lustre/obdfilter/x-OST0000/job_stats"),
    ("infiniband", "sys/class/infiniband/mlx5_0/ports/1/rate"),
    ("aries", "sys/devices/virtual/gni/gpcdr0/metricsets/links/metrics"),
    ("kmsg", "dev/kmsg"),
    ("tau", "profile.0.0.0"),
    ("nvidia_smi", ".xml"),
    ("nvidia_smi", ".txt"),
    ("cpu", "proc/cpuinfo"),
];
/// The parts of a run of Boxfish, which a form feed separates in an input. Any other topology is the first alone.
const PARTS: [&str; 5] = ["meta", "nodes", "links", "ranks", "groups"];

fn write(dir: &Path, name: &str, bytes: &[u8]) -> PathBuf {
    let path = dir.join(name);
    let written = std::fs::create_dir_all(path.parent().unwrap_or(dir)).and_then(|()| std::fs::write(&path, bytes));
    written.map(|()| path).expect("the temporary directory can be written")
}

/// The start of each captured file whose path holds `part`.
fn captured(part: &str) -> impl Iterator<Item = Vec<u8>> {
    let all = std::env::var_os("CAIRN_TEST_DATA").map(|dir| contents(dir.as_ref(), part)).unwrap_or_default();
    all.into_iter().take(12).map(|bytes| bytes.into_iter().take(16_000).collect())
}

/// Whether it gave a record.
fn sample(kind: &str, key: &str, path: &Path) -> bool {
    let kinds = cairn_spies::built_in();
    let keys = toml::Table::from_iter([(key.into(), path.to_string_lossy().as_ref().into())]);
    let blueprint =
        kinds.iter().find(|it| it.about.name == kind).and_then(|it| it.configure(kind, &keys, &mut Vec::new()));
    let Ok(mut spy) = blueprint.expect("the spy takes the key").build(&Default::default()) else { return false };
    let mut out = Sample::new(Stamp::event(Time(1), "cn1"));
    for _ in 0..3 {
        if spy.sample(&mut out).is_err() || out.ended {
            break;
        }
    }
    out.batches.iter().chain(out.more.iter().map(|more| &more.1)).for_each(read);
    !out.batches.is_empty()
}

pub fn table(bytes: &[u8]) -> bool {
    let dir = tempfile::tempdir().expect("there is a temporary directory");
    sample("file", "path", &write(dir.path(), "table", bytes))
}

pub fn tables() -> Seeds {
    seeds(&[
        "time,host,x,y\n2026-01-31 12:00,cn1,1.5,\"a,\"\"b\"\n1769860800,cn2,NA,\"[1,2]\"\n",
        "\u{feff}sep=;\r\nTitle\r\n\r\nTime;X\r\n31.01.2026 12:00;1.250,25\r\n1/31/2026 1:30 PM;-0,5\r\n",
        "#Time,Time_usec,ProducerName,v.0,v.Flag\n1558387831.001731,1731,n1,3,1\n",
        "{\"time\": \"Wed, 13 Mar 2024 13:30:00 GMT\", \"a\": {\"b\": [1, 2.5]}, \"c\": null}\n{\"a\": \"x\"}\n",
    ])
}

pub fn spy(bytes: &[u8]) -> bool {
    let (Some((&choice, bytes)), dir) = (bytes.split_first(), tempfile::tempdir()) else { return false };
    let ((kind, name), dir) =
        (SOURCES[usize::from(choice) % SOURCES.len()], dir.expect("there is a temporary directory"));
    write(dir.path(), "proc/stat", b"cpu 1 2 3 4 5 6 7 8 9 10\ncpu0 1 2 3 4 5 6 7 8 9 10\nbtime 1\n");
    let path = write(dir.path(), name, bytes);
    match kind {
        "nvidia_smi" => sample(kind, "path", &path),
        "tau" => sample(kind, "path", dir.path()),
        _ => sample(kind, "root", dir.path()),
    }
}

pub fn sources() -> Seeds {
    let of = |(choice, (kind, name)): (u8, (&str, &str))| {
        let own = match kind {
            "kmsg" => Some(b"6,339,5140900,-;Out of memory: Killed process 7 (a\\x0ab)\n SUBSYSTEM=x\n".into()),
            "aries" => Some(b"cname c0-0c0s0n1\ntraffic:012 8 bytes\nAR_RTR_0_2_X 1\nAR_NL_PRF_PTILE_3_X 2\n".into()),
            _ => std::fs::read(Path::new("/").join(name)).ok(),
        };
        let last = format!("/{}", name.rsplit('/').next().unwrap_or(name)).replace("/.", ".");
        Vec::from_iter(own.into_iter().chain(captured(&last)).map(move |bytes| [&[choice], &bytes[..]].concat()))
    };
    (0..).zip(SOURCES).flat_map(of).collect()
}

pub fn topology(bytes: &[u8]) -> bool {
    let dir = tempfile::tempdir().expect("there is a temporary directory");
    let parts = PARTS.iter().zip(bytes.split(|&byte| byte == b'\x0c'));
    let paths = Vec::from_iter(parts.map(|(part, bytes)| write(dir.path(), &format!("block_{part}.yaml"), bytes)));
    let permit = |path: &Path| if paths.iter().any(|it| it == path) { Ok(()) } else { Err("it is elsewhere".into()) };
    let Ok(run) = cairn_fabric::read(&paths[..1], &permit) else { return false };
    std::hint::black_box(run.topology.summary());
    if run.topology.nodes.len() < 300 {
        let shown = Shown { run: &run, moment: Moment::Whole, title: String::new() };
        let drawn = Choice::new(Default::default()).and_then(|choice| views::draw(&[shown], choice));
        _ = drawn.map(|picture| views::svg(&picture, &|_| String::new()));
    }
    true
}

pub fn topologies() -> Seeds {
    let run = |shape: &[usize]| {
        let torus = simulate::torus(shape).ok()?;
        let outcome = simulate::run(&torus, simulate::Pattern::Incast, &simulate::Mapping::Block, 1).ok()?;
        Some(
            Vec::from_iter(simulate::files(&torus, &outcome, 1, 1e9).into_iter().map(|file| file.1))
                .join("\x0c")
                .into(),
        )
    };
    let mut all = seeds(&[
        "SwitchName=s1 Nodes=cn[1-2] \\\n LinkSpeed=1\nSwitchName=top Switches=s1 # x\n",
        "c0-0c0s0a0l00(0:0:0) blue -> c4-0c0s0a0l01(2:0:0)\nc4-0c0s0a0l01(2:0:0) blue -> c0-0c0s0a0l00(0:0:0)\n",
        "NID NIC-Addr Node Aries Blue Black Green\n--\n0 0 c0-0c0s0n0 c0-0c0s0a0 0 0 0\n",
        "Switch 8 \"S-01\" # \"MF0;s1:X/U1\"\n[1] \"H-02\"[1](3)\n\nCa 1 \"H-02\" # \"cn1 mlx5_0\"\n[1](3) \"S-01\"[1]\n",
        "SW 1 1 0x0a 4x NDR - CA 2 1 0x0b ( 's1' - 'cn1 mlx5_0' )\nSW 1 2 0x0a 4x SDR 's1'\n",
    ]);
    all.extend([&[3, 2, 1][..], &[2, 1, 1, 2, 2]].into_iter().filter_map(run));
    all
}
