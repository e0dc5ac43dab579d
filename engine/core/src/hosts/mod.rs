//! Sets of hosts, kept as sorted runs of numbered names, so that `cn[00001-10000]` takes one entry.

mod list;

use std::fmt;
use std::sync::Arc;

pub(crate) use list::items;
pub use list::{MAX_HOSTS, check_host_name};

/// Some hosts: any of "every patrol", the ranger, and patrols by name. Clones share one allocation.
///
/// Two sets are equal if they have the same members, however they were written.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct HostSet {
    all: bool,
    ranger: bool,
    /// Sorted, and neither overlapping nor touching.
    runs: Arc<[Run]>,
}

/// The names `PREFIX NUMBER SUFFIX`, where the number is the last in the name. So each name fits just one run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    prefix: Box<str>,
    suffix: Box<str>,
    /// With leading zeros. Zero for a name with no number.
    digits: usize,
    first: u64,
    last: u64,
    /// How many names the set has before this run.
    before: usize,
}

/// The most digits that always fit in a `u64`.
const MAX_DIGITS: usize = 18;

type Pattern<'a> = (&'a str, &'a str, usize);

fn split(name: &str) -> (Pattern<'_>, u64) {
    let Some(end) = name.rfind(|c: char| c.is_ascii_digit()).map(|at| at + 1) else { return ((name, "", 0), 0) };
    let digits = name[..end].bytes().rev().take(MAX_DIGITS).take_while(u8::is_ascii_digit).count();
    ((&name[..end - digits], &name[end..], digits), name[end - digits..end].parse().unwrap_or(0))
}

impl Run {
    fn of(name: &str) -> Run {
        let ((prefix, suffix, digits), number) = split(name);
        Run { prefix: prefix.into(), suffix: suffix.into(), digits, first: number, last: number, before: 0 }
    }

    fn pattern(&self) -> Pattern<'_> {
        (&self.prefix, &self.suffix, self.digits)
    }

    fn len(&self) -> usize {
        (self.last - self.first) as usize + 1
    }

    fn name(&self, number: u64) -> String {
        match self.digits {
            0 => self.prefix.to_string(),
            digits => format!("{}{number:0digits$}{}", self.prefix, self.suffix),
        }
    }
}

impl HostSet {
    /// Every patrol.
    pub fn all() -> HostSet {
        HostSet { all: true, ..HostSet::default() }
    }

    /// The ranger alone.
    pub fn ranger() -> HostSet {
        HostSet { ranger: true, ..HostSet::default() }
    }

    fn new(all: bool, ranger: bool, mut runs: Vec<Run>) -> HostSet {
        runs.sort_unstable();
        runs.dedup_by(|next, kept| {
            let joins = next.pattern() == kept.pattern() && next.first <= kept.last + 1;
            if joins {
                kept.last = kept.last.max(next.last);
            }
            joins
        });
        let mut before = 0;
        for run in &mut runs {
            run.before = before;
            before += run.len();
        }
        HostSet { all, ranger, runs: runs.into() }
    }

    /// Whether it has every patrol. That does not include the ranger.
    pub fn has_all(&self) -> bool {
        self.all
    }

    /// Whether it has the ranger.
    pub fn has_ranger(&self) -> bool {
        self.ranger
    }

    /// Whether it has no host.
    pub fn is_empty(&self) -> bool {
        !self.all && !self.ranger && self.runs.is_empty()
    }

    /// Whether it has the patrol of this name, by `all` or by name.
    pub fn contains(&self, name: &str) -> bool {
        self.all || self.position(name).is_some()
    }

    /// The listed names, each once. The order depends on the members alone, and has `cn9` before `cn10`.
    pub fn names(&self) -> impl Iterator<Item = String> + '_ {
        self.runs.iter().flat_map(|run| (run.first..=run.last).map(|number| run.name(number)))
    }

    /// How many names are listed.
    pub fn listed(&self) -> usize {
        self.runs.last().map_or(0, |run| run.before + run.len())
    }

    /// Where a name is in [`names`](Self::names).
    pub fn position(&self, name: &str) -> Option<usize> {
        let (pattern, number) = split(name);
        let run = self.runs.get(self.runs.partition_point(|run| (run.pattern(), run.last) < (pattern, number)))?;
        (run.pattern() == pattern && run.first <= number).then(|| run.before + (number - run.first) as usize)
    }

    /// The hosts that are in either.
    pub fn union(&self, other: &HostSet) -> HostSet {
        let (all, ranger) = (self.all || other.all, self.ranger || other.ranger);
        match (&self.runs, &other.runs) {
            (runs, same) if same.is_empty() || runs == same => HostSet { all, ranger, runs: runs.clone() },
            (none, runs) if none.is_empty() => HostSet { all, ranger, runs: runs.clone() },
            (ours, theirs) => HostSet::new(all, ranger, [&ours[..], theirs].concat()),
        }
    }

    /// The hosts that are in both.
    pub fn intersection(&self, other: &HostSet) -> HostSet {
        let mut runs = Vec::new();
        for (covers, listed) in [(self.all, other), (other.all, self)] {
            runs.extend(listed.runs.iter().filter(|_| covers).cloned());
        }
        for run in self.runs.iter() {
            runs.extend(other.overlaps(run).map(|(first, last)| Run { first, last, ..run.clone() }));
        }
        HostSet::new(self.all && other.all, self.ranger && other.ranger, runs)
    }

    /// The hosts that `other` lacks. No set can say "all but these", so `all` goes only if `other` has it too.
    pub fn without(&self, other: &HostSet) -> HostSet {
        let mut runs = Vec::new();
        for run in self.runs.iter().filter(|_| !other.all) {
            let mut first = run.first;
            for (start, end) in other.overlaps(run).chain([(run.last + 1, run.last + 1)]) {
                if first < start {
                    runs.push(Run { first, last: start - 1, ..run.clone() });
                }
                first = end + 1;
            }
        }
        HostSet::new(self.all && !other.all, self.ranger && !other.ranger, runs)
    }

    /// The stretches of `run` that are listed here.
    fn overlaps<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = (u64, u64)> + 'a {
        let start = self.runs.partition_point(|ours| (ours.pattern(), ours.last) < (run.pattern(), run.first));
        let near =
            self.runs[start..].iter().take_while(|ours| ours.pattern() == run.pattern() && ours.first <= run.last);
        near.map(|ours| (ours.first.max(run.first), ours.last.min(run.last)))
    }
}

/// Turns names into a host list, such as `cn[01-04,07],login`.
pub fn compress(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    HostSet::new(false, false, names.into_iter().map(|name| Run::of(name.as_ref())).collect()).to_string()
}

/// As [`HostSet::parse`] reads it. The empty set is the empty text.
impl fmt::Display for HostSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [(self.all, "all"), (self.ranger, "ranger")];
        let mut items: Vec<String> = words.iter().filter(|(has, _)| *has).map(|(_, word)| (*word).into()).collect();
        let alike = |a: &Run, b: &Run| a.digits > 0 && (&a.prefix, &a.suffix) == (&b.prefix, &b.suffix);
        for runs in self.runs.chunk_by(alike) {
            let run = &runs[0];
            if runs.len() == 1 && run.len() == 1 {
                items.push(run.name(run.first));
                continue;
            }
            // 99 carries into 100, and not into 0100.
            let carries = |a: &Run, b: &Run| {
                b.digits == a.digits + 1 && b.first == a.last + 1 && b.first == 10u64.pow(a.digits as u32)
            };
            let ranges = runs.chunk_by(carries).map(|range| {
                let (first, last, digits) = (range[0].first, range[range.len() - 1].last, range[0].digits);
                if first == last { format!("{first:0digits$}") } else { format!("{first:0digits$}-{last:0digits$}") }
            });
            items.push(format!("{}[{}]{}", run.prefix, ranges.collect::<Vec<_>>().join(","), run.suffix));
        }
        f.pad(&items.join(","))
    }
}

impl fmt::Debug for HostSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostSet({self})")
    }
}
