//! What other tools, and people, see in an export.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rig::{Bench, assert_has, has, list};

/// The lines of `otfprint` by their record. It exits with 0 on damaged input too.
#[track_caller]
pub fn otf_records(bench: &Bench, name: &str) -> BTreeMap<String, Vec<String>> {
    let output = bench.run(&["otfprint", name]);
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    let mut records = BTreeMap::<_, Vec<_>>::new();
    for line in String::from_utf8(output.stdout).unwrap().lines().filter(|line| line.starts_with("(#")) {
        let record = line.split_whitespace().find_map(|word| word.strip_suffix(':')).unwrap();
        assert!(!record.contains("Unknown"), "{line}");
        records.entry(record.into()).or_default().push(line.into());
    }
    records
}

#[test]
fn otf_tools_read_every_record_plain_or_compressed() {
    if !has(&["otfprint", "otfprofile"]) {
        return;
    }
    let bench = Bench::with_steps();
    // More streams than one hexadecimal digit numbers.
    let report = bench.trace("out", &["sh", "-c", "./steps data 20000; for n in $(seq 17); do ./steps data 1; done"]);
    let events = report["events"].as_u64().unwrap() as usize;
    bench.ok(&["cairn", "trace", "export", "out", "--otf", "t.otf"]);
    let plain = otf_records(&bench, "t.otf");
    assert_eq!(["Enter", "Leave", "BeginFileOperation", "EndFileOperation"].map(|name| plain[name].len()), [events; 4]);
    assert_eq!(
        plain["EndFileOperation"].iter().filter(|line| line.contains("WRITE, flags EMPTY, bytes 100")).count(),
        20_017
    );
    assert_eq!(plain["BeginProcess"].len(), plain["DefProcess"].len());

    assert_has(
        &bench.exits(1, &["cairn", "trace", "export", "out", "--otf", "t", "--compress"]),
        "t.otf exists; pass --force",
    );
    bench.ok(&["cairn", "trace", "export", "out", "--otf", "t", "--compress", "--force"]);
    assert!(bench.dir.join("t.12.events.z").exists() && !bench.dir.join("t.12.events").exists());
    assert_eq!(otf_records(&bench, "t.otf"), plain);
    bench.ok(&["otfprofile", "-i", "t.otf", "--notex", "--csv", "-o", "profile"]);
    assert_has(&bench.read("profile.csv"), ";write;20000;");
}

#[test]
fn each_thread_has_a_stream_in_which_time_never_goes_back_and_calls_nest() {
    if !has(&["otfprint"]) {
        return;
    }
    let bench = Bench::new();
    bench.build(&["cc"], "awkward.c");
    bench.exits(42, &["cairn", "trace", "run", "--out", "out", "--max-size", "1MiB", "./awkward"]);
    bench.ok(&["cairn", "trace", "export", "out", "--otf", "t.otf"]);
    let mut entered = 0;
    for stream in bench.read("t.otf").lines().map(|line| line.split_once(':').unwrap().0) {
        let (text, mut stack) = (bench.read(&format!("t.{stream}.events")), Vec::new());
        let times = text.lines().filter(|line| !line.starts_with(char::is_uppercase));
        assert!(times.filter_map(|line| u64::from_str_radix(line, 16).ok()).is_sorted());
        for line in text.lines() {
            stack.extend(line.strip_prefix('E').inspect(|_| entered += 1));
            line.strip_prefix('L').into_iter().for_each(|left| assert_eq!(stack.pop(), Some(left)));
        }
        assert!(stack.is_empty() && text.ends_with("PE\n"));
    }
    assert_eq!(bench.report("out")["events"], entered);
    assert_eq!(
        bench.read("t.0.def").lines().filter(|line| line.starts_with("DP") && line.ends_with("\"PT1")).count(),
        4
    );
}

#[test]
fn an_event_has_its_time_file_offset_and_result() {
    let bench = Bench::new();
    bench.write("in", [0; 25]);
    bench.trace(
        "out",
        &["--include", ".", "sh", "-c", "dd if=in of=data bs=10 seek=3 conv=fsync status=none; cat none; :"],
    );
    let events = bench.events("out");
    let of = |name: &str| {
        let on_it = events.iter().filter(|event| event["args"]["file"] == bench.path(name));
        Value::from_iter(
            on_it.map(|it| json!([it["name"], it["args"]["offset"], it["args"]["bytes"], it["args"]["error"]])),
        )
    };
    let of_data = of("data");
    let writes =
        Vec::from_iter(of_data.as_array().unwrap().iter().filter(|event| event[0] == "write" || event[0] == "fsync"));
    assert_eq!(
        json!(writes),
        json!([["write", 30, 10, null], ["write", 40, 10, null], ["write", 50, 5, null], ["fsync", null, null, null]])
    );
    assert_eq!(of("none"), json!([["open", null, null, 2]]));
    let report = bench.report("out");
    let time = |event: &Value, name: &str| event[name].as_f64().unwrap();
    let writing: f64 = events.iter().filter(|event| event["name"] == "write").map(|event| time(event, "dur")).sum();
    assert!((writing / 1e6 - time(bench.file(&report, "data"), "write_seconds")).abs() < 1e-9);
    assert!(events.iter().map(|event| time(event, "ts")).is_sorted());
    assert!(time(events.last().unwrap(), "ts") <= 1e6 * time(&report, "seconds"));
}

#[test]
fn a_files_name_stays_text_everywhere() {
    let bench = Bench::new();
    let script = r#"echo >"$(printf 'a"\nDP9NM\\ <b>&\033[31m\377é')""#;
    let report = bench.trace("out", &["sh", "-c", script]);
    let name = "a\"\nDP9NM\\ <b>&\u{1b}[31m\\xffé";
    assert_eq!(bench.written(&report, name), [1, 1]);
    assert!(bench.events("out").iter().any(|event| event["args"]["file"] == bench.path(name)));
    assert_has(&bench.ok(&["cairn", "trace", "report", "out"]), r#"a"\nDP9NM\ <b>&\u{1b}[31m\xffé"#);
    bench.ok(&["cairn", "trace", "export", "out", "--otf", "t.otf", "--timeline", "t.svg"]);
    assert_has(&bench.read("t.svg"), "&lt;b&gt;&amp;");
    if has(&["otfprint"]) {
        let records = otf_records(&bench, "t.otf");
        assert_eq!(records["DefProcess"].len(), list(&report, "processes").len());
        assert_has(&records["DefFile"].concat(), r"a\x22\nDP9NM\ <b>&");
    }
}

#[test]
fn a_timeline_has_a_row_for_each_rank_and_colours_what_each_did() {
    let bench = Bench::with_steps();
    bench.write("in", [0; 100_000]);
    let script = "PMI_RANK=0 ./steps data 20000; PMI_RANK=1 dd if=in of=/dev/null bs=5 status=none";
    bench.trace("out", &["--include", ".", "sh", "-c", script]);
    bench.ok(&["cairn", "trace", "export", "out", "--timeline", "t.svg"]);
    let svg = bench.read("t.svg");
    assert!(svg.contains("\nrank 0\n") && svg.contains("\nrank 1\n"), "{svg}");
    bench.ok(&["cairn", "trace", "export", "out", "--timeline", "t.png", "--width", "800"]);
    let file = std::io::BufReader::new(std::fs::File::open(bench.dir.join("t.png")).unwrap());
    let mut reader = png::Decoder::new(file).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    assert_eq!(reader.next_frame(&mut pixels).unwrap().width, 800);
    // The columns that have a colour, in a row of 36 pixels below a heading of 62.
    let columns = |row: usize, colour: [u8; 3]| {
        let band = pixels.chunks(3).enumerate().skip(800 * (62 + 36 * row)).take(800 * 35);
        Vec::from_iter(band.filter(|(_, pixel)| *pixel == colour).map(|(at, _)| at % 800))
    };
    let (write, read) = ([213, 94, 0], [0, 114, 178]);
    assert_eq!((columns(0, read), columns(1, write)), (vec![], vec![]));
    assert!(columns(0, write).into_iter().max().unwrap() <= columns(1, read).into_iter().min().unwrap());
    let late = ["cairn", "trace", "export", "out", "--timeline", "late.png", "--from", "1h"];
    assert_has(&bench.exits(1, &late), "--from is after the end of the run");
    assert!(!bench.dir.join("late.png").exists());
}
