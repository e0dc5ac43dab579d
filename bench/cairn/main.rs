//! Cairn's side of the benchmarks: the real program, with one more kind of spy and of sink.

mod counting;
mod trickle;

fn main() -> std::process::ExitCode {
    cairn::main(cairn::registry().spy::<trickle::Trickle>().sink::<counting::Counting>())
}
