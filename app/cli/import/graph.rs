//! The graph for LDMS's definitions. A schema becomes a chain of transforms, with a `rate` before each level of changes.

use std::collections::BTreeSet;
use std::fmt::Write;

use cairn_core::expr::field;
use toml::Value;

use super::Ldms;
use super::definitions::{Definition, Input, Schemas};

fn quoted(text: &str) -> Value {
    text.into()
}

/// The metrics that must be vectors, because a function of vectors reads them or what is made of them.
fn vectors(all: &[Definition]) -> BTreeSet<&str> {
    let (mut is_vector, mut metrics) = (vec![false; all.len()], BTreeSet::new());
    for (at, definition) in all.iter().enumerate().rev() {
        for (position, input) in definition.inputs.iter().enumerate() {
            match input {
                _ if !definition.vector.map_or(is_vector[at], |vector| vector == position) => {}
                Input::Metric(name) => _ = metrics.insert(name.as_str()),
                Input::Earlier(earlier) => is_vector[*earlier] = true,
            }
        }
    }
    metrics
}

struct Chain<'a> {
    text: &'a mut String,
    last: String,
}

impl Chain<'_> {
    fn stone(&mut self, name: String, kind: &str, keys: &str) {
        _ = write!(self.text, "\n[stones.{name}]\nkind = \"{kind}\"\nfrom = \"{}\"\n{keys}", self.last);
        self.last = name;
    }

    fn transform(&mut self, name: String, keys: &str, set: &[(String, String)]) {
        let lines = String::from_iter(
            set.iter().map(|(name, expression)| format!("{} = {}\n", quoted(name), quoted(expression))),
        );
        self.stone(name.clone(), "transform", &format!("{keys}\n[stones.{name}.set]\n{lines}"));
    }

    fn compute(&mut self, stream: &str, all: &[Definition]) {
        // A result that has the name of a metric must not hide that from later lines.
        let hides = |it: &Definition| all.iter().any(|other| other.inputs.contains(&Input::Metric(it.name.clone())));
        let names =
            Vec::from_iter(all.iter().map(|it| format!("{}{}", it.name, if hides(it) { " (derived)" } else { "" })));
        let read = |input: &Input| {
            field(match input {
                Input::Metric(name) => name,
                Input::Earlier(at) => &names[*at],
            })
        };
        let mut levels = Vec::new();
        for definition in all {
            let below =
                definition.inputs.iter().map(|input| if let Input::Earlier(at) = input { levels[*at] } else { 0 });
            levels.push(below.max().unwrap_or(0) + usize::from(definition.is_change()));
        }
        let (top, mut set) = (levels.iter().copied().max().unwrap_or(0), Vec::new());
        for level in 0..=top {
            let on = |level: usize| {
                all.iter().zip(&names).zip(&levels).filter(move |(_, own)| **own == level).map(|(pair, _)| pair)
            };
            // The `rate` has left a change in the field of its result.
            let inputs = |it: &Definition, name: &str| {
                if it.is_change() { vec![field(name)] } else { it.inputs.iter().map(read).collect() }
            };
            set = on(level).map(|(it, name)| (name.clone(), it.expression(&inputs(it, name)))).collect();
            let changes = Vec::from_iter(on(level + 1).filter(|(it, _)| it.is_change()));
            set.extend(changes.iter().map(|(it, name)| (String::clone(name), read(&it.inputs[0]))));
            if level < top {
                self.transform(format!("{stream}_{}", level + 1), "", &set);
                let fields = String::from_iter(changes.iter().map(|(_, name)| format!("  {},\n", quoted(name))));
                self.stone(
                    format!("{stream}_changes_{}", level + 1),
                    "rate",
                    &format!("as = \"delta\"\nfields = [\n{fields}]\n"),
                );
            }
        }
        self.transform(format!("{stream}_{}", top + 1), "", &set);
        let result = |(it, name): (&Definition, &String)| {
            (it.name.clone(), if it.function == "RAWTERM" { field(name) } else { format!("float({})", field(name)) })
        };
        let written = Vec::from_iter(all.iter().zip(&names).filter(|(it, _)| it.is_written).map(result));
        let ids = ["component_id", "job_id"].into_iter().filter(|id| written.iter().all(|it| it.0 != *id));
        let keep = String::from_iter(
            ids.chain(written.iter().map(|it| it.0.as_str())).map(|name| format!("  {},\n", quoted(name))),
        );
        self.transform(stream.into(), &format!("keep = [\n{keep}]\n"), &written);
    }
}

pub fn write(schemas: &Schemas, args: &Ldms) -> String {
    let mut text = String::from(
        "# From `cairn import ldms`. The stream with a schema's name has the results that LDMS would write.\n",
    );
    let mut streams = Vec::new();
    for (schema, all) in schemas.iter().filter(|(_, all)| all.iter().any(|it| it.is_written)) {
        let plain = schema.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        let mut stream =
            if plain.starts_with(|it: char| it.is_ascii_alphabetic()) { plain } else { format!("s{plain}") };
        stream += &if streams.contains(&stream) { format!("_no{}", streams.len() + 1) } else { String::new() };
        let path = format!("{}/{schema}", args.csv.trim_end_matches('/'));
        _ = writeln!(text, "\n[spies.{stream}_csv]\nkind = \"file\"\npath = {}\nformat = \"csv\"", quoted(&path));
        // One host may have several sets of a schema.
        text += "keys = [\"component_id\"]\n";
        let arrays = Vec::from_iter(&vectors(all) | &args.arrays.iter().map(String::as_str).collect());
        text.extend(args.altheader.then(|| format!("header = {}\n", quoted(&format!("{path}.HEADER")))));
        text.extend((!arrays.is_empty()).then(|| format!("arrays = {}\n", Value::from(arrays))));
        text.extend(args.on.iter().map(|hosts| format!("on = {}\nfollow = true\n", quoted(hosts))));
        let mut chain = Chain { text: &mut text, last: format!("{stream}_csv") };
        args.relays
            .iter()
            .for_each(|relays| chain.stone(format!("{stream}_up"), "bridge", &format!("to = {}\n", quoted(relays))));
        chain.compute(&stream, all);
        streams.push(stream);
    }
    let from = Value::from(streams);
    _ = match args.relays {
        Some(_) => writeln!(
            text,
            "\n[stones.ldms_home]\nkind = \"bridge\"\nfrom = {from}\nto = \"ranger\"\n\n[stones.ldms_history]\nkind = \"store\"\nfrom = \"ldms_home\""
        ),
        None => {
            writeln!(text, "\n[stones.ldms_files]\nkind = \"file\"\nfrom = {from}\npath = \"derived/{{stream}}.jsonl\"")
        }
    };
    text
}
