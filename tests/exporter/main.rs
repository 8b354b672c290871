//! The built exporter against a fake `libnvidia-ml`.

mod simulation;

use gpuscale_tests::{Exporter, FakeNvml};

#[test]
fn duty_cycle_and_memory_come_from_nvml() {
    let nvml = FakeNvml::new(2);
    let exporter = Exporter::start(&nvml);
    nvml.gpu(1).set_utilization(90).set_memory_used(1 << 30);
    let page = exporter.wait_for_value(r#"gpu_duty_cycle_ratio{gpu="1"}"#, 0.9);
    assert_eq!(page.value(r#"gpu_duty_cycle_ratio{gpu="0"}"#), 0.0);
    assert_eq!(page.value(r#"gpu_memory_used_bytes{gpu="1"}"#), 1073741824.0);
    exporter
        .kubelet()
        .set_pods([gpuscale_tests::fake_kubelet::Pod::new("a", "b").device(&nvml.uuid(1))]);
    exporter.wait_for_value(r#"gpu_owner_info{gpu="1",owner_pod="b"}"#, 1.0);
}
