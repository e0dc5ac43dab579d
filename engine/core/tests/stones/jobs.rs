//! `reduce` and `tag`, and the lines of RUR.

use cairn_core::jobs::write_rur;
use cairn_proto::{Batch, Field, Time, Type};
use cairn_spies::jobs::Account;
use cairn_spies::jobs::fields::Stream;
use serde_json::{Value, json};

use crate::rig::{Rig, event, graph, refused, schema, tick};

fn records(stream: Stream, host: &str, seconds: f64, rows: Value) -> Batch {
    let accounts: Vec<Account> = serde_json::from_value(rows).unwrap();
    Account::batch("jobs", stream.columns().map(|(spec, _)| spec.field()), event(host, seconds), &accounts).unwrap()
}

/// The final record of job 7 on one of three nodes, with some fields changed.
fn node(host: &str, fields: Value) -> Batch {
    let mut record = json!({
        "job": "7", "source": "hook", "uid": 500, "nodes_expected": 3, "cpus": 2, "cpu_seconds": 10.0, "lower_bounds": [],
        "started": "1970-01-01T00:00:00Z", "ended": "1970-01-01T00:00:10Z",
    });
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    records(Stream::Ended, host, 10.0, json!([record]))
}

fn reduce(keys: &str) -> Rig {
    Rig::of(&graph(&format!("spies.jobs = {{}}\nstones.out = {{ kind = 'reduce', from = 'jobs', {keys} }}")), "out")
}

#[test]
fn a_job_is_reduced_when_its_last_node_has_come_and_a_repeat_counts_once() {
    let mut rig = reduce(
        "set = { least = 'min(cpu_seconds)', mean = 'mean(cpu_seconds)', spread = 'histogram(cpu_seconds, [15])', \
         hosts = 'each(host)', rss = 'each(max_rss_bytes)', failed = 'sum(exit_code > 0)' }",
    );
    rig.push_on(0, node("a", json!({"max_rss_bytes": 5, "exit_codes": ["0:0"], "exit_code": 0})));
    rig.push_on(0, node("a", json!({})));
    rig.push_on(0, node("b", json!({"max_rss_bytes": 9, "exit_codes": ["1:0", "0:0"], "exit_code": 1})));
    assert_eq!(rig.take("job"), json!([]));
    rig.push_on(0, node("c", json!({"cpu_seconds": 40.0, "ended": "1970-01-01T00:00:10.5Z"})));
    assert_eq!(
        rig.take(
            "cpu_seconds cpus max_rss_bytes exit_codes ended lower_bounds complete least mean spread hosts rss failed"
        ),
        json!([[
            60.0,
            6,
            9,
            ["0:0", "1:0"],
            "1970-01-01T00:00:10.5Z",
            ["max_rss_bytes"],
            true,
            10.0,
            20.0,
            [2.0, 1.0],
            ["a", "b", "c"],
            [5, 9, null],
            1
        ]])
    );
}

#[test]
fn a_missing_node_gives_lower_bounds_and_a_revision_even_after_a_restart() {
    let mut rig = reduce("set = { mean = 'mean(cpu_seconds)', median = 'quantile(cpu_seconds, 0.5)' }");
    ["a", "b"].into_iter().for_each(|host| rig.push_on(0, node(host, json!({}))));
    rig.advance(Time::MAX);
    assert_eq!(rig.promised, crate::rig::time(10));
    rig.sleep(61);
    let fields = "time nodes complete revision cpu_seconds lower_bounds mean";
    assert_eq!(rig.take(fields), json!([[10, 2, false, 0, 20.0, ["cpu_seconds", "cpus"], 10.0]]));
    rig.restart();
    rig.sleep(6 * 86_400);
    rig.push_on(0, node("c", json!({"cpu_seconds": 40.0})));
    assert_eq!(rig.take(fields), json!([[10, 3, true, 1, 60.0, [], 20.0]]));
    rig.sleep(61);
    assert_eq!(rig.stone.deadline(), None);
}

#[test]
fn another_attempt_or_owner_is_another_job_and_a_further_step_with_no_hooks_is_not() {
    let mut rig = reduce("wait = '1s'");
    let later = "1970-01-01T00:01:00Z";
    rig.push_on(0, node("a", json!({})));
    rig.push_on(0, node("b", json!({"attempt": 1})));
    rig.push_on(0, node("c", json!({"uid": 501})));
    rig.push_on(0, node("a", json!({"source": "cgroup", "started": later, "ended": later})));
    rig.finish(Time::MAX);
    assert_eq!(
        rig.take("uid attempt nodes cpus cpu_seconds"),
        json!([[500, null, 1, 2, 20.0], [500, 1, 1, 2, 10.0], [501, null, 1, 2, 10.0]])
    );
}

#[test]
fn more_jobs_than_it_holds_are_all_given() {
    let mut rig = reduce("wait = '1h'");
    for job in 0..5000 {
        rig.sleep(0.001);
        rig.push_on(0, node("a", json!({"job": job.to_string()})));
    }
    assert!((904..2000).contains(&rig.batches.len()));
    rig.finish(Time::MAX);
    assert_eq!(rig.batches.len(), 5000);
}

#[test]
fn a_flood_of_complete_jobs_does_not_push_out_one_that_waits() {
    let mut rig = reduce("wait = '1h'");
    rig.push_on(0, node("a", json!({"nodes_expected": 2})));
    for job in 100..5100 {
        rig.sleep(0.001);
        rig.push_on(0, node("a", json!({"job": job.to_string(), "nodes_expected": 1})));
    }
    rig.batches.clear();
    rig.push_on(0, node("b", json!({"nodes_expected": 2})));
    assert_eq!(rig.take("job cpu_seconds"), json!([["7", 20.0]]));
}

#[test]
fn wrong_keys_are_refused() {
    refused("kind = 'reduce', from = 'cpu'", "has not the final records");
    refused("kind = 'reduce', from = 'a', set = { cpus = 'sum(x)' }", "already has a field `cpus`");
    refused("kind = 'tag', from = ['cpu', 'load']", "and then the list of jobs");
}

#[test]
fn a_record_is_tagged_by_its_gpu_user_or_cpu_or_else_by_the_only_job_of_its_time() {
    let mut rig = Rig::of(&graph("spies.jobs = {}\nstones.out = { kind = 'tag', from = ['a', 'jobs.info'] }"), "out");
    let (one, two) = (
        json!({"job": "1", "uid": 5, "cpu_list": "0-1", "gpu_uuids": ["GPU-a"]}),
        json!({"job": "2", "uid": 6, "cpu_list": "2"}),
    );
    for (seconds, jobs) in [(10.0, json!([one])), (20.0, json!([one, two])), (30.0, json!([{}]))] {
        rig.push_on(1, records(Stream::Info, "h", seconds, jobs));
    }
    rig.restart();
    let plain = schema([Field::gauge("x", Type::U64)]);
    rig.push(
        &plain,
        [("h", 5), ("h", 15), ("other", 15), ("h", 25), ("h", 35)].map(|(host, time)| (tick(host, time), json!([1]))),
    );
    assert_eq!(rig.take("job"), json!([[null], ["1"], [null], [null], [null]]));
    for (field, ty, values) in [
        ("uuid", Type::Str, json!(["GPU-a", "GPU-b"])),
        ("uid", Type::U64, json!([6, 0])),
        ("cpu", Type::U64, json!([1, 3])),
    ] {
        rig.push(
            &schema([Field::key(field, ty)]),
            values.as_array().unwrap().iter().map(|value| (tick("h", 25), json!([value]))),
        );
    }
    assert_eq!(rig.take("job"), json!([["1"], [null], ["2"], [null], ["1"], [null]]));
}

#[test]
fn rur_lines_have_its_keys_and_units_and_no_command_can_forge_one() {
    let fields = json!({
        "command": "'x, plugin: energy\n' -v", "user_seconds": 10.0, "system_seconds": 0.0, "max_rss_bytes": 962_560, "read_bytes": 107_480,
        "exit_codes": ["0:0"], "core_dumped": false, "energy_joules": 318.2, "lower_bounds": ["energy_joules"],
    });
    let batch = node("a", fields);
    let lead = "1970-01-01T00:00:10.000000+00:00 a RUR 0 cairn [RUR@34] uid: 500, apid: 0, jobid: 7, \
                cmdname: x\\x2c\\x20plugin\\x3a\\x20energy\\x0a, plugin: ";
    assert_eq!(
        write_rur(batch.record(0), true).replace(lead, ""),
        "taskstats ['utime', 10000000, 'stime', 0, 'max_rss', 940, 'rchar', 107480, 'exitcode:signal', ['0:0'], 'core', 0]\n\
         energy ['energy_used', 318, 'lower_bounds', ['energy_joules']]\n\
         timestamp APP_START 1970-01-01T00:00:00UTC APP_STOP 1970-01-01T00:00:10UTC\n"
    );
}
