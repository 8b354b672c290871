//! Who starts now, where, and who waits. docs/routing-policy.md has the reasoning.

mod market;
mod order;
mod outlook;
mod round;
mod weights;

pub(super) use market::Market;
pub(super) use round::decide;

use super::assess::Assessment;
use super::job::Job;
use super::settings::TierId;

/// A waiting job.
#[derive(Clone, Copy, Debug)]
pub struct Queued<'a> {
    pub job: &'a Job,
    pub assessment: &'a Assessment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Release it to this tier now.
    Start(TierId),
    /// It waits for this tier. It is within its limits there, so it may wait in the tier's own queue.
    Wait(TierId),
    /// Keep it held: a limit bars it from every tier for now, this one being its first choice.
    Limited(TierId),
    /// No tier can take it as things stand.
    Nowhere,
}

/// How a tier stood when a job had its turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    /// The job could not go there even if it were empty.
    Unfit,
    Open,
    /// Open, once the cloud has launched a node.
    Launch,
    Full,
    /// Its free GPUs are kept for a job further ahead.
    Reserved,
    /// The limit at this position has this many GPUs taken or promised.
    Limit {
        limit: usize,
        taken: u32,
    },
}
