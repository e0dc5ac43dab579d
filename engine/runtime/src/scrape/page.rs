//! Reads the lines of a page in Prometheus' text format, or in OpenMetrics.
//!
//! The crates for this refuse a whole page for one bad line, or do not undo the escapes in a label.

use std::collections::HashMap;

/// One sample. Its labels are in order of name, without empty ones, which mean the same as none.
pub struct Point<'a> {
    pub metric: String,
    pub labels: Vec<(String, String)>,
    pub value: &'a str,
}

/// What `# TYPE` lines have said of each family.
#[derive(Default)]
pub struct Types(HashMap<String, String>);

impl Types {
    /// Whether a metric is a running total.
    pub fn is_counter(&self, metric: &str) -> bool {
        let of = |suffix: &str| metric.strip_suffix(suffix).and_then(|family| self.0.get(family)).map(String::as_str);
        [of(""), of("_total")].contains(&Some("counter"))
            || ["_bucket", "_sum", "_count"]
                .into_iter()
                .any(|suffix| matches!(of(suffix), Some("histogram" | "summary")))
    }

    /// Gives nothing for a comment or a blank line.
    pub fn read<'a>(&mut self, line: &'a str) -> Result<Option<Point<'a>>, &'static str> {
        let mut rest = line.trim();
        if let Some(comment) = rest.strip_prefix('#') {
            if let Some(mut rest) = comment.trim_start().strip_prefix("TYPE").map(str::trim_start)
                && let Ok(family) = name(&mut rest)
            {
                self.0.insert(family, rest.trim().to_lowercase());
            }
            return Ok(None);
        } else if rest.is_empty() {
            return Ok(None);
        }
        // A name that is not plain stands in quotes, among the labels.
        let (mut metric, mut labels) = ((!rest.starts_with('{')).then(|| name(&mut rest)).transpose()?, Vec::new());
        if !rest.is_empty() && !rest.starts_with(|c: char| c == '{' || c.is_ascii_whitespace()) {
            return Err("the name is followed by neither a space nor `{`");
        } else if take(&mut rest, '{') {
            while !take(&mut rest, '}') {
                let label = name(&mut rest)?;
                if take(&mut rest, '=') {
                    labels.push((label, quoted(&mut rest)?));
                } else if metric.replace(label).is_some() {
                    return Err("a label has no value");
                }
                if !take(&mut rest, ',') && !rest.starts_with('}') {
                    return Err("a label is followed by neither `,` nor `}`");
                }
            }
        }
        labels.sort();
        if labels.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err("a label appears twice");
        }
        labels.retain(|(_, value)| !value.is_empty());
        // After the value may come a time, and an exemplar.
        let mut words = rest.split_ascii_whitespace().take_while(|word| *word != "#");
        let is_number = |word: &&str| word.parse::<f64>().is_ok();
        let value = words.next().filter(is_number).ok_or("the value is not a number")?;
        if words.next().is_some_and(|time| !is_number(&time)) || words.next().is_some() {
            return Err("the value is followed by more than a time");
        }
        Ok(Some(Point { metric: metric.ok_or("the metric has no name")?, labels, value }))
    }
}

/// Takes `mark` if it is next, with the spaces around it.
fn take(rest: &mut &str, mark: char) -> bool {
    *rest = rest.trim_start();
    rest.strip_prefix(mark).map(|after| *rest = after.trim_start()).is_some()
}

fn name(rest: &mut &str) -> Result<String, &'static str> {
    let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':').unwrap_or(rest.len());
    let name = match rest.split_at(end) {
        ("", after) if after.starts_with('"') => quoted(rest)?,
        (name, after) if !name.starts_with(|c: char| c.is_ascii_digit()) => {
            *rest = after;
            name.into()
        }
        _ => String::new(),
    };
    Some(name).filter(|name| (1..200).contains(&name.len())).ok_or("a name of 1 to 199 bytes is missing")
}

fn quoted(rest: &mut &str) -> Result<String, &'static str> {
    let (mut text, mut chars) =
        (String::new(), rest.strip_prefix('"').ok_or("a label's value is not in quotes")?.chars());
    loop {
        match chars.next().ok_or("a quote is not closed")? {
            '"' => break,
            '\\' => match chars.next() {
                Some('n') => text.push('\n'),
                Some(c @ ('\\' | '"')) => text.push(c),
                other => text.extend(['\\'].into_iter().chain(other)),
            },
            c => text.push(c),
        }
    }
    *rest = chars.as_str();
    Ok(text)
}
