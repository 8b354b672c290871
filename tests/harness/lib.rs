//! Starts the built binaries and the servers around them, on loopback. A helper that cannot do its job panics.

pub mod exporter;
pub mod fake_kubelet;
pub mod fake_nvml;
pub mod metrics;
pub mod process;

pub use exporter::Exporter;
pub use fake_kubelet::FakeKubelet;
pub use fake_nvml::FakeNvml;
pub use metrics::Metrics;
pub use process::{Process, binary, free_port, http_client, wait_for, wait_until};
