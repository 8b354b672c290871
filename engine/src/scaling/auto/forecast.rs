//! Demand one horizon ahead, and how far off that forecast is likely to be.
//!
//! Everything is in the logarithm of demand, so one model fits fleets of any size.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::regression::{Prior, Regression, flushed};
use super::season::{Cycle, Season};

const HOUR: Cycle = Cycle { period: 3600.0, bins: 60, memory: 24.0 };
const DAY: Cycle = Cycle { period: 86_400.0, bins: 288, memory: 6.0 };
const WEEK: Cycle = Cycle { period: 604_800.0, bins: 672, memory: 3.0 };
const CYCLES: [Cycle; 3] = [HOUR, DAY, WEEK];

/// The time constants of the running means of demand, in horizons.
const SPANS: [f64; 4] = [0.35, 1.0, 4.0, 16.0];
/// A season is the usual distance from a running mean this many seconds long.
const BASELINE_SPAN: f64 = 5400.0;
const JITTER_SPANS: [f64; 2] = [0.7, 30.0];
const ERROR_SPANS: [f64; 3] = [6.0, 16.0, 400.0];
/// Added to demand, in replicas, so that an idle service has a logarithm.
const OFFSET: f64 = 0.5;
const SMALLEST_ERROR: f32 = 0.01;
const SAMPLES_PER_HORIZON: f64 = 7.5;

const LEVEL_INPUTS: usize = 13;
const ERROR_INPUTS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Forecaster {
    /// Seconds of readings so far.
    watched: f64,
    checked: f64,
    latest: f32,
    means: [f32; 4],
    baseline: f32,
    /// Running means of how far demand strays from its shortest mean.
    jitter: [f32; 2],
    /// Running means of how far forecasts were off.
    errors: [f32; 3],
    seasons: [Season; 3],
    /// The usual error by time of the hour and of the day, less the long-run error.
    risks: [Season; 2],
    level: Regression,
    error: Regression,
    unchecked: VecDeque<Prediction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Prediction {
    made: f64,
    anchor: f32,
    /// Both lists are in the order of their prior's weights.
    level_inputs: [f32; LEVEL_INPUTS],
    error_inputs: [f32; ERROR_INPUTS],
}

pub(super) struct Forecast {
    pub level: f64,
    /// The mean absolute error to expect now, and in the long run.
    pub error: f64,
    pub usual_error: f64,
    /// How far demand has just risen.
    pub rise: f64,
}

pub(super) fn to_level(demand: f64) -> f64 {
    (demand + OFFSET).ln()
}

pub(super) fn to_demand(level: f64) -> f64 {
    (level.exp() - OFFSET).max(0.0)
}

/// Until it learns better, demand stays where it has just been...
const LEVEL_PRIOR: Prior<LEVEL_INPUTS> = Prior {
    weights: [0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    strength: 2.0,
    memory: 15_000.0,
};
/// ...and errors stay as they have been.
const ERROR_PRIOR: Prior<ERROR_INPUTS> = Prior {
    weights: [0.0, 0.0, 0.0, 0.0, 0.2, 0.4, 0.4, 0.0, 0.0, 0.0],
    strength: 2.0,
    memory: 30_000.0,
};

impl Forecaster {
    pub(super) fn watched(&self) -> f64 {
        self.watched
    }

    /// Seconds for which its forecasts have been checked against what came.
    pub(super) fn checked(&self) -> f64 {
        self.checked
    }

    /// After a gap, the recent past says nothing of the present.
    pub(super) fn resume(&mut self, demand: f64) {
        self.unchecked.clear();
        self.latest = to_level(demand) as f32;
        self.means = [self.latest; 4];
        if self.watched == 0.0 {
            self.baseline = self.latest;
        }
    }

    /// Takes the demand at `time`, which stands for the `step` seconds before it.
    pub(super) fn follow(&mut self, time: f64, step: f64, demand: f64, horizon: f64) {
        self.watched += step;
        self.latest = to_level(demand) as f32;
        let (watched, latest) = (self.watched, self.latest);
        let stray = (latest - self.means[0]).abs();
        for (jitter, span) in self.jitter.iter_mut().zip(JITTER_SPANS) {
            approach(jitter, stray, step, (span * horizon).min(watched));
        }
        for (mean, span) in self.means.iter_mut().zip(SPANS) {
            approach(mean, latest, step, (span * horizon).min(watched));
        }
        approach(&mut self.baseline, latest, step, BASELINE_SPAN.min(watched));
        // The day and the week learn what the hour leaves unexplained.
        let [hour, day, week] = &mut self.seasons;
        hour.add(HOUR, time, step, latest - self.baseline);
        let unexplained = latest - self.baseline - hour.at(HOUR, time);
        day.add(DAY, time, step, unexplained);
        week.add(WEEK, time, step, unexplained);
    }

    /// Takes a point of history, which is the mean over a step that may span several bins.
    pub(super) fn recall(&mut self, time: f64, step: f64, demand: f64, horizon: f64) {
        let parts = (step / 60.0).ceil();
        for part in (0..parts as u32).rev() {
            self.follow(
                time - (f64::from(part) + 0.5) * step / parts,
                step / parts,
                demand,
                horizon,
            );
        }
        // So that the weights of the seasons are learned too. It does not count as experience.
        let checked = self.checked;
        self.learn(time - step / 2.0, step, horizon.max(step));
        self.checked = checked;
    }

    /// Checks the predictions that have come due, and makes the next one.
    pub(super) fn learn(&mut self, time: f64, step: f64, horizon: f64) {
        let spacing = step.max(horizon / SAMPLES_PER_HORIZON);
        while let Some(due) =
            self.unchecked.pop_front_if(|oldest| oldest.made + horizon <= self.watched + step / 2.0)
        {
            self.check(&due, time, spacing, horizon);
        }
        let has_room = self.unchecked.len() < 3 * SAMPLES_PER_HORIZON as usize;
        if has_room
            && self
                .unchecked
                .back()
                .is_none_or(|last| self.watched - last.made >= spacing - step / 2.0)
        {
            let ahead = |season: &Season, cycle| {
                season.highest(cycle, time + 0.5 * horizon, time + horizon)
            };
            self.unchecked.push_back(self.prediction(time, ahead));
        }
    }

    fn check(&mut self, due: &Prediction, time: f64, spacing: f64, horizon: f64) {
        let change = self.latest - due.anchor;
        let off = change - self.level.predict(&LEVEL_PRIOR, &due.level_inputs);
        let expected = self.expected_error(&due.error_inputs);
        let error = off.abs();
        // Wild stretches count for less, or they alone would shape both models.
        let calm = (self.usual_error() / expected).clamp(0.16, 2.0);
        self.level.learn(&LEVEL_PRIOR, &due.level_inputs, change, calm * calm);
        self.error.learn(&ERROR_PRIOR, &due.error_inputs, error, calm);
        self.checked += spacing;
        for (mean, span) in self.errors.iter_mut().zip(ERROR_SPANS) {
            approach(mean, error, spacing, (span * horizon).min(self.watched - horizon).max(0.0));
        }
        for (risk, cycle) in self.risks.iter_mut().zip(CYCLES) {
            risk.add(cycle, time, spacing, error - self.errors[2]);
        }
    }

    /// For the busiest moment around the horizon, as far as the seasons tell.
    pub(super) fn forecast(&self, time: f64, horizon: f64) -> Forecast {
        let ahead = |season: &Season, cycle| {
            season.highest(cycle, time + 0.5 * horizon, time + 1.1 * horizon)
        };
        let Prediction { anchor, level_inputs, error_inputs, .. } = self.prediction(time, ahead);
        Forecast {
            level: f64::from(
                anchor + self.level.predict(&LEVEL_PRIOR, &level_inputs).clamp(-1.0, 3.0),
            ),
            error: f64::from(self.expected_error(&error_inputs)),
            rise: f64::from((self.latest - anchor).max(0.0) + (anchor - self.means[1]).max(0.0)),
            usual_error: f64::from(self.usual_error()),
        }
    }

    fn usual_error(&self) -> f32 {
        self.errors[2].max(SMALLEST_ERROR)
    }

    fn expected_error(&self, inputs: &[f32; ERROR_INPUTS]) -> f32 {
        self.error
            .predict(&ERROR_PRIOR, inputs)
            .max(0.3 * self.errors[2])
            .clamp(SMALLEST_ERROR, 1.0)
    }

    fn prediction(&self, time: f64, ahead: impl Fn(&Season, Cycle) -> f32) -> Prediction {
        let [anchor, short, medium, long] = self.means;
        let now = |index: usize| self.seasons[index].at(CYCLES[index], time);
        let then = |index: usize| ahead(&self.seasons[index], CYCLES[index]);
        let risk = |index: usize| ahead(&self.risks[index], CYCLES[index]);
        let level_inputs = [
            self.latest - anchor,
            short - anchor,
            medium - anchor,
            long - anchor,
            self.baseline - anchor,
            (anchor - short).abs(),
            0.1,
            then(0) - now(0),
            now(0),
            then(1) - now(1),
            now(1),
            then(2) - now(2),
            now(2),
        ];
        let error_inputs = [
            0.1,
            0.3 * (-0.5 * short).exp(),
            self.jitter[0],
            self.jitter[1],
            self.errors[0],
            self.errors[1],
            self.errors[2],
            risk(0),
            risk(1),
            (anchor - medium).max(0.0),
        ];
        Prediction { made: self.watched, anchor, level_inputs, error_inputs }
    }
}

/// One step of a running mean whose time constant is `span`.
pub(super) fn approach(mean: &mut f32, value: f32, step: f64, span: f64) {
    if step > 0.0 {
        *mean = flushed(*mean + (value - *mean) * (step / (span + step / 2.0)).min(1.0) as f32);
    }
}
