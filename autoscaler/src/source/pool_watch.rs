//! Notices busy GPUs that vanish from a pool while its replicas stay ready.
//!
//! A pool's GPUs are not tied to replicas. When an exporter dies, its series are simply gone, and
//! the pool's idle spares would pass for the replicas' own GPUs.

use std::collections::HashSet;

use super::GpuChoice;
use super::fleet::{Fleet, Values, identity};
use crate::target::Status;

const IN_USE_ABOVE: f64 = 0.02;
/// After this long, the GPUs are taken to have been replaced.
const MISSED_FOR_SECONDS: f64 = 3600.0;
/// A replica that stops being ready may keep its series for this long.
const LEAVING_SECONDS: f64 = 900.0;

#[derive(Default)]
pub(crate) struct PoolWatch {
    /// The GPUs that were in use at the last look.
    in_use: Vec<Box<str>>,
    ready: u32,
    /// When each GPU's worth of ready replicas left. Each excuses one GPU that vanishes.
    left: Vec<f64>,
    missed: Vec<(Box<str>, f64)>,
}

impl PoolWatch {
    /// Takes this tick's readings, and says why they must not shrink the target.
    pub(crate) fn veto(
        &mut self,
        now: f64,
        choice: &GpuChoice,
        status: &Status,
        fleet: &Fleet,
        values: &Values,
    ) -> Option<String> {
        let pool: Vec<_> = fleet
            .select(&choice.matchers)
            .into_iter()
            .map(|gpu| (identity(&fleet.gpus[gpu].labels), values.each[gpu]))
            .collect();
        let present: HashSet<_> = pool.iter().map(|(id, _)| id).collect();
        self.missed.extend(self.in_use.drain(..).map(|id| (id, now)));
        self.missed.retain(|(id, since)| {
            !present.contains(id) && (now - since).abs() < MISSED_FOR_SECONDS
        });

        let fewer =
            self.ready.saturating_sub(status.ready).saturating_mul(choice.per_replica(status));
        self.left.retain(|time| (now - time).abs() < LEAVING_SECONDS);
        self.left.extend(std::iter::repeat_n(now, fewer as usize));
        let excused = self.left.len().min(self.missed.len());
        self.left.drain(..excused);
        self.missed.drain(..excused);

        self.ready = status.ready;
        self.in_use = pool
            .into_iter()
            .filter(|(_, value)| value.is_some_and(|value| value > IN_USE_ABOVE))
            .map(|(id, _)| id)
            .collect();
        (!self.missed.is_empty()).then(|| format!("{} of its busy GPUs vanished while their replicas stayed ready; is an exporter down?", self.missed.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Answer, Series};

    /// Whether there is a veto after each look at ready replicas and GPUs; capital letters are busy GPUs.
    fn vetoes(looks: &[(u32, &str)]) -> Vec<bool> {
        let mut watch = PoolWatch::default();
        let look = |&(ready, gpus): &(u32, &str)| {
            let series = |gpu: char| Series {
                labels: [("uuid", gpu.to_lowercase().to_string())].into_iter().collect(),
                value: f64::from(gpu.is_uppercase()),
            };
            let answer = Answer { series: gpus.chars().map(series).collect(), ..Answer::default() };
            let fleet = Fleet::new(answer.clone(), &Answer::default(), &Answer::default(), 60.0);
            watch
                .veto(
                    0.0,
                    &GpuChoice::default(),
                    &Status { ready, ..Status::default() },
                    &fleet,
                    &fleet.values(answer),
                )
                .is_some()
        };
        looks.iter().map(look).collect()
    }

    #[test]
    fn idle_spares_do_not_stand_in_for_busy_gpus_that_vanished() {
        assert_eq!(
            vetoes(&[(2, "ABcd"), (2, "cd"), (2, "cd"), (2, "abcd")]),
            [false, true, true, false]
        );
    }

    #[test]
    fn gpus_may_leave_with_their_replicas_and_spares_at_any_time() {
        assert_eq!(vetoes(&[(2, "ABcd"), (2, "AB"), (1, "AB"), (1, "A")]), [false; 4]);
    }
}
