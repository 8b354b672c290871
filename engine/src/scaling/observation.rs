use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::Reading;

/// One look at a service: all that a decision depends on, and a line of `replay`.
///
/// ```json
/// {"time": 1767571200, "rule": "vision", "replicas": 4, "ready": 3, "signals": {"duty_cycle": 0.82}}
/// ```
///
/// Unknown keys are skipped, so that a journal's line, which also holds the decision, reads as one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// Unix seconds.
    #[serde(serialize_with = "whole_if_possible")]
    pub time: f64,
    pub rule: String,
    /// The size asked for, ready or not.
    pub replicas: u32,
    pub ready: u32,
    /// A signal that is left out is absent.
    pub signals: BTreeMap<String, Reading>,
    /// A new version is replacing the replicas.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollout: bool,
    /// Why the readings must not be trusted to shrink the service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub veto: Option<String>,
    /// The size that the target accepted from us since the last observation, if any.
    /// This is how another writer is noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<u32>,
}

impl Observation {
    pub fn new(rule: impl Into<String>, time: f64, replicas: u32, ready: u32) -> Self {
        Self { time, rule: rule.into(), replicas, ready, ..Self::default() }
    }

    pub fn with(mut self, signal: &str, reading: impl Into<Reading>) -> Self {
        self.signals.insert(signal.into(), reading.into());
        self
    }
}

fn whole_if_possible<S: Serializer>(time: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    let whole = *time as i64;
    if whole as f64 == *time {
        serializer.serialize_i64(whole)
    } else {
        serializer.serialize_f64(*time)
    }
}
