//! The exporter's benchmark and hardware check. Start them through `run`, beside this file.

mod benchmark;
mod client;
mod cuda;
mod hardware;

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use gpuscale_tests::{Exporter, Process, binary};

fn main() -> ExitCode {
    let mut report = Report { all_met: true };
    let outcome = match std::env::args().nth(1).as_deref() {
        Some("benchmark") => benchmark::run(&mut report),
        Some("hardware") => hardware::run(&mut report),
        _ => Err("give `benchmark` or `hardware`".into()),
    };
    if let Err(problem) = outcome {
        eprintln!("error: {problem}");
        return ExitCode::from(2);
    }
    if report.all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

struct Report {
    all_met: bool,
}

impl Report {
    fn check(&mut self, what: &str, figures: String, met: bool) {
        println!("{:<7}{what:<44}{figures}", if met { "ok" } else { "MISSED" });
        self.all_met &= met;
    }
}

/// The exporter with its default timing.
fn start_exporter(arguments: &[&str]) -> Exporter {
    let mut command = Command::new(binary("gpuscale-exporter"));
    Exporter::spawn(command.args(["--web.listen-address", "127.0.0.1:0"]).args(arguments))
}

fn resident_mib(process: &Process) -> f64 {
    process.status_field("VmRSS") as f64 / 1024.0
}

/// The percent of a core that the process uses while nobody scrapes it.
fn idle_cpu_percent(process: &Process) -> f64 {
    let cpu_seconds = || {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call gets a place for its result.
        let status = unsafe {
            libc::clock_getcpuclockid(process.pid() as i32, &mut clock)
                | libc::clock_gettime(clock, &mut time)
        };
        assert_eq!(status, 0, "cannot read the CPU clock");
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let (before, started) = (cpu_seconds(), Instant::now());
    std::thread::sleep(Duration::from_secs(30));
    100.0 * (cpu_seconds() - before) / started.elapsed().as_secs_f64()
}
