//! Random graphs, and random changes to them.
//!
//! A graph is a few pipes. Each takes the records of the probe `p` through up to two levels of relays to a sink of its
//! own on the ranger, and does its work on one of the hosts on the way.

use std::fmt::Write;

use fastrand::Rng;

pub const PATROLS: &str = "a[1-3],b[1-2],cn[1-3]";
/// Where `p` may run, by name and by place among the world's hosts. A relay that has a spy sends to itself.
const SOURCES: [(&str, &[usize]); 3] = [("cn[1-3]", &[6, 7, 8]), ("cn[1-2],a1", &[1, 6, 7]), ("cn[1-2]", &[6, 7])];
/// By level, the groups that a bridge may point at.
const RELAYS: [&[&str]; 2] = [&["a[1-2]", "a[1-3]", "a[2-3]"], &["b[1-2]", "b[1-2]", "a3,b1"]];
/// A pipe's filter keeps the readings from this value up.
pub const THRESHOLD: u64 = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Pipe {
    pub sink: String,
    pub present: bool,
    /// How many levels of relays it passes.
    pub levels: usize,
    /// Where its stones are: 0 on the patrols, then each level of relays, then the ranger.
    pub place: usize,
    /// Whether its first bridge is the one that pipes share.
    pub shares: bool,
    /// What its transform sets `tag` to.
    pub tag: u64,
    pub rate: bool,
    pub filter: bool,
    /// The window's size and slide, in seconds.
    pub window: Option<(u64, u64)>,
    /// Changes the keys of its rate and window, and not what they compute.
    pub variant: bool,
    /// Whether its last bridge also takes the relays' own probe `q`.
    pub joined: bool,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub pipes: Vec<Pipe>,
    sources: usize,
    relays: [usize; 2],
    every: &'static str,
    flush: &'static str,
    /// The spools of the patrols, and of the relays.
    spools: [&'static str; 2],
    on_disk: bool,
    revise: &'static str,
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

impl Pipe {
    fn new(at: usize, rng: &mut Rng) -> Pipe {
        let window = (at == 0 || rng.u8(..4) == 0).then(|| pick(rng, &[(2, 2), (4, 4), (4, 2), (3, 1)]));
        let rate = rng.u8(..if window.is_some() { 5 } else { 2 }) == 0;
        let mut pipe = Pipe {
            sink: format!("s{at}"),
            present: true,
            levels: 0,
            place: 0,
            shares: false,
            tag: 0,
            rate,
            filter: rng.u8(..4) == 0,
            window,
            variant: false,
            joined: window.is_none() && !rate && rng.bool(),
        };
        pipe.lay(rng);
        pipe
    }

    fn lay(&mut self, rng: &mut Rng) {
        self.levels = pick(rng, &[0, 1, 1, 1, 2, 2, 2, 2]);
        self.place = if rng.bool() { 1 } else { rng.usize(..=self.levels + 1) };
        self.shares = self.levels > 0 && self.place > 0 && rng.bool();
    }

    /// Whether two versions send records the same way, through stones in the same place.
    pub fn has_path_of(&self, other: &Pipe) -> bool {
        (self.levels, self.place, self.shares) == (other.levels, other.place, other.shares)
    }

    /// Whether it carries a spy's records.
    pub fn reads(&self, spy: &str) -> bool {
        self.present && (spy == "p" || self.joined && self.levels > 0)
    }

    /// Whether they pass through its stones.
    pub fn works_on(&self, spy: &str) -> bool {
        spy == "p" || self.place > self.levels
    }
}

impl Layout {
    pub fn new(rng: &mut Rng, small_spools: bool) -> Layout {
        let small = |rng: &mut Rng| if small_spools { pick(rng, &["2KiB", "4KiB", "16MiB"]) } else { "16MiB" };
        Layout {
            pipes: (0..rng.usize(2..=3)).map(|at| Pipe::new(at, rng)).collect(),
            sources: rng.usize(..2),
            relays: [rng.usize(..3), rng.usize(..3)],
            every: pick(rng, &["1s", "1s", "700ms"]),
            flush: pick(rng, &["0s", "0s", "300ms", "2s"]),
            spools: [small(rng), small(rng)],
            on_disk: rng.u8(..3) == 0,
            revise: pick(rng, &["10m", "10m", "3s"]),
        }
    }

    /// The hosts that run `p`.
    pub fn sources(&self) -> &'static [usize] {
        SOURCES[self.sources].1
    }

    /// Adds, removes, changes or moves something.
    pub fn change(&mut self, rng: &mut Rng) {
        let at = rng.usize(..self.pipes.len());
        let pipe = &mut self.pipes[at];
        match rng.u8(..10) {
            0 => pipe.present ^= true,
            1 | 2 => pipe.lay(rng),
            3 | 4 => pipe.tag += 1,
            5 => pipe.variant ^= true,
            6 | 7 => self.relays[rng.usize(..2)] = rng.usize(..3),
            8 => self.sources = rng.usize(..3),
            _ => self.flush = pick(rng, &["0s", "300ms", "2s"]),
        }
    }

    pub fn text(&self) -> String {
        let Layout { every, revise, .. } = self;
        let mut text = String::from("[spies]\n");
        _ = writeln!(text, "p = {{ kind = 'probe', on = '{}', every = '{every}' }}", SOURCES[self.sources].0);
        _ = writeln!(text, "q = {{ kind = 'probe', on = 'a2,b1', every = '2s' }}\n[stones]");
        let mut stone = |name: &str, from: &mut String, keys: &str| {
            _ = writeln!(text, "{name} = {{ from = [{from}], {keys} }}");
            *from = format!("'{name}'");
        };
        if self.pipes.iter().any(|pipe| pipe.present && pipe.shares) {
            stone("up", &mut "'p'".into(), &self.bridge(0, 1));
        }
        for pipe in self.pipes.iter().filter(|pipe| pipe.present) {
            let (name, from) = (&pipe.sink, &mut String::from("'p'"));
            for level in 0..=pipe.levels + 1 {
                let on_ranger = level > pipe.levels;
                if level == 1 && pipe.shares {
                    *from = "'up'".into();
                } else if on_ranger {
                    from.push_str(if pipe.reads("q") { ", 'q'" } else { "" });
                    stone(&format!("{name}_home"), from, &self.bridge(level - 1, pipe.levels));
                } else if level > 0 {
                    stone(&format!("{name}_to{level}"), from, &self.bridge(level - 1, pipe.levels));
                }
                if level == pipe.place {
                    self.work(pipe).iter().for_each(|(part, keys)| stone(&format!("{name}_{part}"), from, keys));
                } else if level > pipe.place && pipe.window.is_some() {
                    let part = if on_ranger { "whole".into() } else { format!("merge{level}") };
                    stone(
                        &format!("{name}_{part}"),
                        from,
                        &format!("kind = 'merge', wait = '2s', revise = '{revise}'"),
                    );
                }
            }
            stone(name, from, "kind = 'store'");
        }
        text
    }

    /// The bridge out of a level, in a pipe with so many levels of relays.
    fn bridge(&self, level: usize, levels: usize) -> String {
        let to = if level == levels { "ranger" } else { RELAYS[level][self.relays[level]] };
        let (flush, size) = if level == 0 { (self.flush, self.spools[0]) } else { ("0s", self.spools[1]) };
        format!(
            "kind = 'bridge', to = '{to}', flush = '{flush}', spool = {{ size = '{size}', disk = {} }}",
            self.on_disk
        )
    }

    fn work(&self, pipe: &Pipe) -> Vec<(&'static str, String)> {
        let mut stones = vec![("tag", format!("kind = 'transform', set = {{ tag = '{}' }}", pipe.tag))];
        if pipe.rate {
            let fields = if pipe.variant { ", fields = ['total']" } else { "" };
            stones.push(("rate", format!("kind = 'rate', as = 'delta'{fields}")));
        }
        if pipe.filter {
            stones.push(("keep", format!("kind = 'filter', where = 'value >= {THRESHOLD} * (key + 1)'")));
        }
        if let Some((size, slide)) = pipe.window {
            let (wait, revise) = (if pipe.variant { "1s" } else { "2s" }, self.revise);
            let set = "n = 'count()', low = 'sum(low)', high = 'sum(high)', sum = 'sum(value)', top = 'max(value)', \
                       mean = 'mean(value)', total = 'sum(total)'";
            let times = format!("size = '{size}s', slide = '{slide}s', wait = '{wait}', revise = '{revise}'");
            stones.push(("window", format!("kind = 'window', by = ['key'], {times}, set = {{ {set} }}")));
        }
        stones
    }
}
