//! The `load` spy: the load averages, from `/proc/loadavg`.

use cairn_proto::kind::{About, Problems};
use cairn_proto::{BatchBuilder, Type};

use crate::procfs::{self, Flaw, Line, Root, RootOnly, Source, Spec};
use crate::{Outline, Sample, Spy, SpyError, SpyKind};

const FIELDS: &[Spec] = &[
    Spec::gauge("load1", "", "Threads that run, wait for a CPU or wait for a disk, averaged over a minute.")
        .of(Type::F64),
    Spec::gauge("load5", "", "The same over 5 minutes.").of(Type::F64),
    Spec::gauge("load15", "", "The same over 15 minutes.").of(Type::F64),
    Spec::gauge("running", "", "Threads that run or wait for a CPU now, the one that reads this included."),
    Spec::gauge("threads", "", "All threads."),
];

pub struct Load {
    source: Source,
    rows: BatchBuilder,
}

impl SpyKind for Load {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "load",
        text: "The load averages and the number of threads. It reads `/proc/loadavg`, whose averages the kernel \
               updates every five seconds.",
        keys: &[Root::KEY],
    };

    fn check(name: &str, config: &RootOnly) -> Result<Outline, Problems> {
        Ok(procfs::outline(name, &config.root, FIELDS, &[])?)
    }

    fn build(name: &str, config: &RootOnly) -> Result<Box<dyn Spy>, SpyError> {
        let rows = BatchBuilder::new(procfs::schema(name, FIELDS)?);
        Ok(Box::new(Load { source: Source::new(&config.root, "loadavg"), rows }))
    }
}

impl Spy for Load {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let text = self.source.read()?;
        text.each_line(out, |line, stamp| {
            let ([one, five, fifteen], running, threads) = parse(line)?;
            self.rows.row(stamp).push(one).push(five).push(fifteen).push(running).push(threads);
            Ok(())
        });
        if self.rows.is_empty() {
            return Err(text.lacks("line"));
        }
        out.emit(self.rows.finish());
        Ok(())
    }
}

/// Reads a line like `0.21 0.37 0.39 1/719 19737`.
fn parse(mut line: Line<'_>) -> Result<([f64; 3], u64, u64), Flaw> {
    let mut averages = [0.0; 3];
    for (average, spec) in averages.iter_mut().zip(FIELDS) {
        let word = line.word();
        let value = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
        let value = value.filter(|value| (0.0..f64::INFINITY).contains(value));
        *average = value.ok_or_else(|| line.wrong(spec.name, word, "a load"))?;
    }
    let word = line.word();
    let mut counts = word.splitn(2, |&byte| byte == b'/').map(procfs::number);
    match (counts.next().flatten(), counts.next().flatten()) {
        (Some(running), Some(threads)) => Ok((averages, running, threads)),
        _ => Err(line.wrong("running/threads", word, "two whole numbers")),
    }
}
