//! Has the linker put the code of a patrol's every round side by side. See `bench/order-code`.
//!
//! A patrol wakes with the processor's caches empty, so its cost goes by the pages that it touches.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Not every linker reads such a script, and the program works without.
fn linker_takes(argument: &str) -> Option<bool> {
    let out = PathBuf::from(env::var_os("OUT_DIR")?);
    std::fs::write(out.join("probe.rs"), "fn main() {}").ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.current_dir(&out).args([
        "probe.rs",
        "--target",
        &env::var("TARGET").ok()?,
        &format!("-Clink-arg={argument}"),
    ]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").ok()?.split('\x1f').filter(|flag| !flag.is_empty()));
    Some(rustc.output().ok()?.status.success())
}

fn main() {
    println!("cargo::rerun-if-changed=app/rounds.ld");
    let argument = format!("-T{}", Path::new(env!("CARGO_MANIFEST_DIR")).join("app/rounds.ld").display());
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") && linker_takes(&argument) == Some(true) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
