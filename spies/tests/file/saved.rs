//! Files as people save them, and files that are wrong.

use std::path::Path;

use crate::{Run, configure, read};

const CLEAN: &str = "time,host,disk,load\n2024-03-01T12:00:00Z,cn1,sdé,0.5\n2024-03-01T12:00:01Z,cn2,sdb,\n";
const RECORDS: [&str; 2] = [
    r#"{"time":"2024-03-01T12:00:00Z","host":"cn1","disk":"sdé","load":0.5}"#,
    r#"{"time":"2024-03-01T12:00:01Z","host":"cn2","disk":"sdb","load":null}"#,
];

#[test]
fn every_way_of_saving_a_table_gives_the_same_records() {
    let quoted = CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect();
    let texts: [String; 18] = [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n \n,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', ";").replace('.', ","),
        format!("sep=^\n{}", CLEAN.replace(',', "^")),
        format!("Disks, March\nHost,cn1\nTime,noon\n\n{CLEAN}"),
        CLEAN.replace("time,host", "#Time,HOST"),
        CLEAN.replace("sdb,", "sdb,NA"),
        CLEAN.replacen("0.5\n", "0.5\n\u{feff}time,host,disk,load\n", 1),
        quoted,
        RECORDS.join("\n"),
        format!("\u{feff}{}\r\n\r\n", RECORDS.join("\r\n").replace("null", "NaN")),
    ];
    for text in texts {
        let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.clone().into_bytes(), little, big] {
            let run = read(bytes, "");
            assert_eq!((run.json(), &run.error), (RECORDS.map(String::from).to_vec(), &None), "{text:?}");
            run.complains(&[]);
        }
    }
}

#[test]
fn a_header_is_found_without_a_time_column() {
    for text in ["x,y\n1,a\n2,b", "A title\n\nx;y\n1;a\n2;b", "A title,\nx,y\n1,a\n2,b", "x\n1\n2", "x,host\n1,a\n2,b"]
    {
        assert_eq!(read(text, "").column("x"), "1 2", "{text:?}");
    }
    assert_eq!(read("x,scope\na,host\nb,job", "").column("x"), r#""a" "b""#);
}

#[test]
fn a_lone_column_with_decimal_commas_needs_only_its_mark() {
    for keys in ["delimiter = ';'", "decimal = ','"] {
        assert_eq!(read("x\r\n0,5\r\n-1.001,5\r\n", keys).column("x"), "0.5 -1001.5", "{keys}");
    }
    assert_eq!(read("0,5\n1,5\n", "decimal = ','\ncolumns = ['x']").column("x"), "0.5 1.5");
    let late = read(format!("x\n{}0,5\n", "1\n".repeat(300)), "decimal = ','");
    assert!(late.column("x").ends_with(" 0.5"));
    assert_eq!(read("x,y\n0,5\n1,6\n", "decimal = ','").column("y"), "5 6");
    assert_eq!(read("0,5\n1,6\n", "decimal = ','\ncolumns = ['x', 'y']").column("y"), "5 6");
    let advice = "line 2: the line has 2 cells, and the header has 1; set `decimal = \",\"` if it is one number";
    read("x\n0,5\n1,5\n", "").complains(&[advice, "line 3"]);
}

#[test]
fn a_record_with_no_time_or_host_gets_the_present_and_this_host() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
    let (before, run, after) = (now(), read("x\n1\n", ""), now());
    let stamp = run.out.batches[0].record(0).stamp();
    assert!((before..=after).contains(&stamp.time.0));
    assert_eq!((stamp.host, stamp.clock), ("here", None));
}

#[test]
fn a_bad_line_is_named_and_the_rest_is_read() {
    let run = read(b"time,x\r\n1,1\r\n2\r\nsoon,3\r\n4,f\x1bur\r\n5,\"5\r\n6,6\r\n7,\xe9\r\n,8\r\n9,9,9\r\n10,10", "");
    assert_eq!(run.column("x"), "1 6 10");
    run.complains(&[
        "line 3: the line has 1 cell, and the header has 2",
        "line 4: `soon` is not a time",
        "line 5: `f\\u{1b}ur` in `x` is not a number",
        "line 8: the line is not UTF-8",
        "line 6: a quote is never closed",
        "line 9: the time is missing",
        "line 10: the line has 3 cells",
    ]);
    let run = read("{\"x\":1}\n{\"x\":\n[1]\n{\"x\":1,\"x\":2}\n{\"\":1}\n{\"x\":2}", "");
    assert_eq!(run.column("x"), "1 2");
    run.complains(&[
        "line 2: the line is not one whole JSON object",
        "line 3",
        "`x` appears twice",
        "line 5: the name",
    ]);
}

#[test]
fn lines_and_columns_are_bounded() {
    let run = read(format!("x\n1\n{}\n{}\n2\n", "9".repeat(5 << 20), "1,".repeat(9000)), "");
    assert_eq!(run.column("x"), "1 2");
    run.complains(&["line 3: the line is longer than 4 MiB", "line 4: the line has more than 8194 cells"]);
    let run = read((0..2000).map(|n| format!("{{\"k{n}\":1}}\n")).collect::<String>(), "");
    run.complains(&[]);
    assert!(run.out.batches.iter().all(|batch| batch.schema().fields().len() < 300));
}

#[test]
fn a_new_header_starts_other_columns() {
    let run = read("time,host,x\n1,a,1\ntime,host,y\n2,a,b\n3,a,c\ntime,host,y,x\n4,a,d,2\n", "");
    assert_eq!((run.column("x").as_str(), run.column("y").as_str()), ("1 null null 2", r#"null "b" "c" "d""#));
}

#[test]
fn no_column_hides_another() {
    let run = read("at,time,x,x,,x_2\n1,a,1,2,3,4\n", "time = 'at'");
    let fields = r#""time_":"a","x":1,"x_3":2,"column_5":3,"x_2":4}"#;
    assert!(run.json()[0].ends_with(fields), "{:?}", run.json());
}

#[test]
fn a_file_that_cannot_be_read_ends_with_the_cause_and_the_cure() {
    read("1,2\n3,4\n", "").fails("`columns = [...]`");
    assert_eq!(read("1,2\n3,4\n", "columns = ['x', 'y']").column("x"), "1 3");
    read(CLEAN, "time = 'tiem'").fails("did you mean `time`?");
    read(CLEAN, "counters = ['laod']").fails("did you mean `load`?");
    read("[\n{\"x\":1}\n]", "").fails("jq -c");
    read(b"\x1f\x8b\x08", "").fails("zcat");
    assert_eq!(read(b"x\ncaf\xe9\n", "encoding = 'windows-1252'").column("x"), "\"café\"");
    let mut run = Run::open(Path::new("/nowhere/in.csv"), "");
    run.until(|run| run.out.ended);
    run.fails("cannot read /nowhere/in.csv: No such file");
}

#[test]
fn every_wrong_key_is_reported() {
    let keys = "path = ''\ntimezone = 'Mars'\ntime_format = '%H'\ntypes = { x = 'strng' }\nencoding = 'morse'\n\
                keys = ['k']\ncounters = ['k']\ndelimiter = 'a'";
    assert_eq!(configure(keys).unwrap_err().len(), 7);
}

#[test]
fn ldms_files_read() {
    let Some(data) = std::env::var_os("CAIRN_TEST_DATA") else {
        return println!("skipped: ldms_files_read needs CAIRN_TEST_DATA");
    };
    for name in ["diskstats.csv", "netdev.csv"] {
        let path = Path::new(&data).join("ldms-store-csv").join(name);
        let mut run = Run::open(&path, "time = '#Time'\nhost = 'ProducerName'");
        run.until(|run| run.out.ended);
        run.complains(&[]);
        let text = std::fs::read_to_string(path).unwrap();
        assert_eq!(run.json().len(), text.lines().count() - 1);
        for (record, line) in run.out.batches.iter().flat_map(|batch| batch.records()).zip(text.lines().skip(1)) {
            // The file repeats the microseconds of the time in a column of their own.
            assert_eq!(Some(record.time().0 % 1_000_000_000 / 1000), record.get("Time_usec").as_i64());
            assert_eq!(Some(record.host()), line.split(',').nth(2));
        }
    }
}

#[test]
fn no_jumble_of_likely_pieces_panics_or_hangs() {
    let pieces = [
        "time", "host", "x", ",", ",", ";", "\t", "\n", "\n", "\r", "\"", "1", "0,5", "é", "{", "}", ":", " ", "sep=",
        "[", "]",
    ];
    let (mut state, mut records) = (1_u64, 0);
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    for round in 0..5000 {
        let text: String = (0..below(30)).map(|_| pieces[below(pieces.len())]).collect();
        let run = read(&text, ["", "columns = ['time', '', 'x']", "delimiter = ' '"][round % 3]);
        assert!(run.json().len() <= text.split(['\n', '\r']).count(), "{text:?}");
        records += run.json().len();
    }
    assert!(records > 0);
}

#[test]
fn a_heading_may_have_a_line_break_and_a_title_a_stray_quote() {
    let wrapped = read(CLEAN.replace("disk", "\"disk,\n\"\"name\"\"\""), "");
    assert_eq!(wrapped.json(), RECORDS.map(|record| record.replace("disk", r#"disk,\n\"name\""#)));
    assert_eq!(read(format!("Disks of 3.5\"\n{CLEAN}and 2.5\"\n"), "").json(), RECORDS);
}
