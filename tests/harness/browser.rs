//! Headless Chromium, driven through WebDriver.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, http_client, program, server_port, wait_for};

pub struct Browser {
    _driver: Process,
    session: String,
    client: reqwest::blocking::Client,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (port, profile) = (server_port(), TempDir::new().expect("a folder"));
        let driver = Process::spawn(program("chromedriver").arg(format!("--port={port}")));
        // It may look up no name, so it can reach nothing but the addresses that a test gives it.
        let mut flags: Vec<String> = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
            .split_whitespace()
            .map(String::from)
            .collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // SAFETY: the call touches no memory.
        if unsafe { libc::geteuid() } == 0 {
            flags.push("--no-sandbox".into());
        }
        let options =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let (client, url) = (
            http_client().tls_certs_only([]).build().expect("a client"),
            format!("http://127.0.0.1:{port}/session"),
        );
        let reply = wait_for("chromedriver", || {
            client.post(&url).json(&json!({"capabilities": {"alwaysMatch": options}})).send().ok()
        });
        let reply: Value = reply.json().expect("a session");
        let id = reply["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{reply}"));
        Self { _driver: driver, session: format!("{url}/{id}"), client, _profile: profile }
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        let reply: Value = self
            .client
            .post(format!("{}/{path}", self.session))
            .json(&body)
            .send()
            .and_then(|reply| reply.json())
            .expect(path);
        assert!(reply["value"]["error"].is_null(), "{path}: {reply}");
        reply["value"].clone()
    }

    pub fn open(&self, url: &str) {
        self.call("url", json!({"url": url}));
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        wait_for(text, || {
            self.evaluate("document.body.innerText").as_str()?.contains(text).then_some(())
        });
    }

    /// Becomes a screen of this width, in `light` or `dark` mode.
    pub fn emulate(&self, width: u32, scheme: &str) {
        let screen =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (command, parameters) in
            [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)]
        {
            self.call(
                "goog/cdp/execute",
                json!({"cmd": format!("Emulation.{command}"), "params": parameters}),
            );
        }
    }

    /// What the page has logged since the last call, such as errors and blocked requests.
    pub fn log(&self) -> Value {
        self.call("se/log", json!({"type": "browser"}))
    }
}
