//! The built exporter, running on a free port.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use reqwest::blocking::{Client, Response};
use tempfile::TempDir;

use crate::process::{PATIENCE, poll};
use crate::{FakeKubelet, FakeNvml, Metrics, Process, binary, http_client};

/// Timing for tests, where the arguments do not say otherwise.
const QUICK: [(&str, &str); 4] = [
    ("--web.listen-address", "127.0.0.1:0"),
    ("--collect.interval", "100ms"),
    ("--collect.slow-interval", "200ms"),
    ("--collect.window", "1s"),
];

pub struct Exporter {
    pub process: Process,
    address: String,
    client: OnceLock<Client>,
    kubelet: OnceLock<FakeKubelet>,
    /// Stands for the host: its kubelet's socket and its `/proc` are in here.
    host: TempDir,
}

impl Exporter {
    /// Starts it on a fake library, and waits until a GPU answers.
    pub fn start(nvml: &FakeNvml) -> Self {
        Self::start_with(nvml, &[])
    }

    pub fn start_with(nvml: &FakeNvml, arguments: &[&str]) -> Self {
        Self::launch_on(nvml, arguments).ready()
    }

    /// Starts it with `--simulate GPUS`; see [`Self::drive`].
    pub fn simulated(gpus: &str, arguments: &[&str]) -> Self {
        Self::launch(&[&["--simulate", gpus], arguments].concat()).ready()
    }

    /// Starts it on a fake library, and waits only until it listens.
    pub fn launch_on(nvml: &FakeNvml, arguments: &[&str]) -> Self {
        Self::launch(&[&["--nvml.library", &nvml.library().to_string_lossy()], arguments].concat())
    }

    pub fn launch(arguments: &[&str]) -> Self {
        Self::spawn(&mut Self::command(arguments))
    }

    /// The command with a free port and quick timing, where `arguments` do not set them.
    pub fn command(arguments: &[&str]) -> Command {
        let mut command = Command::new(binary("gpuscale-exporter"));
        let defaults = QUICK.iter().filter(|(flag, _)| !arguments.contains(flag));
        command.args(arguments).args(defaults.flat_map(|(flag, value)| [flag, value]));
        command
    }

    /// Runs an exporter's command, kept away from this machine's kubelet and processes, and waits until it listens.
    pub fn spawn(command: &mut Command) -> Self {
        let host = TempDir::new().expect("a folder");
        command.args([OsStr::new("--kubelet.socket"), socket_in(host.path()).as_os_str()]);
        if !command.get_args().any(|argument| argument == "--path.procfs") {
            command.arg("--path.procfs").arg(host.path());
        }
        let process = Process::spawn(command);
        let line = process.wait_for_log("127.0.0.1:");
        let port: String = line
            .split("127.0.0.1:")
            .skip(1)
            .flat_map(str::chars)
            .take_while(char::is_ascii_digit)
            .collect();
        Self {
            process,
            address: format!("127.0.0.1:{port}"),
            client: OnceLock::new(),
            kubelet: OnceLock::new(),
            host,
        }
    }

    pub fn ready(self) -> Self {
        self.wait_for("a GPU to be up", |metrics| {
            metrics.select("gpu_up").iter().any(|up| up.value == 1.0)
        });
        self
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The kubelet of the exporter's host, started on first use.
    pub fn kubelet(&self) -> &FakeKubelet {
        self.kubelet.get_or_init(|| FakeKubelet::start(&socket_in(self.host.path())))
    }

    /// Puts a process in a cgroup, in the `/proc` that the exporter sees.
    pub fn set_cgroup(&self, pid: u32, path: &str) {
        let folder = self.host.path().join(pid.to_string());
        std::fs::create_dir_all(&folder).expect("the process's folder");
        std::fs::write(folder.join("cgroup"), format!("0::{path}\n")).expect("the cgroup file");
    }

    /// Drives simulated GPUs with lines such as `gpus=0-3 load=90% memory=40% pods=default/vision-0`.
    pub fn drive(&self, lines: &str) {
        let response = self.post("/simulate", lines);
        assert!(response.status().is_success(), "{:?}", response.text());
    }

    pub fn get(&self, path: &str) -> Response {
        self.client().get(self.url() + path).send().expect("an answer from the exporter")
    }

    pub fn post(&self, path: &str, body: &str) -> Response {
        self.client()
            .post(self.url() + path)
            .body(body.to_owned())
            .send()
            .expect("an answer from the exporter")
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::parse(
            self.get("/metrics").error_for_status().and_then(Response::text).expect("the metrics"),
        )
    }

    /// Scrapes until the condition holds, and gives that page.
    #[track_caller]
    pub fn wait_for(&self, what: &str, condition: impl Fn(&Metrics) -> bool) -> Metrics {
        let Some(metrics) = poll(PATIENCE, || Some(self.metrics()).filter(&condition)) else {
            panic!("gave up waiting for {what} in:\n{}", self.metrics().text)
        };
        metrics
    }

    #[track_caller]
    pub fn wait_for_value(&self, selector: &str, value: f64) -> Metrics {
        self.wait_for(&format!("{selector} to be {value}"), |metrics| {
            metrics.get(selector) == Some(value)
        })
    }

    fn client(&self) -> &Client {
        // It speaks plain HTTP, so it need not load the system's certificates.
        self.client
            .get_or_init(|| http_client().tls_certs_only([]).build().expect("an HTTP client"))
    }
}

fn socket_in(host: &Path) -> PathBuf {
    host.join("kubelet.sock")
}
