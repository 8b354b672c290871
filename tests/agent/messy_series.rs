//! Series as production stores them: twice over, in parts, left behind by a restart, and far apart.

use gpuscale_tests::{Kubernetes, Rules};
use serde_json::json;

use crate::history::{History, Scrapes, USUAL, readings, rules};
use crate::scaling::serve_page;

#[test]
fn a_gpu_counts_once_whoever_shows_it() {
    let mut history = History::new();
    for copy in ["a", "b"] {
        for (gpu, duty_cycle) in [0.9, 0.3].into_iter().enumerate() {
            history.gpu(
                &format!("uuid=p{gpu} pool=pair instance=h replica={copy}"),
                USUAL,
                duty_cycle,
            );
            history.gpu(
                &format!("uuid=j{gpu} pool=jobs instance={copy} job={copy}"),
                USUAL,
                duty_cycle,
            );
        }
    }
    // The exporter has moved to a new address, and the load has fallen since.
    for gpu in 0..2 {
        let left = Scrapes { last: 40, ..USUAL };
        history.gpu(&format!("uuid=m{gpu} pool=moved instance=old"), left, 1.0);
        history.gpu(&format!("uuid=m{gpu} pool=moved instance=new"), USUAL, 0.6);
    }
    let prometheus = history.serve(&[]);
    let keys = ["pair", "jobs", "moved"]
        .map(|pool| (pool, format!("gpus: {{pool: {pool}}}, signals: [duty_cycle: 60%]")));
    let rules = rules(&prometheus, &keys.each_ref().map(|(name, rest)| (*name, rest.as_str())));
    assert_eq!(readings(&rules), [Some(0.6); 3]);
    for rule in ["pair", "jobs"] {
        let past =
            rules.run(&format!("simulate scaling rules.yaml --rule {rule} --last 3m --json"));
        assert_eq!(past.json()["fixed_replicas"], 2, "1.2 busy replicas, in {rule}");
    }
    rules.run("check rules.yaml --live").says(0, &["duplicate series for 6 GPUs"]);
}

#[test]
fn the_last_samples_of_a_dead_copy_or_a_dead_server_are_not_read() {
    let (mut history, dead) = (History::new(), Scrapes { last: 80, ..USUAL });
    for replica in 0..2 {
        let mut vllm = |labels: &str, scrapes: Scrapes, running: f64| {
            history.add("vllm:num_requests_running", labels, scrapes, |_| running);
            history.add("vllm:num_requests_waiting", labels, scrapes, |_| 0.0);
        };
        // The load has fallen since one replica of Prometheus died.
        vllm(&format!("pod=llm-{replica} instance=h{replica} copy=a"), USUAL, 20.0);
        vllm(&format!("pod=llm-{replica} instance=h{replica} copy=b"), dead, 90.0);
        vllm(&format!("pod=down-{replica} instance=down{replica}"), dead, 1.0);
        history.gauge("up", &format!("pod=down-{replica} instance=down{replica}"), 0.0);
        for (copy, scrapes, share) in [("a", USUAL, 0.6), ("b", dead, 1.0)] {
            let labels = format!("uuid={replica} pool=p instance=h copy={copy}");
            history.gpu(&labels, scrapes, share);
            history.add("gpu_memory_used_bytes", &labels, scrapes, |_| share);
            history.add("gpu_memory_total_bytes", &labels, scrapes, |_| 1.0);
        }
        // TGI's own page fails, and a sidecar's is empty.
        for (port, up) in [(80, 0.0), (81, 1.0)] {
            let labels = format!("pod=tgi-{replica} instance=t{replica}:{port}");
            history.gauge("up", &labels, up);
            history.gauge("scrape_samples_scraped", &labels, 0.0);
        }
    }
    let vllm = "signals: [{preset: vllm, in_flight: 20}]";
    let prometheus = history.serve(&[]);
    let rules = rules(
        &prometheus,
        &[
            ("duty", "gpus: {pool: p}, signals: [duty_cycle: 60%]"),
            ("memory", "gpus: {pool: p}, signals: [memory: 60%]"),
            ("llm", vllm),
            ("down", vllm),
            ("tgi", "signals: [{preset: tgi, in_flight: 20}]"),
        ],
    );
    assert_eq!(readings(&rules), [Some(0.6), Some(0.6), Some(40.0), None, None]);
    assert!(!rules.plan().to_string().contains("empty: zero"), "a preset takes no such key");
}

#[test]
fn counters_are_read_at_any_scrape_interval_up_to_the_maximum_age() {
    let mut history = History::new();
    let cases =
        [("minute", 60, 50), ("slow", 120, 100), ("slowest", 145, 100), ("stale", 120, 200)];
    for (pool, every, last) in cases {
        for gpu in 0..2 {
            history.gpu(&format!("uuid={pool}{gpu} pool={pool}"), Scrapes { every, last }, 0.8);
        }
    }
    let keys = cases
        .map(|(pool, ..)| (pool, format!("gpus: {{pool: {pool}}}, signals: [duty_cycle: 60%]")));
    let prometheus = history.serve(&[]);
    let rules = rules(&prometheus, &keys.each_ref().map(|(name, rest)| (*name, rest.as_str())));
    assert_eq!(readings(&rules), [Some(0.8), Some(0.8), Some(0.8), None]);
}

#[test]
fn a_request_counts_once_in_every_preset() {
    let mut history = History::new();
    // Each replica has 15 requests running and 5 waiting.
    for replica in 0..2 {
        let mut vllm = |name: &str, labels: &str, share: f64| {
            let labels = format!("pod={name}-{replica} {labels}");
            history.gauge("vllm:num_requests_running", &labels, 15.0 * share);
            history.gauge("vllm:num_requests_waiting", &labels, 5.0 * share);
        };
        for copy in ["a", "b"] {
            vllm("pair", &format!("instance=h:8000 prometheus_replica={copy}"), 1.0);
            vllm("addresses", &format!("instance={copy}:8000"), 1.0);
            vllm("engines", &format!("engine=0 job={copy} instance={copy}"), 0.25);
            vllm("engines", &format!("engine=1 job={copy} instance={copy}"), 0.75);
        }
        vllm("ports", "instance=h:8000", 0.25);
        vllm("ports", "instance=h:8001", 0.75);

        let pod = format!("pod=sglang-{replica}");
        for rank in ["dp_rank=0 tp_rank=0", "dp_rank=0 tp_rank=1", "dp_rank=1 tp_rank=2"] {
            for priority in ["", "priority=1"] {
                let labels = format!("{pod} {rank} {priority}");
                history.gauge("sglang:num_running_reqs", &labels, 7.5);
                history.gauge("sglang:num_queue_reqs", &labels, 1.0);
                history.gauge("sglang:num_decode_prealloc_queue_reqs", &labels, 1.5);
            }
        }
        for (kind, count) in [("active", 20.0), ("scheduled", 15.0), ("waiting", 5.0)] {
            let labels = format!("pod=triton-{replica} model=m request_type={kind}");
            history.gauge("nv_trt_llm_request_metrics", &labels, count);
        }
    }
    let used = serve_page("tgi_queue_size 10\ntgi_batch_current_size 30\n".into());
    let (unused, of_another_kind) = (serve_page(String::new()), serve_page("requests 7\n".into()));
    let prometheus = history.serve(&[
        (&used, json!({"pod": "tgi-0"})),
        (&unused, json!({"pod": "tgi-1"})),
        (&of_another_kind, json!({"pod": "wrong-0"})),
    ]);
    prometheus.wait_for("count(up == 1) == 3");
    let of = |server: &str| format!("signals: [{{preset: {server}, in_flight: 20}}]");
    let [vllm, sglang, triton, tgi] = ["vllm", "sglang", "triton", "tgi"].map(of);
    let rules = rules(
        &prometheus,
        &[
            ("pair", &vllm),
            ("addresses", &vllm),
            ("engines", &vllm),
            ("ports", &vllm),
            ("sglang", &sglang),
            ("triton", &triton),
            ("tgi", &tgi),
            ("wrong", &tgi),
        ],
    );
    assert_eq!(readings(&rules), [&[Some(40.0); 7][..], &[None]].concat());
    let reason = rules.plan()["scaling"][6]["reason"].to_string();
    assert!(!reason.contains("no reading"), "a TGI that has had no request is idle: {reason}");
    rules.run("check rules.yaml --live").says(1, &["duplicate series for"]);
}

#[test]
fn a_pod_that_has_left_a_gpu_does_not_keep_it() {
    let cluster = Kubernetes::start();
    cluster.add_deployment("web", 1);
    let pod = cluster.make_ready("web", 1).remove(0);
    let (mut history, before_the_restart) = (History::new(), Scrapes { last: 55, ..USUAL });
    for (gpu, held, duty_cycle) in [("old", before_the_restart, 0.0), ("new", USUAL, 0.9)] {
        history.gpu(&format!("uuid={gpu} instance=h"), USUAL, duty_cycle);
        let owner = format!("uuid={gpu} instance=h owner_namespace=default owner_pod={pod}");
        history.add("gpu_owner_info", &owner, held, |_| 1.0);
        for (cluster, uuid, owner) in [
            ("usual", "UUID", format!("namespace=default pod={pod}")),
            ("no-memory", "UUID", format!("namespace=default pod={pod}")),
            (
                "old",
                "uuid",
                format!("pod_namespace=default pod_name={pod} namespace=gpu pod=exporter"),
            ),
        ] {
            let labels = format!("cluster={cluster} instance=h {uuid}={gpu}");
            for name in ["DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"] {
                if cluster == "no-memory" && name.ends_with("USED") {
                    continue;
                }
                history.add(name, &format!("{labels} {owner}"), held, |_| 100.0 * duty_cycle);
                if gpu == "old" {
                    history.add(name, &labels, USUAL, |_| 0.0);
                }
            }
        }
    }
    let prometheus = history.serve(&[]);
    for source in [
        "metrics: gpuscale",
        "metrics: dcgm, labels: {cluster: usual}",
        "metrics: dcgm, labels: {cluster: old}",
        "metrics: dcgm, labels: {cluster: no-memory}",
    ] {
        let text = format!(
            "prometheus: {{url: '{}', {source}}}\nscaling: [{{name: web, target: {{kubernetes: {{deployment: web}}}}, replicas: {{max: 9}}, signals: [duty_cycle: 60%]}}]",
            prometheus.url()
        );
        let rules = Rules::new(&text).on(&cluster);
        assert_eq!(readings(&rules), [Some(0.9)], "{source}");
        rules.run("simulate scaling rules.yaml --last 3m").says(0, &[]);
    }
}
