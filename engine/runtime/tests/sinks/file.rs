//! The `file` sink, on real files.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use cairn_core::sink::{Blueprint, Sink, Site};
use cairn_core::stones::{Input, Setup};
use cairn_proto::kind::Shape;
use cairn_proto::{Batch, BatchBuilder, Field, Scalar, Schema, Stamp, Time, Type, Value};
use cairn_runtime::registry;
use cairn_spies::Sample;
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::tempdir;

use crate::numbers;

const T: &str = "1970-01-01T00:00:00Z";

fn configure(keys: &str, inputs: &[Batch]) -> Result<Blueprint, String> {
    let kind = *registry().sinks().iter().find(|kind| kind.about.name == "file").unwrap();
    let shapes = inputs.iter().map(|batch| Shape::closed(batch.schema().clone())).collect();
    let mut problems = Vec::new();
    let found =
        kind.configure(&keys.parse().unwrap(), &Setup::new("out", vec![Input::new("s", shapes)]), &mut problems);
    found.ok_or_else(|| problems.iter().map(ToString::to_string).collect())
}

fn open(top: impl AsRef<Path>, keys: &str) -> Box<dyn Sink> {
    configure(keys, &[]).unwrap().build(&Site::new("out", "here", top.as_ref())).unwrap()
}

fn write(top: impl AsRef<Path>, keys: &str, batches: &[Batch]) {
    let mut sink = open(top, keys);
    batches.iter().for_each(|batch| sink.write(batch).unwrap());
    sink.commit(&[]).unwrap();
}

/// The name and text of each file, in order of name.
fn files(top: impl AsRef<Path>) -> Vec<(String, String)> {
    let paths = fs::read_dir(top).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let read = |path: &Path| (path.file_name().unwrap().display().to_string(), fs::read_to_string(path).unwrap());
    let mut files: Vec<_> = paths.map(|path| read(&path)).collect();
    files.sort();
    files
}

fn csv(field: &str, values: impl IntoIterator<Item = u64>) -> String {
    values.into_iter().fold(format!("time,host,{field}\n"), |text, value| format!("{text}{T},a,{value}\n"))
}

fn texts(top: impl AsRef<Path>) -> Vec<String> {
    files(top).into_iter().map(|(_, text)| text).collect()
}

#[test]
fn the_spy_reads_back_what_the_sink_wrote() {
    let words = "plain||007|12|-3|1e5|true|NA|none| pad |a,b|0,1|1,234.5|−1,5|say \"hi\"|one\ntwo\r\n\r\n```\n|=1+1|'=x|'y|\
                 [1]|[kworker]|@a|\tx|é\u{fffd}|time|\u{feff}|1.5\u{a0}";
    let types = [Type::Str, Type::I64, Type::U64, Type::F64, Type::Bool, Type::Array(Scalar::Str)];
    let fields = ["=text", "a,b", "7", "Time", "b", "list"].into_iter().zip(types);
    let mut builder = BatchBuilder::new(Schema::new("s", fields.map(|(name, ty)| Field::gauge(name, ty))).unwrap());
    let mut batches = Vec::new();
    for word in words.split('|') {
        let stamp = Stamp::event(Time(1_700_000_000_000_000_001), "007");
        builder.row(stamp).push(word).push(i64::MIN).push(u64::MAX).push(1.234).push(true).push(vec![Some(word), None]);
        builder.row(stamp).set(3, 1e300).set(5, Value::Array(Vec::new()));
        batches.push(builder.finish());
    }
    let json = |batches: &[Batch]| batches.iter().flat_map(Batch::records).map(|r| r.to_string()).collect::<Vec<_>>();
    // Each word alone too, where no neighbour shows that the column is text.
    for batches in batches.chunks(1).chain([&batches[..]]) {
        for name in ["out.csv", "out.jsonl"] {
            let top = tempdir().unwrap();
            write(&top, &format!("path = '{name}'"), batches);
            let kind = *registry().spies().iter().find(|kind| kind.about.name == "file").unwrap();
            let keys = format!("path = {:?}", top.path().join(name)).parse().unwrap();
            let mut spy = kind.configure("s", &keys, &mut Vec::new()).unwrap().build(&Default::default()).unwrap();
            let mut out = Sample::new(Stamp::event(Time(0), "here"));
            while !out.ended {
                spy.sample(&mut out).unwrap();
            }
            assert_eq!(json(&out.batches), json(batches), "{name}: {:?}", out.complaints);
        }
    }
}

#[test]
fn text_is_never_a_formula_and_numbers_stay_numbers() {
    let schema = Schema::new("s", [Field::key("t", Type::Str), Field::gauge("n", Type::I64)]).unwrap();
    let (top, mut builder) = (tempdir().unwrap(), BatchBuilder::new(schema));
    builder.row(Stamp::event(Time(0), "+a")).push("=cmd(\"x\")").push(-1);
    builder.row(Stamp::event(Time(0), "a"));
    write(&top, "path = 'out.csv'\nstream_field = 'stream'", &[builder.finish()]);
    assert_eq!(texts(&top), [format!("time,host,t,n,stream\n{T},\"'+a\",\"'=cmd(\"\"x\"\")\",-1,s\n{T},a,,,s\n")]);
}

#[test]
fn the_stream_field_hides_no_other() {
    let top = tempdir().unwrap();
    write(&top, "path = 'out'\nstream_field = 'n'", &[numbers("a", "n", [1])]);
    assert_eq!(texts(&top), [format!("{{\"time\":\"{T}\",\"host\":\"a\",\"n\":1,\"_n\":\"s\"}}\n")]);
}

#[test]
fn other_columns_go_to_a_file_of_their_own() {
    let top = tempdir().unwrap();
    write(&top, "path = 'out.csv'", &[numbers("a", "n", [1]), numbers("a", "m", [2]), numbers("a", "n", [3])]);
    write(&top, "path = 'out.csv'", &[numbers("a", "m", [4]), numbers("a", "n", [5])]);
    assert_eq!(texts(&top), [csv("n", [1, 3, 5]), csv("m", [2, 4])]);
}

#[test]
fn names_cannot_leave_the_directory_or_share_a_file() {
    let (top, long) = (tempdir().unwrap(), "é".repeat(200));
    let hosts = ["cn1.site", "..", "../x", ".._x", "", "{stream}", &long, &long[2..]];
    write(&top, "path = '{stream}/{host}'", &[Batch::concat(&hosts.map(|host| numbers(host, "n", [1])))]);
    let files = files(top.path().join("s"));
    assert_eq!((files.len(), files[7].0.as_str()), (hosts.len(), "cn1.site"));
}

#[test]
fn rotation_keeps_the_newest_files_within_their_size() {
    let top = tempdir().unwrap();
    fs::write(top.path().join("out.1.csv"), "not rotated").unwrap();
    let keys = format!("path = 'out.csv'\nrotate_size = {}\nkeep = 2", csv("n", [1, 2]).len());
    write(&top, &keys, &[numbers("a", "n", 1..=3)]);
    write(&top, &keys, &[numbers("a", "n", 4..=9)]);
    assert_eq!(texts(&top), ["not rotated".into(), csv("n", [5, 6]), csv("n", [7, 8]), csv("n", [9])]);
}

#[test]
fn an_old_file_is_rotated() {
    let top = tempdir().unwrap();
    let mut sink = open(&top, "path = 'out.csv'\nrotate_age = '1ns'");
    for n in 1..=2 {
        sink.write(&numbers("a", "n", [n])).and_then(|()| sink.commit(&[])).unwrap();
    }
    assert_eq!(texts(&top), [csv("n", [1]), csv("n", [2])]);
}

#[test]
fn a_file_that_is_moved_away_starts_again_with_its_header() {
    let top = tempdir().unwrap();
    let mut sink = open(&top, "path = 'out.csv'");
    sink.write(&numbers("a", "n", [1])).and_then(|()| sink.flush()).unwrap();
    fs::rename(top.path().join("out.csv"), top.path().join("old.csv")).unwrap();
    sink.write(&numbers("a", "n", [2])).and_then(|()| sink.commit(&[])).unwrap();
    assert_eq!(texts(&top), [csv("n", [1]), csv("n", [2])]);
}

#[test]
fn a_crash_at_any_byte_leaves_no_torn_record() {
    for name in ["out.csv", "out.jsonl"] {
        let (keys, whole) = (format!("path = '{name}'"), tempdir().unwrap());
        let record = [numbers("a\nb", "n", [12])];
        let [one, two, three] = [(); 3].map(|()| {
            write(&whole, &keys, &record);
            texts(&whole).remove(0)
        });
        for cut in 0..=two.len() {
            let top = tempdir().unwrap();
            fs::write(top.path().join(name), &two[..cut]).unwrap();
            write(&top, &keys, &record);
            // JSON shows that it is whole without its line end.
            let reach = cut + usize::from(name == "out.jsonl");
            let kept = [&one, &two].iter().filter(|text| text.len() <= reach).count();
            assert_eq!(&texts(&top)[0], [&one, &two, &three][kept], "{name} cut at {cut}");
        }
    }
}

#[test]
fn an_error_takes_back_what_was_not_committed_even_across_a_rotation() {
    let top = tempdir().unwrap();
    let mut sink = open(&top, &format!("path = '{{host}}.csv'\nrotate_size = {}", csv("n", [1, 2]).len()));
    sink.write(&numbers("a", "n", [1])).and_then(|()| sink.commit(&[])).unwrap();
    sink.write(&numbers("a", "n", 2..=5)).and_then(|()| sink.flush()).unwrap();
    fs::create_dir(top.path().join("b.csv")).unwrap();
    let error = sink.write(&numbers("b", "n", [6])).and_then(|()| sink.flush()).unwrap_err();
    assert!(error.to_string().contains("b.csv: Is a directory"), "{error}");
    assert_eq!(texts(&top), [csv("n", [1]), String::new()]);
}

/// Runs a test again in a process of its own after the shell commands `setup`, and gives its output. It gives `None` there.
fn in_child(test: &str, setup: &str) -> Option<String> {
    if std::env::var_os("CAIRN_TEST_CHILD").is_some() {
        return None;
    }
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{setup}\nexec \"$0\" --exact file::{test}")]).arg(std::env::current_exe().unwrap());
    let output = command.env("CAIRN_TEST_CHILD", "1").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("ok. 1 passed"), "{text}");
    Some(text)
}

#[test]
fn a_write_that_runs_out_of_room_leaves_only_what_was_committed() {
    if in_child("a_write_that_runs_out_of_room_leaves_only_what_was_committed", "trap '' XFSZ; ulimit -f 8").is_none() {
        let top = tempdir().unwrap();
        let mut sink = open(&top, "path = 'out.csv'");
        sink.write(&numbers("a", "n", [1])).and_then(|()| sink.commit(&[])).unwrap();
        sink.write(&numbers("a", "n", [2])).and_then(|()| sink.flush()).unwrap();
        sink.write(&numbers("a", "n", 3..1000)).and_then(|()| sink.commit(&[])).unwrap_err();
        assert_eq!(texts(&top), [csv("n", [1])]);
    }
}

#[test]
fn sinks_on_standard_output_keep_their_lines_whole_and_under_their_headers() {
    let Some(text) = in_child("sinks_on_standard_output_keep_their_lines_whole_and_under_their_headers", "") else {
        println!();
        let print =
            |name| (0..20).for_each(|_| write("", "path = '-'\nformat = 'csv'", &[numbers(name, name, 0..500)]));
        return std::thread::scope(|scope| drop(["a", "b"].map(|name| scope.spawn(move || print(name)))));
    };
    let (mut field, mut records) = ("", 0);
    for line in text.lines() {
        match line.split(',').collect::<Vec<_>>()[..] {
            [_, "host", name] => field = name,
            [T, host, n] if host == field && n == (records % 500).to_string() => records += 1,
            _ => {}
        }
    }
    assert_eq!(records, 2 * 20 * 500);
}

#[test]
fn pipes_and_devices_take_records() {
    let top = tempdir().unwrap();
    let path = top.path().join("pipe.csv");
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    let reader = std::thread::spawn(move || {
        let mut text = String::new();
        fs::File::open(path).unwrap().read_to_string(&mut text).map(|_| text)
    });
    write(&top, "path = 'pipe.csv'", &[numbers("a", "n", [1]), numbers("a", "m", [2])]);
    assert_eq!(reader.join().unwrap().unwrap(), csv("n", [1]) + &csv("m", [2]));
    write(&top, "path = '/dev/null'\nrotate_size = 1", &[numbers("a", "n", 1..9)]);
}

#[test]
fn check_names_what_cannot_work() {
    let inputs = [numbers("a", "n", []), numbers("a", "m", [])];
    for (keys, cause) in [
        ("path = 'out.csv'", "put `{stream}` in the path"),
        ("path = '{hots}'", "did you mean `{host}`?"),
        ("path = 'out/'", "must name a file"),
        ("path = 'out.parquet'", "does not write"),
        ("path = '-'\nrotate_age = '1h'", "cannot be rotated"),
        ("path = 'out'\nrotate_size = 0", "more than zero"),
        ("path = 'out'\nkeep = 1", "nothing is rotated"),
        ("path = 'out'\nstream_field = 'm'", "already"),
    ] {
        assert!(configure(keys, &inputs).unwrap_err().contains(cause), "{keys}");
    }
    assert_eq!(configure("path = '{stream}.csv'", &inputs).unwrap().outline.writes, [Path::new("{stream}.csv")]);
}
