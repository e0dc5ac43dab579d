//! What each released format wrote, in `tests/formats/VERSION/`, must open in every later release. Never change those files.
//!
//! The store and the traces also have fixtures beside their own tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use cairn_proto::wire::{self, hello::Purpose, order::What};
use cairn_runtime::transport::Endpoint;
use cairn_runtime::trust::Credential;
use prost::Message;
use serde_json::{Value, json};

use crate::fixtures::{exits, open, pick};
use crate::harness::{Cluster, assert_has, until};

/// `changes` keeps its last value in the store's checkpoint.
const GRAPH: &str = r#"version = 1

[spies.said]
kind = "app"
on = "cn1"

[spies.counted]
kind = "sequence"
on = "cn2"
every = "50ms"
count = 3
fields = 2

[stones.up]
kind = "bridge"
from = ["said", "counted"]
to = "ranger"
spool = { size = "1MiB", disk = true }

[stones.own]
kind = "filter"
from = "up"
where = "host == 'cn1'"

[stones.changes]
kind = "rate"
from = "own"
as = "delta"
fields = ["n"]

[stones.kept]
kind = "store"
from = ["up", "changes"]
retain = "36500d"

[stones.written]
kind = "file"
from = "own"
path = "said.jsonl"
"#;

fn released() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")
}

fn copy(from: &Path, to: &Path) {
    exits(0, Command::new("cp").arg("-rT").args([from, to]));
}

fn stored(cluster: &Cluster, table: &str, field: &str, count: usize) -> Value {
    let sql = format!("SELECT * FROM {table} ORDER BY time");
    pick(&until("all is stored", || Some(cluster.rows(&sql)).filter(|rows| rows.len() >= count)), field)
}

#[tokio::test]
async fn the_state_store_spool_and_frames_of_each_released_format_still_work() {
    let versions = Vec::from_iter(released().read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert!(!versions.is_empty());
    for version in versions {
        let mut cluster = Cluster::empty();
        cluster.ok(&["init"]);
        copy(&version, cluster.dir());
        let ranger = cluster.ranger(&[]);
        cluster.address = ranger.address();
        assert_eq!(stored(&cluster, "said", "n", 3), json!([[0], [1], [4]]));
        assert_eq!(cluster.json(&["status"])["silences"][0]["reason"], "new memory");

        let patrol = cluster.patrol("cn1", &[]);
        assert_eq!(stored(&cluster, "said", "n text", 5)[4], json!([16, "é 4"]));
        assert_eq!(stored(&cluster, "changes", "n", 4), json!([[1], [3], [5], [7]]));
        let written = until("the rest is written", || Some(cluster.sunk("said.jsonl")).filter(|it| it.len() >= 2));
        assert_eq!(pick(&written, "n"), json!([[9], [16]]));

        let (frames, connection) = (std::fs::read(version.join("frames")).unwrap(), cluster.dial("patrol.pem").await);
        let mut frames = &frames[..];
        let (mut writer, mut reader) =
            open(&connection, &wire::Hello::decode_length_delimited(&mut frames).unwrap()).await;
        while !frames.is_empty() {
            writer.send(&wire::Forward::decode_length_delimited(&mut frames).unwrap()).await.unwrap();
        }
        while cluster.rows("SELECT * FROM counted").len() < 3 {
            reader.next::<wire::Reply>().await.unwrap().unwrap();
        }
        assert_eq!(stored(&cluster, "counted", "seq v1", 3), json!([[0, 1.0], [1, 2.0], [2, 3.0]]));
        assert!(![ranger.log(), patrol.log()].iter().any(|log| log.contains("damage") || log.contains("newer")));
    }
}

#[test]
fn a_graph_or_a_state_from_a_later_release_is_named_and_left_as_it_is() {
    let cluster = Cluster::empty();
    cluster.ok(&["init"]);
    assert_has(&cluster.failure(&["check", cluster.write("new.toml", "version = 2\n[what.ever]\n")]), "newer");
    std::fs::create_dir(cluster.dir().join("ranger")).unwrap();
    let state = cluster.write("ranger/state.json", r#"{"version": 2}"#);
    assert_has(
        &cluster.failure(&["ranger", "--listen", "127.0.0.1:0", "--no-web"]),
        "state.json comes from a newer version",
    );
    assert_eq!(std::fs::read_to_string(cluster.dir().join(state)).unwrap(), r#"{"version": 2}"#);
}

/// Poses as the ranger, and gives what cn2 sends on its link.
async fn frames_of_a_patrol(cluster: &Cluster, assignment: wire::Assignment) -> Vec<u8> {
    let credential = Credential::load(&cluster.dir().join("ranger.pem")).unwrap();
    let endpoint = Endpoint::listen(([127, 0, 0, 1], 0).into(), &credential).unwrap();
    let _patrol = cluster.spawn(&["patrol", "--name", "cn2", "--ranger", &endpoint.local_addr().unwrap().to_string()]);
    let connection = endpoint.accept().await.unwrap().finish().await.unwrap();
    let mut join = connection.accept().await.unwrap();
    let order = wire::Order { id: 0, what: Some(What::Assign(assignment)) }.encode_to_vec();
    join.0.send(&wire::Sealed { order, ..Default::default() }).await.unwrap();
    let (mut writer, mut reader) = connection.accept().await.unwrap();
    let hello: wire::Hello = reader.next().await.unwrap().unwrap();
    assert_eq!(hello.purpose, Some(Purpose::LinkToRanger(true)));
    let (mut bytes, until) = (hello.encode_length_delimited_to_vec(), std::time::Duration::from_millis(800));
    while let Ok(frame) = tokio::time::timeout(until, reader.next::<wire::Forward>()).await {
        let frame = frame.unwrap().unwrap();
        if frame.parcel.is_none() {
            break;
        }
        bytes.extend(frame.encode_length_delimited_to_vec());
        writer.send(&wire::Reply::default()).await.unwrap();
    }
    bytes
}

#[tokio::test]
#[ignore = "writes tests/formats/new, to be named after a new version of any format"]
async fn write_the_fixtures_of_this_version() {
    let (cluster, mut ranger) = Cluster::start(&["--no-web"]);
    let mut patrol = cluster.patrol("cn1", &[]);
    cluster.deploy(GRAPH);
    cluster.ok(&["silence", "start", "cn1", "--reason", "new memory"]);
    let say = |n: u64| cluster.ok(&["emit", "said", &format!("n={}", n * n), &format!("text=é {n}")]);
    (0..3).for_each(|n| _ = say(n));
    crate::numbers::status_when(&cluster, "all have arrived", |status| {
        let of_cn1 = |route: &&Value| route["route"].as_str().unwrap().starts_with("said");
        status["routes"].as_array().unwrap().iter().filter(of_cn1).all(|route| route["delivered"] == 3)
    });
    ranger.stop();
    (3..5).for_each(|n| _ = say(n));
    patrol.stop();

    let to = released().join("new");
    std::fs::create_dir_all(to.join("patrols")).unwrap();
    ["ranger", "patrols/cn1"].iter().for_each(|part| copy(&cluster.dir().join(part), &to.join(part)));
    ["ranger/lock", "ranger/address", "patrols/cn1/lock"]
        .iter()
        .for_each(|file| _ = std::fs::remove_file(to.join(file)));
    let assignment = wire::Assignment::decode(&std::fs::read(to.join("patrols/cn1/assignment")).unwrap()[..]).unwrap();
    std::fs::write(to.join("frames"), frames_of_a_patrol(&cluster, assignment).await).unwrap();
}
