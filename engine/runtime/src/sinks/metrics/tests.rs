use cairn_proto::Type;

use super::*;

fn gauge(name: &str) -> Field {
    Field::gauge(name, Type::F64)
}

fn names(namer: &mut Namer, stream: &str, fields: impl IntoIterator<Item = Field>) -> Vec<String> {
    namer.layout(&Schema::new(stream, fields).unwrap()).metrics.iter().map(|metric| metric.name.clone()).collect()
}

#[test]
fn a_name_gains_a_base_unit_and_total_and_nothing_that_would_need_scaling() {
    for (field, name) in [
        (Field::counter("rx").unit("bytes"), "cairn_s_rx_bytes_total"),
        (Field::counter("rx_bytes").unit("bytes"), "cairn_s_rx_bytes_total"),
        (Field::counter("total").unit("ms"), "cairn_s_total"),
        (gauge("rx").unit("bytes/s"), "cairn_s_rx_bytes_per_second"),
        (gauge("total").unit("bytes"), "cairn_s_total_bytes"),
        (gauge("MemFree"), "cairn_s_mem_free"),
        (gauge("nr_sec_page_table_pages"), "cairn_s_nr_secondary_page_table_pages"),
        (gauge("Active(anon)"), "cairn_s_active_anon"),
    ] {
        assert_eq!(metric_name(PREFIX, "s", &field), name);
    }
    assert_eq!(metric_name("", "9", &gauge("x")), "_9_x");
}

#[test]
fn two_fields_never_share_a_name_and_the_plain_one_keeps_it() {
    let mut namer = Namer::new(Some(""));
    let given = names(&mut namer, "s", ["a.b", "a_b", "a b"].map(gauge));
    assert_eq!(given[1], "s_a_b");
    assert!(given[0].starts_with("s_a_b_") && given[2].starts_with("s_a_b_") && given[0] != given[2], "{given:?}");
    assert!(names(&mut namer, "s_a", [gauge("b")])[0].starts_with("s_a_b_"));
    assert_eq!(names(&mut namer, "s", [gauge("a_b")]), ["s_a_b"]);
}

#[test]
fn no_key_takes_the_label_of_another_or_of_the_host_or_a_reserved_one() {
    let keys = ["Host", "index", "a-b", "a_b", "__name__", "1"].map(|name| Field::key(name, Type::Str));
    let layout = Namer::new(None).layout(&Schema::new("s", keys).unwrap());
    let labels = layout.keys.iter().map(|(_, label)| label.as_str()).chain(["host", &layout.index]);
    let labels: std::collections::BTreeSet<_> = labels.collect();
    assert_eq!(labels.len(), 8, "{labels:?}");
    assert!(labels.iter().all(|label| label.starts_with(|c: char| c.is_ascii_lowercase())), "{labels:?}");
}

#[test]
fn a_value_is_escaped_or_rewritten_so_that_it_stays_one_and_stays_apart() {
    assert_eq!(["run \"b\",c=1", "x\ny", "d\\"].map(escape), [r#"run \"b\",c=1"#, r"x\ny", r"d\\"]);
    let rewrite = |text| rewritten(text, 16, is_word);
    assert_eq!(rewrite("x_y"), None);
    assert_eq!(rewrite("x\ny"), Some(format!("x_y_{}", hash("x\ny"))));
    assert_ne!(rewrite("x\ny"), rewrite("x y"));
    assert_eq!(rewrite("abcdefghijklmnopq").unwrap().len(), 16);
    // XXH3's published value for no input. Another hash would rename series that are stored.
    assert_eq!(hash(""), "2d068005");
}
