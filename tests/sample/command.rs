//! What `cairn sample` does for any spy.

use cairn_spies::{Pace, Sample, SpyError};

use crate::fidelity::{SPIES, blueprint, stamp};
use crate::{pick, run, sample, tree};

const HERE: &[&str] = &[];
const LOAD: &str = "1 2 3 4/5 6\n";

#[test]
fn every_spy_reads_this_host_with_no_complaint() {
    for spy in SPIES {
        let ran = run(&format!("{spy} --json --rate --every 20ms"), HERE);
        // A container may have no block device.
        let no_disks = spy == "disk" && ran.code == 0 && ran.out.is_empty();
        assert!(no_disks || !ran.clean().is_empty(), "{spy}");
    }
}

#[test]
fn every_field_has_a_note_and_only_this_hosts_small_files_are_read_on_the_nodes_thread() {
    for spy in SPIES {
        let (own, other) = (blueprint(spy, "").outline, blueprint(spy, "root = '/host'").outline);
        assert_eq!((own.pace == Pace::Quick, own.reads.len()), (spy != "procs", 0), "{spy}");
        assert_eq!((other.pace, other.reads), (Pace::Blocking, vec!["/host".into()]), "{spy}");
        assert_eq!(own.shape.open, spy == "vmstat");
        for field in own.shape.schema.fields().iter().chain(own.info.iter().flat_map(|info| info.schema.fields())) {
            assert!(own.notes.iter().any(|(name, note)| *name == field.name && note.ends_with('.')), "{field:?}");
        }
    }
}

#[test]
fn a_missing_file_is_unsupported_until_it_appears() {
    let root = tree(&[("other", "")]);
    let start =
        |spy| blueprint(spy, &format!("root = '{}'", root.path().display())).build(&Default::default()).unwrap();
    let mut out = Sample::new(stamp());
    for spy in SPIES {
        assert!(matches!(start(spy).sample(&mut out), Err(SpyError::Unsupported(_))), "{spy}");
    }
    let mut load = start("load");
    load.sample(&mut out).unwrap_err();
    std::fs::create_dir(root.path().join("proc")).unwrap();
    std::fs::write(root.path().join("proc/loadavg"), LOAD).unwrap();
    load.sample(&mut out).unwrap();
    assert_eq!(out.batches[0].record(0).get("threads").as_u64(), Some(5));
}

#[test]
fn the_proc_directory_itself_serves_as_a_root() {
    let root = tree(&[("host_proc/loadavg", LOAD)]);
    assert_eq!(pick(&run("load --json", &[root.path().join("host_proc")]).clean(), "load15"), "3");
}

#[test]
fn count_says_how_many_samples_are_printed() {
    assert_eq!(pick(&run("sequence --json --count 3 --every 1ms", HERE).clean(), "seq"), "0 1 2");
    assert_eq!(run("sequence --json --count 3 --every 1ms --rate", HERE).clean().len(), 3);
    assert_eq!(sample("load --count 2", "loadavg", &[LOAD; 3]).clean().len(), 2);
}

#[test]
fn a_file_is_read_to_its_end_and_its_bad_lines_are_counted() {
    let lines: String = (0..20_000).map(|n| if n == 2 { "{\n".into() } else { format!("{{\"n\":{n}}}\n") }).collect();
    let dir = tree(&[("in.jsonl", lines)]);
    let arguments = format!("file --json --set path={}/in.jsonl", dir.path().display());
    let ran = run(&arguments, HERE);
    ran.complained(1, "1 piece was rejected");
    assert_eq!(ran.records().len(), 19_999);
    assert_eq!(pick(&run(&format!("{arguments} --count 2"), HERE).records(), "n"), "0 1");
}

#[test]
fn wrong_usage_names_the_cause() {
    for (arguments, code, complaint) in [
        ("cpus", 2, "did you mean `cpu`?"),
        ("procs --set topp=3", 2, "did you mean `top`?"),
        ("procs --set top=0", 2, "must be from 1"),
        ("procs --set top=many", 2, "`top`: "),
        ("load --info", 2, "no capability records"),
        ("sequence --root /", 2, "takes no `--root`"),
        ("cpu --root /no/such/dir", 1, "cannot read the directory /no/such/dir"),
    ] {
        run(arguments, HERE).complained(code, complaint);
    }
}
