//! Finds the ranks that kept the others waiting because they were still writing.
//!
//! The ranks' events are cut at each collective that all must reach before any can leave. The pieces are matched by the
//! collective's turn and compared by durations alone, so the hosts' clocks need not agree.

use std::collections::BTreeMap;

use cairn_spies::io::format::Sort;

use super::events::{Event, Steps};
use super::set::{Launch, Process, Set};
use super::summary::is_storage;

const MEETINGS: [&str; 7] = [
    "MPI_Barrier",
    "MPI_Allreduce",
    "MPI_Allgather",
    "MPI_Allgatherv",
    "MPI_Alltoall",
    "MPI_Alltoallv",
    "MPI_Reduce_scatter",
];
/// A writer is slow if it takes this many times as long as the median of the others.
pub const SLOWER: u64 = 3;

/// What one rank did from one meeting to the end of the next.
#[derive(Clone, Copy, Default)]
pub struct Piece {
    turn: u64,
    /// When it reached the meeting, since the first trace began.
    pub arrival: u64,
    pub writing: u64,
    pub bytes: u64,
    waiting: u64,
    longest_wait: (u64, &'static str),
    /// Its longest write, and that one's file.
    longest: (u64, usize),
}

/// One meeting at which the others waited.
#[derive(Clone, Copy)]
pub struct Delay {
    pub rank: u32,
    pub nanos: u64,
    pub piece: Piece,
    /// The call in which one of the others waited longest.
    pub waited_in: &'static str,
    /// The medians of the others.
    pub usual_writing: u64,
    pub usual_bytes: u64,
}

/// The delays that one launch has suffered.
pub struct Delays {
    /// From the end of `MPI_Init` to the last meeting.
    pub run_nanos: u64,
    /// For each slow rank: how many meetings it has delayed, and by how long in all.
    pub by_rank: BTreeMap<u32, (u64, u64)>,
    pub worst: Delay,
    pub worst_path: String,
}

struct Rank<'a> {
    rank: u32,
    process: &'a Process,
    steps: Steps<'a>,
    is_stored: Vec<bool>,
    began: Option<u64>,
    piece: Option<Piece>,
}

impl Rank<'_> {
    fn advance(&mut self) {
        let mut piece = Piece::default();
        self.piece = None;
        while let Some(event) = self.steps.next_call() {
            if event.call.name == "MPI_Init" {
                (piece, self.began) = (Piece::default(), Some(event.end));
            } else if !event.is_inner && event.result.is_some() {
                self.began.get_or_insert(event.start);
                self.add(&mut piece, &event);
                let turn = event.turn().filter(|_| MEETINGS.contains(&event.call.name));
                if let Some(turn) = turn.or((event.call.name == "MPI_Finalize").then_some(u64::MAX)) {
                    let arrival = self.process.start.saturating_add(event.start);
                    self.piece = Some(Piece { turn, arrival, ..piece });
                    return;
                }
            }
        }
    }

    fn add(&self, piece: &mut Piece, event: &Event) {
        let file = event.file.filter(|&file| self.is_stored[file]);
        match (event.call.sort, file) {
            // On a network file system, a close waits for what was written.
            (sort @ (Sort::Write | Sort::Sync | Sort::Close), Some(file))
                if sort != Sort::Close || piece.bytes > 0 && !event.call.is_mpi =>
            {
                piece.writing = piece.writing.saturating_add(event.nanos());
                piece.bytes = piece.bytes.saturating_add(event.bytes().unwrap_or(0));
                piece.longest = piece.longest.max((event.nanos(), file));
            }
            _ if event.call.is_mpi => {
                piece.waiting = piece.waiting.saturating_add(event.nanos());
                piece.longest_wait = piece.longest_wait.max((event.nanos(), event.call.name));
            }
            _ => {}
        }
    }
}

fn delay(pieces: &[(u32, Piece)]) -> Option<Delay> {
    let &(rank, piece) = pieces.iter().max_by_key(|(_, piece)| piece.writing).filter(|(_, piece)| piece.writing > 0)?;
    let median = |of: fn(&Piece) -> u64| {
        let mut all: Vec<u64> = pieces.iter().filter(|other| other.0 != rank).map(|other| of(&other.1)).collect();
        let middle = all.len() / 2;
        *all.select_nth_unstable(middle).1
    };
    let usual_writing = Some(median(|piece| piece.writing)).filter(|&usual| usual <= piece.writing / SLOWER)?;
    // Only so much of the wait is put down to the writing as that explains.
    let nanos = median(|piece| piece.waiting).saturating_sub(piece.waiting).min(piece.writing - usual_writing);
    let (_, waited_in) = pieces.iter().filter(|other| other.0 != rank).map(|other| other.1.longest_wait).max()?;
    (nanos > 0).then(|| Delay {
        rank,
        nanos,
        piece,
        waited_in,
        usual_writing,
        usual_bytes: median(|piece| piece.bytes),
    })
}

/// `None` if there were none, or the launch has no events of two ranks.
pub fn delays(set: &Set, launch: &Launch) -> Option<Delays> {
    let open = |(&rank, &lane): (&u32, &usize)| {
        let process =
            Some(set.leader(lane)).filter(|it| it.trace.header.ranks.is_some() && !it.trace.events.is_empty())?;
        let is_stored: Vec<_> = set.files(process).iter().map(|it| !it.is_device && is_storage(&it.path)).collect();
        let steps = Steps::new(&process.trace, is_stored.len());
        Some(Rank { rank, process, steps, is_stored, began: None, piece: None })
    };
    let mut ranks: Vec<Rank<'_>> = launch.lanes.iter().filter_map(open).collect();
    let (mut by_rank, mut worst, mut run_nanos) = (BTreeMap::new(), None::<Delay>, 0);
    let mut pieces = Vec::new();
    ranks.iter_mut().for_each(Rank::advance);
    while let Some(turn) = ranks.iter().filter_map(|rank| Some(rank.piece?.turn)).min() {
        pieces.clear();
        for rank in &mut ranks {
            let Some(piece) = rank.piece.filter(|piece| piece.turn == turn) else { continue };
            let began = rank.process.start.saturating_add(rank.began.unwrap_or(0));
            run_nanos = piece.arrival.saturating_sub(began).max(run_nanos);
            pieces.push((rank.rank, piece));
            rank.advance();
        }
        if let Some(delay) = (pieces.len() > 1).then(|| delay(&pieces)).flatten() {
            let (count, nanos): &mut (u64, u64) = by_rank.entry(delay.rank).or_default();
            (*count, *nanos) = (*count + 1, nanos.saturating_add(delay.nanos));
            worst = worst.filter(|worst| worst.nanos >= delay.nanos).or(Some(delay));
        }
    }
    ranks.into_iter().for_each(|rank| set.note(rank.process, rank.steps.damage));
    let worst = worst?;
    let files = set.files(set.leader(launch.lanes[&worst.rank]));
    Some(Delays { run_nanos, by_rank, worst, worst_path: files.into_iter().nth(worst.piece.longest.1)?.path })
}
