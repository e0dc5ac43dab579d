//! `cairn job begin` and `end`. A prolog that fails or hangs drains its node, so these do neither.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;
use std::sync::mpsc;
use std::time::Duration;

use cairn_core::graph::HostSet;
use cairn_proto::text::printable;
use cairn_proto::units::{Size, Span};
use cairn_runtime::client::Emitter;
use cairn_runtime::clock;
use cairn_spies::jobs::{Call, Moment, Reading, slurm};
use cairn_spies::plugin::Verdict;

use super::Socket;
use crate::cli::Global;

/// How long the patrol has to answer, and the hook as a whole.
const ANSWER: Duration = Duration::from_millis(600);
const WHOLE: Duration = Duration::from_millis(800);

#[derive(clap::Args)]
#[command(after_help = "Under Slurm it needs no argument: it reads the variables of the prolog or epilog.")]
pub struct Args {
    /// The job's id [default: SLURM_JOB_ID]
    job: Option<String>,
    /// The same, as a flag
    #[arg(long, alias = "job", conflicts_with = "job", hide = true)]
    id: Option<String>,
    /// The cgroup that the scheduler makes for this job alone, such as /pbs_jobs.service/jobid/17.head
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// Its owner's id
    #[arg(long)]
    uid: Option<String>,
    /// Its owner's name
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The account that it is billed to
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    account: Option<String>,
    /// Its partition or queue
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    partition: Option<String>,
    /// Its name
    #[arg(long, allow_hyphen_values = true)]
    name: Option<String>,
    /// Its command
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    command: Option<String>,
    /// Its nodes: how many, or a host list
    #[arg(long, value_name = "N|HOSTS")]
    nodes: Option<String>,
    /// How many CPUs it has on this node
    #[arg(long, value_name = "N")]
    cpus: Option<String>,
    /// The memory that it has on this node
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Its GPUs on this node, by number or UUID, such as 0,1
    #[arg(long, value_name = "LIST")]
    gpus: Option<String>,
    /// The time that it has asked for
    #[arg(long, value_name = "TIME")]
    time_limit: Option<String>,
    /// Its exit code
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    exit_code: Option<String>,
    #[command(flatten)]
    socket: Socket,
}

/// Whether these are the arguments of a hook, which must not fail even if they are wrong.
pub fn is_hook(args: impl Iterator<Item = std::ffi::OsString>) -> bool {
    let mut rest = args.skip_while(|word| word != "job").skip(1);
    rest.find(|word| ["begin", "end", "run", "report", "list"].iter().any(|it| word == it))
        .is_some_and(|word| word == "begin" || word == "end")
}

/// One wrong value must not cost the whole call.
fn value<T: FromStr<Err: Display>>(flag: &str, text: &Option<String>) -> Option<T> {
    let text = text.as_deref().map(str::trim).filter(|text| !text.is_empty())?;
    text.parse().map_err(|error| warn(&format!("--{flag} {text} is left out: {error}"))).ok()
}

fn uid_of(name: &str) -> Option<u32> {
    let uid = uzers::get_user_by_name(name).map(|user| user.uid());
    if uid.is_none() {
        warn(&format!("this host has no user `{name}`, so the job has no owner who may see it; give --uid"));
    }
    uid
}

impl Args {
    fn call(&self, moment: Moment) -> Result<Call, String> {
        let variable = |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let (mut facts, given) = (slurm::told(&variable), self.job.as_deref().or(self.id.as_deref()));
        // The variables may be those of another job, in which this command happens to run.
        let is_slurms = given.is_none_or(|id| facts.text("job") == Some(id));
        if !is_slurms {
            facts = Default::default();
        }
        let short = |text: &Option<String>| text.as_ref().map(|text| text[..text.floor_char_boundary(4096)].to_owned());
        facts
            .set("job", given)
            .set("uid", value::<u32>("uid", &self.uid).or_else(|| uid_of(self.user.as_ref()?)))
            .set("user", short(&self.user))
            .set("account", short(&self.account));
        facts
            .set("partition", short(&self.partition))
            .set("name", short(&self.name))
            .set("command", short(&self.command));
        facts
            .set("cpus", value::<u32>("cpus", &self.cpus))
            .set("memory_limit_bytes", value::<Size>("memory", &self.memory).map(|size| size.0))
            .set("gpu_list", short(&self.gpus));
        facts
            .set("time_limit_seconds", value::<Span>("time-limit", &self.time_limit).map(|span| span.0.as_secs_f64()))
            .set("exit_code", value::<u32>("exit-code", &self.exit_code));
        match self.nodes.as_deref().map(|text| (text, text.parse::<u64>())) {
            None => {}
            Some((_, Ok(count))) => _ = facts.set("nodes_expected", count),
            Some((list, _)) => match HostSet::parse_listed(list) {
                Ok(hosts) => _ = facts.set("nodes_expected", hosts.listed()).set("nodelist", hosts.to_string()),
                Err(problem) => warn(&format!("--nodes is left out: {problem}")),
            },
        }
        // The socket takes lines of 64 KiB, and the patrol would leave out a longer list.
        if facts.text("nodelist").is_some_and(|list| list.len() > 4096) {
            facts.remove("nodelist");
        }
        facts.get("job").ok_or("give the job's id, since SLURM_JOB_ID is not set")?;
        let sluid = variable("SLURM_JOB_SLUID").filter(|_| is_slurms);
        Ok(Call { job_call: moment, time: clock::now().wall, facts, cgroup: self.cgroup.clone(), reading: None, sluid })
    }

    pub fn run(self, moment: Moment, global: &Global) -> ExitCode {
        let ((done, result), dir) = (mpsc::channel(), global.dir().ok());
        // A file system that hangs holds only this thread, which ends with the process.
        let work = move || done.send(self.call(moment).and_then(|call| deliver(&call, &self.socket, dir.as_deref())));
        let outcome = match std::thread::Builder::new().spawn(work) {
            Ok(_) => {
                result.recv_timeout(WHOLE).unwrap_or_else(|_| Err("the patrol or its directory does not answer".into()))
            }
            Err(error) => Err(format!("cannot start a thread: {error}")),
        };
        outcome.unwrap_or_else(|why| warn(&format!("the job is not accounted for: {why}")));
        ExitCode::SUCCESS
    }
}

/// Standard error may be closed or full.
fn warn(text: &str) {
    _ = writeln!(std::io::stderr(), "warning: {}", printable(text));
}

fn deliver(call: &Call, socket: &Socket, dir: Option<&Path>) -> Result<(), String> {
    let patrol = socket.connect(dir);
    let sockets: Vec<PathBuf> = match &patrol {
        Ok(patrol) => vec![patrol.path().into()],
        Err(_) => socket.given().map_or_else(|| Emitter::places(dir), |path| vec![path]),
    };
    let why = match patrol.and_then(|mut patrol| patrol.call(call, ANSWER)) {
        Ok(Verdict::Taken) => return Ok(()),
        Ok(Verdict::Refused { why }) => return Err(why),
        Ok(Verdict::Limited { why }) => why,
        Ok(Verdict::Off) => "the patrol runs no `jobs` spy".into(),
        Err(error) => error.to_string(),
    };
    let call = Call { reading: call.cgroup.as_deref().and_then(Reading::take), ..call.clone() };
    for socket in sockets {
        if call.leave(&socket).map_err(|error| format!("{why}, and no note can be left for it: {error}"))? {
            return Ok(());
        }
    }
    Err(why)
}
