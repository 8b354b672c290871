//! The order in which jobs choose: by priority, then small jobs first, with ageing.

use super::weights::Weights;
use super::{Market, Queued};
use crate::routing::Settings;

/// Higher priorities overtake a job for at least this long.
const PRIORITY_HOLDS_SECONDS: f64 = 86_400.0;
/// No job counts as more of the cluster than this, or in a small one it would be passed for weeks.
const LARGEST_SHARE: f64 = 0.2;

pub(super) struct Turn {
    /// Its position in the queue.
    pub(super) position: usize,
    pub(super) waited: f64,
    pub(super) priority: i32,
    pub(super) past_max_wait: bool,
    /// It has waited for long enough that others must stand back.
    pub(super) overdue: bool,
    /// No job that is submitted after this time goes before it at its priority.
    due: f64,
}

pub(super) fn turns(settings: &Settings, market: &Market, now: f64, queue: &[Queued]) -> Vec<Turn> {
    let turn = |(position, Queued { job, assessment }): (usize, &Queued)| {
        let weights = Weights::of(settings.objective, job);
        let prices = assessment.choices.iter().map(|c| c.slowdown * market.price(c.tier));
        let share = f64::from(job.gpus()) * prices.reduce(f64::min).unwrap_or_default();
        let allowance = weights.stretch * share.min(LARGEST_SHARE) * market.seconds(job);
        let waited = (now - job.submitted).max(0.0);
        let past_max_wait = settings.max_wait.is_some_and(|most| now >= job.submitted + most.0);
        Turn {
            position,
            waited,
            priority: if past_max_wait { i32::MAX } else { job.priority() },
            past_max_wait,
            overdue: past_max_wait || waited > weights.reserve * allowance,
            due: job.submitted + if past_max_wait { 0.0 } else { allowance },
        }
    };
    let mut turns: Vec<_> = queue.iter().enumerate().map(turn).collect();
    let highest = queue.iter().map(|queued| queued.job.priority()).max().unwrap_or_default();
    for turn in turns.iter_mut().filter(|t| t.waited > PRIORITY_HOLDS_SECONDS && t.due < now) {
        turn.priority = turn.priority.max(highest);
    }
    turns.sort_by(|a, b| {
        (b.past_max_wait, b.priority)
            .cmp(&(a.past_max_wait, a.priority))
            .then(a.due.total_cmp(&b.due))
    });
    turns
}
