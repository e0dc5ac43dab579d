//! Durations and sizes as people write them in graph files and on the command line.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer, Visitor};

/// A duration such as `100ms`, `1.5s`, `2 minutes`, `1h30m` or `30d`. A day is 24 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

/// A number of bytes, such as `4096`, `64MiB` or `1.5 GB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

/// A century, which keeps every sum of times and spans far from overflow.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// A comma is a decimal mark, unless it could as well set off thousands.
fn check_comma(text: &str) -> Result<(), String> {
    let digits = |it: &char| it.is_ascii_digit();
    let is_doubtful = |(at, _): &(usize, _)| {
        let before = String::from_iter(text[..*at].chars().rev().take_while(digits));
        (1..=3).contains(&before.len()) && before != "0" && text[at + 1..].chars().take_while(digits).count() == 3
    };
    match text.match_indices(',').find(is_doubtful) {
        Some(_) => Err(format!("the comma in `{text}` may mark decimals or thousands; write a point, or leave it out")),
        None => Ok(()),
    }
}

impl FromStr for Span {
    type Err = String;
    fn from_str(text: &str) -> Result<Span, String> {
        check_comma(text)?;
        let tidy = text.trim().to_lowercase();
        if tidy == "0" {
            return Ok(Span(Duration::ZERO));
        }
        if tidy.parse::<f64>().is_ok() {
            return Err(format!("the duration `{tidy}` has no unit; write it like \"{tidy}s\" or \"{tidy}ms\""));
        }
        let wrong =
            || format!("`{text}` is not a duration; write it like \"100ms\", \"10s\", \"5m\", \"2h\" or \"30d\"");
        let days = jiff::SpanRelativeTo::days_are_24_hours();
        let signed = tidy.parse::<jiff::Span>().and_then(|span| span.to_duration(days)).map_err(|_| wrong())?;
        match Duration::try_from(signed) {
            Ok(duration) if duration <= LONGEST => Ok(Span(duration)),
            Ok(_) => Err(format!("the duration `{text}` is longer than 100 years")),
            Err(_) => Err(format!("the duration `{text}` is negative")),
        }
    }
}

/// In the largest unit that keeps it whole.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SECOND: u128 = 1_000_000_000;
        const UNITS: [(u128, &str); 6] = [
            (86_400 * SECOND, "d"),
            (3600 * SECOND, "h"),
            (60 * SECOND, "m"),
            (SECOND, "s"),
            (1_000_000, "ms"),
            (1000, "us"),
        ];
        let nanos = self.0.as_nanos();
        match UNITS.iter().find(|(size, _)| nanos.is_multiple_of(*size)) {
            _ if nanos == 0 => f.write_str("0s"),
            Some((size, unit)) => write!(f, "{}{unit}", nanos / size),
            None => write!(f, "{nanos}ns"),
        }
    }
}

impl FromStr for Size {
    type Err = String;
    fn from_str(text: &str) -> Result<Size, String> {
        check_comma(text)?;
        let size = text.trim().replace(',', ".").parse::<bytesize::ByteSize>();
        size.map(|size| Size(size.0)).map_err(|_| format!("`{text}` is not a size; write it like \"64MiB\" or \"2GB\""))
    }
}

/// Rounded, in binary units.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0).display().iec().fmt(f)
    }
}

/// Takes a string or a bare number, so that a forgotten unit gets the parser's own advice.
struct Spelled<T>(&'static str, std::marker::PhantomData<T>);

impl<T: FromStr<Err = String>> Visitor<'_> for Spelled<T> {
    type Value = T;
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Span, D::Error> {
        input.deserialize_any(Spelled("a duration such as \"10s\"", std::marker::PhantomData))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Size, D::Error> {
        input.deserialize_any(Spelled("a size such as \"64MiB\"", std::marker::PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_of_a_duration_agree() {
        for text in
            ["90s", "1m30s", "1m 30s", "1.5m", " 90 seconds ", "90S", "90000ms", "PT1M30S", "1.5 min", "00:01:30"]
        {
            assert_eq!(text.parse(), Ok(Span(Duration::from_secs(90))), "{text}");
        }
        assert_eq!("2w".parse::<Span>().unwrap().to_string(), "14d");
    }

    #[test]
    fn a_wrong_duration_names_the_cause() {
        for (text, cause) in
            [("10", "no unit"), ("-1s", "negative"), ("soon", "not a duration"), ("99999d", "100 years")]
        {
            assert!(text.parse::<Span>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn sizes_tell_binary_from_decimal() {
        assert_eq!("64MiB".parse(), Ok(Size(64 << 20)));
        assert_eq!("1.5 gb".parse(), Ok(Size(1_500_000_000)));
        assert!("-1".parse::<Size>().is_err());
    }
}
