//! The `cairn` program.

fn main() -> std::process::ExitCode {
    cairn::main(cairn::registry())
}
