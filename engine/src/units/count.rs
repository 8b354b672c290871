use std::fmt;
use std::str::FromStr;

use super::{number_and_unit, rounded};

/// A large count, such as a model's parameters: `7B`, `350M`, `1.2e9`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, serde::Serialize)]
pub struct Count(pub f64);

const SUFFIXES: [(&str, f64); 4] = [("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)];

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = number_and_unit(text, "7B")?;
        let scale = SUFFIXES.iter().find(|(suffix, _)| suffix.eq_ignore_ascii_case(unit));
        match scale {
            Some((_, scale)) if (number * scale).is_finite() => Ok(Self((number * scale).round())),
            None if unit.is_empty() => Ok(Self(number)),
            _ => Err(format!("`{}` is not a count such as 350M or 7B", text.trim())),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match SUFFIXES.iter().find(|(_, scale)| self.0 >= *scale) {
            Some((suffix, scale)) => write!(f, "{}{suffix}", rounded(self.0 / scale, 2)),
            None => write!(f, "{}", self.0),
        }
    }
}

crate::deserialize_from_scalar!(Count, "a count such as 350M or 7B");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_and_exponents_agree() {
        for text in ["7B", "7b", "7 B", "7000M", "7e9", "7000000000"] {
            assert_eq!(text.parse(), Ok(Count(7e9)), "{text}");
        }
        assert_eq!(Count(1.5e9).to_string(), "1.5B");
        assert!("7X".parse::<Count>().is_err());
    }
}
