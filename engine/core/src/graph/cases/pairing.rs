//! Pairs expected records with actual ones, in any order.
//!
//! An expectation may list few fields and so fit several records. Taking the first that fits could then rob a stricter
//! one, so this finds a largest matching by augmenting paths.

use std::collections::VecDeque;

/// The positions of the expected records, and of the actual ones, that are left without a partner.
pub(super) fn leftovers(
    expected: usize,
    actual: usize,
    fits: impl Fn(usize, usize) -> bool,
) -> (Vec<usize>, Vec<usize>) {
    let mut partner: Vec<Option<usize>> = (0..expected).map(|at| (at < actual && fits(at, at)).then_some(at)).collect();
    let mut owner: Vec<Option<usize>> = (0..actual).map(|at| partner.get(at).copied().flatten()).collect();
    // What a search that failed has reached leads nowhere, so it stays marked until one succeeds.
    let mut reached_from = vec![None; actual];
    for start in 0..expected {
        let mut queue = VecDeque::from_iter(partner[start].is_none().then_some(start));
        let mut free = None;
        while let Some(wanted) = queue.pop_front().filter(|_| free.is_none()) {
            for got in 0..actual {
                if free.is_none() && reached_from[got].is_none() && fits(wanted, got) {
                    reached_from[got] = Some(wanted);
                    queue.extend(owner[got]);
                    free = owner[got].is_none().then_some(got);
                }
            }
        }
        if free.is_some() {
            while let Some((got, wanted)) = free.and_then(|got| Some((got, reached_from[got]?))) {
                owner[got] = Some(wanted);
                free = partner[wanted].replace(got);
            }
            reached_from.fill(None);
        }
    }
    let alone = |partners: &[Option<usize>]| (0..partners.len()).filter(|&at| partners[at].is_none()).collect();
    (alone(&partner), alone(&owner))
}
