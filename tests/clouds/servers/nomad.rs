//! A Nomad server with ACLs and no client, so nothing is ever placed.

use gpuscale_tests::{Process, Rules, program, server_port};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{client, wait_for_page};
use crate::{Subject, WRONG};

pub(crate) struct Nomad {
    url: String,
    management: String,
    /// Has just the capabilities that the docs list.
    token: String,
    _process: Process,
    _folder: TempDir,
}

impl Nomad {
    pub(crate) fn start() -> Self {
        let (folder, [http, rpc, serf]) =
            (TempDir::new().unwrap(), [(); 3].map(|()| server_port()));
        let config = json!({
            "name": "test", "data_dir": folder.path().join("data"), "bind_addr": "127.0.0.1", "disable_update_check": true,
            "ports": {"http": http, "rpc": rpc, "serf": serf},
            "advertise": {"http": "127.0.0.1", "rpc": "127.0.0.1", "serf": "127.0.0.1"},
            "server": {"enabled": true, "bootstrap_expect": 1}, "acl": {"enabled": true},
            "client": {"enabled": false, "options": {"fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean"}},
            "consul": {"auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
        });
        std::fs::write(folder.path().join("nomad.json"), config.to_string()).unwrap();
        let mut command = program("nomad");
        let process = Process::spawn(
            command
                .current_dir(&folder)
                .env("CHECKPOINT_DISABLE", "1")
                .args(["agent", "-config=nomad.json"]),
        );
        let url = format!("http://127.0.0.1:{http}");
        wait_for_page(&format!("{url}/v1/status/leader"), "127.0.0.1");
        let mut nomad = Self {
            url,
            management: String::new(),
            token: String::new(),
            _process: process,
            _folder: folder,
        };
        nomad.management =
            nomad.post("acl/bootstrap", json!({}))["SecretID"].as_str().unwrap().into();
        nomad.token = nomad.token_for(&["read-job", "scale-job"]);
        nomad.register(0);
        nomad
    }

    /// With `max_parallel` above 0, a deployment starts and never ends.
    pub(crate) fn register(&self, max_parallel: u32) {
        let task = json!({"Name": "serve", "Driver": "exec", "Config": {"command": format!("/bin/v{max_parallel}")}});
        let group = json!({"Name": "gpu", "Count": 2, "Update": {"MaxParallel": max_parallel}, "Tasks": [task]});
        self.post(
            "jobs",
            json!({"Job": {"ID": "vision", "Datacenters": ["dc1"], "TaskGroups": [group]}}),
        );
    }

    pub(crate) fn token_for(&self, capabilities: &[&str]) -> String {
        let (name, rules) = (
            capabilities.concat(),
            format!("namespace \"default\" {{ capabilities = {capabilities:?} }}"),
        );
        self.post(&format!("acl/policy/{name}"), json!({"Name": name, "Rules": rules}));
        self.post("acl/token", json!({"Type": "client", "Policies": [name]}))["SecretID"]
            .as_str()
            .unwrap()
            .into()
    }

    pub(crate) fn get(&self, path: &str) -> Value {
        self.send(client().get(format!("{}/v1/{path}", self.url)))
    }

    fn post(&self, path: &str, body: Value) -> Value {
        self.send(client().post(format!("{}/v1/{path}", self.url)).json(&body))
    }

    fn send(&self, request: reqwest::blocking::RequestBuilder) -> Value {
        let reply = request.header("x-nomad-token", &self.management).send().unwrap();
        assert!(reply.status().is_success(), "{}", reply.text().unwrap());
        reply.json().unwrap_or_default()
    }
}

impl Subject for Nomad {
    fn target(&self, exists: bool) -> String {
        format!("{{nomad: {{job: {}, group: gpu}}}}", if exists { "vision" } else { "other" })
    }

    fn size(&self) -> u64 {
        self.get("job/vision")["TaskGroups"][0]["Count"].as_u64().unwrap()
    }

    fn log_in(&self, rules: Rules, good: bool) -> Rules {
        rules
            .env("NOMAD_ADDR", &self.url)
            .env("NOMAD_TOKEN", if good { &self.token } else { WRONG })
    }
}
