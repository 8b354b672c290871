//! The library behind `gpuscale-exporter`. It is internal to gpuscale and has no stable interface.
//!
//! [`gpu`] reads devices, `collect` keeps a snapshot of them in the background, `page` turns the snapshot into
//! metrics, and [`web`] serves them.

pub mod cli;
mod collect;
pub mod duty;
mod exporter;
pub mod gpu;
mod owners;
mod page;
pub mod service;
pub mod simulate;
pub mod web;

pub use collect::Timing;
pub use exporter::{Exporter, StartError};
pub use owners::Pod;
