//! Numbers and outside text as they appear in a reason.

use std::fmt::{self, Write};

/// About three significant digits. Written from integers, which is several times faster than
/// formatting a float.
pub(super) struct Number(pub f64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (mut scale, mut decimals) = match self.0 {
            0.0 => return f.write_char('0'),
            0.001..1.0 => (1000, 3),
            1.0..10.0 => (100, 2),
            10.0..1000.0 => (10, 1),
            1000.0..1e15 => (1, 0),
            other => return write!(f, "{other:.2e}"),
        };
        let mut scaled = (self.0 * scale as f64 + 0.5) as u64;
        while decimals > 0 && scaled.is_multiple_of(10) {
            (scaled, scale, decimals) = (scaled / 10, scale / 10, decimals - 1);
        }
        match decimals {
            0 => write!(f, "{scaled}"),
            _ => write!(f, "{}.{:02$}", scaled / scale, scaled % scale, decimals),
        }
    }
}

/// A signal's value, as a percentage if it is a ratio.
pub(super) struct Shown {
    pub value: f64,
    pub ratio: bool,
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.ratio {
            write!(f, "{}%", Number(self.value * 100.0))
        } else {
            Number(self.value).fmt(f)
        }
    }
}

pub(super) fn percent(value: f64) -> Shown {
    Shown { value, ratio: true }
}

/// Text from a server, kept to one line of bounded length.
pub(super) struct OneLine<'a>(pub &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut letters = self.0.chars();
        for letter in letters.by_ref().take(600) {
            f.write_char(if letter.is_control() { ' ' } else { letter })?;
        }
        if letters.next().is_some() { f.write_str("...") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_have_no_trailing_zeros() {
        let shown =
            [0.0, 0.05, 0.9996, 2.5, 60.0, 82.26, 12_345.6, 1e300].map(|n| Number(n).to_string());
        assert_eq!(shown, ["0", "0.05", "1", "2.5", "60", "82.3", "12346", "1.00e300"]);
    }
}
