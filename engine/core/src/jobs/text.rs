//! A job's report, for people.

use cairn_proto::text::{count, printable};
use cairn_proto::units::Size;
use cairn_spies::jobs::Account;

use super::report::{OUTLIER, may_need_more, suggested_memory};

/// How many steps and idle GPUs are named.
const LISTED: usize = 12;
/// How many traced files are.
const FILES: usize = 5;
/// A job that uses less of its CPUs, for longer than this many seconds, is told so.
const LOW_CPU: (f64, f64) = (50.0, 60.0);

/// Seconds, to three or four figures.
pub fn duration(seconds: f64) -> String {
    match (seconds, seconds.round() as u64) {
        (..10.0, _) => format!("{seconds:.3}s"),
        (..59.95, _) => format!("{seconds:.1}s"),
        (_, whole @ ..3600) => format!("{}m{:02}s", whole / 60, whole % 60),
        (_, whole) => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

struct Page<'a> {
    job: &'a Account,
    /// Each with its label, which is empty if it goes on from the line before.
    lines: Vec<(String, String)>,
}

/// A figure with its unit, which its name gives.
fn figure(job: &Account, name: &str) -> Option<String> {
    let number = job.number(name)?;
    let text = match name.rsplit('_').next() {
        Some("seconds") => duration(number),
        Some("bytes") => Size(number as u64).to_string(),
        Some("utilization") => format!("{number:.0}%"),
        Some("joules") if number >= 3.6e5 => format!("{:.2} kWh", number / 3.6e6),
        Some("joules") => format!("{number:.0} J"),
        Some("watts") => format!("{number:.0} W"),
        _ => number.to_string(),
    };
    Some(if job.is_bound(name) { format!("at least {text}") } else { text })
}

impl Page<'_> {
    /// Fills in each phrase's field, and leaves out those whose field is not known.
    fn phrases(&self, phrases: &[&str]) -> Vec<String> {
        let fill = |phrase: &&str| {
            let (before, rest) = phrase.split_once('{')?;
            let (name, after) = rest.split_once('}')?;
            let value = figure(self.job, name).or(self.job.text(name).map(String::from))?;
            Some(format!("{before}{value}{after}"))
        };
        phrases.iter().filter_map(fill).collect()
    }

    fn line(&mut self, label: &str, parts: impl IntoIterator<Item = String>) {
        let parts: Vec<String> = parts.into_iter().collect();
        if !parts.is_empty() {
            self.lines.push((label.into(), parts.join(", ")));
        }
    }

    fn say(&mut self, label: &str, phrases: &[&str]) {
        self.line(label, self.phrases(phrases));
    }

    fn lines(&mut self, label: &str, lines: impl IntoIterator<Item = String>) {
        lines.into_iter().enumerate().for_each(|(at, line)| self.line(if at == 0 { label } else { "" }, [line]));
    }

    fn parts(&self, name: &str) -> Vec<Account> {
        self.job.get(name).and_then(|parts| serde_json::from_value(parts.clone()).ok()).unwrap_or_default()
    }

    fn asked(&mut self) {
        let job = self.job;
        let counts =
            [("nodes_expected", "node"), ("cpus", "CPU"), ("gpus", "GPU")].into_iter().filter_map(|(name, noun)| {
                let lead = if job.is_bound(name) { "at least " } else { "" };
                Some(format!(
                    "{lead}{}",
                    count(job.count(name).filter(|_| job.text("source") != Some("run") || noun != "node")?, noun)
                ))
            });
        let rest = self.phrases(&["{memory_limit_bytes} a node", "{time_limit_seconds}"]);
        self.line(if job.text("source") == Some("run") { "Could use" } else { "Asked for" }, counts.chain(rest));
    }

    fn used(&mut self) {
        let job = self.job;
        self.say(
            "CPU",
            &["{cpu_seconds}", "{user_seconds} user", "{system_seconds} system", "{cpu_utilization} of its CPUs' time"],
        );
        self.say("Memory", &["{peak_memory_bytes} on a node", "{max_rss_bytes} in the largest process"]);
        self.say("Cache", &["{peak_cache_bytes}", "{peak_charged_bytes} charged in all"]);
        self.say("I/O", &["{read_bytes} read", "{write_bytes} written"]);
        let of_gpus = ["{gpu_utilization} busy", "open for {gpu_seconds}", "{gpu_max_memory_bytes} on one"];
        let estimated = (job.text("gpu_source") == Some("samples")).then(|| "estimated from samples".into());
        self.line("GPUs", self.phrases(&of_gpus).into_iter().chain(estimated));
        let how = if job.is("energy_apportioned") {
            "{energy_joules} apportioned by CPU time"
        } else {
            "{energy_joules} measured"
        };
        let changed = job.is("power_cap_changed").then(|| "the cap changed".into());
        self.line("Energy", self.phrases(&[how, "capped at {power_cap_watts}"]).into_iter().chain(changed));
        let is_alone = job.get("shared").is_some_and(|shared| *shared == false);
        for (label, phrases) in [
            ("Lustre", ["{lustre_read_bytes} read", "{lustre_write_bytes} written"]),
            ("InfiniBand", ["{infiniband_rx_bytes} received", "{infiniband_tx_bytes} sent"]),
        ] {
            let parts = self.phrases(&phrases);
            let note = (!parts.is_empty() && !is_alone).then(|| "with all other work on its nodes".into());
            self.line(label, parts.into_iter().chain(note));
        }
        let ends: Vec<_> = job.list("exit_codes").filter(|end| *end != "0:0").collect();
        let ends = (!ends.is_empty()).then(|| format!("some failed with code:signal {}", ends.join(" ")));
        let core = job.is("core_dumped").then(|| "one dumped core".into());
        self.line("Processes", self.phrases(&["{processes} ended"]).into_iter().chain(ends).chain(core));
    }

    fn traced(&mut self) {
        let Some(io) = self.job.get("traced_io").and_then(|io| serde_json::from_value::<Account>(io.clone()).ok())
        else {
            return;
        };
        let moved = |of: &Account| {
            let side = |bytes, calls, verb| {
                let calls = of.count(calls).filter(|&calls| calls > 0)?;
                Some(format!("{} {verb} in {}", Size(of.count(bytes)?), count(calls, "call")))
            };
            let sides = [side("bytes_read", "reads", "read"), side("bytes_written", "writes", "written")];
            sides.into_iter().flatten().collect::<Vec<_>>().join(", ")
        };
        let page = Page { job: &io, lines: Vec::new() };
        let times = [
            "{read_seconds} reading",
            "{write_seconds} writing",
            "{sync_seconds} syncing",
            "{metadata_seconds} in metadata",
        ];
        let processes = io.count("processes").unwrap_or(0);
        let lead = if io.is("complete") { "" } else { "so far, " };
        let whole = format!("{lead}{}: {}", count(processes, "process"), moved(&io));
        let files = page.parts("files");
        let named =
            files.iter().take(FILES).map(|file| format!("{}: {}", file.text("path").unwrap_or_default(), moved(file)));
        let whole = [whole.trim_end_matches(": ").into(), page.phrases(&times).join(", ")];
        self.lines("Traced I/O", whole.into_iter().chain(named));
    }

    fn details(&mut self) {
        let slowest =
            self.job.get("slowest_node").and_then(|node| serde_json::from_value::<Account>(node.clone()).ok());
        self.line(
            "Slowest",
            slowest.and_then(|node| {
                let (what, excess) = (
                    if node.text("by")? == "cpu_seconds" { "CPU" } else { "elapsed" },
                    node.number("percent_above_mean")?,
                );
                let verdict = if excess > OUTLIER { "" } else { ", so the nodes are even" };
                Some(format!(
                    "{}, with {} of {what} time, {excess:.0}% above the mean{verdict}",
                    node.text("host")?,
                    duration(node.number("seconds")?)
                ))
            }),
        );
        let steps = self.parts("steps");
        let step = |step: &Account| {
            let parts = ["{elapsed_seconds}", "{cpu_seconds} CPU", "exit code {exit_code}", "{command}"];
            format!(
                "{}: {}",
                step.text("step").unwrap_or_default(),
                Page { job: step, lines: Vec::new() }.phrases(&parts).join(", ")
            )
        };
        let more = (steps.len() > LISTED).then(|| format!("and {} more", steps.len() - LISTED));
        self.lines("Steps", steps.iter().take(LISTED).map(step).chain(more));
        // A node's own fields are the job's if it is the only one. A row of `reduce` has those of its `set`.
        let nodes = self.parts("per_node");
        let is_own = |name: &str| !["host", "nodes", "complete", "revision"].contains(&name);
        let site = match &nodes[..] {
            [] => Some(self.job),
            [only] => Some(only),
            _ => None,
        };
        let fields =
            site.into_iter().flat_map(Account::others).filter(|(name, value)| is_own(name) && !value.is_array());
        self.lines("Site", fields.map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>());
    }

    fn advice(&mut self) {
        let (job, mut advice) = (self.job, Vec::new());
        let memory = suggested_memory(job).map(Size);
        match (job.count("oom_kills"), memory) {
            (Some(kills @ 1..), memory) => {
                let next = memory.map(|memory| format!(" Try {memory} a node.")).unwrap_or_default();
                advice.push(format!("It ran out of memory, and the kernel killed {kills} of its processes.{next}"));
            }
            (_, Some(memory)) if job.time("ended").is_some() => {
                let lead = if may_need_more(job) { "at least " } else { "" };
                advice.push(format!("Ask for {lead}{memory} of memory a node next time."))
            }
            _ => {}
        }
        if let Some(idle) = job.count("idle_gpus").filter(|&idle| idle > 0) {
            let gpus = self.parts("idle_gpu_list");
            let names = gpus
                .iter()
                .take(LISTED)
                .filter_map(|gpu| Some(format!("{} on {}", gpu.text("uuid")?, gpu.text("host")?)));
            let names = Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty());
            advice.push(format!(
                "{} stayed idle{}.",
                count(idle, "GPU"),
                names.map(|names| format!(": {names}")).unwrap_or_default()
            ));
        }
        let is_low =
            job.number("cpu_utilization").is_some_and(|share| share < LOW_CPU.0) && !job.is_bound("cpu_utilization");
        if is_low && job.number("elapsed_seconds") > Some(LOW_CPU.1) && job.count("cpus") > Some(1) {
            advice.push("Its CPUs were idle for more than half of the time. Fewer may do as well.".into());
        }
        self.lines("Advice", advice);
    }

    fn completeness(&mut self) {
        let (job, nodes) = (self.job, self.job.count("nodes").unwrap_or(0));
        let heard = match job.count("nodes_expected") {
            Some(expected) => format!("from {nodes} of {}", count(expected, "node")),
            None => format!("from {}, of an unknown number", count(nodes, "node")),
        };
        let lead = match job.get("complete").and_then(|complete| complete.as_bool()) {
            _ if job.time("ended").is_none() => "so far, ",
            Some(true) => "complete, ",
            Some(false) => "INCOMPLETE, ",
            None => "",
        };
        let earlier = job
            .count("earlier_runs")
            .filter(|&runs| runs > 0)
            .map(|runs| format!("without {} of this id", count(runs, "earlier run")));
        let rest = self.phrases(&["waiting for {missing_nodes}", "last heard at {as_of}"]);
        self.line("Data", [format!("{lead}{heard}")].into_iter().chain(rest).chain(earlier));
        self.lines("Plug-ins", job.list("plugin_errors").map(String::from));
    }
}

/// A report or a row of `reduce`, as lines in which no text of a user's can act.
pub fn describe(job: &Account) -> String {
    let (heading, lines) = outline(job);
    let lines = lines.iter().map(|(label, text)| format!("  {label:<11} {}\n", printable(text)));
    format!("{}\n{}", printable(&heading), lines.collect::<String>())
}

/// The heading of that text, and each line with its label. An empty label goes on from the line before.
pub fn outline(job: &Account) -> (String, Vec<(String, String)>) {
    let mut page = Page { job, lines: Vec::new() };
    let heading = page.phrases(&["Job {job}", " step {step}", ", {name}"]).concat();
    let state = match job.count("exit_code") {
        _ if job.time("ended").is_none() => "running".into(),
        _ if job.get("complete").is_some_and(|complete| *complete == false) => "ended on some of its nodes".into(),
        Some(code) => format!("ended with exit code {code}"),
        None => "ended".into(),
    };
    page.say("Command", &["{command}"]);
    let owner = if job.text("user").is_some() { "{user}" } else { "uid {uid}" };
    page.say(
        "Owner",
        &[
            owner,
            "account {account}",
            "partition {partition}",
            "array {array_job}",
            "task {array_task}",
            "in job {within}",
        ],
    );
    let started = job.time("started").map(|time| format!("from {}", time.floor(std::time::Duration::from_secs(1))));
    page.line(
        "Time",
        page.phrases(&["{elapsed_seconds}"]).into_iter().chain(started).chain(page.phrases(&["on {nodelist}"])),
    );
    page.asked();
    page.used();
    page.traced();
    page.details();
    page.advice();
    page.completeness();
    (format!("{heading}: {state}"), page.lines)
}
