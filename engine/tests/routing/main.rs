//! The routing policy, through the engine's public interface.

mod invariants;
mod policy;
mod reports;
mod support;
