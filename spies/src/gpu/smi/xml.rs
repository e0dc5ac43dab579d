//! Reads the output of `nvidia-smi -q -x`.

use roxmltree::{Document, Node, ParsingOptions};

use super::values::{Entry, Form, Place};
use crate::gpu::{MIG, PROCS};
use crate::probe::{Found, Item};

fn find<'a, 'x>(from: Node<'a, 'x>, path: &str) -> Option<Node<'a, 'x>> {
    path.split('/').try_fold(from, |node, name| match name {
        ".." => node.parent(),
        _ => node.children().find(|child| child.has_tag_name(name)),
    })
}

/// The elements inside the one at `path`.
fn inside<'a, 'x>(from: Node<'a, 'x>, path: &str) -> impl Iterator<Item = Node<'a, 'x>> + use<'a, 'x> {
    find(from, path).into_iter().flat_map(|node| node.children()).filter(Node::is_element)
}

impl Entry for Node<'_, '_> {
    fn text(&self, name: &str) -> Option<&str> {
        Node::text(&find(*self, name)?)
    }

    fn names(place: &Place) -> &'static str {
        place.3
    }

    fn reason(word: &str, reason: &str) -> String {
        format!("clocks_{word}_reasons/clocks_{word}_reason_{reason}")
    }
}

/// Any user can give a process a name that is not XML, and must not blind the monitor by that.
fn with_names_escaped(text: &str) -> String {
    let escape = |line: &str| {
        let name = line.trim().strip_prefix("<process_name>")?.strip_suffix("</process_name>")?;
        let name = name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        Some(format!("<process_name>{name}</process_name>"))
    };
    let lines: Vec<String> = text.lines().map(|line| escape(line).unwrap_or_else(|| line.into())).collect();
    lines
        .join("\n")
        .replace(|c: char| c.is_control() && !c.is_ascii_whitespace() || "\x0c\u{fffe}\u{ffff}".contains(c), "\u{fffd}")
}

pub fn read(text: &str, found: &mut Found) -> Result<(), String> {
    // It names a DTD, which is not fetched. Entities and deep nesting are for neither it nor this parser's stack.
    let depth = |depth: &mut usize, tag: &str| {
        let closes = tag.split('>').next().is_some_and(|tag| tag.ends_with('/') || tag.starts_with(['?', '!']));
        *depth = if tag.starts_with('/') { depth.saturating_sub(1) } else { *depth + usize::from(!closes) };
        Some(*depth)
    };
    let parse =
        |text| match str::split(text, '<').scan(0, depth).any(|depth| depth > 64) || str::contains(text, "<!ENTITY") {
            true => Err("it nests too deeply, or defines entities".to_owned()),
            false => Document::parse_with_options(text, ParsingOptions { allow_dtd: true, ..Default::default() })
                .map_err(|error| format!("it is not whole XML: {error}")),
        };
    let escaped;
    let document = match parse(text) {
        Ok(document) => document,
        Err(why) => {
            escaped = with_names_escaped(text);
            parse(&escaped).map_err(|_| why)?
        }
    };
    let log = find(document.root(), "nvidia_smi_log").ok_or("it is XML with no `nvidia_smi_log`")?;
    for (index, gpu) in (0_u64..).zip(log.children().filter(|node| node.has_tag_name("gpu"))) {
        let Some(item) = gpu.report(index.into(), found) else { continue };
        // Since Volta there is a count for each kind of memory, and no total.
        for (field, kind) in [("ecc_corrected", "_correctable"), ("ecc_uncorrected", "_uncorrectable")] {
            let counts = inside(gpu, "ecc_errors/volatile").filter(|count| count.tag_name().name().contains(kind));
            item.set(
                field,
                counts.filter_map(|count| Form::Whole.read(count.text()?).as_u64()).reduce(u64::saturating_add),
            );
        }
        let within = |node: Node<'_, '_>| {
            Item::of("uuid", gpu.value(Form::Text, "uuid"))
                .with("gpu_instance", node.value(Form::Whole, "gpu_instance_id"))
                .with("compute_instance", node.value(Form::Whole, "compute_instance_id"))
        };
        for device in inside(gpu, "mig_devices") {
            let item = within(device)
                .with("multiprocessors", device.value(Form::Whole, "device_attributes/shared/multiprocessor_count"))
                .with("memory_used", device.value(Form::Size, "fb_memory_usage/used"))
                .with("memory_total", device.value(Form::Size, "fb_memory_usage/total"));
            found.add(MIG, item);
        }
        for process in inside(gpu, "processes") {
            let item = within(process)
                .with("pid", process.value(Form::Whole, "pid"))
                .with("name", process.value(Form::Text, "process_name"))
                .with("memory_used", process.value(Form::Size, "used_memory"));
            found.add(PROCS, item);
        }
    }
    Ok(())
}
