use std::fmt;
use std::str::FromStr;

use super::{number_and_unit, rounded};

/// A share from 0 to 1, written `60%` or `0.6`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, serde::Serialize)]
pub struct Ratio(pub f64);

impl FromStr for Ratio {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match number_and_unit(text, "60%")? {
            // Rounded so that `57.3%` and `0.573` are the same number to the last bit.
            (percent, "%") if percent <= 100.0 => Ok(Self(rounded(percent / 100.0, 12))),
            (share, "") if share <= 1.0 => Ok(Self(share)),
            (bare, "") if bare <= 100.0 => Err(format!(
                "`{bare}` is ambiguous: did you mean {bare}%? Write `{bare}%`, or `{}` as a fraction",
                rounded(bare / 100.0, 12)
            )),
            (_, "%" | "") => Err(format!("`{}` is over 100%", text.trim())),
            _ => Err(format!("`{}` is not a share such as 60% or 0.6", text.trim())),
        }
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}%", rounded(self.0 * 100.0, 2))
    }
}

crate::deserialize_from_scalar!(Ratio, "a share such as 60% or 0.6");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percent_and_fraction_are_the_same() {
        for text in ["57.3%", "57.3 %", "57.3\u{a0}%", "0.573", " .573 "] {
            assert_eq!(text.parse(), Ok(Ratio(0.573)), "{text}");
        }
    }

    #[test]
    fn a_bare_number_asks_which_was_meant() {
        let message = "60".parse::<Ratio>().unwrap_err();
        assert!(message.contains("`60%`") && message.contains("`0.6`"), "{message}");
    }

    #[test]
    fn nonsense_is_refused_with_its_cause() {
        for (text, cause) in [
            ("120%", "over 100%"),
            ("-5%", "negative"),
            ("0,6", "comma"),
            ("NaN", "not a number"),
            ("\u{201c}60%\u{201d}", "typographic"),
        ] {
            assert!(text.parse::<Ratio>().unwrap_err().contains(cause), "{text}");
        }
    }
}
