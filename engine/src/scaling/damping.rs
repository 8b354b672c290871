//! Stabilisation windows and rate policies, as the HPA has them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Amount, Damping, Policy, Rule, Select};
use crate::units::Seconds;

const DEFAULT_GROWTH: [Policy; 2] = [
    Policy { change: Amount::Replicas(4), per: Seconds(15.0) },
    Policy { change: Amount::Percent(100.0), per: Seconds(15.0) },
];
const MOST_KEPT: usize = 256;

/// The highest or the lowest wish of the last while. It keeps only wishes that can still be that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Window(VecDeque<(f64, u32)>);

impl Window {
    /// Adds a wish. Returns the highest, and the seconds until it expires.
    pub(super) fn highest(&mut self, now: f64, wish: u32, length: f64) -> (u32, f64) {
        self.add(now, wish, length, |kept| kept <= wish)
    }

    pub(super) fn lowest(&mut self, now: f64, wish: u32, length: f64) -> (u32, f64) {
        self.add(now, wish, length, |kept| kept >= wish)
    }

    fn add(
        &mut self,
        now: f64,
        wish: u32,
        length: f64,
        outdone: impl Fn(u32) -> bool,
    ) -> (u32, f64) {
        while self.0.pop_front_if(|&mut (time, _)| time <= now - length).is_some() {}
        while self.0.pop_back_if(|&mut (_, kept)| outdone(kept)).is_some() {}
        let full = self.0.len() >= MOST_KEPT;
        match self.0.back_mut() {
            // Keeping the last wish for longer errs towards no change.
            Some(last) if full => last.0 = now,
            _ => self.0.push_back((now, wish)),
        }
        self.0.front().map_or((wish, 0.0), |&(time, kept)| (kept, time + length - now))
    }
}

/// The changes that this rule made lately.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Changes(VecDeque<(f64, i64)>);

impl Changes {
    pub(super) fn record(&mut self, rule: &Rule, time: f64, change: i64) {
        let policies = rule.scale_up.policies.iter().chain(&rule.scale_down.policies);
        let longest =
            policies.chain(&DEFAULT_GROWTH).map(|policy| policy.per.0).fold(0.0, f64::max);
        while self.0.pop_front_if(|&mut (made, _)| made <= time - longest).is_some() {}
        let full = self.0.len() >= MOST_KEPT;
        match self.0.back_mut() {
            Some(last) if full => *last = (time, last.1.saturating_add(change)),
            _ => self.0.push_back((time, change)),
        }
    }

    /// The largest size that the policies allow now.
    pub(super) fn ceiling(&self, rule: &Rule, now: f64, replicas: u32) -> u32 {
        let written = &rule.scale_up.policies;
        let policies = if written.is_empty() { &DEFAULT_GROWTH } else { written.as_slice() };
        let room = policies.iter().map(|policy| {
            let start = self.size_before(rule, now, policy, replicas);
            // A percentage of nothing would keep the service at 0 for ever.
            start.saturating_add(policy.change.of(start).max(1)).saturating_sub(replicas)
        });
        replicas.saturating_add(select(&rule.scale_up, room))
    }

    /// The smallest size that the policies allow now.
    pub(super) fn floor(&self, rule: &Rule, now: f64, replicas: u32) -> u32 {
        let room = rule.scale_down.policies.iter().map(|policy| {
            let start = self.size_before(rule, now, policy, replicas);
            replicas.saturating_sub(start.saturating_sub(policy.change.of(start)))
        });
        replicas.saturating_sub(select(&rule.scale_down, room))
    }

    fn size_before(&self, rule: &Rule, now: f64, policy: &Policy, replicas: u32) -> u32 {
        // A tick that comes a moment early must not lose a whole period.
        let start = now - policy.per.0 + 0.05 * rule.interval.0.min(policy.per.0);
        let since = self.0.iter().rev().take_while(|(time, _)| *time > start);
        let size =
            since.fold(i64::from(replicas), |size, (_, change)| size.saturating_sub(*change));
        size.clamp(0, u32::MAX.into()) as u32
    }
}

fn select(damping: &Damping, room: impl Iterator<Item = u32>) -> u32 {
    match damping.select {
        Select::Max => room.max().unwrap_or(u32::MAX),
        Select::Min => room.min().unwrap_or(u32::MAX),
        Select::Disabled => 0,
    }
}
