//! A graph file gives the same however it was saved or spelled. `spies/tests/file` has this for tables, and `tests/fabric`
//! for topologies.

use cairn::kind::{Size, Span};

use crate::harness::Cluster;

#[test]
fn a_byte_order_mark_other_line_ends_and_utf16_change_nothing() {
    let (place, clean) = (Cluster::empty(), include_str!("../../graphs/cluster.toml"));
    let checked = |bytes: &[u8]| {
        std::fs::write(place.dir().join("graph.toml"), bytes).unwrap();
        (place.json(&["check", "graph.toml"]), place.ok(&["test", "graph.toml"]))
    };
    let windows = format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| Vec::from_iter(windows.encode_utf16().flat_map(order));
    for bytes in
        [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), clean.trim_end().into()]
    {
        assert_eq!(checked(&bytes), checked(clean.as_bytes()));
    }
}

#[test]
fn usual_spellings_of_a_duration_or_a_size_agree_and_doubtful_ones_are_refused() {
    for text in
        ["90s", "90 s", "90 sec", "1m30s", "1 min 30 s", "1.5m", "1,5 minutes", "90S", "PT1M30S", "00:01:30", "90000ms"]
    {
        assert_eq!(text.parse::<Span>().map(|span| span.0.as_secs_f64()), Ok(90.0), "{text}");
    }
    for text in ["1536KiB", "1.5MiB", "1.5 MiB", "1,5 MiB", "1.5mib", "1.5Mi", "1572864", "1572864 B"] {
        assert_eq!(text.parse::<Size>().map(|size| size.0), Ok(3 << 19), "{text}");
    }
    for text in ["90", "1:30", "1 month", "1,500s", "-1s"] {
        assert!(text.parse::<Span>().is_err(), "{text}");
    }
    for text in ["1,500 MiB", "-1MiB", "1 MiBs"] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
}
