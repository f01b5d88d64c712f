//! Times of day, as people write and read them.

use std::time::SystemTime;

use jiff::Timestamp;

/// It must name its zone, since the server's may not be this machine's.
pub fn parse(text: &str) -> Result<SystemTime, String> {
    // PostgreSQL and `date` may put a space before the zone.
    let text =
        text.trim().replace(" UTC", "Z").replace(" GMT", "Z").replace(" +", "+").replace(" -", "-");
    match text.parse::<Timestamp>() {
        Ok(time) => Ok(time.into()),
        Err(_) if text.parse::<jiff::civil::DateTime>().is_ok() => Err(
            "a time needs its zone, as in '2026-01-31 14:30:00+01' or '2026-01-31 13:30:00 UTC'"
                .into(),
        ),
        Err(_) => {
            Err("expected a time such as '2026-01-31 14:30:00+01' or 2026-01-31T13:30:00Z".into())
        }
    }
}

/// In UTC, in a form that [`parse`] reads back exactly.
pub fn text(time: SystemTime) -> String {
    Timestamp::try_from(time).unwrap_or_default().to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_is_read_in_each_usual_form_and_only_with_its_zone() {
        let forms = [
            "2026-01-31 14:30:00.5+01",
            "2026-01-31T13:30:00.500Z",
            " 2026-01-31 13:30:00.5 UTC",
            "2026-01-31 08:00:00.5 -0530",
        ];
        for form in forms {
            assert_eq!(
                super::text(super::parse(form).unwrap()),
                "2026-01-31T13:30:00.5Z",
                "{form}"
            );
        }
        assert!(super::parse("2026-01-31 14:30").unwrap_err().contains("zone"));
        assert!(super::parse("yesterday").is_err());
    }
}
