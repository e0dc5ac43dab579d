//! Cairn's side of the benchmarks: the real program, with one more kind of sink.

mod counting;

fn main() -> std::process::ExitCode {
    cairn::main(cairn::registry().sink::<counting::Counting>())
}
