//! `gpuscale bench` through the real NVML call path, on the fake library.

use std::path::Path;
use std::process::{Command, Output};

use gpuscale_tests::fake_nvml::code;
use gpuscale_tests::{FakeNvml, binary};
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;

fn gpuscale(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(binary("gpuscale"));
    command.args(arguments.split(' ')).current_dir(folder).env_remove("CUDA_VISIBLE_DEVICES");
    command
}

/// In `script`, appending to `$GPU` drives the fake.
fn bench(nvml: &FakeNvml, folder: &Path, flags: &str, script: &str) -> Output {
    let mut command = gpuscale(folder, &format!("bench run {flags} --nvml.library"));
    command.arg(nvml.library()).args(["-c", script]).env("GPU", nvml.commands_file());
    command.output().unwrap()
}

fn measure(nvml: &FakeNvml, script: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let output = bench(nvml, folder.path(), "--warmup 0 --runs 1 -o r.json", script);
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&std::fs::read(folder.path().join("r.json")).unwrap()).unwrap()
}

#[test]
fn only_the_gpu_and_the_memory_of_the_process_tree_count() {
    let nvml = FakeNvml::new(2);
    nvml.gpu(0).set_utilization(10).set("processes", format!("1:{}:10", 50 * GIB));
    nvml.gpu(1).set_utilization(90).set_memory_used(30 * GIB);
    let script = format!(r#"sleep 2 & echo "0 1 processes $!:{}:90" >> "$GPU"; wait"#, 3 * GIB);
    let result = measure(&nvml, &script);
    assert_eq!(result["attributed"], true);
    assert_eq!(result["gpus"].as_array().unwrap().len(), 1);
    assert_eq!(result["gpus"][0]["uuid"], nvml.uuid(1));
    assert_eq!(result["gpus"][0]["power_limit_watts"], 700.0);
    assert_eq!(result["duty_cycle"]["mean"], 0.9);
    assert_eq!(result["peak_memory_bytes"], 3 * GIB);
    assert!(!result["disturbances"].to_string().contains("other processes"));
    let watts =
        result["energy_joules"].as_f64().unwrap() / result["run_seconds"][0].as_f64().unwrap();
    assert!((200.0..450.0).contains(&watts), "the fake draws 312.5 W, not {watts}");
}

#[test]
fn unseen_processes_mean_all_gpus_and_say_so() {
    let nvml = FakeNvml::new(2);
    nvml.gpu(1).set_utilization(60).set_memory_used(5 * GIB);
    let result = measure(&nvml, "sleep 2");
    assert_eq!(result["duty_cycle"]["mean"], 0.3);
    assert_eq!(result["peak_memory_bytes"], 5 * GIB);
    assert!(result["notes"].to_string().contains("all visible GPUs"));
}

#[test]
fn a_gpu_that_is_lost_gives_no_duty_cycle() {
    let nvml = FakeNvml::new(1);
    let result =
        measure(&nvml, &format!(r#"echo "0 0 fail {}" >> "$GPU"; sleep 2"#, code::GPU_IS_LOST));
    assert_eq!(result["duty_cycle"], json!({"mean": null}));
    assert!(result["disturbances"].to_string().contains("lost"));
}

#[test]
fn a_shared_or_throttled_gpu_warns_and_fails_if_strict() {
    let (nvml, folder) = (FakeNvml::new(1), tempfile::tempdir().unwrap());
    nvml.gpu(0).set("processes", "1:1000:50").set("throttle", 32);
    for (flags, code) in [("--runs 1 -o a.json", 0), ("--runs 1 -o b.json --strict", 1)] {
        let output = bench(&nvml, folder.path(), flags, "true");
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert!(
            said.contains("other processes on it (pid 1)") && said.contains("thermal"),
            "{said}"
        );
    }
    assert!(!folder.path().join("b.json").exists());
}

#[test]
fn profiles_move_a_job_and_the_reason_cites_them() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let rules = "tiers:
  - {name: h100, gpu: H100 SXM, count: 4, price: 7}
  - {name: t4, gpu: T4, count: 4, price: 0.5}
routing: {objective: cost, profiles: [profiles]}
";
    std::fs::write(folder.join("rules.yaml"), rules).unwrap();
    std::fs::create_dir(folder.join("profiles")).unwrap();
    let route = |job: &str| {
        std::fs::write(folder.join("job.yaml"), job).unwrap();
        let output = gpuscale(folder, "route rules.yaml job.yaml").output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let job = "{workload: bert, memory: 4GiB, runtime: 1h}";
    assert!(route(job).starts_with("t4\n"), "{}", route(job));

    for (file, model, seconds) in [("h100", "NVIDIA H100 80GB HBM3", 1), ("t4", "Tesla T4", 40)] {
        let nvml = FakeNvml::new(1);
        nvml.gpu(0).set("name", model).set_memory_used(10 * GIB);
        let flags = format!("--iterations --workload bert -o profiles/bert-{file}.json");
        let script =
            format!("for i in 1 2 3 4; do sleep 0.3; echo gpuscale-iteration {seconds}; done");
        assert!(bench(&nvml, folder, &flags, &script).status.success());
    }
    let answer = route(job);
    assert!(answer.starts_with("h100\n") && answer.contains("bert-t4.json"), "{answer}");
    let answer = route("{workload: bert}");
    assert!(answer.contains("the profiles' peak"), "{answer}");
}
