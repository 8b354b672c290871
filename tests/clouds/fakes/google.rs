//! Vertex AI, Compute Engine, the token server and `testIamPermissions`, after their discovery documents.

use gpuscale_tests::Rules;
use serde_json::{Value, json};

use super::{Cloud, Fake, Reply, Request};
use crate::{Subject, WRONG};

const ENDPOINT: &str = "/v1/projects/p/locations/us-central1/endpoints/4242";
const ZONE: &str = "/compute/v1/projects/p/zones/z";
const REGION: &str = "/compute/v1/projects/p/regions/r";
pub(crate) const CPU: &str = "aiplatform.googleapis.com/prediction/online/cpu/utilization";

fn error(code: u16, status: &str, message: &str) -> Reply {
    Reply::of(code, json!({"error": {"code": code, "status": status, "message": message}}))
}

/// What comes before any service: tokens, rate limits and permissions.
fn front(cloud: &mut Cloud, request: &Request) -> Option<Reply> {
    if request.path == "/token" {
        return Some(Reply::of(200, cloud.token(!request.body.contains(WRONG))));
    }
    if let Err(why) = cloud.admits(request) {
        return Some(error(401, "UNAUTHENTICATED", &why));
    }
    if let Some(seconds) = cloud.throttle.take() {
        let body = json!({"error": {"code": 403, "message": "Quota exceeded", "errors": [{"reason": "rateLimitExceeded"}]}});
        return Some(Reply::of(403, body).with("Retry-After", seconds));
    }
    (request.path == "/v1/projects/p:testIamPermissions").then(|| {
        let mut held = request.json()["permissions"].as_array().unwrap().clone();
        held.retain(|name| !cloud.read_only || name.as_str().unwrap().ends_with(".get"));
        Reply::of(200, json!({"permissions": held}))
    })
}

fn log_in(url: &str, rules: Rules, good: bool) -> Rules {
    let user = json!({
        "type": "authorized_user", "client_id": "id", "client_secret": "secret",
        "refresh_token": if good { "good" } else { WRONG }, "token_uri": format!("{url}/token"),
    });
    rules.write("google.json", &user.to_string());
    let path = rules.path("google.json");
    rules.env("GOOGLE_APPLICATION_CREDENTIALS", path)
}

pub(crate) struct Gce(pub(crate) Fake<Cloud>);

impl Gce {
    pub(crate) fn start() -> Self {
        Self(Fake::start(Cloud::new(), |cloud, request| {
            front(cloud, request).unwrap_or_else(|| compute(cloud, request))
        }))
    }
}

fn compute(cloud: &mut Cloud, request: &Request) -> Reply {
    let regional = request.path.strip_prefix(REGION);
    let path = regional.or(request.path.strip_prefix(ZONE)).unwrap_or_default();
    match (request.method.as_str(), path.trim_start_matches("/instanceGroupManagers")) {
        ("GET", "/group") => {
            let autoscaler = cloud.has_autoscaler.then_some("autoscalers/a");
            return Reply::of(
                200,
                json!({"targetSize": cloud.machines.len(), "status": {"autoscaler": autoscaler}, "new": 1}),
            );
        }
        ("GET", "/operations/op") => {
            return Reply::of(200, json!({"status": if cloud.slow { "RUNNING" } else { "DONE" }}));
        }
        ("POST", "/group/listManagedInstances") => {
            let (machines, next) = cloud.page(request.query.get("pageToken"));
            let instance = |(number, runs)| {
                // A regional group takes two zones in turn.
                let zone =
                    if regional.is_some() { format!("{ZONE}{}", number % 2) } else { ZONE.into() };
                let url = format!("https://compute.example{zone}/instances/vm-{number}");
                let errors = json!({"errors": {"errors": [{"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "None left."}]}});
                match runs {
                    true => {
                        json!({"instance": url, "instanceStatus": "RUNNING", "currentAction": "NONE"})
                    }
                    false => {
                        json!({"instance": url, "currentAction": "CREATING", "lastAttempt": errors})
                    }
                }
            };
            let mut page =
                json!({"managedInstances": machines.into_iter().map(instance).collect::<Value>()});
            next.into_iter().for_each(|next| page["nextPageToken"] = next.to_string().into());
            return Reply::of(200, page);
        }
        ("POST", _) if cloud.read_only => {
            return error(403, "PERMISSION_DENIED", "Required permission is missing.");
        }
        ("POST", "/group/resize") => cloud.resize(request.query["size"].parse().unwrap()),
        ("POST", "/group/deleteInstances") => cloud.remove(&request.json()["instances"]),
        _ => return error(404, "NOT_FOUND", "The resource was not found"),
    }
    cloud.writes += 1;
    Reply::of(200, json!({"name": "op", "status": "RUNNING"}))
}

impl Subject for Gce {
    fn target(&self, exists: bool) -> String {
        format!(
            "{{gce: {{url: '{}', project: p, zone: z, name: {}}}}}",
            self.0.url,
            if exists { "group" } else { "other" }
        )
    }

    fn size(&self) -> u64 {
        self.0.state().machines.len() as u64
    }

    fn log_in(&self, rules: Rules, good: bool) -> Rules {
        log_in(&self.0.url, rules, good)
    }
}

pub(crate) struct Endpoint {
    pub(crate) cloud: Cloud,
    pub(crate) model_id: &'static str,
    pub(crate) resources: Value,
    /// The resources that the running operation leads to.
    pending: Option<Value>,
    out_of_stock: bool,
    /// Writes that came while one was running.
    pub(crate) collisions: u64,
    /// The load in replicas' worth, which Vertex's own autoscaler sees at once.
    pub(crate) busy_gpus: f64,
    /// The Prometheus that stands for Cloud Monitoring.
    pub(crate) monitoring: String,
}

impl Endpoint {
    pub(crate) fn available(&self) -> u64 {
        let specs = self.resources["autoscalingMetricSpecs"].as_array().unwrap();
        let wish = |spec: &Value| {
            let busy = if spec["metricName"] == CPU { 2.0 * 0.35 } else { self.busy_gpus };
            (busy * 100.0 / spec["target"].as_f64().unwrap()).ceil() as u64
        };
        let [min, max] =
            ["minReplicaCount", "maxReplicaCount"].map(|key| self.resources[key].as_u64().unwrap());
        specs.iter().map(wish).max().unwrap().clamp(min, max)
    }

    fn answer(&mut self, request: &Request) -> Reply {
        if let Some(wanted) = self.pending.take_if(|_| !self.cloud.slow) {
            self.out_of_stock =
                wanted["minReplicaCount"].as_u64().unwrap() > self.cloud.stock as u64;
            if !self.out_of_stock {
                self.resources = wanted;
            }
        }
        if let Some(call) = request.path.strip_prefix("/v1/projects/p/location/global/prometheus") {
            return crate::servers::forward(&format!("{}{call}", self.monitoring), request);
        }
        let mut operation = json!({"name": format!("{}/operations/1", &ENDPOINT[4..])});
        match (request.method.as_str(), request.path.strip_prefix(ENDPOINT)) {
            ("GET", Some("")) => {
                let status = json!({"availableReplicaCount": self.available()});
                let ours = json!({"id": self.model_id, "displayName": "vision", "dedicatedResources": self.resources, "status": status});
                Reply::of(
                    200,
                    json!({"deployedModels": [{"id": "1", "displayName": "other", "automaticResources": {}}, ours]}),
                )
            }
            ("GET", Some("/operations/1")) => {
                if self.pending.is_none() {
                    operation["done"] = true.into();
                    operation["error"] = self.out_of_stock.then(|| json!({"code": 14, "message": "Machine type temporarily unavailable"})).into();
                }
                Reply::of(200, operation)
            }
            ("POST", Some(":mutateDeployedModel")) if self.pending.is_some() => {
                self.collisions += 1;
                error(
                    400,
                    "FAILED_PRECONDITION",
                    "There are other operations running on the Endpoint.",
                )
            }
            ("POST", Some(":mutateDeployedModel"))
                if request.json()["deployedModel"]["id"] == self.model_id =>
            {
                let (body, mut wanted) = (request.json(), self.resources.clone());
                for field in body["updateMask"].as_str().unwrap().split(',') {
                    let field = field.strip_prefix("dedicatedResources.").unwrap();
                    wanted[field] = body["deployedModel"]["dedicatedResources"][field].clone();
                }
                self.pending = Some(wanted);
                self.cloud.writes += 1;
                Reply::of(200, operation)
            }
            _ => error(404, "NOT_FOUND", "Endpoint not found."),
        }
    }
}

/// Two to three replicas with a GPU each, which scale on CPU alone. The second field is the rule's `control`.
pub(crate) struct Vertex(pub(crate) Fake<Endpoint>, &'static str);

impl Vertex {
    pub(crate) fn start(control: &'static str) -> Self {
        let resources = json!({
            "machineSpec": {"machineType": "g2-standard-8", "acceleratorType": "NVIDIA_L4", "acceleratorCount": 1},
            "minReplicaCount": 2, "maxReplicaCount": 3, "autoscalingMetricSpecs": [{"metricName": CPU, "target": 60}],
        });
        let endpoint = Endpoint {
            cloud: Cloud::new(),
            model_id: "77",
            resources,
            pending: None,
            out_of_stock: false,
            collisions: 0,
            busy_gpus: 2.0 * 0.92,
            monitoring: String::new(),
        };
        Self(
            Fake::start(endpoint, |it, request| {
                front(&mut it.cloud, request).unwrap_or_else(|| it.answer(request))
            }),
            control,
        )
    }
}

impl Subject for Vertex {
    fn target(&self, exists: bool) -> String {
        let model = if exists { "vision" } else { "gone" };
        format!(
            "{{vertex: {{url: '{}', project: p, location: us-central1, endpoint: 4242, model: {model}, control: {}}}}}",
            self.0.url, self.1
        )
    }

    fn size(&self) -> u64 {
        let endpoint = self.0.state();
        endpoint.pending.as_ref().unwrap_or(&endpoint.resources)["minReplicaCount"]
            .as_u64()
            .unwrap()
    }

    fn log_in(&self, rules: Rules, good: bool) -> Rules {
        log_in(&self.0.url, rules, good)
    }
}
