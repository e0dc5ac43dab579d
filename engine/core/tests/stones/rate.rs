use cairn_proto::{Field, Mono, Overflow, Role, Scalar, Schema, Stamp, Type};
use serde_json::{Value as Json, json};

use crate::rig::{Rig, event, only_x, refused, schema, tick};

const RATE: &str = "kind = 'rate', from = 'a'";
const DELTA: &str = "kind = 'rate', from = 'a', as = 'delta'";

fn narrow(name: &str, bits: u8, overflow: Overflow) -> Field {
    Field::counter(name).role(Role::Counter { bits, overflow })
}

fn counter() -> Schema {
    schema([Field::counter("n")])
}

fn keyed() -> Schema {
    schema([Field::key("cpu", Type::U64), Field::counter("n")])
}

/// The output for one host's samples, a second apart. It must not depend on how they are batched.
#[track_caller]
fn series(keys: &str, schema: &Schema, samples: Json, names: &str) -> Json {
    let rows = || (0..).zip(samples.as_array().unwrap()).map(|(at, values)| (tick("cn1", at), values.clone()));
    let (mut together, mut apart) = (Rig::new(keys), Rig::new(keys));
    together.push(schema, rows());
    rows().for_each(|row| apart.push(schema, [row]));
    let shown = together.take(names);
    assert_eq!(shown, apart.take(names));
    shown
}

#[test]
fn counters_become_rates_and_the_rest_passes_through() {
    let fields = [Field::counter("n"), Field::counter("read").unit("bytes"), Field::gauge("depth", Type::U64)];
    let mut rig = Rig::new(RATE);
    rig.push(&schema(fields), [(tick("cn1", 0), json!([10, 0, 7])), (tick("cn1", 4), json!([12, 4096, 3]))]);
    let fields = rig.batches[0].schema().fields().iter();
    let described: Vec<_> = fields.map(|field| (field.ty, field.unit.as_str(), field.role)).collect();
    let gauges = [(Type::F64, "1/s"), (Type::F64, "bytes/s"), (Type::U64, "")];
    assert_eq!(described, gauges.map(|(ty, unit)| (ty, unit, Role::Gauge)));
    assert_eq!(rig.take("time interval n read depth"), json!([[4, 4, 0.5, 1024.0, 3]]));
}

#[test]
fn a_delta_is_exact_where_a_float_is_not() {
    let samples = json!([[1], [u64::MAX - 1], [u64::MAX]]);
    assert_eq!(series(DELTA, &counter(), samples.clone(), "n"), json!([[u64::MAX - 2], [1]]));
    assert_eq!(series(RATE, &counter(), samples, "n")[1], json!([1.0]));
}

#[test]
fn a_narrow_counter_wraps_unless_a_wide_one_shows_a_restart() {
    let disk = schema([Field::counter("writes"), narrow("write_time", 32, Overflow::Wraps)]);
    let samples = json!([[100, 4_294_967_000u64], [600, 704], [2, 1], [5, 7]]);
    assert_eq!(series(DELTA, &disk, samples.clone(), "time writes write_time"), json!([[1, 500, 1000], [3, 3, 6]]));
    let named = format!("{DELTA}, fields = ['write_time']");
    assert_eq!(series(&named, &disk, samples, "time writes write_time"), json!([[1, 600, 1000], [3, 5, 6]]));
}

#[test]
fn a_counter_of_any_width_is_followed_through_a_wrap() {
    for bits in 2..64 {
        let top = (1u64 << bits) - 1;
        let samples = json!([[top - 1], [top], [0], [top], [1]]);
        let changes = series(DELTA, &schema([narrow("n", bits, Overflow::Wraps)]), samples, "n");
        assert_eq!(changes, json!([[1], [1], [top], [2]]), "{bits} bits");
    }
}

#[test]
fn a_fall_that_no_wrap_explains_is_null() {
    let fields =
        schema([narrow("wide", 64, Overflow::Wraps), narrow("over", 32, Overflow::Wraps), Field::counter("n")]);
    let samples = json!([[900, 1u64 << 40, 1], [5, 5, 2], [6, 7, 3]]);
    assert_eq!(series(DELTA, &fields, samples, "wide over n"), json!([[null, null, 1], [1, 2, 1]]));
}

#[test]
fn a_full_counter_is_unknown_and_its_fall_is_no_wrap() {
    let samples = json!([[4_294_967_000u64], [u32::MAX], [u32::MAX], [40], [40]]);
    let changes = series(DELTA, &schema([narrow("wait", 32, Overflow::Saturates)]), samples, "wait");
    assert_eq!(changes, json!([[295], [null], [null], [0]]));
    let samples = json!([[u64::MAX], [u64::MAX]]);
    assert_eq!(series(RATE, &schema([narrow("wait", 64, Overflow::Saturates)]), samples, "wait"), json!([[null]]));
}

#[test]
fn a_missing_reading_is_not_a_zero() {
    let samples = json!([[100], [null], [300], [310]]);
    assert_eq!(series(DELTA, &counter(), samples, "n"), json!([[null], [null], [10]]));
}

#[test]
fn a_named_gauge_may_fall() {
    let keys = format!("{DELTA}, fields = ['x']");
    assert_eq!(series(&keys, &only_x(Type::U64), json!([[9], [4], [u64::MAX]]), "x"), json!([[-5], [null]]));
    assert_eq!(series(&keys, &only_x(Type::F64), json!([[1.5], [-1.0]]), "x"), json!([[-2.5]]));
}

#[test]
fn an_array_changes_item_by_item_while_its_length_holds() {
    let mut field = Field::counter("n");
    field.ty = Type::Array(Scalar::U64);
    let samples = json!([[[1, 2]], [[3, null]], [[4, 5, 6]], [[5, 7, 9]], [[0, 8, 10]], [[1, 8, 10]]]);
    let changes = series(DELTA, &schema([field]), samples, "time n");
    assert_eq!(changes, json!([[1, [2, null]], [2, null], [3, [1, 2, 3]], [5, [1, 0, 0]]]));
}

#[test]
fn a_step_of_the_wall_clock_does_not_bend_a_rate() {
    let sample = |(mono, wall, n): (u64, i32, u64)| {
        (Stamp { clock: Some(Mono(mono * 1_000_000_000)), ..tick("cn1", wall) }, json!([n]))
    };
    let mut rig = Rig::new(RATE);
    rig.push(&counter(), [(100, 5000, 0), (110, 4950, 1000), (120, 8560, 2000)].map(sample));
    assert_eq!(rig.take("time interval n"), json!([[4950, 10, 100.0], [8560, 10, 100.0]]));

    // A reboot, after which the counter has already passed its old value.
    rig.push(&counter(), [(5, 9000, 7000), (15, 9010, 7010)].map(sample));
    assert_eq!(rig.take("time n"), json!([[9010, 1.0]]));
    assert!(rig.dropped.is_empty());
}

#[test]
fn a_cpu_that_comes_back_on_line_starts_a_new_baseline() {
    let samples = [(0, 0, 10), (0, 1, 20), (0, 8, 30), (1, 0, 60), (1, 8, 130), (2, 0, 70), (2, 1, 900), (3, 1, 905)];
    let mut rig = Rig::new(DELTA);
    rig.push(&keyed(), samples.map(|(at, cpu, n)| (tick("cn1", at), json!([cpu, n]))));
    assert_eq!(rig.take("time cpu n"), json!([[1, 0, 50], [1, 8, 100], [2, 0, 10], [3, 1, 5]]));
}

#[test]
fn streams_hosts_and_keys_do_not_share_a_baseline() {
    let mut rig = Rig::new(DELTA);
    for at in 0..2 {
        for (schema, step) in [(keyed(), 1), (keyed().renamed("b"), 10)] {
            let things = [("cn1", 0, 1), ("cn2", 0, 2), ("cn1", 1, 3)];
            rig.push(&schema, things.map(|(host, cpu, n)| (tick(host, at), json!([cpu, n * step * (at + 1)]))));
        }
    }
    assert_eq!(rig.take("n"), json!([[1], [2], [3], [10], [20], [30]]));
}

#[test]
fn a_baseline_outlives_a_change_of_schema() {
    let mut float = Field::counter("n");
    float.ty = Type::F64;
    let mut rig = Rig::new(RATE);
    rig.push(&counter(), [(event("cn1", 0), json!([10]))]);
    rig.push(&schema([Field::counter("new"), float]), [(event("cn1", 2), json!([5, 11.0]))]);
    assert_eq!(rig.take("new n"), json!([[null, 0.5]]));
    rig.push(&counter(), [(event("cn1", 3), json!([14]))]);
    assert_eq!(rig.take("n"), json!([[3.0]]));
}

#[test]
fn a_record_that_is_not_newer_is_counted_and_leaves_the_baseline() {
    for stamp in [|at| tick("cn1", at), |at| event("cn1", at)] as [fn(i32) -> Stamp<'static>; 2] {
        let mut rig = Rig::new(DELTA);
        rig.push(&counter(), [(1, 10), (2, 20), (2, 99), (0, 0), (3, 25)].map(|(at, n)| (stamp(at), json!([n]))));
        assert_eq!(rig.take("time n"), json!([[2, 10], [3, 5]]));
        assert_eq!(rig.dropped, [("no newer than the last record of its host and key", 2)].into());
    }
}

#[test]
fn a_resend_to_a_relay_repeats_the_same_output() {
    let samples = |from: i32| (from..40).map(|at| (tick("cn1", at), json!([at * at])));
    let mut rig = Rig::new(RATE);
    rig.replays = true;
    rig.push(&counter(), samples(0));
    let first = rig.take("time interval n");
    for from in [38, 3, 20] {
        rig.push(&counter(), samples(from));
        assert_eq!(rig.take("time interval n"), json!(first.as_array().unwrap()[from as usize..]));
    }
    assert!(rig.dropped.is_empty());
}

#[test]
fn keys_that_come_and_go_do_not_pile_up() {
    let mut rig = Rig::new(RATE);
    for at in 0..900 {
        rig.push(&keyed(), [(tick("cn1", at), json!([0, at])), (tick("cn1", at), json!([at + 1, 0]))]);
    }
    assert_eq!(rig.take("cpu n"), json!(vec![json!([0, 1.0]); 899]));
    assert!(rig.stone.save().unwrap().len() < 2000);
}

#[test]
fn a_field_that_is_absent_or_text_is_warned_of_once() {
    let mut rig = Rig::new(&format!("{RATE}, fields = ['x', 'gone']"));
    (0..3).for_each(|at| rig.push(&only_x(Type::Str), [(tick("cn1", at), json!(["up"]))]));
    assert_eq!(rig.take("x gone"), json!([["up", null], ["up", null]]));
    assert_eq!(rig.warnings, ["`x` is of type string, so it has no rate", "`a` has no field `gone`, so it is null"]);
}

#[test]
fn the_check_refuses_a_rate_of_nothing() {
    refused("kind = 'rate', from = 'load'", "the input has no counters");
    refused("kind = 'rate', from = 'cpu', fields = ['bussy']", "did you mean `busy`");
    refused("kind = 'rate', from = 'cpu', fields = []", "the list is empty");
}

#[test]
fn keys_with_other_names_and_the_same_value_are_other_things() {
    let (mut rig, disks) = (Rig::new(DELTA), schema([Field::key("disk", Type::U64), Field::counter("n")]));
    for (at, cpu, disk) in [(0, 10, 500), (1, 11, 520)] {
        rig.push(&keyed(), [(tick("cn1", at), json!([0, cpu]))]);
        rig.push(&disks, [(tick("cn1", at), json!([0, disk]))]);
    }
    assert_eq!(rig.take("n"), json!([[1], [20]]));
}
