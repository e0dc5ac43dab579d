//! Builds the library that `cairn trace run` preloads. Rust can neither define variadic functions nor depend on one.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=tracer");
    let library = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("libcairn-trace.so");
    let target_is = |name: &str, value: &str| env::var(format!("CARGO_CFG_TARGET_{name}")).is_ok_and(|it| it == value);
    if !target_is("POINTER_WIDTH", "64") || !target_is("ENV", "gnu") {
        // All else works without it, and `cairn trace run` says why it cannot.
        return std::fs::write(library, "").expect("OUT_DIR is writable");
    }
    let mut command = cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler().to_command();
    // Fortified headers define some of the wrapped functions inline. Thread cancellation unwinds through the wrappers.
    command.args(["-U_FORTIFY_SOURCE", "-fexceptions", "-fvisibility=hidden", "-shared", "-s", "-Wl,-z,now"]);
    command.args(["tracer/tracer.c", "-ldl", "-lpthread", "-o"]).arg(library);
    let status = command.status().unwrap_or_else(|error| panic!("cannot run the C compiler: {error}"));
    assert!(status.success(), "{command:?} has failed");
}
