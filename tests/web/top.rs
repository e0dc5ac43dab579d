//! `cairn top`, by keys in a terminal.

use std::process::Command;

use serde_json::json;

use crate::harness::{CAIRN, assert_has, has, until};
use crate::site::{MARKUP, Site};

/// A tmux server of the test's own, whose shell goes on after the command.
struct Terminal<'a>(&'a Site);

impl Terminal<'_> {
    fn tmux(&self, args: &[&str]) -> Command {
        let mut tmux =
            self.0.cluster.command("tmux", &[&["-u", "-S", "tmux.socket", "-f", "/dev/null"], args].concat());
        tmux.env("CAIRN", CAIRN).env("SHELL", "/bin/sh");
        tmux
    }

    fn open(site: &Site) -> Terminal<'_> {
        let terminal = Terminal(site);
        let script = "\"$CAIRN\" top; echo \"ended with $?\"; stty -a | grep -o -- '-*icanon'; read line";
        assert!(terminal.tmux(&["new", "-d", "-x", "130", "-y", "24", script]).status().unwrap().success());
        terminal
    }

    fn press(&self, keys: &[&str]) {
        assert!(self.tmux(&[&["send-keys"], keys].concat()).status().unwrap().success());
    }

    /// Waits until the screen has these parts in this order, however many spaces are within them.
    #[track_caller]
    fn shows(&self, parts: &[&str]) -> String {
        let mut last = String::new();
        until(&format!("the screen has {parts:?}"), || {
            let screen = String::from_utf8(self.tmux(&["capture-pane", "-p"]).output().unwrap().stdout).unwrap();
            let plain = screen.split_whitespace().collect::<Vec<_>>().join(" ");
            let found = parts.iter().try_fold(plain.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some();
            if !found && std::mem::replace(&mut last, plain.clone()) != plain {
                eprintln!("{screen}");
            }
            found.then_some(plain)
        })
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        _ = self.tmux(&["kill-server"]).status();
    }
}

#[test]
fn it_shows_sorts_switches_and_zooms_and_leaves_the_terminal_as_it_was() {
    if !has("tmux") {
        return;
    }
    let mut site = Site::new();
    site.begin(MARKUP, &["cn2"]);
    let top = Terminal::open(&site);
    top.shows(&[
        "2 of 3 hosts up 1 alert",
        "HOST STATE CPU MEMORY",
        "cn1 up",
        "%",
        "cn2 up",
        MARKUP,
        "hot",
        "cn3 absent - -",
    ]);
    top.press(&["r"]);
    top.shows(&["HOST▼", "cn3 absent", "cn2 up", "cn1 up"]);
    top.press(&["Right", "Right", "r"]);
    top.shows(&["CPU▲", " up ", " up ", "cn3 absent"]);
    top.press(&["/", "cn2", "Enter"]);
    assert!(!top.shows(&["with \"cn2\"", "cn2 up"]).contains("cn1"));

    top.press(&["z"]);
    top.shows(&["Start zoom closer on cn2?"]);
    top.press(&["Enter"]);
    top.shows(&["1 zoomed", "closer 5m", "closer runs on cn2"]);
    top.press(&["Enter"]);
    top.shows(&["on cn2", "cores cn2 running 50ms zoom closer"]);
    top.press(&["Down", "e", "250ms 1h", "Enter"]);
    top.shows(&["count cn2 running 250ms command, 60m left", "count is enabled on cn2"]);
    top.press(&["d", "soon", "Enter"]);
    top.shows(&["count cn2 running", "`soon` is not a duration"]);
    top.press(&["u", "Enter"]);
    top.shows(&["count cn2 running 500ms graph"]);
    top.press(&["d", "Enter"]);
    top.shows(&["count cn2 off"]);
    top.press(&["2"]);
    top.shows(&["count cn1 running", "count cn2 off", "mem cn[1-2] running"]);
    top.press(&["3"]);
    top.shows(&["past > history 7201 7201 0 0 exactly once"]);
    top.press(&["4"]);
    top.shows(&[MARKUP, "running 1"]);
    top.press(&["x", "Enter"]);
    top.shows(&["0 zoomed", "closer has ended on cn2"]);

    assert!(top.tmux(&["resize-window", "-x", "9", "-y", "3"]).status().unwrap().success());
    top.shows(&["cairn"]);
    assert!(top.tmux(&["resize-window", "-x", "100", "-y", "20"]).status().unwrap().success());
    site.ranger.signal(rustix::process::Signal::TERM);
    top.shows(&["Disconnected"]);
    std::mem::forget(top);
    site.ranger.wait();
    site.ranger = site.cluster.ranger(&["--allow-read", "."]);
    let top = Terminal(&site);
    top.press(&["1"]);
    assert!(!top.shows(&["cn1 up", "%"]).contains("has stopped"));
    top.press(&["q"]);
    top.shows(&["ended with 0 icanon"]);
    until("its subscriptions have ended", || (site.subscriptions() == 0).then_some(()));
}

#[test]
fn with_no_terminal_it_prints_the_tables_once() {
    let site = Site::new();
    assert_has(&site.cluster.ok(&["top"]), "past > history");
    let hosts = site.cluster.json(&["top"])["hosts"].clone();
    assert_eq!(
        (&hosts[1]["host"], &hosts[1]["alerts"], hosts[1].get("gpu")),
        (&json!("cn2"), &json!("hot"), Some(&json!(null)))
    );
    assert_eq!((&hosts[2]["state"], hosts[2].get("memory")), (&json!("absent"), Some(&json!(null))));
}
