//! `gpu_owner_info`.

use gpuscale_tests::fake_kubelet::{Answer, Pod};
use gpuscale_tests::fake_nvml::code;
use gpuscale_tests::{Exporter, FakeNvml, Metrics};

/// Such as `0 ml/a`, in order.
fn pods(page: &Metrics) -> Vec<String> {
    let owners = page.select("gpu_owner_info");
    owners
        .iter()
        .map(|o| {
            format!("{} {}/{}", o.label("gpu"), o.label("owner_namespace"), o.label("owner_pod"))
        })
        .collect()
}

#[test]
fn pods_are_found_through_the_device_plugin_and_dra() {
    let nvml = FakeNvml::new(4);
    let exporter = Exporter::start(&nvml);
    let bystanders = (0..2000)
        .map(|n| Pod::new("web", &format!("a-pod-with-no-gpu-{n}")).device("0000:3b:00.1"));
    let holders = [
        Pod::new("ml", "plugin").device(&nvml.uuid(0)).device(&nvml.uuid(1)),
        Pod::new("ml", "dra").claim("gpu.nvidia.com", "gpu-2"),
        Pod::new("ml", "older-dra").cdi_claim("k8s.gpu.nvidia.com/device=gpu-3"),
        Pod::new("ml", "other-vendor").claim("gpu.example.com", "gpu-0"),
    ];
    exporter.kubelet().set_pods(bystanders.chain(holders));
    let page = exporter.wait_for("pods", |page| {
        pods(page) == ["0 ml/plugin", "1 ml/plugin", "2 ml/dra", "3 ml/older-dra"]
    });
    assert!(
        page.has(&format!(r#"gpu_owner_info{{uuid="{}",owner_container="main"}}"#, nvml.uuid(2)))
    );
}

#[test]
fn a_time_sliced_gpu_has_one_owner_series_for_each_pod() {
    let nvml = FakeNvml::new(1);
    let exporter = Exporter::start(&nvml);
    let slice = |n| format!("{}::{n}", nvml.uuid(0));
    exporter.kubelet().set_pods([
        Pod::new("ml", "a").device(&slice(0)).device(&slice(1)),
        Pod::new("ml", "b").device(&slice(2)),
    ]);
    let page = exporter.wait_for("both pods", |page| pods(page) == ["0 ml/a", "0 ml/b"]);
    assert_eq!(page.select("gpu_busy_seconds_total").len(), 1);
}

#[test]
fn device_series_never_carry_pod_labels() {
    let page = crate::readings::full_page(&[]);
    for series in &page.series {
        for label in series.labels.keys() {
            assert!(
                !["pod", "namespace", "container", "job", "instance"].contains(&label.as_str()),
                "{series:?}"
            );
            assert!(!label.starts_with("owner_") || series.name == "gpu_owner_info", "{series:?}");
        }
    }
}

#[test]
fn owners_follow_the_gpu_when_index_and_minor_number_differ() {
    let nvml = FakeNvml::new(2);
    nvml.gpu(0).set("minor", 1).set("processes", "10:1:0 11:1:0");
    nvml.gpu(1).set("minor", 0).set("processes", "20:1:0 99:1:0");
    let exporter = Exporter::start(&nvml);
    exporter.set_cgroup(10, "/system.slice/slurmstepd.scope/job_42/step_0/user/task_0");
    exporter.set_cgroup(11, "/system.slice/slurmstepd.scope/job_42/step_1/user/task_0");
    exporter.set_cgroup(20, r"/system.slice/vllm\x2dchat.service");
    exporter.kubelet().set_pods([
        Pod::new("ml", "a").device("nvidia0"),
        Pod::new("ml", "b").claim("gpu.nvidia.com", "gpu-1"),
    ]);
    let page = exporter.wait_for("four owners", |page| page.select("gpu_owner_info").len() == 4);
    let owners = [
        (0, r#"slurm_job="42""#),
        (0, r#"pod="b""#),
        (1, r#"unit="vllm\\x2dchat.service""#),
        (1, r#"pod="a""#),
    ];
    for (gpu, owner) in owners {
        assert!(
            page.has(&format!(r#"gpu_owner_info{{uuid="{}",owner_{owner}}}"#, nvml.uuid(gpu))),
            "{owner}"
        );
    }
}

#[test]
fn series_end_with_their_process_or_pod() {
    let nvml = FakeNvml::new(1);
    nvml.all().set("processes", "10:1:0");
    let exporter = Exporter::start_with(&nvml, &["--collector.processes"]);
    exporter.set_cgroup(10, "/system.slice/train.service");
    exporter.kubelet().set_pods([Pod::new("ml", "a").device(&nvml.uuid(0))]);
    exporter.wait_for("both owners", |page| {
        page.select("gpu_owner_info").len() == 2 && page.has(r#"{pid="10"}"#)
    });
    nvml.all().unset("processes");
    exporter.kubelet().set_pods([]);
    exporter
        .wait_for("them to go", |page| !page.has("gpu_owner_info") && !page.has(r#"{pid="10"}"#));
}

#[test]
fn a_lost_gpu_still_names_its_pod() {
    let nvml = FakeNvml::new(1);
    let exporter = Exporter::start(&nvml);
    nvml.gpu(0).set("fail", code::GPU_IS_LOST);
    exporter.kubelet().set_pods([Pod::new("ml", "a").device(&nvml.uuid(0))]);
    exporter.wait_for("the pod", |page| page.value("gpu_up") == 0.0 && pods(page) == ["0 ml/a"]);
}

#[test]
fn a_failing_kubelet_costs_only_the_pod_owners() {
    let nvml = FakeNvml::new(1);
    let exporter = Exporter::start_with(&nvml, &["--collect.timeout", "1s"]);
    let failures = [
        (Answer::Status(8), "gRPC status 8"),
        (Answer::Garbage, "decode"),
        (Answer::Silence, "no answer"),
    ];
    for (answer, reason) in failures {
        exporter.kubelet().set_pods([Pod::new("ml", "a").device(&nvml.uuid(0))]);
        exporter.wait_for_value("gpu_owner_info", 1.0);
        exporter.kubelet().answer_with(answer);
        exporter.process.wait_for_log(reason);
        let page = exporter.wait_for("only it to go", |page| {
            !page.has("gpu_owner_info") && page.has("gpu_power_watts")
        });
        assert!(page.value(r#"gpuscale_exporter_collector_errors_total{collector="pods"}"#) > 0.0);
    }
}

/// A short form of the benchmark's soak. It counts rounds and bytes, not time.
#[test]
fn memory_is_flat_while_processes_and_pods_come_and_go() {
    let nvml = FakeNvml::new(2);
    let quick =
        ["--collector.processes", "--collect.interval", "10ms", "--collect.slow-interval", "10ms"];
    let exporter = Exporter::start_with(&nvml, &quick);
    let churn = |generations: std::ops::Range<u32>| {
        for generation in generations {
            let pid = |n| generation * 100 + n;
            nvml.all()
                .set("processes", (0..10).map(|n| format!("{}:1:1 ", pid(n))).collect::<String>());
            // Long names make a leak of 100 kB a generation.
            let pod = |n| Pod::new(&"n".repeat(5000), &pid(n).to_string()).device(&nvml.uuid(0));
            exporter.kubelet().set_pods((0..20).map(pod));
            let wanted =
                [format!(r#"{{pid="{}"}}"#, pid(0)), format!(r#"{{owner_pod="{}"}}"#, pid(0))];
            exporter.wait_for("the new generation", |page| {
                wanted.iter().all(|selector| page.has(selector))
            });
        }
        exporter.process.status_field("RssAnon")
    };
    let (warm_kib, later_kib) = (churn(1..20), churn(20..80));
    assert!(later_kib < warm_kib + 2048, "{warm_kib} KiB grew to {later_kib} KiB");
}
