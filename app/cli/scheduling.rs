//! The flags that keep a daemon out of the jobs' way.

use anyhow::{Context, bail};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(clap::Args)]
#[command(next_help_heading = "Keeping out of the jobs' way")]
pub struct Scheduling {
    /// Run only on these CPUs, such as 0 or 0-1,64
    #[arg(long, value_name = "LIST", value_parser = cpu_list)]
    cpus: Option<Cpus>,
    /// Run at this nice value; 19 is the lowest priority
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-20..=19))]
    nice: Option<i32>,
}

#[derive(Clone)]
struct Cpus(Vec<usize>);

fn cpu_list(text: &str) -> Result<Cpus, String> {
    let number = |text: &str| {
        let cpu = text.trim().parse::<usize>().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU);
        cpu.ok_or_else(|| format!("`{text}` is not a CPU's number, from 0 to {}", CpuSet::MAX_CPU - 1))
    };
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match number(first)?..=number(last)? {
            range if range.is_empty() => return Err(format!("`{part}` runs backwards")),
            range => cpus.extend(range),
        }
    }
    Ok(Cpus(cpus))
}

impl Scheduling {
    /// Linux keeps both settings for each thread, and a new thread inherits them, so this must come before any starts.
    pub fn apply(&self) -> anyhow::Result<()> {
        if let Some(Cpus(cpus)) = &self.cpus {
            let mut set = CpuSet::new();
            cpus.iter().for_each(|&cpu| set.set(cpu));
            // The kernel leaves out those that it cannot give, and fails only if that is all of them.
            let given = match sched_setaffinity(None, &set) {
                Err(rustix::io::Errno::INVAL) => CpuSet::new(),
                result => result.and_then(|()| sched_getaffinity(None)).context("cannot apply --cpus")?,
            };
            if let Some(cpu) = cpus.iter().find(|&&cpu| !given.is_set(cpu)) {
                bail!("--cpus names CPU {cpu}, which is absent, offline or outside this process's cpuset");
            }
        }
        if let Some(nice) = self.nice {
            let refused = || format!("cannot apply --nice {nice}; raising a priority needs CAP_SYS_NICE");
            rustix::process::setpriority_process(None, nice).with_context(refused)?;
        }
        Ok(())
    }
}
