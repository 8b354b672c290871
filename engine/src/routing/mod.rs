//! Which GPU tier a job should run on.
