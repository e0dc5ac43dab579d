//! Reads topology files, and tells their formats apart by content.

mod boxfish;
mod boxfish_table;
mod ibnetdiscover;
mod rtr;
mod slurm;

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairn_proto::text::{decode, printable, read_within};
pub(crate) use rtr::SYSTEM_MAP;

use crate::{End, Run, Topology};

const MAX_BYTES: usize = 500 << 20;
const MAX_NODES: usize = 1 << 20;
const KNOWN: &str = "the output of `rtr --interconnect`, `rtr --system-map` or `ibnetdiscover`, a Boxfish meta file, and Slurm's topology.conf";

/// Says why a file may not be read.
pub type Permit<'a> = &'a dyn Fn(&Path) -> Result<(), String>;

/// A file's text, and what messages call it.
pub(crate) struct File {
    pub path: PathBuf,
    pub text: String,
}

/// A line that is not blank, without the space around it.
#[derive(Clone, Copy)]
struct Line<'a> {
    file: &'a File,
    number: usize,
    text: &'a str,
}

impl File {
    fn read(path: &Path, permit: Permit<'_>) -> Result<File, String> {
        permit(path)?;
        let mut file = File { path: path.into(), text: String::new() };
        let read = std::fs::File::open(path).and_then(|open| read_within(open, MAX_BYTES));
        let Some(bytes) = read.map_err(|error| file.fault(error))? else {
            return Err(file.fault(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
        };
        file.text = decode(&bytes).map_err(|why| file.fault(why))?.replace("\r\n", "\n").replace('\r', "\n");
        if file.text.ends_with(|last: char| last.is_ascii_alphanumeric()) {
            tracing::warn!("{}", file.fault_at(file.text.lines().count(), "it has no line end, so it may be cut off"));
        }
        Ok(file)
    }

    fn fault(&self, why: impl Display) -> String {
        printable(&format!("{}: {why}", self.path.display())).into()
    }

    fn fault_at(&self, number: usize, why: impl Display) -> String {
        printable(&format!("{}, line {number}: {why}", self.path.display())).into()
    }

    /// Those that are no comments.
    fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let lines =
            self.text.lines().enumerate().map(|(at, text)| Line { file: self, number: at + 1, text: text.trim() });
        lines.filter(|line| !line.text.is_empty() && !line.text.starts_with('#'))
    }
}

impl Line<'_> {
    fn fault(&self, why: impl Display) -> String {
        self.file.fault_at(self.number, why)
    }

    /// For a line that has not the form that it should.
    fn expected(&self, form: &str) -> String {
        let is_cut = !self.file.text.ends_with('\n') && self.number == self.file.text.lines().count();
        let shown = String::from_iter(self.text.chars().take(120));
        self.fault(format!("{}expected {form}, and found `{shown}`", if is_cut { "the file is cut off: " } else { "" }))
    }
}

/// A file that lists each cable from both ends must agree with itself. `lines` has the line of each link.
fn check_both_ends(topology: &Topology, lines: &[Line<'_>]) -> Result<(), String> {
    let (mut leaving, shown) = (HashMap::new(), |end: &End| format!("{}:{}", topology.name(end.node), end.port));
    for (at, link) in topology.links.iter().enumerate() {
        if let Some(earlier) = leaving.insert(&link.source, at) {
            return Err(lines[at].fault(format!(
                "{} is on line {} already",
                shown(&link.source),
                lines[earlier].number
            )));
        }
    }
    for (link, line) in topology.links.iter().zip(lines) {
        let why = match leaving.get(&link.target).map(|&at| (&topology.links[at], lines[at].number)) {
            None => "no line leads back; the file is cut off, or lacks lines".into(),
            Some((back, number)) if back.target != link.source => {
                format!("line {number} has that lead to {}", shown(&back.target))
            }
            Some((back, number)) if back.class != link.class => format!("line {number} calls the link {}", back.class),
            Some(_) => continue,
        };
        return Err(line.fault(format!("{} leads to {}, but {why}", shown(&link.source), shown(&link.target))));
    }
    Ok(())
}

pub(crate) fn parse(file: &File, permit: Permit<'_>) -> Result<Run, String> {
    let has = |test: fn(&str) -> bool| file.lines().take(200).any(|line| test(line.text));
    let name = file.path.file_name().unwrap_or_default().to_string_lossy();
    let topology = match () {
        () if has(boxfish::is_sign) => return boxfish::parse(file, permit),
        () if has(boxfish_table::is_sign) => {
            return Err(file.fault("this is a table of Boxfish; give the meta file that names it"));
        }
        () if has(rtr::is_interconnect) => rtr::interconnect(file),
        () if has(rtr::is_map) => rtr::system_map(file),
        () if has(ibnetdiscover::is_block) => ibnetdiscover::blocks(file),
        () if has(ibnetdiscover::is_port) => ibnetdiscover::ports(file),
        () if has(slurm::is_sign) => slurm::parse(file),
        () => Err(match file.lines().next() {
            Some(line) => line.fault(format!("this is no topology that Cairn knows; it reads {KNOWN}")),
            None => file.fault("it is empty"),
        }),
    };
    Ok(Run { is_simulated: file.text.starts_with(crate::simulate::HEADING), ..Run::new(&name, Arc::new(topology?)) })
}

/// Reads one topology, or a Cray's interconnect and its system map.
///
/// # Errors
/// Names the file, the line and the cause.
pub fn read(paths: &[PathBuf], permit: Permit<'_>) -> Result<Run, String> {
    let runs = paths.iter().map(|path| parse(&File::read(path, permit)?, permit));
    let mut runs = runs.collect::<Result<Vec<_>, _>>()?;
    runs.sort_by_key(|run| run.topology.format == SYSTEM_MAP);
    match &mut runs[..] {
        [_] => {}
        [links, map] if links.topology.format == rtr::INTERCONNECT && map.topology.format == SYSTEM_MAP => {
            rtr::add_hosts(Arc::make_mut(&mut links.topology), &map.topology)
                .map_err(|why| format!("{}: {why}", map.name))?;
        }
        _ => return Err("a topology is one file, or the outputs of `rtr --interconnect` and `rtr --system-map`".into()),
    }
    Ok(runs.swap_remove(0))
}
