//! Sizes, durations and counts, as people write and read them.

use std::time::Duration;

fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim().replace('_', "");
    let (number, unit) =
        text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    Some(number.trim().parse::<f64>().ok()? * scale).filter(|value| (0.0..1e18).contains(value))
}

/// `KiB` and a bare `K` are powers of two, and `KB` is a power of ten.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let mut units = vec![(String::new(), 1.0), ("B".into(), 1.0)];
    for (letter, power) in "KMGT".chars().zip(1..) {
        let (binary, decimal) = (1024f64.powi(power), 1000f64.powi(power));
        units.extend([
            (format!("{letter}"), binary),
            (format!("{letter}iB"), binary),
            (format!("{letter}B"), decimal),
        ]);
    }
    let units: Vec<_> = units.iter().map(|(name, scale)| (&**name, *scale)).collect();
    scaled(text, &units)
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "expected a size such as 64MiB, 1G or 16MB".into())
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let units = [("", 1.0), ("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    // A capital M may be meant as months.
    scaled(text, &units)
        .filter(|_| !text.trim().ends_with('M'))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "expected a duration such as 5, 5s, 500ms or 2m".into())
}

/// What decides on removing WAL must name its unit: 7 may be meant as days, and 1024 as megabytes.
fn with_unit(text: &str) -> Result<&str, String> {
    match text.trim() == "0" || text.trim().ends_with(char::is_alphabetic) {
        true => Ok(text),
        false => Err("expected a unit after the number".into()),
    }
}

pub fn parse_kept_size(text: &str) -> Result<usize, String> {
    parse_size(with_unit(text)?)
}

pub fn parse_kept_age(text: &str) -> Result<Duration, String> {
    parse_duration(with_unit(text)?)
}

pub fn parse_count(text: &str) -> Result<u64, String> {
    let count = scaled(text, &[("", 1.0), ("k", 1e3), ("M", 1e6), ("G", 1e9)])
        .filter(|count| count.fract() == 0.0);
    count
        .map(|count| count as u64)
        .ok_or_else(|| "expected a whole number such as 10000000 or 10M".into())
}

pub fn size(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0).min(40) / 10 {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}iB",
            bytes as f64 / (1u64 << (10 * power)) as f64,
            &"KMGT"[power as usize - 1..][..1]
        ),
    }
}

pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_durations_and_counts() {
        let sizes = ["64MiB", "1G", "16MB", "1.5 kib", "100"].map(parse_size);
        assert_eq!(sizes, [64 << 20, 1 << 30, 16_000_000, 1536, 100].map(Ok));
        assert!(
            ["", "MiB", "-1M", "1X", "nan", "9999999T", "1é"]
                .iter()
                .all(|bad| parse_size(bad).is_err())
        );
        assert_eq!(
            ["5", "0.5s", "7d"].map(parse_duration),
            [5.0, 0.5, 604_800.0].map(|s| Ok(Duration::from_secs_f64(s)))
        );
        assert!(["7", "6M"].iter().all(|vague| parse_kept_age(vague).is_err()));
        assert_eq!(
            ["0", "1kB", "1024"].map(|text| parse_kept_size(text).ok()),
            [Some(0), Some(1000), None]
        );
        assert_eq!(["10M", "1_000"].map(parse_count), [Ok(10_000_000), Ok(1000)]);
        assert_eq!([0, 1023, 1536, 64 << 20].map(size), ["0 B", "1023 B", "1.5 KiB", "64.0 MiB"]);
    }
}
