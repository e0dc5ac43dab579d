//! The fields of a job's records, and how those of several nodes make one.

use cairn_proto::{Scalar, Type};

use crate::procfs::Spec;

/// How the values of several nodes are reduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// They agree, so any will do.
    Same,
    /// It says nothing about the whole job.
    Node,
    /// Added up, but once for each node.
    Held,
    /// Added up.
    Sum,
    /// The greatest of a figure that was measured.
    Peak,
    /// The greatest of those that are known.
    Max,
    /// The least of those.
    Min,
    /// True if any is.
    Any,
    /// The distinct items of all lists.
    Union,
    /// The first time.
    Earliest,
    /// The last time.
    Latest,
    /// Worked out from other fields.
    Derived,
}

/// A field and its rule.
pub type Column = (Spec, Rule);

const fn list(name: &'static str, note: &'static str) -> Spec {
    Spec::text(name, note).of(Type::Array(Scalar::Str))
}

const fn seconds(name: &'static str, note: &'static str) -> Spec {
    Spec::float(name, "s", note)
}

const fn bytes(name: &'static str, note: &'static str) -> Spec {
    Spec::gauge(name, "bytes", note)
}

const fn count(name: &'static str, note: &'static str) -> Spec {
    Spec::gauge(name, "", note)
}

const JOB: Spec = Spec::key("job", Type::Str, "The scheduler's id. Each task of an array has its own.");
/// The key that a step's records have besides.
pub const STEP: Column = (Spec::key("step", Type::Str, "Such as `batch`, `extern` or `0`."), Rule::Same);
/// The field that only a final record has.
pub const ENDED: Column = (Spec::text("ended", "When it ended."), Rule::Latest);

/// What a job is, and what it has been given.
pub const FACTS: &[Column] = &[
    (JOB, Rule::Same),
    (Spec::text("source", "`hook`, `cgroup` if no hook told of it, or `run` if its user did."), Rule::Same),
    (count("uid", "Its owner's id."), Rule::Same),
    (Spec::text("user", "Its owner's name."), Rule::Same),
    (Spec::text("account", "The account that it is billed to. Only a hook gives it."), Rule::Same),
    (Spec::text("partition", "Its partition or queue."), Rule::Same),
    (Spec::text("name", "Its name."), Rule::Same),
    (Spec::text("command", "The command of its first step, or else of its script, up to 4 KiB."), Rule::Same),
    (Spec::text("array_job", "The id of the array that it is a task of."), Rule::Same),
    (Spec::text("array_task", "Its number in that array."), Rule::Same),
    (count("attempt", "How often it had been requeued."), Rule::Same),
    (Spec::text("within", "For `cairn job run`, the job that it ran in."), Rule::Same),
    (Spec::text("nodelist", "Its nodes, as a host list."), Rule::Same),
    (count("nodes_expected", "How many nodes it has."), Rule::Max),
    (Spec::text("started", "When it began."), Rule::Earliest),
    (seconds("time_limit_seconds", "The time that it asked for."), Rule::Max),
    (count("cpus", "The CPUs that it was given."), Rule::Held),
    (Spec::text("cpu_list", "Their numbers, if a cpuset holds it to them."), Rule::Node),
    (bytes("memory_limit_bytes", "The memory that it was given on a node."), Rule::Max),
    (count("gpus", "The GPUs that it was given."), Rule::Held),
    (Spec::text("gpu_list", "Their numbers, as the scheduler gave them."), Rule::Node),
    (list("gpu_uuids", "Their UUIDs."), Rule::Node),
];

/// What it has used.
pub const FIGURES: &[Column] = &[
    (seconds("elapsed_seconds", "Its time on the node."), Rule::Peak),
    (seconds("node_seconds", "The same, but added up over the nodes."), Rule::Sum),
    (seconds("cpu_seconds", "User and system time together."), Rule::Sum),
    (seconds("user_seconds", "CPU time in its own code."), Rule::Sum),
    (seconds("system_seconds", "CPU time in the kernel."), Rule::Sum),
    (seconds("cpu_held_seconds", "`cpus` times `elapsed_seconds`."), Rule::Sum),
    (Spec::float("cpu_utilization", "%", "`cpu_seconds` as a share of that."), Rule::Derived),
    (bytes("max_rss_bytes", "The peak resident memory of its largest process."), Rule::Peak),
    (bytes("peak_memory_bytes", "The most anonymous and shared memory of all its processes at a read."), Rule::Peak),
    (bytes("peak_cache_bytes", "The most other page cache at a read. The kernel can take that back."), Rule::Peak),
    (bytes("peak_charged_bytes", "The peak of all that its cgroup was charged, cache included."), Rule::Peak),
    (bytes("read_bytes", "Data passed through read calls, to files, pipes and terminals alike."), Rule::Sum),
    (bytes("write_bytes", "Data passed through write calls."), Rule::Sum),
    (count("processes", "How many of its processes have ended."), Rule::Sum),
    (count("exit_code", "That of its script or command. A signal gives 128 and its number."), Rule::Max),
    (list("exit_codes", "The distinct ends of its processes as `CODE:SIGNAL`, up to 64."), Rule::Union),
    (Spec::flag("core_dumped", "Whether any of them dumped core."), Rule::Any),
    (count("oom_kills", "Its processes that were killed for want of memory."), Rule::Sum),
    (Spec::text("gpu_source", "`accounting` for the driver's own totals, or `samples` for estimates."), Rule::Max),
    (seconds("gpu_held_seconds", "`gpus` times `elapsed_seconds`."), Rule::Sum),
    (seconds("gpu_seconds", "The time for which a process had each GPU open, added up."), Rule::Sum),
    (seconds("gpu_busy_seconds", "The time in which a kernel ran, likewise."), Rule::Sum),
    (Spec::float("gpu_utilization", "%", "That as a share of `gpu_held_seconds`."), Rule::Derived),
    (bytes("gpu_max_memory_bytes", "The most memory on one GPU. With accounting, that of one process."), Rule::Peak),
    (count("idle_gpus", "Its GPUs that were busy for under 1% of its time."), Rule::Held),
    (list("idle_gpu_uuids", "Which those are."), Rule::Node),
    (
        seconds(
            "gpu_idle_seconds",
            "How long the idlest of its GPUs has been idle at every read. Null once it has ended.",
        ),
        Rule::Max,
    ),
    (Spec::float("energy_joules", "J", "The node's on a Cray, or else that of its packages and memory."), Rule::Sum),
    (Spec::flag("energy_apportioned", "Whether that is a share, by CPU time, of a node with other work."), Rule::Any),
    (Spec::float("power_cap_watts", "W", "The lowest cap that was seen, on the node or its packages."), Rule::Min),
    (Spec::flag("power_cap_changed", "Whether two reads found different caps."), Rule::Any),
    (bytes("lustre_read_bytes", "Data that the whole node read from Lustre."), Rule::Sum),
    (bytes("lustre_write_bytes", "Data that it wrote."), Rule::Sum),
    (bytes("infiniband_rx_bytes", "Data that the whole node received over InfiniBand."), Rule::Sum),
    (bytes("infiniband_tx_bytes", "Data that it sent."), Rule::Sum),
    (Spec::flag("shared", "Whether another job was on the node, whose traffic those four then include."), Rule::Any),
    (list("lower_bounds", "The fields whose true value may be higher."), Rule::Union),
    (list("plugin_errors", "The plug-ins that gave nothing, and why."), Rule::Union),
];

/// Every field that Cairn itself gives.
pub fn all() -> impl Iterator<Item = &'static Column> + Clone {
    FACTS.iter().chain([&STEP, &ENDED]).chain(FIGURES)
}

/// One of the spy's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// `NAME`
    Ended,
    /// `NAME.started`
    Started,
    /// `NAME.running`
    Running,
    /// `NAME.steps`
    Steps,
    /// `NAME.info`
    Info,
}

impl Stream {
    pub(super) const MORE: [Stream; 3] = [Stream::Started, Stream::Running, Stream::Steps];

    pub(super) fn name(self, spy: &str) -> String {
        let suffix = match self {
            Stream::Ended => "",
            Stream::Started => ".started",
            Stream::Running => ".running",
            Stream::Steps => ".steps",
            Stream::Info => ".info",
        };
        format!("{spy}{suffix}")
    }

    /// Its fields, in order.
    pub fn columns(self) -> impl Iterator<Item = &'static Column> + Clone {
        const OF_INFO: [&str; 4] = ["job", "uid", "cpu_list", "gpu_uuids"];
        all().filter(move |(Spec { name, .. }, _)| match self {
            Stream::Ended => *name != "step",
            Stream::Started => FACTS.iter().any(|(fact, _)| fact.name == *name),
            Stream::Running => !["step", "ended"].contains(name),
            Stream::Steps => !is_of_whole_job(name),
            Stream::Info => OF_INFO.contains(name),
        })
    }

    /// Which stream a table with these fields holds, whatever a graph has called it.
    pub fn with(has: impl Fn(&str) -> bool) -> Option<Stream> {
        // Any user may give an `app` spy those fields, and its records always have a `pid`.
        let is_of_nodes = ["job", "source", "uid", "started", "nodes_expected"].into_iter().all(&has)
            && !has("revision")
            && !has("pid");
        is_of_nodes.then(|| match ["step", "ended", "cpu_seconds"].map(has) {
            [true, ..] => Stream::Steps,
            [_, true, _] => Stream::Ended,
            [.., true] => Stream::Running,
            _ => Stream::Started,
        })
    }
}

/// Whether a field is one that a step does not have.
fn is_of_whole_job(name: &str) -> bool {
    ["gpu", "energy", "power", "lustre", "infiniband", "shared", "plugin", "time_limit"]
        .iter()
        .any(|it| name.contains(it))
}
