//! `cairn init` and `cairn credential`, as a user runs them.

use std::path::Path;
use std::process::Command;

use cairn_runtime::trust::Credential;
use serde_json::Value;

/// The exit status, standard output and standard error of a command that runs in `dir`.
fn cairn(dir: &Path, line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cairn"));
    let output = command.current_dir(dir).args(line.split(' ')).args(["--dir", "state"]).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn init_names_every_file_that_it_makes_and_refuses_to_run_twice() {
    for line in ["init", "init --json"] {
        let dir = tempfile::tempdir().unwrap();
        let (status, out, _) = cairn(dir.path(), line);
        assert_eq!(status, 0);
        assert_eq!(serde_json::from_str::<Value>(&out).is_ok(), line.ends_with("--json"));
        let files = std::fs::read_dir(dir.path().join("state")).unwrap();
        assert_eq!(files.filter(|file| out.contains(file.as_ref().unwrap().file_name().to_str().unwrap())).count(), 6);
        let (status, _, error) = cairn(dir.path(), line);
        assert!(status == 1 && error.contains("authority.pem exists"), "{error}");
    }
}

#[test]
fn issue_writes_where_it_says() {
    let dir = tempfile::tempdir().unwrap();
    cairn(dir.path(), "init");
    for (arguments, path, identity) in [
        ("patrol --host cn1", "state/patrol-cn1.pem", "patrol cn1"),
        ("admin --name ada --days 7 --out .", "./admin-ada.pem", "admin ada"),
        ("viewer --out mine.pem", "mine.pem", "viewer"),
    ] {
        let (_, out, error) = cairn(dir.path(), &format!("credential issue {arguments} --json"));
        assert_eq!(serde_json::from_str::<Value>(&out).expect(&error)["path"], path);
        assert_eq!(Credential::load(&dir.path().join(path)).unwrap().identity().to_string(), identity);
    }
}

#[test]
fn a_wrong_request_is_told_apart_from_a_failure() {
    let dir = tempfile::tempdir().unwrap();
    for (arguments, expected, cause) in [
        ("patrol", 1, "cairn init"),
        ("root", 2, "the roles are"),
        ("patrol --name ada", 2, "--host"),
        ("admin --host cn1", 2, "--name"),
        ("patrol --host cn[1-4]", 2, "one host"),
        ("patrol --days 0", 2, "--days"),
    ] {
        let (status, _, error) = cairn(dir.path(), &format!("credential issue {arguments}"));
        assert!(status == expected && error.contains(cause), "{arguments}: {status}: {error}");
    }
}
