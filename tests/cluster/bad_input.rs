//! Wrong graphs, frames, lines and text cost nothing but themselves.

use cairn_proto::wire::{self, hello::Purpose};
use cairn_runtime::transport::Writer;
use serde_json::{Value, json};

use crate::fixtures::{counting, cut_off, hello, open, runs};
use crate::harness::{CAIRN, Cluster, assert_has, until};

#[test]
fn a_graph_that_is_wrong_or_refused_changes_nothing_on_any_node() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = [cluster.patrol("cn1", &["--allow-write", "."]), cluster.patrol("cn2", &[])];
    let good = counting("every = '50ms'");
    cluster.deploy(&good);
    let other = counting("every = '20ms'\nfields = 1");
    for (text, complaint) in [
        (other.replace("from = 'home'", "from = 'hoem'"), "did you mean `home`?"),
        (other.replace("[stones.kept]", "[stones.kept"), "did not pass its check"),
        (other.clone() + "[stones.copy]\nkind = 'file'\nfrom = 'count'\npath = '../copy.jsonl'", "cn2 would not run"),
        (other.replace("to = 'ranger'", "to = 'cn2'"), "--listen"),
        (String::new(), "the graph file is empty"),
        ("\u{feff} \n".into(), "the graph file is empty"),
        ("# The rest was never copied.\n".into(), "the graph file is empty"),
        ("\0\u{1}".into(), "is not UTF-8 text"),
        ("#".repeat(64 << 20), "larger than the limit"),
    ] {
        assert_has(&cluster.failure(&["deploy", cluster.write("bad.toml", &text)]), complaint);
    }
    assert_has(&cluster.failure(&["deploy", "absent.toml"]), "absent.toml");
    let output = cluster.run(&["deploy", "--json", cluster.write("bad.toml", "\n[spies.cpuu]")]);
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(json!([output.status.code(), result["outcome"], result["errors"][0]["line"]]), json!([1, "invalid", 2]));

    assert_eq!(cluster.json(&["graph"]), json!({ "graph": 1, "text": good, "canary": null }));
    for host in ["cn1", "cn2"] {
        cluster.goes_on(host);
        assert_eq!(runs(&cluster.counted(host)).len(), 1);
        assert_eq!(json!([cluster.member(host)["graph"], cluster.spy_on(host, "count")["every"]]), json!([1, 0.05]));
    }
    assert!(!cluster.dir().join("copy.jsonl").exists());
}

/// A frame whose field 1 is text, where the ranger expects a number or a message.
fn misfit(bytes: usize) -> wire::Schema {
    wire::Schema { name: "\u{7}".repeat(bytes), fields: Vec::new() }
}

fn parcel(batch: wire::Batch) -> wire::Forward {
    wire::Forward { parcel: Some(wire::Parcel { batches: vec![batch], ..Default::default() }) }
}

#[tokio::test]
async fn a_bad_frame_closes_its_own_connection_and_no_other() {
    let (cluster, ranger) = Cluster::start(&[]);
    let patrol = cluster.patrol("cn1", &[]);
    cluster.deploy(&counting("every = '50ms'"));
    let bystander = cluster.dial("patrol.pem").await;

    let stray = || wire::Batch { track: 5, rows: 1, ..Default::default() };
    let field = wire::Field { name: "x\nFORGED".into(), ..Default::default() };
    let twice = wire::Schema { name: "s".into(), fields: vec![field; 2] };
    let join = |software: String| Purpose::Join(wire::Join { software, ..Default::default() });
    type Send<'a> = &'a dyn Fn(&mut Writer);
    let link = Some(Purpose::LinkToRanger(true));
    let cases: [(Option<Purpose>, Send, &str); 9] = [
        (None, &|to| to.put(&misfit(9)), "bad frame"),
        (None, &|to| to.put(&misfit(20 << 20)), "above the limit"),
        (None, &|to| to.put(&wire::Hello::default()), "asks for nothing"),
        (Some(join(String::new())), &|to| to.put(&misfit(5 << 20)), "above the limit"),
        (Some(join("9".repeat(100_000))), &|_| {}, "is longer than"),
        (link.clone(), &|to| to.put(&misfit(9)), "bad frame"),
        (link.clone(), &|to| to.put(&parcel(stray())), "malformed batch"),
        (link, &|to| to.put(&parcel(wire::Batch { new_schema: Some(twice.clone()), ..Default::default() })), "twice"),
        (
            Some(Purpose::Taps(wire::Nothing {})),
            &|to| to.put(&wire::Tapped { batches: vec![stray()], ..Default::default() }),
            "malformed batch",
        ),
    ];
    for (purpose, send, complaint) in &cases {
        let connection = cluster.dial("patrol.pem").await;
        let (mut writer, _reader) = match purpose.clone() {
            Some(purpose) => open(&connection, &hello("cn9", purpose)).await,
            None => connection.open().await.unwrap(),
        };
        send(&mut writer);
        _ = writer.flush().await;
        assert_has(&cut_off(&connection).await, complaint);
    }

    let (mut writer, mut reader) = open(&bystander, &hello("cn8", Purpose::LinkToRanger(true))).await;
    writer.send(&wire::Forward::default()).await.unwrap();
    assert_eq!(reader.next().await, Ok(Some(wire::Reply::default())));
    cluster.goes_on("cn1");
    assert_eq!(runs(&cluster.counted("cn1")).len(), 1);
    assert!(!patrol.log().contains("WARN"), "{}", patrol.log());
    until("each is logged", || (ranger.log().matches("cut off the").count() == cases.len()).then_some(()));
    assert_unforged(&ranger.log());
}

#[test]
fn a_bad_line_is_reported_with_its_number_and_counted() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let patrol = cluster.patrol("cn1", &["--allow-read", "."]);
    cluster.write("in.jsonl", "{\"seq\":0}\n{\"seq\":\n{\"seq\":1}\n{\"time\":\"noon\",\"seq\":9}\n{\"seq\":2}\n");
    cluster.deploy(&counting("path = 'in.jsonl'").replace("'sequence'", "'file'"));
    let spy = cluster.spy_becomes("cn1", "count", "ended");
    assert_eq!(json!([spy["records"], spy["rejected"]]), json!([3, 2]));
    patrol.logs("could not read 2 of its lines");
    ["in.jsonl, line 2", "in.jsonl, line 4"].into_iter().for_each(|place| assert_has(&patrol.log(), place));
    assert_has(&cluster.ok(&["status"]), "2 rejected; in.jsonl, line 4");
    until("the rest arrives", || (cluster.counted("cn1") == [0, 1, 2]).then_some(()));
}

/// The text has the mark, but no line starts with it, and nothing in it steers a terminal.
#[track_caller]
fn assert_unforged(text: &str) {
    assert_has(text, "FORGED");
    assert!(!text.lines().any(|line| line.trim_start().starts_with("FORGED")), "{text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

#[test]
fn control_characters_in_users_text_forge_no_lines() {
    const TEXT: &str = "x\u{1b}[2J\u{9b}\r\nFORGED";
    const ESCAPED: &str = r"x\u001b[2J\u009b\r\nFORGED";
    let (cluster, mut ranger) = Cluster::start(&[]);
    let mut patrol = cluster.patrol("cn1", &["--allow-read", "."]);
    let lines = format!("{{\"host\":\"{ESCAPED}\",\"{ESCAPED}\":\"{ESCAPED}\"}}\n{{\"time\":\"{ESCAPED}\"}}\n");
    cluster.write("in.jsonl", &lines);
    let graph = |path: &str| {
        format!(
            "[spies.in]\nkind = 'file'\npath = 'in.jsonl'\nenabled = false\n\
             [spies.lost]\nkind = 'file'\npath = \"{path}\"\n\
             [stones.out]\nkind = 'file'\nfrom = ['in', 'lost']\npath = '{{host}}.jsonl'"
        )
    };
    assert_unforged(&cluster.failure(&["deploy", cluster.write("graph.toml", &graph(&format!("/{ESCAPED}")))]));
    cluster.deploy(&graph("in.csv"));
    assert_unforged(&cluster.ok(&["deploy", cluster.write("graph.toml", &graph(ESCAPED))]));
    let mut tap = cluster.spawn(&["tap", "in", "--count", "1"]);
    until("the tap listens", || (cluster.json(&["status"])["subscriptions"] == 1).then_some(()));
    for args in [&["spy", "enable", "in"][..], &["silence", "start", "cn1", "--reason", TEXT]] {
        assert!(cluster.command(CAIRN, args).env("SUDO_USER", TEXT).output().unwrap().status.success());
    }
    assert!(tap.wait().success());
    assert_unforged(&tap.stdout());
    cluster.spy_becomes("cn1", "in", "ended");
    cluster.spy_becomes("cn1", "lost", "failed");
    for args in [&["status"][..], &["log"], &["spy", "list"], &["silence", "list"]] {
        assert_unforged(&cluster.ok(args));
    }
    for args in [&["tap", TEXT][..], &["tap", "in", "--on", TEXT], &["spy", "enable", TEXT], &["forget", TEXT]] {
        assert_unforged(&(cluster.failure(args) + "(FORGED)"));
    }
    assert_eq!(cluster.json(&["status"])["silences"][0]["reason"], TEXT);
    for daemon in [&mut patrol, &mut ranger] {
        daemon.stop();
        assert_unforged(&daemon.log());
    }
    let mut files = std::fs::read_dir(cluster.dir().join("out")).unwrap();
    assert_unforged(files.next().unwrap().unwrap().file_name().to_str().unwrap());
}
