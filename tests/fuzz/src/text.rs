//! The languages that users write.

use std::sync::LazyLock;

use cairn_core::Registry;
use cairn_core::expr::Expr;
use cairn_core::graph::{Graph, HostSet};
use cairn_core::stones::template::Template;
use cairn_proto::Time;
use cairn_proto::units::{Size, Span};

use crate::{Seeds, checkout, contents, definitions, page, sample, seeds, when};

fn text(bytes: &[u8]) -> String {
    cairn_proto::text::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
}

fn manual() -> String {
    text(&contents(&checkout().join("docs"), ".md").concat())
}

pub fn graph(bytes: &[u8]) -> bool {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(cairn_runtime::registry);
    cairn_fabric::restrict(|_| Err("a fuzzed graph reads no file".into()));
    let parsed = Graph::parse_with_cases(&text(bytes), &REGISTRY);
    parsed.inspect(|(graph, cases)| cases.iter().for_each(|case| _ = case.run(graph).to_string())).is_ok()
}

pub fn graphs() -> Seeds {
    let manual = manual();
    let blocks = manual.split("```toml\n").skip(1).filter_map(|rest| Some(rest.split("```").next()?.into()));
    blocks.chain(contents(&checkout().join("graphs"), ".toml")).collect()
}

pub fn expression(bytes: &[u8]) -> bool {
    let (text, batch) = (text(bytes), sample());
    _ = Expr::parse_call(&text);
    let Ok(expr) = Expr::parse(&text) else { return false };
    let mut program = expr.bind(batch.schema());
    let values = program.eval(&batch);
    (0..batch.len()).for_each(|row| _ = values.value(row).to_string());
    true
}

pub fn expressions() -> Seeds {
    let own = seeds(&["count * delta - temp / len(name)", "if(up, sum(temps), delta % count)"]);
    manual().lines().filter_map(|line| Some(line.split_once(" → ")?.0.trim().into())).chain(own).collect()
}

/// A list that is printed and read again is the same.
pub fn hosts(bytes: &[u8]) -> bool {
    let Ok(set) = HostSet::parse_listed(&text(bytes)) else { return false };
    assert!(set.is_empty() || HostSet::parse_listed(&set.to_string()).is_ok_and(|again| again == set), "{set}");
    assert!(set.names().take(50).all(|name| set.contains(&name)));
    assert!(set.without(&set.union(&set)).is_empty());
    true
}

pub fn host_lists() -> Seeds {
    seeds(&["cn[0001-0016,20],gpu7", "r[1-3]n[08-11]-ib", "a9,a10,a010"])
}

/// Durations, sizes, times, addresses and patterns. What Cairn prints of one, it reads.
pub fn word(bytes: &[u8]) -> bool {
    let text = text(bytes);
    let span =
        text.parse::<Span>().inspect(|span| assert_eq!(span.to_string().parse::<Span>().map(|it| it.0), Ok(span.0)));
    let time = text.parse::<Time>().inspect(|time| assert_eq!(time.to_string().parse().ok(), Some(*time)));
    _ = (text.parse::<Size>().map(|size| size.to_string()), when::moment(&text, Time(1 << 60)));
    _ = cairn_runtime::transport::check_address(&text);
    _ = text.split_once(' ').map(|(pattern, name)| Template::new(pattern).fit(name));
    span.is_ok() || time.is_ok()
}

pub fn words() -> Seeds {
    seeds(&[
        "1h 30m",
        "1.5s",
        "64MiB",
        "1,5 GB",
        "2026-01-31T12:00:00.5+01:00",
        "2026-01-31 22:00",
        "[::1]:7",
        "a{r}_{c} a1_2",
    ])
}

pub fn ldms(bytes: &[u8]) -> bool {
    let mut schemas = Vec::new();
    let is_read = text(bytes).lines().try_for_each(|line| definitions::add(&mut schemas, line)).is_ok();
    for definition in schemas.iter().flat_map(|schema| &schema.1).filter(|it| it.inputs.len() < 1000) {
        Expr::parse(&definition.expression(&vec!["x".into(); definition.inputs.len()])).expect("a function converts");
    }
    is_read
}

pub fn ldms_files() -> Seeds {
    seeds(&["s d DELTA 1 x 1 0\ns r DIV_AB 2 d,y 0.5 1 # ratio\nt m MAX_N 3 a,b,c 1e3 1\nt n THRESH_GE 1 m -2 1\n"])
}

pub fn exporter(bytes: &[u8]) -> bool {
    let mut types = page::Types::default();
    text(bytes).lines().filter(|line| types.read(line).is_err()).count() == 0
}

pub fn exporters() -> Seeds {
    seeds(&["# TYPE a counter\na{x=\"1\\n\\\"\",y=\"é\"} 1e3 17\n# TYPE h histogram\nh_bucket{le=\"+Inf\"} NaN\n"])
}
