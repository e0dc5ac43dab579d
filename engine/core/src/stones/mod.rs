//! The steps of a graph: the [`Stone`] trait, and one module for each built-in kind.

mod alert;
mod buffer;
mod episodes;
mod filter;
mod grouping;
mod join;
mod once;
mod rate;
mod reduce;
mod split;
mod state;
mod stone;
mod tag;
#[doc(hidden)]
pub mod template;
mod transform;
mod window;

pub use stone::{
    AnyStoneKind, Blueprint, Context, Input, Memory, Outline, Output, Port, Setup, Stone, StoneKind, Windowing, kind,
};

/// Every built-in kind. A new stone takes a file and a line here.
pub(crate) fn built_in() -> Vec<AnyStoneKind> {
    vec![
        kind::<filter::Filter>(),
        kind::<transform::Transform>(),
        kind::<split::Split>(),
        kind::<rate::Rate>(),
        kind::<window::Window>(),
        kind::<window::Merge>(),
        kind::<join::Join>(),
        kind::<buffer::Buffer>(),
        kind::<alert::Alert>(),
        kind::<reduce::Reduce>(),
        kind::<tag::Tag>(),
        kind::<transform::Derive>(),
        kind::<once::Once>(),
        kind::<episodes::Episodes>(),
    ]
}
