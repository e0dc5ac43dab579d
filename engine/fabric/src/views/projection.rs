//! The flat picture of a 3D torus from Landge et al., as Boxfish draws it.
//!
//! Looking along one axis, each column of nodes steps diagonally toward the middle, so that the lattice becomes nested
//! rings with no crossing. A place is `[x, y, k]`, where `k` is on the axis that is looked along.

/// The size of the lattice on each of those.
#[derive(Clone, Copy)]
pub(super) struct Lattice(pub [usize; 3]);

impl Lattice {
    pub fn places(self) -> impl Iterator<Item = [usize; 3]> + Clone {
        let [width, height, depth] = self.0;
        (0..width * height * depth).map(move |at| [at % width, at / width % height, at / (width * height)])
    }

    fn ring(self, [x, y, _]: [usize; 3]) -> usize {
        x.min(self.0[0] - 1 - x).min(y).min(self.0[1] - 1 - y)
    }

    /// The links that are drawn, as both ends and the axis: all diagonals, and those along a ring's outline. None wraps.
    pub fn links(self) -> impl Iterator<Item = ([usize; 3], [usize; 3], usize)> {
        self.places().flat_map(|at| (0..3).map(move |axis| (at, axis))).filter_map(move |(at, axis)| {
            let mut to = at;
            to[axis] += 1;
            let is_outline = || {
                self.ring(at) == self.ring(to)
                    && [self.ring(at), self.0[1 - axis] - 1 - self.ring(at)].contains(&at[1 - axis])
            };
            (to[axis] < self.0[axis] && (axis == 2 || is_outline())).then_some((at, to, axis))
        })
    }

    /// Which way the middle is on each axis of the screen: 1, -1, or 0 on the centre line.
    pub fn inward(self, at: [usize; 3]) -> [f32; 2] {
        [0, 1].map(|axis| f32::from((self.0[axis] - 1).cmp(&(2 * at[axis])) as i8))
    }

    /// Where a node is, in steps. `pitch` is the distance between two columns.
    pub fn position(self, at: [usize; 3], pitch: [f32; 2]) -> [f32; 2] {
        let inward = self.inward(at);
        let gap = |axis: usize| usize::from(self.0[axis].is_multiple_of(2) && inward[axis] < 0.0);
        [0, 1].map(|axis| pitch[axis] * (at[axis] + gap(axis)) as f32 + at[2] as f32 * inward[axis])
    }

    /// The position of the far corner.
    pub fn extent(self, pitch: [f32; 2]) -> [f32; 2] {
        self.position([self.0[0] - 1, self.0[1] - 1, 0], pitch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_draws_as_many_links_as_boxfish() {
        for (sizes, counts) in [
            ([4, 4, 4], (64, 48)),
            ([8, 8, 8], (512, 448)),
            ([8, 4, 4], (128, 96)),
            ([5, 5, 4], (96, 75)),
            ([6, 5, 4], (116, 90)),
        ] {
            let diagonals = Lattice(sizes).links().filter(|link| link.2 == 2).count();
            assert_eq!((Lattice(sizes).links().count() - diagonals, diagonals), counts, "{sizes:?}");
        }
        assert_eq!(Lattice([2, 4, 1]).links().count(), 8);
    }

    #[test]
    fn a_column_steps_toward_the_middle_and_an_even_size_has_a_gap_there() {
        let positions =
            [[0, 0, 0], [0, 0, 3], [1, 2, 1], [2, 2, 1], [3, 4, 2]].map(|at| Lattice([4, 5, 4]).position(at, [6.0; 2]));
        assert_eq!(positions, [[0.0, 0.0], [3.0, 3.0], [7.0, 12.0], [17.0, 12.0], [22.0, 22.0]]);
    }
}
