//! Times as SQL has them, and as people write them in a query.
//!
//! In SQL a time is RFC 3339 text in UTC with nine decimals, so it sorts as text and suits SQLite's date functions.

use cairn_proto::Time;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

pub(crate) const WIDTH: usize = 30;
const TEMPLATE: [u8; WIDTH] = *b"0000-00-00T00:00:00.000000000Z";
/// Where the year, month, day, hour, minute, second and nanosecond are.
const PLACES: [std::ops::Range<usize>; 7] = [0..4, 5..7, 8..10, 11..13, 14..16, 17..19, 20..29];

pub(crate) fn text(time: Time) -> String {
    let at = Offset::UTC.to_datetime(Timestamp::from_nanosecond(time.0.into()).unwrap_or_default());
    let parts = [
        at.year().into(),
        at.month().into(),
        at.day().into(),
        at.hour().into(),
        at.minute().into(),
        at.second().into(),
        at.subsec_nanosecond(),
    ];
    let mut text = TEMPLATE;
    for (place, mut part) in PLACES.into_iter().zip::<[i32; 7]>(parts) {
        for digit in text[place].iter_mut().rev() {
            (*digit, part) = (b'0' + (part % 10) as u8, part / 10);
        }
    }
    String::from_utf8_lossy(&text).into()
}

/// Whether this is just what [`text`] would make.
pub(crate) fn is_canonical(text: &[u8]) -> bool {
    text.len() == WIDTH
        && text
            .iter()
            .zip(TEMPLATE)
            .all(|(&byte, like)| if like == b'0' { byte.is_ascii_digit() } else { byte == like })
}

/// Reads RFC 3339, the same with no offset for UTC, a date alone, or Unix seconds.
///
/// # Errors
/// Says how to write a time.
pub fn parse(text: &str) -> Result<Time, String> {
    let trimmed = text.trim();
    let civil = || Offset::UTC.to_timestamp(trimmed.parse::<DateTime>().ok()?).ok();
    let time = match trimmed.parse::<f64>() {
        Ok(seconds) => from_seconds(seconds),
        Err(_) => {
            trimmed.parse::<Timestamp>().ok().or_else(civil).and_then(|at| at.as_nanosecond().try_into().ok()).map(Time)
        }
    };
    time.ok_or_else(|| {
        let shown = cairn_proto::text::printable(&text[..text.floor_char_boundary(60)]);
        format!("`{shown}` is not a time; write it like '2026-01-31 12:00', which is UTC, or '2026-01-31T13:00+01:00'")
    })
}

/// A float has no more than microseconds of a present-day time. A number as small as a year or a date is not taken.
pub(crate) fn from_seconds(seconds: f64) -> Option<Time> {
    (seconds == 0.0 || (1e8..9e9).contains(&seconds)).then(|| Time((seconds * 1e6).round() as i64 * 1000))
}
