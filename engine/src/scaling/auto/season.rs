//! What usually happens at each time of the hour, the day or the week.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub(super) struct Cycle {
    pub period: f64,
    pub bins: usize,
    /// The number of periods that it remembers.
    pub memory: f64,
}

impl Cycle {
    fn width(self) -> f64 {
        self.period / self.bins as f64
    }

    fn bin(self, time: f64) -> usize {
        ((time / self.width()) as i64).rem_euclid(self.bins as i64) as usize
    }
}

/// Bins hold whole thousandths, which keeps saved state small. An unseen bin is 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Season {
    bins: Vec<i16>,
    /// The visit in progress: its bin, sum and seconds. A bin changes only once it is left, so a
    /// forecast never mistakes the present for the usual.
    visit: (usize, f32, f32),
    watched: f64,
}

impl Season {
    pub(super) fn add(&mut self, cycle: Cycle, time: f64, seconds: f64, value: f32) {
        self.bins.resize(cycle.bins, 0);
        let (bin, sum, length) = self.visit;
        if bin != cycle.bin(time) {
            if let Some(usual) = self.bins.get_mut(bin).filter(|_| length > 0.0) {
                let visits = (self.watched / cycle.period).floor() + 1.0;
                let rate = (f64::from(length) / cycle.width()).min(1.0) / visits.min(cycle.memory);
                let change = (1000.0 * sum / length - f32::from(*usual)) * rate as f32;
                *usual = usual.saturating_add(change.round() as i16);
            }
            self.visit = (cycle.bin(time), 0.0, 0.0);
        }
        self.visit.1 += value * seconds as f32;
        self.visit.2 += seconds as f32;
        self.watched += seconds;
    }

    pub(super) fn at(&self, cycle: Cycle, time: f64) -> f32 {
        self.value(cycle.bin(time))
    }

    pub(super) fn highest(&self, cycle: Cycle, from: f64, to: f64) -> f32 {
        let first = cycle.bin(from);
        let count = if to - from >= cycle.period - cycle.width() {
            cycle.bins
        } else {
            (cycle.bin(to) + cycle.bins - first) % cycle.bins + 1
        };
        (first..cycle.bins)
            .chain(0..first)
            .take(count)
            .map(|bin| self.value(bin))
            .fold(f32::MIN, f32::max)
    }

    fn value(&self, bin: usize) -> f32 {
        self.bins.get(bin).map_or(0.0, |&thousandths| f32::from(thousandths) / 1000.0)
    }
}
