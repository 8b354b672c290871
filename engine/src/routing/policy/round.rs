//! One round over the queue, in which each job in turn takes or waits for its best tier.

use std::collections::BTreeMap;

use super::order::{self, Turn};
use super::outlook::Outlook;
use super::weights::Weights;
use super::{Market, Queued, Standing, Verdict};
use crate::routing::assess::{Choice, limits_of};
use crate::routing::{Cluster, Objective, Placed, Pool, Router, Settings, TierId};

/// One verdict for each job, and each job's standings tier by tier. Room for the jobs that start
/// is booked in `cluster`.
pub(in crate::routing) fn decide(
    router: &Router,
    now: f64,
    queue: &[Queued],
    cluster: &mut Cluster,
) -> (Vec<Verdict>, Vec<Standing>) {
    let tiers = router.settings.tiers.len();
    let mut verdicts = vec![Verdict::Nowhere; queue.len()];
    let mut standings = vec![Standing::Unfit; queue.len() * tiers];
    if !queue.is_empty() {
        let mut round = Round::new(router, now, cluster);
        let turns = order::turns(round.settings, round.market, now, queue);
        for (behind, turn) in (0..turns.len()).rev().zip(&turns) {
            let standings = &mut standings[turn.position * tiers..][..tiers];
            verdicts[turn.position] =
                round.take_turn(queue[turn.position], turn, behind, standings);
        }
    }
    (verdicts, standings)
}

struct Round<'a> {
    settings: &'a Settings,
    market: &'a Market,
    pools: &'a mut [Pool],
    outlooks: Vec<Outlook>,
    /// GPUs by limit and tier, of placed jobs and of those that have had their turn.
    taken: BTreeMap<(usize, TierId), u32>,
    /// The share of all GPUs that was in use at the start.
    in_use: f64,
}

/// What one tier would mean for one job.
struct Offer {
    tier: TierId,
    standing: Standing,
    seconds: f64,
    /// The lowest is best.
    rank: (u8, f64, f64),
}

impl<'a> Round<'a> {
    fn new(router: &'a Router, now: f64, Cluster { pools, placed }: &'a mut Cluster) -> Self {
        let (settings, market) = (&router.settings, &router.state.market);
        let outlook = |(tier, pool)| {
            let seconds = |placed: &Placed| {
                Some(placed.job.spec.runtime?.0 * router.slowdown(&placed.job, tier))
            };
            let here = placed.iter().filter(|placed| placed.tier == tier);
            Outlook::new(now, pool, here.map(|job| (job, seconds(job))), market.typical_seconds())
        };
        let outlooks = pools.iter().enumerate().map(outlook).collect();
        let all = |of: fn(&Pool) -> u32| pools.iter().map(of).map(f64::from).sum::<f64>();
        let in_use = 1.0 - all(Pool::free_gpus) / all(Pool::total_gpus).max(1.0);
        let mut round = Self { settings, market, pools, outlooks, taken: BTreeMap::new(), in_use };
        for Placed { job, tier, .. } in placed.iter() {
            round.count(&limits_of(settings, job), *tier, job.gpus());
        }
        round
    }

    fn count(&mut self, limits: &[usize], tier: TierId, gpus: u32) {
        for &limit in limits {
            let taken = self.taken.entry((limit, tier)).or_default();
            *taken = taken.saturating_add(gpus);
        }
    }

    fn take_turn(
        &mut self,
        queued: Queued,
        turn: &Turn,
        behind: usize,
        standings: &mut [Standing],
    ) -> Verdict {
        let Queued { job, assessment } = queued;
        let weights = Weights::of(self.settings.objective, job);
        let length = self.market.seconds(job) / self.market.typical_seconds();
        let crowd = weights.toll * self.in_use.powf(weights.crowding);
        let toll = (crowd + weights.queue_toll * behind as f64) * length.powf(weights.length);
        let mut best: Option<Offer> = None;
        for choice in &assessment.choices {
            if self.pools[choice.tier].could_hold(job) {
                let offer = self.offer(queued, turn, choice, &weights, toll);
                standings[choice.tier] = offer.standing;
                if best.as_ref().is_none_or(|best| offer.rank < best.rank) {
                    best = Some(offer);
                }
            }
        }
        let Some(Offer { tier, standing, seconds, .. }) = best else { return Verdict::Nowhere };
        let is_limited = matches!(standing, Standing::Limit { .. });
        // An overdue job keeps its own team from using up the limit ahead of it for ever.
        if !is_limited || turn.overdue {
            self.count(&assessment.limits, tier, job.gpus());
        }
        let (pool, outlook) = (&mut self.pools[tier], &mut self.outlooks[tier]);
        match standing {
            _ if is_limited => Verdict::Limited(tier),
            Standing::Open | Standing::Launch => {
                pool.take(job, job.pods.count);
                outlook.start(job.gpus(), seconds);
                Verdict::Start(tier)
            }
            _ => {
                outlook.backlog +=
                    seconds * f64::from(job.gpus()) / f64::from(pool.total_gpus().max(1));
                let below = if turn.overdue { i64::MAX } else { turn.priority.into() };
                outlook.reserve(job.gpus(), below);
                Verdict::Wait(tier)
            }
        }
    }

    fn offer(
        &mut self,
        queued: Queued,
        turn: &Turn,
        &Choice { tier, slowdown }: &Choice,
        weights: &Weights,
        toll: f64,
    ) -> Offer {
        let Queued { job, assessment } = queued;
        let seconds = self.market.seconds(job) * slowdown;
        let standing = self.standing(queued, turn, tier, seconds);
        let (outlook, settings) = (&self.outlooks[tier], &self.settings.tiers[tier]);
        let is_open = matches!(standing, Standing::Open | Standing::Launch);
        let wait = match standing {
            Standing::Open => 0.0,
            Standing::Launch => settings.elastic.as_ref().map_or(0.0, |pool| pool.startup.0),
            _ => outlook.until_free(job.gpus()) + weights.ahead * outlook.backlog,
        };
        let price = settings.price.unwrap_or(f64::INFINITY);
        let occupation = seconds * (1.0 + toll * self.market.price(tier) * f64::from(job.gpus()));
        let score = match self.settings.objective {
            Objective::Time if is_open => occupation + wait,
            Objective::Time => occupation + weights.wait * wait + weights.impatience * turn.waited,
            Objective::Cost => {
                let cost = price * if assessment.evidence.is_specific() { slowdown } else { 1.0 };
                if is_open { cost } else { cost * (1.0 + wait / self.market.seconds(job)) }
            }
        };
        let takes_any_room = turn.past_max_wait || self.settings.objective == Objective::Cost;
        let rank = match standing {
            Standing::Limit { .. } => (2, score, price),
            _ if takes_any_room && !is_open => (1, if turn.overdue { wait } else { score }, wait),
            _ => (0, score, price),
        };
        Offer { tier, standing, seconds, rank }
    }

    fn standing(
        &mut self,
        Queued { job, assessment }: Queued,
        turn: &Turn,
        tier: TierId,
        seconds: f64,
    ) -> Standing {
        let over_limit = assessment.limits.iter().find_map(|&limit| {
            let most = *self.settings.limits[limit].gpus.get(&tier)?;
            let taken = self.taken.get(&(limit, tier)).copied().unwrap_or_default();
            (taken.saturating_add(job.gpus()) > most).then_some(Standing::Limit { limit, taken })
        });
        let pool = &mut self.pools[tier];
        if let Some(limit) = over_limit {
            limit
        } else if !pool.has_room(job) {
            Standing::Full
        } else if self.outlooks[tier].bars(turn.priority, job.spec.runtime.map(|_| seconds)) {
            Standing::Reserved
        } else if pool.needs_launch(job) {
            Standing::Launch
        } else {
            Standing::Open
        }
    }
}
