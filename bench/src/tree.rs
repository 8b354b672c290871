//! This process's descendants, and the signals that end them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Time to let go of the GPU after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Catches Ctrl-C and its kin, and adopts orphans so that a daemon cannot leave the tree.
pub(crate) fn take_charge() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the calls touch no memory of ours, and the handler only stores to an atomic.
    unsafe {
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong);
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            let before = libc::signal(signal, note as *const () as libc::sighandler_t);
            // Under nohup, a hang-up stays ignored.
            if signal == libc::SIGHUP && before == libc::SIG_IGN {
                libc::signal(signal, before);
            }
        }
    }
}

pub(crate) fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

pub(crate) fn is_descendant(pid: u32) -> bool {
    std::iter::successors(parent(pid), |&pid| parent(pid))
        .take(1000)
        .any(|ancestor| ancestor == std::process::id())
}

fn parent(pid: u32) -> Option<u32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before these fields may hold anything.
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

/// Ends every descendant, but does not wait for ever for one that is stuck in the driver.
pub(crate) fn end() {
    let started = Instant::now();
    let mut left = signal_all(libc::SIGTERM);
    while left > 0 && started.elapsed() < 3 * GRACE {
        std::thread::sleep(Duration::from_millis(20));
        reap_orphans();
        left = signal_all(if started.elapsed() < GRACE { 0 } else { libc::SIGKILL });
    }
}

pub(crate) fn reap_orphans() {
    // SAFETY: the status pointer may be null.
    while unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG) } > 0 {}
}

fn signal_all(signal: libc::c_int) -> usize {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let descendants: Vec<u32> = pids.filter(|&pid| is_descendant(pid)).collect();
    for &pid in &descendants {
        // SAFETY: the call touches no memory.
        unsafe { libc::kill(pid as libc::pid_t, signal) };
    }
    descendants.len()
}
