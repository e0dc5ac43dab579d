//! Open Trace Format 1: lines of text with numbers in hexadecimal, in one file of definitions and one for each thread.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use cairn_proto::text::printable;
use cairn_spies::io::format::{CALLS, Sort};
use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::Set;
use super::events::{Event, LAYERS, Step, layer};
use super::set::{Process, program};

/// What all threads of a process may hold before it is written.
const BUFFERED: usize = 1 << 20;
const OTHER: u32 = 31;
const FAILED: u32 = 32;
const ASYNCHRONOUS: u32 = 64;
const COLLECTIVE: u32 = 128;

/// The format has no escapes.
fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text).replace('"', "\\x22"))
}

/// One thread's events. The stream and OTF's process have the same number.
struct Stream {
    id: usize,
    time: Option<u64>,
    lines: Vec<u8>,
}

impl Stream {
    /// Time never goes back in a stream. It would for a call that a signal handler's calls lie in.
    fn at(&mut self, time: u64) -> io::Result<&mut Vec<u8>> {
        if Some(time) > self.time {
            write!(self.lines, "{time:x}\n*{:x}\n{}", self.id, if self.time.is_none() { "PB\n" } else { "" })?;
            self.time = Some(time);
        }
        Ok(&mut self.lines)
    }

    fn flush(&mut self, dir: &Path) -> io::Result<()> {
        let (path, lines) = (dir.join(format!("{:x}.events", self.id)), std::mem::take(&mut self.lines));
        if lines.is_empty() { Ok(()) } else { File::options().create(true).append(true).open(path)?.write_all(&lines) }
    }
}

struct Writer<'a> {
    set: &'a Set,
    dir: &'a Path,
    definitions: BufWriter<File>,
    /// The stream of each process's main thread.
    mains: HashMap<usize, usize>,
    streams: usize,
    files: HashMap<(bool, String), usize>,
}

/// Writes a trace into an empty directory. Gives its files, each named by what follows the trace's name and a dot, and
/// `otf` last.
pub fn write(set: &Set, dir: &Path, compress: bool) -> Result<Vec<String>> {
    let order: Vec<usize> = set.lanes.iter().flat_map(|lane| lane.processes.iter().copied()).collect();
    let (definitions, mains) =
        (BufWriter::new(File::create(dir.join("0.def"))?), order.iter().copied().zip(1..).collect());
    let mut writer = Writer { set, dir, definitions, mains, streams: order.len(), files: HashMap::new() };
    writer.define()?;
    (1..).zip(&order).try_for_each(|(id, &at)| writer.process(id, &set.processes[at]))?;
    writer.definitions.flush()?;
    let mut names = vec!["0.def".to_owned()];
    names.extend((1..=writer.streams).map(|id| format!("{id:x}.events")));
    for name in names.iter_mut().filter(|_| compress) {
        deflate(dir.join(&name))?;
        name.push_str(".z");
    }
    fs::write(dir.join("otf"), String::from_iter((1..=writer.streams).map(|id| format!("{id:x}:{id:x}\n"))))?;
    names.push("otf".into());
    Ok(names)
}

/// The OTF library loses the end of a zlib stream that has its checksum, and most of one that has flush marks.
fn deflate(path: PathBuf) -> io::Result<()> {
    let mut encoder = ZlibEncoder::new(File::create(path.with_added_extension("z"))?, Compression::default());
    io::copy(&mut File::open(&path)?, &mut encoder)?;
    let file = encoder.finish()?;
    file.set_len(file.metadata()?.len() - 4)?;
    fs::remove_file(path)
}

impl Writer<'_> {
    /// Process groups share their numbers with processes, so theirs lie far above.
    fn group(launch: usize) -> usize {
        0x4000_0000 + launch
    }

    fn stream_of(&self, launch: usize, rank: u32) -> Option<usize> {
        Some(self.mains[&self.set.lanes[*self.set.launches[launch].lanes.get(&rank)?].processes[0]])
    }

    fn define(&mut self) -> io::Result<()> {
        let mut text = format!("DV1.c.5\"salmon\"\nDCR\"Cairn {}\"\n", env!("CARGO_PKG_VERSION"));
        text += &format!("DTR{:x}\nDTRG0T{:x}\nDFLG1NM\"POSIX\"\nDFLG2NM\"MPI-IO\"\n", 1_000_000_000, self.set.nanos());
        for lane in &self.set.lanes {
            for (nth, at) in lane.processes.iter().enumerate() {
                let header = &self.set.processes[*at].trace.header;
                let name = if nth == 0 {
                    lane.name.clone()
                } else {
                    format!("{}: {} {}", lane.name, program(header), header.pid)
                };
                text += &format!("DP{:x}NM{}\n", self.mains[at], quoted(&name));
            }
        }
        for (number, launch) in self.set.launches.iter().enumerate() {
            let members = launch.lanes.keys().filter_map(|&rank| self.stream_of(number, rank));
            let members = String::from_iter(members.map(|id| format!("{id:x},")));
            text += &format!("DPG{:x}M{members}NM\"MPI_COMM_WORLD\"\n", Writer::group(number));
        }
        text.extend((1..).zip(LAYERS).map(|(id, name)| format!("DFG{id:x}NM\"{name}\"\n")));
        for (id, call) in (1..).zip(CALLS.iter()) {
            text += &format!("DF{id:x}G{:x}NM\"{}\"\n", layer(call) + 1, call.name);
            let kind = match call.name {
                "MPI_Barrier" => 1,
                "MPI_Bcast" | "MPI_Scatter" | "MPI_Scatterv" => 2,
                "MPI_Reduce" | "MPI_Gather" | "MPI_Gatherv" => 3,
                _ => 4,
            };
            text.extend((call.sort == Sort::Collective).then(|| format!("DCO{id:x}NM\"{}\"Y{kind}\n", call.name)));
        }
        self.definitions.write_all(text.as_bytes())
    }

    fn process(&mut self, main: usize, process: &Process) -> Result<()> {
        let (set, pid) = (self.set, u64::from(process.trace.header.pid));
        let files = set.files(process);
        let mut ids = Vec::new();
        for file in &files {
            let known = self.files.len();
            let id = *self.files.entry((file.is_mpi_io, file.path.clone())).or_insert(known + 1);
            if id > known {
                writeln!(self.definitions, "DFL{id:x}NM{}G{}", quoted(&file.path), 1 + u8::from(file.is_mpi_io))?;
            }
            ids.push(id);
        }
        let mut first = Stream { id: main, time: None, lines: Vec::new() };
        first.at(process.start)?;
        let (mut streams, mut buffered) = (BTreeMap::from([(pid, first)]), 0);
        set.replay(process, &files, |step| {
            let (Step::Begin(event) | Step::End(event)) = step;
            if !streams.contains_key(&event.thread) {
                self.streams += 1;
                let name = quoted(&format!("{}: thread {}", set.lanes[process.lane].name, event.thread));
                writeln!(self.definitions, "DP{:x}NM{name}PT{main:x}", self.streams)?;
            }
            let stream =
                streams.entry(event.thread).or_insert(Stream { id: self.streams, time: None, lines: Vec::new() });
            let before = stream.lines.len();
            self.step(stream, process, step, event.file.map(|file| ids[file]))?;
            buffered += stream.lines.len() - before;
            if buffered > BUFFERED {
                buffered = 0;
                streams.values_mut().try_for_each(|stream| stream.flush(self.dir))?;
            }
            Ok(())
        })?;
        for stream in streams.values_mut() {
            writeln!(stream.at(if stream.id == main { process.end() } else { 0 })?, "PE")?;
            stream.flush(self.dir)?;
        }
        Ok(())
    }

    fn step(&self, stream: &mut Stream, process: &Process, step: Step, file: Option<usize>) -> io::Result<()> {
        let (Step::Begin(event) | Step::End(event)) = step;
        let [start, end] = [event.start, event.end].map(|time| process.start.saturating_add(time));
        let (function, pair, bytes) = (event.call.number + 1, 1 + u8::from(event.is_inner), event.bytes().unwrap_or(0));
        if let Step::Begin(_) = step {
            writeln!(stream.at(start)?, "E{function:x}")?;
            return file.map_or(Ok(()), |_| writeln!(stream.lines, "FA{pair}"));
        }
        if let Some((launch, _)) = self.set.lanes[process.lane].rank {
            let (peer, group) = (event.peer.and_then(|rank| self.stream_of(launch, rank)), Writer::group(launch));
            match (event.call.sort, peer.zip(event.tag), event.turn()) {
                (Sort::Send, Some((to, tag)), _) => writeln!(stream.at(start)?, "S{to:x}L{bytes:x}T{tag:x}C{group:x}")?,
                (Sort::Receive, Some((from, tag)), _) => {
                    writeln!(stream.at(end)?, "R{from:x}L{bytes:x}T{tag:x}C{group:x}")?
                }
                (_, _, Some(turn)) => {
                    writeln!(
                        stream.at(start)?,
                        "COPB{function:x}H{turn:x}C{group:x}RT{:x}S{bytes:x}R0",
                        peer.unwrap_or(0)
                    )?;
                    writeln!(stream.at(end)?, "COPE{turn:x}")?;
                }
                _ => {}
            }
        }
        if let Some(file) = file {
            writeln!(stream.at(end)?, "FF{file:x}MI{pair}H{file:x}OP{:x}B{bytes:x}", operation(&event))?;
        }
        writeln!(stream.at(end)?, "L{function:x}")
    }
}

fn operation(event: &Event) -> u32 {
    let name = event.call.name;
    let operation = match event.call.sort {
        _ if event.result.is_none() => OTHER,
        Sort::Open => 0,
        Sort::Close => 1,
        Sort::Read => 2,
        Sort::Write => 3,
        Sort::Seek => 4,
        Sort::Unlink => 5,
        Sort::Rename => 6,
        Sort::Sync => 8,
        _ => OTHER,
    };
    let flags = [
        (event.result.is_some_and(|result| result < 0), FAILED),
        (name.starts_with("MPI_File_i") || name.ends_with("_begin"), ASYNCHRONOUS),
        (name.contains("_all") || name.contains("_ordered"), COLLECTIVE),
    ];
    flags.into_iter().fold(operation, |operation, (has, flag)| if has { operation | flag } else { operation })
}
