//! Who starts now, where, and who waits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::assess::{Assessment, Choice, limits_of};
use super::capacity::Cluster;
use super::job::Job;
use super::settings::{Objective, Settings, TierId};

/// After this long, a job's tier is kept for it.
const RESERVE_AFTER_SECONDS: f64 = 600.0;

/// A waiting job.
#[derive(Clone, Copy, Debug)]
pub struct Queued<'a> {
    pub job: &'a Job,
    pub assessment: &'a Assessment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Release it to this tier now.
    Start(TierId),
    /// Keep it waiting; this is the tier that it would take.
    Wait(TierId),
    /// No tier can take it as things stand.
    Nowhere,
}

/// What the policy carries from one pass to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PolicyState {}

/// One verdict for each job, in order. Room for those that start is booked in `cluster`.
pub(super) fn decide(
    settings: &Settings,
    now: f64,
    queue: &[Queued],
    cluster: &mut Cluster,
) -> Vec<Verdict> {
    let mut order: Vec<usize> = (0..queue.len()).collect();
    order.sort_by_key(|&index| {
        (Reverse(queue[index].job.priority()), queue[index].job.submitted as i64)
    });
    let mut verdicts = vec![Verdict::Nowhere; queue.len()];
    let mut reserved = vec![false; settings.tiers.len()];
    let mut held = BTreeMap::<(usize, TierId), u32>::new();
    for placed in &cluster.placed {
        for limit in limits_of(settings, &placed.job) {
            *held.entry((limit, placed.tier)).or_default() += placed.job.gpus();
        }
    }
    for index in order {
        let Queued { job, assessment } = queue[index];
        let score = |choice: &Choice| {
            let price = settings.tiers[choice.tier].price.unwrap_or(f64::INFINITY);
            match settings.objective {
                Objective::Time => choice.slowdown,
                Objective::Cost if assessment.evidence.is_specific() => choice.slowdown * price,
                Objective::Cost => price,
            }
        };
        let mut choices = assessment.choices.clone();
        choices.retain(|choice| cluster.pools[choice.tier].could_hold(job));
        choices.sort_by(|a, b| score(a).total_cmp(&score(b)));
        if settings.objective == Objective::Time {
            choices.sort_by_key(|choice| cluster.pools[choice.tier].needs_launch(job));
        }
        let within_limits = |tier| {
            assessment.limits.iter().all(|&limit| {
                let used = held.get(&(limit, tier)).unwrap_or(&0);
                settings.limits[limit].gpus.get(&tier).is_none_or(|&most| used + job.gpus() <= most)
            })
        };
        let open = choices.iter().find(|c| {
            !reserved[c.tier] && within_limits(c.tier) && cluster.pools[c.tier].has_room(job)
        });
        if let Some(&Choice { tier, .. }) = open {
            cluster.pools[tier].take(job, job.pods.count);
            for &limit in &assessment.limits {
                *held.entry((limit, tier)).or_default() += job.gpus();
            }
            verdicts[index] = Verdict::Start(tier);
        } else if let Some(&Choice { tier, .. }) = choices.first() {
            reserved[tier] |= now - job.submitted > RESERVE_AFTER_SECONDS;
            verdicts[index] = Verdict::Wait(tier);
        }
    }
    verdicts
}
