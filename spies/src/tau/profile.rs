//! Reads one of TAU's `profile.NODE.CONTEXT.THREAD` files.

use crate::file::shown;
use crate::probe::Item;

pub struct Profile {
    pub metric: String,
    /// The host that wrote it, if it says.
    pub host: Option<String>,
    pub started: Option<u64>,
    /// Each with its `name` and its values.
    pub timers: Vec<Item>,
    pub events: Vec<Item>,
}

/// A file is taken whole or not at all, since a part of its timers would give wrong totals.
pub fn parse(text: &str) -> Result<Profile, String> {
    const SHORT: &str = "it is cut short, and will be read again when it changes";
    let mut lines =
        text.trim_start_matches('\u{feff}').split_inclusive('\n').zip(1_u64..).filter(|it| !it.0.trim().is_empty());
    let wrong = |(line, number): (&str, u64), wanted: &str| match line.ends_with('\n') {
        true => format!("line {number} is `{}`, not {wanted}", shown(line.trim_end())),
        false => SHORT.into(),
    };
    // `23 templated_functions_MULTI_TIME`, `0 aggregates`, `2 userevents`
    let heading = |line: (&str, u64), word: &str| {
        let (count, rest) = line.0.trim().split_once(' ').unwrap_or_default();
        let found = count.parse::<u64>().ok().zip(rest.strip_prefix(word).map(str::to_owned));
        found.ok_or_else(|| wrong(line, &format!("a number and `{word}`")))
    };

    let (count, metric) = heading(lines.next().ok_or(SHORT)?, "templated_functions")?;
    let metric = match metric.as_str() {
        "" => "TIME",
        other => other.strip_prefix("_MULTI_").unwrap_or(other.trim_start_matches('_')),
    };
    let (metadata, _) = lines.next().ok_or(SHORT)?;
    let fact = |name: &str| Some(metadata.split_once(&format!("<name>{name}</name><value>"))?.1.split_once('<')?.0);
    let (host, started) =
        (fact("Hostname").map(String::from), fact("Starting Timestamp").and_then(|it| it.parse().ok()));
    let mut profile = Profile { metric: metric.into(), host, started, timers: Vec::new(), events: Vec::new() };
    for _ in 0..count {
        let line = lines.next().ok_or(SHORT)?;
        let (values, group) =
            line.0.trim_end().rsplit_once(" GROUP=\"").map_or((line.0, None), |it| (it.0, Some(it.1)));
        let item = named(values, ["calls", "child_calls", "exclusive", "inclusive", ""]);
        let item = item.ok_or_else(|| wrong(line, "a timer's name and five numbers"))?;
        profile.timers.push(item.with("groups", group.map(|group| group.trim_end_matches('"').trim().to_owned())));
    }
    let (count, _) = heading(lines.next().ok_or(SHORT)?, "aggregates")?;
    let mut lines = lines.filter(|(line, _)| !line.starts_with('#')).skip(usize::try_from(count).unwrap_or(usize::MAX));
    let Some(line) = lines.next() else { return Ok(profile) };
    for _ in 0..heading(line, "userevents")?.0 {
        // Without its line end, the last number may lack digits.
        let line = lines.next().filter(|line| line.0.ends_with('\n')).ok_or(SHORT)?;
        let item = named(line.0, ["count", "max", "min", "mean", "sum_of_squares"]);
        let mut item = item.ok_or_else(|| wrong(line, "an event's name and five numbers"))?;
        // TAU prints its starting values for an event that has not happened.
        if item.get("count").and_then(|count| count.as_u64()) == Some(0) {
            item = Item::of("name", item.get("name").cloned()).with("count", 0_u64);
        }
        profile.events.push(item);
    }
    Ok(profile)
}

/// Reads a name in quotes, which may hold quotes itself, and five numbers. An empty field is left out.
fn named(line: &str, fields: [&'static str; 5]) -> Option<Item> {
    let (name, numbers) = line.strip_prefix('"')?.rsplit_once('"')?;
    let (mut item, mut words) = (Item::of("name", name.to_owned()), numbers.split_ascii_whitespace());
    for field in fields {
        let word = words.next()?;
        let number = word.parse::<f64>().ok()?;
        match field {
            "" => {}
            "calls" | "child_calls" | "count" => {
                let whole = word.parse::<u64>().ok().or((0.0..1e19).contains(&number).then_some(number as u64));
                item.set(field, whole);
            }
            _ => _ = item.set(field, number),
        }
    }
    Some(item)
}
