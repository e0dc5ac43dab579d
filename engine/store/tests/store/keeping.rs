//! What goes in comes out, for as long as it is to be kept.

use std::time::Duration;

use cairn_proto::{Batch, BatchBuilder, Field, Mono, Scalar, Schema, Stamp, Time, Type, Value};
use cairn_store::{History, Retention, Writer};
use serde_json::json;

use crate::{Place, ask, at, commit, load};

fn value(random: &mut fastrand::Rng, ty: Type, style: u8, row: u64) -> Value<'static> {
    let number = match style % 5 {
        0 => 7,
        1 => row * 4096,
        2 => row * row,
        3 => random.choice([0, 1, 1 << 63, u64::MAX, (1 << 63) - 1]).unwrap(),
        _ => random.u64(..),
    };
    match ty {
        _ if style >= 5 && random.u8(..10) < style - 4 || style == 11 => Value::Null,
        Type::Bool => (number % 2 == 1).into(),
        Type::I64 => number.cast_signed().into(),
        Type::U64 => number.into(),
        Type::F64 if style % 5 < 3 => (number as f64 / 100.0).into(),
        Type::F64 => f64::from_bits(number).into(),
        Type::Str => Value::Str(["", "a \"b\"\n", "\0", "磁盘"][number as usize % 4].into()),
        Type::Array(item) => {
            Value::Array((0..random.u64(..5)).map(|at| value(random, item.into(), style, row + at)).collect())
        }
    }
}

/// Every bit of every record, in an order that does not depend on how they are batched.
fn bits(batches: &[Batch]) -> Vec<String> {
    let records = batches.iter().flat_map(Batch::records);
    let mut all: Vec<_> = records.map(|it| format!("{:?} {:?}", it.stamp(), it.fields().collect::<Vec<_>>())).collect();
    all.sort();
    all
}

#[test]
fn every_bit_of_any_record_comes_back_before_and_after_it_is_sealed() {
    let scalars = [Scalar::Bool, Scalar::I64, Scalar::U64, Scalar::F64, Scalar::Str];
    let types: Vec<Type> = scalars.into_iter().flat_map(|item| [item.into(), Type::Array(item)]).collect();
    for seed in 0..12 {
        let (mut random, place, mut written) = (fastrand::Rng::with_seed(seed), Place::new(), Vec::new());
        let field = |(at, &ty): (usize, &Type)| {
            if at as u64 == seed { Field::key(format!("f{at}"), ty) } else { Field::gauge(format!("f{at}"), ty) }
        };
        let mut rows = BatchBuilder::new(Schema::new("any", types.iter().enumerate().map(field)).unwrap());
        for round in 0..6 {
            let mut writer = place.writer();
            for row in round * 200..round * 200 + random.u64(1..200) {
                let time = if random.u8(..50) == 0 { Time(random.i64(..i64::MAX)) } else { at(row as i64) };
                let clock = random.bool().then(|| Mono(random.u64(1..)));
                let mut record =
                    rows.row(Stamp { time, host: ["a", "b 'c'"][row as usize % 2], clock, interval: None });
                for (at, &ty) in types.iter().enumerate() {
                    record.push(value(&mut random, ty, (seed as u8 + at as u8 / 2) % 12, row));
                }
            }
            written.push(rows.finish());
            commit(&mut writer, written.last().cloned());
            assert_eq!(bits(&place.scan("any")), bits(&written), "seed {seed}");
        }
        assert_eq!(bits(&place.scan("any")), bits(&written), "seed {seed}");
    }
}

#[test]
fn records_and_checkpoint_are_committed_together_or_not_at_all() {
    let place = Place::new();
    let mut writer = place.writer();
    assert_eq!(writer.checkpoint().unwrap(), None);
    writer.write(load(1..=1, 0..5));
    writer.commit(b"five", at(0)).unwrap();
    writer.write(load(1..=1, 5..9));
    assert_eq!(place.ask("SELECT count(*) FROM load"), json!([[5]]));

    // The first writer is as good as dead: another has taken its place.
    let mut successor = place.writer();
    assert!(writer.commit(b"nine", at(0)).unwrap_err().0.contains("another writer"));
    drop(writer);
    assert_eq!(successor.checkpoint().unwrap().as_deref(), Some(&b"five"[..]));
    commit(&mut successor, [load(1..=1, 5..7)]);
    drop(successor);
    assert_eq!(place.ask("SELECT count(*), count(DISTINCT n) FROM load"), json!([[7, 7]]));
}

#[test]
fn a_reader_sees_one_moment_while_records_are_sealed_under_it() {
    let place = Place::new();
    let mut writer = place.writer();
    commit(&mut writer, [load(1..=2, 0..10)]);
    let history = place.history();
    commit(&mut writer, [load(1..=2, 10..20)]);
    drop(writer);
    assert_eq!(ask(&history, "SELECT count(*) FROM load"), Ok(json!([[20]])));
    assert_eq!(place.ask("SELECT count(*) FROM load"), json!([[40]]));
}

#[test]
fn small_blocks_are_joined_as_they_add_up() {
    let place = Place::new();
    (0..130).for_each(|round| place.fill([load(1..=1, round * 10..round * 10 + 10)]));
    let sizes: Vec<usize> = place.scan("load").iter().map(Batch::len).collect();
    assert_eq!(sizes, [600, 600, 80, 10, 10]);
}

#[test]
fn old_records_go_with_their_fields_and_young_ones_stay() {
    let place = Place::new();
    let mut old = BatchBuilder::new(Schema::new("load", [Field::gauge("gone", Type::U64)]).unwrap());
    old.row(Stamp::event(at(-10), "cn9")).push(1);
    let retention = Retention { age: Some(Duration::from_secs(1200)), bytes: None };
    commit(&mut Writer::open(&place.file(), retention).unwrap(), [old.finish(), load(1..=2, 0..3000)]);
    assert_eq!(place.history().tables()[0].columns.len(), 4);

    Writer::open(&place.file(), retention).unwrap().commit(b"", at(3100)).unwrap();
    // The limit is at second 1900, and a block spans a quarter of `retain`.
    assert_eq!(place.ask("SELECT min(n), count(*) FROM load"), json!([[1800, 2400]]));
    assert_eq!(place.history().tables()[0].columns.len(), 3);
}

#[test]
fn a_store_stays_within_its_size_and_keeps_the_newest() {
    let (place, most, mut random) = (Place::new(), 1 << 20, fastrand::Rng::with_seed(1));
    let mut writer = Writer::open(&place.file(), Retention { age: None, bytes: Some(most) }).unwrap();
    let mut rows =
        BatchBuilder::new(Schema::new("noise", (0..100).map(|at| Field::counter(format!("f{at}")))).unwrap());
    for second in 0..6000 {
        let mut row = rows.row(Stamp::event(at(second), "cn1"));
        (0..100).for_each(|_| _ = row.push(random.u64(..)));
        if second % 100 == 99 {
            commit(&mut writer, [rows.finish()]);
        }
    }
    drop(writer);
    let size = std::fs::metadata(place.file()).unwrap().len();
    assert!((most / 4..=most).contains(&size), "{size}");
    let contiguous = "SELECT max(time), count(*) = max(seconds(time)) - min(seconds(time)) + 1 FROM noise";
    assert_eq!(place.ask(contiguous), json!([[at(5999).to_string(), 1]]));
}

#[test]
fn a_backup_has_what_was_committed_and_overwrites_nothing() {
    let (place, copy) = (Place::new(), Place::new());
    place.fill([load(1..=3, 0..700)]);
    let mut writer = place.writer();
    commit(&mut writer, [load(1..=3, 700..710)]);
    assert_eq!(cairn_store::backup(place.dir(), copy.dir(), |_, _, _| {}).unwrap(), [copy.file()]);
    commit(&mut writer, [load(1..=3, 710..720)]);
    assert_eq!(copy.ask("SELECT count(*) FROM load"), json!([[2130]]));
    assert_eq!(copy.writer().checkpoint().unwrap().unwrap(), b"checkpoint");
    assert!(cairn_store::backup(place.dir(), copy.dir(), |_, _, _| {}).unwrap_err().0.contains("exists already"));
}

/// The file has blocks and recent records as format 1 wrote them. It must never be written again.
#[test]
fn a_store_of_format_1_opens_whole() {
    let place = Place::new();
    std::fs::write(place.file(), include_bytes!("format-1.db")).unwrap();
    let check = |history: History| {
        assert_eq!(
            ask(&history, "SELECT count(*), sum(n), sum(level), sum(state = 'odd') FROM load"),
            Ok(json!([[1420, 503_390, 2130.0, 1]]))
        );
        let odd = json!([["2026-01-01T00:00:00Z", "cn1", true, -1, 0.1, 0.300_000_000_000_000_04, ["a", null], null]]);
        assert_eq!(ask(&history, "SELECT * FROM odd"), Ok(odd));
        assert_eq!(history.warnings(), [""; 0]);
    };
    check(place.history());
    assert_eq!(place.writer().checkpoint().unwrap().unwrap(), b"checkpoint");
    check(place.history());
}

#[test]
fn a_hosts_records_come_in_order_while_a_field_comes_and_goes() {
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(1));
    let check = |count: usize| {
        let batches = place.scan("t");
        for host in ["a", "b", "c"] {
            let own = batches.iter().flat_map(Batch::records).filter(|record| record.host() == host);
            assert_eq!(own.map(|record| record.time()).collect::<Vec<_>>(), Vec::from_iter((0..count as i64).map(at)));
        }
    };
    let mut writer = place.writer();
    for stretch in 0..300 {
        let fields = (0..random.usize(1..4)).map(|at| Field::counter(format!("f{at}")));
        let mut rows = BatchBuilder::new(Schema::new("t", fields).unwrap());
        for second in stretch * 7..stretch * 7 + 7 {
            ["a", "b", "c"].into_iter().for_each(|host| _ = rows.row(Stamp::event(at(second), host)).push(1));
        }
        writer.write(rows.finish());
        if stretch % 10 == 9 {
            commit(&mut writer, []);
        }
    }
    check(2100);
    drop(writer);
    check(2100);
}

#[test]
fn a_running_writer_seals_every_host_in_its_turn() {
    let place = Place::new();
    let retention = Retention { age: Some(Duration::from_millis(400)), bytes: None };
    let mut writer = Writer::open(&place.file(), retention).unwrap();
    commit(&mut writer, [load(1..=100, 0..1)]);
    std::thread::sleep(Duration::from_millis(200));
    commit(&mut writer, []);
    assert_eq!(number(&place, "SELECT count(*) FROM recent"), 0);
    assert_eq!(number(&place, "SELECT sum(records) FROM blocks"), 100);
}

fn number(place: &Place, sql: &str) -> i64 {
    rusqlite::Connection::open(place.file()).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn what_a_crash_left_is_sealed_in_turns_and_the_oldest_at_once() {
    let place = Place::new();
    let mut crashed = place.writer();
    commit(&mut crashed, [load(7..=7, 0..1)]);
    commit(&mut crashed, [load(1..=200, 1..2)]);
    let mut writer = place.writer();
    commit(&mut writer, []);
    assert_eq!(number(&place, "SELECT records FROM blocks JOIN series ON series = series.id WHERE host = 'cn7'"), 2);
    assert!(number(&place, "SELECT count(*) FROM recent") > 0);
    assert_eq!(place.ask("SELECT count(*) FROM load"), json!([[201]]));
}

#[test]
fn hosts_that_started_together_join_their_blocks_in_different_minutes() {
    let place = Place::new();
    let full_after = |minute: i64| {
        place.fill([load(1..=640, minute * 60..minute * 60 + 60)]);
        number(&place, "SELECT count(*) FROM blocks WHERE fill >= 6000")
    };
    assert_eq!((0..3).map(full_after).collect::<Vec<_>>(), [64, 128, 192]);
    assert_eq!(place.ask("SELECT count(*), sum(n) FROM load"), json!([[640 * 180, 640 * 179 * 90]]));
}
