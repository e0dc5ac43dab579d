//! libFuzzer on the target that `TARGET` names. `tests/fuzz/run` builds and starts it.
#![no_main]

use std::sync::LazyLock;

use cairn_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("TARGET").expect("TARGET names a target");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});

fn write_seeds() {
    let dir = std::path::PathBuf::from(std::env::var_os("CORPUS").expect("CORPUS names a directory"));
    for (at, seed) in (TARGET.seeds)().into_iter().enumerate() {
        std::fs::write(dir.join(format!("seed-{at}")), seed).expect("CORPUS can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});
