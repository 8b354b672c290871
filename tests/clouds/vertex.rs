//! The case that gpuscale starts from: CPU at 35%, GPUs at 92%, and an endpoint that does not grow.

use gpuscale_tests::{Prometheus, wait_until};
use serde_json::json;

use crate::fakes::google::{CPU, Vertex};
use crate::fakes::{Fake, Reply};
use crate::{ONCE, Subject, now};

const DUTY_CYCLE: &str = "signals: [duty_cycle: 60%]";
const BY_DEFAULT: &str = "null";
const QUARTER_OF_AN_L4: f64 = (6u64 << 30) as f64;

#[test]
fn by_default_vertexs_own_autoscaler_is_set_to_the_rule_with_no_source_of_readings() {
    let vertex = Vertex::start(BY_DEFAULT);
    let rules = vertex.rules("", DUTY_CYCLE);
    rules
        .run("check rules.yaml --live")
        .says(0, &["scales on CPU alone", "adds a duty-cycle target of 60%"]);
    rules
        .run("plan rules.yaml")
        .says(0, &["set Vertex to 1 to 8 replicas at a duty cycle of 60%", "dry run"]);
    vertex.rules("paused: true", DUTY_CYCLE).run(ONCE).says(0, &[]);
    for hands_off in ["mode: observe", "paused: true"] {
        vertex.rules("", &format!("{DUTY_CYCLE}, {hands_off}")).run(ONCE).says(0, &[]);
    }
    assert_eq!(vertex.0.state().cloud.writes, 0);
    assert_eq!(vertex.0.state().available(), 2);

    let down = Fake::start((), |(), _| Reply::of(503, json!({})));
    let agent = vertex
        .rules(&format!("prometheus: {{url: '{}', metrics: vertex}}", down.url), DUTY_CYCLE)
        .start("");
    agent.wait_for_rule("svc", |report| report["ready"] == 4);
    agent.let_pass("svc", 1.0);
    let endpoint = vertex.0.state();
    assert_eq!(endpoint.cloud.writes, 1);
    assert_eq!(
        endpoint.resources["autoscalingMetricSpecs"][0],
        json!({"metricName": CPU, "target": 60})
    );
}

#[test]
fn a_redeploy_is_set_again_a_follower_writes_nothing_and_another_writer_is_left_alone() {
    let vertex = Vertex::start(BY_DEFAULT);
    let (rules, fresh) = (vertex.rules("", DUTY_CYCLE), vertex.0.state().resources.clone());
    let leader = rules.start("--state-dir state");
    leader.wait_for_rule("svc", |report| report["ready"] == 4);
    let follower = rules.start("--state-dir state");
    for (id, writes) in [("78", 2), ("79", 3), ("80", 3)] {
        let mut endpoint = vertex.0.state();
        (endpoint.model_id, endpoint.resources) = (id, fresh.clone());
        drop(endpoint);
        wait_until("the write", || vertex.0.state().cloud.writes == writes);
        leader.let_pass("svc", 0.6);
    }
    let held = |words: &'static str| {
        move |report: &serde_json::Value| {
            report["detail"].as_str().is_some_and(|why| why.contains(words))
        }
    };
    leader.wait_for_rule("svc", held("another writer"));
    follower.wait_for_rule("svc", held("not the leader"));
    assert_eq!(vertex.0.state().cloud.writes, 3);
}

/// Two replicas at 92% and an idle one of another model, sampled each minute until six minutes ago.
fn late_readings() -> Prometheus {
    let mut history = String::new();
    for (metric, values) in [
        ("duty_cycle", [0.92, 0.92, 0.0]),
        ("memory_bytes_used", [QUARTER_OF_AN_L4, QUARTER_OF_AN_L4, 0.0]),
    ] {
        for (replica, (model, value)) in [77, 77, 1].into_iter().zip(values).enumerate() {
            let series = format!(
                r#"aiplatform_googleapis_com:prediction_online_accelerator_{metric}{{endpoint_id="4242",deployed_model_id="{model}",replica_id="r{replica}"}}"#
            );
            history.extend(
                (6..20).rev().map(|minutes| format!("{series} {value} {}\n", now() - 60 * minutes)),
            );
        }
    }
    Prometheus::start_with(&[], "1m", &history)
}

#[test]
fn on_readings_six_minutes_late_the_floor_is_raised_once_across_a_restart_and_then_released() {
    let (vertex, monitoring) = (Vertex::start("floor"), late_readings());
    vertex.0.state().monitoring = monitoring.url();
    vertex.0.state().cloud.slow = true;
    let source = format!(
        "prometheus: {{url: '{}/v1/projects/p/location/global/prometheus', auth: google, metrics: vertex, gpu_memory: {{4242: 24GiB}}}}",
        vertex.0.url
    );
    let rules = vertex.rules(&source, "signals: [duty_cycle: 60%, memory: 90%]");
    let mut agent = rules.start("--state-dir state");
    let report = agent.wait_for_reason("svc", "under way");
    assert_eq!(
        json!([report["replicas"], report["ready"], report["readings"]["memory"]["value"]]),
        json!([4, 2, 0.25])
    );
    agent.process.terminate();

    let mut agent = rules.start("--state-dir state");
    agent.wait_for_reason("svc", "under way");
    vertex.0.state().cloud.slow = false;
    agent.wait_for_rule("svc", |report| report["ready"] == 4);
    let report = agent.let_pass("svc", 2.0);
    assert_eq!(
        json!([report["desired"], report["readings"]["duty_cycle"]["value"]]),
        json!([4, 0.92])
    );
    assert_eq!(vertex.0.state().cloud.writes, 1);
    assert_eq!(vertex.0.state().collisions, 0);
    agent.process.terminate();

    rules.run("release rules.yaml --state-dir state --dry-run").says(0, &["would be released"]);
    assert_eq!(vertex.size(), 4);
    rules.run("release rules.yaml --state-dir state").says(0, &["back to 1 to 8 replicas"]);
    assert_eq!(vertex.size(), 1);
}

#[test]
fn a_floor_that_an_earlier_leader_raised_is_released_too() {
    let vertex = Vertex::start("floor");
    vertex.rules("", "pin: 4").run(ONCE).says(0, &[]);
    let rules = vertex.rules("", "pin: 6");
    let mut successor = rules.start("--state-dir state");
    successor.wait_for_rule("svc", |report| report["ready"] == 6);
    successor.process.terminate();
    rules.run("release rules.yaml --state-dir state").says(0, &["back to 1 to 6 replicas"]);
}

#[test]
fn an_operation_that_meets_a_stock_out_is_reported_and_not_repeated_at_once() {
    let vertex = Vertex::start("pin");
    vertex.0.state().cloud.stock = 2;
    let agent = vertex.rules("", "pin: 4").start("");
    agent.wait_for_reason("svc", "cannot deliver (stock_out)");
    agent.let_pass("svc", 1.0);
    assert_eq!(vertex.0.state().cloud.writes, 1);
}
