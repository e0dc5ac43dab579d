//! Reads Slurm host lists, such as `cn[0001-1024],r[1-4]gpu[1,3]`, and the names of groups among them.

use std::ops::Range;

use cairn_proto::kind::Problem;
use cairn_proto::text::{closest, printable};
use indexmap::IndexMap;

use super::{HostSet, MAX_DIGITS, Run};

/// The most names that one host list may stand for.
pub const MAX_HOSTS: usize = 1 << 18;
/// As in DNS.
const MAX_NAME_BYTES: usize = 253;

/// Checks that a host's name has only letters, digits, `.`, `_` and `-`, and at most 253 of them.
pub fn check_host_name(name: &str) -> Result<(), Problem> {
    let rule = "a host's name has letters, digits, `.`, `_` and `-`";
    if name.len() > MAX_NAME_BYTES {
        return Err(Problem::new(format!("a host's name has {} bytes, and the limit is {MAX_NAME_BYTES}", name.len())));
    }
    match name.chars().find(|&c| !c.is_ascii_alphanumeric() && !"._-".contains(c)) {
        Some(c) => Err(Problem::new(printable(&format!("the host name `{name}` has `{c}` in it"))).help(rule)),
        None if name.is_empty() => Err(Problem::new("a host's name is empty").help(rule)),
        None => Ok(()),
    }
}

impl HostSet {
    /// Reads a list of groups, `all`, `ranger` and Slurm host lists, with commas or spaces between them.
    ///
    /// A word that is no group is a host's name, unless it is a likely slip for a group.
    pub fn parse(text: &str, groups: &IndexMap<String, HostSet>) -> Result<HostSet, Problem> {
        let hosts = HostSet::parse_trusting(text, groups)?;
        HostSet::slip(text, groups).map_or(Ok(hosts), Err)
    }

    /// Reads back what a set that is not empty prints as.
    pub fn parse_listed(text: &str) -> Result<HostSet, Problem> {
        HostSet::parse_trusting(text, &IndexMap::new())
    }

    /// Like `parse`, and takes every word at its face.
    pub(crate) fn parse_trusting(text: &str, groups: &IndexMap<String, HostSet>) -> Result<HostSet, Problem> {
        let mut named = IndexMap::new();
        let (mut runs, mut room) = (Vec::new(), MAX_HOSTS);
        for (item, span) in items(text) {
            if let Some(group) = group(item, groups) {
                named.insert(item, group);
            } else {
                expand(item, &mut runs, &mut room).map_err(|problem| problem.span(span))?;
            }
        }
        if runs.is_empty() && named.is_empty() {
            return Err(
                Problem::new("no host is named").help("write a group, `all`, `ranger` or a list like `cn[1-4]`")
            );
        }
        let hosts = named.values().fold(HostSet::new(false, false, runs), |hosts, group| hosts.union(group));
        if hosts.listed() > MAX_HOSTS { Err(too_many()) } else { Ok(hosts) }
    }

    /// The first word that is no group and no group's member, and is a letter or so away from a group's name.
    pub(crate) fn slip(text: &str, groups: &IndexMap<String, HostSet>) -> Option<Problem> {
        let digits = |word: &str| word.bytes().filter(u8::is_ascii_digit).collect::<Vec<_>>();
        let plain = |word: &str| !word.trim_matches('.').contains(['[', '.']);
        let mut words = items(text).filter(|(word, _)| plain(word) && group(word, groups).is_none());
        words.find_map(|(word, span)| {
            let near = |name: &&str| {
                let edits = || strsim::osa_distance(&word.to_lowercase(), &name.to_lowercase());
                // `gpu1` is a host, though there is a group `gpu`.
                digits(word) == digits(name) && edits() <= 1 + usize::from(name.len() >= 7)
            };
            let likely = closest(word, groups.keys().map(String::as_str).chain(["all", "ranger"]).filter(near))?;
            let help = format!("did you mean `{likely}`? If `{word}` is a host, list it in a group under `[nodes]`");
            let member = groups.values().any(|group| group.position(word).is_some());
            (!member).then(|| Problem::new(format!("unknown group `{word}`")).span(span).help(help))
        })
    }
}

fn group(word: &str, groups: &IndexMap<String, HostSet>) -> Option<HostSet> {
    match word {
        "all" => Some(HostSet::all()),
        "ranger" => Some(HostSet::ranger()),
        _ => groups.get(word).cloned(),
    }
}

/// The items of a list, each with its place.
pub(crate) fn items(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    let (mut inside, mut at) = (false, 0);
    let between = move |c: char| {
        inside = (inside || c == '[') && c != ']';
        !inside && (c == ',' || c.is_ascii_whitespace())
    };
    let placed = text.split(between).map(move |item| {
        let span = at..at + item.len();
        at = span.end + 1;
        (item, span)
    });
    placed.filter(|(item, _)| !item.is_empty())
}

fn too_many() -> Problem {
    Problem::new(format!("the list names more than {MAX_HOSTS} hosts")).help("for every patrol, write `all`")
}

/// `008-012` in a bracket. As in Slurm, the first number's width pads them all.
struct Numbers {
    first: u64,
    last: u64,
    width: usize,
}

fn numbers(text: &str) -> Result<Numbers, Problem> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let number = |digits: &str| {
        let plain = digits.len() <= MAX_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<u64>().ok().filter(|_| plain).ok_or_else(|| {
            Problem::new(printable(&format!("`{text}` in brackets is not a number or a range")))
                .help(format!("write it like `cn[01-16,20]`, with numbers of at most {MAX_DIGITS} digits"))
        })
    };
    let (first, last) = (number(low.trim())?, number(high.trim())?);
    if first > last {
        return Err(Problem::new(format!("the range `{first}-{last}` runs backwards")).help(format!(
            "did you mean `{}-{}`?",
            high.trim(),
            low.trim()
        )));
    }
    Ok(Numbers { first, last, width: low.trim().len() })
}

/// Adds the names of one item to `runs`, and takes their number from `room`.
fn expand(item: &str, runs: &mut Vec<Run>, room: &mut usize) -> Result<(), Problem> {
    let mut brackets = Vec::new();
    let (mut tail, mut count, mut longest) = (item, 1usize, String::new());
    while let Some((text, rest)) = tail.split_once('[') {
        let (inside, rest) = rest.split_once(']').ok_or_else(|| Problem::new("a `[` is not closed").help("add `]`"))?;
        let ranges = inside.split(',').map(numbers).collect::<Result<Vec<_>, _>>()?;
        let sizes = ranges.iter().map(|range| usize::try_from(range.last - range.first + 1).unwrap_or(usize::MAX));
        count = count.saturating_mul(sizes.fold(0, usize::saturating_add));
        longest += text;
        longest.extend(ranges.iter().map(|range| format!("{:01$}", range.last, range.width)).max_by_key(String::len));
        brackets.push((text, ranges));
        tail = rest;
    }
    check_host_name(&(longest + tail))?;
    *room = room.checked_sub(count).ok_or_else(too_many)?;

    let Some((text, ranges)) = brackets.pop() else {
        runs.push(Run::of(item));
        return Ok(());
    };
    let mut stems = vec![String::new()];
    for (text, ranges) in &brackets {
        let numbers = || ranges.iter().flat_map(|range| (range.first..=range.last).map(|number| (number, range.width)));
        let extend = |stem| numbers().map(move |(number, width)| format!("{stem}{text}{number:0width$}"));
        stems = stems.iter().flat_map(extend).collect();
    }
    for stem in &stems {
        for &Numbers { first, last, width } in &ranges {
            add(first, last, &|number| Run::of(&format!("{stem}{text}{number:0width$}{tail}")), runs);
        }
    }
    Ok(())
}

/// Halves a range until each part is one run, which most ranges are from the start.
fn add(first: u64, last: u64, run: &dyn Fn(u64) -> Run, runs: &mut Vec<Run>) {
    let (low, high) = (run(first), run(last));
    if low.pattern() == high.pattern() && high.first.checked_sub(low.first) == Some(last - first) {
        runs.push(Run { last: high.last, ..low });
    } else {
        let middle = first.midpoint(last);
        add(first, middle, run, runs);
        add(middle + 1, last, run, runs);
    }
}
