//! A rule's share of the fleet's GPU readings.

use std::collections::{BTreeSet, HashMap};

use super::{Attributed, NONE_READY};
use crate::labels::{LabelName, Labels};
use crate::observe::fleet::GpuIndex;
use crate::observe::{Doubt, Fleet, GpuValues, Reading, Replica, Status};
use crate::units::{Seconds, rounded};

/// How a rule finds its GPUs. With neither matchers nor a label, they are those that its pods own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuChoice {
    pub matchers: Labels,
    pub replica_label: Option<LabelName>,
    pub per_replica: Option<u32>,
}

impl GpuChoice {
    /// Whether its GPUs are known only as a group, and not replica by replica.
    pub fn is_pool(&self) -> bool {
        self.replica_label.is_none() && !self.matchers.is_empty()
    }

    /// With the labels that only the target knows, if the rule reads the target's own series.
    fn narrowed(&self, status: &Status) -> Self {
        let applies = status.series.iter().any(|(name, _)| self.matchers.get(name).is_some());
        let matchers = self.matchers.iter().chain(status.series.iter().filter(|_| applies));
        Self { matchers: matchers.collect(), replica_label: self.replica_label.clone(), ..*self }
    }

    /// The GPUs of one replica: as the rule states, or as the target says, or else 1.
    pub fn per_replica(&self, status: &Status) -> u32 {
        let of_replicas = || status.replicas.iter().find_map(|replica| replica.gpus);
        self.per_replica.or_else(of_replicas).or(status.gpus_per_replica).unwrap_or(1)
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// A reading, and the GPUs that it was taken from.
struct Share {
    attributed: Attributed,
    gpus: Vec<GpuIndex>,
}

impl Attributed {
    /// Reads the GPUs that `choice` finds for the ready replicas.
    pub fn of_gpus(choice: &GpuChoice, status: &Status, fleet: &Fleet, values: &GpuValues) -> Self {
        if status.ready == 0 {
            return Self::absent(NONE_READY);
        }
        let choice = &choice.narrowed(status);
        let Share { mut attributed, gpus } = if choice.is_pool() {
            pooled(choice, status, fleet, values)
        } else {
            replica_by_replica(choice, status, fleet, values)
        };
        let reporting = gpus.iter().filter(|&&gpu| values.each[gpu].is_some());
        let Some(age) = reporting.map(|&gpu| fleet.gpus[gpu].age()).reduce(f64::max) else {
            return Self::absent(why_silent(choice, fleet, values, &gpus));
        };
        attributed.reading = attributed.reading.aged(rounded(age.max(0.0), 1));
        attributed.doubting(values.partial.as_ref().or(fleet.partial.as_ref()))
    }
}

/// Why none of `gpus` has a reading.
fn why_silent(choice: &GpuChoice, fleet: &Fleet, values: &GpuValues, gpus: &[GpuIndex]) -> String {
    let youngest = gpus.iter().map(|&gpu| fleet.gpus[gpu].age()).reduce(f64::min);
    let why = match (youngest, &choice.replica_label) {
        (None, Some(label)) => {
            format!("no GPU series has a ready replica's name as its `{}`", label.as_str())
        }
        (None, None) if fleet.gpus.is_empty() => {
            "no GPU series at all; is the exporter running and scraped?".into()
        }
        (None, None) if choice.matchers.is_empty() => {
            "no GPU series names a ready pod as its owner".into()
        }
        (None, None) => {
            format!("no GPU series matches {}; is its exporter running?", choice.matchers)
        }
        (Some(age), _) if age > fleet.max_age => {
            format!("stale: its GPUs' newest sample is {} old", Seconds(age))
        }
        _ if gpus.iter().all(|&gpu| fleet.gpus[gpu].lost) => {
            "its GPUs are lost (gpu_up is 0)".into()
        }
        _ => "its GPUs report no usable value".into(),
    };
    let trouble = fleet.trouble.as_ref().or(values.partial.as_ref());
    trouble.map_or(why.clone(), |trouble| format!("{why} ({trouble})"))
}

/// The GPUs that a replica's pods own, or that carry its name, each once.
fn gpus_of(replica: &Replica, choice: &GpuChoice, status: &Status, fleet: &Fleet) -> Vec<GpuIndex> {
    let mut gpus = Vec::new();
    if let Some(label) = &choice.replica_label {
        let named = |name| fleet.with_label(label.as_str(), name);
        gpus.extend(replica.names().map(named).find(|gpus| !gpus.is_empty()).unwrap_or_default());
        gpus.extend(replica.workers.iter().flat_map(|worker| named(worker)));
    } else if let Some(namespace) = &status.namespace {
        gpus.extend(replica.pods().flat_map(|pod| fleet.of_pod(namespace, pod)));
    }
    gpus.retain(|&gpu| fleet.matches(gpu, &choice.matchers));
    gpus.sort_unstable();
    gpus.dedup();
    gpus
}

/// Averages each replica's GPUs first. A replica with a silent GPU has no reading.
fn replica_by_replica(
    choice: &GpuChoice,
    status: &Status,
    fleet: &Fleet,
    values: &GpuValues,
) -> Share {
    let gpus_of = |replica: &Replica| gpus_of(replica, choice, status, fleet);
    let held: Vec<_> = status.ready_replicas().map(gpus_of).collect();
    let mut sharers = HashMap::<GpuIndex, f64>::new();
    for &gpu in held.iter().flatten() {
        *sharers.entry(gpu).or_default() += 1.0;
    }
    let value_of = |(replica, gpus): (&Replica, &Vec<GpuIndex>)| {
        // A replica on several hosts loses only some of its series when one exporter stops.
        let of_its_pods = replica.gpus.filter(|_| !replica.workers.is_empty());
        let expected = choice.per_replica.or(of_its_pods).unwrap_or(1);
        let all: Vec<f64> = gpus.iter().map(|&gpu| values.each[gpu]).collect::<Option<_>>()?;
        (all.len() >= expected as usize).then(|| mean(all.into_iter()))
    };
    let mut each: Vec<_> = status.ready_replicas().zip(&held).map(value_of).collect();
    each.resize(status.ready as usize, None);
    let mut attributed = Attributed::of_replicas(status.ready_replicas(), each.clone());
    if sharers.values().any(|&count| count > 1.0) {
        // Replicas that share a GPU weigh a part each, so that the GPU counts once.
        let weights = held.iter().map(|gpus| mean(gpus.iter().map(|gpu| 1.0 / sharers[gpu])));
        let (mut sum, mut total_weight) = (0.0, 0.0);
        for (value, weight) in each.iter().zip(weights) {
            if let Some(value) = value {
                sum += value * weight;
                total_weight += weight;
            }
        }
        attributed.reading =
            each.iter().map(|value| value.map(|_| sum / total_weight)).collect::<Vec<_>>().into();
    }
    Share { attributed, gpus: sharers.into_keys().collect() }
}

/// Reads GPUs that are known only as a group.
fn pooled(choice: &GpuChoice, status: &Status, fleet: &Fleet, values: &GpuValues) -> Share {
    let owned_by = |ready: bool| -> BTreeSet<GpuIndex> {
        let Some(namespace) = &status.namespace else { return BTreeSet::new() };
        let replicas = status.replicas.iter().filter(|replica| replica.is_ready() == ready);
        replicas
            .flat_map(Replica::pods)
            .flat_map(|pod| fleet.of_pod(namespace, pod))
            .copied()
            .collect()
    };
    let (serving, not_serving) = (owned_by(true), owned_by(false));
    let mut gpus = fleet.select(&choice.matchers);
    gpus.retain(|gpu| serving.contains(gpu) || !not_serving.contains(gpu));

    let (ready, per_replica) = (status.ready as usize, choice.per_replica(status) as usize);
    let mut known: Vec<f64> = gpus.iter().filter_map(|&gpu| values.each[gpu]).collect();
    let silent = gpus.len() - known.len();
    // GPUs beyond those of the ready replicas are spare or starting, and would dilute the mean.
    known.sort_by(|a, b| b.total_cmp(a));
    known.truncate(ready * per_replica);
    let covered = known.len() / per_replica;
    // Fewer GPUs than one replica has still say enough to grow on.
    let mut each = vec![Some(mean(known.iter().copied())); covered.max(1)];
    each.resize(ready, None);
    let doubts = if covered == 0 {
        vec![Doubt::TooFewGpus { reporting: known.len(), per_replica }]
    } else if covered == ready && silent > 0 {
        vec![Doubt::SilentGpus { silent, matching: gpus.len() }]
    } else {
        Vec::new()
    };
    Share { attributed: Attributed { doubts, ..Reading::from(each).into() }, gpus }
}
