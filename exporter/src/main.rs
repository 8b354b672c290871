use clap::Parser;
use gpuscale_exporter::cli::Options;

fn main() {
    let status = Options::parse().run();
    // A plain exit runs the destructors of NVML, which may wait for a thread that hangs in the driver.
    // SAFETY: nothing is left to flush, since the log is unbuffered.
    unsafe { libc::_exit(status.into()) }
}
