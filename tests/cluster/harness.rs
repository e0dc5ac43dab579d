//! Starts daemons and runs commands as a user would. Every process is killed when its handle is dropped.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;

pub const CAIRN: &str = env!("CARGO_BIN_EXE_cairn");
/// Only a fault takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `look` gives something.
#[track_caller]
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

/// Whether a program is installed. If not, the test is named as skipped.
pub fn has(program: &str) -> bool {
    let is_there = Command::new("sh").args(["-c", "command -v \"$0\"", program]).output().unwrap().status.success();
    if !is_there {
        println!("skipped: `{program}` is not installed; `tests/run --prepare` fetches it");
    }
    is_there
}

/// The directory of files that were captured on real machines. Without it, the test is named as skipped.
pub fn captured() -> Option<PathBuf> {
    let dir = std::env::var_os("CAIRN_TEST_DATA").map(PathBuf::from);
    if dir.is_none() {
        println!("skipped: {} needs CAIRN_TEST_DATA", std::thread::current().name().unwrap_or("a test"));
    }
    dir
}

/// An example's program. A whole `cargo test` builds them, and so does `cargo build --examples`.
pub fn example(name: &str) -> PathBuf {
    let path = Path::new(CAIRN).with_file_name("examples").join(name);
    assert!(path.exists(), "{} is not built; run `cargo build --workspace --examples`", path.display());
    path
}

/// The whole lines of JSON Lines.
pub fn records(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

/// A record's time, in seconds.
pub fn seconds(record: &Value) -> f64 {
    record["time"].as_str().unwrap().parse::<cairn::record::Time>().unwrap().0 as f64 / 1e9
}

/// The wall clock, in seconds.
pub fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// A running process, whose output is collected. A test that fails shows its log.
pub struct Process {
    child: Child,
    name: String,
    output: [Arc<Mutex<String>>; 2],
    collectors: Vec<std::thread::JoinHandle<()>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Process {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        let output: [Arc<Mutex<String>>; 2] = Default::default();
        let collect = |(pipe, text): (Box<dyn Read + Send>, Arc<Mutex<String>>)| {
            let lines = BufReader::new(pipe).lines().map_while(Result::ok);
            std::thread::spawn(move || lines.for_each(|line| *text.lock().unwrap() += &(line + "\n")))
        };
        let collectors = pipes.into_iter().zip(output.clone()).map(collect).collect();
        Process { child, name: format!("{:?}", command.get_args().collect::<Vec<_>>()), output, collectors }
    }

    pub fn stdout(&self) -> String {
        self.output[0].lock().unwrap().clone()
    }

    pub fn log(&self) -> String {
        self.output[1].lock().unwrap().clone()
    }

    /// Waits until the log has `text`, and gives the rest of that line.
    #[track_caller]
    pub fn logs(&self, text: &str) -> String {
        until(&format!("{} logs `{text}`", self.name), || Some(self.log().split_once(text)?.1.lines().next()?.into()))
    }

    /// Where a ranger or relay listens.
    pub fn address(&self) -> String {
        self.logs("listening on ")
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// After `STOP` it waits until every thread has stopped, since the others run on until one of them has taken it.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        }
    }

    /// Waits for its end, and for all of its output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = until(&format!("{} exits", self.name), || self.child.try_wait().unwrap());
        self.collectors.drain(..).for_each(|collector| collector.join().unwrap());
        status
    }

    /// Stops it with SIGTERM, which must end it with success.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.name, self.log());
        }
    }
}

/// A directory with a cluster's credentials, and its ranger's address.
pub struct Cluster {
    dir: tempfile::TempDir,
    pub address: String,
}

impl Cluster {
    /// Only the directory, for commands that need no ranger.
    pub fn empty() -> Cluster {
        Cluster { dir: tempfile::tempdir().unwrap(), address: "127.0.0.1:0".into() }
    }

    /// A new cluster and its ranger, which gets `flags`.
    pub fn start(flags: &[&str]) -> (Cluster, Process) {
        let mut cluster = Cluster::empty();
        cluster.ok(&["init"]);
        let ranger = cluster.ranger(flags);
        cluster.address = ranger.address();
        (cluster, ranger)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A command that finds this cluster by its environment.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.dir()).env_remove("CAIRN_LOG");
        command.env("CAIRN_DIR", self.dir()).env("CAIRN_RANGER", &self.address);
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::start(&mut self.command(CAIRN, args))
    }

    /// Starts the ranger, at the address that it had before.
    pub fn ranger(&self, flags: &[&str]) -> Process {
        let ranger = self.spawn(&[&["ranger", "--listen", &self.address], flags].concat());
        ranger.address();
        ranger
    }

    /// Starts a patrol, and waits until it has joined.
    pub fn patrol(&self, name: &str, flags: &[&str]) -> Process {
        let patrol = self.spawn(&[&["patrol", "--name", name], flags].concat());
        patrol.logs("joined the ranger");
        patrol
    }

    pub fn run(&self, args: &[&str]) -> Output {
        self.command(CAIRN, args).output().unwrap()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[args, &["--json"]].concat())).unwrap()
    }

    /// Writes a file in the directory where commands run, and gives its name back.
    pub fn write<'a>(&self, name: &'a str, text: &str) -> &'a str {
        std::fs::write(self.dir().join(name), text).unwrap();
        name
    }

    #[track_caller]
    pub fn deploy(&self, graph: &str) -> Value {
        self.json(&["deploy", self.write("graph.toml", graph)])
    }

    /// What a `file` sink with this relative path has written so far.
    pub fn sunk(&self, path: &str) -> Vec<Value> {
        records(&std::fs::read_to_string(self.dir().join("out").join(path)).unwrap_or_default())
    }
}
