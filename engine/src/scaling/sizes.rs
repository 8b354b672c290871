//! How many replicas were serving lately, so that a late reading meets the size at its own time.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// How far a reading of unknown age may lag.
const UNSTATED_LAG: f64 = 60.0;
const MOST_KEPT: usize = 96;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sizes {
    /// Each change, and when it was first seen. Never 0, so that no ratio is multiplied by 0.
    serving: VecDeque<(f64, u32)>,
}

/// The replicas that served during the time that a reading describes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Serving {
    pub fewest: u32,
    pub most: u32,
    pub mean: f64,
}

impl Sizes {
    pub(super) fn record(&mut self, now: f64, replicas: u32, ready: u32, keep: f64) {
        let last = self.serving.back().map(|&(_, size)| size);
        let size = match (ready, last) {
            (0, Some(last)) => last.min(replicas).max(1),
            (0, None) => replicas.max(1),
            _ => ready,
        };
        if last != Some(size) {
            self.serving.push_back((now, size));
        }
        let keep = keep.max(UNSTATED_LAG);
        while self.serving.len() > MOST_KEPT
            || self.serving.get(1).is_some_and(|next| next.0 < now - keep)
        {
            self.serving.pop_front();
        }
    }

    pub(super) fn changed_since(&self, time: f64) -> bool {
        self.serving.len() > 1 && self.serving.back().is_some_and(|&(since, _)| since > time)
    }

    pub(super) fn behind(&self, now: f64, age: Option<f64>, average_over: f64) -> Serving {
        match age {
            Some(age) => self.between(now - age - average_over, now - age),
            None => self.between(now - UNSTATED_LAG, now),
        }
    }

    /// Before the first record, the size is taken to have been the same as then.
    pub(super) fn between(&self, from: f64, to: f64) -> Serving {
        let (mut fewest, mut most, mut area, mut until) = (u32::MAX, 1, 0.0, to);
        for (index, &(since, size)) in self.serving.iter().enumerate().rev() {
            if since > to && index > 0 {
                continue;
            }
            let since = if index == 0 { from } else { since.max(from) };
            (fewest, most) = (fewest.min(size), most.max(size));
            area += (until - since) * f64::from(size);
            until = since;
            if since <= from {
                break;
            }
        }
        let mean = if to > from { area / (to - from) } else { f64::from(most) };
        Serving { fewest: fewest.min(most), most, mean }
    }
}
