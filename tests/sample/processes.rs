//! `procs`, on made-up files.

use tempfile::TempDir;

use crate::{pick, run, tree};

/// A process's `stat` file. Times are in ticks, and memory is in pages.
fn process(pid: u32, name: &[u8], started: u32, cpu: u32, resident: u32) -> (String, Vec<u8>) {
    let rest = format!(") S 1 1 1 0 -1 0 7 0 3 0 {cpu} 0 900 900 20 0 4 0 {started} 8192 {resident} 0 0\n");
    (format!("proc/{pid}/stat"), [format!("{pid} (").as_bytes(), name, rest.as_bytes()].concat())
}

fn snapshot(processes: &[(u32, u32, u32, u32)]) -> TempDir {
    let file = |&(pid, started, cpu, resident)| process(pid, b"p", started, cpu, resident);
    tree(&processes.iter().map(file).collect::<Vec<_>>())
}

#[test]
fn the_busiest_since_the_last_sample_join_the_largest() {
    let before = snapshot(&[(1, 5, 9000, 1), (2, 5, 10, 2), (3, 5, 10, 999), (4, 5, 10, 3)]);
    let after = snapshot(&[(1, 5, 9001, 1), (2, 5, 260, 2), (3, 5, 10, 999), (4, 5, 20, 3)]);
    let records = run("procs --json --set top=1", &[before, after]).clean();
    assert_eq!(pick(&records, "pid,cpu_percent"), "1,null 3,null 2,250 3,0");
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let before = snapshot(&[(7, 100, 20, 1)]);
    // Process 8 is old, and was hidden, so nothing says when it used its CPU time.
    let after = snapshot(&[(7, 150, 30, 1), (8, 50, 5000, 1)]);
    let records = run("procs --json", &[before, after]).clean();
    assert_eq!(pick(&records, "pid,start_time,cpu_percent"), "7,1000,null 7,1500,30 8,500,null");
}

#[test]
fn a_name_may_hold_any_bytes() {
    let status = ("proc/1/status".into(), b"Name:\tUid: 9\nUid:\t1000\t0\t0\t0\n".to_vec());
    let io = ("proc/1/io".into(), b"read_bytes: 11\nwrite_bytes: 12\ncancelled_write_bytes: 13\n".to_vec());
    let root = tree(&[process(1, b"a) R (b\n\xff", 5, 2, 0), status, io, process(2, b"", 5, 1, 0)]);
    assert_eq!(
        pick(&run("procs --json", &[&root]).clean(), "name,state,uid,threads,user_time,major_faults,write_bytes"),
        "a) R (b\n\\xff,S,1000,4,20,3,12 ,S,null,4,10,3,null"
    );
    assert_eq!(run("procs", &[root]).out.lines().count(), 3);
}

#[test]
fn a_process_that_has_gone_is_no_error_and_a_damaged_one_is() {
    let other = |path: &str, content: &str| (path.into(), content.into());
    let gone = tree(&[process(1, b"p", 5, 2, 1), other("proc/2/comm", ""), other("proc/3/stat", "")]);
    assert_eq!(pick(&run("procs --json", &[gone]).clean(), "pid"), "1");
    let ran = run("procs --json", &[tree(&[process(1, b"p", 5, 2, 1), other("proc/2/stat", "2 (p) S 1 1")])]);
    ran.complained(1, "proc/2/stat, line 1: minflt is missing");
    assert_eq!(pick(&ran.records(), "pid"), "1");
}
