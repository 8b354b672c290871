//! A Prometheus with a made-up past, and rules that read it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::SystemTime;

use gpuscale_tests::{Prometheus, Rules};
use serde_json::{Value, json};

/// Samples for a Prometheus to start with.
pub(crate) struct History {
    now: u64,
    /// The lines of each metric.
    families: BTreeMap<String, String>,
}

/// When a series was scraped, in seconds before now.
#[derive(Clone, Copy)]
pub(crate) struct Scrapes {
    pub every: u64,
    pub last: u64,
}

pub(crate) const USUAL: Scrapes = Scrapes { every: 15, last: 10 };

impl History {
    pub(crate) fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        Self { now, families: BTreeMap::new() }
    }

    /// Adds 20 samples. `labels` are `name=value` words, and `value` is given the seconds since some start.
    pub(crate) fn add(
        &mut self,
        name: &str,
        labels: &str,
        scrapes: Scrapes,
        value: impl Fn(f64) -> f64,
    ) {
        let pairs = labels.split_whitespace().map(|pair| pair.replacen('=', "=\"", 1) + "\"");
        let labels = pairs.collect::<Vec<_>>().join(",");
        let lines = self.families.entry(name.into()).or_default();
        for ago in (0..20).rev().map(|index| scrapes.last + index * scrapes.every) {
            let value = value(100_000.0 - ago as f64);
            writeln!(lines, "{name}{{{labels}}} {value} {}", self.now - ago).unwrap();
        }
    }

    /// A GPU whose gauge happens to read 0, whatever its counters say.
    pub(crate) fn gpu(&mut self, labels: &str, scrapes: Scrapes, duty_cycle: f64) {
        self.add("gpu_up", labels, scrapes, |_| 1.0);
        self.add("gpu_duty_cycle_ratio", labels, scrapes, |_| 0.0);
        self.add("gpu_busy_seconds_total", labels, scrapes, |time| duty_cycle * time);
        self.add("gpu_observed_seconds_total", labels, scrapes, |time| time);
    }

    pub(crate) fn gauge(&mut self, name: &str, labels: &str, value: f64) {
        self.add(name, labels, USUAL, |_| value);
    }

    /// A counter that rises by `rate` a second.
    pub(crate) fn counter(&mut self, name: &str, labels: &str, scrapes: Scrapes, rate: f64) {
        self.add(name, labels, scrapes, |time| rate * time);
    }

    /// A histogram of `rate` requests a second, which take half a second on average. Each bucket is an `le` and its share.
    pub(crate) fn histogram(
        &mut self,
        name: &str,
        labels: &str,
        scrapes: Scrapes,
        rate: f64,
        buckets: &[(&str, f64)],
    ) {
        self.counter(&format!("{name}_count"), labels, scrapes, rate);
        self.counter(&format!("{name}_sum"), labels, scrapes, rate / 2.0);
        for (le, share) in buckets.iter().chain(&[("+Inf", 1.0)]) {
            self.counter(
                &format!("{name}_bucket"),
                &format!("{labels} le={le}"),
                scrapes,
                rate * share,
            );
        }
    }

    pub(crate) fn serve(self, targets: &[(&str, Value)]) -> Prometheus {
        Prometheus::start_with(targets, "500ms", &self.families.into_values().collect::<String>())
    }
}

/// A rule for each name and its further keys. Its target has the two ready replicas `NAME-0` and `NAME-1`.
pub(crate) fn rules(prometheus: &Prometheus, each: &[(&str, &str)]) -> Rules {
    let mut text = format!("prometheus: {{url: '{}'}}\nscaling:\n", prometheus.url());
    for (name, rest) in each {
        let instances =
            [0, 1].map(|index| json!({"name": format!("{name}-{index}"), "ready": true}));
        let status = json!({"replicas": 2, "instances": instances}).to_string();
        let target = json!({"command": {"status": ["echo", status], "scale": ["false", name]}});
        writeln!(text, "  - {{name: {name}, target: {target}, replicas: {{max: 99}}, {rest}}}")
            .unwrap();
    }
    Rules::new(&text)
}

/// The first reading of each rule, to two decimals.
pub(crate) fn readings(rules: &Rules) -> Vec<Option<f64>> {
    let plan = rules.plan();
    println!("{plan:#}");
    let first = |report: &Value| report["readings"].as_object()?.values().next()?["value"].as_f64();
    let reports = plan["scaling"].as_array().unwrap().iter();
    reports.map(|report| Some((first(report)? * 100.0).round() / 100.0)).collect()
}
