//! The demonstration of a zoom back in time does what it says.

use std::process::Command;

use crate::harness::CAIRN;

#[test]
fn the_zoom_demo_shows_fine_samples_from_before_the_trigger() {
    let output =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/zoom-demo")).env("CAIRN", CAIRN).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    // A zoom needs two samples a second apart, so at least the second before it is there.
    let before = text.lines().filter(|line| line.starts_with(" -") && line.contains(" MB  #")).count();
    assert!(before >= 5, "{text}");
    assert!(text.split_once("largest processes").unwrap().1.contains(" MB  "), "{text}");
}
