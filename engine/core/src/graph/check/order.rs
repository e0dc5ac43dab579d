//! Puts stones after what they read, and finds the cycles that prevent it.

/// An order for stones, as positions in the file.
pub(super) struct Order {
    /// Each stone after those that it reads, but for one link of each cycle. Otherwise as in the file.
    pub sorted: Vec<usize>,
    /// The stones of each cycle. Each reads the next, and the last reads the first. No stone is in two.
    pub cycles: Vec<Vec<usize>>,
}

/// Sorts stones, given the stones that each one reads. It searches depth first, without recursion.
pub(super) fn sort(reads: &[Vec<usize>]) -> Order {
    let mut order = Order { sorted: Vec::new(), cycles: Vec::new() };
    let [mut seen, mut open, mut cyclic] = [(); 3].map(|()| vec![false; reads.len()]);
    for start in 0..reads.len() {
        let mut path = Vec::new();
        let mut next = Some(start);
        loop {
            match next {
                Some(stone) if !seen[stone] => {
                    (seen[stone], open[stone]) = (true, true);
                    path.push((stone, reads[stone].iter()));
                }
                Some(stone) if open[stone] && !cyclic[stone] => {
                    let cycle: Vec<usize> = path.iter().map(|step| step.0).skip_while(|&at| at != stone).collect();
                    if !cycle.iter().any(|&at| cyclic[at]) {
                        cycle.iter().for_each(|&at| cyclic[at] = true);
                        order.cycles.push(cycle);
                    }
                }
                Some(_) => {}
                None => {
                    if let Some((stone, _)) = path.pop() {
                        open[stone] = false;
                        order.sorted.push(stone);
                    }
                }
            }
            let Some((_, inputs)) = path.last_mut() else { break };
            next = inputs.next().copied();
        }
    }
    order
}
