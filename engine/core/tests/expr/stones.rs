//! `filter`, `transform` and `split`.

use cairn_proto::kind::Shape;
use cairn_proto::{Batch, Field, MAX_FIELDS, Role, Type, Value};

use crate::{batch, configure, push, schema};

fn disks() -> Batch {
    let fields = [Field::key("disk", Type::Str), Field::counter("read").unit("bytes"), Field::gauge("load", Type::F64)];
    let row = |disk: &'static str, read: u64, load: Option<f64>| vec![disk.into(), read.into(), load.into()];
    batch(&schema(fields), [row("sda", 10, Some(0.25)), row("sdb", 20, Some(0.75)), row("sdc", 30, None)])
}

/// The same stream from a host with another version.
fn other_disks() -> Batch {
    let fields = [Field::gauge("extra", Type::Bool), Field::gauge("load", Type::U64)];
    batch(&schema(fields), [vec![true.into(), 1.into()]])
}

fn shapes() -> [Shape; 1] {
    [Shape::closed(disks().schema().clone())]
}

fn lines(batch: &Batch) -> Vec<String> {
    let line = |record: cairn_proto::Record<'_>| {
        let fields: Vec<_> = record.fields().map(|(field, value)| format!("{}={value}", field.name)).collect();
        fields.join(" ").replace('"', "")
    };
    batch.records().map(line).collect()
}

/// What a stone makes of `disks`. Each schema must be the one that its check promised.
fn run(kind: &str, keys: &str) -> Vec<Batch> {
    let blueprint = configure(kind, keys, &shapes()).unwrap();
    let output = push(&mut *blueprint.build(), disks());
    assert_eq!(output.warnings, [""; 0]);
    for (port, batch) in &output.batches {
        assert_eq!(blueprint.outline.ports[*port].shapes, [Shape::closed(batch.schema().clone())]);
    }
    output.batches.into_iter().map(|(_, batch)| batch).collect()
}

fn first_line(keys: &str) -> String {
    lines(&run("transform", keys)[0]).remove(0)
}

fn problems(kind: &str, keys: &str) -> Vec<String> {
    let problems = configure(kind, keys, &shapes()).unwrap_err();
    let span = |span: Option<_>| span.map(|span| format!(" {span:?}")).unwrap_or_default();
    problems.into_iter().map(|p| format!("{}{}: {}", p.path.join("."), span(p.span), p.message)).collect()
}

#[test]
fn a_filter_keeps_what_is_true_under_its_own_name() {
    let output = run("filter", "where = 'not (load > 0.5)'");
    assert_eq!((output[0].schema().name(), lines(&output[0])), ("out", vec!["disk=sda read=10 load=0.25".into()]));
    assert!(run("filter", "where = 'load > 9'").is_empty());
    assert_eq!(
        problems("filter", "where = 'raed > 1 and lod > 1'"),
        ["where 0..4: unknown field `raed`", "where 13..16: unknown field `lod`"]
    );
}

#[test]
fn records_that_all_go_one_way_are_not_copied() {
    for (kind, keys) in [
        ("filter", "where = 'read > 0'"),
        ("transform", "set = { load = 'load * 2.0', read = 'read + 1' }\nrename.disk = 'device'"),
        ("split", "routes = { none = 'read > 99', all = 'read > 0' }"),
        ("split", ""),
    ] {
        let input = disks();
        let buffer = input.parts().slots.as_ptr();
        let output = push(&mut *configure(kind, keys, &shapes()).unwrap().build(), input);
        assert_eq!(output.batches[0].1.parts().slots.as_ptr(), buffer, "{keys}");
    }
}

#[test]
fn extra_fields_pass_and_a_missing_one_is_null_with_one_warning() {
    for (kind, keys, line) in [
        ("filter", "where = 'read > 5 or load > 0'", "extra=true load=1"),
        ("split", "routes.big = 'read > 5'", "extra=true load=1"),
        ("transform", "set = { a = 'read * 2', b = 'coalesce(read, load)' }", "extra=true load=1 a=null b=1"),
        ("transform", "keep = ['read', 'load']", "read=null load=1"),
    ] {
        let mut stone = configure(kind, keys, &shapes()).unwrap().build();
        let outputs = [other_disks(), disks(), other_disks()].map(|batch| push(&mut *stone, batch));
        assert_eq!(lines(&outputs[2].batches[0].1), [line]);
        let warnings: Vec<_> = outputs.into_iter().flat_map(|output| output.warnings).collect();
        assert_eq!(warnings, ["some records of `in` have no field `read`, so it is null there"]);
    }
}

#[test]
fn a_missing_field_has_the_type_that_it_has_elsewhere() {
    let mut stone = configure("transform", "set.a = 'disk'\nkeep = ['a', 'read']", &shapes()).unwrap().build();
    let output = push(&mut *stone, other_disks()).batches.remove(0).1;
    assert_eq!(output.schema().fields().iter().map(|field| field.ty).collect::<Vec<_>>(), [Type::Str, Type::U64]);
}

#[test]
fn fields_are_set_in_the_order_of_the_file() {
    let keys = "set = { z = 'read * 2', read = 'z + 1', a = 'concat(disk, read)', rack = -4, on = true, k = 2.0 }";
    assert_eq!(first_line(keys), "disk=sda read=21 load=0.25 z=20 a=sda21 rack=-4 on=true k=2.0");
}

#[test]
fn an_overflow_in_place_is_null() {
    let schema = schema([Field::gauge("x", Type::F64)]);
    let mut stone = configure("transform", "set.x = '2 * x'", &[Shape::closed(schema.clone())]).unwrap().build();
    let output = push(&mut *stone, batch(&schema, [1.0, f64::MAX, -3.0].map(|x| vec![x.into()])));
    assert_eq!(lines(&output.batches[0].1), ["x=2.0", "x=null", "x=-6.0"]);
}

#[test]
fn a_copy_keeps_its_unit_and_role_and_a_result_does_not() {
    let keys =
        "set = { copy = 'read', read = 'read * 8', disk = 'upper(disk)' }\nrename.load = 'busy'\nunits.busy = '%'";
    let fields = [
        Field::gauge("disk", Type::Str).role(Role::Key),
        Field::gauge("read", Type::U64),
        Field::gauge("busy", Type::F64).unit("%"),
        Field::counter("copy").unit("bytes"),
    ];
    assert_eq!(run("transform", keys)[0].schema().fields(), fields);
}

#[test]
fn keep_orders_the_fields_and_only_drop_removes_a_key() {
    assert_eq!(first_line("keep = ['time', 'load', 'read']"), "disk=sda load=0.25 read=10");
    assert_eq!(first_line("set = { a = '1', b = 'a + 1' }\nkeep = ['b']\ndrop = ['disk']"), "b=2");
    assert_eq!(lines(&run("transform", "drop = ['read']")[0])[2], "disk=sdc load=null");
}

#[test]
fn renames_happen_together_and_keep_takes_either_name() {
    assert_eq!(first_line("rename = { read = 'load', load = 'read' }"), "disk=sda load=10 read=0.25");
    assert_eq!(first_line("rename.read = 'load'\ndrop = ['load']"), "disk=sda load=10");
    assert_eq!(first_line("rename.read = 'r'\nkeep = ['r', 'disk']"), "r=10 disk=sda");
    assert_eq!(first_line("rename.read = 'r'\nkeep = ['read', 'disk']"), "r=10 disk=sda");
}

#[test]
fn a_renamed_field_replaces_an_unexpected_one_with_a_warning() {
    let output = push(&mut *configure("transform", "rename.load = 'extra'", &shapes()).unwrap().build(), other_disks());
    assert_eq!(lines(&output.batches[0].1), ["extra=1"]);
    assert_eq!(output.warnings, ["some records of `in` have a field `extra`, and `load` replaces it"]);
}

#[test]
fn text_that_is_dropped_or_overwritten_does_not_travel_on() {
    for keys in ["drop = ['disk']", "set.disk = 'len(disk)'"] {
        assert_eq!(run("transform", keys)[0].parts().heap.bytes(), "cn1".len(), "{keys}");
    }
}

#[test]
fn a_transform_reports_every_problem_at_its_key() {
    let keys = "set = { a = 'read +', b = 'a + later', later = 'disk * 2', time = '0', c = [1] }
                keep = ['b', 'lod', 'load']
                drop = ['host', 'load']
                rename = { raed = 'x', read = 'disk' }
                units = { nothing = 's' }";
    let expected = [
        "set.a 5..6: expected a value, but the expression ends",
        "set.b 4..9: unknown field `later`",
        "set.later 0..8: `*` cannot take string and u64",
        "set.time: `time` cannot be changed",
        "set.c: expected an expression in quotes",
        "keep.1: unknown field `lod`",
        "keep.2: `load` is also in `drop`",
        "drop.0: `host` cannot be changed",
        "rename.raed: unknown field `raed`",
        "units.nothing: unknown field `nothing`",
        "rename.read: there would be two fields called `disk`",
    ];
    assert_eq!(problems("transform", keys), expected);
}

#[test]
fn an_open_stream_stays_open_until_keep_names_only_known_fields() {
    let shape = |keys| {
        let mut outline = configure("transform", keys, &[Shape::open(schema([]))]).unwrap().outline;
        let shape = outline.ports.remove(0).shapes.remove(0);
        (shape.schema.fields().iter().map(|field| field.name.clone()).collect::<String>(), shape.open)
    };
    assert_eq!(shape("set = { a = 'x + 1', b = 'len(a)' }"), ("b".into(), true));
    assert_eq!(shape("set = { a = 'x + 1', b = 'len(a)' }\nkeep = ['a', 'b']"), ("b".into(), true));
    assert_eq!(shape("set = { a = 'x + 1', b = 'len(a)' }\nkeep = ['b']"), ("b".into(), false));
}

#[test]
fn records_with_no_room_for_another_field_are_counted() {
    let full = schema((0..MAX_FIELDS).map(|n| Field::counter(n.to_string())));
    let mut stone = configure("transform", "set.a = '1'", &shapes()).unwrap().build();
    let output = push(&mut *stone, batch(&full, [Vec::<Value<'_>>::new()]));
    assert_eq!((output.batches.len(), output.dropped[0].0, output.warnings.len()), (0, 1, 1));
}

#[test]
fn each_record_takes_the_first_route_that_is_true() {
    let output = run("split", "routes = { hot = 'load > 0.5', any = 'load > 0', never = 'false' }");
    let routed: Vec<_> =
        output.iter().map(|batch| format!("{}: {}", batch.schema().name(), lines(batch).join(","))).collect();
    let expected = [
        "out.hot: disk=sdb read=20 load=0.75",
        "out.any: disk=sda read=10 load=0.25",
        "out.rest: disk=sdc read=30 load=null",
    ];
    assert_eq!(routed, expected);
}

#[test]
fn a_split_has_a_port_for_each_route_and_the_rest_or_else_one() {
    let suffixes = |keys| {
        let ports = configure("split", keys, &shapes()).unwrap().outline.ports;
        ports.into_iter().map(|port| port.suffix).collect::<Vec<_>>()
    };
    assert_eq!(suffixes("routes = { z = 'true', a-1 = 'true' }"), ["z", "a-1", "rest"].map(|s| Some(s.to_owned())));
    assert_eq!(suffixes(""), [None]);
    assert_eq!(run("split", ""), [disks().with_schema(disks().schema().renamed("out"))]);
}

#[test]
fn a_split_reports_bad_names_and_conditions() {
    let expected = [
        "routes.rest: a route cannot be called `rest`",
        "routes.a.b: `a.b` cannot be the name of a route",
        "routes.a.b 0..4: a condition must be true or false, but this gives u64",
    ];
    assert_eq!(problems("split", "routes = { rest = 'true', 'a.b' = 'read' }"), expected);
}
