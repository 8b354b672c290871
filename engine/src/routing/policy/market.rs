//! What a GPU of each tier is worth to the jobs that this cluster gets.

use serde::{Deserialize, Serialize};

use super::Queued;
use crate::routing::{Job, Pool, Tier};

const MOST_CLASSES: usize = 128;
/// Slowdowns that differ by less than this share count as equal.
const SAME_SPEED: f64 = 0.05;
/// About how many jobs the mix and the typical run time remember.
const MEMORY_IN_JOBS: f64 = 1000.0;
const REPRICE_AFTER_JOBS: u32 = 25;
const PRICING_ROUNDS: u32 = 200;
const FIRST_GUESS_SECONDS: f64 = 3600.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::routing) struct Market {
    /// What the positions below refer to.
    tiers: Vec<String>,
    classes: Vec<Class>,
    /// Jobs submitted up to this time are in the mix, so that none counts again in the next pass.
    seen_until: Option<f64>,
    seen: u32,
    unpriced: u32,
    /// The GPUs of each tier when `prices` were worked out.
    sizes: Vec<u32>,
    prices: Vec<f64>,
    finished: u32,
    mean_seconds: Option<f64>,
}

/// Jobs with about the same slowdown on every tier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Class {
    slowdowns: Vec<(usize, f64)>,
    gpu_seconds: f64,
}

impl Market {
    /// `seconds` is what the job would have taken on its fastest tier.
    pub(in crate::routing) fn finished(&mut self, seconds: f64) {
        self.finished = self.finished.saturating_add(1);
        let (mean, count) = (self.typical_seconds(), f64::from(self.finished) + 1.0);
        self.mean_seconds = Some(mean + (seconds - mean) / count.min(MEMORY_IN_JOBS));
    }

    pub(super) fn typical_seconds(&self) -> f64 {
        self.mean_seconds.unwrap_or(FIRST_GUESS_SECONDS).max(1.0)
    }

    /// Its run time on its fastest tier.
    pub(super) fn seconds(&self, job: &Job) -> f64 {
        job.spec.runtime.map_or(self.typical_seconds(), |runtime| runtime.0.max(1.0))
    }

    /// The share of the whole cluster's worth that one of the tier's GPUs has.
    pub(super) fn price(&self, tier: usize) -> f64 {
        self.prices.get(tier).copied().unwrap_or_default()
    }

    pub(in crate::routing) fn observe(
        &mut self,
        now: f64,
        tiers: &[Tier],
        pools: &[Pool],
        queue: &[Queued],
    ) {
        let names = tiers.iter().map(|tier| &tier.name);
        if !names.clone().eq(&self.tiers) {
            let (tiers, Self { finished, mean_seconds, .. }) = (names.cloned().collect(), &*self);
            *self =
                Self { tiers, finished: *finished, mean_seconds: *mean_seconds, ..Self::default() };
        }
        let since = self.seen_until.unwrap_or(f64::MIN);
        let mut latest = since.min(now);
        for queued in queue.iter().filter(|q| since < q.job.submitted && q.job.submitted <= now) {
            latest = latest.max(queued.job.submitted);
            self.add(queued);
        }
        self.seen_until = Some(latest);
        let sizes = pools.iter().map(Pool::total_gpus);
        if self.unpriced > (self.seen / 4).min(REPRICE_AFTER_JOBS)
            || !sizes.clone().eq(self.sizes.iter().copied())
        {
            self.sizes = sizes.collect();
            self.reprice();
        }
    }

    fn add(&mut self, Queued { job, assessment }: &Queued) {
        let slowdowns = assessment.choices.iter().map(|choice| (choice.tier, choice.slowdown));
        let alike = |class: &Class| {
            class.slowdowns.len() == slowdowns.len()
                && (class.slowdowns.iter().zip(slowdowns.clone()))
                    .all(|(a, b)| a.0 == b.0 && (a.1 - b.1).abs() <= SAME_SPEED * a.1)
        };
        if slowdowns.clone().any(|(_, slowdown)| !slowdown.is_finite()) {
            return;
        }
        let gpu_seconds = f64::from(job.gpus()) * self.seconds(job);
        let full = self.classes.len() >= MOST_CLASSES;
        if let Some(class) = self.classes.iter_mut().find(|class| alike(class)) {
            class.gpu_seconds += gpu_seconds;
        } else if !full {
            self.classes.push(Class { slowdowns: slowdowns.collect(), gpu_seconds });
        } else if let Some(least) =
            self.classes.iter_mut().min_by(|a, b| a.gpu_seconds.total_cmp(&b.gpu_seconds))
        {
            *least = Class { slowdowns: slowdowns.collect(), gpu_seconds };
        }
        self.seen = self.seen.saturating_add(1);
        self.unpriced += 1;
    }

    /// Raises the price of the busiest tiers until, with each class on the tier that is cheapest
    /// for it, all tiers would finish together.
    fn reprice(&mut self) {
        let fade = (-f64::from(std::mem::take(&mut self.unpriced)) / MEMORY_IN_JOBS).exp();
        self.classes.iter_mut().for_each(|class| class.gpu_seconds *= fade);
        let sizes: Vec<f64> = self.sizes.iter().map(|&size| size.into()).collect();
        let (mut prices, mut loads) = (vec![1.0_f64; sizes.len()], vec![0.0; sizes.len()]);
        for round in 1..=PRICING_ROUNDS {
            loads.fill(0.0);
            for Class { slowdowns, gpu_seconds } in &self.classes {
                let open = slowdowns.iter().filter(|(tier, _)| sizes.get(*tier) > Some(&0.0));
                let best = open.min_by(|a, b| (prices[a.0] * a.1).total_cmp(&(prices[b.0] * b.1)));
                if let Some(&(tier, slowdown)) = best {
                    loads[tier] += gpu_seconds * slowdown / sizes[tier];
                }
            }
            let highest = loads.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
            let step = f64::from(round).powf(-0.7);
            for (price, load) in prices.iter_mut().zip(&loads) {
                *price *= f64::exp(step * load / highest);
            }
        }
        let worth: f64 = prices.iter().zip(&sizes).map(|(price, size)| price * size).sum();
        self.prices = prices.iter().map(|price| price / worth.max(1.0)).collect();
    }
}
