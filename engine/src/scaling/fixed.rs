//! The size that a fixed target asks for, by the arithmetic of Kubernetes' HPA.

use super::Rule;
use super::measure::Measure;
use super::sizes::Serving;

/// Keeps 3 x 0.8 / 0.6 at 4, and 0.66 / 0.6 inside a tolerance of 10%.
const ROUNDING: f64 = 1e-9;

pub(super) fn round_up(replicas: f64) -> u32 {
    (replicas - ROUNDING).ceil() as u32
}

pub(super) struct Sizing<'a> {
    pub rule: &'a Rule,
    pub replicas: u32,
    pub measure: Measure,
    pub serving: Serving,
}

impl Sizing<'_> {
    fn above_tolerance(&self, ratio: f64) -> bool {
        ratio > 1.0 + self.rule.scale_up.tolerance() + ROUNDING
    }

    fn below_tolerance(&self, ratio: f64) -> bool {
        ratio < 1.0 - self.rule.scale_down.tolerance() - ROUNDING
    }

    /// For a share of each replica's capacity.
    pub(super) fn for_ratio(&self, target: f64) -> u32 {
        let Measure { value, reporting, silent, .. } = self.measure;
        // The HPA counts in thousandths, so 90.01% on 2 replicas at a target of 60% is 3, not 4.
        let value = (value * 1000.0 + ROUNDING).floor() / 1000.0;
        let reporting = if reporting == 0 { self.serving.fewest } else { reporting };
        let ready = reporting.saturating_add(silent);
        // Replicas that came up after the reading was taken did not carry the load in it.
        let least_needed = value * f64::from(reporting.min(self.serving.fewest)) / target;
        if value > target {
            // Silent and starting replicas count as idle.
            let grows = self.above_tolerance(least_needed / f64::from(ready.max(self.replicas)));
            return if grows { round_up(least_needed).max(self.replicas) } else { self.replicas };
        }
        // Silent replicas count as fully busy, and starting ones are left out.
        let busy = value * f64::from(reporting) + f64::from(silent);
        if !self.below_tolerance(busy / target / f64::from(ready)) {
            return self.replicas;
        }
        let since_removed = f64::from(self.serving.most.saturating_sub(ready));
        round_up((busy + value * since_removed) / target).min(self.replicas)
    }

    /// For a total. It is compared with all the replicas asked for, so those on their way count.
    pub(super) fn for_total(&self, per_replica: f64) -> u32 {
        let needed = self.measure.value / per_replica;
        let replicas = f64::from(self.replicas);
        // A silent replica counts as idle for growth, and for a shrink as full, or as busy as the rest.
        let each = (needed / f64::from(self.measure.reporting.max(1))).max(1.0);
        let at_most = needed + each * f64::from(self.measure.silent);
        if self.replicas == 0 || self.above_tolerance(needed / replicas) {
            round_up(needed)
        } else if self.below_tolerance(at_most / replicas) {
            round_up(at_most)
        } else {
            self.replicas
        }
    }

    /// For a value that falls in proportion as replicas are added.
    pub(super) fn for_value(&self, target: f64) -> u32 {
        let ratio = self.measure.value / target;
        if self.replicas == 0 {
            round_up(ratio)
        } else if self.above_tolerance(ratio) {
            round_up(ratio * f64::from(self.serving.fewest)).max(self.replicas)
        } else if self.below_tolerance(ratio) && self.measure.silent == 0 {
            round_up(ratio * f64::from(self.serving.most)).min(self.replicas)
        } else {
            self.replicas
        }
    }
}
