//! The `cpu` spy: the time of all CPUs together, from `/proc/stat`, and what they are, from `/proc/cpuinfo`.

use std::collections::BTreeSet;

use cairn_proto::BatchBuilder;
use cairn_proto::kind::{About, Problems};

use crate::procfs::times::{self, Times};
use crate::procfs::{self, Root, RootOnly, Source, Spec, Text};
use crate::{Outline, Sample, Spy, SpyError, SpyKind};

/// The other lines of the file that are fields, by their labels.
const OTHERS: [(&str, Spec); 5] = [
    ("ctxt", Spec::wrapping("context_switches", "", 64, "Switches of a CPU from one thread to another.")),
    ("intr", Spec::wrapping("interrupts", "", 64, "Interrupts served.")),
    ("processes", Spec::wrapping("forks", "", 64, "Processes and threads created.")),
    ("procs_running", Spec::gauge("running", "", "Threads that run or wait for a CPU now.")),
    ("procs_blocked", Spec::gauge("blocked", "", "Threads that wait for I/O now.")),
];

const INFO: &[Spec] = &[
    Spec::text("model", "The processor's name. Null where the kernel gives none, as on most Arm hosts."),
    Spec::gauge("cpus", "", "The CPUs that are online. A hardware thread counts as one."),
    Spec::gauge("cores", "", "The physical cores that those are on."),
    Spec::gauge("sockets", "", "The processor packages that those are on."),
];

fn fields() -> Vec<Spec> {
    times::FIELDS.into_iter().chain(OTHERS.map(|(_, spec)| spec)).collect()
}

pub struct Cpu {
    root: Root,
    source: Source,
    rows: BatchBuilder,
    info: BatchBuilder,
    held: Times,
    /// How many CPUs the last capability record had.
    described: Option<u64>,
}

impl SpyKind for Cpu {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "cpu",
        text: "The time of all CPUs together, and the scheduler's counts. It reads `/proc/stat`, whose times move in \
               steps of 10 ms, so a short interval gives coarse rates. The kernel's times can step back a little; \
               they are then held level, and fall only if the step is over three seconds. Some kernels make \
               `idle` jump when a CPU comes back on line, which bends that one rate. `NAME.info` has the \
               processor's model and counts, at the start and when CPUs go on or off line.",
        keys: &[Root::KEY],
    };

    fn check(name: &str, config: &RootOnly) -> Result<Outline, Problems> {
        Ok(procfs::outline(name, &config.root, &fields(), INFO)?)
    }

    fn build(name: &str, config: &RootOnly) -> Result<Box<dyn Spy>, SpyError> {
        Ok(Box::new(Cpu {
            root: config.root.clone(),
            source: Source::new(&config.root, "stat"),
            rows: BatchBuilder::new(procfs::schema(name, &fields())?),
            info: BatchBuilder::new(procfs::info_schema(name, INFO)?),
            held: Times::default(),
            described: None,
        }))
    }
}

impl Spy for Cpu {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let text = self.source.read()?;
        let (mut all, mut others, mut cpus) = (None, [None; OTHERS.len()], 0);
        text.each_line(out, |mut line, _| {
            let label = line.word();
            if label == b"cpu" {
                all = Some(Times::parse(&mut line)?);
            } else if times::cpu_number(label).is_some() {
                cpus += 1;
            } else if let Some(at) = OTHERS.iter().position(|(known, _)| known.as_bytes() == label) {
                others[at] = Some(line.number(OTHERS[at].0)?);
            }
            Ok(())
        });
        if self.described.replace(cpus) != Some(cpus) {
            let Hardware { model, cores } = Hardware::find(&self.root, text);
            let sockets: BTreeSet<u64> = cores.iter().map(|&(socket, _)| socket).collect();
            let mut row = self.info.row(out.stamp());
            row.push(model);
            for count in [cpus, cores.len() as u64, sockets.len() as u64] {
                row.push((count > 0).then_some(count));
            }
            out.info.push(self.info.finish());
        }
        self.held = all.ok_or_else(|| text.lacks("`cpu` line"))?.held_above(&self.held);
        let mut row = self.rows.row(out.stamp());
        self.held.write(&mut row);
        for value in others {
            row.push(value);
        }
        out.emit(self.rows.finish());
        Ok(())
    }
}

#[derive(Default)]
struct Hardware {
    model: Option<String>,
    /// Each core's socket, and its number there.
    cores: BTreeSet<(u64, u64)>,
}

impl Hardware {
    fn find(root: &Root, stat: Text<'_>) -> Hardware {
        let mut hardware =
            Source::new(root, "cpuinfo").read().map(|text| Hardware::parse(text.bytes)).unwrap_or_default();
        // Only x86 has the topology in `cpuinfo`.
        if hardware.cores.is_empty() {
            let place = |cpu| {
                let read = |name| root.sys_number(&format!("devices/system/cpu/cpu{cpu}/topology/{name}"));
                read("physical_package_id").zip(read("core_id"))
            };
            let online = procfs::lines(stat.bytes).filter_map(|mut line| times::cpu_number(line.word()));
            hardware.cores = online.filter_map(place).collect();
        }
        hardware
    }

    fn parse(cpuinfo: &[u8]) -> Hardware {
        let (mut hardware, mut socket) = (Hardware::default(), None);
        for mut line in procfs::lines(cpuinfo) {
            match line.label().unwrap_or_default() {
                b"model name" | b"cpu" | b"uarch" if hardware.model.is_none() => {
                    hardware.model = Some(procfs::to_text(line.rest).into_owned());
                }
                b"physical id" => socket = procfs::number(line.rest),
                b"core id" => hardware.cores.extend(socket.zip(procfs::number(line.rest))),
                _ => {}
            }
        }
        hardware
    }
}
