//! The `pressure` spy: how long tasks wait for CPU, memory and I/O, from `/proc/pressure`.

use cairn_proto::Type;
use cairn_proto::kind::{About, Problems};

use crate::plugin::Place;
use crate::probe::{self, Found, Item, Probe, files};
use crate::procfs::{self, Flaw, Line, Root, RootOnly, Spec};
use crate::{Outline, SpyError};

pub struct Pressure(Root);

impl Probe for Pressure {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "pressure",
        text: "How much of the time tasks wait for CPU, memory or I/O. It reads `/proc/pressure`, which RHEL's kernels \
               fill only when booted with `psi=1`.",
        keys: &[Root::KEY],
    };
    const FIELDS: &'static [Spec] = &[
        Spec::key("resource", Type::Str, "`cpu`, `memory`, `io` or `irq`."),
        Spec::percent("some_avg10", "The share of the last 10 s in which some task waited. Null for `irq`."),
        Spec::percent("some_avg60", "The same over a minute."),
        Spec::percent("some_avg300", "The same over 5 minutes."),
        Spec::counter("some_time", "us", "All such time."),
        Spec::percent("full_avg10", "The share of the last 10 s in which all tasks waited. Null for `cpu`."),
        Spec::percent("full_avg60", "The same over a minute."),
        Spec::percent("full_avg300", "The same over 5 minutes."),
        Spec::counter("full_time", "us", "All such time."),
    ];

    fn check(config: &RootOnly, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, true, outline)
    }

    fn open(config: &RootOnly, _: &Place) -> Result<Pressure, SpyError> {
        Ok(Pressure(config.root.clone()))
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let dir = self.0.proc().join("pressure");
        for resource in ["cpu", "memory", "io", "irq"] {
            let (path, mut item) = (dir.join(resource), Item::of("resource", resource));
            match std::fs::File::open(&path).and_then(files::whole) {
                Ok(bytes) => {
                    found.each_line(&path, &bytes, |line| parse(line, resource, &mut item));
                    found.rows.push(item);
                }
                Err(error)
                    if matches!(error.kind(), std::io::ErrorKind::NotFound | std::io::ErrorKind::Unsupported) => {}
                Err(error) => found.reject(Root::error(&path, &error)),
            }
        }
        found.or_none(format_args!("{} is missing or switched off; boot with `psi=1`", dir.display()))
    }
}

/// Reads a line like `some avg10=0.18 avg60=0.34 avg300=0.10 total=159886802`.
fn parse(mut line: Line<'_>, resource: &str, item: &mut Item) -> Result<(), Flaw> {
    let specs = match line.word() {
        b"some" => &Pressure::FIELDS[1..5],
        // The kernel prints zeros for this, which has no meaning for a whole host.
        b"full" if resource == "cpu" => return Ok(()),
        b"full" => &Pressure::FIELDS[5..],
        other => return Err(line.wrong("the first word", other, "`some` or `full`")),
    };
    for (spec, label) in specs.iter().zip(["avg10=", "avg60=", "avg300=", "total="]) {
        let word = line.word();
        let value = word.strip_prefix(label.as_bytes()).unwrap_or_default();
        let value = match label {
            "total=" => procfs::number(value).map(cairn_proto::Value::U64),
            _ => procfs::to_text(value).parse().ok().map(cairn_proto::Value::F64),
        };
        item.set(spec.name, value.ok_or_else(|| line.wrong(spec.name, word, &format!("`{label}` and a number")))?);
    }
    Ok(())
}
