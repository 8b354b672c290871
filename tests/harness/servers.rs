//! Finds the programs that `tests/install` installs.

use std::path::PathBuf;
use std::process::{Command, Output};

/// The folder of `tests/install`.
pub fn servers_dir() -> PathBuf {
    let default =
        || PathBuf::from(std::env::var_os("HOME").expect("HOME")).join(".cache/gpuscale-servers");
    std::env::var_os("GPUSCALE_SERVERS").map_or_else(default, PathBuf::from)
}

/// A command for an installed program. A program that is missing fails the test.
pub fn program(name: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = [servers_dir().join("bin")]
        .into_iter()
        .chain(std::env::split_paths(&path))
        .chain(["/usr/sbin".into()]);
    let found = folders.find_map(|folder| Some(folder.join(name)).filter(|path| path.is_file()));
    Command::new(found.unwrap_or_else(|| panic!("{name} is not installed; run tests/install")))
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().expect("the command starts");
    let [stdout, stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(status.success(), "{command:?} failed:\n{stdout}\n{stderr}");
    stdout
}

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A port for a server that cannot pick its own. It is below the range that the kernel hands out
/// by itself, so no other test's connection takes it before the server has started.
pub fn server_port() -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering};
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || {
        10_000
            + ((std::process::id() * 397 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    };
    let mut ports = std::iter::repeat_with(next).take(20_000);
    ports
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("a free port")
}
