//! The Grafana dashboards. No Grafana is run: they are checked against its schema, and their queries on Prometheus.

use std::fs;

use gpuscale_tests::fake_kubelet::Pod;
use gpuscale_tests::kubernetes::JOBS;
use gpuscale_tests::{Exporter, FakeNvml, Prometheus, Rules, program, repository, servers_dir};
use serde_json::{Value, json};

use crate::support::{job, routing_only, rule, three_tiers};

fn dashboards() -> [Value; 3] {
    let read =
        |name| fs::read_to_string(repository(&format!("grafana/dashboards/{name}.json"))).unwrap();
    ["fleet", "scaling", "routing"].map(|name| serde_json::from_str(&read(name)).unwrap())
}

/// What TypeScript has against these as values of Grafana's own `Dashboard` type.
fn type_errors(dashboards: &[Value]) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(
        servers_dir().join("grafana/node_modules"),
        folder.path().join("node_modules"),
    )
    .unwrap();
    let source = format!(
        "import type {{ Dashboard }} from '@grafana/schema';\n\
         // JSON holds an enum's text, not the enum.\n\
         type Saved<Type> = Type extends object ? {{ [Key in keyof Type]: Saved<Type[Key]> }} : Type extends string ? `${{Type}}` : Type;\n\
         export const all: Saved<Dashboard>[] = {:#};",
        json!(dashboards)
    );
    fs::write(folder.path().join("all.ts"), source).unwrap();
    let options = json!({"strict": true, "noEmit": true, "skipLibCheck": true, "module": "preserve", "target": "es2022"});
    fs::write(
        folder.path().join("tsconfig.json"),
        json!({"compilerOptions": options, "files": ["all.ts"]}).to_string(),
    )
    .unwrap();
    let output = program("tsc").current_dir(&folder).output().unwrap();
    assert_eq!(output.status.success(), output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn they_fit_grafanas_schema() {
    let mut dashboards = dashboards();
    assert_eq!(type_errors(&dashboards), "");
    dashboards[0]["panels"][0]["gridPos"]["w"] = "wide".into();
    assert_ne!(type_errors(&dashboards), "");
}

#[test]
fn every_query_has_data_from_the_real_binaries() {
    let (cluster, nvml) = (three_tiers(), FakeNvml::new(2));
    nvml.all().set_utilization(10);
    let exporter = Exporter::start(&nvml);
    cluster.add_deployment("web", 2);
    let pods = cluster.make_ready("web", 2);
    exporter.kubelet().set_pods(
        (0..).zip(&pods).map(|(gpu, pod)| Pod::new("default", pod).device(&nvml.uuid(gpu))),
    );
    let scaling = rule("web", "signals: [duty_cycle: 60%]").replace("window: 3s", "window: 1h");
    let agent = Rules::new(&format!(
        "exporters: ['{}']\nscaling:\n{scaling}{}",
        exporter.url(),
        routing_only()
    ))
    .on(&cluster)
    .start("");
    let prometheus =
        Prometheus::start(&[(exporter.address(), json!({})), (&agent.address, json!({}))]);
    prometheus.wait_for("gpuscale_tier_gpus");
    cluster.create(JOBS, job("light", 1, "memory=6GiB"));

    for dashboard in dashboards() {
        let variables = dashboard["templating"]["list"].as_array().unwrap();
        let fill_in = |query: &str| {
            variables.iter().fold(query.replace("$__rate_interval", "5s"), |query, variable| {
                let value = variable["allValue"]
                    .as_str()
                    .or(variable["current"]["value"].as_str())
                    .unwrap_or_default();
                query.replace(&format!("${}", variable["name"].as_str().unwrap()), value)
            })
        };
        for choices in variables
            .iter()
            .filter_map(|variable| variable["query"].as_str()?.strip_prefix("label_values("))
        {
            let (metric, label) = choices.trim_end_matches(')').split_once(", ").unwrap();
            prometheus.wait_for(&format!("{metric}{{{label}!=''}}"));
        }
        for panel in dashboard["panels"].as_array().unwrap() {
            assert_eq!(panel["datasource"]["uid"], "${datasource}");
            for target in panel["targets"].as_array().unwrap() {
                // The comparison drops NaN, which Grafana shows as no data.
                prometheus
                    .wait_for(&format!("({}) >= 0", fill_in(target["expr"].as_str().unwrap())));
            }
        }
    }
}
