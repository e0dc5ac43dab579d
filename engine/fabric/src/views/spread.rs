//! How the links' values are distributed.

use std::collections::BTreeSet;

use super::frame::{Frame, number};

/// A heading, and a row for each range of values, with a count for each class of link.
pub(super) fn table(frame: &Frame<'_>) -> Vec<Vec<String>> {
    let (links, (low, high)) = (&frame.topology.links, (frame.scale.low, frame.scale.high));
    let (classes, passing) =
        (BTreeSet::from_iter(links.iter().map(|link| &link.class)), (0..links.len()).filter(|&at| frame.passes[at]));
    let power = 10_f64.powf(((high - low) / 10.0).log10().floor());
    let step = [1.0, 2.0, 2.5, 5.0, 10.0]
        .into_iter()
        .map(|it| it * power)
        .find(|step| step * 10.0 >= high - low)
        .filter(|&step| step > 0.0);
    // 0.3 / 0.1 is just under 3.
    let bin = |value: f64| step.map_or(0.0, |step| (value / step + 1e-9).floor());
    let bins = if frame.scale.has_values { ((bin(high) - bin(low)) as usize).min(12) + 1 } else { 0 };
    let edge = |at: usize| number((bin(low) + at as f64) * step.unwrap_or_default());
    let range =
        |at: usize| if step.is_some() { format!("{} to under {}", edge(at), edge(at + 1)) } else { number(low) };
    let labels = [format!("Below {}", number(low))]
        .into_iter()
        .chain((0..bins).map(range))
        .chain([format!("Above {}", number(high)), "No data".into()]);
    let mut counts = vec![vec![0; classes.len()]; bins + 3];
    for at in passing.clone() {
        let row = match frame.values[at] {
            None => bins + 2,
            Some(value) if value < low => 0,
            Some(value) if value > high => bins + 1,
            Some(value) => ((bin(value) - bin(low)) as usize + 1).min(bins),
        };
        counts[row][classes.range::<&String, _>(..&links[at].class).count()] += 1;
    }
    let heading = [frame.field.clone()]
        .into_iter()
        .chain(classes.iter().map(|it| it.to_string()))
        .chain(["Links".into(), "Share".into()]);
    let total = passing.count().max(1) as f64;
    let row = |(at, (label, counts)): (usize, (String, Vec<usize>))| {
        let sum = counts.iter().sum::<usize>();
        let cells = counts.into_iter().chain([sum]).map(|count| number(count as f64));
        let share = format!("{}%", number((1e5 * sum as f64 / total).round() / 1e3));
        (sum > 0 || at != 0 && at != bins + 1).then(|| [label].into_iter().chain(cells).chain([share]).collect())
    };
    [heading.collect()].into_iter().chain(labels.zip(counts).enumerate().filter_map(row)).collect()
}
