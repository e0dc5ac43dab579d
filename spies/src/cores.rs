//! The `cores` spy: the time of each CPU, from `/proc/stat`.

use cairn_proto::kind::{About, Problems};
use cairn_proto::{BatchBuilder, Type};

use crate::procfs::times::{self, Times};
use crate::procfs::{self, Root, RootOnly, Source, Spec};
use crate::{Outline, Sample, Spy, SpyError, SpyKind};

/// One more than the highest CPU number. Linux can be built for 8192.
const MAX_CPUS: usize = 32_768;

fn fields() -> Vec<Spec> {
    [&[Spec::key("cpu", Type::U64, "The kernel's number for the CPU. There may be gaps.")], &times::FIELDS[..]].concat()
}

pub struct Cores {
    source: Source,
    rows: BatchBuilder,
    /// By CPU number: the last sample that listed it, and its times then.
    before: Vec<(u64, Times)>,
    samples: u64,
}

impl SpyKind for Cores {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "cores",
        text: "The time of each CPU, as `cpu` gives it for the whole host. A hardware thread counts as a CPU, and one \
               that is offline has no record.",
        keys: &[Root::KEY],
    };

    fn check(name: &str, config: &RootOnly) -> Result<Outline, Problems> {
        Ok(procfs::outline(name, &config.root, &fields(), &[])?)
    }

    fn build(name: &str, config: &RootOnly) -> Result<Box<dyn Spy>, SpyError> {
        let rows = BatchBuilder::new(procfs::schema(name, &fields())?);
        Ok(Box::new(Cores { source: Source::new(&config.root, "stat"), rows, before: Vec::new(), samples: 0 }))
    }
}

impl Spy for Cores {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let text = self.source.read()?;
        self.samples += 1;
        text.each_line(out, |mut line, stamp| {
            let label = line.word();
            if label == b"cpu" || !label.starts_with(b"cpu") {
                return Ok(());
            }
            let cpu = times::cpu_number(label).filter(|&cpu| cpu < MAX_CPUS as u64);
            let cpu = cpu.ok_or_else(|| line.wrong("the label", label, &format!("a CPU below {MAX_CPUS}")))?;
            let now = Times::parse(&mut line)?;
            self.before.resize(self.before.len().max(cpu as usize + 1), Default::default());
            let (seen, held) = &mut self.before[cpu as usize];
            if *seen == self.samples {
                return Err(line.flaw(format!("cpu{cpu} is listed twice")));
            }
            *held = if *seen + 1 == self.samples { now.held_above(held) } else { now };
            *seen = self.samples;
            held.write(self.rows.row(stamp).push(cpu));
            Ok(())
        });
        if self.rows.is_empty() {
            return Err(text.lacks("line for a CPU"));
        }
        out.emit(self.rows.finish());
        Ok(())
    }
}
