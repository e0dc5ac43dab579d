//! Types, numbers and times.

use cairn_proto::{Role, Type};

use crate::read;

/// A file with these cells in its column `x`.
fn cells(delimiter: char, cells: &str, keys: &str) -> crate::Run {
    read(cells.split(' ').fold(format!("time{delimiter}x\n"), |file, cell| format!("{file}1{delimiter}{cell}\n")), keys)
}

#[test]
fn a_type_changes_rather_than_bend_a_value() {
    for (written, found) in [
        ("1  2.5 3", "1 null 2.5 3.0"),
        ("-1 18446744073709551615 0.5 9007199254740993 -2", "-1 18446744073709551615 0.5 9007199254740993 -2"),
        ("12 007 13", r#""12" "007" "13""#),
        ("123456789012345678901234", r#""123456789012345678901234""#),
        ("a b 1.10 none NULL", r#""a" "b" "1.10" "none" null"#),
        ("1 2 - inf n/a −3", "1 2 null null null -3"),
        ("TRUE false", "true false"),
        (r#""1" "" "NA""#, r#""1" "" "NA""#),
        (r#""[1,2]" [] "[0.5,null]""#, "[1,2] [] [0.5,null]"),
        ("10.100.200.100", r#""10.100.200.100""#),
    ] {
        let run = cells(',', written, "");
        assert_eq!(run.column("x"), found);
        run.complains(&[]);
    }
}

#[test]
fn one_odd_cell_at_the_top_does_not_make_a_column_text() {
    let run = cells(',', "#DIV/0! 1 2", "");
    assert_eq!(run.column("x"), "1 2");
    run.complains(&["`types = { \"x\" = \"string\" }`"]);
}

#[test]
fn an_ambiguous_number_asks_for_the_key_that_settles_it() {
    for (delimiter, written) in [(',', "\"1,234\""), (',', "\"0,1\""), (';', "1,234"), (';', "1.234"), ('\t', "1,234")]
    {
        cells(delimiter, written, "").complains(&["set `decimal"]);
    }
    assert_eq!(cells(';', "1,234 1.234", "decimal = '.'").column("x"), "1234 1.234");
    assert_eq!(cells(';', "1.234 1,234", "decimal = ','").column("x"), "1234 1.234");
    assert_eq!(cells(';', "1,234 0,5 1.250,25 2\u{a0}000", "").column("x"), "1.234 0.5 1250.25 2000.0");
    assert_eq!(cells(';', "1.234 0.5", "").column("x"), "1.234 0.5");
}

#[test]
fn keys_give_roles_and_pin_types() {
    let keys = "keys = ['k']\ncounters = ['c']\ntypes = { s = 'string', f = 'f64', n = 'u64' }";
    let csv = "k,c,s,f,n\n1,2,1.50,3,007\n1,2,NA,3,-1\n";
    let json = r#"{"k":1,"c":2,"s":"1.50","f":"3","n":7.0}
                  {"k":1,"c":2,"s":"NA","f":3,"n":-1}"#;
    for run in [read(csv, keys), read(json, keys)] {
        assert!(run.json()[0].ends_with(r#""k":1,"c":2,"s":"1.50","f":3.0,"n":7}"#), "{:?}", run.json());
        run.complains(&["`-1` in `n` is not of type u64"]);
        let fields = run.out.batches[0].schema().fields();
        assert!(matches!((fields[0].role, fields[1].role), (Role::Key, Role::Counter { .. })));
        assert_eq!(fields[1].ty, Type::U64);
    }
}

#[test]
fn json_is_flattened_and_may_gain_fields() {
    let run = read("{\"a\":null}\n{\"a\":\"s\"}\n{\"g\":{\"t\":{\"c\":1}},\"m\":[1,\"a\"],\"v\":[1,2.5]}", "");
    assert_eq!(run.column("a"), "null \"s\" null");
    assert!(run.json()[2].ends_with(r#""g.t.c":1,"m":"[1,\"a\"]","v":[1.0,2.5]}"#), "{:?}", run.json());
    assert_eq!(run.out.batches.len(), 2);
}

fn time(cell: &str, keys: &str) -> String {
    let run = read(format!("time,x\n\"{cell}\",1\n"), keys);
    run.out.batches.first().map_or_else(|| run.out.complaints[0].clone(), |batch| batch.record(0).time().to_string())
}

#[test]
fn usual_spellings_of_a_time_agree() {
    let spellings = "2024-03-13T13:30:00Z|2024-03-13 13:30|2024-03-13 13:30:00 UTC|2024-03-13 14:30:00 +0100|\
        2024-03-13T19:00:00+05:30|2024/03/13 13:30:00.000|13.03.2024 13:30|13/03/2024 13:30:00|3/13/2024 1:30 PM|\
        13 Mar 2024 13:30:00|Wed, 13 Mar 2024 13:30:00 GMT|Wed, 13 Mar 2024 14:30:00 +0100|Wed Mar 13 13:30:00 2024|\
        20240313T133000Z|1710336600|1710336600000|1710336600000000|1710336600000000000|1.7103366e9";
    for spelling in spellings.split('|') {
        assert_eq!(time(spelling, ""), "2024-03-13T13:30:00Z", "{spelling}");
    }
    assert_eq!(time("1710336600.123456789", ""), "2024-03-13T13:30:00.123456789Z");
    assert_eq!(time("2024-03-13 19:00", "timezone = '+05:30'"), "2024-03-13T13:30:00Z");
    assert_eq!(time("1500", "time_format = 'ms'"), "1970-01-01T00:00:01.5Z");
    assert_eq!(time("01/02/2024", "time_format = '%d/%m/%Y'"), "2024-02-01T00:00:00Z");
}

#[test]
fn an_ambiguous_time_asks_for_the_key_that_settles_it() {
    for cell in ["01/02/2024", "13/02/24", "20240313", "202403131330", "2024-03-13 13:30 CST", "1e40"] {
        assert!(time(cell, "").contains("`time_format`"), "{cell}: {}", time(cell, ""));
    }
    let berlin = "timezone = 'CET-1CEST,M3.5.0,M10.5.0/3'";
    assert_eq!(time("2024-07-01 12:00", berlin), "2024-07-01T10:00:00Z");
    assert!(time("2024-10-27 02:30", berlin).contains("`timezone`"));
}
