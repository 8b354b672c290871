//! What every target must do.

use gpuscale_tests::{Kubernetes, Rules, wait_until};

use crate::fakes::azure::Azure;
use crate::fakes::google::{Gce, Vertex};
use crate::fakes::local::{Scripts, Systemd, Webhook};
use crate::servers::nomad::Nomad;
use crate::{ONCE, Subject, WRONG, rule_file};

pub(crate) fn keeps_the_contract(subject: &impl Subject) {
    let growing = subject.rules("", "pin: 5");
    growing.run("check rules.yaml --live").says(0, &["2 asked for"]);
    growing.run("plan rules.yaml").says(0, &["2 -> 5"]);
    growing.run("run rules.yaml --once --dry-run").says(0, &["dry run"]);
    subject.rules("paused: true", "pin: 5").run(ONCE).says(0, &["paused"]);
    subject.rules("", "pin: 5, mode: observe").run(ONCE).says(0, &["stays at 2"]);
    assert_eq!(subject.size(), 2, "something was written");

    growing.run(ONCE).says(0, &["2 -> 5"]);
    assert_eq!(subject.size(), 5);
    growing.run(ONCE).says(0, &["stays at 5"]);
    subject.rules("", "pin: 3").run(ONCE).says(0, &["5 -> 3"]);
    assert_eq!(subject.size(), 3);

    let attempt = |exists, good| {
        let rules =
            Rules::new(&rule_file("", &format!("target: {}, pin: 1", subject.target(exists))));
        subject.log_in(rules, good).run(ONCE)
    };
    attempt(false, true).says(1, &["unknown size", "; check "]);
    let refused = attempt(true, false).says(1, &["unknown size", "credentials"]);
    assert!(!format!("{refused:?}").contains(WRONG), "{refused:?}");
    assert_eq!(subject.size(), 3);
}

macro_rules! contracts {
    ($($name:ident: $subject:expr,)*) => {$(
        #[test]
        fn $name() {
            keeps_the_contract(&$subject);
        }
    )*};
}

contracts! {
    vertex: Vertex::start("pin"),
    gce: Gce::start(),
    azure_uniform: Azure::start("Uniform"),
    azure_flexible: Azure::start("Flexible"),
    systemd: Systemd::start(),
    webhook: Webhook::start(),
    command: Scripts::start(),
}

#[test]
fn nomad() {
    let nomad = Nomad::start();
    keeps_the_contract(&nomad);
    let rules = nomad.rules("", "pin: 4");
    rules.run("check rules.yaml --live").says(0, &["may read and scale"]);
    wait_until("Nomad to find no room", || {
        rules.run("plan rules.yaml").stdout.contains("no node has room")
    });

    let reader = rules.clone().env("NOMAD_TOKEN", nomad.token_for(&["read-job"]));
    reader.run("check rules.yaml --live").says(1, &["missing permission: scale-job"]);
    reader.run(ONCE).says(1, &["denied", "grant it scale-job"]);

    nomad.register(1);
    wait_until("a deployment", || nomad.get("job/vision/deployment")["Status"] == "running");
    rules.run(ONCE).says(1, &["busy", "active deployment"]);
}

impl Subject for Kubernetes {
    fn target(&self, exists: bool) -> String {
        format!("{{kubernetes: {{deployment: {}}}}}", if exists { "vision" } else { "other" })
    }

    fn size(&self) -> u64 {
        self.replicas("vision")
    }

    fn log_in(&self, rules: Rules, good: bool) -> Rules {
        rules.write("torn", &format!("users: [{{token: {WRONG}"));
        if good { rules.on(self) } else { rules.env("KUBECONFIG", "torn") }
    }
}

#[test]
fn kubernetes() {
    let cluster = Kubernetes::start();
    cluster.add_node("node", "L4", 16);
    cluster.add_deployment("vision", 2);
    keeps_the_contract(&cluster);

    cluster.add_deployment("chat", 8);
    let pods = cluster.make_ready("chat", 8);
    let exporter = crate::sources::exporter_of(
        "pod",
        pods.iter().cloned().zip([0.9, 0.1, 0.8, 0.2, 0.3, 0.7, 0.0, 0.4]),
    );
    let keys =
        "target: {kubernetes: {deployment: chat}}, pin: 3, replica_label: pod, average_over: 1s";
    let rules =
        Rules::new(&rule_file(&format!("exporters: ['{}']", exporter.url), keys)).on(&cluster);
    let settled = crate::now() + 2;
    wait_until("the pods to have served for a whole reading", || crate::now() >= settled);
    rules.run(ONCE).says(0, &["8 -> 3"]);
    let mut left = cluster.pods_of("chat", 3);
    left.sort();
    assert_eq!(left, [0, 2, 5].map(|busy| pods[busy].clone()));
}
