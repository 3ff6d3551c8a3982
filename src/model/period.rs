//! Lengths of time and moments, as people write them.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;

use crate::report::Invalid;

/// A length of time from zero to 200 years. A year is 365 days, and a month is 30.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    millis: i64,
}

impl Period {
    pub const HOUR: Self = Self { millis: 3_600_000 };

    pub const fn days(days: i64) -> Self {
        Self {
            millis: days * 24 * Self::HOUR.millis,
        }
    }

    pub fn millis(self) -> i64 {
        self.millis
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.millis.unsigned_abs())
    }

    pub fn seconds(self) -> i64 {
        self.millis / 1000
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        Timestamp::from_second(start.as_second() + self.seconds()).unwrap_or(Timestamp::MAX)
    }

    pub fn before(self, end: Timestamp) -> Timestamp {
        Timestamp::from_second(end.as_second() - self.seconds()).unwrap_or(Timestamp::MIN)
    }

    /// Formats the period as a Go duration, for a flag.
    pub fn go(self) -> String {
        if self.millis % 1000 == 0 {
            format!("{}s", self.seconds())
        } else {
            format!("{}ms", self.millis)
        }
    }
}

impl FromStr for Period {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let millis = |span: jiff::Span| {
            let days = i64::from(span.get_years()) * 365
                + i64::from(span.get_months()) * 30
                + i64::from(span.get_weeks()) * 7
                + i64::from(span.get_days());
            let minutes = (days * 24 + i64::from(span.get_hours())) * 60 + span.get_minutes();
            (minutes * 60 + span.get_seconds()) * 1000 + span.get_milliseconds()
        };
        match text.to_lowercase().parse().map(millis) {
            Ok(millis) if (0..=Self::days(200 * 365).millis).contains(&millis) => {
                Ok(Self { millis })
            }
            _ => Err(Invalid::new(
                format!("{text:?} is not a length of time"),
                "write one like `500ms`, `5s`, `12h`, `30d` or `10y`, of at most 200 years",
            )),
        }
    }
}

/// Parses RFC 3339, a date with or without a time (in UTC), or `@SECONDS`. Fractions of a second are dropped.
pub fn parse_time(text: &str) -> Result<Timestamp, Invalid> {
    let text = text.trim();
    let in_utc = || {
        format!("{text}Z")
            .parse()
            .or_else(|_| format!("{text}T00:00:00Z").parse())
            .ok()
    };
    let seconds = match text.strip_prefix('@') {
        Some(seconds) => seconds.parse().ok(),
        None => text.parse().ok().or_else(in_utc).map(Timestamp::as_second),
    };
    let plausible = seconds.filter(|seconds| (86_400..32_503_680_000).contains(seconds));
    plausible
        .and_then(|seconds| Timestamp::from_second(seconds).ok())
        .ok_or_else(|| {
            let fix =
                "write the year first, as in 2026-03-01 or 2026-03-01T12:00:00Z, from 1970-01-02 to 2999";
            Invalid::new(format!("{text:?} is not a time"), fix)
        })
}

pub fn date(time: Timestamp) -> String {
    time.to_string()
        .chars()
        .take_while(|letter| *letter != 'T')
        .collect()
}
