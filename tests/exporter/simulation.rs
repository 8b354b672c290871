//! `--simulate`.

use gpuscale_tests::{Exporter, FakeNvml};

#[test]
fn simulated_gpus_say_so_and_can_be_driven() {
    let exporter = Exporter::simulated("2xH100,T4", &[]);
    exporter.drive("load=10%\r\ngpus=1-2 load=0.75 memory=50% pods=ml/a,ml/b/server\n");
    let page = exporter.wait_for_value(r#"gpu_duty_cycle_ratio{gpu="2",model="Tesla T4"}"#, 0.75);
    assert_eq!(page.select(r#"gpu_info{simulated="true"}"#).len(), 3);
    assert_eq!(page.value(r#"gpu_memory_used_bytes{gpu="2"}"#), 7680.0 * 1024.0 * 1024.0);
    exporter.wait_for_value(r#"gpu_duty_cycle_ratio{gpu="0"}"#, 0.1);
    exporter
        .wait_for_value(r#"gpu_owner_info{gpu="1",owner_pod="b",owner_container="server"}"#, 1.0);

    exporter.drive("gpus=2 lost=true pods=");
    exporter.wait_for_value(r#"gpu_up{gpu="2"}"#, 0.0);
    exporter.wait_for("the pods to go", |page| !page.has(r#"gpu_owner_info{gpu="2"}"#));
    exporter.drive("gpus=2 lost=false");
    exporter.wait_for_value(r#"gpu_up{gpu="2"}"#, 1.0);
}

#[test]
fn a_wrong_line_is_named_and_nothing_changes() {
    let exporter = Exporter::simulated("2", &[]);
    for (line, problem) in
        [("load=60", "write 60% or 0.6"), ("gpus=2", "within 0-1"), ("lode=1", "`lode=1` is not")]
    {
        let response = exporter.post("/simulate", &format!("memory=1\n{line}"));
        assert_eq!(response.status(), 400);
        let text = response.text().unwrap();
        assert!(text.starts_with("line 2: ") && text.contains(problem), "{text}");
    }
    exporter.drive("load=1");
    let page = exporter.wait_for_value(r#"gpu_duty_cycle_ratio{gpu="0"}"#, 1.0);
    assert_eq!(page.value(r#"gpu_memory_used_bytes{gpu="0"}"#), 0.0);
}

#[test]
fn thousands_of_gpus_share_a_thread_and_no_uuid() {
    let (large, other) =
        (Exporter::simulated("2000", &["--collect.interval", "1s"]), Exporter::simulated("1", &[]));
    let page =
        large.wait_for("every GPU", |page| page.select("gpu_duty_cycle_ratio").len() == 2000);
    assert!(large.process.status_field("Threads") <= 3);
    assert!(!page.text.contains(other.metrics().select("gpu_up")[0].label("uuid")));
}

#[test]
fn real_gpus_cannot_be_driven() {
    let nvml = FakeNvml::new(1);
    assert_eq!(Exporter::start(&nvml).post("/simulate", "load=1").status(), 404);
}
