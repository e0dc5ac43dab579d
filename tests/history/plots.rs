//! `cairn plot`, on stores whose every value is known.

use std::collections::HashSet;
use std::process::{Command, Output};
use std::time::Duration;

use cairn::record::{BatchBuilder, Field, Mono, Overflow, Role, Schema, Stamp, Time, Type, Value};
use cairn_store::{Retention, Writer};
use serde_json::{Value as Json, json};

use crate::harness::CAIRN;

/// 2027-01-15T08:00:00Z.
const START: i64 = 1_800_000_000;

/// A sample at `seconds` after the start, from a host that started `up` seconds before that start.
fn sample(host: &str, seconds: f64, interval: f64, up: f64) -> Stamp<'_> {
    let (time, clock) = (Time(START * 1_000_000_000 + (seconds * 1e9) as i64), Mono(((seconds + up) * 1e9) as u64));
    Stamp { time, host, clock: Some(clock), interval: Some(Duration::from_secs_f64(interval)) }
}

fn tick(host: &str, second: u64) -> Stamp<'_> {
    sample(host, second as f64, 1.0, 1000.0)
}

/// A stopped ranger's directory, with the table `t`.
struct Kept(tempfile::TempDir);

impl Kept {
    fn new(fields: impl IntoIterator<Item = Field>, fill: impl FnOnce(&mut BatchBuilder)) -> Kept {
        let (dir, mut builder) = (tempfile::tempdir().unwrap(), BatchBuilder::new(Schema::new("t", fields).unwrap()));
        fill(&mut builder);
        std::fs::create_dir(dir.path().join("history")).unwrap();
        let mut writer = Writer::open(&dir.path().join("history/s.db"), Retention { age: None, bytes: None }).unwrap();
        writer.write(builder.finish());
        writer.commit(b"", Time(0)).unwrap();
        Kept(dir)
    }

    /// `args` is split at spaces.
    fn run(&self, args: &str) -> Output {
        let mut command = Command::new(CAIRN);
        command.arg("plot").args(args.split(' ')).current_dir(self.0.path());
        command.env_clear().env("CAIRN_DIR", self.0.path()).output().unwrap()
    }

    #[track_caller]
    fn ok(&self, args: &str) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{args}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The series of the seconds `from..to`.
    #[track_caller]
    fn series(&self, args: &str, (from, to): (i64, i64), steps: usize) -> Vec<Json> {
        let args = format!("t {args} --json --from {} --to {} --steps {steps}", START + from, START + to);
        serde_json::from_str::<Json>(&self.ok(&args)).unwrap()["series"].as_array().unwrap().clone()
    }

    fn file(&self, args: &str, name: &str) -> Vec<u8> {
        self.ok(&format!("{args} --out {name}"));
        std::fs::read(self.0.path().join(name)).unwrap()
    }
}

/// To six decimals, with `-` for a gap.
fn shown(values: &Json) -> String {
    let one = |value: &Json| value.as_f64().map_or("-".into(), |value| ((value * 1e6).round() / 1e6).to_string());
    Vec::from_iter(values.as_array().unwrap().iter().map(one)).join(" ")
}

#[test]
fn a_step_has_the_mean_by_interval_and_the_extremes_and_a_gap_is_null() {
    let kept = Kept::new([Field::gauge("x", Type::F64).unit("W")], |rows| {
        // A zoom takes ten samples of the second second, which must not count tenfold.
        rows.row(tick("a", 0)).push(10.0);
        (0..10).for_each(|at| _ = rows.row(sample("a", 1.0 + f64::from(at) / 10.0, 0.1, 9.0)).push(30.0));
        rows.row(tick("a", 2)).push(Value::Null);
        rows.row(tick("a", 5)).push(0.0);
    });
    let series = &kept.series("x", (0, 8), 4)[0];
    assert_eq!(["mean", "min", "max"].map(|name| shown(&series[name])), ["20 - 0 -", "10 - 0 -", "30 - 0 -"]);
    assert_eq!(series["unit"], "W");
}

#[test]
fn a_range_between_two_samples_has_the_value_that_holds_there() {
    let kept = Kept::new([Field::gauge("x", Type::U64), Field::counter("n")], |rows| {
        (0..3u32).for_each(|at| _ = rows.row(sample("a", f64::from(at * 60), 60.0, 9.0)).push(at).push(at * at * 60));
    });
    let series = kept.series("x n", (70, 74), 4);
    assert_eq!([shown(&series[0]["mean"]), shown(&series[1]["mean"])], ["1 1 1 1", "3 3 3 3"]);
}

#[test]
fn a_counter_is_a_rate_through_a_wrap_and_has_none_over_a_reboot_or_an_outage() {
    let narrow = Field::counter("n").unit("bytes").role(Role::Counter { bits: 8, overflow: Overflow::Wraps });
    let kept = Kept::new([narrow], |rows| {
        for (second, total) in [(0, 200), (1, 240), (2, 24), (3, 34), (7, 200), (8, 205)] {
            rows.row(tick("a", second)).push(total);
        }
        for (second, total) in [(9.0, 1), (10.0, 4)] {
            rows.row(sample("a", second, 1.0, -8.0)).push(total);
        }
    });
    let series = &kept.series("n", (1, 11), 10)[0];
    assert_eq!((shown(&series["mean"]).as_str(), &series["unit"]), ("40 40 10 - - - 5 5 3 3", &json!("bytes/s")));
    let series = &kept.series("n --raw", (1, 5), 4)[0];
    assert_eq!((shown(&series["mean"]).as_str(), &series["unit"]), ("240 24 34 -", &json!("bytes")));
}

fn fans() -> Kept {
    let speeds = Field::gauge("speeds", Type::Array(cairn::record::Scalar::U64));
    Kept::new([Field::key("side", Type::Str), speeds, Field::gauge("model", Type::Str)], |rows| {
        for (host, side) in [("cn10", "left"), ("cn9", "right"), ("cn9", "left"), ("cn1", "top")] {
            rows.row(tick(host, 0)).push(side).push(vec![1u64, 2]).push("m");
        }
    })
}

#[test]
fn series_are_chosen_by_host_key_and_index_and_come_in_natural_order() {
    let series = fans().series("speeds --on cn[9-10] --where side=left --where side=top --where index=1", (0, 1), 1);
    let found = Json::from_iter(series.iter().map(|it| json!([it["host"], it["keys"], it["mean"]])));
    let keys = json!({ "index": "1", "side": "left" });
    assert_eq!(found, json!([["cn9", keys, [2.0]], ["cn10", keys, [2.0]]]));
}

#[test]
fn what_cannot_be_drawn_is_refused_with_the_cause() {
    let kept = fans();
    for (args, cause) in [
        ("tt speeds", "table `tt`"),
        ("t speed", "did you mean `speeds`"),
        ("t model", "`model` is text"),
        ("t side", "`side` is a key"),
        ("t speeds --where sid=left", "did you mean `side`"),
        ("t speeds --where host=cn1", "--on"),
        ("t speeds --where side=under", "no values of `speeds` where side is `under`"),
        ("t speeds --from 2020-01-01 --to 2020-01-02 --out a.png", "the table has records from 2027-01-15T08:00:00Z"),
        ("t speeds --out a.gif", ".png or .svg"),
        ("t speeds --out absent/a.svg", "cannot write absent/a.svg"),
        ("t speeds --out a.png --width 40", "raise --width"),
        ("t speeds --out a.png --height 40", "raise --height"),
    ] {
        let output = kept.run(args);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{args}: {said}");
    }
    assert!(!kept.0.path().join("a.png").exists());
}

/// A minute of `x` on each host, with nothing from 20 s to 40 s. The last host has the highest.
fn with_a_gap(hosts: &[String]) -> Kept {
    Kept::new([Field::gauge("x", Type::U64).unit("bytes")], |rows| {
        for (at, host) in hosts.iter().enumerate() {
            (0..20)
                .chain(40..60)
                .for_each(|second| _ = rows.row(tick(host, second)).push((at as u64 * 60 + second) << 26));
        }
    })
}

#[test]
fn a_picture_leaves_a_gap_empty() {
    let kept = with_a_gap(&["a".into()]);
    for style in ["t x", "t x --heatmap"] {
        let file = kept.file(&format!("{style} --width 600 --height 300"), "a.png");
        let mut reader = png::Decoder::new(std::io::Cursor::new(file)).read_info().unwrap();
        let mut pixels = vec![0; 600 * 300 * 3];
        assert_eq!(reader.next_frame(&mut pixels).map(|frame| (frame.width, frame.height)).unwrap(), (600, 300));
        // Axes and text are grey.
        let coloured =
            pixels.chunks(3).enumerate().filter(|(_, it)| it[0].abs_diff(it[2]).max(it[0].abs_diff(it[1])) > 8);
        let columns: HashSet<usize> = coloured.map(|(at, _)| at % 600).collect();
        assert!((90..170).chain(390..470).all(|x| columns.contains(&x)), "{style}");
        assert!((240..320).all(|x| !columns.contains(&x)), "{style}");
    }
    let svg = String::from_utf8(kept.file("t x", "a.svg")).unwrap();
    assert_eq!(svg.matches("<polyline").count(), 2);
    assert!([" GiB\n", "08:00:30", "2027-01-15", "UTC"].iter().all(|text| svg.contains(text)), "{svg}");
    let text = kept.ok("t x --heatmap --width 76");
    let row = text.lines().nth(1).unwrap().split_once('┤').unwrap().1;
    assert_eq!((row.len(), row.matches(' ').count()), (60, 20), "{text}");
}

#[test]
fn a_hosts_name_stays_text() {
    let kept = with_a_gap(&["<b>&\x1b[2J\n\u{ffff}".into(), "磁盘磁盘磁盘磁盘磁盘".into()]);
    for style in ["t x", "t x --heatmap"] {
        let (svg, text) = (String::from_utf8(kept.file(style, "a.svg")).unwrap(), kept.ok(style));
        assert!(svg.contains("&lt;b&gt;&amp;\\u{1b}[2J\\n") && !svg.contains(['\x1b', '\u{ffff}']), "{svg}");
        assert!(text.contains("<b>&") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn a_thousand_hosts_fit_a_terminal_and_the_highest_are_named() {
    let kept = with_a_gap(&Vec::from_iter((1..=1000).map(|number| format!("cn{number}"))));
    for (style, words) in [("t x", "* cn1000   o cn999"), ("t x", "994 others"), ("t x --heatmap", "series a row")] {
        let text = kept.ok(&format!("{style} --width 80 --height 24"));
        assert!(text.lines().count() <= 24 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
        assert!(text.contains(words), "{text}");
    }
}
