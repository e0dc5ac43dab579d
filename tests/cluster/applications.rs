//! Records that programs send to their patrol.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;

use cairn::{Emitted, Emitter};
use rustix::process::{Signal, geteuid};
use serde_json::{Value, json};

use crate::fixtures::{exits, pick};
use crate::harness::{CAIRN, Cluster, Process, assert_has, has, records, until};

fn graph(keys: &str) -> String {
    format!(
        "[spies.solver]\nkind = 'app'\n{keys}\n[spies.load]\n[stones.out]\nkind = 'file'\nfrom = ['solver', 'load']\npath = '{{stream}}.jsonl'\n"
    )
}

fn site(keys: &str, flags: &[&str]) -> (Cluster, Process, Process) {
    let (cluster, ranger) = Cluster::start(&[]);
    let patrol = cluster.patrol("cn1", flags);
    cluster.deploy(&graph(keys));
    (cluster, ranger, patrol)
}

fn sunk(cluster: &Cluster, count: usize) -> Vec<Value> {
    until(&format!("there are {count} records"), || Some(cluster.sunk("solver.jsonl")).filter(|all| all.len() >= count))
}

#[test]
fn the_command_the_client_python_and_a_shell_all_reach_the_graph() {
    let (cluster, _ranger, _patrol) = site("", &["--socket", "s"]);
    let (socket, uid) = (cluster.dir().join("s"), geteuid().as_raw());
    let fields = ["step=1", "r=.5", "ok=true", "job=007", "id=\"12\"", "note=a b=c", "none=", "x=nan", "list=[1,2]"];
    cluster.ok(&[&["emit", "--socket", "s", "solver"], &fields[..]].concat());
    assert_eq!(
        pick(&sunk(&cluster, 1), "step r ok job id note none x list"),
        json!([[1, 0.5, true, "007", "12", "a b=c", null, null, [1, 2]]])
    );

    assert_eq!(
        Emitter::connect(&socket).unwrap().emit("solver", [("step", 2.into()), ("note", "\"\n".into())]).unwrap(),
        Emitted::Taken
    );
    let name = std::process::Command::new("id").arg("-un").output().unwrap().stdout;
    let name = Some(String::from_utf8(name).unwrap().trim().to_owned()).filter(|name| *name != uid.to_string());
    assert_eq!(
        pick(&sunk(&cluster, 2)[1..], "host uid user pid note"),
        json!([["cn1", uid, name, std::process::id(), "\"\n"]])
    );

    let shell = |text: &str| exits(0, cluster.command("sh", &["-ec", text, CAIRN]).env("CAIRN_SOCKET", &socket));
    shell(r#"printf '{"step":3}\r\n\n{"step":4}' | "$0" emit solver"#);
    if !has("python3") {
        return;
    }
    shell(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/emit.py").display().to_string());
    assert_eq!(
        pick(&sunk(&cluster, 14), "step").as_array().unwrap()[2..6],
        [json!([3]), json!([4]), json!([0]), json!([1])]
    );
    if !has("socat") {
        return;
    }
    let page = include_str!("../../docs/applications.md");
    shell(page.lines().find(|line| line.contains("| socat")).unwrap());
    assert_eq!(sunk(&cluster, 15)[14]["step"], 12);
}

#[test]
fn a_sender_can_forge_no_stream_host_time_or_user() {
    let (cluster, _ranger, _patrol) = site("", &[]);
    for stream in ["load", "events", "solver.info", "solvre"] {
        assert_has(&cluster.failure(&["emit", stream, "load1=99"]), &format!("unknown `app` spy `{stream}`"));
    }
    cluster.ok(&["emit", "solver", "host=cn2", "time=1", "uid=4242", "USER=ada", "pid=1"]);
    let record = sunk(&cluster, 1).remove(0);
    assert_eq!(
        pick(std::slice::from_ref(&record), "host uid host_ time_ uid_ USER_ pid_"),
        json!([["cn1", geteuid().as_raw(), "cn2", 1, 4242, "ada", 1]])
    );
    assert!((crate::harness::now() - crate::harness::seconds(&record)).abs() < 120.0);
    assert!(cluster.sunk("load.jsonl").iter().all(|load| load["load1"] != 99));
    cluster.deploy(&graph("users = ['somebody else']"));
    assert_has(&cluster.failure(&["emit", "solver", "n=1"]), "not among the spy's `users`");
}

#[test]
fn another_user_is_stamped_as_that_and_has_a_limit_of_their_own() {
    if !geteuid().is_root() {
        return println!("skipped: acting as another user needs root");
    }
    let open = tempfile::tempdir().unwrap();
    fs::set_permissions(open.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let (socket, program) = (open.path().join("s"), open.path().join("cairn"));
    exits(0, std::process::Command::new("install").arg(CAIRN).arg(&program));
    let (cluster, _ranger, _patrol) = site("limit = 1", &["--socket", socket.to_str().unwrap()]);
    let mut mine = Emitter::connect(&socket).unwrap();
    until("root is over its limit", || (mine.emit("solver", []).unwrap() == Emitted::Limited).then_some(()));
    exits(
        0,
        std::process::Command::new(program)
            .args(["emit", "solver", "uid=0"])
            .env_clear()
            .env("CAIRN_SOCKET", &socket)
            .uid(65534),
    );
    let theirs = until("it is there", || cluster.sunk("solver.jsonl").into_iter().find(|record| record["uid_"] == 0));
    assert_eq!(pick(&[theirs], "uid user"), json!([[65534, "nobody"]]));
}

#[test]
fn named_events_are_switched_like_any_spy_and_the_sender_is_told() {
    let (cluster, _ranger, mut patrol) = site("enabled = false", &[]);
    let mut emitter = Emitter::find(Some(cluster.dir())).unwrap();
    let mut emit = |n: i32| emitter.emit("solver", [("n", n.into())]);
    assert_eq!(emit(1).unwrap(), Emitted::Off);
    assert_eq!(cluster.json(&["emit", "solver", "n=1"]), json!({"taken": 0, "off": 1, "limited": 0, "refused": 0}));
    cluster.ok(&["spy", "enable", "solver"]);
    assert_eq!(emit(2).unwrap(), Emitted::Taken);
    cluster.ok(&["spy", "disable", "solver"]);
    assert_eq!(emit(3).unwrap(), Emitted::Off);
    cluster.deploy(&(graph("enabled = false") + "[zooms.look]\nenable = { solver = '1s' }\nlasts = '1h'"));
    cluster.ok(&["spy", "reset", "solver"]);
    cluster.ok(&["zoom", "start", "look", "--on", "cn1"]);
    assert_eq!(emit(4).unwrap(), Emitted::Taken);
    assert_eq!(pick(&sunk(&cluster, 2), "n"), json!([[2], [4]]));

    // The socket of a patrol that was killed is no obstacle to the next, and the sender finds that.
    cluster.ok(&["spy", "enable", "solver"]);
    patrol.signal(Signal::KILL);
    patrol.wait();
    assert_has(&emit(5).unwrap_err().to_string(), "cannot reach a patrol");
    let mut patrol = cluster.patrol("cn1", &[]);
    until("it is taken", || emit(6).ok().filter(|emitted| *emitted == Emitted::Taken));
    patrol.stop();
    assert_eq!(cluster.sunk("solver.jsonl").pop().unwrap()["n"], 6);
    assert_has(&cluster.failure(&["emit", "solver", "n=7"]), "no patrol or `cairn run` on this host");
}

#[test]
fn each_line_has_its_answer_and_a_flood_is_counted() {
    let (cluster, _ranger, _patrol) = site("limit = 100", &["--socket", "s"]);
    let mut stream = UnixStream::connect(cluster.dir().join("s")).unwrap();
    let long = format!(r#"{{"stream":"solver","t":"{}"}}"#, "x".repeat(70_000));
    let deep = format!(r#"{{"stream":"solver","t":{}}}"#, "[".repeat(10_000));
    let lines: [&[u8]; 8] = [
        b"hello",
        b"\xff",
        br#"{"n":1}"#,
        long.as_bytes(),
        deep.as_bytes(),
        br#"{"stream":"solver","n":1}"#,
        br#"{"stream":"solver","n":"x"}"#,
        br#"{"stream":"solver","n":2}"#,
    ];
    stream.write_all(&lines.join(&b'\n')).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let answers = records(&BufReader::new(stream).lines().map(|line| line.unwrap() + "\n").collect::<String>());
    let taken: Vec<_> = answers.iter().map(|answer| answer["status"] == "taken").collect();
    assert_eq!(taken, [false, false, false, false, false, true, false, true], "{answers:?}");

    // A sender that reads no answer is not held up for good, and each of its records is either taken or counted.
    let mut stream = UnixStream::connect(cluster.dir().join("s")).unwrap();
    stream.write_all("{\"stream\":\"solver\",\"n\":3}\n".repeat(20_000).as_bytes()).unwrap();
    drop(stream);
    let counts = || ["records", "rejected"].map(|count| cluster.spy_on("cn1", "solver")[count].as_u64().unwrap());
    let [taken, rejected] =
        until("all are accounted for", || Some(counts()).filter(|[taken, rejected]| taken + rejected == 20_003));
    assert!(taken >= 100 && rejected > 10_000, "{taken} {rejected}");
    assert_has(cluster.spy_on("cn1", "solver")["why"].as_str().unwrap(), "`limit` is 100");
    assert_eq!(sunk(&cluster, taken as usize).len() as u64, taken);
}

#[test]
fn a_run_takes_records_under_a_long_directory_and_a_socket_that_is_in_use_is_refused() {
    let (cluster, _ranger, _patrol) = site("", &["--socket", "s"]);
    assert_has(&cluster.failure(&["patrol", "--name", "cn2", "--socket", "s"]), "another process listens there");
    assert_has(&cluster.failure(&["patrol", "--name", "cn2", "--socket", "graph.toml"]), "is not a socket");
    let dir = "d".repeat(120);
    let graph = "[spies.app]\n[stones.sums]\nkind = 'window'\nfrom = 'app'\nsize = '100ms'\nset = { n = 'sum(n)' }\n\
                 [stones.out]\nkind = 'file'\nfrom = 'sums'\npath = '-'";
    let run = cluster.spawn(&["run", cluster.write("run.toml", graph), "--dir", &dir]);
    until("it listens", || cluster.run(&["emit", "app", "n=5", "--dir", &dir]).status.success().then_some(()));
    let window = until("the window closes with no further record", || records(&run.stdout()).pop());
    assert_eq!(pick(&[window], "n complete"), json!([[5, true]]));
}
