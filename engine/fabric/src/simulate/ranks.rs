//! Which ranks talk to which, and where they run.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::Kind;

/// What each rank sends in a phase, in equal parts to the members of its group.
const PACKETS: f64 = 512.0;

/// A pattern of traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    /// pF3D's transforms: all to all in X groups of 32 ranks in a row, and then in Y groups of 16 across those.
    Pf3d,
    /// Every rank to every other.
    AllToAll,
    /// Each rank with the next, and then with the one before.
    Neighbours,
    /// Each rank with the one half the job away.
    Bisection,
    /// Every rank to rank 0.
    Incast,
}

const PATTERNS: [(&str, Pattern); 5] = [
    ("pf3d", Pattern::Pf3d),
    ("all-to-all", Pattern::AllToAll),
    ("neighbours", Pattern::Neighbours),
    ("bisection", Pattern::Bisection),
    ("incast", Pattern::Incast),
];

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Pattern, String> {
        let found = PATTERNS.iter().find(|it| it.0.eq_ignore_ascii_case(text));
        found.map(|it| it.1).ok_or_else(|| format!("the patterns are {}", PATTERNS.map(|it| it.0).join(", ")))
    }
}

type Groups = Vec<Vec<usize>>;

impl Pattern {
    pub(super) fn phases(self, ranks: usize) -> Result<Vec<(&'static str, Groups)>, String> {
        let groups = |count: usize, size: usize, rank: &dyn Fn(usize, usize) -> usize| {
            Vec::from_iter((0..count).map(|group| (0..size).map(|at| rank(group, at)).collect()))
        };
        let pairs = |shift: usize| groups(ranks / 2, 2, &|pair, at| (2 * pair + at + shift) % ranks);
        Ok(match self {
            Pattern::Pf3d if !ranks.is_multiple_of(512) => {
                return Err(format!("pf3d needs a multiple of 512 ranks, and there are {ranks}"));
            }
            Pattern::Pf3d => vec![
                ("X", groups(ranks / 32, 32, &|row, x| 32 * row + x)),
                ("Y", groups(ranks / 16, 16, &|column, y| column / 32 * 512 + 32 * y + column % 32)),
            ],
            Pattern::AllToAll | Pattern::Incast => vec![("all", vec![(0..ranks).collect()])],
            Pattern::Neighbours => vec![("even", pairs(0)), ("odd", pairs(1))],
            Pattern::Bisection => vec![("all", groups(ranks / 2, 2, &|pair, at| pair + at * (ranks / 2)))],
        })
    }
}

/// Nodes with weights. Each sender sends each receiver the product of their weights.
pub(super) type Demand = Vec<(Vec<(usize, f64)>, Vec<(usize, f64)>)>;

pub(super) fn demand(pattern: Pattern, groups: &[Vec<usize>], nodes: &[usize]) -> Demand {
    let mut alike = BTreeMap::<Vec<usize>, f64>::new();
    for group in groups {
        let mut own = Vec::from_iter(group.iter().map(|&rank| nodes[rank]));
        own.sort_unstable();
        *alike.entry(own).or_default() += 1.0;
    }
    let flows = |(own, copies): (Vec<usize>, f64)| {
        let weighed =
            |each: f64| Vec::from_iter(own.chunk_by(usize::eq).map(|ranks| (ranks[0], each * ranks.len() as f64)));
        (
            weighed(copies * PACKETS),
            if pattern == Pattern::Incast { vec![(nodes[0], 1.0)] } else { weighed(1.0 / own.len() as f64) },
        )
    };
    alike.into_iter().map(flows).collect()
}

/// How ranks are put on hosts.
#[derive(Clone, Debug, PartialEq)]
pub enum Mapping {
    /// Each host is filled before the next.
    Block,
    /// Each host gets one in turn.
    Cyclic,
    /// Shuffled, in the same way each time.
    Random,
    /// A torus's axes and `T` for the place on a node, of which the last varies fastest.
    Order(String),
    /// Tiles of this size on each axis and on `T` are filled one after the other.
    Tiled(Vec<usize>),
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Mapping, String> {
        let wrong = || {
            "write `block`, `cyclic`, `random`, an order such as `ABCDET`, or tiles such as `tiled-4,4,4,4,2,1`"
                .to_owned()
        };
        match text.to_lowercase().as_str() {
            "block" | "default" => Ok(Mapping::Block),
            "cyclic" => Ok(Mapping::Cyclic),
            "random" => Ok(Mapping::Random),
            "tiled" => Ok(Mapping::Tiled(vec![4, 4, 4, 4, 2, 1])),
            text => match text.strip_prefix("tiled-") {
                Some(sizes) => sizes
                    .split(',')
                    .map(|size| size.parse().map_err(|_| wrong()))
                    .collect::<Result<_, _>>()
                    .map(Mapping::Tiled),
                None if text.bytes().all(|it| it.is_ascii_lowercase()) && text.contains('t') => {
                    Ok(Mapping::Order(text.to_uppercase()))
                }
                None => Err(wrong()),
            },
        }
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Mapping::Block => f.write_str("block"),
            Mapping::Cyclic => f.write_str("cyclic"),
            Mapping::Random => f.write_str("random"),
            Mapping::Order(order) => f.write_str(order),
            Mapping::Tiled(sizes) => {
                write!(f, "tiled-{}", Vec::from_iter(sizes.iter().map(usize::to_string)).join(","))
            }
        }
    }
}

impl Mapping {
    /// The host of each rank.
    pub(super) fn place(&self, kind: &Kind, hosts: usize, per_node: usize) -> Result<Vec<usize>, String> {
        let mut placed = Vec::from_iter(
            (0..hosts * per_node).map(|rank| if *self == Mapping::Cyclic { rank % hosts } else { rank / per_node }),
        );
        let axes = match (self, kind) {
            (Mapping::Order(_) | Mapping::Tiled(_), Kind::Torus(axes)) => {
                [&axes[..], &[("t".into(), per_node)]].concat()
            }
            (Mapping::Order(_) | Mapping::Tiled(_), _) => return Err(format!("the mapping {self} is for a torus")),
            _ => {
                (*self == Mapping::Random).then(|| fastrand::Rng::with_seed(1).shuffle(&mut placed));
                return Ok(placed);
            }
        };
        let stride = |axis: usize| axes[axis + 1..].iter().map(|axis| axis.1).product::<usize>();
        let named =
            Vec::from_iter(axes.iter().map(|(name, size)| format!("{} = {size}", name.to_uppercase()))).join(", ");
        // The digits of a rank from the slowest, each with its base and with how far it moves the rank.
        let digits: Vec<(usize, usize)> = match self {
            Mapping::Tiled(tile)
                if tile.len() == axes.len()
                    && tile.iter().zip(&axes).all(|(&it, axis)| it > 0 && axis.1.is_multiple_of(it)) =>
            {
                let tiles = (0..axes.len()).map(|axis| (axes[axis].1 / tile[axis], tile[axis] * stride(axis)));
                tiles.chain((0..axes.len()).map(|axis| (tile[axis], stride(axis)))).collect()
            }
            Mapping::Order(order)
                if order.len() == axes.len()
                    && axes.iter().all(|axis| axis.0.len() == 1 && order.contains(&axis.0.to_uppercase())) =>
            {
                let axis = |letter: char| axes.iter().position(|axis| axis.0.eq_ignore_ascii_case(&letter.to_string()));
                order.chars().filter_map(axis).map(|axis| (axes[axis].1, stride(axis))).collect()
            }
            Mapping::Tiled(_) => return Err(format!("a tile needs a size that divides each of {named}")),
            _ => return Err(format!("an order names each of {named} once")),
        };
        let slot = |rank: usize| {
            digits.iter().rev().fold((rank, 0), |(rest, slot), (base, step)| (rest / base, slot + rest % base * step)).1
        };
        Ok((0..placed.len()).map(|rank| slot(rank) / per_node).collect())
    }
}
