//! When a tier's busy GPUs should come free, and what already waits for them.

use crate::routing::{Placed, Pool, Progress};

/// A job that has run for long is likely to go on: the share of its age that is still to come.
const STILL_TO_COME: f64 = 1.0;

pub(super) struct Outlook {
    /// Seconds until each busy GPU is free, soonest first.
    releases: Vec<f64>,
    total_gpus: u32,
    /// The work that waits for the tier, in seconds of the whole tier.
    pub(super) backlog: f64,
    reservation: Option<Reservation>,
}

#[derive(Clone, Copy)]
struct Reservation {
    /// It binds jobs of a lower priority than this.
    below: i64,
    /// A job that ends within this many seconds delays nobody.
    window: f64,
}

impl Outlook {
    /// Takes the tier's jobs, each with its run time there if that is known.
    pub(super) fn new<'a>(
        now: f64,
        pool: &Pool,
        placed: impl Iterator<Item = (&'a Placed, Option<f64>)>,
        typical: f64,
    ) -> Self {
        let (total_gpus, busy) = (pool.total_gpus(), pool.total_gpus() - pool.free_gpus());
        let (mut releases, mut backlog) = (Vec::new(), 0.0);
        // Jobs of unknown length end at random, so their GPUs come free at a steady rate.
        let (mut unclaimed, mut rate) = (busy, 0.0);
        for (Placed { job, since, progress, .. }, seconds) in placed {
            if *progress == Progress::Queued {
                let share = f64::from(job.gpus()) / f64::from(total_gpus.max(1));
                backlog += seconds.unwrap_or(typical) * share;
                continue;
            }
            let (gpus, age) = (job.gpus().min(unclaimed), (now - since).max(0.0));
            unclaimed -= gpus;
            match seconds.filter(|seconds| *seconds >= age) {
                Some(seconds) => releases.extend(std::iter::repeat_n(seconds - age, gpus as usize)),
                None => rate += f64::from(gpus) / (typical + STILL_TO_COME * age),
            }
        }
        rate += f64::from(unclaimed) / typical;
        let unknown = busy - releases.len() as u32;
        releases.extend((1..=unknown).map(|nth| f64::from(nth) / rate));
        releases.sort_unstable_by(f64::total_cmp);
        Self { releases, total_gpus, backlog, reservation: None }
    }

    /// Seconds until this many GPUs are free at once.
    pub(super) fn until_free(&self, gpus: u32) -> f64 {
        let spare = self.total_gpus.saturating_sub(gpus) as usize;
        let missing = self.releases.len().saturating_sub(spare);
        missing.checked_sub(1).map_or(0.0, |last| self.releases[last])
    }

    pub(super) fn start(&mut self, gpus: u32, seconds: f64) {
        let at = self.releases.partition_point(|release| *release <= seconds);
        self.releases.splice(at..at, std::iter::repeat_n(seconds, gpus as usize));
    }

    /// Keeps the tier's GPUs, as they come free, from jobs of a priority under `below`.
    pub(super) fn reserve(&mut self, gpus: u32, below: i64) {
        if self.reservation.is_none_or(|earlier| earlier.below < below) {
            let earlier = self.reservation.map_or(f64::MAX, |earlier| earlier.window);
            let window = self.until_free(gpus).min(earlier);
            self.reservation = Some(Reservation { below, window });
        }
    }

    /// Whether a reservation keeps out a job, which runs for `seconds` if that is known.
    pub(super) fn bars(&self, priority: i32, seconds: Option<f64>) -> bool {
        self.reservation.is_some_and(|Reservation { below, window }| {
            i64::from(priority) < below && seconds.is_none_or(|seconds| seconds > window)
        })
    }
}
