//! Go's grammar for durations, which is the only one that cert-manager reads.

/// The same grammar as a regular expression, for the schema of a CRD.
pub const PATTERN: &str = r"^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$";

const NANOS_PER_SECOND: f64 = 1e9;

/// The whole seconds of a duration such as `1.5h30m`, or `None` if Go would refuse the text.
pub fn parse_seconds(text: &str) -> Option<i64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut seconds = 0.0;
    loop {
        let (number, after_number) = rest.split_at(rest.find(|character| !is_numeric(character))?);
        let unit_length = after_number.find(is_numeric).unwrap_or(after_number.len());
        let (unit, after_unit) = after_number.split_at(unit_length);
        seconds += number.parse::<f64>().ok()? * seconds_in(unit)?;
        rest = after_unit;
        if rest.is_empty() {
            break;
        }
    }
    // Go keeps nanoseconds in 64 bits. Rounding to microseconds undoes the error of the floats.
    let fits = seconds * NANOS_PER_SECOND < i64::MAX as f64;
    fits.then(|| (sign * (seconds * 1e6).round() / 1e6) as i64)
}

fn seconds_in(unit: &str) -> Option<f64> {
    match unit {
        "ns" => Some(1e-9),
        "us" | "µs" | "μs" => Some(1e-6),
        "ms" => Some(1e-3),
        "s" => Some(1.0),
        "m" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_go_accepts_is_read() {
        for (text, seconds) in [
            ("2160h0m0s", 7_776_000),
            ("1.5h30m", 7200),
            ("30m1h1h", 9000),
            (".5h", 1800),
            ("4.1m", 246),
            ("+1.h", 3600),
            ("-90s", -90),
            ("60000ms999999µs", 60),
            ("0", 0),
            ("1752000h", 6_307_200_000),
        ] {
            assert_eq!(parse_seconds(text), Some(seconds), "{text}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for text in [
            "24 hours", "1hr", "PT24H", "90d", "", "1", "h", ".h", "1..5h", "1h ", "1H", "1e3s",
            "9999999h",
        ] {
            assert_eq!(parse_seconds(text), None, "{text}");
        }
    }
}
