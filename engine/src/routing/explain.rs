//! Verdicts in words. Kept apart from deciding, so that a long queue pays only for what is shown.

use serde::Serialize;

use super::assess::{Assessment, Choice, MemorySource, Rejection};
use super::capacity::Cluster;
use super::job::Job;
use super::policy::{Queued, Verdict};
use super::router::{Pass, Router};
use super::settings::{Objective, TierId};
use super::speed::Evidence;
use crate::units::rounded;

const UNKNOWN_MEMORY: &str = "its GPU memory need is unknown: state `memory`, or `parameters` and `kind`, or set `routing.default_tiers`";

/// The answer for one job, as `gpuscale route --json` prints it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    /// `None` if no tier can take the job.
    pub tier: Option<String>,
    /// Whether the job has to wait for that tier.
    pub waits: bool,
    pub reason: String,
    /// Every other tier.
    pub rejected: Vec<RejectedTier>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RejectedTier {
    pub tier: String,
    pub reason: String,
}

impl Router {
    /// Decides for one job as if it had just joined `queue`, and changes nothing.
    pub fn route(&self, now: f64, job: &Job, queue: &[Queued], cluster: Cluster) -> Explanation {
        let assessment = self.assess(job);
        let newcomer = Queued { job, assessment: &assessment };
        let queue: Vec<_> = queue.iter().copied().chain([newcomer]).collect();
        let mut trial = self.clone();
        let mut pass = trial.pass(now, &queue, cluster);
        trial.explain(&mut pass, queue.len() - 1, newcomer)
    }

    /// Explains the verdict on `queued`, which stood at `position` in the queue of `pass`.
    pub fn explain(&self, pass: &mut Pass, position: usize, queued: Queued) -> Explanation {
        let verdict = pass.verdicts[position];
        let chosen = match verdict {
            Verdict::Start(tier) | Verdict::Wait(tier) => Some(tier),
            Verdict::Nowhere => None,
        };
        let name = |tier: TierId| self.settings.tiers[tier].name.clone();
        let rejected: Vec<_> = (0..self.settings.tiers.len())
            .filter(|&tier| Some(tier) != chosen)
            .map(|tier| RejectedTier {
                tier: name(tier),
                reason: self.why_not(pass, queued, tier, chosen),
            })
            .collect();
        let others: Vec<_> =
            rejected.iter().map(|other| format!("{} {}", other.tier, other.reason)).collect();
        let (needs, others) = (needs(queued), others.join("; "));
        let mut reason = match verdict {
            Verdict::Start(tier) => {
                format!("{} fits {needs}{}", name(tier), self.why_chosen(queued, tier))
            }
            Verdict::Wait(tier) => {
                let pool = &pass.cluster.pools[tier];
                format!(
                    "waiting for {} ({} of {} GPUs free) with {needs}",
                    name(tier),
                    pool.free_gpus(),
                    pool.total_gpus()
                )
            }
            Verdict::Nowhere
                if queued.assessment.memory.is_none() && self.settings.default_tiers.is_empty() =>
            {
                UNKNOWN_MEMORY.into()
            }
            Verdict::Nowhere => format!("no tier fits {needs}"),
        };
        if !others.is_empty() && reason != UNKNOWN_MEMORY {
            reason = format!("{reason}; {others}");
        }
        Explanation {
            tier: chosen.map(name),
            waits: matches!(verdict, Verdict::Wait(_)),
            reason,
            rejected,
        }
    }

    fn why_chosen(&self, queued: Queued, tier: TierId) -> String {
        let assessment = queued.assessment;
        let price =
            self.settings.tiers[tier].price.map(|price| format!(" at {price} per GPU-hour"));
        let price = price.unwrap_or_default();
        let rule = assessment
            .rule
            .map(|rule| format!(" under rule \"{}\"", self.settings.rules[rule].name));
        let rule = rule.unwrap_or_default();
        match self.settings.objective {
            _ if assessment.choices.len() == 1 => format!(" and is the only choice{rule}"),
            Objective::Cost if !assessment.evidence.is_specific() => {
                format!(" and is the cheapest with room{rule}{price} (no evidence of its speed)")
            }
            Objective::Cost => {
                format!(" and costs least{rule}{price} ({})", self.evidence(queued))
            }
            Objective::Time => {
                format!(" and finishes soonest{rule} ({})", self.evidence(queued))
            }
        }
    }

    fn evidence(&self, Queued { job, assessment }: Queued) -> String {
        match assessment.evidence {
            Evidence::JobList => "speeds from the job list".into(),
            Evidence::Stated => "speeds stated in the rule file".into(),
            Evidence::Profiles => {
                let profiles = self.settings.profiles_of(job.spec.workload.as_deref());
                let sources: Vec<_> =
                    profiles.iter().map(|profile| profile.source.as_str()).collect();
                format!("speeds from the profiles {}", sources.join(", "))
            }
            Evidence::Learned { runs } => format!("speeds learned from {runs} finished jobs"),
            Evidence::Roofline => "speeds from a roofline estimate".into(),
            Evidence::None => "no evidence of its speed".into(),
        }
    }

    fn why_not(
        &self,
        pass: &mut Pass,
        Queued { job, assessment }: Queued,
        tier: TierId,
        chosen: Option<TierId>,
    ) -> String {
        if let Some((_, rejection)) =
            assessment.rejected.iter().find(|(rejected, _)| *rejected == tier)
        {
            return self.rejection(job, tier, *rejection);
        }
        let pool = &mut pass.cluster.pools[tier];
        if !pool.could_hold(job) {
            return match pool.largest_node_gpus(job) {
                _ if self.is_out_of_stock(tier, pass.time) => "is out of stock".into(),
                _ if pool.total_gpus() == 0 => "has no schedulable GPU".into(),
                None => "has no node that the job's own selectors and tolerations allow".into(),
                _ if pool.total_gpus() < job.gpus() => {
                    format!("has only {}", gpus(pool.total_gpus()))
                }
                Some(largest) if largest < job.pods.each.gpus => {
                    format!("has at most {} on one node", gpus(largest))
                }
                Some(_) => {
                    "has too few nodes with the GPUs, CPU and host memory that each pod needs"
                        .into()
                }
            };
        }
        if !pool.has_room(job) {
            return format!(
                "has no room ({} of {} GPUs free)",
                pool.free_gpus(),
                pool.total_gpus()
            );
        }
        let choice = |tier| assessment.choices.iter().find(|choice| choice.tier == tier);
        match choice(tier).zip(chosen.and_then(choice)) {
            Some((this, chosen)) => self.comparison(assessment, this, chosen),
            None => "is kept for other jobs".into(),
        }
    }

    fn comparison(&self, assessment: &Assessment, this: &Choice, chosen: &Choice) -> String {
        let price = |choice: &Choice| self.settings.tiers[choice.tier].price;
        let slower = this.slowdown / chosen.slowdown;
        match (self.settings.objective, price(this).zip(price(chosen))) {
            (Objective::Cost, Some((this, chosen)))
                if !assessment.evidence.is_specific() && this > chosen =>
            {
                format!("costs {this} per GPU-hour")
            }
            (Objective::Cost, Some((this, chosen)))
                if assessment.evidence.is_specific() && slower * this > chosen =>
            {
                format!("would cost {} times as much", rounded(slower * this / chosen, 2))
            }
            (Objective::Time, _) if slower > 1.0 => {
                format!("would take {} times as long", rounded(slower, 2))
            }
            _ => "is no better, or is kept for other jobs".into(),
        }
    }

    fn rejection(&self, job: &Job, tier: TierId, rejection: Rejection) -> String {
        match rejection {
            Rejection::Memory(need) => {
                let has = self.settings.tiers[tier].gpu.memory;
                // Rounding must not make the two look equal.
                match has.to_string() == need.to_string() {
                    true => format!(
                        "has {} MiB of memory, under {} MiB",
                        has.0 >> 20,
                        need.0.div_ceil(1 << 20)
                    ),
                    false => format!("has {has} of memory, under {need}"),
                }
            }
            Rejection::UnknownMemory => {
                "is not in `routing.default_tiers`, and the job's memory is unknown".into()
            }
            Rejection::Precision(precision) => format!("has no {precision}"),
            Rejection::NoNvlink => "has no NVLink".into(),
            Rejection::Rule(rule) => {
                format!("is not allowed by rule \"{}\"", self.settings.rules[rule].name)
            }
            Rejection::Limit(limit) => {
                let limit = &self.settings.limits[limit];
                format!("is limited to {} for \"{}\"", gpus(limit.gpus[&tier]), limit.name)
            }
            Rejection::Barred(position) => job.barred[position].1.clone(),
        }
    }
}

/// "4 GPUs of 30 GiB, bf16, nvlink".
fn needs(Queued { job, assessment }: Queued) -> String {
    let mut text = gpus(job.gpus());
    if job.pods.count > 1 {
        text += &format!(" in {} pods", job.pods.count);
    }
    text += &match assessment.memory.map(|need| (need.per_gpu, need.source)) {
        Some((size, MemorySource::Stated)) => format!(" of {size}"),
        Some((size, MemorySource::Measured)) => {
            format!(" of {size} (the profiles' peak and a tenth)")
        }
        Some((size, MemorySource::Estimated)) => {
            format!(" of {size} (estimated from the model's size)")
        }
        None => " of unknown memory".into(),
    };
    text.extend(job.spec.precision.map(|precision| format!(", {precision}")));
    text.extend(job.spec.interconnect.map(|interconnect| format!(", {interconnect}")));
    text
}

fn gpus(count: u32) -> String {
    format!("{count} GPU{}", if count == 1 { "" } else { "s" })
}
