//! The `aries` spy: the counters of a Cray XC node's router and NIC, from gpcdr's files or a site's reader program.

use std::process::Command;
use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use cairn_proto::{
    Batch, BatchBuilder, Field, MAX_FIELDS, MAX_NAME_BYTES, Overflow, Role, Schema, SchemaError, Stamp, Type,
};
use indexmap::IndexMap;
use serde::Deserialize;

use crate::file::shown;
use crate::plugin::{Place, Plugins, Running};
use crate::probe::files;
use crate::procfs::Root;
use crate::{Outline, Sample, Spy, SpyError, SpyKind};

const SETS: &str = "devices/virtual/gni/gpcdr0/metricsets";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 4 << 20;
/// A router has four nodes, and its counters as many parts. The NIC's come after those.
const PARTS: usize = 4;

#[derive(Clone, Deserialize)]
pub(crate) struct Config {
    #[serde(default)]
    root: Root,
    program: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    timeout: Option<Span>,
    copies: Option<usize>,
}

/// The counters that one record has had so far. One that is missing from a read is null there.
#[derive(Default)]
struct Part {
    values: IndexMap<String, (Field, Option<u64>)>,
    rows: Option<BatchBuilder>,
}

pub(crate) struct Aries {
    name: String,
    config: Config,
    place: Place,
    parts: [Part; PARTS + 1],
}

fn keys(of_router: bool) -> impl Iterator<Item = Field> {
    [Field::key("router", Type::Str)].into_iter().chain(of_router.then(|| Field::key("part", Type::U64)))
}

impl SpyKind for Aries {
    type Config = Config;
    const ABOUT: About = About {
        name: "aries",
        text: "The counters of a Cray XC node's Aries router, and in `NAME.nic` those of its own NIC. It reads gpcdr's \
               files, where `traffic:012` becomes `traffic_1_2` for the tile in row 1 and column 2. Or it runs a site's \
               reader, which prints a line `NAME VALUE` for each counter. [Fabrics](fabrics.md#aries-counters) has the rules.",
        keys: &[
            Root::KEY,
            Key::optional("program", "none", "The reader, in a directory of `--allow-exec`."),
            Plugins::ARGS,
            Key::optional("timeout", "`\"5s\"`", "A reader that takes longer is killed."),
            Key::optional("copies", "`1`", "How many of a router's four nodes report each of its counters: 1, 2 or 4."),
        ],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        let mut problems =
            Problems::from_iter(config.program.iter().flat_map(|it| Plugins::check_keys(it, &config.args)));
        if !matches!(config.copies, None | Some(1 | 2 | 4)) {
            problems.push(Problem::new("this must be 1, 2 or 4").under("copies"));
        }
        let shape = |name: &str, of_router| Schema::new(name, keys(of_router)).map(Shape::open).map_err(Problem::from);
        let mut outline = Outline::new(shape(name, true)?);
        outline.notes = vec![
            ("router".into(), "Its name, such as `c0-0c0s0a0`.".into()),
            ("part".into(), "Which quarter of its counters this is: part k has the tile columns 2k and 2k+1.".into()),
        ];
        outline.more.push((shape(&format!("{name}.nic"), false)?, outline.notes[..1].into()));
        outline.reads.extend(config.root.foreign().map(Into::into));
        outline.runs.extend(config.program.clone());
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        Aries::build_at(name, config, &Place::default())
    }

    fn build_at(name: &str, config: &Config, place: &Place) -> Result<Box<dyn Spy>, SpyError> {
        Ok(Box::new(Aries {
            name: name.into(),
            config: config.clone(),
            place: place.clone(),
            parts: Default::default(),
        }))
    }
}

/// A node's router and its number on that, from a name such as `c0-0c0s0n1`.
fn locate(cname: &str) -> Option<(String, usize)> {
    let (blade, node) = cname.trim().rsplit_once('n')?;
    let is_blade =
        blade.starts_with('c') && blade.contains('s') && blade.bytes().all(|it| b"cs-0123456789".contains(&it));
    Some((format!("{blade}a0"), node.parse().ok().filter(|&node| node < PARTS && is_blade)?))
}

/// A counter's field and part.
fn classify(name: &str) -> (String, usize) {
    let digit_after = |lead: &str, skip: usize| {
        let rest = name.split_once(lead)?.1;
        rest.split('_').nth(skip)?.parse::<usize>().ok()
    };
    if let Some((metric, &[b'0', row @ b'0'..=b'5', column @ b'0'..=b'7'])) =
        name.split_once(':').map(|(a, b)| (a, b.as_bytes()))
    {
        return (format!("{metric}_{}_{}", row as char, column as char), usize::from(column - b'0') / 2);
    }
    let part = match name {
        _ if name.starts_with("AR_RTR_") => {
            digit_after("AR_RTR_PT_", 1).or(digit_after("AR_RTR_", 1)).map_or(0, |column| column / 2)
        }
        _ if name.starts_with("AR_NL_") => {
            digit_after("_PTILE_", 0).map(|tile| tile / 2).or(digit_after("_NIC_", 0)).unwrap_or(0)
        }
        _ => return (name.into(), PARTS),
    };
    (name.into(), part % PARTS)
}

impl Part {
    fn set(&mut self, name: String, value: u64, unit: &str) -> Result<(), &'static str> {
        if let Some((_, known)) = self.values.get_mut(&name) {
            return known.replace(value).filter(|&other| other != value).map_or(Ok(()), |_| Err("it comes twice"));
        }
        if name.len().max(unit.len()) > MAX_NAME_BYTES || ["time", "host", "router", "part"].contains(&name.as_str()) {
            return Err("a counter cannot have this name");
        } else if self.values.len() + 2 == MAX_FIELDS {
            return Err("there are too many counters");
        }
        // One counter that is cleared says nothing about the others.
        let role = if name.contains("linkstatus") {
            Role::Gauge
        } else {
            Role::Counter { bits: 64, overflow: Overflow::Wraps }
        };
        self.values.insert(name.clone(), (Field::gauge(name, Type::U64).unit(unit).role(role), Some(value)));
        self.rows = None;
        Ok(())
    }

    fn take(&mut self, stream: &str, stamp: Stamp<'_>, router: &str, part: Option<u64>) -> Result<Batch, SchemaError> {
        let fields = keys(part.is_some()).chain(self.values.values().map(|(field, _)| field.clone()));
        let rows = match &mut self.rows {
            Some(rows) => rows,
            none => none.insert(BatchBuilder::new(Schema::new(stream, fields)?)),
        };
        let mut row = rows.row(stamp);
        row.push(router).push_all(part.map(Some)).push_all(self.values.values().map(|(_, value)| *value));
        Ok(rows.finish())
    }
}

impl Aries {
    /// The parts that a node reports: its own, and with two copies its neighbour's.
    fn share(&self, node: usize) -> Vec<usize> {
        (0..self.config.copies.unwrap_or(1)).map(|copy| node ^ copy).collect()
    }

    /// Each text, with what messages call it.
    fn read(&self, node: Option<usize>) -> Result<Vec<(String, Vec<u8>)>, SpyError> {
        let Some(program) = &self.config.program else {
            let top = self.config.root.sys(SETS);
            let sets = files::try_list(&top).map_err(|error| Root::error(&top, &error))?;
            let paths = sets.into_iter().map(|(_, dir)| dir.join("metrics")).filter(|path| path.exists());
            return paths.map(|path| Ok((path.display().to_string(), files::read(&path)?))).collect();
        };
        let failed = |why: String| SpyError::Failed(printable(&format!("{program} {why}")).into());
        let parts = node.map_or((0..PARTS).collect(), |node| self.share(node));
        let mut command = Command::new(self.place.plugins.find(program)?);
        command
            .args(&self.config.args)
            .env("CAIRN_PARTS", Vec::from_iter(parts.iter().map(usize::to_string)).join(","));
        let running =
            Running::start(command, &[], true).map_err(|error| failed(format!("could not be started: {error}")))?;
        let ending = running
            .finish(self.config.timeout.map_or(TIMEOUT, |it| it.0), MAX_BYTES, &self.place.stop)
            .map_err(failed)?;
        ending.failure.map_or(Ok(vec![(program.clone(), ending.output)]), |why| Err(failed(why)))
    }
}

impl Spy for Aries {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let named = self.config.root.proc().join("cray_xt/cname");
        let mut place = files::text(&named).and_then(|cname| locate(&cname));
        self.parts.iter_mut().flat_map(|part| part.values.values_mut()).for_each(|(_, value)| *value = None);
        for (source, bytes) in self.read(place.as_ref().map(|place| place.1))? {
            for (at, line) in String::from_utf8_lossy(&bytes).split_inclusive('\n').enumerate() {
                let taken = match Vec::from_iter(line.split_whitespace())[..] {
                    [] | ["timestamp", ..] => Ok(()),
                    [word, ..] if word.starts_with('#') => Ok(()),
                    // A number that is cut short would pass for a reset.
                    _ if !line.ends_with('\n') => Err("the line is cut short"),
                    ["cname", cname] => {
                        locate(cname).map(|found| place = Some(found)).ok_or("a node's name is like c0-0c0s0n1")
                    }
                    [name, value, ref unit @ ..] if unit.len() < 2 => {
                        let (name, part) = classify(name);
                        let value = value.parse().map_err(|_| "the value is no whole number");
                        value.and_then(|value| self.parts[part].set(name, value, unit.first().unwrap_or(&"")))
                    }
                    _ => Err("expected a name and a value"),
                };
                taken.unwrap_or_else(|why| {
                    out.reject(printable(&format!("{source}, line {}: {why}: `{}`", at + 1, shown(line.trim()))))
                });
            }
        }
        let unnamed =
            || SpyError::Failed(format!("{} does not name this node, and no line `cname` does", named.display()));
        let ((router, node), host) = (place.ok_or_else(unnamed)?, out.stamp().host.to_owned());
        let Stamp { time, clock, interval, .. } = out.stamp();
        let stamp = Stamp { time, host: &host, clock, interval };
        let has_values = |part: &Part| part.values.values().any(|(_, value)| value.is_some());
        for at in self.share(node).into_iter().filter(|&at| has_values(&self.parts[at])).collect::<Vec<_>>() {
            out.emit(self.parts[at].take(&self.name, stamp, &router, Some(at as u64))?);
        }
        if has_values(&self.parts[PARTS]) {
            out.more.push((0, self.parts[PARTS].take(&format!("{}.nic", self.name), stamp, &router, None)?));
        }
        if out.batches.is_empty() && out.more.is_empty() {
            Err(SpyError::Failed("there is no counter".into()))
        } else {
            Ok(())
        }
    }
}
