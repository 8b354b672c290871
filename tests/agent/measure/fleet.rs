//! The agent on a real Prometheus and a real API server, with 10,000 simulated GPUs.

use gpuscale_tests::kubernetes::{PODS, workload};
use gpuscale_tests::{Agent, Exporter, Kubernetes, Prometheus, Rules, wait_until};
use serde_json::json;

use crate::mebibytes;

const HOSTS: usize = 10;
const SERVICES_PER_HOST: usize = 100;
const PODS_PER_SERVICE: usize = 10;
const TICKS: f64 = 10.0;

fn pod_name(service: usize, pod: usize) -> String {
    format!("s{service}-5d8f7c9b6d-{pod:05}")
}

/// An exporter of 1,000 GPUs, and the Deployments and ready pods that own them.
fn add_host(cluster: &Kubernetes, host: usize) -> Exporter {
    let slow = [
        "--collect.interval",
        "5s",
        "--collect.slow-interval",
        "15s",
        "--collect.window",
        "10s",
        "--collect.timeout",
        "60s",
    ];
    let exporter = Exporter::simulated(&(SERVICES_PER_HOST * PODS_PER_SERVICE).to_string(), &slow);
    let services: Vec<_> = (host * SERVICES_PER_HOST..(host + 1) * SERVICES_PER_HOST).collect();
    std::thread::scope(|scope| {
        for share in services.chunks(10) {
            scope.spawn(move || share.iter().for_each(|service| add_service(cluster, *service)));
        }
    });
    let pods = services
        .iter()
        .flat_map(|service| (0..PODS_PER_SERVICE).map(|pod| pod_name(*service, pod)));
    let lines = pods.enumerate().map(|(gpu, pod)| {
        format!("gpus={gpu} load={}% memory=50% pods=default/{pod}\n", 40 + gpu % 20)
    });
    exporter.drive(&lines.collect::<String>());
    exporter
}

fn add_service(cluster: &Kubernetes, service: usize) {
    let name = format!("s{service}");
    cluster.add_deployment(&name, PODS_PER_SERVICE as u32);
    for pod in (0..PODS_PER_SERVICE).map(|pod| pod_name(service, pod)) {
        let mut object = workload(&name, 1)["spec"]["template"].clone();
        object["metadata"]["name"] = json!(pod);
        object["metadata"]["labels"]["pod-template-hash"] = json!("5d8f7c9b6d");
        cluster.create(PODS, object);
        cluster.patch(&format!("{PODS}/{pod}/status"), json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}));
    }
}

struct Tally {
    ticks: f64,
    tick_seconds: f64,
    ticks_under_a_second: f64,
    queries: f64,
}

fn tally(agent: &Agent, prometheus: &Prometheus) -> Tally {
    let ticks = |metrics: &gpuscale_tests::Metrics, part: &str| {
        metrics.value(&format!("gpuscale_tick_duration_seconds_{part}"))
    };
    let metrics = agent.metrics();
    Tally {
        ticks: ticks(&metrics, "count"),
        tick_seconds: ticks(&metrics, "sum"),
        ticks_under_a_second: ticks(&metrics, "bucket{le=\"1\"}"),
        queries: prometheus.requests("/api/v1/query"),
    }
}

/// Whether the targets hold with this many rules.
fn run(cluster: &Kubernetes, prometheus: &Prometheus, rules: usize) -> bool {
    let text = format!(
        "prometheus: {{url: '{}'}}\ninterval: 3s\n{}",
        prometheus.url(),
        crate::rules(rules)
    );
    let agent = Rules::new(&text).on(cluster).start("--state-dir state --journal journal");
    wait_until("the first tick", || agent.get("/-/ready").status().is_success());
    // The auto rules read their past once, in the background; that is not part of a tick.
    let mut range_queries = -1.0;
    while std::mem::replace(&mut range_queries, prometheus.requests("/api/v1/query_range"))
        < range_queries
    {
        std::thread::sleep(std::time::Duration::from_secs(3));
    }
    let before = tally(&agent, prometheus);
    std::thread::sleep(std::time::Duration::from_secs_f64(3.0 * TICKS));
    let after = tally(&agent, prometheus);
    let seeing =
        agent.metrics().select("gpuscale_signal_up").iter().filter(|up| up.value == 1.0).count();
    assert_eq!(seeing, rules, "every rule has its reading");

    let ticks = after.ticks - before.ticks;
    let (quick, peak) = (
        after.ticks_under_a_second - before.ticks_under_a_second,
        mebibytes(agent.process.status_field("VmHWM")),
    );
    println!(
        "{rules:5} rules: {:.2} s a tick, {quick} of {ticks} under 1 s, {:.0} queries a tick, {:.1} MiB resident, {peak:.1} MiB at the peak",
        (after.tick_seconds - before.tick_seconds) / ticks,
        (after.queries - before.queries) / ticks,
        mebibytes(agent.process.status_field("VmRSS")),
    );
    quick == ticks && peak < 64.0
}

pub(crate) fn measure() -> bool {
    let mut cluster = Kubernetes::start();
    // The pods are made here, which is far quicker, so no controller must make more.
    cluster.controllers.clear();
    let (mut exporters, mut met) = (Vec::new(), true);
    for hosts in [1, HOSTS / 2, HOSTS] {
        exporters.extend((exporters.len()..hosts).map(|host| add_host(&cluster, host)));
        let targets: Vec<_> =
            exporters.iter().map(|exporter| (exporter.address(), json!({}))).collect();
        let prometheus = Prometheus::start_with(&targets, "15s", "");
        let gpus = hosts * SERVICES_PER_HOST * PODS_PER_SERVICE;
        prometheus.wait_for(&format!("count(count_over_time(gpu_owner_info[1m]) > 1) == {gpus}"));
        met &= run(&cluster, &prometheus, hosts * SERVICES_PER_HOST);
    }
    met
}
