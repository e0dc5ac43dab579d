//! Cairn as a site meets it: its packages, its manual's commands, its limits, and files as people save them.

#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
mod limits;
mod manual;
mod packages;
mod saved;
#[allow(dead_code)]
#[path = "../web/site.rs"]
mod site;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The output of a command that must succeed.
#[track_caller]
fn output(command: &mut std::process::Command) -> String {
    let done = command.output().unwrap();
    let [out, log] = [done.stdout, done.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(done.status.success(), "{command:?}\n{out}{log}");
    out
}
