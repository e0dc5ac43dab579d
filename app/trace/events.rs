//! Streams the events of one trace, and pairs the beginnings of calls with their ends.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use cairn_spies::io::format::{CALLS, Call, Sort};

use super::file::{Block, Trace};

const NEW_FILE: u8 = 1;
const NEW_THREAD: u8 = 2;
const AT_OFFSET: u8 = 4;
const FOLLOWS: u8 = 8;
const NEW_RESULT: u8 = 16;
const MESSAGE: u8 = 32;
const BEGINS: u8 = 64;
const LONGEST_EVENT: usize = 2 + 8 * 10;
/// Every rank of a job may be read at once.
const BUFFER: usize = 16 << 10;

/// One call. Its times are nanoseconds since its trace began.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub call: &'static Call,
    pub start: u64,
    pub end: u64,
    pub thread: u64,
    pub file: Option<usize>,
    pub offset: Option<u64>,
    /// Bytes, a descriptor, or minus an error's number. `None` if the trace does not have the call's end.
    pub result: Option<i64>,
    /// The other rank of a message, or the root of a collective.
    pub peer: Option<u32>,
    /// A message's tag, or a collective's turn among those of all ranks.
    pub tag: Option<u64>,
    /// Whether it was made by an MPI call.
    pub is_inner: bool,
}

pub const LAYERS: [&str; 5] = ["POSIX", "stdio", "MPI", "MPI-IO", "Cairn"];

/// A call's place in [`LAYERS`].
pub fn layer(call: &Call) -> usize {
    match call.name {
        _ if call.sort == Sort::Mark => 4,
        name if name.starts_with("MPI_File_") => 3,
        _ if call.is_mpi => 2,
        name => usize::from(name.starts_with("stdio_") || name == "fopen" || name == "fclose"),
    }
}

impl Event {
    pub fn layer(&self) -> &'static str {
        LAYERS[layer(self.call)]
    }

    pub fn nanos(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// What it has moved, if it is a call that moves anything.
    pub fn bytes(&self) -> Option<u64> {
        let moves = matches!(self.call.sort, Sort::Read | Sort::Write | Sort::Send | Sort::Receive | Sort::Collective);
        self.result.filter(|_| moves).and_then(|result| result.try_into().ok())
    }

    /// Its turn, if it is a collective of all ranks.
    pub fn turn(&self) -> Option<u64> {
        self.tag.filter(|&turn| turn > 0 && self.call.sort == Sort::Collective)
    }
}

/// Each call gives one of each, and those of one thread nest.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Begin(Event),
    End(Event),
}

/// What the next event is written against.
#[derive(Default)]
struct Before {
    end: u64,
    file: u64,
    thread: u64,
    offset: u64,
    result: i64,
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let &byte = bytes.split_off_first()?;
        number |= u64::from(byte & 127) << shift;
        if byte < 128 {
            return Some(number);
        }
    }
    None
}

fn signed(bytes: &mut &[u8]) -> Option<i64> {
    number(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

impl Before {
    fn decode(&mut self, bytes: &mut &[u8], files: usize) -> Option<Event> {
        let (call, &flags) = (CALLS.get(usize::from(*bytes.split_off_first()?))?, bytes.split_off_first()?);
        let has = |flag: u8| flags & flag != 0;
        let start = self.end.checked_add_signed(signed(bytes)?)?;
        self.end = start.checked_add(number(bytes)?).filter(|&end| end <= i64::MAX as u64 && flags < 128)?;
        if has(NEW_FILE) {
            self.file = number(bytes).filter(|&file| file <= files as u64)?;
        }
        if has(NEW_THREAD) {
            self.thread = number(bytes)?;
        }
        let offset = if has(AT_OFFSET) { Some(number(bytes)?) } else { has(FOLLOWS).then_some(self.offset) };
        if has(NEW_RESULT) {
            self.result = signed(bytes)?;
        }
        self.offset = offset.map_or(self.offset, |offset| offset.wrapping_add_signed(self.result.max(0)));
        let (peer, tag) = if has(MESSAGE) { (number(bytes)?, Some(number(bytes)?)) } else { (0, None) };
        Some(Event {
            call,
            start,
            end: self.end,
            thread: self.thread,
            file: (self.file as usize).checked_sub(1),
            offset,
            result: (!has(BEGINS)).then_some(self.result),
            peer: u32::try_from(peer).ok()?.checked_sub(1),
            tag,
            is_inner: false,
        })
    }
}

pub struct Steps<'a> {
    trace: &'a Trace,
    files: usize,
    blocks: std::slice::Iter<'a, Block>,
    /// What of the present block is not in the buffer yet.
    unread: Block,
    buffer: Vec<u8>,
    taken: usize,
    before: Before,
    /// The MPI call that each thread is in, with the time up to which that is known.
    open: BTreeMap<u64, Event>,
    ready: VecDeque<Step>,
    is_over: bool,
    /// Why they ended early.
    pub damage: Option<String>,
}

impl<'a> Steps<'a> {
    /// `files` is how many the trace has.
    pub fn new(trace: &'a Trace, files: usize) -> Steps<'a> {
        let (unread, buffer, taken, before, open, ready, is_over, damage) = Default::default();
        Steps { trace, files, blocks: trace.events.iter(), unread, buffer, taken, before, open, ready, is_over, damage }
    }

    /// Only the ends, which have all that is known of a call.
    pub fn next_call(&mut self) -> Option<Event> {
        self.find_map(|step| if let Step::End(event) = step { Some(event) } else { None })
    }

    fn event(&mut self) -> Result<Option<Event>> {
        if self.taken == self.buffer.len() && self.unread.is_empty() {
            let Some(block) = self.blocks.next() else { return Ok(None) };
            (self.unread, self.before) = (block.clone(), Before::default());
        }
        if self.buffer.len() - self.taken < LONGEST_EVENT && !self.unread.is_empty() {
            self.buffer.drain(..std::mem::take(&mut self.taken));
            let (kept, more) = (self.buffer.len(), (self.unread.end - self.unread.start).min(BUFFER as u64));
            self.buffer.resize(kept + more as usize, 0);
            File::open(&self.trace.path)?.read_exact_at(&mut self.buffer[kept..], self.unread.start)?;
            self.unread.start += more;
        }
        let mut bytes = &self.buffer[self.taken..];
        let at = self.unread.start - bytes.len() as u64;
        let event = self.before.decode(&mut bytes, self.files);
        self.taken = self.buffer.len() - bytes.len();
        event.map(Some).with_context(|| format!("the event at byte {at} is damaged"))
    }

    fn pair(&mut self, mut event: Event) {
        if let Some(outer) = self.open.get_mut(&event.thread) {
            if !event.call.is_mpi {
                (event.is_inner, outer.end) = (true, outer.end.max(event.end));
            } else if let Some(outer) = self.open.remove(&event.thread) {
                // MPI calls do not nest. If this is not its end, that came while no events were recorded.
                let is_its_end = event.result.is_some() && (outer.call, outer.start) == (event.call, event.start);
                self.ready.push_back(Step::End(if is_its_end { event } else { outer }));
                if is_its_end {
                    return;
                }
            }
        }
        self.ready.push_back(Step::Begin(event));
        match event.result {
            None if event.call.is_mpi => _ = self.open.insert(event.thread, event),
            _ => self.ready.push_back(Step::End(event)),
        }
    }
}

impl Iterator for Steps<'_> {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        while self.ready.is_empty() && !self.is_over {
            match self.event() {
                Ok(Some(event)) => self.pair(event),
                last => {
                    (self.is_over, self.damage) = (true, last.err().map(|why| why.to_string()));
                    self.ready.extend(std::mem::take(&mut self.open).into_values().map(Step::End));
                }
            }
        }
        self.ready.pop_front()
    }
}
