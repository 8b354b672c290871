//! What every target must do.

use std::sync::mpsc;

use gpuscale_tests::process::PATIENCE;
use gpuscale_tests::{Kubernetes, Rules, wait_until};
use serde_json::json;

use crate::fakes::aws::{Asg, SageMaker};
use crate::fakes::azure::Azure;
use crate::fakes::gce::Gce;
use crate::fakes::local::{Scripts, Systemd, Webhook};
use crate::fakes::vertex::Vertex;
use crate::fakes::{Fake, Reply, Simulated};
use crate::servers::nomad::Nomad;
use crate::sources::exporter_of;
use crate::{Faulty, ONCE, Subject, WRONG, has, rule_file};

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

    yields_to_a_resize_between_read_and_write(subject);
}

/// A turn reads the target, then its signals, and then writes. So the resize comes while the signal is held up.
fn yields_to_a_resize_between_read_and_write(subject: &impl Subject) {
    let ((asks, asked), (go_on, goes_on)) = (mpsc::channel(), mpsc::channel());
    let prometheus = Fake::start(goes_on, move |goes_on, _| {
        asks.send(()).unwrap();
        goes_on.recv().unwrap();
        Reply::of(200, json!({"data": {"resultType": "scalar", "result": [0, "5"]}}))
    });
    let rules = subject.rules(
        &format!("prometheus: {{url: '{}', timeout: 1m}}", prometheus.url),
        "signals: [{name: waiting, query: q, per_replica: 1}]",
    );
    let turn = std::thread::spawn(move || rules.run(ONCE));
    asked.recv_timeout(PATIENCE).expect("a query");
    subject.resize(4);
    go_on.send(()).unwrap();
    turn.join().unwrap().says(1, &["3 -> 5", "conflict"]);
    assert_eq!(subject.size(), 4);
    subject.resize(3);
}

/// Growth that fails long after it was accepted is shown, and is not sent again at once.
fn slow_failure(subject: &impl Faulty) {
    let writes = subject.writes();
    subject.hang_growth();
    let agent = subject.rules("", "pin: 4").start("");
    wait_until("the growth", || subject.size() == 4);
    let waiting = agent.let_pass("svc", 0.6);
    assert!(!has(&waiting, "reason", "cannot deliver"), "{waiting}");

    subject.fail_growth();
    agent.wait_for_reason("svc", "cannot deliver");
    let later = agent.let_pass("svc", 1.0);
    assert!(has(&later, "reason", "cannot deliver") && later["ready"] == 2, "{later}");
    assert_eq!(subject.writes(), writes + 1);
}

/// A dead replica is reported, and is not taken for one that is starting.
fn dead_replica(subject: &impl Faulty) {
    subject.kill_replica();
    let exporter = exporter_of("pool", [("a".into(), 0.9)]);
    let rules = subject.rules(
        &format!("exporters: ['{}']", exporter.url),
        "gpus: {pool: a}, signals: [duty_cycle: 60%]",
    );
    rules
        .run("plan rules.yaml")
        .says(0, &["stays at 2", "on 1 ready and 1 that cannot start", "cannot deliver"]);
}

/// `expire` ends the token that the agent holds, and has a new one ready where it will look.
fn goes_on_with_a_new_token(subject: &impl Subject, rules: &Rules, expire: impl FnOnce()) {
    let agent = rules.start("");
    agent.wait_for_rule("svc", |report| report["replicas"] == 2);
    expire();
    subject.resize(1);
    wait_until("a write with the new token", || subject.size() == 2);
    assert!(!agent.process.log().contains("token-"));
}

fn cloud_token_renewal(subject: &impl Simulated) {
    goes_on_with_a_new_token(subject, &subject.rules("", "pin: 2"), || {
        subject.cloud(|cloud| cloud.token_era += 1)
    });
}

fn nomad_token_renewal(nomad: &Nomad) {
    let target = nomad.target(true).replace("{job:", "{token: {file: token}, job:");
    let rules =
        nomad.log_in(Rules::new(&rule_file("", &format!("target: {target}, pin: 2"))), false);
    let [old, new] = [(); 2].map(|()| nomad.token_for(&["read-job", "scale-job"]));
    rules.write("token", &old);
    goes_on_with_a_new_token(nomad, &rules, || {
        nomad.revoke(&old);
        rules.write("token", &new);
    });
}

/// A module of tests for each target, each test on a new one. Those after `=>` are for targets that can fail so.
macro_rules! contracts {
    ($($name:ident: $subject:expr => $tests:tt,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn reads_and_writes() {
                keeps_the_contract(&$subject);
            }

            contracts!($subject => $tests);
        }
    )*};
    ($subject:expr => [$($test:ident),*]) => {$(
        #[test]
        fn $test() {
            super::$test(&$subject);
        }
    )*};
    ($subject:expr => cloud) => {
        contracts!($subject => [slow_failure, dead_replica, cloud_token_renewal]);
    };
}

contracts! {
    vertex: Vertex::start("pin") => cloud,
    gce: Gce::start() => cloud,
    azure_uniform: Azure::start("Uniform") => cloud,
    azure_flexible: Azure::start("Flexible") => cloud,
    aws_asg: Asg::start() => cloud,
    sagemaker_variant: SageMaker::variant() => cloud,
    sagemaker_component: SageMaker::component() => cloud,
    nomad: Nomad::start() => [slow_failure, dead_replica, nomad_token_renewal],
    systemd: Systemd::start() => [slow_failure, dead_replica],
    webhook: Webhook::start() => [slow_failure, dead_replica],
    command: Scripts::start() => [],
}

impl Subject for Kubernetes {
    fn target(&self, exists: bool) -> String {
        format!("{{kubernetes: {{deployment: {}}}}}", if exists { "vision" } else { "other" })
    }

    fn size(&self) -> u64 {
        self.replicas("vision")
    }

    fn resize(&self, size: u64) {
        self.patch(
            "/apis/apps/v1/namespaces/default/deployments/vision",
            json!({"spec": {"replicas": size}}),
        );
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
    let exporter =
        exporter_of("pod", pods.iter().cloned().zip([0.9, 0.1, 0.8, 0.2, 0.3, 0.7, 0.0, 0.4]));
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
