//! Tables for people.

use std::io::{self, Write};
use std::time::Duration;

use cairn_proto::text::printable;
use cairn_proto::units::Span;

/// Pads cells into columns.
pub fn aligned<const N: usize>(rows: Vec<[String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())).collect();
    // One long cell must not push a whole column off the screen.
    let width =
        |at: usize| rows.iter().map(|row| row[at].chars().count()).filter(|&width| width <= 64).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().into()).collect()
}

/// Prints rows under a heading, after `lead`. With no rows it prints nothing.
pub fn print<const N: usize>(
    out: &mut impl Write,
    lead: &str,
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let lines = aligned([heading.map(String::from)].into_iter().chain(rows).collect());
    if lines.len() == 1 { Ok(()) } else { writeln!(out, "{lead}{}", lines.join("\n")) }
}

/// An interval, given in seconds.
pub fn interval(seconds: f64) -> String {
    Span(Duration::try_from_secs_f64(seconds).unwrap_or_default()).to_string()
}

/// The time that is left, given in seconds and rounded up.
pub fn left(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        whole @ ..120 => format!("{whole}s"),
        whole @ ..7200 => format!("{}m", whole.div_ceil(60)),
        whole => format!("{}h", whole.div_ceil(3600)),
    }
}
