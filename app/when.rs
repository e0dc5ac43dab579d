//! Times as people write them.

use std::time::UNIX_EPOCH;

use cairn_proto::Time;
use cairn_proto::units::Span;

pub fn now() -> Time {
    Time(0) + UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A date, Unix seconds, `now`, or a duration for so long before `now`.
pub fn moment(text: &str, now: Time) -> Result<Time, String> {
    let words = text.trim();
    // `12:00:00` is also a duration, and would be taken for twelve hours ago.
    let ago = Some(words.strip_suffix("ago").unwrap_or(words)).filter(|words| !words.contains(':'));
    cairn_store::times::parse(text).or_else(|why| match ago.map(str::parse::<Span>) {
        Some(Ok(span)) => Ok(now - span.0),
        _ if words == "now" => Ok(now),
        _ => Err(format!("{why}, or like 2h for that long ago")),
    })
}
