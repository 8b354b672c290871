//! Child processes, ports and waiting.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// Generous, so that tests hold on a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A built binary of the workspace: in `$GPUSCALE_BIN_DIR`, or else in `target/debug`.
pub fn binary(name: &str) -> PathBuf {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target").join("debug");
    let path = std::env::var_os("GPUSCALE_BIN_DIR").map_or_else(default, PathBuf::from).join(name);
    assert!(path.is_file(), "{} is missing; run `cargo build --workspace` first", path.display());
    path
}

/// A port that was free a moment ago. Prefer port 0 where the server says which port it got.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .and_then(|listener| listener.local_addr())
        .expect("a free port")
        .port()
}

/// The start of a client that ignores any proxy in the environment.
pub fn http_client() -> reqwest::blocking::ClientBuilder {
    reqwest::blocking::Client::builder().no_proxy().timeout(PATIENCE)
}

/// Polls until `probe` gives a value, and panics after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(PATIENCE, probe) else { panic!("gave up waiting for {what}") };
    value
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `probe` gives a value or the time is up.
pub fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        let value = probe();
        if value.is_some() || started.elapsed() > limit {
            return value;
        }
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200)),
        );
    }
}

/// A number from `/proc/PID/status`, such as `Threads`, or `VmRSS` in KiB.
pub fn status_field(pid: u32, name: &str) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{pid}/status")).expect("the process's status");
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    value
        .and_then(|value| value.parse().ok())
        .unwrap_or_else(|| panic!("no {name} in the process's status"))
}

/// A child process. Dropping it kills its process group, and prints the end of its log if the test is failing.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Both standard output and standard error go to the log.
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let log = NamedTempFile::new().expect("a log file");
        let output = || log.as_file().try_clone().expect("a handle to the log");
        let child =
            command.stdin(Stdio::null()).stdout(output()).stderr(output()).process_group(0).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {name}: {error}")),
            name,
            log,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).expect("the log")).into_owned()
    }

    /// Waits for a whole line that holds `text`, and gives it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(&format!("`{text}` in the log of {}", self.name), || {
            let log = self.log();
            log.split_inclusive('\n')
                .find(|line| line.contains(text) && line.ends_with('\n'))
                .map(|l| l.trim_end().into())
        })
    }

    /// Sends a signal such as `libc::SIGTERM`.
    pub fn signal(&self, signal: i32) {
        // SAFETY: the call touches no memory.
        let status = unsafe { libc::kill(self.pid() as i32, signal) };
        assert_eq!(status, 0, "cannot signal {}", self.name);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the child's status").is_none()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.name), || {
            self.child.try_wait().expect("the child's status")
        })
    }

    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(libc::SIGTERM);
        self.wait_for_exit()
    }

    /// Like `kill -9`, with its children.
    pub fn kill(&mut self) {
        if self.is_running() {
            // SAFETY: the call touches no memory, and the group is still ours since its leader is not yet reaped.
            unsafe { libc::kill(-(self.pid() as i32), libc::SIGKILL) };
            let _ = self.child.wait();
        }
    }

    pub fn status_field(&self, name: &str) -> u64 {
        status_field(self.pid(), name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the log of {} ends:\n{}",
                self.name,
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
