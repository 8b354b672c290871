//! The built agent, on a real Prometheus, Kubernetes and Slurm.

mod chart;
mod dashboards;
mod duty_cycle;
mod failover;
mod faults;
mod first_day;
mod followed_by_hpa;
mod history;
mod job_kinds;
mod job_room;
mod kueue;
mod latency_goals;
mod main_job;
mod messy_cluster;
mod messy_series;
mod money;
mod overrides;
mod routing;
mod scaling;
mod self_service;
mod shipped;
mod simulate;
mod slurm;
mod status_page;
mod support;
mod walkthroughs;
