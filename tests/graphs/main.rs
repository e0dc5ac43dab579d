//! Graph files: host lists, the check, plans, test cases, and the commands around them.

mod cases;
mod commands;
mod errors;
mod hosts;
mod model;
mod plans;
mod shipped;

use cairn_core::graph::{Diagnostic, Graph};

/// Compute nodes that send windows through relays to the ranger.
const TREE: &str = r#"
[nodes]
compute = "cn[01-16]"
relays = "agg[1-2]"
[spies.cpu]
on = "compute"
[stones]
rates = { kind = "rate", from = "cpu" }
up = { kind = "bridge", from = "rates", to = "relays", flush = "2s" }
part = { kind = "window", from = "up", size = "10s", wait = "3s", by = [], set = { mean = "mean(busy)", n = "count()" } }
home = { kind = "bridge", from = "part", to = "ranger", flush = "1s" }
whole = { kind = "merge", from = "home" }
out = { kind = "file", from = "whole", path = "-" }
"#;

fn graph(text: &str) -> Graph {
    Graph::parse(text, &cairn::registry()).unwrap_or_else(|errors| panic!("{errors:#?}\nin {text}"))
}

fn errors(text: &str) -> Vec<Diagnostic> {
    Graph::parse(text, &cairn::registry()).err().unwrap_or_else(|| panic!("no error in {text}"))
}

/// `text` with one piece replaced, which must be there.
fn edit(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "no {old} in {text}");
    text.replacen(old, new, 1)
}

/// Requires just one diagnostic, at the part of `marked` between « and », that says `words`.
#[track_caller]
fn one(marked: &str, words: &str, diagnose: impl Fn(&str) -> Vec<Diagnostic>) {
    let span = marked.find('«').unwrap()..marked.find('»').unwrap() - '«'.len_utf8();
    let text = marked.replace(['«', '»'], "");
    let found = diagnose(&text);
    let shown: Vec<String> = found.iter().map(|it| format!("at `{}`: {it}", &text[it.span.clone()])).collect();
    let right = matches!(&found[..], [only] if only.span == span && only.to_string().contains(words));
    assert!(right, "expected `{words}` in\n{marked}\nand got {shown:#?}");
}
