//! What a duty cycle at its ceiling implies: hidden demand, and late requests.

use serde::{Deserialize, Serialize};

use super::forecast::approach;

/// A request that waits longer than this many seconds is late.
const LATE_AFTER: f64 = 2.0;
/// A real GPU may top out below 100%, so the ceiling is the highest reading lately, from this up.
const LOWEST_CEILING: f64 = 0.9;
const CEILING_FALLS_PER_SECOND: f64 = 0.01 / 86_400.0;
/// Readings this near the ceiling for this many seconds count as saturated too.
const PLATEAU: (f64, f64) = (0.03, 180.0);
/// A reading is taken to show a stretch of saturation of this many seconds.
const RESOLUTION: f64 = 30.0;

/// What a queue or latency signal says of the present.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::scaling) enum Lateness {
    Late,
    OnTime,
    Unknown,
}

pub(super) struct Usage {
    pub duty_cycle: f64,
    /// Busy replicas.
    pub served: f64,
    pub step: f64,
    pub average_over: f64,
    pub lateness: Lateness,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Saturation {
    ceiling: f64,
    near_ceiling_for: f64,
    served_lately: f32,
    pub episode: Option<Episode>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Episode {
    pub seconds: f64,
    /// The share of capacity that was free just before: near 0 for a drift, and large for a burst.
    pub abruptness: f64,
    late_seconds: f64,
    late_work: f64,
}

impl Saturation {
    pub(super) fn resume(&mut self, served: f64) {
        *self = Self { ceiling: self.ceiling, served_lately: served as f32, ..Self::default() };
    }

    /// The work, in replica-seconds, that this reading shows to have been late.
    pub(super) fn late_work(&mut self, usage: &Usage) -> f64 {
        let Usage { duty_cycle, served, step, .. } = *usage;
        self.ceiling =
            (self.ceiling - CEILING_FALLS_PER_SECOND * step).max(duty_cycle).max(LOWEST_CEILING);
        let gap = self.ceiling - duty_cycle;
        self.near_ceiling_for = if gap <= PLATEAU.0 { self.near_ceiling_for + step } else { 0.0 };
        // Over a longer step, demand drifts further without being any more abrupt.
        let pace = (RESOLUTION / step).min(1.0).sqrt();
        let abruptness = pace * (1.0 - f64::from(self.served_lately) / served).clamp(0.0, 1.0);
        let abruptness = if served > 0.0 { abruptness } else { 0.0 };
        approach(&mut self.served_lately, served as f32, step, RESOLUTION);
        // A longer mean blurs a short stretch of saturation with the calm before it.
        let blur = (1.0 - RESOLUTION / usage.average_over).max(0.0);
        let at_ceiling =
            gap <= 0.005 + (blur * abruptness / 2.0).min(0.1) || self.near_ceiling_for >= PLATEAU.1;
        // A queue at a low duty cycle has some other cause, which more replicas may not cure.
        let late = usage.lateness == Lateness::Late && duty_cycle >= 0.5;
        if !at_ceiling && !late {
            // The demand that shows once it is over was probably there all along.
            let hidden =
                |past: Episode| 0.6 * (past.late_seconds * served - past.late_work).max(0.0);
            return self.episode.take().map_or(0.0, hidden);
        }
        let episode = self.episode.get_or_insert(Episode { abruptness, ..Episode::default() });
        // Between sparse readings, it began at some time since the last one.
        episode.seconds += if episode.seconds > 0.0 { step } else { step.min(RESOLUTION / 2.0) };
        let share = match usage.lateness {
            Lateness::Late => 1.0,
            // A queue that is short when sampled may not have been so throughout.
            Lateness::OnTime => 0.5 * episode.late_share(),
            Lateness::Unknown => episode.late_share(),
        };
        let work = share * step * served * (1.0 + episode.abruptness);
        episode.late_seconds += share * step;
        episode.late_work += work;
        work
    }
}

impl Episode {
    /// The backlog grows by the excess of demand over capacity, which cannot be seen. The harder
    /// the ceiling was hit, the larger it is taken to be.
    fn late_share(&self) -> f64 {
        let excess = 0.022 + 3.0 * self.abruptness.powi(2);
        (self.seconds * excess / LATE_AFTER - 0.5).clamp(0.0, 1.0)
    }
}
