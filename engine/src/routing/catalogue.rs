//! GPU models: what each can hold and compute.

use schemars::JsonSchema;
use serde::Deserialize;

use super::job::{Interconnect, Precision};
use crate::spelling;
use crate::units::Bytes;

/// One GPU model. Rates are dense tensor TFLOPS, without the doubling for sparsity.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GpuModel {
    pub name: String,
    /// Other exact names, such as the one that the driver reports.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// What the driver reports, which is below the marketed size.
    pub memory: Bytes,
    /// Memory bandwidth in GB/s.
    pub bandwidth: Option<f64>,
    pub fp16_tflops: Option<f64>,
    pub bf16_tflops: Option<f64>,
    pub fp8_tflops: Option<f64>,
    /// Precisions that it supports beyond fp32, fp16 and those with a rate.
    #[serde(default)]
    pub precisions: Vec<Precision>,
    pub interconnect: Option<Interconnect>,
}

impl GpuModel {
    pub fn supports(&self, precision: Precision) -> bool {
        self.precisions.contains(&precision)
            || match precision {
                Precision::Fp32 | Precision::Fp16 => true,
                Precision::Bf16 => self.bf16_tflops.is_some(),
                Precision::Fp8 => self.fp8_tflops.is_some(),
                Precision::Int8 | Precision::Int4 => false,
            }
    }

    /// Whether `name` is this model. Never a prefix match: an A10 is no A100.
    pub fn is_called(&self, name: &str) -> bool {
        let wanted = canonical(name);
        canonical(&self.name) == wanted
            || self.aliases.iter().any(|alias| canonical(alias) == wanted)
    }

    /// One MIG instance, which has sevenths of the compute and eighths of the memory system.
    fn instance(&self, &(profile, mebibytes): &MigProfile) -> Self {
        let sevenths = f64::from(profile.as_bytes()[0] - b'0') / 7.0;
        let memory = Bytes::mib(mebibytes);
        let eighths = (8.0 * memory.as_gib() / self.memory.as_gib()).round() / 8.0;
        let compute = |rate: Option<f64>| rate.map(|rate| rate * sevenths);
        let names = self.aliases.iter().chain([&self.name]);
        Self {
            name: format!("{} MIG {profile}", self.name),
            aliases: names
                .flat_map(|n| [format!("{n} MIG {profile}"), format!("{n} {profile}")])
                .collect(),
            memory,
            bandwidth: self.bandwidth.map(|bandwidth| bandwidth * eighths),
            fp16_tflops: compute(self.fp16_tflops),
            bf16_tflops: compute(self.bf16_tflops),
            fp8_tflops: compute(self.fp8_tflops),
            precisions: self.precisions.clone(),
            interconnect: None,
        }
    }
}

/// Drops letter case, separators and the vendor's words, which differ between drivers and labels.
fn canonical(name: &str) -> String {
    let name = name.to_lowercase();
    let words = name.split(|c: char| c.is_whitespace() || c == '-' || c == '_');
    words.filter(|word| !matches!(*word, "nvidia" | "tesla" | "geforce")).collect()
}

/// A profile's name and its usable MiB.
type MigProfile = (&'static str, u64);

const MIG_A100_40: &[MigProfile] = &[
    ("1g.5gb", 4864),
    ("1g.10gb", 9856),
    ("2g.10gb", 9856),
    ("3g.20gb", 19_968),
    ("4g.20gb", 19_968),
    ("7g.40gb", 40_192),
];
const MIG_80: &[MigProfile] = &[
    ("1g.10gb", 9728),
    ("1g.20gb", 19_968),
    ("2g.20gb", 19_968),
    ("3g.40gb", 40_192),
    ("4g.40gb", 40_192),
    ("7g.80gb", 80_896),
];
const MIG_94: &[MigProfile] = &[
    ("1g.12gb", 11_008),
    ("1g.24gb", 22_144),
    ("2g.24gb", 22_144),
    ("3g.47gb", 47_488),
    ("4g.47gb", 47_488),
    ("7g.94gb", 95_360),
];
const MIG_141: &[MigProfile] = &[
    ("1g.18gb", 16_384),
    ("1g.35gb", 33_024),
    ("2g.35gb", 33_024),
    ("3g.71gb", 71_168),
    ("4g.71gb", 71_168),
    ("7g.141gb", 142_848),
];
const MIG_180: &[MigProfile] = &[
    ("1g.23gb", 20_992),
    ("1g.45gb", 45_312),
    ("2g.45gb", 45_312),
    ("3g.90gb", 91_136),
    ("4g.90gb", 91_136),
    ("7g.180gb", 182_784),
];

/// Names (ours first), MiB, GB/s, FP16 TFLOPS, compute capability, NVLink and MIG profiles.
type Row = (&'static [&'static str], u64, f64, f64, f64, bool, &'static [MigProfile]);

/// A PCIe card has NVLink only with an optional bridge, so its tier must state it.
#[rustfmt::skip]
const BUILT_IN: &[Row] = &[
    (&["T4"],                                             15_360,  300.0,   65.0,  7.5, false, &[]),
    (&["V100 16GB", "V100-SXM2-16GB"],                    16_160,  900.0,  125.0,  7.0, true,  &[]),
    (&["V100 32GB", "V100-SXM2-32GB"],                    32_768,  900.0,  125.0,  7.0, true,  &[]),
    (&["V100 16GB PCIe", "V100-PCIE-16GB"],               16_160,  900.0,  112.0,  7.0, false, &[]),
    (&["V100 32GB PCIe", "V100-PCIE-32GB"],               32_768,  900.0,  112.0,  7.0, false, &[]),
    (&["L4"],                                             23_034,  300.0,  121.0,  8.9, false, &[]),
    (&["A10"],                                            23_028,  600.0,  125.0,  8.6, false, &[]),
    (&["A10G"],                                           23_028,  600.0,   70.0,  8.6, false, &[]),
    (&["L40S"],                                           46_068,  864.0,  362.0,  8.9, false, &[]),
    (&["A100 40GB", "A100 40GB SXM", "A100-SXM4-40GB"],   40_960, 1555.0,  312.0,  8.0, true,  MIG_A100_40),
    (&["A100 40GB PCIe", "A100-PCIE-40GB"],               40_960, 1555.0,  312.0,  8.0, false, MIG_A100_40),
    (&["A100 80GB", "A100 80GB SXM", "A100-SXM4-80GB"],   81_920, 2039.0,  312.0,  8.0, true,  MIG_80),
    (&["A100 80GB PCIe"],                                 81_920, 1935.0,  312.0,  8.0, false, MIG_80),
    (&["H100 PCIe"],                                      81_559, 2000.0,  756.0,  9.0, false, MIG_80),
    (&["H100 NVL"],                                       95_830, 3900.0,  835.0,  9.0, false, MIG_94),
    (&["H100 SXM", "H100 SXM5", "H100 80GB HBM3"],        81_559, 3350.0,  989.0,  9.0, true,  MIG_80),
    (&["H200", "H200 SXM"],                              143_771, 4800.0,  989.0,  9.0, true,  MIG_141),
    (&["B200"],                                          183_359, 8000.0, 2250.0, 10.0, true,  MIG_180),
];

/// The built-in models, and the user's own.
#[derive(Debug)]
pub struct Catalogue {
    /// The user's come first, so that they replace built-in ones of the same name.
    models: Vec<GpuModel>,
}

impl Catalogue {
    pub fn with(mut models: Vec<GpuModel>) -> Self {
        for &(names, mebibytes, bandwidth, fp16, capability, nvlink, profiles) in BUILT_IN {
            let integers = [Precision::Int8, Precision::Int4];
            let model = GpuModel {
                name: names[0].into(),
                aliases: names[1..].iter().map(|name| name.to_string()).collect(),
                memory: Bytes::mib(mebibytes),
                bandwidth: Some(bandwidth),
                fp16_tflops: Some(fp16),
                bf16_tflops: (capability >= 8.0).then_some(fp16),
                fp8_tflops: (capability >= 8.9).then_some(2.0 * fp16),
                precisions: integers.into_iter().filter(|_| capability >= 7.5).collect(),
                interconnect: nvlink.then_some(Interconnect::Nvlink),
            };
            let instances: Vec<_> =
                profiles.iter().map(|profile| model.instance(profile)).collect();
            models.push(model);
            models.extend(instances);
        }
        Self { models }
    }

    pub fn find(&self, name: &str) -> Result<&GpuModel, String> {
        if let Some(model) = self.models.iter().find(|model| model.is_called(name)) {
            return Ok(model);
        }
        let names = || {
            let names = self.models.iter().map(|model| model.name.as_str());
            names.filter(|known| known.contains(" MIG ") == name.to_lowercase().contains("mig"))
        };
        let family = format!("{} ", name.trim().to_lowercase());
        let variants: Vec<_> =
            names().filter(|known| known.to_lowercase().starts_with(&family)).collect();
        Err(if variants.is_empty() {
            let unknown = spelling::unknown("GPU model", name, names());
            format!("{unknown} (or add it under `catalogue`)")
        } else {
            format!("`{name}` is sold in forms that differ; write one of {}", variants.join(", "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(name: &str) -> Result<GpuModel, String> {
        Catalogue::with(Vec::new()).find(name).cloned()
    }

    #[test]
    fn driver_names_labels_and_typed_names_agree() {
        for name in ["h100 sxm", "NVIDIA H100 80GB HBM3", "NVIDIA-H100-80GB-HBM3"] {
            assert_eq!(find(name).unwrap().name, "H100 SXM");
        }
        assert_eq!(find("Tesla-T4").unwrap().name, "T4");
        assert_eq!(find("A100 80 GB").unwrap().name, "A100 80GB");
    }

    #[test]
    fn a_model_never_matches_by_prefix() {
        assert_eq!(find("A10").unwrap().memory, Bytes::mib(23_028));
        assert!(find("L40").is_err());
        assert!(find("GB200").is_err());
        let message = find("A100").unwrap_err();
        assert!(message.contains("A100 40GB") && message.contains("A100 80GB"), "{message}");
    }

    #[test]
    fn precisions_follow_the_generation() {
        let supported =
            |name| [Precision::Bf16, Precision::Fp8].map(|p| find(name).unwrap().supports(p));
        assert_eq!(supported("T4"), [false, false]);
        assert_eq!(supported("A100 80GB"), [true, false]);
        assert_eq!(supported("L4"), [true, true]);
    }

    #[test]
    fn a_mig_instance_has_its_share_and_no_nvlink() {
        let instance = find("A100-SXM4-40GB-MIG-1g.5gb").unwrap();
        assert_eq!(instance.memory, Bytes::mib(4864));
        assert_eq!(instance.bandwidth, Some(1555.0 / 8.0));
        assert_eq!(instance.interconnect, None);
    }

    #[test]
    fn a_users_model_replaces_the_built_in_one() {
        let own = GpuModel { name: "t4".into(), memory: Bytes::gib(16.0), ..GpuModel::default() };
        assert_eq!(Catalogue::with(vec![own.clone()]).find("T4"), Ok(&own));
    }
}
