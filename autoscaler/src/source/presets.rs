//! The metrics of LLM servers, on which duty cycle and memory say little.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Server {
    Vllm,
    Sglang,
    Tgi,
    Triton,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ServerMetric {
    InFlight,
    Waiting,
    KvCache,
}

impl ServerMetric {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::InFlight => "in_flight",
            Self::Waiting => "waiting",
            Self::KvCache => "kv_cache",
        }
    }
}

/// A metric's name, and a matcher that picks from it.
type Choice = (&'static str, &'static str);

/// The names of one quantity, newest first. Some collectors store `vllm_` in place of `vllm:`.
type Names = &'static [Choice];

impl Server {
    /// Waiting requests, running requests and KV-cache use.
    fn names(self) -> [Names; 3] {
        match self {
            Self::Vllm => [
                &[("vllm:num_requests_waiting", ""), ("vllm_num_requests_waiting", "")],
                &[("vllm:num_requests_running", ""), ("vllm_num_requests_running", "")],
                &[
                    ("vllm:kv_cache_usage_perc", ""),
                    ("vllm_kv_cache_usage_perc", ""),
                    ("vllm:gpu_cache_usage_perc", ""),
                    ("vllm_gpu_cache_usage_perc", ""),
                ],
            ],
            Self::Sglang => [
                &[("sglang:num_queue_reqs", ""), ("sglang_num_queue_reqs", "")],
                &[("sglang:num_running_reqs", ""), ("sglang_num_running_reqs", "")],
                &[("sglang:token_usage", ""), ("sglang_token_usage", "")],
            ],
            Self::Tgi => [&[("tgi_queue_size", "")], &[("tgi_batch_current_size", "")], &[]],
            // Only its TensorRT-LLM backend reports more than the queue.
            Self::Triton => [
                &[
                    ("nv_trt_llm_request_metrics", r#"request_type="waiting""#),
                    ("nv_inference_pending_request_count", ""),
                ],
                &[("nv_trt_llm_request_metrics", r#"request_type="active""#)],
                &[("nv_trt_llm_kv_cache_block_metrics", r#"kv_cache_block_type="fraction""#)],
            ],
        }
    }

    pub(crate) fn reports(self, metric: ServerMetric) -> bool {
        metric != ServerMetric::KvCache || !self.names()[2].is_empty()
    }

    /// PromQL with one series for each replica. `read` gives the expression for a name and a matcher.
    pub(super) fn query(
        self,
        metric: ServerMetric,
        label: &str,
        read: impl Fn(&str, &str) -> String,
    ) -> String {
        // A replica has one series for each engine or model that it serves.
        let by_replica = |function: &str, names: Names| {
            let each = names.iter().map(|(name, matcher)| {
                format!("{function} by (namespace, {label}) ({})", read(name, matcher))
            });
            format!("({})", each.collect::<Vec<_>>().join(" or "))
        };
        let [waiting, running, cache] = self.names();
        match metric {
            ServerMetric::Waiting => by_replica("sum", waiting),
            ServerMetric::InFlight => {
                format!("{} + {}", by_replica("sum", waiting), by_replica("sum", running))
            }
            ServerMetric::KvCache => by_replica("max", cache),
        }
    }
}
