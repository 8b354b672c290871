//! The built exporter against a fake `libnvidia-ml`. The table of faults in docs/exporter.md names tests in here.

mod command_line;
mod compat;
mod duty_cycle;
mod isolation;
mod mig;
mod owners;
mod readings;
mod recovery;
mod simulation;
mod web;
mod web_config;

const MIB: f64 = 1024.0 * 1024.0;
