//! The Trace Event format of Chrome, as JSON, which Perfetto opens.

use std::fmt;
use std::io::Write;

use anyhow::Result;
use serde_json::json;

use super::Set;
use super::events::{Event, Step};
use super::set::program;

/// The format counts in microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

pub fn write(set: &Set, out: &mut impl Write) -> Result<()> {
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    // Processes of two hosts may have one id, so they are numbered anew. Perfetto takes a thread's id to be unique too.
    let mut next = set.processes.len();
    let processes = set.lanes.iter().flat_map(|lane| lane.processes.iter().map(move |&at| (lane, &set.processes[at])));
    for (pid, (lane, process)) in (1..).zip(processes) {
        let header = &process.trace.header;
        let rank = if lane.rank.is_some() { format!("{}: ", lane.name) } else { String::new() };
        let name = json!(format!("{rank}{} {} on {}", program(header), header.pid, header.host));
        let comma = if pid == 1 { "" } else { "," };
        write!(out, "{comma}\n{{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":{pid},\"args\":{{\"name\":{name}}}}}")?;
        let files = set.files(process);
        let paths: Vec<_> = files.iter().map(|file| json!(file.path).to_string()).collect();
        let mut threads = std::collections::HashMap::new();
        set.replay(process, &files, |step| {
            let Step::End(event) = step else { return Ok(()) };
            let known = threads.len();
            let tid = *threads.entry(event.thread).or_insert_with(|| {
                next += 1;
                if event.thread == u64::from(header.pid) { pid } else { next }
            });
            if threads.len() > known {
                let name = format!(r#""name":"thread_name","args":{{"name":"thread {}"}}"#, event.thread);
                write!(out, ",\n{{\"ph\":\"M\",\"pid\":{pid},\"tid\":{tid},{name}}}")?;
            }
            let (start, nanos) = (Micros(process.start.saturating_add(event.start)), Micros(event.nanos()));
            write!(out, ",\n{{\"ph\":\"X\",\"name\":\"{}\",\"cat\":\"{}\"", event.call.name, event.layer())?;
            write!(out, r#","pid":{pid},"tid":{tid},"ts":{start},"dur":{nanos},"args":{{"#)?;
            arguments(out, &event, &paths)?;
            Ok(write!(out, "}}}}")?)
        })?;
    }
    Ok(writeln!(out, "\n]}}")?)
}

fn arguments(out: &mut impl Write, event: &Event, paths: &[String]) -> std::io::Result<()> {
    match event.result {
        None => write!(out, r#""unfinished":true"#)?,
        Some(error @ ..0) => write!(out, r#""error":{}"#, error.unsigned_abs())?,
        Some(result) => write!(out, r#""{}":{result}"#, if event.bytes().is_some() { "bytes" } else { "result" })?,
    }
    if let Some(file) = event.file {
        write!(out, r#","file":{}"#, paths[file])?;
    }
    let is_collective = event.call.sort == cairn_spies::io::format::Sort::Collective;
    let peer = (if is_collective { "root" } else { "peer" }, event.peer.map(u64::from));
    let numbers = [("offset", event.offset), peer, ("tag", event.tag.filter(|_| !is_collective))];
    numbers
        .into_iter()
        .try_for_each(|(name, number)| number.map_or(Ok(()), |number| write!(out, r#","{name}":{number}"#)))
}
