//! What finished jobs have taught about each workload.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Bounds memory where every job invents its own workload name.
const MOST_WORKLOADS: usize = 5000;
/// Older runs fade, so that a workload that changes is learned again.
const MEMORY_IN_RUNS: u32 = 20;
/// One run could be a fluke.
const LEAST_RUNS: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Experience {
    workloads: BTreeMap<String, Workload>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Workload {
    last_seen: f64,
    /// By tier name, which outlives a reordering of the rule file.
    tiers: BTreeMap<String, Runs>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Runs {
    count: u32,
    mean_log_gpu_seconds: f64,
}

impl Experience {
    pub(super) fn record(&mut self, workload: &str, tier: &str, gpu_seconds: f64, now: f64) {
        if self.workloads.len() >= MOST_WORKLOADS && !self.workloads.contains_key(workload) {
            let oldest =
                self.workloads.iter().min_by(|a, b| a.1.last_seen.total_cmp(&b.1.last_seen));
            if let Some(name) = oldest.map(|(name, _)| name.clone()) {
                self.workloads.remove(&name);
            }
        }
        let known = self.workloads.entry(workload.into()).or_default();
        known.last_seen = now;
        let runs = known.tiers.entry(tier.into()).or_default();
        runs.count = runs.count.saturating_add(1);
        runs.mean_log_gpu_seconds += (gpu_seconds.ln() - runs.mean_log_gpu_seconds)
            / f64::from(runs.count.min(MEMORY_IN_RUNS));
    }

    /// The workload's typical GPU-seconds on the tier, and the runs behind that.
    pub(super) fn typical(&self, workload: &str, tier: &str) -> Option<(f64, u32)> {
        let runs = self.workloads.get(workload)?.tiers.get(tier)?;
        (runs.count >= LEAST_RUNS).then(|| (runs.mean_log_gpu_seconds.exp(), runs.count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workload_seen_longest_ago_makes_room() {
        let mut experience = Experience::default();
        for index in 0..=MOST_WORKLOADS {
            experience.record(&index.to_string(), "t4", 60.0, index as f64);
        }
        assert_eq!(experience.workloads.len(), MOST_WORKLOADS);
        assert!(!experience.workloads.contains_key("0"));
    }
}
