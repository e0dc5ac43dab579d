//! The progress bar of long commands.

use indicatif::{ProgressBar, ProgressStyle};

/// A bar on standard error for `total` of `unit`. It shows only on a terminal.
pub fn bar(total: u64, unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} {msg}, {eta} left");
    ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())).with_message(unit)
}
