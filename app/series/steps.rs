//! Sums up one series step by step, and tells a gap from a step that is only finer than the sampling.

use std::time::Duration;

use cairn_proto::Time;

use super::{Grid, Point};

/// Two samples have a gap between them if they are further apart than this many intervals.
pub(super) const SLACK: f64 = 1.5;
/// A pace that is not known is the median of this many distances on either side.
const NEIGHBOURS: usize = 3;

/// A sample at one end of a cell. Both numbers are in steps, and `place` counts from the cell's start.
#[derive(Clone, Copy, Default)]
struct Edge {
    place: f32,
    interval: f32,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    mean: f64,
    min: f64,
    max: f64,
    weight: f64,
    count: u32,
    first: Edge,
    last: Edge,
}

impl Cell {
    fn point(&self) -> Option<Point> {
        (self.count > 0).then_some(Point { mean: self.mean, min: self.min, max: self.max })
    }
}

/// What a value says about the time around it.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub time: Time,
    pub point: Point,
    /// How many records it stands for.
    pub count: u32,
    /// The time that it stands for, if that is known.
    pub interval: Option<Duration>,
}

impl Sample {
    pub fn one(time: Time, value: f64, interval: Option<Duration>) -> Sample {
        Sample { time, point: Point { mean: value, min: value, max: value }, count: 1, interval }
    }
}

/// A cell for each step, and one at either end for the nearest sample outside the range.
pub(super) struct Steps {
    cells: Vec<Cell>,
    /// A counter's rate is true of the time before it. Any other value holds until the next.
    is_rate: bool,
    /// Whether the intervals are those of the sampling. If not, they are absent or only the time since a baseline.
    paced: bool,
}

impl Steps {
    pub fn new(grid: &Grid, is_rate: bool) -> Steps {
        Steps { cells: vec![Cell::default(); grid.steps + 2], is_rate, paced: false }
    }

    /// Samples may come in any order.
    pub fn add(&mut self, grid: &Grid, sample: Sample, paced: bool) {
        let index = grid.index(sample.time).clamp(-1, grid.steps as i64);
        let interval = sample.interval.map_or(0.0, |interval| interval.div_duration_f32(grid.step));
        let edge = Edge { place: (grid.place(sample.time) - index as f64) as f32, interval };
        let (cell, Point { mean, min, max }) = (&mut self.cells[(index + 1) as usize], sample.point);
        // As in a window, an event weighs a second.
        let weight = sample.interval.map_or(f64::from(sample.count), |interval| interval.as_secs_f64());
        self.paced |= paced;
        let (before, after) = (index < 0, index == grid.steps as i64);
        if cell.count == 0 || (before && edge.place > cell.last.place) || (after && edge.place < cell.first.place) {
            *cell = Cell { mean, min, max, weight, count: sample.count, first: edge, last: edge };
        } else if !before && !after {
            (cell.min, cell.max, cell.weight) = (cell.min.min(min), cell.max.max(max), cell.weight + weight);
            // A sum could overflow where the mean does not.
            let share = weight / cell.weight;
            cell.mean = (cell.mean * (1.0 - share) + mean * share).clamp(cell.min, cell.max);
            cell.count = cell.count.saturating_add(sample.count);
            if edge.place < cell.first.place {
                cell.first = edge;
            }
            if edge.place >= cell.last.place {
                cell.last = edge;
            }
        }
    }

    /// A point for each step.
    pub fn finish(self) -> Vec<Option<Point>> {
        let cells = &self.cells;
        let mut points: Vec<_> = cells.iter().map(Cell::point).collect();
        let filled: Vec<usize> = (0..cells.len()).filter(|&at| cells[at].count > 0).collect();
        let place = |at: usize, edge: Edge| at as f64 + f64::from(edge.place);
        // A cell of several samples from a server has only the time of its last.
        let paces: Vec<f64> = (filled.windows(2))
            .map(|pair| {
                let distance = place(pair[1], cells[pair[1]].last) - place(pair[0], cells[pair[0]].last);
                distance / f64::from(cells[pair[1]].count)
            })
            .collect();
        for (at, pair) in filled.windows(2).enumerate().filter(|(_, pair)| pair[1] > pair[0] + 1) {
            let (a, b) = (&cells[pair[0]], &cells[pair[1]]);
            let distance = place(pair[1], b.first) - place(pair[0], a.last);
            let within = |interval: f64| distance <= SLACK * interval;
            let (holds, reaches_back) = match self.paced {
                true => (within(a.last.interval.into()), within(b.first.interval.into())),
                false => {
                    let (earlier, later) = (&paces[at.saturating_sub(NEIGHBOURS)..at], &paces[at + 1..]);
                    let usual = within(median(earlier).max(median(&later[..later.len().min(NEIGHBOURS)])));
                    (usual, usual)
                }
            };
            let between = pair[0] + 1..pair[1];
            if holds && !self.is_rate {
                points[between].fill(a.point());
            } else if reaches_back {
                points[between].fill(b.point());
            } else if self.is_rate && !self.paced && distance <= SLACK * f64::from(b.first.interval) {
                // It is the mean over the gap, and not the rate of its own step.
                points[pair[1]] = None;
            }
        }
        // Next to a gap, a sample still has the steps that lie wholly within its interval.
        for &at in filled.iter().filter(|_| self.paced) {
            let Cell { first, last, .. } = cells[at];
            let covered = match self.is_rate {
                true => ((place(at, first) - f64::from(first.interval)).ceil() as usize).min(at)..at,
                false => at + 1..((place(at, last) + f64::from(last.interval)) as usize).clamp(at + 1, cells.len()),
            };
            for step in covered.filter(|&step| cells[step].count == 0) {
                points[step] = points[step].or(cells[at].point());
            }
        }
        points.pop();
        points.remove(0);
        points
    }
}

/// The lower of two middle values, and zero for none.
fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A character for each step of a second, from samples whose values are 0, 1, 2 and so on.
    fn drawn(times: &[f64], interval: Option<f64>, is_rate: bool, paced: bool) -> String {
        let grid = Grid::new(Time(0), Time(24_000_000_000), 24).unwrap();
        let mut steps = Steps::new(&grid, is_rate);
        for (at, time) in times.iter().enumerate().rev() {
            let since = (is_rate && at > 0).then(|| time - times[at - 1]);
            let interval = interval.or(since).map(Duration::from_secs_f64);
            steps.add(&grid, Sample::one(Time((time * 1e9) as i64), at as f64, interval), paced);
        }
        let digit = |point: Point| char::from_digit(point.max as u32, 36).unwrap();
        steps.finish().into_iter().map(|point| point.map_or('.', digit)).collect()
    }

    #[test]
    fn steps_finer_than_the_sampling_are_filled_and_a_missed_sample_is_a_gap() {
        let times = [-4.0, -1.0, 2.0, 5.0, 11.0, 14.0, 17.0];
        assert_eq!(drawn(&times, Some(3.0), false, true), "11222333...444555666....");
        assert_eq!(drawn(&times, Some(3.0), true, true), "222333..4444555666......");
    }

    #[test]
    fn without_intervals_the_pace_comes_from_the_neighbours() {
        let times = [0.0, 1.0, 2.0, 3.0, 5.0, 6.0, 7.0, 8.0, 12.0, 16.0, 20.0];
        assert_eq!(drawn(&times, None, false, false), "0123.456777788889999a...");
        assert_eq!(drawn(&[3.0, 20.0], None, false, false), "...0................1...");
    }

    #[test]
    fn a_rate_over_a_gap_is_not_shown() {
        let times = [0.0, 2.0, 4.0, 6.0, 16.0, 18.0, 20.0];
        assert_eq!(drawn(&times, None, true, false), "0112233..........5566...");
    }
}
