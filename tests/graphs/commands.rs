use std::io::{Seek, Write};
use std::process::Command;

use serde_json::Value;

use crate::{TREE, edit};

/// Runs `cairn` with `input` as its standard input, and gives its status, output and log.
pub fn cairn(args: &[&str], input: impl AsRef<[u8]>) -> (i32, String, String) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    let done = Command::new(env!("CARGO_BIN_EXE_cairn")).args(args).env("NO_COLOR", "1").stdin(file).output().unwrap();
    (done.status.code().unwrap(), String::from_utf8(done.stdout).unwrap(), String::from_utf8(done.stderr).unwrap())
}

fn has_row(table: &str, cells: &str) -> bool {
    table.lines().any(|line| line.split_whitespace().eq(cells.split(' ')))
}

#[test]
fn check_says_what_runs_where_however_the_file_was_saved() {
    let (status, plain, log) = cairn(&["check", "-", "--fields"], TREE);
    assert_eq!((status, log.as_str()), (0, ""));
    assert!(has_row(&plain, "part window relays up") && has_row(&plain, "busy u64 counter ms"), "{plain}");
    let windows = format!("\u{feff}{}", TREE.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.as_bytes(), &utf16] {
        assert_eq!(cairn(&["check", "-", "--fields"], saved).1, plain);
    }
    let json: Value = serde_json::from_str(&cairn(&["check", "-", "--json"], TREE).1).unwrap();
    assert_eq!((&json["ok"], &json["sinks"][0]["on"]), (&true.into(), &"ranger".into()));
}

#[test]
fn check_underlines_a_mistake_and_fails() {
    let text = edit(TREE, "from = \"cpu\"", "from = \"cpi\"");
    let (status, output, log) = cairn(&["check", "-"], &text);
    assert_eq!((status, output.as_str()), (1, ""));
    assert!(["<stdin>:8:33", "from = \"cpi\"", "did you mean `cpu`?"].iter().all(|part| log.contains(part)), "{log}");
    let (status, output, _) = cairn(&["check", "-", "--json"], &text);
    let json: Value = serde_json::from_str(&output).unwrap();
    assert_eq!((status, &json["errors"][0]["line"], &json["errors"][0]["column"]), (1, &8.into(), &33.into()));
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    for (path, input, cause) in [
        ("missing.toml", &b""[..], "missing.toml: No such file"),
        ("/dev/zero", b"", "larger than the limit"),
        ("-", b"\n# caf\xe9", "line 2 is not UTF-8"),
    ] {
        let (status, _, log) = cairn(&["check", path], input);
        assert!(status == 1 && log.contains(cause), "{log}");
    }
}

#[test]
fn a_file_cannot_steer_the_terminal_or_break_out_of_a_label() {
    for text in ["# \x1b[2J\n", "\"\\u001b[2J\u{9b}\" = 1"] {
        let (status, _, log) = cairn(&["check", "-"], text);
        assert!(status == 1 && !log.contains(['\x1b', '\u{9b}']), "{log:?}");
    }
    let text = r#"spies.cpu = {}
        stones.out = { kind = "file", from = "cpu", path = 'a"]; <b>&lt;\N' }"#;
    assert!(cairn(&["check", "-", "--draw", "dot"], text).1.contains(r#"path a\"]; <b>&amp;lt;\\N""#));
    let mermaid = cairn(&["check", "-", "--draw", "mermaid"], text).1;
    assert!(mermaid.contains("path a#34;#93;#59; #60;b#62;#38;lt#59;#92;N\""), "{mermaid}");
}

#[test]
fn test_fails_on_a_wrong_case_or_none_and_opens_no_sink() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("out.csv");
    let graph = format!("spies.load = {{}}\nstones.out = {{ kind = 'file', from = 'load', path = {path:?} }}\n");
    let (status, _, log) = cairn(&["test", "-"], &graph);
    assert!(status == 1 && log.contains("no test cases"), "{log}");
    let case = format!("{graph}[[tests]]\nname = 'a'\ninput.load = [{{ load1 = 1 }}]\nexpect.load = [{{ load1 = 1 }}]");
    assert_eq!(cairn(&["test", "-"], &case), (0, "ok     a\n\n1 passed, 0 failed\n".into(), String::new()));
    let (status, output, _) = cairn(&["test", "-", "--json"], edit(&case, "load1 = 1", "load1 = 2"));
    let json: Value = serde_json::from_str(&output).unwrap();
    assert_eq!((status, &json["cases"][0]["mismatches"][0]["actual"][0]["load1"]), (1, &2.0.into()));
    assert!(!path.exists());
}

#[test]
fn reference_gives_one_kind_or_suggests_one() {
    let (_, text, _) = cairn(&["reference", "cpu"], "");
    assert!(text.contains("| `busy` | u64 | ms | counter |") && !text.contains("`mem` spy"), "{text}");
    let json: Value = serde_json::from_str(&cairn(&["reference", "bridge", "--json"], "").1).unwrap();
    assert_eq!(json["keys"][0]["name"], "to");
    let (status, _, log) = cairn(&["reference", "windw"], "");
    assert!(status == 1 && log.contains("did you mean `window`"), "{log}");
}
