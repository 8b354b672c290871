//! The `gpuscale` command. This library is internal to it and has no stable interface.

// What targets share has no user once they are left out.
#![cfg_attr(not(feature = "all-targets"), allow(dead_code, unused_imports))]

mod agent;
mod chart;
mod clock;
mod commands;
mod config;
mod credentials;
mod csv_file;
mod demo;
mod fault;
mod finding;
mod index;
mod input;
mod kubernetes;
mod labels;
mod net;
mod output;
mod profiles;
mod progress;
mod queue;
mod source;
mod target;

pub use commands::main;
