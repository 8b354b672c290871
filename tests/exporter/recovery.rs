//! The exporter stays up through trouble with the driver, and comes back by itself.

use gpuscale_tests::fake_nvml::code;
use gpuscale_tests::{Exporter, FakeNvml, Metrics, wait_until};

fn wait_for_state(exporter: &Exporter, state: &str) -> Metrics {
    exporter.wait_for_value(&format!(r#"gpuscale_exporter_driver_up{{state="{state}"}}"#), 0.0)
}

#[test]
fn with_no_library_it_stays_up_says_why_and_finds_one_later() {
    let (nvml, folder) = (FakeNvml::new(1), tempfile::tempdir().unwrap());
    let installed = folder.path().join("driver");
    let exporter = Exporter::launch(&[
        "--nvml.library",
        installed.join("libnvidia-ml.so.1").to_str().unwrap(),
    ]);
    assert!(!wait_for_state(&exporter, "no_library").has("gpu_up"));
    assert_eq!(exporter.get("/-/healthy").status(), 200);
    let ready = exporter.get("/-/ready");
    assert_eq!(ready.status(), 503);
    assert!(ready.text().unwrap().contains("driver/libnvidia-ml.so.1: cannot open"));

    std::os::unix::fs::symlink(nvml.library().parent().unwrap(), installed).unwrap();
    exporter.wait_for_value("gpu_up", 1.0);
}

#[test]
fn a_failed_start_is_named_and_retried() {
    let cases = [
        (code::VERSION_MISMATCH, "version_mismatch", "different versions"),
        (code::DRIVER_NOT_LOADED, "no_driver", "not loaded"),
        (code::UNKNOWN, "failed", "driver error"),
    ];
    for (error, state, reason) in cases {
        let nvml = FakeNvml::new(1);
        nvml.all().fail("nvmlInit_v2", error);
        let exporter = Exporter::launch_on(&nvml, &[]);
        wait_for_state(&exporter, state);
        wait_until("three tries", || nvml.count("failed init") >= 3);
        assert_eq!(exporter.process.log().matches(reason).count(), 1, "it is logged once");
        nvml.all().unset("fail:nvmlInit_v2");
        exporter.wait_for_value("gpu_up", 1.0);
    }
}

#[test]
fn when_the_driver_goes_away_old_values_are_withdrawn() {
    let nvml = FakeNvml::new(1);
    let exporter = Exporter::start(&nvml);
    nvml.all().set("fail", code::DRIVER_NOT_LOADED);
    let down = wait_for_state(&exporter, "no_driver");
    assert_eq!(down.value("gpu_up"), 0.0);
    assert!(!down.has("gpu_duty_cycle_ratio") && !down.has("gpu_memory_used_bytes"));
    assert_eq!(exporter.get("/-/ready").status(), 503);

    nvml.all().unset("fail").set("driver", "590.10");
    let up = exporter.wait_for_value("gpu_up", 1.0);
    assert!(up.has(r#"gpu_info{driver_version="590.10"}"#));
    assert!(
        up.value("gpu_last_reading_timestamp_seconds")
            > down.value("gpu_last_reading_timestamp_seconds")
    );
}

#[test]
fn after_a_driver_reload_nvml_is_started_afresh() {
    let nvml = FakeNvml::new(1);
    let exporter = Exporter::start(&nvml);
    nvml.all().set("restarts", 1).set_memory_used(4096);
    exporter.wait_for_value("gpu_memory_used_bytes", 4096.0);
    assert_eq!((nvml.count("init"), nvml.count("shutdown")), (2, 1));
}

#[test]
fn one_gpu_that_was_reset_is_found_again() {
    let nvml = FakeNvml::new(2);
    let exporter = Exporter::start(&nvml);
    nvml.gpu(0).set("restarts", 1).set_memory_used(4096);
    exporter.wait_for_value(r#"gpu_memory_used_bytes{gpu="0"}"#, 4096.0);
    exporter.wait_for_value(r#"gpu_up{gpu="1"}"#, 1.0);
}

#[test]
fn a_replaced_card_is_forgotten_and_a_missing_one_is_not() {
    let nvml = FakeNvml::new(2);
    let exporter = Exporter::start(&nvml);
    exporter.wait_for("both GPUs", |page| page.select("gpu_info").len() == 2);
    nvml.gpu(0).set("uuid", "GPU-new");
    nvml.all().set("gpus", 1).set("restarts", 1);
    let page = exporter.wait_for_value(r#"gpu_up{uuid="GPU-new"}"#, 1.0);
    assert!(!page.text.contains(&nvml.uuid(0)));
    assert_eq!(page.value(r#"gpu_up{gpu="1"}"#), 0.0);
}

#[test]
fn sighup_finds_a_gpu_that_was_added() {
    let nvml = FakeNvml::new(1);
    let exporter = Exporter::start(&nvml);
    nvml.all().set("gpus", 2);
    exporter.process.signal(libc::SIGHUP);
    exporter.wait_for_value(r#"gpu_up{gpu="1"}"#, 1.0);
}

#[test]
fn nvml_is_released_on_request_and_taken_up_again() {
    let nvml = FakeNvml::new(1);
    let exporter = Exporter::start(&nvml);
    exporter.process.signal(libc::SIGUSR1);
    let page = wait_for_state(&exporter, "released");
    assert_eq!((page.value("gpu_up"), nvml.count("shutdown")), (0.0, 1));
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", exporter.process.pid())).unwrap();
    assert!(!maps.contains("libnvidia-ml"), "an upgraded library could not be loaded");
    exporter.process.signal(libc::SIGUSR2);
    exporter.wait_for_value("gpu_up", 1.0);
}

#[test]
fn a_forgotten_release_ends_by_itself() {
    let nvml = FakeNvml::new(1);
    let exporter = Exporter::start_with(&nvml, &["--nvml.release-for", "300ms"]);
    exporter.process.signal(libc::SIGUSR1);
    wait_until("a second connection", || nvml.count("init") == 2);
    exporter.wait_for_value("gpu_up", 1.0);
}

#[test]
fn a_release_is_not_reported_while_a_hung_call_holds_the_driver() {
    let nvml = FakeNvml::new(1);
    let exporter = Exporter::start_with(&nvml, &["--collect.timeout", "1s"]);
    nvml.gpu(0).set("hang", 1);
    exporter.process.wait_for_log("do not answer");
    exporter.process.signal(libc::SIGUSR1);
    wait_for_state(&exporter, "releasing");
    assert_eq!(nvml.count("shutdown"), 0);
    nvml.gpu(0).unset("hang");
    wait_for_state(&exporter, "released");
    assert_eq!(nvml.count("shutdown"), 1);
}
