//! From a capacity that moves at every reading to a whole size that seldom does.

use serde::{Deserialize, Serialize};

use super::forecast::Forecast;
use crate::scaling::damping::Window;
use crate::scaling::fixed::round_up;

/// The share of its recent size that a service keeps, so that a brief lull cannot empty it.
const KEPT_THROUGH_A_LULL: f64 = 0.75;
/// What counts as recent, in horizons.
const LULL: f64 = 1.0;
/// The room left above the capacity at each change, in expected errors.
const SLACK: f64 = 0.75;
/// Above this many changes a day, a shrink has to save more.
const CALM_PACE: f64 = 270.0;
const PACE_SPAN: f64 = 6.0 * 3600.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Steady {
    recent: Window,
    /// Replica-seconds spent lately on replicas that were not needed.
    wasted: f64,
    /// Changes a day, over the last few hours.
    pace: f64,
}

pub(super) struct Moment {
    /// Seconds of readings so far.
    pub now: f64,
    pub step: f64,
    pub horizon: f64,
    pub replicas: u32,
}

impl Steady {
    /// Grows at once and with some slack. Shrinks once the spare replicas have cost enough to
    /// justify the risk of launching them again: a large surplus goes quickly, and a small one slowly.
    pub(super) fn size(&mut self, capacity: f64, forecast: &Forecast, at: &Moment) -> u32 {
        let Moment { now, step, horizon, replicas } = *at;
        self.pace *= (1.0 - step / PACE_SPAN).max(0.0);
        let restless = (self.pace / CALM_PACE).clamp(1.0, 2.0).powi(4);
        let with_slack = round_up(capacity * (SLACK * forecast.error).exp());
        let (recent, _) = self.recent.highest(now, with_slack, LULL * horizon + 30.0);
        if capacity > f64::from(replicas) {
            return with_slack;
        }
        let enough = with_slack.max(round_up(KEPT_THROUGH_A_LULL * f64::from(recent)));
        if enough >= replicas {
            self.wasted *= (1.0 - step / horizon).max(0.0);
            return replicas;
        }
        self.wasted += step * f64::from(replicas - enough);
        let worth_a_change =
            0.3 * restless * horizon * (forecast.usual_error * f64::from(replicas)).sqrt();
        if self.wasted < worth_a_change {
            return replicas;
        }
        enough
    }

    /// The waste is settled only by a shrink that happens, as a window or a policy may delay it.
    pub(super) fn resized(&mut self, shrank: bool) {
        self.pace += 86_400.0 / PACE_SPAN;
        if shrank {
            self.wasted = 0.0;
        }
    }
}
