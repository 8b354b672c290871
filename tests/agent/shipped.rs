//! The files that ship beside the agent.

use std::fs;

use gpuscale_tests::kubernetes::PODS;
use gpuscale_tests::{Rules, binary, program, repository, succeed, wait_until};
use serde_json::json;

use crate::support::{routing_only, three_tiers};

#[test]
fn every_alert_has_a_test_that_passes() {
    let [alerts, tests] =
        ["alerts", "alerts.test"].map(|name| repository(&format!("rules/prometheus/{name}.yaml")));
    succeed(program("promtool").args(["test", "rules"]).arg(&tests));
    let tests = fs::read_to_string(tests).unwrap();
    for name in fs::read_to_string(alerts)
        .unwrap()
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(tests.contains(&format!("alertname: {name}\n")), "{name} has no test");
    }
}

#[test]
fn the_units_are_valid_and_rated_safe() {
    let folder = tempfile::tempdir().unwrap();
    let unit = folder.path().join("gpuscale.service");
    let text = fs::read_to_string(repository("systemd/gpuscale.service")).unwrap();
    fs::write(&unit, text.replace("/usr/bin/gpuscale", &binary("gpuscale").to_string_lossy()))
        .unwrap();
    // Both only read the file; no systemd is started.
    succeed(
        program("systemd-analyze").args(["verify", "--man=no", "--recursive-errors=no"]).arg(&unit),
    );
    // The exporter's unit is rated as it is on a Kubernetes node, with its drop-in.
    let on_a_node = ["gpuscale-exporter.service", "kubelet.conf"]
        .map(|name| fs::read_to_string(repository("systemd").join(name)).unwrap());
    let exporter = folder.path().join("gpuscale-exporter.service");
    fs::write(&exporter, on_a_node.concat()).unwrap();
    for unit in [unit, exporter] {
        succeed(
            program("systemd-analyze")
                .args(["security", "--offline=true", "--no-pager", "--threshold=25"])
                .arg(unit),
        );
    }
}

#[test]
fn the_helm_chart_applies_and_its_rules_run_under_its_own_rights() {
    let cluster = three_tiers();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json!({
        "metadata": {"name": "podmonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": "PodMonitor", "plural": "podmonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    cluster.add_deployment("web", 1);
    let rules = Rules::new("");
    let scaling = "scaling: [{name: web, target: {kubernetes: {deployment: web}}, replicas: {max: 3}, pin: 2}]\n";
    let indented: String =
        (routing_only() + scaling).lines().map(|line| format!("    {line}\n")).collect();
    rules.write("values.yaml", &format!("agent:\n  rules:\n{indented}"));

    let chart = repository("kubernetes/chart");
    let helm = |arguments: &str| {
        succeed(
            program("helm")
                .current_dir(rules.path(""))
                .env("HOME", rules.path(""))
                .args(arguments.split(' '))
                .arg(&chart),
        )
    };
    helm("lint --strict");
    for (release, values) in [
        ("plain", "--set=exporter.enabled=true"),
        ("kept", "--set=agent.storage.size=1Gi,agent.secretName=tokens"),
        ("pair", "--values=values.yaml"),
    ] {
        rules.write(
            "rendered.yaml",
            &helm(&format!("template --api-versions=monitoring.coreos.com/v1 {values} {release}")),
        );
        succeed(
            cluster
                .kubectl()
                .args(["apply", "--validate=strict", "-f"])
                .arg(rules.path("rendered.yaml")),
        );
    }
    let in_default =
        |group: &str, object: &str| cluster.get(&format!("{group}/namespaces/default/{object}"));
    in_default("/apis/apps/v1", "daemonsets/pair-exporter");
    in_default("/apis/monitoring.coreos.com/v1", "podmonitors/pair");
    wait_until("the pair's pods", || {
        cluster.list(&format!("{PODS}?labelSelector=app.kubernetes.io/instance%3Dpair")).len() == 2
    });

    rules.write(
        "rules.yaml",
        in_default("/api/v1", "configmaps/pair")["data"]["rules.yaml"].as_str().unwrap(),
    );
    let rules = rules.env("KUBECONFIG", cluster.log_in("pair", "default", "pair"));
    let checked =
        rules.run("check rules.yaml --live").says(0, &["may hold the Lease", "release Jobs"]);
    assert!(!checked.stdout.contains("missing permission"), "{}", checked.stdout);
    rules.run("run rules.yaml --once").says(0, &[]);
    assert_eq!(cluster.replicas("web"), 2);
}
