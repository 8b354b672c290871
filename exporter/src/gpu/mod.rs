//! The GPU reader. Any call may block for as long as the driver likes, so keep it off async threads.

mod field;
mod nvml;
mod readings;

use std::sync::Arc;

pub use field::Field;
pub use nvml::NvmlDriver;
pub use readings::{
    Activity, Identity, Memory, MigInstance, Placement, Process, ProcessUse, Sample,
    ThrottleReasons,
};

pub type Result<T> = std::result::Result<T, Error>;

/// Why there is no reading, sorted by what the caller should do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// This GPU, mode or library has no such reading. Not a fault.
    #[error("not supported")]
    Unsupported,
    #[error("the driver gave an impossible value")]
    Wild,
    /// This call failed; others may work.
    #[error("{0}")]
    Failed(String),
    /// The GPU is gone; open it again.
    #[error("the GPU is lost or needs a reset")]
    Lost,
    #[error("cannot load the NVML library: {0}")]
    NoLibrary(String),
    #[error("the NVIDIA driver is not loaded")]
    NoDriver,
    #[error(
        "the NVML library and the kernel driver have different versions; reload the driver or reboot"
    )]
    VersionMismatch,
}

impl Error {
    /// Whether nothing more can be read through this handle.
    pub fn is_fatal(&self) -> bool {
        !matches!(self, Self::Unsupported | Self::Wild | Self::Failed(_))
    }
}

pub trait Driver: Send + Sync {
    fn connect(&self) -> Result<Arc<dyn Connection>>;
}

/// The driver is let go when the connection and all its GPUs are dropped.
pub trait Connection: Send + Sync {
    fn gpu_count(&self) -> Result<u32>;

    fn open(&self, index: u32) -> Result<Box<dyn Gpu>>;

    /// GPUs that can hang need a thread each.
    fn can_hang(&self) -> bool {
        true
    }
}

/// One GPU. Each method fails alone.
pub trait Gpu: Send {
    fn identity(&self) -> &Identity;

    /// The share of the last 1/6 s to 1 s in which a kernel ran, 0 to 1.
    fn utilization(&mut self) -> Result<f64>;

    fn memory(&mut self) -> Result<Memory>;

    /// The driver's buffered duty-cycle samples that are newer than `after`, in any order. 0 asks for all.
    /// [`crate::duty::Sampler`] turns them into busy time.
    fn samples(&mut self, _after: u64) -> Result<Vec<Sample>> {
        Err(Error::Unsupported)
    }

    /// One number, in base units.
    fn read(&mut self, _field: Field) -> Result<f64> {
        Err(Error::Unsupported)
    }

    fn throttle_reasons(&mut self) -> Result<ThrottleReasons> {
        Err(Error::Unsupported)
    }

    /// Compute and graphics processes, under their ids in the host's PID namespace.
    fn processes(&mut self) -> Result<Vec<Process>> {
        Err(Error::Unsupported)
    }

    /// The processes that ran a kernel since the last call.
    fn process_use(&mut self) -> Result<Vec<ProcessUse>> {
        Err(Error::Unsupported)
    }

    /// Hardware counters since the last call; `None` until there are two samples to compare.
    fn activity(&mut self) -> Result<Option<Activity>> {
        Err(Error::Unsupported)
    }

    /// Unsupported while MIG is off.
    fn mig_instances(&mut self) -> Result<Vec<MigInstance>> {
        Err(Error::Unsupported)
    }

    /// The Xid codes raised since the last call. The first call starts the watch.
    fn xids(&mut self) -> Result<Vec<u64>> {
        Err(Error::Unsupported)
    }
}

/// Wild values are dropped and never clamped: 4294967295% is no evidence of a busy GPU.
fn ratio_from_percent(percent: f64) -> Result<f64> {
    if (0.0..=100.0).contains(&percent) { Ok(percent / 100.0) } else { Err(Error::Wild) }
}
