//! `duty_cycle: auto`: forecasts demand and learns the headroom that meets a goal.

mod forecast;
mod headroom;
mod regression;
mod saturation;
mod season;
mod startup;
mod steady;

use forecast::{Forecaster, to_demand};
use headroom::Account;
pub(super) use saturation::Lateness;
use saturation::{Saturation, Usage};
use serde::{Deserialize, Serialize};
use startup::Startup;
use steady::{Moment, Steady};

use super::decision::say;
use super::measure::Measure;
use super::sizes::{Sizes, UNSTATED_LAG};
use super::text::{Number, percent};
use super::wishes::Tick;
use super::{Mode, Rule};
use crate::units::Seconds;

const DAY: f64 = 86_400.0;
/// The margin before anything is learned: that of a 60% target.
const FIRST_MARGIN: f64 = 0.51;
/// That margin fades over this many horizons.
const CAUTIOUS_FOR: f64 = 20.0;
/// It never plans for the present load to keep replicas busier than this.
const FULLEST: f64 = 0.97;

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Auto {
    forecaster: Forecaster,
    saturation: Saturation,
    account: Account,
    startup: Startup,
    steady: Steady,
    /// The engine's clock at the last reading that was learned from.
    read_at: Option<f64>,
    last_size: u32,
    /// Seconds for which the service has been smaller than this signal asked.
    denied_for: f64,
    warmed_up: bool,
}

/// What one observation tells `auto`.
pub(super) struct Evidence<'a> {
    pub goal: f64,
    pub measure: Measure,
    pub sizes: &'a Sizes,
    pub lateness: Lateness,
}

impl Auto {
    pub(super) fn history_wanted(auto: Option<&Self>) -> Option<HistoryWanted> {
        let knows_enough =
            auto.is_some_and(|auto| auto.warmed_up || auto.forecaster.watched() >= 3600.0);
        (!knows_enough).then_some(HistoryWanted { span: Seconds(14.0 * DAY), step: Seconds(300.0) })
    }

    /// Teaches the forecast and the peak. The account stays empty, as another scaler made that past,
    /// and the first margin stays, as coarse points hide short bursts.
    pub(super) fn warm_up(&mut self, rule: &Rule, history: &[PastPoint]) {
        let usable = |point: &&PastPoint| {
            point.time.abs() < 1e15
                && (0.0..=1.0).contains(&point.duty_cycle)
                && (0.0..1e9).contains(&point.ready)
        };
        let horizon = self.horizon(rule, UNSTATED_LAG / 2.0);
        let mut forecaster = Forecaster::default();
        let mut last = f64::NEG_INFINITY;
        for point in history.iter().filter(usable) {
            let (step, served) = (point.time - last, point.ready * point.duty_cycle);
            if step > 3600.0 {
                forecaster.resume(served);
            } else if step > 0.0 {
                forecaster.recall(point.time, step, served, horizon);
                self.account.note_demand(step, served);
            }
            last = last.max(point.time);
        }
        if forecaster.watched() > self.forecaster.watched() {
            (self.forecaster, self.steady, self.read_at) = (forecaster, Steady::default(), None);
        }
        self.warmed_up = true;
    }

    pub(super) fn watch_size(&mut self, tick: &Tick) {
        let Tick { rule, seen, step, .. } = *tick;
        self.startup.watch(
            step.filter(|_| !seen.rollout),
            seen.replicas,
            seen.ready,
            rule.startup.0,
        );
        let before = std::mem::replace(&mut self.last_size, seen.replicas);
        if before != seen.replicas {
            self.steady.resized(before > seen.replicas);
        }
        self.read_at = self.read_at.filter(|_| step.is_some());
    }

    pub(super) fn on_time(&self) -> Option<f64> {
        self.account.on_time()
    }

    /// From the moment that a reading describes to when a replica launched at the next one serves.
    fn horizon(&self, rule: &Rule, lag: f64) -> f64 {
        self.startup.seconds(rule.startup.0) + lag + rule.interval.0
    }

    pub(super) fn wish(&mut self, tick: &Tick, evidence: &Evidence, reason: &mut String) -> u32 {
        let Tick { rule, seen, now, .. } = *tick;
        let Measure { value: duty_cycle, reporting, silent, age } = evidence.measure;
        let (age, average_over) = age.map_or_else(
            // The middle half of the time that it may lag by.
            || {
                let lag = UNSTATED_LAG.min(rule.average_over.0 + 2.0 * rule.interval.0);
                (lag / 4.0, lag / 2.0)
            },
            |age| (age, rule.average_over.0),
        );
        let serving =
            evidence.sizes.mean(now - age - average_over, now - age, tick.step.unwrap_or(0.0));
        let lag = age + average_over / 2.0;
        let (time, horizon) = (seen.time - lag, self.horizon(rule, lag));
        let served = duty_cycle * serving;

        // Silent replicas are idle for growth, and a fleet that is partly out of sight teaches little.
        let in_sight =
            if silent == 0 { 1.0 } else { f64::from(reporting) / f64::from(reporting + silent) };
        if in_sight < 0.75 || seen.ready == 0 || seen.veto.is_some() || !time.is_finite() {
            say!(reason, " on {} ready, which is too doubtful to forecast from,", seen.ready);
            return super::fixed::round_up(served * in_sight * FIRST_MARGIN.exp())
                .max(seen.replicas);
        }

        self.account.aim_at(evidence.goal);
        let step = self
            .read_at
            .replace(now)
            .map(|then| now - then)
            .filter(|step| *step <= 2.0 * horizon.max(tick.step.unwrap_or(0.0)));
        let usage = Usage {
            duty_cycle,
            served,
            step: step.unwrap_or(0.0),
            average_over,
            lateness: evidence.lateness,
        };
        if step.is_none() {
            self.forecaster.resume(served);
            self.saturation.resume(served);
        }
        if usage.step > 1e-3 {
            self.learn(rule, &usage, time, horizon);
        }

        let forecast = self.forecaster.forecast(time, horizon);
        let caution = FIRST_MARGIN * (-self.forecaster.checked() / (CAUTIOUS_FOR * horizon)).exp();
        let planned = self.account.capacity_for(&forecast, caution.max(0.02));
        let capacity = planned.max(served / FULLEST).max(serving * self.escape(horizon));
        let at = Moment {
            now: self.forecaster.watched(),
            step: usage.step,
            horizon,
            replicas: seen.replicas,
        };
        // A whole replica has slack of its own, so the first tenth of one is not worth launching.
        let wish = self.steady.size(capacity - 0.1, &forecast, &at).max(1);
        // For a shrink, silent replicas are fully busy.
        let wish = wish.saturating_add(silent).min(wish.max(seen.replicas));
        self.denied_for = if wish > seen.replicas { self.denied_for + usage.step } else { 0.0 };

        say!(reason, " on {} ready", seen.ready);
        if let Some(episode) = self.saturation.episode {
            say!(reason, ", saturated for {}", Seconds(episode.seconds));
        }
        let ahead = Seconds(horizon - lag);
        say!(reason, ", forecast {} busy in {ahead}", Number(to_demand(forecast.level)));
        say!(
            reason,
            " and {} with headroom for {} on time,",
            Number(capacity),
            percent(evidence.goal)
        );
        wish
    }

    fn learn(&mut self, rule: &Rule, usage: &Usage, time: f64, horizon: f64) {
        let Usage { served, step, .. } = *usage;
        let late_work = self.saturation.late_work(usage);
        // Saturation is only a lower bound on demand.
        let hidden = self.saturation.episode.map_or(0.0, |episode| 0.3 + 0.85 * episode.abruptness);
        self.forecaster.follow(time, step, served * (1.0 + hidden), horizon);
        self.forecaster.learn(time, step, horizon);
        // More headroom cannot cure lateness that a cap, a pin or another scaler causes.
        let acting = rule.mode != Mode::Observe && !rule.paused && rule.pin.is_none();
        self.account.note_demand(step, served);
        self.account.book(step, served, late_work, acting && self.denied_for < 2.0 * horizon);
    }

    /// While saturated, the least multiple of the serving replicas to ask for. It rises with time,
    /// and is bounded, so growth compounds only as new replicas serve and are saturated in turn.
    fn escape(&self, horizon: f64) -> f64 {
        self.saturation.episode.map_or(0.0, |episode| {
            1.05 + (0.55 + 0.15 * episode.abruptness) * (episode.seconds / horizon).min(1.5)
        })
    }
}
