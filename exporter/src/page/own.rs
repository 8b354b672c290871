//! The exporter's metrics about itself.

use std::time::SystemTime;

use super::unix_seconds;
use super::view::View;
use super::writer::{Labels, Writer, counter, flag, gauge};
use crate::collect::{DriverState, Snapshot};

pub(super) fn write(out: &mut Writer, snapshot: &Snapshot, view: &View, started: SystemTime) {
    let plain = |value: Option<f64>| value.map(|value| (Labels::default(), value));

    let build = (Labels::default().with("version", env!("CARGO_PKG_VERSION")))
        .with("pod_resources", cfg!(feature = "pod-resources"))
        .with("tls", cfg!(feature = "tls"));
    out.family(
        gauge("gpuscale_exporter_build_info", "The exporter's version and features."),
        [(build, 1.0)],
    );
    out.family(
        gauge(
            "gpuscale_exporter_driver_up",
            "1 if the driver is connected; the label says why not.",
        ),
        [(
            Labels::default().with("state", snapshot.driver.name()),
            flag(snapshot.driver == DriverState::Connected),
        )],
    );
    out.family(
        gauge(
            "gpuscale_exporter_unmatched_pod_devices",
            "GPUs held by pods that match no GPU or MIG instance here.",
        ),
        plain(view.unmatched_devices.map(|count| count as f64)),
    );

    let named = snapshot
        .collectors
        .iter()
        .map(|(id, stats)| (Labels::default().with("collector", id.name()), stats));
    let mut collectors: Vec<_> = named.collect();
    let runs =
        counter("gpuscale_exporter_collector_runs_total", "Runs of the collector, over all GPUs.");
    out.each(runs, &mut collectors, |stats| Some(stats.runs as f64));
    let time = counter("gpuscale_exporter_collector_seconds_total", "Time that those runs took.");
    out.each(time, &mut collectors, |stats| Some(stats.time.as_secs_f64()));
    let errors =
        counter("gpuscale_exporter_collector_errors_total", "Runs in which a call failed.");
    out.each(errors, &mut collectors, |stats| Some(stats.errors as f64));

    out.family(
        gauge("process_start_time_seconds", "When the process started."),
        plain(Some(unix_seconds(started))),
    );
    out.family(
        counter("process_cpu_seconds_total", "CPU time of the process."),
        plain(cpu_seconds()),
    );
    out.family(
        gauge("process_resident_memory_bytes", "Resident memory of the process."),
        plain(resident_bytes()),
    );
}

fn cpu_seconds() -> Option<f64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: a place for the result.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    (status == 0).then(|| time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

fn resident_bytes() -> Option<f64> {
    let pages: f64 =
        std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    // SAFETY: the call has no preconditions.
    Some(pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as f64)
}
