//! Reads times in their usual spellings, and refuses those that could mean two things.

use cairn_proto::Time;
use cairn_proto::kind::{Problem, Problems};
use jiff::civil::{self, DateTime};
use jiff::fmt::{rfc2822, strtime, temporal};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::shown;

const UNKNOWN: &str = "is not a time; write it like 2026-01-31T12:00:00Z, or set `time_format`";
const OUT_OF_RANGE: &str = "is not between the years 1678 and 2262; set `time_format` if it is not a Unix time";
/// Each unit of Unix time, with the power of ten that makes it nanoseconds.
const UNITS: [(&str, i32); 5] = [("s", 9), ("ms", 6), ("us", 3), ("µs", 3), ("ns", 0)];
/// Dates that have one meaning each.
const DATES: [&str; 9] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"];
const DAY_OR_MONTH_FIRST: [[&str; 2]; 2] = [["%d/%m/%Y", "%m/%d/%Y"], ["%d-%m-%Y", "%m-%d-%Y"]];
const CLOCKS: [&str; 5] = [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", ""];

enum Spelling {
    Any,
    Unix(i32),
    Pattern(String),
}

pub(super) struct Times {
    spelling: Spelling,
    zone: TimeZone,
}

impl Times {
    pub(super) fn new(format: Option<&str>, zone: Option<&str>, problems: &mut Problems) -> Times {
        let spelling = match (format, UNITS.iter().find(|(unit, _)| Some(*unit) == format)) {
            (None, _) => Spelling::Any,
            (_, Some(&(_, power))) => Spelling::Unix(power),
            (Some(pattern), None) => {
                let written = strtime::format(pattern, &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC));
                let read = written.and_then(|text| strtime::parse(pattern, text));
                if let Err(error) = read.and_then(|read| read.to_datetime()) {
                    let problem = Problem::new(format!("`{pattern}` does not spell a whole date: {error}"));
                    let help = "write it like \"%d/%m/%Y %H:%M:%S\", or as \"s\", \"ms\", \"us\" or \"ns\"";
                    problems.push(problem.help(help).under("time_format"));
                }
                Spelling::Pattern(pattern.into())
            }
        };
        let zone = zone.map_or(TimeZone::UTC, |name| {
            temporal::DateTimeParser::new().parse_time_zone(name).unwrap_or_else(|_| {
                let problem = Problem::new(format!("unknown time zone `{name}`"));
                problems.push(problem.help("write it like \"Europe/Oslo\" or \"+05:30\"").under("timezone"));
                TimeZone::UTC
            })
        });
        Times { spelling, zone }
    }

    pub(super) fn read(&self, text: &str) -> Result<Time, String> {
        let text = text.trim();
        if text.is_empty() {
            return Err("the time is missing".into());
        }
        let nanos = match &self.spelling {
            Spelling::Any => self.any(text),
            Spelling::Unix(power) => unix(text, Some(*power)).ok_or("is not a number, as `time_format` says it is"),
            Spelling::Pattern(pattern) => self.patterned(pattern, text),
        };
        let time = nanos.and_then(|nanos| i64::try_from(nanos).map_err(|_| OUT_OF_RANGE));
        time.map(Time).map_err(|why| format!("`{}` {why}", shown(text)))
    }

    fn patterned(&self, pattern: &str, text: &str) -> Result<i128, &'static str> {
        const MISFIT: &str = "does not match `time_format`";
        let read = strtime::parse(pattern, text).map_err(|_| MISFIT)?;
        match read.to_timestamp().or_else(|_| read.to_zoned_datetime().map(|zoned| zoned.timestamp())) {
            Ok(stamp) => Ok(stamp.as_nanosecond()),
            Err(_) => local(read.to_datetime().map_err(|_| MISFIT)?, &self.zone),
        }
    }

    fn any(&self, text: &str) -> Result<i128, &'static str> {
        if let Some(nanos) = unix(text, None) {
            let date = text.get(..8).filter(|_| [8, 12, 14].contains(&text.len()));
            if date.and_then(|date| date.parse::<civil::Date>().ok()).is_some_and(|d| (1990..2100).contains(&d.year()))
            {
                return Err("may be a date or a Unix time; set `time_format` to a pattern like \"%Y%m%d\", or a unit");
            }
            return Ok(nanos);
        }
        let zoned = |zoned: ZonedDateTime| zoned.timestamp();
        let exact = (text.parse::<Timestamp>().ok())
            .or_else(|| text.replacen(" +", "+", 1).replacen(" -", "-", 1).parse().ok())
            .or_else(|| text.ends_with(']').then(|| text.parse().ok().map(zoned)).flatten());
        if let Some(stamp) = exact {
            return Ok(stamp.as_nanosecond());
        }
        let utc = [" UTC", " GMT", " Z"].iter().find_map(|name| text.strip_suffix(name));
        let (civil, zone) = (utc.unwrap_or(text), if utc.is_some() { &TimeZone::UTC } else { &self.zone });
        if let Some(civil) = civil.parse().ok().filter(|_| !civil.ends_with(']')) {
            return local(civil, zone);
        }
        // A year of two digits would pass for one in the first century.
        let whole = |pattern: &str| DateTime::strptime(pattern, civil).ok().filter(|read| read.year() >= 1000);
        let dated = |date: &str| CLOCKS.iter().find_map(|clock| whole(&format!("{date}{clock}")));
        for pair in DAY_OR_MONTH_FIRST {
            match pair.map(dated) {
                [Some(one), Some(other)] if one != other => {
                    return Err(
                        "may have the day or the month first; set `time_format`, such as \"%d/%m/%Y %H:%M:%S\"",
                    );
                }
                [Some(civil), _] | [_, Some(civil)] => return local(civil, zone),
                [None, None] => {}
            }
        }
        match DATES.into_iter().find_map(dated).or_else(|| whole("%a %b %e %H:%M:%S %Y")) {
            Some(civil) => local(civil, zone),
            // A name such as CST stands for several zones.
            None if text.ends_with(char::is_alphabetic) && utc.is_none() => Err(UNKNOWN),
            None => rfc2822::parse(text).map(|read| zoned(read).as_nanosecond()).map_err(|_| UNKNOWN),
        }
    }
}

fn local(civil: DateTime, zone: &TimeZone) -> Result<i128, &'static str> {
    let found = zone.to_ambiguous_timestamp(civil);
    if found.is_ambiguous() {
        return Err("comes twice or never in `timezone`, as the clocks change; set that to an offset like \"+01:00\"");
    }
    found.unambiguous().map(Timestamp::as_nanosecond).map_err(|_| OUT_OF_RANGE)
}

/// Reads a number as nanoseconds, exactly. With no `power`, the unit is the one that puts it before the year 5000.
fn unix(text: &str, power: Option<i32>) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once(['.', ',']).unwrap_or((digits, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(19)];
    let mut digits = whole.bytes().chain(fraction.bytes());
    let number = digits.try_fold(0_i128, |n, digit| n.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    let exponent = i32::from(exponent.parse::<i8>().ok()?) - fraction.len() as i32;
    let power = power.unwrap_or(match number.checked_ilog10().map_or(0, |log| log as i32 + exponent) {
        ..11 => 9,
        11..14 => 6,
        14..17 => 3,
        _ => 0,
    });
    let scale = 10_i128.saturating_pow((exponent + power).unsigned_abs());
    Some(sign * if exponent + power < 0 { number / scale } else { number.saturating_mul(scale) })
}
