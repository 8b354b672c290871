use std::fmt;
use std::str::FromStr;

use super::{number_and_unit, rounded};

const MIB: f64 = (1u64 << 20) as f64;
const GIB: f64 = (1u64 << 30) as f64;

/// An amount of GPU memory.
///
/// `GB` means `GiB`, as it does on a GPU's data sheet and in `nvidia-smi`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(into = "String")]
pub struct Bytes(pub u64);

impl Bytes {
    pub const fn mib(mebibytes: u64) -> Self {
        Self(mebibytes << 20)
    }

    pub fn gib(gibibytes: f64) -> Self {
        Self((gibibytes * GIB).round() as u64)
    }

    pub fn as_gib(self) -> f64 {
        self.0 as f64 / GIB
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = number_and_unit(text, "30GiB")?;
        let scale = match unit.to_lowercase().as_str() {
            "b" => 1.0,
            "k" | "kb" | "ki" | "kib" => 1024.0,
            "m" | "mb" | "mi" | "mib" => MIB,
            "g" | "gb" | "gi" | "gib" => GIB,
            "t" | "tb" | "ti" | "tib" => GIB * 1024.0,
            "" => {
                return Err(format!(
                    "`{number}` has no unit; write `{number}GiB` or `{number}MiB`"
                ));
            }
            _ => return Err(format!("`{}` has an unknown unit; use MiB or GiB", text.trim())),
        };
        if number * scale >= u64::MAX as f64 {
            return Err(format!("`{}` is too large", text.trim()));
        }
        Ok(Self((number * scale).round() as u64))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.as_gib() >= 1.0 {
            write!(f, "{} GiB", rounded(self.as_gib(), 1))
        } else {
            write!(f, "{} MiB", rounded(self.0 as f64 / MIB, 1))
        }
    }
}

/// The exact form, which reads back as the same number.
impl From<Bytes> for String {
    fn from(bytes: Bytes) -> String {
        format!("{}B", bytes.0)
    }
}

crate::deserialize_from_scalar!(Bytes, "a size such as 30GiB");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_is_the_same_size() {
        for text in ["80GiB", "80 GiB", "80.0GiB", "80GB", "80gb", "80Gi", "80G", "81920Mi"] {
            assert_eq!(text.parse(), Ok(Bytes::gib(80.0)), "{text}");
        }
    }

    #[test]
    fn a_size_needs_a_known_unit() {
        assert!("30".parse::<Bytes>().unwrap_err().contains("`30GiB`"));
        assert!("30 gigs".parse::<Bytes>().unwrap_err().contains("unknown unit"));
        assert!("1e30GiB".parse::<Bytes>().unwrap_err().contains("too large"));
    }

    #[test]
    fn the_stored_form_reads_back_exactly() {
        let size = Bytes(12_345_678_901);
        assert_eq!(String::from(size).parse(), Ok(size));
    }
}
