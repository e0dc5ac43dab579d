//! Numbers as people read them.

/// A number with its unit, scaled to be read at a glance: `1.5 GiB/s`, `3.2 h`, `42.0%`.
pub(crate) fn quantity(number: f64, unit: &str) -> String {
    const SIZES: [(&str, f64); 7] =
        [("B", 1024.), ("KiB", 1024.), ("MiB", 1024.), ("GiB", 1024.), ("TiB", 1024.), ("PiB", 1024.), ("EiB", 0.)];
    const TIMES: [(&str, f64); 7] =
        [("ns", 1000.), ("us", 1000.), ("ms", 1000.), ("s", 60.), ("min", 60.), ("h", 24.), ("d", 0.)];
    let (base, per) = unit.split_at(unit.find('/').unwrap_or(unit.len()));
    let from =
        |steps: &'static [(&str, f64)], name| steps.iter().position(|step| step.0 == name).map(|at| &steps[at..]);
    let size = from(&SIZES, if base == "bytes" { "B" } else { base });
    // Time for each second is a share, and stays in the unit that it came in.
    let Some(steps) = size.or_else(|| from(&TIMES, unit)) else {
        return match base {
            "%" => format!("{number:.1}{unit}"),
            "" | "1" => format!("{}{per}", plain(number)),
            _ => format!("{} {unit}", plain(number)),
        };
    };
    // Small sizes, such as an MTU of 1500, are known by their exact value.
    let exact = unit == "bytes" && number.abs() < 10_000.0;
    let (mut scaled, mut at) = (number, 0);
    while !exact && at + 1 < steps.len() && scaled.abs() >= steps[at].1 {
        scaled /= steps[at].1;
        at += 1;
    }
    let digits = if at == 0 { plain(scaled) } else { format!("{scaled:.1}") };
    format!("{digits} {}{per}", steps[at].0)
}

/// At least three significant digits, and no zeros after the last.
fn plain(number: f64) -> String {
    let size = number.abs();
    if size != 0.0 && !(1e-4..1e15).contains(&size) {
        return format!("{number:.2e}");
    }
    let decimals = if size >= 1000.0 || size == 0.0 { 0 } else { (2.0 - size.log10().floor()).max(1.0) as usize };
    let text = format!("{number:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_scaled_and_a_small_one_never_reads_as_zero() {
        for (number, unit, text) in [
            (3.0 * 1024.0 * 1024.0, "bytes/s", "3.0 MiB/s"),
            (1500.0, "bytes", "1500 B"),
            (-2048.0, "KiB", "-2.0 MiB"),
            (5_400_000.0, "ms", "1.5 h"),
            (1990.0, "ms/s", "1990 ms/s"),
            (12.345, "/s", "12.3/s"),
            (99.96, "%", "100.0%"),
            (0.00123, "", "0.00123"),
            (1e-9, "W", "1.00e-9 W"),
            (100.0, "", "100"),
        ] {
            assert_eq!(quantity(number, unit), text);
        }
    }
}
