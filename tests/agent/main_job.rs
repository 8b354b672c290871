//! From NVML to a scaled service and routed jobs, with every part real but the GPU library.

use gpuscale_tests::fake_kubelet::Pod;
use gpuscale_tests::kubernetes::{DEPLOYMENTS, JOBS};
use gpuscale_tests::{Exporter, FakeNvml, Kubernetes, Prometheus, Rules, wait_until};
use serde_json::json;

use crate::support::{WINDOW, assert_held, example, job, node_of, three_tiers};

/// The Deployment `vision` with two ready replicas, each on a GPU that is 90% busy.
struct Service {
    rules: Rules,
    prometheus: Prometheus,
    exporter: Exporter,
    nvml: FakeNvml,
    cluster: Kubernetes,
}

impl Service {
    fn start() -> Self {
        let nvml = FakeNvml::new(3);
        nvml.all().set_utilization(90);
        let exporter = Exporter::start(&nvml);
        let prometheus = Prometheus::start(&[(exporter.address(), json!({}))]);
        let cluster = three_tiers();
        cluster.add_node("serving", "NVIDIA-L4", 8);
        let mut deployment = gpuscale_tests::kubernetes::workload("vision", 2);
        deployment["spec"]["template"]["spec"]["nodeSelector"] =
            json!({"nvidia.com/gpu.product": "NVIDIA-L4"});
        cluster.create(DEPLOYMENTS, deployment);
        let rules = Rules::new(&example("kubernetes", &prometheus.url())).on(&cluster);
        let service = Self { rules, prometheus, exporter, nvml, cluster };
        service.serve_with(2);
        service
    }

    /// Makes that many pods ready, each on a GPU of its own.
    fn serve_with(&self, count: usize) {
        let pods = self.cluster.make_ready("vision", count);
        self.exporter.kubelet().set_pods(
            (0..)
                .zip(&pods)
                .map(|(gpu, pod)| Pod::new("default", pod).device(&self.nvml.uuid(gpu))),
        );
        self.prometheus.wait_for(&format!(
            "count(gpu_owner_info) == {count} and count(delta(gpu_busy_seconds_total[2s])) == 3"
        ));
    }
}

#[test]
fn a_busy_service_grows_holds_while_starting_and_shrinks_after_its_window() {
    let service = Service::start();
    let agent = service.rules.start("--journal journal");
    wait_until("3 replicas", || service.cluster.replicas("vision") == 3);

    let starting = agent.let_pass("vision", WINDOW + 1.0);
    assert_eq!(
        (&starting["ready"], service.cluster.replicas("vision")),
        (&json!(2), 3),
        "{starting}"
    );

    service.nvml.all().set_utilization(60);
    service.prometheus.wait_for(
        "max(delta(gpu_busy_seconds_total[2s]) / delta(gpu_observed_seconds_total[2s])) < 0.61",
    );
    service.serve_with(3);
    agent.wait_for_rule("vision", |report| report["ready"] == 3);
    service.nvml.all().set_utilization(0);
    let waiting = agent.wait_for_rule("vision", |report| report["hold"] == "window");
    assert_eq!(waiting["replicas"], 3);
    wait_until("1 replica", || service.cluster.replicas("vision") == 1);

    drop(agent);
    service
        .rules
        .run("replay rules.yaml journal")
        .says(0, &["none differs", "\"desired\":3", "\"desired\":1"]);
}

#[test]
fn nothing_shrinks_with_prometheus_stopped_or_the_exporter_gone() {
    let mut service = Service::start();
    service.nvml.all().set_utilization(60);
    service.prometheus.wait_for(
        "max(delta(gpu_busy_seconds_total[2s]) / delta(gpu_observed_seconds_total[2s])) < 0.61",
    );
    let agent = service.rules.start("");
    agent.wait_for_reason("vision", "duty_cycle 60%");

    service.prometheus.process.kill();
    agent.wait_for_reason("vision", "Connection refused");
    let blind = agent.let_pass("vision", WINDOW + 1.0);
    assert!(
        blind["reason"].as_str().unwrap().contains("Prometheus at http://127.0.0.1"),
        "{blind}"
    );
    assert_eq!(service.cluster.replicas("vision"), 2);
    assert_eq!(agent.metrics().get("gpuscale_signal_value"), None);

    // It dies unseen, so its last samples are not marked stale.
    service.exporter.process.kill();
    service.prometheus.restart();
    agent.wait_for_reason("vision", "is the exporter running");
    let blind = agent.let_pass("vision", WINDOW + 1.0);
    assert_eq!(
        (&blind["hold"], service.cluster.replicas("vision")),
        (&json!("signal_absent"), 2),
        "{blind}"
    );
}

#[test]
fn jobs_land_on_the_tier_that_fits_and_a_dry_run_changes_nothing() {
    let Service { rules, cluster, .. } = &Service::start();
    cluster.create(JOBS, job("train", 1, "kind=training memory=70GiB precision=fp8"));
    cluster.create(JOBS, job("tune", 1, "kind=fine-tuning memory=30GiB precision=bf16"));
    cluster.create(JOBS, job("infer", 1, "kind=inference memory=6GiB"));
    cluster.create(JOBS, job("huge", 1, "memory=200GiB"));

    let written = || {
        [DEPLOYMENTS, JOBS].map(|path| {
            let objects = cluster.list(path).into_iter();
            objects
                .map(|object| json!([object["spec"], object["metadata"]["annotations"]]))
                .collect::<Vec<_>>()
        })
    };
    let before = written();
    let plan = rules.plan();
    assert_eq!(
        (&plan["scaling"][0]["replicas"], &plan["scaling"][0]["desired"]),
        (&json!(2), &json!(3)),
        "{plan}"
    );
    assert_eq!(
        plan["routing"].as_array().unwrap().iter().filter(|job| job["tier"].is_string()).count(),
        3,
        "{plan}"
    );
    rules
        .run("check rules.yaml --live")
        .says(0, &["duty_cycle is 90% a replica", "2 of 2 GPUs free"]);
    rules
        .run("run rules.yaml --once --dry-run")
        .says(0, &["vision: 2 -> 3 (not written: dry run)", "default/train: to h100"]);
    let dry = rules.start("--dry-run");
    assert_eq!(dry.let_pass("vision", 1.0)["outcome"], "withheld");
    drop(dry);
    assert_eq!(written(), before);
    let events = || {
        cluster
            .list("/api/v1/namespaces/default/events")
            .into_iter()
            .filter(|event| event["source"]["component"] == "gpuscale")
    };
    assert_eq!(events().count(), 0);

    rules.run("run rules.yaml --once").says(0, &[]);
    assert_eq!(
        ["train", "tune", "infer"].map(|job| node_of(cluster, job)),
        ["h100-1", "a100-1", "t4-1"]
    );
    assert_eq!(
        cluster.get(&format!("{JOBS}/tune"))["metadata"]["annotations"]["gpuscale/tier"],
        "a100"
    );
    assert_held(cluster, "huge", "h100 has 79.6 GiB of memory, under 200 GiB");
    assert_eq!(events().filter(|event| event["reason"] == "Routed").count(), 3);
    assert_eq!(cluster.replicas("vision"), 3);
}
