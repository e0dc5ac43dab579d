//! Puts a scan's records in order of time where the table has had several schemas, whose blocks may overlap.

use cairn_proto::Time;

use crate::Result;
use crate::scan::{Piece, Scan};

/// The most blocks that are open at once.
const MAX_OPEN: usize = 64;

pub(crate) struct Ordered<'a> {
    scan: Scan<'a>,
    /// Each with the number of its rows that have been given.
    open: Vec<(Piece, usize)>,
}

impl<'a> Ordered<'a> {
    pub fn new(scan: Scan<'a>) -> Ordered<'a> {
        Ordered { scan, open: Vec::new() }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        if !self.scan.may_overlap() {
            return self.scan.next(&|| false);
        }
        if self.open.is_empty() {
            self.open.extend(self.scan.next(&|| false)?.map(|piece| (piece, 0)));
        }
        let head = |(piece, given): &(Piece, usize)| piece.rows[*given].0;
        while self.open.len() < MAX_OPEN
            && self.scan.upcoming().zip(self.open.iter().map(head).min()).is_some_and(|(next, first)| next <= first)
        {
            self.open.extend(self.scan.step()?.map(|piece| (piece, 0)));
        }
        let Some(at) = (0..self.open.len()).min_by_key(|&at| head(&self.open[at])) else { return Ok(None) };
        let others = self.open.iter().enumerate().filter(|(other, _)| *other != at).map(|(_, open)| head(open));
        let limit =
            others.chain(self.scan.upcoming().filter(|_| self.open.len() < MAX_OPEN)).min().unwrap_or(Time::MAX);
        let (piece, given) = &mut self.open[at];
        let end = piece.rows.partition_point(|row| row.0 <= limit);
        let rows = piece.rows[std::mem::replace(given, end)..end].to_vec();
        let part = Piece { block: piece.block.clone(), rows, ..*piece };
        if end == piece.rows.len() {
            self.open.remove(at);
        }
        Ok(Some(part))
    }
}
