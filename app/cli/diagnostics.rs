//! Loads a graph file for a command, and shows what is wrong with it.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::Context;
use cairn_core::Registry;
use cairn_core::graph::{Case, Diagnostic, Graph, MAX_GRAPH_BYTES};
use cairn_proto::text::{decode, printable, read_within};
use cairn_runtime::sinks::http::{holds_secret, names_secret};
use miette::{GraphicalReportHandler, LabeledSpan, MietteDiagnostic, NamedSource, Report, Severity};

/// A longer line is no help on a terminal, so its diagnostics give only their place.
const MAX_SHOWN_LINE_BYTES: usize = 500;

/// Reads and checks the graph file at `path`, where `-` is standard input. Warnings go to standard error.
///
/// It is `None` once the errors have been printed: on standard error, or with `json` on standard output.
pub fn load(path: &Path, registry: &Registry, json: bool) -> anyhow::Result<Option<Graph>> {
    Ok(load_with_cases(path, registry, json)?.map(|(graph, _)| graph))
}

/// Like [`load`], and keeps the file's `[[tests]]`.
pub fn load_with_cases(path: &Path, registry: &Registry, json: bool) -> anyhow::Result<Option<(Graph, Vec<Case>)>> {
    let text = read(path)?;
    match Graph::parse_with_cases(&text, registry) {
        Ok((graph, cases)) => {
            warn(path, &text, &graph.warnings)?;
            return Ok(Some((graph, cases)));
        }
        // A reader that has gone must not turn a failure into a success, so errors in writing are dropped.
        Err(errors) if json => {
            writeln!(std::io::stdout(), "{}", serde_json::json!({ "ok": false, "errors": errors })).ok();
        }
        Err(errors) => fail(path, &text, &errors)?,
    }
    Ok(None)
}

/// Shows a file's warnings on standard error.
pub fn warn(path: &Path, text: &str, warnings: &[Diagnostic]) -> anyhow::Result<()> {
    write!(std::io::stderr(), "{}", render(&name(path), text, warnings, Severity::Warning)?).ok();
    Ok(())
}

/// Shows a file's errors on standard error.
pub fn fail(path: &Path, text: &str, errors: &[Diagnostic]) -> anyhow::Result<()> {
    let (name, shown) = (name(path), render(&name(path), text, errors, Severity::Error)?);
    writeln!(std::io::stderr(), "{shown}error: {name} did not pass its check").ok();
    Ok(())
}

/// What messages call the file.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "<stdin>".into() } else { printable(&path.to_string_lossy()).into() }
}

/// Such as `1 spy` or `2 spies`.
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// The text of the graph file at `path`, where `-` is standard input.
pub fn read(path: &Path) -> anyhow::Result<String> {
    read_text(path).with_context(|| format!("cannot read the graph file {}", name(path)))
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    // UTF-16 takes twice the room, and a mark.
    let Some(bytes) = read_within(input, 2 * MAX_GRAPH_BYTES + 2)? else {
        anyhow::bail!("it is larger than the limit of {MAX_GRAPH_BYTES} bytes")
    };
    decode(&bytes).map_err(anyhow::Error::msg)
}

/// A secret that was written into a graph is an error, and must not be shown with that or any other error near it.
/// The file may not even be TOML, so this goes by the look of each line. Every byte keeps its place.
fn without_secrets(text: &str, diagnostics: &[Diagnostic]) -> String {
    let is_place = |value: &str| {
        let key =
            value.trim_start().strip_prefix('{').and_then(|table| table.split_once('=')).map(|(key, _)| key.trim());
        matches!(key, Some("file" | "env"))
    };
    let refused = diagnostics.iter().filter(|found| found.message.contains("cannot stand in a graph file"));
    let mut hidden: Vec<_> = refused.map(|found| found.span.clone()).collect();
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let mut hide_from = |at: usize| hidden.push(start + at..start + line.len());
        // A longer line is not shown.
        let shown = if line.len() > MAX_SHOWN_LINE_BYTES + 1 { "" } else { line };
        for (at, _) in shown.match_indices('=') {
            let key = line[..at].trim_end_matches([' ', '\t', '"', '\'']);
            let key = key.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next().unwrap_or_default();
            // A field may well be called `tokens` or `p`.
            let is_header = key.contains(|c: char| c == '-' || c.is_ascii_uppercase()) && names_secret(key);
            let is_login = key == "url" && !line.contains("://") && holds_secret(&line[at + 1..]);
            if (is_header || is_login || ["password", "token", "authorization"].contains(&key))
                && !is_place(&line[at + 1..])
            {
                hide_from(line.len() - line[at + 1..].trim_start().len());
            }
        }
        shown.match_indices("://").filter(|(at, _)| holds_secret(&line[*at..])).for_each(|(at, _)| hide_from(at + 3));
        start += line.len();
    }
    let mut is_hidden = vec![false; text.len()];
    hidden.into_iter().flatten().for_each(|at| is_hidden.get_mut(at).into_iter().for_each(|hide| *hide = true));
    let mut shown = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        if is_hidden[at] && !matches!(c, '\r' | '\n') {
            shown.extend(std::iter::repeat_n('*', c.len_utf8()));
        } else {
            shown.push(c);
        }
    }
    shown
}

fn render(name: &str, text: &str, diagnostics: &[Diagnostic], severity: Severity) -> anyhow::Result<String> {
    let text = &without_secrets(text, diagnostics);
    // Each stand-in has as many bytes as what it replaces, so that spans stay true.
    let harmless = |(at, c): (usize, char)| match c {
        '\n' | '\t' => c,
        '\r' if text[at..].starts_with("\r\n") => c,
        _ if c.is_ascii_control() => '?',
        _ if c.is_control() => '¿',
        _ => c,
    };
    let source = std::sync::Arc::new(NamedSource::new(name, text.char_indices().map(harmless).collect::<String>()));
    let lines: Vec<&str> = text.split('\n').collect();
    let handler = GraphicalReportHandler::new().with_wrap_lines(false);
    let mut out = String::new();
    for Diagnostic { span, line, column, message, help, .. } in diagnostics {
        let mut shown = MietteDiagnostic::new(message).with_severity(severity);
        shown.help = help.clone();
        let mut near = lines.iter().take(line + 1).skip(line.saturating_sub(2));
        if near.any(|line| line.len() > MAX_SHOWN_LINE_BYTES) {
            shown.message = format!("{name}:{line}:{column}: {message}");
        } else {
            let first_line = text[span.clone()].lines().next().unwrap_or_default();
            shown = shown.with_label(LabeledSpan::underline(span.start..span.start + first_line.len()));
        }
        handler.render_report(&mut out, Report::new(shown).with_source_code(source.clone()).as_ref())?;
        out.push('\n');
    }
    Ok(out)
}
