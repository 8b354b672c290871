//! The entries of `scaling`.

use std::num::NonZeroU32;
use std::sync::Arc;

use gpuscale_engine::scaling::{
    Bounds, BudgetShare, Damping, Fallback, Mode, Rule, ScaleToZero, Schedule,
};
use gpuscale_engine::units::Seconds;
use serde::Deserialize;

use super::Config;
use super::files::At;
use super::signal::{self, Probe, SignalKeys};
use crate::input::InputError;
use crate::labels::{self, LabelName, Labels};
use crate::source::GpuChoice;
use crate::target::TargetConfig;

/// One service's scaling rule.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleKeys {
    pub(super) name: String,
    target: TargetConfig,
    replicas: Bounds,
    #[serde(default)]
    mode: Mode,
    /// Labels of the service's GPU series. Left out: the GPUs that the target's pods own.
    #[serde(default, deserialize_with = "labels::matchers")]
    gpus: Labels,
    /// The label of the GPU series that names the replica.
    replica_label: Option<LabelName>,
    /// Left out: the pods' `nvidia.com/gpu` limit, or 1.
    gpus_per_replica: Option<NonZeroU32>,
    /// The time that a reading is the mean of.
    average_over: Option<Seconds>,
    /// From launch to serving.
    startup: Option<Seconds>,
    /// How long a replica still counts as starting after it has become ready.
    #[serde(default)]
    warm_up: Seconds,
    #[serde(default)]
    scale_up: Damping,
    #[serde(default)]
    scale_down: Damping,
    /// The largest wish wins.
    #[serde(default)]
    signals: Vec<SignalKeys>,
    #[serde(default)]
    schedules: Vec<Schedule>,
    fallback: Option<Fallback>,
    scale_to_zero: Option<ScaleToZero>,
    #[serde(default)]
    paused: bool,
    pin: Option<u32>,
    budget: Option<BudgetShare>,
}

/// The engine's rule, and what the agent needs to observe and act for it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ScalingRule {
    pub(crate) rule: Rule,
    pub(crate) target: TargetConfig,
    pub(crate) gpus: GpuChoice,
    pub(crate) warm_up: Seconds,
    /// How to read each signal, by name, in the rule's order.
    pub(crate) probes: Vec<(Arc<str>, Probe)>,
    /// Each signal's position in the file, where one entry may give several.
    positions: Vec<usize>,
}

pub(super) fn resolve(at: &At<RuleKeys>, config: &Config) -> Result<ScalingRule, InputError> {
    let keys = at.value;
    let (mut signals, mut probes, mut positions) = (Vec::new(), Vec::new(), Vec::new());
    for (position, entry) in at.items("signals", &keys.signals).iter().enumerate() {
        for (signal, probe) in
            signal::resolve(entry, keys.replica_label.as_ref(), &config.routing.settings)?
        {
            probes.push((signal.name.clone(), probe));
            signals.push(signal);
            positions.push(position);
        }
    }
    let defaults = Rule::new(&keys.name, keys.replicas, signals);
    let rule = Rule {
        subject: format!("{} {}", keys.target.key(), keys.gpus),
        mode: keys.mode,
        interval: config.interval,
        average_over: keys.average_over.unwrap_or(defaults.average_over),
        startup: keys.startup.unwrap_or(defaults.startup),
        scale_up: keys.scale_up.clone(),
        scale_down: keys.scale_down.clone(),
        schedules: keys.schedules.clone(),
        fallback: keys.fallback,
        scale_to_zero: keys.scale_to_zero,
        paused: keys.paused,
        pin: keys.pin,
        budget: keys.budget.clone(),
        ..defaults
    };
    rule.validate()
        .map_err(|invalid| at.error(&as_written(&invalid.path, &positions), invalid.message))?;
    let gpus = GpuChoice {
        matchers: keys.gpus.clone(),
        replica_label: keys.replica_label.clone(),
        per_replica: keys.gpus_per_replica.map(NonZeroU32::get),
    };
    Ok(ScalingRule {
        rule,
        target: keys.target.clone(),
        gpus,
        warm_up: keys.warm_up,
        probes,
        positions,
    })
}

/// Turns the engine's index of a signal into that of its entry in the file.
fn as_written(path: &str, positions: &[usize]) -> String {
    let moved = path.strip_prefix("signals.").and_then(|rest| {
        let (index, rest) = rest.split_once('.').unwrap_or((rest, ""));
        Some(format!("signals.{}.{rest}", positions.get(index.parse::<usize>().ok()?)?))
    });
    moved.unwrap_or_else(|| path.into())
}

impl ScalingRule {
    /// The first signal that cannot be read live, as its keys and a message.
    pub(super) fn missing_source(&self, config: &Config) -> Option<(String, &'static str)> {
        let finds_gpus = !self.gpus.matchers.is_empty()
            || self.gpus.replica_label.is_some()
            || self.target.has_pods();
        self.probes.iter().zip(&self.positions).find_map(|((_, probe), position)| {
            let message = match probe {
                Probe::Gpu(_) if config.prometheus.is_none() && config.exporters.is_empty() => {
                    "this signal has no source: add `prometheus: {url: ...}` or `exporters: [...]`"
                }
                Probe::Gpu(_) if !finds_gpus => {
                    "say which GPUs are this target's, with `gpus` or `replica_label`"
                }
                Probe::Query { .. } | Probe::Preset { .. } if config.prometheus.is_none() => {
                    "this signal is a query, so it needs `prometheus: {url: ...}`"
                }
                Probe::TierDemand(_) if config.routing.queue.is_none() => {
                    "`tier_demand` needs `routing.queue`"
                }
                _ => return None,
            };
            Some((format!("signals.{position}"), message))
        })
    }
}
