//! The `tau` spy.

use std::path::Path;

use crate::harness::{CAIRN, Process, captured, records, until};
use crate::{Ran, pick, run, tree};

fn profile(calls: u32) -> String {
    format!(
        "3 templated_functions_MULTI_PAPI_FP_OPS\n# Name Calls Subrs Excl Incl ProfileCalls\n\
         \"main\" 1 {calls} 1.5E+03 4000 0 GROUP=\"TAU_DEFAULT\" \n\"say \"hi\" 2 \" {calls} 0 2500 2500 0 GROUP=\"A|B\" \n\
         \"main => say\" {calls} 0 2500 2500 0 GROUP=\"TAU_CALLPATH\" \n0 aggregates\n2 userevents\n\
         # eventname numevents max min mean sumsqr\n\"Size\" 2 8 4 6 80\n\"Never\" 0 0 1.79E+308 0 0\n"
    )
}

fn tau(stream: &str, dir: impl AsRef<Path>) -> Ran {
    run(&format!("tau{stream} --json --set path={}", dir.as_ref().display()), &[] as &[&Path])
}

#[test]
fn timers_paths_and_events_go_to_their_own_streams() {
    let dir = tree(&[("ada/7/MULTI__PAPI_FP_OPS/profile.3.0.1", profile(2)), ("profile.txt", "other".into())]);
    std::os::unix::fs::symlink("ada/7/MULTI__PAPI_FP_OPS/profile.3.0.1", dir.path().join("profile.0.0.0")).unwrap();
    assert_eq!(
        pick(&tau("", &dir).clean(), "run,node,thread,metric,name,groups,calls,exclusive"),
        "ada/7,3,1,PAPI_FP_OPS,main,TAU_DEFAULT,1,1500 ada/7,3,1,PAPI_FP_OPS,say \"hi\" 2 ,A|B,2,2500"
    );
    assert_eq!(pick(&tau(".paths", &dir).clean(), "name"), "main => say");
    assert_eq!(pick(&tau(".events", &dir).clean(), "name,count,min,max"), "Size,2,4,8 Never,0,null,null");
    let old = "1 templated_functions\n# Name\n\"main\" 1 0 5 5 0\n0 aggregates\n";
    assert_eq!(pick(&tau("", tree(&[("dump.0.0.0", old)])).clean(), "run,metric,inclusive,groups"), ".,TIME,5,null");
    tau("", tree(&[("profile.0.0.0", old.replace("5 5", "5 x"))])).complained(1, "line 3 is");
    let odd = tree(&[("profile.0.0.0", old.replace("1 0 5 5", "1e30 0 -5 5"))]);
    assert_eq!(pick(&tau("", odd).clean(), "calls,exclusive,inclusive"), "null,null,5");
}

#[test]
fn each_dump_is_read_once_and_only_when_it_is_whole() {
    let (dir, mut command) = (tree(&[("dump.0.0.0", profile(1))]), std::process::Command::new(CAIRN));
    let spy = Process::start(
        command.args(["sample", "tau", "--json", "--count=1200", "--every=50ms", "--set", "path=."]).current_dir(&dir),
    );
    let calls = |count| until("there are more", || Some(records(&spy.stdout())).filter(|all| all.len() >= count));
    calls(2);
    std::fs::write(dir.path().join("dump.0.0.0"), &profile(5)[..200]).unwrap();
    spy.logs("it is cut short");
    std::fs::write(dir.path().join("dump.0.0.0"), profile(5)).unwrap();
    calls(4);
    std::fs::write(dir.path().join("profile.0.0.0"), profile(9)).unwrap();
    assert_eq!(pick(&calls(6), "calls"), "1 1 1 5 1 9");
}

#[test]
fn the_timers_of_each_captured_rank_add_up_to_its_whole_time() {
    let Some(data) = captured() else { return };
    let timers = tau("", data.join("tau-hatchet")).clean();
    for node in 0..4 {
        let own = || timers.iter().filter(|timer| timer["node"] == node);
        let root = own().find(|timer| timer["name"] == ".TAU application").unwrap();
        assert_eq!(own().map(|timer| timer["exclusive"].as_f64().unwrap()).sum::<f64>(), root["inclusive"]);
        assert!(root["ran_on"].is_string() && (node != 1 || root["inclusive"] == 55329.0));
        assert!(root["written"].is_u64() && (node != 1 || root["started"] == 1_614_611_761_044_783_u64));
    }
    assert!(!tau(".paths", data.join("tau-hatchet")).clean().is_empty());
}
