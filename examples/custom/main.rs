//! A site's own `cairn`, with a spy, a stone and a sink of its own besides all that is built in.
//!
//! `cargo run --example custom -- run examples/custom/graph.toml --for 3s`

mod changes;
mod entries;
mod sentences;

fn main() -> std::process::ExitCode {
    cairn::main(cairn::registry().spy::<entries::Entries>().stone::<changes::Changes>().sink::<sentences::Sentences>())
}
