use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Unit};

use super::{number_and_unit, refuse_lookalikes, rounded};

/// Far beyond any use, and low enough that adding it to a clock cannot overflow.
const LONGEST: f64 = 3650.0 * 86_400.0;

/// A length of time, written `15s`, `1h30m` or `2 days`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, serde::Serialize)]
#[serde(into = "String")]
pub struct Seconds(pub f64);

impl Seconds {
    pub fn duration(self) -> Duration {
        Duration::try_from_secs_f64(self.0).unwrap_or_default()
    }
}

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        refuse_lookalikes(text)?;
        let seconds = match number_and_unit(text, "30s") {
            Ok((0.0, "")) => 0.0,
            Ok((bare, "")) => {
                return Err(format!(
                    "`{bare}` has no unit; write `{bare}s`, `{bare}m` or `{bare}h`"
                ));
            }
            // The span parser takes no fractions of a day.
            Ok((days, "d" | "day" | "days")) => days * 86_400.0,
            _ => (text.to_lowercase().replace('\u{a0}', " ").parse::<Span>())
                .and_then(|span| span.total((Unit::Second, SpanRelativeTo::days_are_24_hours())))
                .map_err(|_| format!("`{text}` is not a duration such as 30s, 5m or 1h30m"))?,
        };
        match seconds {
            ..0.0 => Err(format!("`{text}` is negative")),
            ..=LONGEST => Ok(Self(seconds)),
            _ => Err(format!("`{text}` is longer than ten years")),
        }
    }
}

/// The two largest units: `45s`, `3m20s`, `2d4h`.
impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 < 10.0 {
            return write!(f, "{}s", rounded(self.0, 2));
        }
        let whole = self.0.round() as u64;
        let ((large, large_unit), (small, small_unit)) = match whole {
            0..60 => return write!(f, "{whole}s"),
            60..3600 => ((60, 'm'), (1, 's')),
            3600..86_400 => ((3600, 'h'), (60, 'm')),
            _ => ((86_400, 'd'), (3600, 'h')),
        };
        write!(f, "{}{large_unit}", whole / large)?;
        match whole % large / small {
            0 => Ok(()),
            rest => write!(f, "{rest}{small_unit}"),
        }
    }
}

/// The exact form, which reads back as the same time to the millisecond.
impl From<Seconds> for String {
    fn from(seconds: Seconds) -> String {
        format!("{}s", rounded(seconds.0, 3))
    }
}

crate::deserialize_from_scalar!(Seconds, "a duration such as 30s or 5m");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_is_the_same_time() {
        for text in ["1h30m", "1h 30m", "90m", "90 min", "1.5h", "5400s", "PT1H30M", "1H30M"] {
            assert_eq!(text.parse(), Ok(Seconds(5400.0)), "{text}");
        }
        assert_eq!("0".parse(), Ok(Seconds(0.0)));
        assert_eq!("500ms".parse(), Ok(Seconds(0.5)));
        assert_eq!("1.5d".parse(), Ok(Seconds(129_600.0)));
        assert_eq!("2w".parse(), Ok(Seconds(1_209_600.0)));
    }

    #[test]
    fn ambiguous_or_impossible_times_are_refused() {
        for (text, cause) in [("30", "no unit"), ("-5s", "negative"), ("soon", "not a duration")] {
            assert!(text.parse::<Seconds>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn it_prints_the_two_largest_units() {
        let shown = [0.5, 45.0, 200.0, 300.0, 187_200.0].map(|s| Seconds(s).to_string());
        assert_eq!(shown, ["0.5s", "45s", "3m20s", "5m", "2d4h"]);
    }
}
