//! A directory in which programs are built, traced and reported on.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

use crate::harness::CAIRN;

/// Whether all these programs are installed. If not, it says that the test is skipped.
pub fn has(programs: &[&str]) -> bool {
    programs.iter().all(|program| crate::harness::has(program))
}

/// The words that run a command in new namespaces, after a script has set those up.
pub fn inside(namespaces: &[&str], script: &str) -> Option<Vec<String>> {
    let user: &[&str] = if rustix::process::geteuid().is_root() { &[] } else { &["--map-root-user"] };
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}; exec \"$@\"");
    let words: Vec<String> = [&["unshare"], user, namespaces, &["sh", "-ec", &script, "sh"]]
        .concat()
        .into_iter()
        .map(String::from)
        .collect();
    let works = Command::new("unshare").args(user).args(namespaces).arg("true").status().is_ok_and(|it| it.success());
    if !works {
        println!("skipped: cannot make namespaces with `unshare`");
    }
    (works && (!script.contains("mount ") || has(&["mount"]))).then_some(words)
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    let plain = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(plain.contains(part), "no `{part}` in:\n{text}");
}

/// The values of some fields, named with spaces between.
pub fn pick(object: &Value, names: &str) -> Value {
    names.split(' ').map(|name| object.get(name).unwrap_or_else(|| panic!("no {name} in {object}")).clone()).collect()
}

pub fn list<'a>(object: &'a Value, name: &str) -> &'a [Value] {
    object[name].as_array().unwrap_or_else(|| panic!("no {name} in {object}"))
}

pub fn kinds(report: &Value) -> Vec<&str> {
    list(report, "findings").iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

/// How often a call was made, and with how many bytes.
pub fn calls(report: &Value, name: &str) -> [u64; 2] {
    let found = list(report, "calls").iter().find(|call| call["name"] == name);
    found.map_or([0; 2], |call| ["calls", "bytes"].map(|field| call[field].as_u64().unwrap()))
}

pub struct Bench {
    _kept: tempfile::TempDir,
    pub dir: PathBuf,
    /// What every command is run through.
    pub prefix: Vec<String>,
}

impl Bench {
    pub fn new() -> Bench {
        let kept = tempfile::tempdir().unwrap();
        Bench { dir: kept.path().canonicalize().unwrap(), _kept: kept, prefix: Vec::new() }
    }

    /// One whose commands have no network but loopback.
    pub fn for_mpi() -> Option<Bench> {
        Some(Bench { prefix: inside(&["--net"], "ip link set lo up")?, ..Bench::new() })
    }

    pub fn path(&self, name: &str) -> String {
        self.dir.join(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.dir.join(name).parent().unwrap()).unwrap();
        std::fs::write(self.dir.join(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.dir.join(name)).unwrap()
    }

    /// `cairn` among the words is the program under test.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut words = self
            .prefix
            .iter()
            .map(String::as_str)
            .chain(words.iter().map(|&it| if it == "cairn" { CAIRN } else { it }));
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.dir).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", &self.dir).env("TMPDIR", &self.dir).env("CAIRN_SOCKET", self.dir.join("socket"));
        command.envs([
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
            ("OMPI_MCA_hwloc_base_binding_policy", "none"),
            ("OMPI_MCA_mpi_yield_when_idle", "1"),
            ("OMPI_MCA_btl", "self,vader"),
            ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
            ("OMPI_MCA_pml", "ob1"),
            ("HYDRA_IFACE", "lo"),
            ("UCX_TLS", "self,posix"),
        ]);
        command
    }

    pub fn run(&self, words: &[&str]) -> Output {
        self.command(words).output().unwrap()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, words: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.run(words);
        let stdout = String::from_utf8_lossy(&stdout).into_owned();
        assert!(status.success(), "{words:?}: {status}\n{stdout}{}", String::from_utf8_lossy(&stderr));
        stdout
    }

    /// The standard error of a command that must exit with this code.
    #[track_caller]
    pub fn exits(&self, code: i32, words: &[&str]) -> String {
        let output = self.run(words);
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(code), "{words:?}: {stderr}");
        stderr
    }

    /// Builds a file of `programs`, under its name without the ending.
    #[track_caller]
    pub fn build(&self, compiler: &[&str], source: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/trace/programs").join(source);
        let name = path.file_stem().unwrap().to_str().unwrap();
        self.ok(
            &[compiler, &["-O1", "-Wall", "-Werror", "-pthread", "-I.", "-o", name, path.to_str().unwrap()]].concat()
        );
    }

    /// Traces a command into `out`, and gives the report. The words may begin with flags and `--`.
    #[track_caller]
    pub fn trace(&self, out: &str, words: &[&str]) -> Value {
        self.ok(&[&["cairn", "trace", "run", "--out", out], words].concat());
        self.report(out)
    }

    #[track_caller]
    pub fn report(&self, out: &str) -> Value {
        serde_json::from_str(&self.ok(&["cairn", "trace", "report", out, "--json", "--by-process"])).unwrap()
    }

    /// The calls of a trace, as the Chrome format has them.
    #[track_caller]
    pub fn events(&self, out: &str) -> Vec<Value> {
        let all: Value = serde_json::from_str(&self.ok(&["cairn", "trace", "export", out, "--chrome", "-"])).unwrap();
        list(&all, "traceEvents").iter().filter(|event| event["ph"] == "X").cloned().collect()
    }

    /// A report's entry for a file in this directory, or null.
    pub fn file<'a>(&self, report: &'a Value, name: &str) -> &'a Value {
        list(report, "files").iter().find(|file| file["path"] == self.path(name)).unwrap_or(&Value::Null)
    }

    /// The writes to a file, and their bytes.
    #[track_caller]
    pub fn written(&self, report: &Value, name: &str) -> [u64; 2] {
        let file = self.file(report, name);
        ["writes", "bytes_written"].map(|field| file[field].as_u64().unwrap_or_else(|| panic!("no {name} in {report}")))
    }
}
