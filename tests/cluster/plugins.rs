//! Programs that a daemon runs: the `exec` spy and sink, and nvidia-smi.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixtures::{pick, script, threads};
use crate::harness::{CAIRN, Cluster, Process, assert_has, until};

const OUT: &str = "\n[stones.out]\nkind = 'file'\nfrom = ['site', 'events']\npath = '{stream}.jsonl'\n";

/// A cluster whose patrol may run `plugins/tool`, which is this script.
fn site(text: &str) -> (Cluster, Process, Process) {
    let (cluster, ranger) = Cluster::start(&["--allow-exec", "plugins"]);
    script(&cluster.dir().join("plugins/tool"), text);
    let mut command = cluster.command(CAIRN, &["patrol", "--name", "cn1", "--allow-exec", "plugins"]);
    let path = format!("{}:{}", cluster.dir().join("plugins").display(), std::env::var("PATH").unwrap());
    let patrol = Process::start(command.env("CAIRN_SECRET_TOKEN", "hush").env("PATH", path));
    patrol.logs("joined the ranger");
    (cluster, ranger, patrol)
}

fn spy(keys: &str) -> String {
    format!("[spies.site]\nkind = 'exec'\nprogram = 'tool'\n{keys}{OUT}")
}

fn sunk(cluster: &Cluster, file: &str, least: usize) -> Vec<Value> {
    until(&format!("{file} has {least} records"), || Some(cluster.sunk(file)).filter(|all| all.len() >= least))
}

fn events(cluster: &Cluster, least: usize) -> Vec<Value> {
    let of_spy = || cluster.sunk("events.jsonl").into_iter().filter(|event| event["subject"] == "site").collect();
    until("the spy has had its events", || Some(of_spy()).filter(|all: &Vec<_>| all.len() >= least))
}

fn says(cluster: &Cluster, words: &str) -> Value {
    until(words, || {
        Some(cluster.spy_on("cn1", "site")).filter(|spy| spy["why"].as_str().is_some_and(|why| why.contains(words)))
    })
}

/// Which of the processes whose ids are in the file `pids` still run, and how many it lists.
fn alive(cluster: &Cluster) -> (usize, usize) {
    let pids = fs::read_to_string(cluster.dir().join("pids")).unwrap_or_default();
    let runs = |pid: &&str| fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    (pids.lines().filter(runs).count(), pids.lines().count())
}

#[test]
fn each_run_gives_typed_records_and_cannot_forge_its_host_or_see_secrets() {
    let (cluster, _ranger, _patrol) = site(
        r#"echo x >>runs; printf '{"fan":"a","n":%s,"host":"other","at":{"spy":"%s"},"arg":"%s","secret":"%s"}' \
            $((10 * $(wc -l <runs))) "$CAIRN_SPY@$CAIRN_HOST" "$1" "${CAIRN_SECRET_TOKEN-}""#,
    );
    let rate = "[stones.more]\nkind = 'rate'\nas = 'delta'\nfrom = 'site'\n[stones.changes]\nkind = 'file'\nfrom = 'more'\npath = 'more.jsonl'";
    cluster.deploy(&(spy("every = '100ms'\nargs = ['$(touch pwned); *']\nkeys = ['fan']\ncounters = ['n']") + rate));
    assert_eq!(
        pick(&sunk(&cluster, "site.jsonl", 1)[..1], "host host_ n at.spy arg secret"),
        json!([["cn1", "other", 10, "site@cn1", "$(touch pwned); *", ""]])
    );
    assert_eq!(pick(&sunk(&cluster, "more.jsonl", 2)[..2], "fan n"), json!([["a", 10], ["a", 10]]));
    assert!(!cluster.dir().join("pwned").exists());
}

#[test]
fn a_complaint_goes_when_its_cause_does() {
    let (cluster, _ranger, _patrol) = site("echo '{}'; [ -e mended ] || echo garbage");
    cluster.deploy(&spy("every = '100ms'"));
    says(&cluster, "garbage");
    fs::write(cluster.dir().join("mended"), "").unwrap();
    until("it is gone", || cluster.spy_on("cn1", "site")["why"].is_null().then_some(()));
}

#[test]
fn a_spys_cost_includes_its_program() {
    let (cluster, _ranger, _patrol) =
        site(r#"sh -c 'while read ns _ </proc/$$/schedstat; [ $ns -lt 1000000000 ]; do :; done'; echo '{}'"#);
    cluster.deploy(&spy("timeout = '60s'"));
    sunk(&cluster, "site.jsonl", 1);
    assert!(cluster.spy_on("cn1", "site")["cpu"].as_f64().unwrap() > 0.9);
}

#[test]
fn a_graph_runs_only_what_the_node_allows() {
    let (cluster, _ranger, _patrol) = site("echo '{\"ok\":1}'");
    let refusal = |graph: String| cluster.failure(&["deploy", cluster.write("bad.toml", &graph)]);
    let plugins = cluster.dir().join("plugins");
    for program in ["/bin/sh", "../plugins/tool", "./tool", &format!("{}/../../../bin/sh", plugins.display())] {
        assert_has(&refusal(spy("").replace("'tool'", &format!("'{program}'"))), "--allow-exec");
        assert_has(
            &refusal(format!("[spies.load]\n[stones.act]\nkind = 'exec'\nfrom = 'load'\nprogram = '{program}'")),
            "--allow-exec",
        );
    }
    // A name on the PATH is not enough, and a program that a node lacks is only a state.
    cluster.deploy(&spy("").replace("'tool'", "'sh'"));
    assert_eq!(says(&cluster, "there is no program")["state"], "unsupported");
    cluster.deploy(&spy("every = '100ms'").replace("'tool'", &format!("'{}/tool'", plugins.display())));
    sunk(&cluster, "site.jsonl", 1);
    fs::set_permissions(plugins.join("tool"), fs::Permissions::from_mode(0o777)).unwrap();
    assert_eq!(says(&cluster, "other users could change")["state"], "failed");

    let _closed = cluster.patrol("cn2", &[]);
    assert_has(&refusal(spy("")), "--allow-exec");
    for flags in [["--allow-write", "."], ["--allow-exec", "out/bin"]] {
        assert_has(
            &cluster.failure(&[&["patrol", "--name", "cn3", "--allow-exec", "plugins"], &flags[..]].concat()),
            "where a graph may write",
        );
    }
}

#[test]
fn a_plugin_that_hangs_floods_fails_or_prints_garbage_is_bounded_and_reported_and_recovers() {
    let (cluster, _ranger, patrol) = site("echo $$ >>pids; sleep 600 & echo $! >>pids; echo '{\"part\":1}'; wait");
    cluster.deploy(&spy("every = '100ms'\ntimeout = '500ms'"));
    assert_eq!(says(&cluster, "timed out after 500ms")["state"], "failed");
    until("it has run three times", || {
        Some(alive(&cluster)).inspect(|(now, _)| assert!(*now <= 2)).filter(|(_, all)| *all >= 6)
    });
    cluster.deploy(&spy("every = '100ms'"));
    let tool = cluster.dir().join("plugins/tool");
    for (text, words) in [
        ("echo '{\"part\":1}'; echo 'no licence server' >&2; exit 3", "exited with 3: no licence server"),
        ("kill -SEGV $$", "SIGSEGV"),
        ("yes '{\"part\":1}' | head -c 100000000", "printed more than 4 MiB"),
        ("head -c 100000000 /dev/zero >&2", "printed more than 4 MiB"),
        ("yes '{\"part\":1}' | head -n 20000", "more than 10000 lines"),
    ] {
        cluster.ok(&["spy", "disable", "site"]);
        script(&tool, text);
        cluster.ok(&["spy", "enable", "site"]);
        assert_eq!(says(&cluster, words)["state"], "failed");
    }
    assert_eq!((cluster.sunk("site.jsonl"), alive(&cluster).0), (vec![], 0));
    script(
        &tool,
        r#"printf 'warming up\n\377\n[1]\n{"n":1}\n{"n":"one"}\n'; head -c 70000 /dev/zero; printf '\n{"n":2}'"#,
    );
    assert_eq!(pick(&sunk(&cluster, "site.jsonl", 2)[..2], "n"), json!([[1], [2]]));
    ["`warming up`", "not UTF-8", "is text, and was a number", "longer than 64 KiB"]
        .iter()
        .for_each(|words| _ = patrol.logs(words));
    assert_eq!(
        cluster.spy_becomes("cn1", "site", "running")["rejected"].as_u64().map(|count| (count > 0, count % 5)),
        Some((true, 0))
    );
    script(&tool, r#"for n in $(seq 300); do echo "{\"f$n\":1}"; done"#);
    says(&cluster, "more than 256 different fields");
}

#[test]
fn a_stream_runs_once_is_restarted_when_it_fails_and_ends_with_its_spy_or_its_patrol() {
    let (cluster, _ranger, mut patrol) =
        site("echo $$ >>pids; echo '{\"n\":1}'; [ -e again ] || { touch again; exit 4; }; exec sleep 600");
    cluster.deploy(&spy("mode = 'stream'"));
    sunk(&cluster, "site.jsonl", 2);
    assert_eq!(pick(&events(&cluster, 2), "what"), json!([["spy failed"], ["spy recovered"]]));
    assert_eq!(alive(&cluster), (1, 2));
    cluster.ok(&["spy", "disable", "site"]);
    until("nothing of it is left", || (alive(&cluster).0 + threads(&patrol, "spy site") == 0).then_some(()));
    cluster.deploy(&spy("mode = 'stream'\ntimeout = '300ms'"));
    cluster.ok(&["spy", "enable", "site"]);
    patrol.logs("was silent for 300ms");
    cluster.deploy(&spy("mode = 'stream'"));
    let started = alive(&cluster).1;
    cluster.ok(&["spy", "disable", "site"]);
    cluster.ok(&["spy", "enable", "site"]);
    until("it runs", || Some(alive(&cluster)).filter(|&(now, all)| now == 1 && all > started));
    patrol.signal(Signal::KILL);
    patrol.wait();
    until("it has died with the patrol", || (alive(&cluster).0 == 0).then_some(()));
}

#[test]
fn a_stream_that_floods_is_held_back_and_loses_nothing() {
    let (cluster, _ranger, patrol) = site("seq 25000 | sed 's/.*/{\"n\":&}/'");
    cluster.deploy(&spy("mode = 'stream'"));
    cluster.spy_becomes("cn1", "site", "ended");
    assert!(sunk(&cluster, "site.jsonl", 25_000).iter().map(|record| record["n"].as_u64().unwrap()).eq(1..=25_000));
    patrol.logs("is held back to 10000 lines");
}

#[test]
fn nvidia_smi_that_hangs_or_fails_gives_events_and_no_old_value() {
    let (cluster, _ranger, _patrol) = site("");
    let tool = "[ \"${1%%=*}\" = --query-gpu ] || { echo gpu_uuid, pid; exit; }; echo $$ >>pids; case $(wc -l <pids) in \
        1) printf 'uuid, utilization.gpu [%%]\\nGPU-aa, 90\\n' ;; 2) exec sleep 600 ;; \
        3) echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18 ;; \
        *) printf 'uuid, utilization.gpu [%%]\\nGPU-aa, 10\\n' ;; esac";
    script(&cluster.dir().join("plugins/nvidia-smi"), tool);
    cluster.deploy(&format!(
        "[spies.site]\nkind = 'nvidia_smi'\nformat = 'csv'\nevery = '100ms'\ntimeout = '1500ms'{OUT}"
    ));
    let samples = until("it is back", || {
        Some(cluster.sunk("site.jsonl")).inspect(|_| assert!(alive(&cluster).0 <= 1)).filter(|all| all.len() >= 2)
    });
    assert_eq!(pick(&samples[..2], "utilization"), json!([[90.0], [10.0]]));
    let events = events(&cluster, 3);
    assert_eq!(pick(&events, "what"), json!([["spy failed"], ["spy failed"], ["spy recovered"]]));
    assert_has(events[0]["detail"].as_str().unwrap(), "timed out");
    assert_has(events[1]["detail"].as_str().unwrap(), "exited with 18: Failed to initialize NVML");
}

#[test]
fn a_sink_gets_each_record_as_data_and_gives_up_on_one_that_always_fails() {
    let (cluster, _ranger, patrol) = site(
        r#"echo "$CAIRN_FIELD_n" >>runs; case $CAIRN_FIELD_n in 2) echo refused; exit 1 ;; 3) exec sleep 600 ;; esac
           cat >>out/input.jsonl; printf %s "${CAIRN_FIELD_text-unset}" >"text$CAIRN_FIELD_n""#,
    );
    let text = "$(touch pwned) `touch pwned`; \"x\" 'y'\n-rf *";
    fs::create_dir(cluster.dir().join("out")).unwrap();
    let lines = [
        json!({"n": 1, "text": text}),
        json!({"n": 2}),
        json!({"n": 3}),
        json!({"n": 4, "text": "a\0b", "odd=name": 1}),
    ];
    cluster
        .deploy("[spies.app]\n[stones.act]\nkind = 'exec'\nfrom = 'app'\nprogram = 'tool'\ntries = 2\ntimeout = '1s'");
    let mut emitter = cairn::Emitter::find(Some(cluster.dir())).unwrap();
    lines.iter().for_each(|line| _ = emitter.emit_json("app", &line.to_string()).unwrap());
    until("all are settled", || (cluster.json(&["status"])["routes"][0]["delivered"] == 4).then_some(()));
    let read = |name: &str| fs::read_to_string(cluster.dir().join(name)).unwrap();
    assert_eq!([read("runs"), read("text1"), read("text4")], ["1\n2\n2\n3\n3\n4\n", text, "unset"]);
    assert_eq!(
        pick(&cluster.sunk("input.jsonl"), "text stream host"),
        json!([[text, "app", "cn1"], ["a\0b", "app", "cn1"]])
    );
    assert!(!cluster.dir().join("pwned").exists());
    patrol.logs("dropped records: tool exited with 1: refused");
    patrol.logs("dropped records: tool timed out");
}

#[test]
fn a_deploy_waits_for_a_slow_response_and_does_not_repeat_it() {
    let (cluster, _ranger, _patrol) = site("echo $CAIRN_FIELD_seq >>pids; [ $CAIRN_FIELD_seq != 0 ] || sleep 4");
    let graph = "[spies.sequence]\non = 'cn1'\n[stones.act]\nkind = 'exec'\nfrom = 'sequence'\nprogram = 'tool'";
    let runs = || fs::read_to_string(cluster.dir().join("pids")).unwrap_or_default();
    cluster.deploy(graph);
    until("it has begun", || (!runs().is_empty()).then_some(()));
    cluster.deploy(&format!("{graph}\ntimeout = '50s'"));
    assert_eq!(until("it goes on", || runs().get(..6).map(String::from)), "0\n1\n2\n");
}

#[test]
fn a_stream_that_keeps_failing_is_reported_once_and_garbage_alone_is_a_failure() {
    let (cluster, _ranger, _patrol) = site("echo x >>pids; echo '{\"n\": -nan, \"stream\": 1}'; sleep 0.1; exit 2");
    cluster.deploy(&spy("mode = 'stream'"));
    assert_eq!(pick(&sunk(&cluster, "site.jsonl", 3)[..1], "n stream_"), json!([[null, 1]]));
    assert_eq!(pick(&events(&cluster, 1), "what"), json!([["spy failed"]]));
    script(&cluster.dir().join("plugins/tool"), "echo garbage");
    cluster.deploy(&spy("every = '100ms'"));
    assert_eq!(says(&cluster, "gave no record: `garbage`")["state"], "failed");
    assert_has(&cluster.failure(&["check", cluster.write("bad.toml", &spy("keys = ['host']"))]), "write `host_`");
}

#[test]
fn the_example_plugins_raise_an_alert_and_drain_its_node() {
    let (cluster, _ranger, _patrol) = site("");
    script(&cluster.dir().join("plugins/scontrol"), r#"printf '%s\n' "$@" >drained.new; mv drained.new drained"#);
    for name in ["open-files", "drain"] {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/plugins").join(name);
        script(&cluster.dir().join("plugins").join(name), &fs::read_to_string(example).unwrap());
    }
    cluster.deploy(
        "[spies.files]\nkind = 'exec'\nprogram = 'open-files'\n[stones.many]\nkind = 'alert'\nfrom = 'files'\nwhen = 'open > 0'\n\
         [stones.drain]\nkind = 'exec'\nfrom = 'many'\nprogram = 'drain'",
    );
    let drained = until("scontrol has run", || fs::read_to_string(cluster.dir().join("drained")).ok());
    assert_eq!(drained, "update\nNodeName=cn1\nState=DRAIN\nReason=cairn: many\n");
}
