//! Background collection. A supervisor holds the connection to the driver and runs one worker thread for each GPU;
//! the workers write to a [`Store`]. Nothing that reads the store ever waits for the driver.

mod driver_state;
mod round;
mod snapshot;
mod supervisor;
mod worker;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use driver_state::DriverState;
pub(crate) use round::Collector;
pub(crate) use snapshot::{GpuState, Readings, Snapshot, Store};
pub(crate) use supervisor::Supervisor;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Timing {
    /// How often to read duty cycle, memory and Xid events; at most 5s
    #[arg(long = "collect.interval", default_value = "1s", value_name = "TIME", value_parser = crate::cli::duration)]
    pub interval: Duration,
    /// How often to read everything else, owners included
    #[arg(long = "collect.slow-interval", default_value = "5s", value_name = "TIME", value_parser = crate::cli::duration)]
    pub slow_interval: Duration,
    /// The time that gpu_duty_cycle_ratio is the mean of
    #[arg(long = "collect.window", default_value = "10s", value_name = "TIME", value_parser = crate::cli::duration)]
    pub window: Duration,
    /// How long a GPU or the kubelet may be silent before its readings are withdrawn
    #[arg(long = "collect.timeout", default_value = "10s", value_name = "TIME", value_parser = crate::cli::duration)]
    pub timeout: Duration,
}

impl Timing {
    /// Reads everything every `interval`, for a demo or a test that cannot wait.
    pub fn fast(interval: Duration, window: Duration) -> Self {
        Self { interval, slow_interval: interval, window, timeout: Duration::from_secs(10) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub timing: Timing,
    /// Whether to export each process.
    pub processes: bool,
    /// Where to find the cgroups of processes; `None` to leave them alone.
    pub procfs: Option<PathBuf>,
}
