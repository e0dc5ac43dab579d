//! A picture with a row for each rank. Each pixel's column is filled by the shares of its time that the activities took.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde_json::{Value as Json, json};

use super::axes::Axis;
use super::canvas::{Canvas, Format, Shape};
use super::picture::{FAINT, INK, MARGIN, RULE, TEXT};
use super::{MAX_LABEL, PALETTE, Rgb, shortened};

const HEAD: f64 = 62.0;
const FOOT: f64 = 54.0;
/// Room on the right for half of the last tick's label.
const OVERHANG: f64 = 26.0;
const ALIVE: Rgb = [238, 238, 238];

/// In the order in which they are stacked.
#[derive(Clone, Copy)]
pub enum Activity {
    Write,
    Sync,
    Read,
    Metadata,
    Mpi,
}

const KEYS: [(&str, Rgb); 5] =
    [("write", PALETTE[3]), ("sync", PALETTE[5]), ("read", PALETTE[0]), ("metadata", PALETTE[2]), ("MPI", PALETTE[7])];

#[derive(Clone, Default)]
struct Column {
    is_alive: bool,
    shares: [f64; KEYS.len()],
}

pub struct Timeline {
    canvas: Canvas,
    /// In nanoseconds.
    range: Range<u64>,
    axis: Axis,
    left: f64,
    pitch: f64,
    rows: Vec<(String, Vec<Column>)>,
}

impl Timeline {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>, range: Range<u64>, width: u32) -> Result<Timeline> {
        let names: Vec<String> = names.map(|name| shortened(name, MAX_LABEL)).collect();
        let pitch = (1024.0 / names.len() as f64).clamp(4.0, 36.0).floor();
        let canvas = Canvas::new((width, (HEAD + FOOT + pitch * names.len() as f64) as u32))?;
        let left = (MARGIN + canvas.widest(names.iter()) + 8.0).round();
        let columns = f64::from(width) - left - MARGIN - OVERHANG;
        ensure!(columns >= 60.0, "{width} pixels leave no room beside the labels; raise --width");
        let axis = Axis::new((range.start as f64, range.end as f64), "ns", (columns / 110.0).max(2.0) as usize);
        let rows = names.into_iter().map(|name| (name, vec![Column::default(); columns as usize])).collect();
        Ok(Timeline { canvas, range, axis, left, pitch, rows })
    }

    /// Gives each column of a row that `time` touches, with the part of the column that it covers.
    fn cover(&mut self, row: usize, time: Range<u64>, mut each: impl FnMut(&mut Column, f64)) {
        let columns = &mut self.rows[row].1;
        let scale = columns.len() as f64 / (self.range.end - self.range.start) as f64;
        let place = |time: u64| (time.clamp(self.range.start, self.range.end) - self.range.start) as f64 * scale;
        let (from, to) = (place(time.start), place(time.end));
        for (at, column) in columns.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
            each(column, to.min(at as f64 + 1.0) - from.max(at as f64));
        }
    }

    pub fn lived(&mut self, row: usize, time: Range<u64>) {
        self.cover(row, time, |column, _| column.is_alive = true);
    }

    /// `weight` is the part of the row that belongs to whoever was active.
    pub fn add(&mut self, row: usize, activity: Activity, time: Range<u64>, weight: f64) {
        self.cover(row, time, |column, part| column.shares[activity as usize] += part * weight);
    }

    /// For a page that draws it: each row's columns, which are null where no process lived, and else have a share of the
    /// time for each activity. The shortest call still has some.
    pub fn shares(&self) -> Json {
        let rounded = |share: f64| (share * 1000.0).ceil() / 1000.0;
        let column = |column: &Column| json!(column.is_alive.then(|| column.shares.map(rounded)));
        let rows = self
            .rows
            .iter()
            .map(|(name, all)| json!({ "name": name, "columns": Json::from_iter(all.iter().map(column)) }));
        let (from, to) = (self.range.start as f64 / 1e9, self.range.end as f64 / 1e9);
        json!({ "from": from, "to": to, "activities": KEYS.map(|key| key.0), "rows": Json::from_iter(rows) })
    }

    pub fn draw(self, title: &str, caption: &str, format: Format) -> Result<Vec<u8>> {
        let Timeline { mut canvas, range, axis, left, pitch, rows } = self;
        let (columns, bottom) = (rows.first().map_or(0, |row| row.1.len()) as f64, HEAD + pitch * rows.len() as f64);
        for (share, text) in &axis.ticks {
            let place = (axis.value(*share) - range.start as f64) / (range.end - range.start) as f64;
            if (-1e-9..=1.0 + 1e-9).contains(&place) {
                let x = (left + place * columns).min(left + columns - 1.0);
                canvas.fill((x, HEAD), (x + 1.0, bottom), RULE);
                canvas.fill((x, bottom), (x + 1.0, bottom + 5.0), FAINT);
                canvas.label(text, (x, bottom + 15.0), 0.5, INK);
            }
        }
        let (tall, named) = (pitch - if pitch >= 12.0 { 4.0 } else { 1.0 }, ((TEXT + 2.0) / pitch).ceil() as usize);
        for (at, (name, columns)) in rows.iter().enumerate() {
            let (top, mut x) = (HEAD + pitch * at as f64, left);
            if at % named == 0 {
                canvas.label(name, (left - 8.0, top + tall / 2.0), 1.0, INK);
            }
            let stacks: Vec<_> = columns.iter().map(|column| (column.is_alive, heights(column, tall))).collect();
            for run in stacks.chunk_by(|one, other| one == other) {
                let ((is_alive, heights), right, mut y) = (run[0], x + run.len() as f64, top + tall);
                if is_alive {
                    canvas.fill((x, top), (right, y), ALIVE);
                }
                for (height, (_, colour)) in heights.into_iter().zip(KEYS).filter(|(height, _)| *height > 0.0) {
                    canvas.fill((x, (y - height).max(top)), (right, y), colour);
                    y = (y - height).max(top);
                }
                x = right;
            }
        }
        canvas.fill((left, bottom), (left + columns, bottom + 1.0), FAINT);
        canvas.add(
            Shape::Text { text: shortened(title, (columns / 9.0) as usize), at: (left, 20.0), align: 0.0, size: 15.0 },
            INK,
            1.0,
        );
        let mut x = left;
        for (name, colour) in KEYS.into_iter().chain([("in no traced call", ALIVE)]) {
            canvas.fill((x, 38.0), (x + 12.0, 50.0), colour);
            canvas.label(name, (x + 17.0, 44.0), 0.0, INK);
            x += 33.0 + canvas.width(name, TEXT);
        }
        canvas.label(caption, (left + columns / 2.0, bottom + 38.0), 0.5, FAINT);
        canvas.encode(format)
    }
}

/// In whole pixels. Threads can be busy for more than all of the time, and the shortest call is still shown.
fn heights(column: &Column, tall: f64) -> [f64; KEYS.len()] {
    let whole = column.shares.iter().sum::<f64>().max(1.0);
    column.shares.map(|share| if share > 0.0 { (share / whole * tall).round().max(1.0) } else { 0.0 })
}
