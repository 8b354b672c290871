//! A scale set and a managed identity's token server, after Azure's REST specification.

use gpuscale_tests::Rules;
use serde_json::{Value, json};

use super::{Cloud, Fake, Reply, Request};
use crate::{Subject, WRONG};

const GROUP: &str = "/subscriptions/s/resourceGroups/g/providers";
const SET: &str = "/Microsoft.Compute/virtualMachineScaleSets/set";

pub(crate) struct Azure(pub(crate) Fake<Cloud>);

impl Azure {
    pub(crate) fn start(mode: &'static str) -> Self {
        Self(Fake::start(Cloud::new(), move |cloud, request| answer(cloud, request, mode)))
    }
}

fn error(status: u16, code: &str, message: &str) -> Reply {
    Reply::of(status, json!({"error": {"code": code, "message": message}}))
}

fn answer(cloud: &mut Cloud, request: &Request, mode: &str) -> Reply {
    if request.path == "/token" {
        return Reply::of(200, cloud.token(request.header("x-identity-header") != WRONG));
    }
    if let Err(why) = cloud.admits(request) {
        return error(401, "ExpiredAuthenticationToken", &why);
    }
    if let Some(seconds) = cloud.throttle.take() {
        return error(429, "OperationNotAllowed", "Too many requests.")
            .with("Retry-After", seconds);
    }
    let (origin, etag) =
        (format!("http://{}", request.header("host")), format!("\"{}\"", cloud.writes));
    let path = request.path.trim_start_matches(GROUP);
    let list = match mode {
        "Flexible" if request.query.contains_key("$filter") => "/Microsoft.Compute/virtualMachines",
        "Flexible" => "/none",
        _ => "/virtualMachines",
    };
    match (request.method.as_str(), path.strip_prefix(SET).unwrap_or(path)) {
        ("GET", "") => {
            let set = json!({"sku": {"capacity": cloud.machines.len()}, "etag": etag, "properties": {"orchestrationMode": mode}});
            return Reply::of(200, set);
        }
        ("GET", path) if path == list || path == "/next" => {
            let (machines, next) = cloud.page(request.query.get("from"));
            let machine = |(number, runs)| {
                let status = if runs {
                    "PowerState/running"
                } else {
                    "ProvisioningState/failed/AllocationFailed"
                };
                json!({"name": format!("set_{number}"), "properties": {
                    "provisioningState": if runs { "Succeeded" } else { "Failed" },
                    "osProfile": {"computerName": format!("vm-{number}")},
                    "protectionPolicy": {"protectFromScaleIn": cloud.protected.contains(&number)},
                    "instanceView": {"statuses": [{"code": status}]},
                }})
            };
            let next = next.map(|next| format!("{origin}/next?from={next}"));
            return Reply::of(
                200,
                json!({"value": machines.into_iter().map(machine).collect::<Value>(), "nextLink": next}),
            );
        }
        ("GET", "/operation") => {
            return Reply::of(
                200,
                json!({"status": if cloud.slow { "InProgress" } else { "Succeeded" }}),
            );
        }
        ("GET", "/providers/Microsoft.Authorization/permissions") => {
            let action = if cloud.read_only { "*/read" } else { "Microsoft.Compute/*" };
            return Reply::of(200, json!({"value": [{"actions": [action], "notActions": []}]}));
        }
        ("GET", "/Microsoft.Insights/autoscalesettings") => {
            let properties = json!({"enabled": cloud.has_autoscaler, "targetResourceUri": format!("{GROUP}{SET}")});
            return Reply::of(200, json!({"value": [{"name": "cpu", "properties": properties}]}));
        }
        ("PATCH" | "POST", _) if cloud.read_only => {
            return error(403, "AuthorizationFailed", "Not authorized.");
        }
        ("PATCH", "") if request.header("if-match") != etag => {
            return error(412, "PreconditionFailed", "Stale.");
        }
        ("PATCH", "") => cloud.resize(request.json()["sku"]["capacity"].as_u64().unwrap() as usize),
        ("POST", "/delete") if request.body.contains("set_") == (mode == "Flexible") => {
            cloud.remove(&request.json()["instanceIds"])
        }
        _ => return error(404, "ResourceNotFound", "Not found."),
    }
    cloud.writes += 1;
    Reply::of(200, json!({})).with("Azure-AsyncOperation", format!("{origin}/operation"))
}

impl Subject for Azure {
    fn target(&self, exists: bool) -> String {
        let name = if exists { "set" } else { "other" };
        format!(
            "{{azure_vmss: {{url: '{}', subscription: s, resource_group: g, name: {name}}}}}",
            self.0.url
        )
    }

    fn size(&self) -> u64 {
        self.0.state().machines.len() as u64
    }

    fn log_in(&self, rules: Rules, good: bool) -> Rules {
        rules
            .env("IDENTITY_ENDPOINT", format!("{}/token", self.0.url))
            .env("IDENTITY_HEADER", if good { "good" } else { WRONG })
    }
}
