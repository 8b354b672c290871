//! How long a replica really takes from launch to serving.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

const MOST_TRACKED: usize = 32;
/// A launch that takes longer than this, and several times the stated time, was stuck, not slow.
const STUCK_AFTER: f64 = 3600.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Startup {
    /// The sizes at the last observation: asked for, and ready.
    last: Option<(u32, u32)>,
    /// Launches on their way, oldest first: the seconds so far, and how many replicas.
    launches: VecDeque<(f64, u32)>,
    /// The running mean of measured times, and how many went into it.
    measured: (f64, f64),
}

impl Startup {
    /// The stated time counts as a few measurements, so one odd launch does not move it far.
    pub(super) fn seconds(&self, stated: f64) -> f64 {
        let (mean, count) = self.measured;
        let trust = (count / 5.0).min(1.0);
        stated + (mean - stated) * trust
    }

    /// `step` is `None` when the time since the last call cannot be used.
    pub(super) fn watch(&mut self, step: Option<f64>, replicas: u32, ready: u32, stated: f64) {
        let (Some(step), Some((replicas_before, ready_before))) =
            (step, self.last.replace((replicas, ready)))
        else {
            return self.launches.clear();
        };
        let (added, mut removed) =
            (replicas.saturating_sub(replicas_before), replicas_before.saturating_sub(replicas));
        if added > 0 && self.launches.len() < MOST_TRACKED {
            self.launches.push_back((0.0, added));
        }
        while removed > 0
            && let Some((_, newest)) = self.launches.back_mut()
        {
            let cancelled = removed.min(*newest);
            (*newest, removed) = (*newest - cancelled, removed - cancelled);
            self.launches.pop_back_if(|(_, left)| *left == 0);
        }
        self.launches.iter_mut().for_each(|(seconds, _)| *seconds += step);
        self.launches.retain(|(seconds, _)| *seconds <= STUCK_AFTER.max(4.0 * stated));

        let mut arrived = ready.saturating_sub(ready_before);
        while arrived > 0
            && let Some((seconds, oldest)) = self.launches.front_mut()
        {
            let (mean, count) = &mut self.measured;
            *count = (*count + 1.0).min(20.0);
            *mean += (*seconds - *mean) / *count;
            let serving = arrived.min(*oldest);
            (*oldest, arrived) = (*oldest - serving, arrived - serving);
            self.launches.pop_front_if(|(_, left)| *left == 0);
        }
        if ready >= replicas {
            self.launches.clear();
        }
    }
}
