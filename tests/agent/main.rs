//! The built agent, on a real Prometheus, Kubernetes and Slurm.

mod faults;
mod main_job;
mod routing;
mod scaling;
mod slurm;
mod support;
