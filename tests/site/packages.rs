//! What `packaging/build` makes of this build's program, unpacked outside the checkout.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::harness::{CAIRN, Cluster, Process, assert_has, has, until};
use crate::site::Door;
use crate::{ROOT, output};

/// A shell in `home` that knows only the installed program, and is not root's.
fn shell(usr: &Path, home: &Path, script: &str) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-ec", script]).current_dir(home).env_clear().env("HOME", home).env("usr", usr);
    shell.env("PATH", format!("{}/bin:/usr/bin:/bin", usr.display()));
    if rustix::process::geteuid().is_root() {
        shell.uid(65_534).gid(65_534);
    }
    shell
}

/// Runs a unit's command with its settings, as systemd would, but under `home`.
fn start(usr: &Path, home: &Path, unit: &str, settings: &str) -> Process {
    let unit = std::fs::read_to_string(usr.join(format!("lib/systemd/system/cairn-{unit}.service"))).unwrap();
    assert!(["\nUser=cairn\n", "\nMemoryMax=", "\nCPUQuota="].iter().all(|line| unit.contains(line)));
    let (_, words) = unit.split_once("ExecStart=").unwrap().1.lines().next().unwrap().split_once(' ').unwrap();
    let words = words.replace("/var/lib/cairn", "state").replace("/run/cairn/", "");
    Process::start(&mut shell(
        usr,
        home,
        &format!("set -a; . $usr/share/cairn/cairn.conf; {settings}; exec cairn {words}"),
    ))
}

fn assert_works(usr: &Path, home: &Path) {
    std::fs::create_dir(home).unwrap();
    std::fs::set_permissions(home, PermissionsExt::from_mode(0o777)).unwrap();
    let run = |script: &str| output(&mut shell(usr, home, &format!("export CAIRN_DIR=state; {script}")));
    run("cairn init");
    let ranger = start(usr, home, "ranger", "RANGER_FLAGS='--listen 127.0.0.1:0 --web 0'");
    let patrol = start(usr, home, "patrol", &format!("CAIRN_RANGER={} PATROL_FLAGS='--name cn1'", ranger.address()));
    patrol.logs("joined the ranger");
    run("cairn deploy $usr/share/cairn/graphs/history.toml");
    let mut query = shell(usr, home, "cairn query --dir state --csv 'SELECT DISTINCT host FROM mem'");
    until("a sample is stored", || (query.output().unwrap().stdout == b"host\ncn1\n").then_some(()));
    let page = Door::of(&ranger, "web page: ").send("/main.js", None).into_body().read_to_string().unwrap();
    assert_has(&page, "import ");
    let traced =
        run("cairn trace run --out traces -- dd if=/dev/zero of=data bs=7 count=11; cairn trace report traces --json");
    assert_has(&traced, r#""bytes_written":77"#);

    assert_has(&run("zcat $usr/share/man/man1/cairn-credential-renew.1.gz"), r"\-\-days");
    let complete = ". $usr/share/bash-completion/completions/cairn; COMP_WORDS=(cairn doc) COMP_CWORD=1; _cairn cairn doc cairn; echo $COMPREPLY";
    assert_eq!(run(complete), "doctor\n");
    run("test -x $usr/share/cairn/slurm/prolog -a -f $usr/share/doc/cairn/graphs/jobs.toml");
}

#[test]
fn each_package_monitors_serves_its_page_and_traces_with_no_root() {
    if !["dpkg-deb", "rpmbuild", "rpm2cpio", "cpio", "readelf", "systemd-analyze"].into_iter().all(has) {
        return;
    }
    let place = Cluster::empty();
    std::fs::set_permissions(place.dir(), PermissionsExt::from_mode(0o755)).unwrap();
    output(&mut place.command(format!("{ROOT}/packaging/build"), &["--binary", CAIRN, "--out", "."]));
    let sh = |script: &str| output(&mut place.command("sh", &["-ec", script]));
    sh("umask 022; mkdir -p tar/usr/local rpm; tar -C tar/usr/local --strip-components 1 -xf *.tar.gz
        dpkg-deb -x *.deb deb; rpm2cpio *.rpm | cpio -idD rpm");
    for (root, prefix) in [("tar", "usr/local"), ("deb", "usr"), ("rpm", "usr")] {
        assert_works(&place.dir().join(root).join(prefix), &place.dir().join(format!("{root}-home")));
        assert_has(
            &sh(&format!("cat {root}/{prefix}/share/cairn/slurm/epilog")),
            &format!("CAIRN=/{prefix}/bin/cairn "),
        );
        let verify = format!(
            "systemd-analyze verify --man=no --recursive-errors=no --root={root} {root}/{prefix}/lib/systemd/system/* 2>&1"
        );
        assert_eq!(sh(&verify), "");
    }
    assert_has(&sh("dpkg-deb -f *.deb Depends; dpkg-deb -I *.deb conffiles"), "/etc/cairn/cairn.conf");
    assert_has(&sh("rpm --dbpath $PWD/db -qp --requires --scripts *.rpm"), "glibc >= 2.");
}
