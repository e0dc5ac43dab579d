//! Reads what traced processes write. `tracer/format.h` defines the layout, and says what each number means.
#![allow(missing_docs)]

use std::sync::LazyLock;

use crate::procfs::to_text;

const MAGIC: &[u8] = b"cairn-io";
const VERSION: u32 = 1;
/// What stands for the path of file 0. No real one is like it, for they begin with a slash.
pub const OTHER_FILES: &str = "(other files)";
/// The most bytes of a transfer in each bin of the histogram but the last.
pub const SIZE_BINS: [u64; 9] = [100, 1 << 10, 10 << 10, 100 << 10, 1 << 20, 4 << 20, 10 << 20, 100 << 20, 1 << 30];

/// What a call does. Those from `Open` to `Rename` have a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Mark,
    Open,
    Close,
    Read,
    Write,
    Seek,
    Sync,
    Meta,
    Unlink,
    Rename,
    Mpi,
    Send,
    Receive,
    Collective,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    pub number: usize,
    pub name: &'static str,
    pub sort: Sort,
    pub is_mpi: bool,
}

/// Every call, by its number in a trace.
pub static CALLS: LazyLock<Vec<Call>> = LazyLock::new(|| {
    use Sort::*;
    let sorts = [Mark, Open, Close, Read, Write, Seek, Sync, Meta, Unlink, Rename, Mpi, Send, Receive, Collective];
    let lines = include_str!("../../tracer/calls.def").lines();
    let calls = lines.filter_map(|line| line.strip_prefix("CALL(")?.strip_suffix(')')?.split_once(", "));
    let call = |(number, (name, sort)): (usize, (&'static str, &str))| {
        let sort = sorts.into_iter().find(|known| format!("{known:?}").eq_ignore_ascii_case(sort));
        let sort = sort.expect("the C compiler has checked the list");
        Call { number, name, sort, is_mpi: name.starts_with("MPI_") || sort == Receive }
    };
    calls.enumerate().map(call).collect()
});

/// Takes numbers from bytes whose length has been checked.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let (first, rest) = self.0.split_first_chunk().unwrap_or((&[0; N], &[]));
        self.0 = rest;
        *first
    }

    fn u32(&mut self) -> u32 {
        u32::from_ne_bytes(self.bytes())
    }

    fn u64(&mut self) -> u64 {
        u64::from_ne_bytes(self.bytes())
    }

    fn text<const N: usize>(&mut self) -> String {
        to_text(self.bytes::<N>().split(|&byte| byte == 0).next().unwrap_or_default()).into()
    }
}

/// The bits of [`Header::troubles`]. For 2, a file that could not grow, the header has the error itself.
pub mod trouble {
    pub const CAPPED: u32 = 1;
    pub const MANY_FILES: u32 = 4;
    pub const NO_STDIO: u32 = 8;
    pub const UNKNOWN_MPI: u32 = 16;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallTotals {
    pub calls: u64,
    pub nanos: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Header {
    pub troubles: u32,
    pub pid: u32,
    pub parent: u32,
    pub rank: Option<u32>,
    /// Only after `MPI_Init`.
    pub ranks: Option<u32>,
    pub error: u32,
    pub records_events: bool,
    pub wall: u64,
    pub mono: u64,
    pub last: u64,
    pub size: u64,
    pub events: u64,
    pub unrecorded: u64,
    pub uncounted: u64,
    pub eventless: u64,
    pub host: String,
    pub job: String,
    pub within: String,
    pub run: String,
    pub command: String,
    /// The calls that were made, by their numbers.
    pub by_call: Vec<(usize, CallTotals)>,
    /// An MPI call that had not returned, and its start.
    pub unfinished: Option<(&'static Call, u64)>,
}

impl Header {
    pub const SIZE: usize = 4096;

    /// In the header of a live file, the trace directory. It is empty if that is not known.
    pub fn directory(bytes: &[u8]) -> String {
        const BY_CALL: usize = 127 * 24;
        Fields(&bytes[Header::SIZE - 24 - BY_CALL..]).text::<BY_CALL>()
    }

    pub fn parse(bytes: &[u8]) -> Result<Header, String> {
        let mut fields = Fields(bytes.strip_prefix(MAGIC).ok_or("it is not a trace of Cairn's")?);
        if bytes.len() < Header::SIZE {
            return Err("it ends inside its header".into());
        }
        match fields.u32() {
            VERSION => {}
            other if other.swap_bytes() == VERSION => return Err("it is from a machine of another byte order".into()),
            other => return Err(format!("it has format {other}, and this Cairn reads format {VERSION}")),
        }
        let mut header = Header {
            troubles: fields.u32(),
            pid: fields.u32(),
            parent: fields.u32(),
            rank: Some(fields.u32()).filter(|&rank| rank <= i32::MAX as u32),
            ranks: Some(fields.u32()).filter(|&ranks| ranks > 0),
            error: fields.u32(),
            records_events: fields.u32() == 1,
            wall: fields.u64(),
            mono: fields.u64(),
            last: fields.u64(),
            size: fields.u64(),
            events: fields.u64(),
            unrecorded: fields.u64(),
            uncounted: fields.u64(),
            eventless: fields.u64(),
            host: fields.text::<72>(),
            job: fields.text::<128>(),
            within: fields.text::<64>(),
            run: fields.text::<64>(),
            command: fields.text::<592>(),
            by_call: Vec::new(),
            unfinished: None,
        };
        if header.wall.checked_add(header.last).is_none_or(|end| end > i64::MAX as u64) {
            return Err("its header has impossible times".into());
        }
        let totals = |number| (number, CallTotals { calls: fields.u64(), nanos: fields.u64(), bytes: fields.u64() });
        header.by_call = (0..CALLS.len()).map(totals).filter(|(_, totals)| totals.calls > 0).collect();
        let mut tail = Fields(&bytes[Header::SIZE - 24..]);
        let call = CALLS.get(tail.u64() as usize).filter(|call| call.is_mpi);
        header.unfinished = call.map(|call| (call, tail.u64().min(header.last)));
        Ok(header)
    }
}

/// The reads or the writes of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfers {
    pub calls: u64,
    pub bytes: u64,
    pub nanos: u64,
    pub followers: u64,
    pub sequential: u64,
    pub sizes: [u64; 10],
}

impl Transfers {
    fn parse(fields: &mut Fields<'_>) -> Transfers {
        let [calls, bytes, nanos, followers, sequential] = std::array::from_fn(|_| fields.u64());
        Transfers { calls, bytes, nanos, followers, sequential, sizes: std::array::from_fn(|_| fields.u64()) }
    }

    fn add(&mut self, other: &Transfers) {
        let Transfers { calls, bytes, nanos, followers, sequential, sizes } = self;
        let own = [calls, bytes, nanos, followers, sequential].into_iter().chain(sizes);
        let more = [other.calls, other.bytes, other.nanos, other.followers, other.sequential].into_iter();
        own.zip(more.chain(other.sizes)).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }

    /// How many are of 10 KiB or less.
    pub fn small(&self) -> u64 {
        self.sizes[..3].iter().fold(0, |sum, &calls| sum.saturating_add(calls))
    }

    /// The part, from 0 to 1, of those that followed another which began where that ended.
    pub fn sequential_share(&self) -> Option<f64> {
        (self.followers > 0).then(|| self.sequential as f64 / self.followers as f64)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub read: Transfers,
    pub write: Transfers,
    pub opens: u64,
    pub seeks: u64,
    pub syncs: u64,
    pub others: u64,
    pub failures: u64,
    pub meta_nanos: u64,
    pub sync_nanos: u64,
}

impl Counters {
    pub fn add(&mut self, other: &Counters) {
        let Counters { read, write, opens, seeks, syncs, others, failures, meta_nanos, sync_nanos } = self;
        read.add(&other.read);
        write.add(&other.write);
        let own = [opens, seeks, syncs, others, failures, meta_nanos, sync_nanos];
        let more = [other.opens, other.seeks, other.syncs, other.others, other.failures];
        let more = more.into_iter().chain([other.meta_nanos, other.sync_nanos]);
        own.into_iter().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }

    pub fn is_empty(&self) -> bool {
        *self == Counters::default()
    }

    pub fn bytes(&self) -> u64 {
        self.read.bytes.saturating_add(self.write.bytes)
    }

    pub fn nanos(&self) -> u64 {
        [self.write.nanos, self.meta_nanos, self.sync_nanos].into_iter().fold(self.read.nanos, u64::saturating_add)
    }

    /// The calls that neither move data nor flush it, with those that failed.
    pub fn meta_calls(&self) -> u64 {
        [self.seeks, self.others, self.failures].into_iter().fold(self.opens, u64::saturating_add)
    }
}

/// One file of one process.
#[derive(Clone, Debug)]
pub struct Entry {
    pub path: String,
    pub counters: Counters,
    pub created: Option<u64>,
    pub is_device: bool,
    pub is_directory: bool,
    /// The same file has another entry for the POSIX calls beneath.
    pub is_mpi_io: bool,
}

impl Entry {
    /// Its bytes before the path.
    const FIXED: usize = 312;

    /// The entry that `bytes` begin with, and its size.
    pub fn parse(bytes: &[u8]) -> Result<(Entry, usize), &'static str> {
        const CUT: &str = "a file's entry is cut short";
        let (fixed, rest) = bytes.split_at_checked(Entry::FIXED).ok_or(CUT)?;
        let mut fields = Fields(fixed);
        let (read, write) = (Transfers::parse(&mut fields), Transfers::parse(&mut fields));
        let [opens, seeks, syncs, others, failures, meta_nanos, sync_nanos] = std::array::from_fn(|_| fields.u64());
        let (created, flags, length) = (fields.u64(), fields.u32(), fields.u32() as usize);
        let path = match rest.get(..length).ok_or(CUT)? {
            [] => OTHER_FILES.into(),
            path @ [b'/', ..] if flags < 8 => to_text(path).into(),
            _ => return Err("a file's entry is damaged"),
        };
        let entry = Entry {
            path,
            counters: Counters { read, write, opens, seeks, syncs, others, failures, meta_nanos, sync_nanos },
            created: Some(created).filter(|&time| time > 0),
            is_device: flags & 1 != 0,
            is_directory: flags & 2 != 0,
            is_mpi_io: flags & 4 != 0,
        };
        Ok((entry, (Entry::FIXED + length).next_multiple_of(8)))
    }
}
