//! Lists the web page's files, and has the linker put the code of a patrol's every round side by side. See
//! `bench/order-code`.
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

/// An entry of Rust source for each file under `dir` that a browser may ask for.
fn list(dir: &Path, prefix: &str) -> Vec<String> {
    let mut entries = Vec::new();
    for path in dir.read_dir().expect("the page has a directory").flatten().map(|entry| entry.path()) {
        let name = format!("{prefix}{}", path.file_name().unwrap_or_default().display());
        if path.is_dir() {
            entries.extend(list(&path, &format!("{name}/")));
        } else if [".html", ".css", ".js", ".json", ".svg"].iter().any(|ending| name.ends_with(ending)) {
            entries.push(format!("({name:?}, include_str!({path:?}))"));
        }
    }
    entries.sort();
    entries
}

fn main() {
    let top = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    println!("cargo::rerun-if-changed=app/web/page");
    let files = list(&top.join("app/web/page"), "").join(",\n");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    std::fs::write(out.join("page.rs"), format!("&[{files}]")).expect("the build's directory can be written");

    println!("cargo::rerun-if-changed=app/rounds.ld");
    let argument = format!("-T{}", top.join("app/rounds.ld").display());
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") && linker_takes(&argument) == Some(true) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
