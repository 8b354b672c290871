//! A real Prometheus.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, http_client, program, server_port, succeed, wait_for, wait_until};

pub struct Prometheus {
    pub process: Process,
    port: u16,
    folder: TempDir,
}

impl Prometheus {
    /// Scrapes each address twice a second, and adds its labels (a JSON object) to its series.
    pub fn start(targets: &[(&str, Value)]) -> Self {
        Self::start_with(targets, "500ms", "")
    }

    /// `history` is OpenMetrics text without its `# EOF`, with times in seconds, oldest first.
    pub fn start_with(targets: &[(&str, Value)], interval: &str, history: &str) -> Self {
        let folder = TempDir::new().expect("a folder");
        let targets: Vec<_> = targets
            .iter()
            .map(|(address, labels)| json!({"targets": [address], "labels": labels}))
            .collect();
        let config = json!({
            "global": {"scrape_interval": interval, "scrape_timeout": interval},
            "scrape_configs": [{"job_name": "test", "static_configs": targets}],
        });
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).expect("the config");
        if !history.is_empty() {
            fs::write(folder.path().join("history"), format!("{history}# EOF\n"))
                .expect("the history");
            let backfill = [
                "tsdb",
                "create-blocks-from",
                "openmetrics",
                "--max-block-duration=500h",
                "history",
                "data",
            ];
            succeed(program("promtool").current_dir(&folder).args(backfill));
        }
        let port = server_port();
        Self { process: launch(&folder, port), port, folder }
    }

    /// Starts it again on the same port and data.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.folder, self.port);
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The series of an instant query, each with `metric` and `value`.
    #[track_caller]
    pub fn query(&self, promql: &str) -> Vec<Value> {
        let client = http_client().tls_certs_only([]).build().expect("a client");
        let reply = client.post(self.url() + "/api/v1/query").form(&[("query", promql)]).send();
        let reply: Value = reply.and_then(|reply| reply.json()).expect("an answer from Prometheus");
        reply["data"]["result"].as_array().unwrap_or_else(|| panic!("{promql}: {reply}")).clone()
    }

    /// How many requests it has answered at a path.
    pub fn requests(&self, path: &str) -> f64 {
        let client = http_client().tls_certs_only([]).build().expect("a client");
        let page = client
            .get(self.url() + "/metrics")
            .send()
            .and_then(|reply| reply.text())
            .expect("its metrics");
        let counts = format!("prometheus_http_requests_total{{handler=\"{path}\"}}");
        crate::Metrics::parse(page).select(&counts).iter().map(|series| series.value).sum()
    }

    /// The value of the first series, once the query gives any.
    #[track_caller]
    pub fn wait_for(&self, promql: &str) -> f64 {
        wait_for(promql, || self.query(promql).first()?["value"][1].as_str()?.parse().ok())
    }
}

fn launch(folder: &TempDir, port: u16) -> Process {
    let listen = format!("--web.listen-address=127.0.0.1:{port}");
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--storage.tsdb.retention.time=60d",
        &listen,
    ];
    let process = Process::spawn(program("prometheus").current_dir(folder).args(flags));
    let client = http_client().tls_certs_only([]).build().expect("a client");
    let ready = format!("http://127.0.0.1:{port}/-/ready");
    wait_until("Prometheus to be ready", || {
        client.get(&ready).send().is_ok_and(|reply| reply.status().is_success())
    });
    process
}
