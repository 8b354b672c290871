//! `duty_cycle: auto`: forecasts demand and learns the headroom that meets a goal.

use serde::{Deserialize, Serialize};

use super::Rule;
use super::decision::say;
use super::fixed::Sizing;
use super::measure::Measure;
use super::sizes::Sizes;
use super::wishes::Tick;
use crate::units::Seconds;

/// The service at one past time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PastPoint {
    /// Unix seconds.
    pub time: f64,
    /// May be a mean, and so fractional.
    pub ready: f64,
    /// The mean over the ready replicas.
    pub duty_cycle: f64,
}

/// How far back to read, and at what step. Less, or a coarser step, is still of use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HistoryWanted {
    pub span: Seconds,
    pub step: Seconds,
}

/// What a queue or latency signal says of the present.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lateness {
    Late,
    OnTime,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Auto {}

impl Auto {
    pub(super) fn new(_rule: &Rule) -> Self {
        Self {}
    }

    pub(super) fn history_wanted(_auto: Option<&Self>) -> Option<HistoryWanted> {
        None
    }

    pub(super) fn warm_up(&mut self, _rule: &Rule, _history: &[PastPoint]) {}

    pub(super) fn watch_size(&mut self, _tick: &Tick) {}

    pub(super) fn on_time(&self) -> Option<f64> {
        None
    }

    pub(super) fn wish(
        &mut self,
        tick: &Tick,
        _goal: f64,
        measure: Measure,
        sizes: &Sizes,
        _lateness: Lateness,
        reason: &mut String,
    ) -> u32 {
        let serving = sizes.behind(tick.now, measure.age, tick.rule.average_over.0);
        say!(reason, " on {:.1} ready, with nothing learned yet,", serving.mean);
        Sizing { rule: tick.rule, replicas: tick.seen.replicas, measure, serving }.for_ratio(0.6)
    }
}
