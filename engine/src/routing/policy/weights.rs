//! The policy's constants. docs/measurements/routing.md says how they were chosen.

use crate::routing::{Job, Objective};

#[derive(Clone, Copy, Debug)]
pub(super) struct Weights {
    /// What a job pays for the share of the cluster that it takes, when the cluster is full.
    pub(super) toll: f64,
    /// The toll follows the share of GPUs in use, to this power.
    pub(super) crowding: f64,
    /// Added to the toll for each job further back in the queue.
    pub(super) queue_toll: f64,
    /// The toll follows the run time over the typical one, to this power: a long job is still in
    /// the way when the next burst comes.
    pub(super) length: f64,
    /// A second of expected wait, against a second of running.
    pub(super) wait: f64,
    /// Within that wait, the work that already waits for the tier.
    pub(super) ahead: f64,
    /// A second already waited, which makes a job less choosy.
    pub(super) impatience: f64,
    /// Smaller jobs may overtake a job for this many times its size in whole-cluster seconds.
    pub(super) stretch: f64,
    /// After this share of that time, its tier is reserved for it.
    pub(super) reserve: f64,
}

const STATED_RUNTIME: Weights = Weights {
    toll: 2000.0,
    crowding: 7.0,
    queue_toll: 40.0,
    length: 0.6,
    wait: 8.0,
    ahead: 10.0,
    impatience: 0.8,
    stretch: 550.0,
    reserve: 0.02,
};

const UNKNOWN_RUNTIME: Weights = Weights {
    toll: 230.0,
    crowding: 4.0,
    queue_toll: 42.0,
    length: 0.0,
    wait: 2.8,
    ahead: 3.0,
    impatience: 0.36,
    stretch: 550.0,
    reserve: 3.8,
};

/// `cost` promises no speed, so it stays close to arrival order.
const COST: Weights = Weights { ahead: 1.0, stretch: 12.0, reserve: 0.1, ..UNKNOWN_RUNTIME };

impl Weights {
    pub(super) fn of(objective: Objective, job: &Job) -> Self {
        match (objective, job.spec.runtime) {
            (Objective::Cost, _) => COST,
            (Objective::Time, Some(_)) => STATED_RUNTIME,
            (Objective::Time, None) => UNKNOWN_RUNTIME,
        }
    }
}
