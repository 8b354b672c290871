//! Starts the built binaries and the servers around them, on loopback. Whatever cannot do its job panics.

pub mod agent;
mod browser;
pub mod exporter;
pub mod fake_kubelet;
pub mod fake_nvml;
mod http_server;
pub mod kubernetes;
pub mod metrics;
pub mod process;
mod prometheus;
mod servers;
mod slurm;
mod walkthrough;

pub use agent::{Agent, Rules};
pub use browser::Browser;
pub use exporter::Exporter;
pub use fake_kubelet::FakeKubelet;
pub use fake_nvml::FakeNvml;
pub use http_server::HttpServer;
pub use kubernetes::Kubernetes;
pub use metrics::Metrics;
pub use process::{Process, binary, free_port, http_client, wait_for, wait_until};
pub use prometheus::Prometheus;
pub use servers::{program, repository, server_port, servers_dir, succeed};
pub use slurm::{Slurm, SlurmRelease};
pub use walkthrough::Walkthrough;
