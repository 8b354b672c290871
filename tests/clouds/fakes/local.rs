//! What a user runs: a webhook's receiver, a pair of scripts, and a stand-in for `systemctl`.

use std::fs;

use aws_lc_rs::hmac;
use gpuscale_tests::{Rules, repository};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Cloud, Fake, Reply, Request};
use crate::{Subject, WRONG};

fn with_token(rules: Rules, good: bool) -> Rules {
    rules.env("TOKEN", if good { "good" } else { WRONG })
}

pub(crate) struct Webhook(pub(crate) Fake<Cloud>);

impl Webhook {
    pub(crate) fn start() -> Self {
        Self(Fake::start(Cloud::new(), receive))
    }
}

fn receive(cloud: &mut Cloud, request: &Request) -> Reply {
    let signed = format!("{}.{}", request.header("gpuscale-timestamp"), request.body);
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"good"), signed.as_bytes());
    let hex: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    if request.header("gpuscale-signature") != format!("sha256={hex}") {
        return Reply::of(401, json!({"error": "bad signature"}));
    }
    if request.path != "/scale" {
        return Reply::of(404, json!({}));
    }
    if request.method == "POST" {
        cloud.remove(&request.json()["remove"]);
        cloud.resize(request.json()["replicas"].as_u64().unwrap() as usize);
        cloud.writes += 1;
    }
    let instance = |number| json!({"name": format!("vm-{number}"), "ready": true, "protected": cloud.protected.contains(number)});
    let instances: Value = cloud.machines.iter().take(cloud.stock).map(instance).collect();
    let shortage = (cloud.machines.len() > cloud.stock).then_some("none left");
    Reply::of(
        200,
        json!({"replicas": cloud.machines.len(), "instances": instances, "shortage": shortage}),
    )
}

impl Subject for Webhook {
    fn target(&self, exists: bool) -> String {
        format!(
            "{{webhook: {{url: '{}/{}', secret: {{env: TOKEN}}}}}}",
            self.0.url,
            if exists { "scale" } else { "other" }
        )
    }

    fn size(&self) -> u64 {
        self.0.state().machines.len() as u64
    }

    fn log_in(&self, rules: Rules, good: bool) -> Rules {
        with_token(rules, good)
    }
}

/// Keeps the size in a file whose name a shell would split.
pub(crate) struct Scripts(TempDir);

const SIZE_FILE: &str = "the size; $x";

impl Scripts {
    pub(crate) fn start() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(SIZE_FILE), "2\n").unwrap();
        fs::write(
            folder.path().join("get"),
            r#"[ "$TOKEN" = good ] || { echo "no credentials" >&2; exit 1; }; cat "$1""#,
        )
        .unwrap();
        fs::write(folder.path().join("set"), r#"grep -q '"rule":"svc"' && echo "$2" >"$1""#)
            .unwrap();
        Self(folder)
    }
}

impl Subject for Scripts {
    fn target(&self, exists: bool) -> String {
        let status = [if exists { "sh" } else { "./missing" }, "get", SIZE_FILE];
        json!({"command": {"directory": self.0.path(), "status": status, "scale": ["sh", "set", SIZE_FILE, "{replicas}"]}}).to_string()
    }

    fn size(&self) -> u64 {
        fs::read_to_string(self.0.path().join(SIZE_FILE)).unwrap().trim().parse().unwrap()
    }

    fn log_in(&self, rules: Rules, good: bool) -> Rules {
        with_token(rules, good)
    }
}

pub(crate) struct Systemd(pub(crate) TempDir);

impl Systemd {
    pub(crate) fn start() -> Self {
        let units = TempDir::new().unwrap();
        (0..2).for_each(|index| {
            fs::write(units.path().join(format!("model@{index}.service")), "").unwrap()
        });
        Self(units)
    }
}

impl Subject for Systemd {
    fn target(&self, exists: bool) -> String {
        format!(
            "{{systemd: {{user: false, unit: {}@.service}}}}",
            if exists { "model" } else { "other" }
        )
    }

    fn size(&self) -> u64 {
        fs::read_dir(&self.0).unwrap().count() as u64
    }

    fn log_in(&self, rules: Rules, good: bool) -> Rules {
        let path = format!("{}:/usr/bin:/bin", repository("tests/clouds/fakes").display());
        with_token(rules, good).env("PATH", path).env("UNITS", self.0.path())
    }
}
