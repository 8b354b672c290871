//! A broken GPU costs only its own series.

use std::collections::BTreeSet;

use gpuscale_tests::fake_nvml::code;
use gpuscale_tests::{Exporter, FakeNvml, Metrics, wait_until};

/// Waits for GPU 0 to be down with nothing but its identity left, and for GPU 1 to go on.
fn assert_only_gpu_0_is_down(exporter: &Exporter, nvml: &FakeNvml) {
    let page =
        exporter.wait_for_value(&format!(r#"gpu_up{{gpu="0",uuid="{}"}}"#, nvml.uuid(0)), 0.0);
    let left: BTreeSet<_> =
        page.select(r#"{gpu="0"}"#).iter().map(|series| series.name.as_str()).collect();
    assert_eq!(left, BTreeSet::from(["gpu_info", "gpu_last_reading_timestamp_seconds", "gpu_up"]));
    nvml.gpu(1).set_utilization(55);
    exporter.wait_for_value(r#"gpu_duty_cycle_ratio{gpu="1"}"#, 0.55);
    assert_eq!(exporter.get("/-/ready").status(), 200);
}

fn both_up(page: &Metrics) -> bool {
    page.select("gpu_up").iter().filter(|up| up.value == 1.0).count() == 2
}

fn start(nvml: &FakeNvml) -> Exporter {
    let exporter = Exporter::start_with(nvml, &["--collect.timeout", "2s"]);
    exporter.wait_for("both GPUs", both_up);
    exporter
}

#[test]
fn a_hung_gpu_expires_while_scrapes_and_the_others_go_on() {
    let nvml = FakeNvml::new(2);
    let exporter = start(&nvml);
    nvml.gpu(0).set("hang", 1);
    assert_only_gpu_0_is_down(&exporter, &nvml);
    nvml.gpu(0).unset("hang");
    exporter.wait_for("both GPUs", both_up);
}

#[test]
fn a_lost_gpu_is_down_under_its_remembered_identity() {
    for error in [code::GPU_IS_LOST, code::UNKNOWN] {
        let nvml = FakeNvml::new(2);
        let exporter = start(&nvml);
        nvml.gpu(0).set("fail", error);
        assert_only_gpu_0_is_down(&exporter, &nvml);
        nvml.gpu(0).unset("fail");
        exporter.wait_for("both GPUs", both_up);
    }
}

#[test]
fn a_gpu_that_is_broken_from_the_start_is_down_under_its_index() {
    for (fault, value) in [("fail", code::UNKNOWN), ("hang", 1)] {
        let nvml = FakeNvml::new(2);
        nvml.gpu(0).set(fault, value);
        let exporter = Exporter::start(&nvml);
        exporter.wait_for_value(r#"gpu_up{gpu="0",uuid=""}"#, 0.0);
        nvml.gpu(0).unset(fault);
        assert_eq!(exporter.wait_for("both GPUs", both_up).select("gpu_up").len(), 2);
    }
}

#[test]
fn threads_do_not_pile_up_behind_a_hung_gpu() {
    let nvml = FakeNvml::new(2);
    let exporter = start(&nvml);
    let threads = exporter.process.status_field("Threads");
    nvml.gpu(0).set("hang", 1);
    exporter.wait_for_value(r#"gpu_up{gpu="0"}"#, 0.0);
    // With the other one lost, it connects afresh again and again.
    nvml.gpu(1).set("fail", code::GPU_IS_LOST);
    wait_until("four new connections", || nvml.count("init") >= 5);
    nvml.gpu(1).unset("fail");
    exporter.wait_for_value(r#"gpu_up{gpu="1"}"#, 1.0);
    assert!(exporter.process.status_field("Threads") <= threads);
}

#[test]
fn sigterm_shuts_nvml_down_and_exits_cleanly() {
    let nvml = FakeNvml::new(2);
    nvml.gpu(0).set("mig", "12");
    let mut exporter = start(&nvml);
    assert_eq!(exporter.process.terminate().code(), Some(0));
    assert_eq!((nvml.count("init"), nvml.count("shutdown")), (1, 1));
}

#[test]
fn sigterm_does_not_wait_for_a_call_that_never_returns() {
    let nvml = FakeNvml::new(2);
    let mut exporter = start(&nvml);
    nvml.gpu(0).set("hang", 1);
    exporter.wait_for_value(r#"gpu_up{gpu="0"}"#, 0.0);
    assert_eq!(exporter.process.terminate().code(), Some(0));

    nvml.all().set("hang:nvmlInit_v2", 1);
    let mut exporter = Exporter::launch_on(&nvml, &[]);
    exporter.wait_for_value(r#"gpuscale_exporter_driver_up{state="connecting"}"#, 0.0);
    assert_eq!(exporter.process.terminate().code(), Some(0));
}
