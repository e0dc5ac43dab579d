//! What Slurm's variables say about a job, in a prolog, an epilog or the job's own processes.

use super::Account;

type Variable<'a> = &'a dyn Fn(&str) -> Option<String>;

fn first(variable: Variable<'_>, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(&format!("SLURM_{name}")).filter(|value| !value.is_empty()))
}

fn number(variable: Variable<'_>, names: &[&str]) -> Option<u64> {
    first(variable, names)?.parse().ok()
}

/// The count of a list such as `72(x2)`, if all nodes have the same.
fn of_each_node(list: &str) -> Option<u64> {
    let mut counts = list.split(',').map(|item| item.split('(').next()?.parse().ok());
    let count = counts.next()??;
    counts.all(|other| other == Some(count)).then_some(count)
}

/// What a job's owner may claim, since any process can set its own variables.
pub fn claimed(variable: Variable<'_>) -> Account {
    let (text, number) = (|names| first(variable, names), |names| number(variable, names));
    let is_script = text(&["STEP_ID"]).is_none();
    let cpus = text(&["JOB_CPUS_PER_NODE"]).and_then(|list| of_each_node(&list));
    let cpus = cpus.or(number(&["CPUS_ON_NODE"]).filter(|_| is_script));
    let each = number(&["MEM_PER_CPU"]).zip(cpus).map(|(each, cpus)| each.saturating_mul(cpus));
    let mebibytes = number(&["MEM_PER_NODE"]).or(each).filter(|&mebibytes| mebibytes > 0);
    let limit =
        number(&["JOB_END_TIME"]).zip(number(&["JOB_START_TIME"])).and_then(|(end, start)| end.checked_sub(start));
    let mut facts = Account::default();
    facts.set("name", text(&["JOB_NAME"])).set("partition", text(&["JOB_PARTITION"]));
    facts.set("array_job", text(&["ARRAY_JOB_ID"])).set("array_task", text(&["ARRAY_TASK_ID"]));
    facts.set("attempt", number(&["JOB_RESTART_COUNT", "RESTART_COUNT"]));
    facts.set("nodelist", text(&["JOB_NODELIST", "NODELIST"])).set("nodes_expected", number(&["JOB_NUM_NODES"]));
    facts.set("cpus", cpus).set("memory_limit_bytes", mebibytes.and_then(|count| count.checked_mul(1 << 20)));
    facts.set("time_limit_seconds", limit.map(|seconds| seconds as f64));
    // A step on another node inherits the script's list, which is that of the script's node.
    facts.set("gpu_list", text(if is_script { &["JOB_GPUS"] } else { &["STEP_GPUS"] }));
    facts
}

/// What a prolog or an epilog is told.
pub fn told(variable: Variable<'_>) -> Account {
    let mut facts = claimed(variable);
    facts.set("job", first(variable, &["JOB_ID", "JOBID"])).set("uid", number(variable, &["JOB_UID"]));
    facts.set("user", first(variable, &["JOB_USER"])).set("account", first(variable, &["JOB_ACCOUNT"]));
    let exit = first(variable, &["JOB_EXIT_CODE2"]).and_then(|pair| {
        let (code, signal) = pair.split_once(':')?;
        Some(super::process::exit_code(code.parse().ok()?, signal.parse().ok()?))
    });
    facts.set("exit_code", exit);
    facts
}

/// What differs for the step that a process is in.
pub(super) fn of_step(variable: Variable<'_>) -> Account {
    let mut facts = Account::default();
    facts.set("nodelist", first(variable, &["STEP_NODELIST"])).set("cpus", number(variable, &["CPUS_ON_NODE"]));
    facts.set("nodes_expected", number(variable, &["STEP_NUM_NODES"]));
    facts
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpus_are_known_only_where_every_node_has_as_many() {
        assert_eq!(["72(x2)", "4", "72(x2),36", ""].map(super::of_each_node), [Some(72), Some(4), None, None]);
    }
}
