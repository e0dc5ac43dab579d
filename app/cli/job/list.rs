//! `cairn job list`: jobs, and their totals for billing.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use cairn_core::jobs::duration;
use cairn_proto::Time;
use cairn_proto::units::Span;
use cairn_runtime::jobs::{Filter, Question};
use cairn_spies::jobs::Account;
use serde::Deserialize;

use super::Source;
use crate::cli::range::{moment, now};
use crate::cli::remote::show;
use crate::cli::{Global, table};

const WEEK: Duration = Duration::from_secs(7 * 86_400);

/// List the jobs that have ended in a stretch of time, with totals for billing
///
/// A job counts whole, at its end, so two stretches that meet bill it once. With no --to, running jobs are listed too.
#[derive(clap::Args)]
pub struct Args {
    /// Only this user's, by name or number
    #[arg(long)]
    user: Option<String>,
    /// Only those of this account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// The first time: '2026-01-31 12:00' (UTC), Unix seconds, or 2h for that long ago [default: 7d before --to]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Time>,
    /// The time after the last, written like --from
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Option<Time>,
    /// Only this long before --to, or before now
    #[arg(long, value_name = "TIME", conflicts_with = "from")]
    last: Option<Span>,
    /// Print only the totals
    #[arg(long)]
    totals: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(Deserialize)]
struct List {
    #[serde(default)]
    jobs: Vec<Account>,
    totals: Vec<Account>,
    total: Account,
}

fn text(row: &Account, name: &str) -> String {
    row.text(name).map(String::from).or(row.count(name).map(|count| count.to_string())).unwrap_or_else(|| "-".into())
}

fn owner(row: &Account) -> String {
    text(row, if row.text("user").is_some() { "user" } else { "uid" })
}

/// In hours, and the energy in kWh.
fn billed(row: &Account) -> [String; 5] {
    ["node_seconds", "cpu_held_seconds", "cpu_seconds", "gpu_held_seconds", "energy_joules"].map(|name| {
        let (unit, mark) =
            (if name == "energy_joules" { 3.6e6 } else { 3600.0 }, if row.is_bound(name) { "+" } else { "" });
        row.number(name).map_or("-".into(), |amount| format!("{:.4}{mark}", amount / unit))
    })
}

impl List {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let job = |job: &Account| {
            let (ended, [_, _, cpu, gpu, _]) = (job.time("ended"), billed(job));
            let state = match job.count("exit_code") {
                _ if ended.is_none() => "running".into(),
                _ if job.get("complete").is_some_and(|complete| *complete == false) => "incomplete".into(),
                _ if job.text("within").is_some() => format!("billed in {}", text(job, "within")),
                code => code.map_or("ended".into(), |code| format!("exit {code}")),
            };
            let ended = ended.map_or("-".into(), |time| time.floor(Duration::from_secs(1)).to_string());
            let elapsed = job.number("elapsed_seconds").map_or("-".into(), duration);
            [
                text(job, "job"),
                owner(job),
                text(job, "account"),
                state,
                ended,
                elapsed,
                text(job, "nodes"),
                cpu,
                gpu,
                text(job, "name"),
            ]
        };
        let heading = ["JOB", "USER", "ACCOUNT", "STATE", "ENDED", "ELAPSED", "NODES", "CPU-H USED", "GPU-H", "NAME"];
        table::print(out, "", heading, self.jobs.iter().map(job))?;
        if self.totals.is_empty() {
            return writeln!(out, "no job has ended in that time");
        }
        let bill = |(account, user): (String, String), bill: &Account| {
            let [nodes, held, used, gpu, energy] = billed(bill);
            [account, user, text(bill, "jobs"), text(bill, "incomplete"), nodes, held, used, gpu, energy]
        };
        let bills = self.totals.iter().map(|it| bill((text(it, "account"), owner(it)), it));
        let heading = ["ACCOUNT", "USER", "JOBS", "INCOMPLETE", "NODE-H", "CPU-H HELD", "CPU-H USED", "GPU-H", "KWH"];
        let (lead, all) =
            (if self.jobs.is_empty() { "" } else { "\n" }, bill(("total".into(), String::new()), &self.total));
        table::print(out, lead, heading, bills.chain([all]))?;
        if self.total.list("lower_bounds").next().is_some() { writeln!(out, "+ marks a lower bound") } else { Ok(()) }
    }
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let Args { user, account, to, .. } = self;
        let from = self.from.unwrap_or_else(|| to.unwrap_or_else(now) - self.last.map_or(WEEK, |last| last.0));
        anyhow::ensure!(
            to.is_none_or(|to| from < to),
            "the range is empty: it starts at {from}, which is not before its end"
        );
        let mut answer = self.source.ask(global, &Question::List(Filter { user, account, from, to }))?;
        if let Some(answer) = answer.as_object_mut().filter(|_| self.totals) {
            answer.shift_remove("jobs");
        }
        let list = List::deserialize(&answer)?;
        show(global, &answer, |out| list.print(out))
    }
}
