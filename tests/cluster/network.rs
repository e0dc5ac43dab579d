//! Faults of the network, between hosts that are network namespaces.
//!
//! Each test runs itself again in a new namespace, which is the ranger's host and holds the switches. Nothing leads
//! from there to the machine's own network. A namespace has no name, and goes with its last process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{CAIRN, Cluster, Process, now, until};
use crate::numbers::{self, entry, list, sink, status_when};

/// Holds the namespace that a test has come from.
const OUTSIDE: &str = "CAIRN_TEST_OUTSIDE";
/// The ranger and the relays are on one network, and the relays and the patrols on the other.
const SERVICE: &str = "192.0.2";
const FABRIC: &str = "198.51.100";
const TABLE: &str = "flush ruleset; add table ip faults; add chain ip faults in { type filter hook input priority 0; }";

fn namespace(process: &str) -> String {
    std::fs::read_link(format!("/proc/{process}/ns/net")).unwrap().display().to_string()
}

/// Runs the calling test in a namespace of its own, where it calls `test`.
fn isolated(test: fn()) {
    if let Ok(outside) = std::env::var(OUTSIDE) {
        assert_ne!(outside, namespace("self"));
        return test();
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user")).arg("--net");
        command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin");
        command
    };
    let probe = format!(
        "nsenter --version && ip link add name br0 type bridge && ip link add name v0 type veth peer name v1 && \
         nft '{TABLE}; add rule ip faults in numgen random mod 100 < 5 counter drop'"
    );
    let lack = match unshare().args(["sh", "-c", &probe]).output() {
        Ok(output) if output.status.success() => None,
        Ok(output) => Some(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default().to_owned()),
        Err(error) => Some(format!("unshare: {error}")),
    };
    if let Some(lack) = lack {
        return println!("skipped: network faults need ip, nft and the right to make network namespaces ({lack})");
    }
    let (name, mut again) = (std::thread::current().name().unwrap().to_owned(), unshare());
    again.arg(std::env::current_exe().unwrap()).args(["--exact", &name, "--nocapture"]);
    let output = again.env(OUTSIDE, namespace("self")).output().unwrap();
    let [out, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains(" 1 passed;"), "{out}{log}");
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn ip(args: &str) {
    run(Command::new("ip").args(args.split(' ')));
}

/// A namespace, held by a process that ends when its input closes.
struct Host(Child);

impl Host {
    /// A host with the address that ends in `number` on each of `networks`.
    fn new(number: usize, networks: &[(&str, &str)]) -> Host {
        let mut holder = Command::new("unshare");
        holder.args(["--net", "sh", "-c", "echo; exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut host = Host(holder.spawn().unwrap());
        BufReader::new(host.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let id = host.0.id().to_string();
        assert_ne!(namespace(&id), namespace("self"));
        for (switch, network) in networks {
            ip(&format!("link add name {switch}{number} type veth peer name eth netns {id}"));
            ip(&format!("link set dev {switch}{number} master {switch} up"));
            let script =
                format!("ip link set dev eth name {switch} up && ip addr add {network}.{number}/24 dev {switch}");
            run(host.command("sh").args(["-c", &script]));
        }
        host
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.0.id())).arg(program);
        command
    }

    fn patrol(&self, cluster: &Cluster, name: &str, flags: &[&str]) -> Process {
        let mut command = self.command(CAIRN);
        command.args(["patrol", "--name", name]).args(flags).env("CAIRN_DIR", cluster.dir()).env_remove("CAIRN_LOG");
        let patrol = Process::start(&mut command);
        patrol.logs("joined the ranger");
        patrol
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        _ = self.0.wait();
    }
}

/// Has the host where `nft` runs drop the packets that it receives and that match, in place of any earlier rule.
fn drop_packets(mut nft: Command, matching: &str) {
    run(nft.arg(format!("{TABLE}; add rule ip faults in iifname != lo {matching} counter drop")));
}

fn heal(mut nft: Command) {
    run(nft.arg("flush ruleset"));
}

/// A ranger, two relays, and four patrols that can reach only the relays.
struct Site {
    _daemons: Vec<Process>,
    cluster: Cluster,
    relays: Vec<Host>,
    patrols: Vec<Host>,
}

impl Site {
    fn start() -> Site {
        ip("link set dev lo up");
        ["service", "fabric"].into_iter().for_each(|switch| ip(&format!("link add name {switch} up type bridge")));
        ip(&format!("addr add {SERVICE}.1/24 dev service"));
        let (mut cluster, mut on_loopback) = Cluster::start(&[]);
        on_loopback.stop();
        cluster.address = format!("{SERVICE}.1:7000");
        let mut daemons = vec![cluster.ranger(&[])];

        let relays: Vec<_> = (11..=12).map(|n| Host::new(n, &[("service", SERVICE), ("fabric", FABRIC)])).collect();
        let ways = [11, 12].map(|n| format!("{FABRIC}.{n}:7000"));
        for (n, (host, way)) in (1..).zip(relays.iter().zip(&ways)) {
            let flags = ["--ranger", &cluster.address, "--listen", "0.0.0.0:7000", "--advertise", way];
            daemons.push(host.patrol(&cluster, &format!("agg{n}"), &flags));
        }
        let patrols: Vec<_> = (21..=24).map(|n| Host::new(n, &[("fabric", FABRIC)])).collect();
        for (n, host) in (1..).zip(&patrols) {
            let route = host.command("ip").args(["route", "get", &format!("{SERVICE}.1")]).output().unwrap();
            assert!(!route.status.success(), "a patrol has a route to the ranger");
            daemons.push(host.patrol(&cluster, &format!("cn{n}"), &["--ranger", &ways.join(",")]));
        }
        Site { _daemons: daemons, cluster, relays, patrols }
    }

    /// The numbers go by a bridge to the relays, and to the sink `tunnelled` by one straight to the ranger.
    fn deploy(&self, every: &str) -> Value {
        let tunnelled = numbers::bridge("straight", "seq", "ranger") + &sink("tunnelled", "straight");
        self.cluster.deploy(&(numbers::spy("cn[1-4]", every) + &numbers::through("agg[1-2]") + &tunnelled))
    }

    fn assert_all_arrived_once(&self) {
        let made = numbers::drain(&self.cluster);
        assert_eq!(made.len(), 4);
        numbers::assert_each_once(&self.cluster, &made);
        let tunnelled = self.cluster.sunk("tunnelled.jsonl");
        for (host, &count) in &made {
            assert_eq!(numbers::tally(&tunnelled, host, count), vec![1; count as usize]);
        }
        numbers::assert_sums(&self.cluster);
    }
}

#[test]
fn on_a_private_fabric_with_five_percent_loss_every_number_arrives_once() {
    isolated(|| {
        let site = Site::start();
        let hosts = || site.relays.iter().chain(&site.patrols).map(|host| host.command("nft"));
        let everywhere = || hosts().chain([Command::new("nft")]);
        everywhere().for_each(|nft| drop_packets(nft, "numgen random mod 100 < 5"));
        for every in ["20ms", "25ms", "40ms", "20ms"] {
            assert_eq!(site.deploy(every)["outcome"], "deployed");
            numbers::flows_past(&site.cluster, now() + 1.0, 4);
        }
        let status = site.cluster.json(&["status"]);
        assert!(entry(&status["hosts"], "host", "cn1")["via"].as_str().unwrap().starts_with("agg"));
        site.assert_all_arrived_once();
        for mut nft in everywhere() {
            let rules = run(nft.arg("list ruleset"));
            assert!(rules.contains("counter packets ") && !rules.contains("counter packets 0 "), "{rules}");
        }
    });
}

#[test]
fn after_partitions_heal_every_number_has_arrived_once() {
    isolated(|| {
        let site = Site::start();
        let Site { cluster, relays, patrols, .. } = &site;
        site.deploy("50ms");
        numbers::flows_past(cluster, now(), 4);

        // One patrol is cut off throughout. One relay still hears its other senders, and not the ranger.
        drop_packets(patrols[3].command("nft"), "");
        drop_packets(relays[1].command("nft"), &format!("ip saddr {FABRIC}.24"));
        drop_packets(relays[0].command("nft"), &format!("ip saddr {{ {SERVICE}.1, {FABRIC}.24 }}"));
        numbers::flows_past(cluster, now() + 1.0, 3);
        let moved = |route: &Value| route["senders"] == json!({ "agg2": 3 });
        status_when(cluster, "the senders have moved", |status| list(&status["routes"]).iter().any(moved));
        let lacks_one = |row: &Value| row["hosts"] == 3 && row["expected"] == 4 && row["complete"] == false;
        until("a window lacks a host", || cluster.sunk("sums.jsonl").into_iter().find(lacks_one));
        assert_eq!(site.deploy("100ms")["unreachable"], "agg1,cn4");

        relays.iter().chain(patrols).for_each(|host| heal(host.command("nft")));
        let is_back = |host: &Value| host["state"] == "up" && host["graph"] == 2;
        status_when(cluster, "all have caught up", |status| list(&status["hosts"]).iter().all(is_back));
        site.assert_all_arrived_once();
    });
}

#[test]
fn the_readmes_five_commands_monitor_a_cluster_and_the_doctor_finds_its_firewall() {
    isolated(|| {
        let block = include_str!("../../README.md").split("## A cluster").nth(1).unwrap().split("```").nth(1).unwrap();
        let lines = block.lines().skip(1).map(|line| line.split('#').next().unwrap().trim());
        let [export, init, ranger, patrol, deploy] = Vec::from_iter(lines)[..] else { panic!("not five: {block}") };
        ip("link set dev lo up");
        ip("link add name service up type bridge");
        ip(&format!("addr add {SERVICE}.1/24 dev service"));
        let (dir, nodes) = (tempfile::tempdir().unwrap(), [11, 12].map(|n| Host::new(n, &[("service", SERVICE)])));
        let export =
            export.replace("=DIR", &format!("={}", dir.path().display())).replace("head01", &format!("{SERVICE}.1"));
        // Each node has its own name too.
        let typed = |node: Option<usize>, line: &str| {
            let mut shell = node.map_or(Command::new("unshare"), |node| nodes[node].command("unshare"));
            let name = node.map_or("head01".into(), |node| format!("cn0{}", node + 1));
            let script =
                format!("hostname {name}; PATH={}:$PATH; {export}; exec {line}", CAIRN.strip_suffix("/cairn").unwrap());
            shell.args(["--uts", "sh", "-ec", &script]).current_dir(env!("CARGO_MANIFEST_DIR")).env_remove("CAIRN_LOG");
            shell
        };
        run(&mut typed(None, init));
        let daemons = [(None, ranger), (Some(0), patrol), (Some(1), patrol)]
            .map(|(at, line)| Process::start(&mut typed(at, line)));
        daemons[0].logs("web page: http://");
        run(&mut typed(Some(0), deploy));
        let query = "cairn query --csv 'SELECT DISTINCT host FROM mem WHERE total > 0 ORDER BY 1'";
        until("both are in history", || {
            (typed(None, query).output().unwrap().stdout == b"host\ncn01\ncn02\n").then_some(())
        });

        run(&mut typed(Some(1), "cairn doctor"));
        for (rule, cause) in [
            ("drop", "is blocked by a firewall"),
            ("reject with icmp type host-prohibited", "is blocked, or there is no route"),
        ] {
            run(&mut typed(
                None,
                &format!("nft '{TABLE}; add rule ip faults in ip saddr {SERVICE}.12 udp dport 7462 {rule}'"),
            ));
            let report =
                serde_json::from_slice(&typed(Some(1), "cairn doctor --json").output().unwrap().stdout).unwrap();
            crate::harness::assert_has(
                &crate::doctor::complaints(&report),
                &format!("UDP to {SERVICE}.1:7462 {cause}"),
            );
        }
        let report = serde_json::from_slice(&typed(Some(0), "cairn doctor --json").output().unwrap().stdout).unwrap();
        crate::harness::assert_has(&crate::doctor::complaints(&report), "problem network cn02 it does not answer");
    });
}
