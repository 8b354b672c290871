//! A job's speed on each tier, from the best evidence at hand.

use super::catalogue::GpuModel;
use super::experience::Experience;
use super::job::{Job, JobSpec, Kind, Precision};
use super::settings::{Settings, TierId};

/// Data sheets overstate the gaps between models: an H100 has 15 times a T4's FP16 peak, and
/// published serving measurements show 1.5 to 8 times.
const PEAK_TO_REAL_EXPONENT: f64 = 0.7;

/// Where the speeds came from, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    JobList,
    Stated,
    Profiles,
    Learned { runs: u32 },
    Roofline,
    None,
}

impl Evidence {
    /// Whether it is about this workload, and not only about the hardware.
    pub(super) fn is_specific(self) -> bool {
        !matches!(self, Self::Roofline | Self::None)
    }
}

/// The run time on each of `tiers`, as a multiple of that on the fastest of them.
pub(super) fn slowdowns(
    settings: &Settings,
    experience: &Experience,
    job: &Job,
    tiers: &[TierId],
) -> (Vec<f64>, Evidence) {
    let estimated: Vec<_> =
        settings.tiers.iter().map(|tier| roofline_time(&tier.gpu, &job.spec)).collect();
    let (known, evidence) = match specific_times(settings, experience, job) {
        Some(found) => found,
        None if tiers.iter().any(|&tier| estimated[tier].is_some()) => {
            (estimated.clone(), Evidence::Roofline)
        }
        None => return (vec![1.0; tiers.len()], Evidence::None),
    };
    // A tier that the evidence misses is placed by the roofline, scaled to the tiers that have both;
    // failing that, it counts as the slowest known.
    let scales: Vec<f64> =
        known.iter().zip(&estimated).filter_map(|(k, e)| Some(((*k)? / (*e)?).ln())).collect();
    let scale =
        (!scales.is_empty()).then(|| (scales.iter().sum::<f64>() / scales.len() as f64).exp());
    let slowest = known.iter().flatten().copied().fold(0.0, f64::max);
    let time =
        |&tier: &TierId| known[tier].or_else(|| Some(estimated[tier]? * scale?)).unwrap_or(slowest);
    let fastest = tiers.iter().map(time).fold(f64::INFINITY, f64::min);
    (tiers.iter().map(|tier| time(tier) / fastest).collect(), evidence)
}

/// Times by tier from the first source that compares at least two tiers.
fn specific_times(
    settings: &Settings,
    experience: &Experience,
    job: &Job,
) -> Option<(Vec<Option<f64>>, Evidence)> {
    let compare = |time_on: &dyn Fn(TierId) -> Option<f64>| {
        let times: Vec<_> = (0..settings.tiers.len()).map(time_on).collect();
        (times.iter().flatten().count() >= 2).then_some(times)
    };
    let listed =
        |tier| job.relative_times.iter().find(|(listed, _)| *listed == tier).map(|(_, time)| *time);
    if let Some(times) = compare(&listed) {
        return Some((times, Evidence::JobList));
    }
    let workload = job.spec.workload.as_deref()?;
    if let Some(times) = compare(&|tier| Some(1.0 / settings.speeds.get(workload)?.get(&tier)?)) {
        return Some((times, Evidence::Stated));
    }
    let profiles = settings.profiles_of(Some(workload));
    let measured = |tier: TierId| profiles.iter().find(|profile| profile.tiers.contains(&tier));
    if let Some(times) = compare(&|tier| Some(measured(tier)?.seconds)) {
        return Some((times, Evidence::Profiles));
    }
    let learned = |tier: TierId| experience.typical(workload, &settings.tiers[tier].name);
    let times = compare(&|tier| Some(learned(tier)?.0))?;
    let runs = (0..settings.tiers.len()).filter_map(learned).map(|(_, runs)| runs).sum();
    Some((times, Evidence::Learned { runs }))
}

/// Time for a unit of work, which is bound by compute or by memory traffic, whichever is slower.
fn roofline_time(gpu: &GpuModel, spec: &JobSpec) -> Option<f64> {
    let teraflops = match spec.precision {
        Some(Precision::Fp8) => gpu.fp8_tflops,
        Some(Precision::Bf16) => gpu.bf16_tflops,
        _ => None,
    };
    // Generating tokens rereads the weights for few operations; training reuses them many times.
    let operations_per_byte = match spec.kind {
        Some(Kind::Inference) => 30.0,
        Some(Kind::Training | Kind::FineTuning) => 400.0,
        Some(Kind::Evaluation) | None => 200.0,
    };
    let gigaflops =
        (teraflops.or(gpu.fp16_tflops)? * 1000.0).min(gpu.bandwidth? * operations_per_byte);
    Some(gigaflops.powf(-PEAK_TO_REAL_EXPONENT))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::Profile;
    use crate::routing::testing::{A100, H100, T4, job, settings};

    fn on_all_tiers(settings: &Settings, experience: &Experience) -> (Vec<f64>, Evidence) {
        slowdowns(settings, experience, &job("workload=bert kind=inference"), &[H100, A100, T4])
    }

    #[test]
    fn each_better_source_replaces_the_one_before() {
        let (mut settings, mut experience) = (settings(), Experience::default());
        let (times, evidence) = on_all_tiers(&settings, &experience);
        assert_eq!(evidence, Evidence::Roofline);
        assert!(times[H100] == 1.0 && (1.5..8.2).contains(&times[T4]), "{times:?}");

        for (tier, seconds) in [("h100", 100.0), ("h100", 100.0), ("t4", 200.0), ("t4", 200.0)] {
            experience.record("bert", tier, seconds, 0.0);
        }
        let (times, evidence) = on_all_tiers(&settings, &experience);
        assert_eq!(evidence, Evidence::Learned { runs: 4 });
        assert!((times[T4] / times[H100] - 2.0).abs() < 1e-9);

        let profile = |tier, seconds| Profile {
            tiers: vec![tier],
            seconds,
            memory: None,
            source: String::new(),
        };
        settings
            .profiles
            .insert("bert".into(), vec![profile(H100, 1.0), profile(A100, 2.0), profile(T4, 3.0)]);
        assert_eq!(on_all_tiers(&settings, &experience), (vec![1.0, 2.0, 3.0], Evidence::Profiles));

        settings.speeds.insert("bert".into(), [(H100, 4.0), (A100, 4.0), (T4, 1.0)].into());
        assert_eq!(on_all_tiers(&settings, &experience), (vec![1.0, 1.0, 4.0], Evidence::Stated));
    }

    #[test]
    fn a_tier_with_no_evidence_falls_between_its_neighbours() {
        let mut settings = settings();
        settings.speeds.insert("bert".into(), [(H100, 5.0), (T4, 1.0)].into());
        let (times, _) = on_all_tiers(&settings, &Experience::default());
        assert!(times[H100] < times[A100] && times[A100] < times[T4], "{times:?}");
    }

    #[test]
    fn one_run_on_a_tier_is_no_evidence() {
        let mut experience = Experience::default();
        experience.record("bert", "h100", 100.0, 0.0);
        experience.record("bert", "t4", 10.0, 0.0);
        assert_eq!(on_all_tiers(&settings(), &experience).1, Evidence::Roofline);
    }
}
