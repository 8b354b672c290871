//! How much more than the forecast to run: an account of lateness, and the margin that follows.

use serde::{Deserialize, Serialize};

use super::forecast::{Forecast, to_demand, to_level};

const DAY: f64 = 86_400.0;
/// The goal that the constants below are stated for, as a share that may be late.
const USUAL_ALLOWANCE: f64 = 0.01;
/// The margin at that goal with nothing owed, in expected errors.
const USUAL_MARGIN: f64 = 2.05;
/// The share of the allowance that it aims to spend.
const SPENT: f64 = 0.9;
/// Credit from good days lasts only this many days of allowance, so it cannot excuse a bad week.
const MOST_CREDIT: f64 = 3.0;
const MOST_DEBT: f64 = 30.0;
/// Debt multiplies the capacity by 2.5 at most, or one tall peak would fill every night.
const FURTHEST_PULL: f64 = 0.92;

/// Demand earns an allowance of late work, and late work spends it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Account {
    goal: f64,
    days_open: f64,
    /// Running means over a few days, in busy replicas.
    served: f64,
    late: f64,
    /// The most that was served lately.
    peak: f64,
    /// Late work beyond the allowance, as the replica-days of demand that would earn it back.
    debt: f64,
    /// The lasting part of the pressure, which lasting debt raises and lasting credit lowers.
    bias: f64,
}

impl Account {
    pub(super) fn on_time(&self) -> Option<f64> {
        (self.served > 0.0).then(|| (1.0 - self.late / self.served).max(0.0))
    }

    /// What was owed under another goal says nothing of this one.
    pub(super) fn aim_at(&mut self, goal: f64) {
        if self.goal != goal {
            (self.goal, self.debt, self.bias) = (goal, 0.0, 0.0);
        }
    }

    pub(super) fn note_demand(&mut self, step: f64, served: f64) {
        self.peak = (self.peak * (1.0 - step / (7.0 * DAY))).max(served);
    }

    /// `answerable` is false while something other than this rule's wish sets the size.
    pub(super) fn book(&mut self, step: f64, served: f64, late_work: f64, answerable: bool) {
        let days = step / DAY;
        self.days_open += days;
        let rate = (days / self.days_open.min(3.0)).min(1.0);
        self.served += (served - self.served) * rate;
        self.late += (late_work / step - self.late) * rate;
        if answerable {
            let debt = self.debt + late_work / DAY / (SPENT * (1.0 - self.goal)) - served * days;
            self.debt = debt
                .max(-(MOST_CREDIT + self.reserve()) * self.served)
                .min(MOST_DEBT * self.served);
            self.bias =
                (self.bias + 0.035 * self.shortfall().clamp(-1.5, 3.0) * days).clamp(-2.0, 2.0);
        }
    }

    /// 0 at the usual goal or a looser one, and 2.3 at one that allows a tenth as much.
    fn strictness(&self) -> f64 {
        (USUAL_ALLOWANCE / (1.0 - self.goal)).ln().max(0.0)
    }

    /// The credit to keep against the next surprise, in days of allowance.
    fn reserve(&self) -> f64 {
        0.3 + 0.6 * self.strictness()
    }

    /// Days of allowance short of the reserve.
    fn shortfall(&self) -> f64 {
        self.debt / self.served.max(0.01) + self.reserve()
    }

    /// The logarithm of the factor on the margin. One bad hour moves it gently, as a margin that
    /// swings costs more than a steady one. A debt that is large for the account's age moves it hard.
    fn pressure(&self) -> f64 {
        let shortfall = self.shortfall();
        let bearable = 0.65 + 0.2 * self.days_open.min(10.0);
        self.bias + 0.1 * shortfall + 0.35 * (shortfall - bearable).max(0.0)
    }

    /// The replicas, as a fraction, that the forecast calls for. `least` is a floor on the margin.
    pub(super) fn capacity_for(&self, forecast: &Forecast, least: f64) -> f64 {
        let Forecast { level, error, usual_error, rise } = *forecast;
        let pressure = self.pressure();
        let for_goal = ((1.0 - self.goal).ln() / USUAL_ALLOWANCE.ln()).powi(2);
        // Where demand is wild, a replica buys less punctuality, so the margin grows less than the error.
        let errors =
            USUAL_MARGIN * for_goal * pressure.min(1.0).exp() - 0.13 * (error / usual_error).ln();
        // Demand below its usual level has further to rise than demand above it.
        let errors = errors - 0.3 * (level - to_level(self.served)).clamp(-2.0, 1.0);
        // A rise may be the start of a surge, unless demand jumps about all the time.
        let for_surge = 0.7 * rise / (1.0 + (usual_error / 0.1).powi(2));
        let mut capacity = level + error * errors.max(0.0) + for_surge;
        // Bursts that no forecast sees are met only by staying near the peak.
        let near_peak = 1.25 * self.peak;
        capacity += (0.6 * (pressure - 0.75)).clamp(0.0, 1.0)
            * (to_level(near_peak) - capacity).clamp(0.0, FURTHEST_PULL);
        let capacity = to_demand(capacity.max(level + least).max(level + 0.15 * self.strictness()));
        capacity.min(near_peak.max(1.7 * to_demand(level)))
    }
}
