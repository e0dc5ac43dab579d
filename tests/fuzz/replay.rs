//! Keeps the targets working, and what they have found fixed.

use cairn_fuzz::TARGETS;

#[test]
fn each_target_reads_some_of_its_seeds_and_survives_all_that_it_has_found() {
    let found = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("found");
    for target in &TARGETS {
        let read = (target.seeds)().iter().filter(|seed| (target.run)(seed)).count();
        assert!(read > 0, "{} refuses all its seeds", target.name);
        for entry in found.join(target.name).read_dir().into_iter().flatten() {
            (target.run)(&std::fs::read(entry.unwrap().path()).unwrap());
        }
    }
}
