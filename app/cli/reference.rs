//! `cairn reference`: the manual of every kind that this program knows, made from the kinds' own descriptions.

use std::io::Write;
use std::process::ExitCode;

use cairn_core::Registry;
use cairn_core::graph::BRIDGE;
use cairn_proto::kind::{About, Problem, Shape};
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use cairn_proto::{Field, Overflow, Role};
use cairn_spies::AnySpyKind;
use serde::Serialize;

const INTRODUCTION: &str = "# Reference

Every kind of spy, stone and sink, as `cairn reference` prints it. Each spy also takes `kind`, `on`, `every` and
`enabled`, and each stone and sink takes `kind` and `from`; [graphs.md](graphs.md) explains those. Every record has a
`time` and a `host` besides the fields given here, and any field may be null. [Spies](spies.md) says what each spy
costs, what it needs, and whether it has run on hardware.
";
const PARTS: [(&str, &str); 3] = [("spy", "Spies"), ("stone", "Stones"), ("sink", "Sinks")];

/// Describe the kinds of spy, stone and sink: their keys and fields
#[derive(clap::Args)]
pub struct Args {
    /// Only this kind, such as cpu or window
    kind: Option<String>,
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    part: &'static str,
    text: &'static str,
    keys: Vec<KeyEntry>,
    /// A spy's default interval, if it has ticks.
    every: Option<String>,
    streams: Vec<StreamEntry>,
}

#[derive(Serialize)]
struct KeyEntry {
    name: &'static str,
    default: Option<&'static str>,
    text: &'static str,
}

#[derive(Serialize)]
struct StreamEntry {
    name: String,
    open: bool,
    fields: Vec<FieldEntry>,
}

/// A field, in words.
#[derive(PartialEq, Serialize)]
pub struct FieldEntry {
    pub name: String,
    pub r#type: String,
    pub unit: String,
    pub role: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    note: String,
}

impl FieldEntry {
    pub fn all(shape: &Shape, notes: &[(String, String)]) -> Vec<FieldEntry> {
        let entry = |field: &Field| FieldEntry {
            name: field.name.clone(),
            r#type: field.ty.to_string(),
            unit: field.unit.clone(),
            role: match field.role {
                Role::Key => "key".into(),
                Role::Gauge => "gauge".into(),
                Role::Counter { overflow: Overflow::Resets, .. } => "counter".into(),
                Role::Counter { bits, overflow: Overflow::Wraps } => format!("counter, wraps at {bits} bits"),
                Role::Counter { bits, overflow: Overflow::Saturates } => format!("counter, saturates at {bits} bits"),
            },
            note: notes.iter().find(|(name, _)| *name == field.name).map(|(_, note)| note.clone()).unwrap_or_default(),
        };
        shape.schema.fields().iter().map(entry).collect()
    }
}

impl Args {
    pub fn run(self, global: &super::Global, registry: &Registry) -> anyhow::Result<ExitCode> {
        let stones = registry.stones().iter().map(|kind| kind.about).chain([BRIDGE]).map(|it| Entry::new("stone", it));
        let sinks = registry.sinks().iter().map(|kind| Entry::new("sink", kind.about));
        let mut entries: Vec<Entry> = registry.spies().iter().map(Entry::spy).chain(stones).chain(sinks).collect();
        entries.sort_by_key(|entry| (PARTS.iter().position(|(part, _)| *part == entry.part), entry.name));
        if let Some(kind) = &self.kind {
            let unknown = Problem::unknown("kind", &printable(kind), entries.iter().map(|entry| entry.name));
            entries.retain(|entry| entry.name == kind);
            anyhow::ensure!(!entries.is_empty(), "{unknown}");
        }
        let text = match self.kind {
            _ if global.json => entries.iter().map(|entry| format!("{}\n", serde_json::json!(entry))).collect(),
            Some(_) => entries.iter().map(|entry| entry.markdown(&[])).collect::<Vec<_>>().join("\n"),
            None => manual(&entries),
        };
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

fn manual(entries: &[Entry]) -> String {
    let index = entries.iter().map(|Entry { name, part, text, .. }| {
        let first = text.split("\n\n").next().unwrap_or(text);
        let summary = first.find(". ").map_or(first, |end| &first[..=end]);
        [format!("[`{name}`](#{name}-{part})"), (*part).into(), summary.into()]
    });
    let mut text = format!("{INTRODUCTION}{}", table(["Kind", "Is a", "Summary"], index));
    for (part, title) in PARTS {
        text += &format!("\n## {title}\n");
        let of_part = entries.iter().enumerate().filter(|(_, entry)| entry.part == part);
        text.extend(of_part.map(|(at, entry)| format!("\n{}", entry.markdown(&entries[..at]))));
    }
    text
}

impl Entry {
    fn new(part: &'static str, about: About) -> Entry {
        let keys = about.keys.iter().map(|key| KeyEntry { name: key.name, default: key.default, text: key.text });
        Entry { name: about.name, part, text: about.text, keys: keys.collect(), every: None, streams: Vec::new() }
    }

    /// A spy with a required key has no fields to show if they may depend on it.
    fn spy(kind: &AnySpyKind) -> Entry {
        let mut entry = Entry::new("spy", kind.about);
        let required = kind.about.keys.iter().filter(|key| key.default.is_none());
        let section: toml::Table = required.map(|key| (key.name.into(), "any".into())).collect();
        let blueprint = kind.configure(entry.name, &section, &mut Vec::new());
        if let Some(blueprint) = blueprint.filter(|it| section.is_empty() || !it.outline.shape.open) {
            let outline = &blueprint.outline;
            entry.every = outline.has_interval().then(|| Span(outline.every).to_string());
            let first = [&outline.shape].into_iter().chain(&outline.info).map(|shape| (shape, &outline.notes));
            for (shape, notes) in first.chain(outline.more.iter().map(|(shape, notes)| (shape, notes))) {
                let (name, fields) = (shape.schema.name().into(), FieldEntry::all(shape, notes));
                entry.streams.push(StreamEntry { name, open: shape.open, fields });
            }
        }
        entry
    }

    /// A stream with the fields of one of the `earlier` kinds refers to that.
    fn markdown(&self, earlier: &[Entry]) -> String {
        let mut text = format!("### `{}` {}\n\n{}\n", self.name, self.part, self.text.trim());
        text.extend(self.every.iter().map(|every| format!("\n`every` defaults to `\"{every}\"`.\n")));
        let key =
            |key: &KeyEntry| [format!("`{}`", key.name), key.default.unwrap_or("required").into(), key.text.into()];
        text += &table(["Key", "Default", "Meaning"], self.keys.iter().map(key));
        for (at, StreamEntry { name, open, fields }) in
            self.streams.iter().enumerate().filter(|it| !it.1.fields.is_empty())
        {
            let mut shown = earlier.iter().flat_map(|entry| &entry.streams).chain(&self.streams[..at]);
            if let Some(same) = shown.find(|stream| stream.fields == *fields) {
                text += &format!("\nThe stream `{name}` has the fields of `{}`.\n", same.name);
                continue;
            }
            text +=
                &format!("\nThe stream `{name}` has these fields{}:\n", if *open { ", and may have more" } else { "" });
            let field = |it: &FieldEntry| {
                [&format!("`{}`", it.name), &it.r#type, &it.unit, &it.role, &it.note].map(String::clone)
            };
            text += &table(["Field", "Type", "Unit", "Role", "Meaning"], fields.iter().map(field));
        }
        text
    }
}

/// A Markdown table after an empty line, or nothing if it has no rows.
fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line =
        |row: [String; N]| format!("| {} |\n", row.map(|cell| cell.replace('|', "\\|").replace('\n', " ")).join(" | "));
    let body: String = rows.map(line).collect();
    if body.is_empty() { body } else { format!("\n{}|{}\n{body}", line(heading.map(String::from)), "---|".repeat(N)) }
}
