//! Draws simulated machines.

use std::time::Duration;

use cairn_core::graph::Graph;
use cairn_proto::{BatchBuilder, Field, Schema, Stamp, Time, Type, Value};

use super::*;
use crate::show::columns;

const MIB: f64 = 1024.0 * 1024.0;

fn batch(stream: &str, second: i64, fields: &str, rows: impl IntoIterator<Item = Vec<Value<'static>>>) -> Batch {
    let rows: Vec<_> = rows.into_iter().collect();
    let field = |(name, value): (&str, &Value<'_>)| match value {
        Value::Str(_) => Field::gauge(name, Type::Str),
        Value::U64(_) => Field::gauge(name, Type::U64),
        _ => Field::gauge(name, Type::F64),
    };
    let mut builder = BatchBuilder::new(Schema::new(stream, fields.split(' ').zip(&rows[0]).map(field)).unwrap());
    for values in rows {
        let time = Time(second * 1_000_000_000);
        let mut row = builder.row(Stamp { interval: Some(Duration::from_secs(1)), ..Stamp::event(time, "cn1") });
        values.into_iter().for_each(|value| _ = row.push(value));
    }
    builder.finish()
}

macro_rules! row {
    ($($value:expr),*) => { vec![$(Value::from($value)),*] };
}

/// One second of a machine whose even CPUs are busy and whose odd ones are idle. The two levels come first.
fn machine(second: i64, cpus: u64) -> Vec<Batch> {
    let net = [
        row!["lo", "loopback", 0.0, 0.0],
        row!["eth0", "physical", 2.0 * MIB, 512.0],
        row!["bond0", "virtual", 2.0 * MIB, 512.0],
    ];
    let disks = [row!["sda", "disk", 0.0, 8.0 * MIB, 250.0], row!["sda1", "partition", 0.0, 8.0 * MIB, 250.0]];
    let procs = (0..20_u64).map(|n| row!["求解器\x1b[2J with a very long name", 100 + n, 99.5, 400.0 * MIB, 4_u64]);
    vec![
        batch("mem", second, "total used cached", [row![4096.0 * MIB, 1024.0 * MIB, 512.0 * MIB]]),
        batch("load", second, "load1 load5 load15 running threads", [row![1.5, 1.0, 0.25, 2_u64, 300_u64]]),
        batch("cpu_rates", second, "busy total user system", [row![1000.0, 2000.0, 800.0, 200.0]]),
        batch("net_rates", second, "interface kind rx_bytes tx_bytes", net),
        batch("disk_rates", second, "device kind read_bytes write_bytes busy_time", disks),
        batch("core_rates", second, "cpu busy total", (0..cpus).map(|n| row![n, (1 - n % 2) as f64, 1.0])),
        batch("cpu.info", second, "model cpus", [row!["Simulated 9000", cpus]]),
        batch("procs", second, "name pid cpu_percent resident threads", procs),
    ]
}

fn drawn(batches: &[Batch], width: usize, height: usize, colour: bool) -> Vec<String> {
    let mut latest = Latest::default();
    batches.iter().for_each(|batch| latest.add(batch));
    view::draw(&latest, Look { width, height, colour, unicode: true })
}

#[test]
fn the_built_in_graph_passes_its_check_and_a_stranger_on_the_screen_does_not() {
    let registry = crate::registry().sink::<Screen>();
    Graph::parse(GRAPH, &registry).unwrap();
    let wrong = Graph::parse("[spies.net]\n[stones.s]\nkind = 'screen'\nfrom = 'net'", &registry).unwrap_err();
    assert!(format!("{wrong:?}").contains("cannot show `net`"), "{wrong:?}");
}

#[test]
fn a_small_machine_is_laid_out_in_full() {
    let lines = drawn(&machine(61, 2), 79, 18, false);
    let expected = "\
cairn   cn1  2 CPUs  Simulated 9000                                00:01:01 UTC

CPU     ■■■■■■■■■■■■■············  50.0%  user 40%  system 10%
        0   ■■■■■■■■■■■■■■■■■■■■■■■■ 100%  1   ························   0%
Memory  ■■■■■■···················  25.0%  1.0 GiB of 4.0 GiB  cache 512.0 MiB
Load    1.50 1 min  1.00 5 min  0.25 15 min  2 of 300 threads running

Network                              in          out      packets         lost
eth0                          2.0 MiB/s      512 B/s            -            -
bond0                         2.0 MiB/s      512 B/s            -            -
lo                                0 B/s        0 B/s            -            -

Disk                               read        write     requests         busy
sda                               0 B/s    8.0 MiB/s            -        25.0%

Process                             CPU       memory      threads          pid
求解器\\u{1b}[2J with a ve…        99.5%    400.0 MiB            4          100";
    assert_eq!(lines[..17].join("\n"), expected);
}

#[test]
fn every_machine_fits_every_terminal_and_names_cannot_steer_it() {
    for cpus in [1, 2, 7, 64, 256, 4096] {
        let batches = machine(0, cpus);
        for (width, height) in [(1, 1), (9, 3), (20, 50), (40, 10), (79, 23), (300, 90)] {
            let lines = drawn(&batches, width, height, false);
            assert!(lines.len() <= height, "{cpus} CPUs in {width}x{height}");
            for line in lines {
                assert!(columns(&line) <= width && !line.contains(char::is_control), "{line:?} in {width}");
            }
        }
    }
}

#[test]
fn each_of_256_cores_shows_on_a_standard_terminal_with_room_for_the_rest() {
    let screen = drawn(&machine(0, 256), 79, 23, false).join("\n");
    assert_eq!(screen.matches("█▁").count(), 128, "{screen}");
    assert!(["eth0", "sda", "99.5%"].iter().all(|part| screen.contains(part)), "{screen}");
}

#[test]
fn colour_ends_on_the_line_where_it_starts() {
    let lines = drawn(&machine(0, 8), 79, 23, true);
    assert!(lines[2].contains("\x1b[32m"));
    for line in lines {
        assert_eq!(line.matches('\x1b').count(), 2 * line.matches("\x1b[0m").count(), "{line:?}");
    }
}

#[test]
fn a_stream_that_has_gone_quiet_is_not_shown_as_current() {
    let screen = drawn(&[&machine(0, 2)[..], &machine(10, 2)[..2]].concat(), 79, 23, false).join("\n");
    assert!(screen.contains("1.0 GiB of 4.0 GiB") && screen.contains("Simulated"), "{screen}");
    assert!(!screen.contains("50.0%") && !screen.contains("eth0"), "{screen}");
}

#[test]
fn a_pipe_gets_one_line_a_second_with_nothing_counted_twice() {
    let mut out = Vec::new();
    let mut sink = Plain::new(&mut out);
    // The first second has no rates yet, and the third has no disks.
    for batch in [&machine(0, 2)[..2], &machine(1, 2), &machine(2, 2)[..4], &machine(3, 2)].concat() {
        sink.write(&batch).unwrap();
        sink.flush().unwrap();
    }
    drop(sink);
    let text = String::from_utf8(out).unwrap();
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let levels = "load 1.50 memory 1.0 GiB of 4.0 GiB";
    assert_eq!(lines.len(), 4, "{text}");
    assert_eq!(lines[0], format!("00:00:00Z cpu - {levels} network in - out - disk read - write -"));
    assert_eq!(
        lines[1],
        format!("00:00:01Z cpu 50.0% {levels} network in 2.0 MiB/s out 512 B/s disk read 0 B/s write 8.0 MiB/s")
    );
}
