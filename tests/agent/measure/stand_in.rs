//! One loopback server that stands in for Prometheus and the Kubernetes API, at sizes that the real ones cannot reach here.
//!
//! It has the Deployments `s0`, `s1` and so on. Each has ten ready pods, and each pod owns one GPU.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use gpuscale_tests::{HttpServer, Rules};
use http::{Request, Response};
use serde_json::{Value, json};

const PODS_PER_SERVICE: usize = 10;
const GPUS_PER_HOST: usize = 8;
/// How long a rule's own query takes.
const QUERY_TIME: Duration = Duration::from_millis(120);

type Parameters = BTreeMap<String, String>;

pub(crate) struct StandIn {
    server: HttpServer,
    services: usize,
    /// In bytes.
    pub(crate) largest_reply: AtomicUsize,
    pub(crate) range_queries: AtomicUsize,
}

impl StandIn {
    pub(crate) fn start(services: usize) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let answer = move |request| this.upgrade().expect("the stand-in").answer(&request);
            Self {
                server: HttpServer::start(0, answer),
                services,
                largest_reply: 0.into(),
                range_queries: 0.into(),
            }
        })
    }

    /// A rule file with these entries of `scaling`, which reads and scales here.
    pub(crate) fn rules(&self, scaling: &str) -> Rules {
        let rules = Rules::new(&format!("prometheus: {{url: '{}'}}\n{scaling}", self.server.url));
        let kubeconfig = json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": self.server.url}}], "users": [{"name": "u", "user": {}}],
        });
        rules.write("kubeconfig", &kubeconfig.to_string());
        let path = rules.path("kubeconfig");
        rules.env("KUBECONFIG", path)
    }

    fn answer(&self, request: &Request<String>) -> Response<String> {
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or(request.body()));
        let url = reqwest::Url::parse(&format!("{}?{query}", self.server.url)).unwrap();
        let parameters: Parameters = url.query_pairs().into_owned().collect();
        let body = match path.rsplit('/').next().unwrap() {
            _ if parameters.contains_key("watch") => {
                thread::sleep(Duration::from_secs(parameters["timeoutSeconds"].parse().unwrap()));
                String::new()
            }
            "query" => self.instant(&parameters["query"]),
            "query_range" => self.range(&parameters),
            "deployments" => page(&parameters, self.services, deployment),
            "pods" => page(&parameters, self.services * PODS_PER_SERVICE, pod),
            _ => "{}".into(),
        };
        self.largest_reply.fetch_max(body.len(), Ordering::Relaxed);
        Response::new(body)
    }

    /// Tells the agent's queries apart by the metrics that they name.
    fn instant(&self, promql: &str) -> String {
        let mut series = Vec::new();
        if !promql.contains("gpu_") {
            thread::sleep(QUERY_TIME);
            series.push(r#"{"metric":{},"value":[0,"10"]}"#.to_string());
        }
        let (has_owner, value) = match promql {
            // Which GPUs one service has ever held.
            _ if promql.contains("last_over_time(gpu_owner_info") => {
                series.push(r#"{"metric":{"uuid":"a"},"value":[0,"1"]}"#.to_string());
                (false, None)
            }
            _ if promql.contains("gpu_owner_info") => (true, Some("1")),
            _ if promql.contains("gpu_busy") => (false, Some("0.5123456789012345")),
            _ if promql.contains("time()") => (false, Some("7.123456789012345")),
            _ => (false, None),
        };
        if let Some(value) = value {
            let part = Part::of(promql);
            for gpu in (0..self.services * PODS_PER_SERVICE).filter(|gpu| part.has(&uuid(*gpu))) {
                let owner =
                    format!(r#","owner_namespace":"default","owner_pod":"{}""#, pod_name(gpu));
                series.push(format!(
                    r#"{{"metric":{{"instance":"gpu-{}.prod.example.internal:9445","uuid":"{}"{}}},"value":[1767571200.123,"{value}"]}}"#,
                    gpu / GPUS_PER_HOST,
                    uuid(gpu),
                    if has_owner { &owner } else { "" },
                ));
            }
        }
        format!(r#"{{"data":{{"resultType":"vector","result":[{}]}}}}"#, series.join(","))
    }

    /// One service's past: ten GPUs, and a load that follows the day.
    fn range(&self, parameters: &Parameters) -> String {
        self.range_queries.fetch_add(1, Ordering::Relaxed);
        let [start, end, step] =
            ["start", "end", "step"].map(|key| parameters[key].parse::<f64>().unwrap());
        let is_mean = parameters["query"].starts_with("avg");
        let point = |index: u32| {
            let time = start + step * f64::from(index);
            let wave = 0.5 + 0.1 * (time / 86_400.0 * std::f64::consts::TAU).sin();
            format!(r#"[{time},"{}"]"#, if is_mean { wave } else { PODS_PER_SERVICE as f64 })
        };
        let points: Vec<_> = (0..=((end - start) / step) as u32).map(point).collect();
        format!(
            r#"{{"data":{{"resultType":"matrix","result":[{{"metric":{{"uuid":"a"}},"values":[{}]}}]}}}}"#,
            points.join(",")
        )
    }
}

/// The part of the fleet that a query's matcher on a UUID's last digit selects.
struct Part<'a> {
    digits: &'a str,
    is_negated: bool,
}

impl<'a> Part<'a> {
    fn of(promql: &'a str) -> Self {
        match promql.split_once(r#"~".*["#) {
            Some((before, after)) => {
                Self { digits: after.split(']').next().unwrap(), is_negated: before.ends_with('!') }
            }
            None => Self { digits: "", is_negated: true },
        }
    }

    fn has(&self, uuid: &str) -> bool {
        uuid.ends_with(|last| self.digits.contains(last)) != self.is_negated
    }
}

fn uuid(gpu: usize) -> String {
    format!("GPU-5fd4f087-86f3-7a43-b711-{gpu:012x}")
}

fn pod_name(pod: usize) -> String {
    format!("s{}-5d8f7c9b6d-{:05}", pod / PODS_PER_SERVICE, pod % PODS_PER_SERVICE)
}

fn pod_spec() -> Value {
    json!({"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]})
}

fn deployment(index: usize) -> Value {
    let name = format!("s{index}");
    json!({
        "metadata": {"name": name, "namespace": "default", "uid": uuid(index), "resourceVersion": "1"},
        "spec": {"replicas": PODS_PER_SERVICE, "selector": {"matchLabels": {"app": name}}, "template": {"spec": pod_spec()}},
        "status": {"replicas": PODS_PER_SERVICE, "updatedReplicas": PODS_PER_SERVICE},
    })
}

fn pod(index: usize) -> Value {
    let app = format!("s{}", index / PODS_PER_SERVICE);
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-5d8f7c9b6d"), "uid": app, "controller": true});
    let mut spec = pod_spec();
    spec["nodeName"] = format!("gpu-{}", index / GPUS_PER_HOST).into();
    json!({
        "metadata": {
            "name": pod_name(index), "namespace": "default", "uid": uuid(index), "resourceVersion": "1",
            "labels": {"app": app, "pod-template-hash": "5d8f7c9b6d"}, "ownerReferences": [owner],
        },
        "spec": spec,
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-05T00:00:00Z"}]},
    })
}

/// One page of a list of `count` objects.
fn page(parameters: &Parameters, count: usize, object: fn(usize) -> Value) -> String {
    let number = |key: &str| parameters.get(key).and_then(|text| text.parse::<usize>().ok());
    let first = number("continue").unwrap_or(0);
    let end = (first + number("limit").unwrap_or(count)).min(count);
    let next = if end < count { end.to_string() } else { String::new() };
    let items: Vec<_> = (first..end).map(object).collect();
    json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": items}).to_string()
}
