//! The models that can be simulated.

use std::str::FromStr;

const MOST_GPUS: usize = 100_000;

/// The short name, then NVML's name, memory in MiB and compute capability.
const MODELS: [(&str, &str, u64, &str); 10] = [
    ("T4", "Tesla T4", 15_360, "7.5"),
    ("V100", "Tesla V100-SXM2-32GB", 32_768, "7.0"),
    ("L4", "NVIDIA L4", 23_034, "8.9"),
    ("A10G", "NVIDIA A10G", 23_028, "8.6"),
    ("L40S", "NVIDIA L40S", 46_068, "8.9"),
    ("A100-40GB", "NVIDIA A100-SXM4-40GB", 40_960, "8.0"),
    ("A100", "NVIDIA A100-SXM4-80GB", 81_920, "8.0"),
    ("H100", "NVIDIA H100 80GB HBM3", 81_559, "9.0"),
    ("H200", "NVIDIA H200", 143_771, "9.0"),
    ("B200", "NVIDIA B200", 183_359, "10.0"),
];

/// Parse one from a short name such as `H100`, or describe your own.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub name: String,
    pub memory_bytes: u64,
    pub compute_capability: String,
}

impl FromStr for Model {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let found = MODELS
            .iter()
            .find(|model| [model.0, model.1].iter().any(|name| name.eq_ignore_ascii_case(text)));
        let &(_, name, mib, capability) = found.ok_or_else(|| {
            format!(
                "unknown model `{text}`; choose from {}",
                MODELS.map(|model| model.0).join(", ")
            )
        })?;
        Ok(Self {
            name: name.into(),
            memory_bytes: mib << 20,
            compute_capability: capability.into(),
        })
    }
}

/// Reads `8`, `T4` or `4xH100,2xT4`. A bare count means H100s.
pub(crate) fn parse_fleet(text: &str) -> Result<Vec<Model>, String> {
    let mut fleet = Vec::new();
    for group in text.split(',').map(str::trim) {
        let counted = group
            .split_once(['x', 'X'])
            .and_then(|(count, model)| Some((count.trim().parse().ok()?, model)));
        let (count, model) =
            counted.or(group.parse().ok().map(|count| (count, "H100"))).unwrap_or((1, group));
        if count == 0 || count > MOST_GPUS - fleet.len() {
            return Err(format!("`{group}`: simulate from 1 to {MOST_GPUS} GPUs"));
        }
        fleet.extend(std::iter::repeat_n(model.parse::<Model>()?, count));
    }
    Ok(fleet)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_counts_and_models() {
        let names = |text| {
            parse_fleet(text).unwrap().into_iter().map(|model| model.name).collect::<Vec<_>>()
        };
        assert_eq!(
            names("2 x t4, Tesla V100-SXM2-32GB"),
            ["Tesla T4", "Tesla T4", "Tesla V100-SXM2-32GB"]
        );
        assert_eq!(names("1"), ["NVIDIA H100 80GB HBM3"]);
        assert!(
            parse_fleet("2xH1000")
                .unwrap_err()
                .starts_with("unknown model `H1000`; choose from T4")
        );
        assert!(parse_fleet("0").is_err() && parse_fleet("60000,60000").is_err());
    }
}
