//! The kinds that a graph file may name.

use cairn_spies::{AnySpyKind, SpyKind};

use crate::sink::{self, AnySinkKind, SinkKind};
use crate::stones::{self, AnyStoneKind, StoneKind};

/// The kinds of spy, stone and sink that a program knows. Adding a kind replaces one of the same name.
#[derive(Clone, Debug)]
pub struct Registry {
    spies: Vec<AnySpyKind>,
    stones: Vec<AnyStoneKind>,
    sinks: Vec<AnySinkKind>,
}

impl Registry {
    /// The built-in spies and stones. Sinks do input and output, so they come from the runtime.
    pub fn without_sinks() -> Registry {
        let spies = cairn_spies::built_in().into_iter().chain(crate::node::own_spies()).collect();
        Registry { spies, stones: stones::built_in(), sinks: Vec::new() }
    }

    /// Adds a kind of spy.
    pub fn spy<K: SpyKind>(mut self) -> Registry {
        self.spies.retain(|kind| kind.about.name != K::ABOUT.name);
        self.spies.push(cairn_spies::kind::<K>());
        self
    }

    /// Adds a kind of stone.
    pub fn stone<K: StoneKind>(mut self) -> Registry {
        self.forget_stone(K::ABOUT.name);
        self.stones.push(stones::kind::<K>());
        self
    }

    /// Adds a kind of sink. A graph file lists sinks among its stones.
    pub fn sink<K: SinkKind>(mut self) -> Registry {
        self.forget_stone(K::ABOUT.name);
        self.sinks.push(sink::kind::<K>());
        self
    }

    fn forget_stone(&mut self, name: &str) {
        self.stones.retain(|kind| kind.about.name != name);
        self.sinks.retain(|kind| kind.about.name != name);
    }

    /// The kinds of spy.
    pub fn spies(&self) -> &[AnySpyKind] {
        &self.spies
    }

    /// The kinds of stone, apart from sinks and `bridge`.
    pub fn stones(&self) -> &[AnyStoneKind] {
        &self.stones
    }

    /// The kinds of sink.
    pub fn sinks(&self) -> &[AnySinkKind] {
        &self.sinks
    }
}
