//! Every GPU that a source knows of, indexed so that each rule finds its own quickly.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Answer, Series};
use crate::idle;
use crate::index::{Index, hash, stable_hash};
use crate::labels::{LabelName, Labels};

/// The labels that tell one GPU or MIG instance from another, in each exporter's spelling.
pub const IDENTITY: [&str; 4] = ["uuid", "UUID", "mig_instance", "GPU_I_ID"];
/// The label that tells apart the exporters, or the addresses of one, that show the same GPU.
pub const EXPORTER: &str = "instance";

/// An exporter's word on owners is dropped once another has been scraped this many seconds later.
/// It is over Prometheus' default interval, so that two live exporters never outdate each other.
const OWNERS_OUTDATED_AFTER: f64 = 65.0;

/// One spelling of the labels that name a GPU's owner.
#[derive(Clone, Copy)]
pub struct OwnerLabels {
    pub namespace: &'static str,
    pub pod: &'static str,
    /// Only an exporter writes them. A scrape config may set the others to the exporter's own pod.
    is_certain: bool,
}

/// As gpuscale-exporter writes them.
pub const OUR_OWNER: OwnerLabels =
    OwnerLabels { namespace: "owner_namespace", pod: "owner_pod", is_certain: true };
/// As dcgm-exporter's are stored, in pairs: its usual labels, and those of `--use-old-namespace`.
///
/// The first of a pair is what Prometheus renames the second to when the target has such a label too.
pub const DCGM_OWNERS: [[OwnerLabels; 2]; 2] = [
    [
        OwnerLabels { namespace: "exported_namespace", pod: "exported_pod", is_certain: true },
        OwnerLabels { namespace: "namespace", pod: "pod", is_certain: false },
    ],
    [
        OwnerLabels {
            namespace: "exported_pod_namespace",
            pod: "exported_pod_name",
            is_certain: true,
        },
        OwnerLabels { namespace: "pod_namespace", pod: "pod_name", is_certain: false },
    ],
];

/// A pod that a series names as its GPU's owner.
pub struct Owner<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    /// False if it may be the exporter's own pod.
    pub is_certain: bool,
}

/// The pods that a series names, at most one for each way to spell them.
pub fn owners_named(labels: &Labels) -> impl Iterator<Item = Owner<'_>> {
    let ours = [OUR_OWNER, OwnerLabels { namespace: "namespace", ..OUR_OWNER }];
    [ours].into_iter().chain(DCGM_OWNERS).filter_map(|[renamed, plain]| {
        let spelling = if labels.get(renamed.pod).is_some() { renamed } else { plain };
        // The pod's label may have been renamed, and the namespace's not.
        let namespace = labels.get(spelling.namespace).or(labels.get(plain.namespace));
        Some(Owner {
            pod: labels.get(spelling.pod)?,
            namespace: namespace.unwrap_or_default(),
            is_certain: spelling.is_certain,
        })
    })
}

/// Text that tells one GPU or MIG instance from all others, whichever exporter shows it.
///
/// Only a GPU with no UUID goes by its exporter's address.
pub fn identity(labels: &Labels) -> Box<str> {
    let gpu = labels.get("uuid").or(labels.get("UUID")).or(labels.get(EXPORTER));
    match labels.get("mig_instance").or(labels.get("GPU_I_ID")) {
        Some(instance) => format!("{} {instance}", gpu.unwrap_or_default()).into(),
        None => gpu.unwrap_or_default().into(),
    }
}

/// The labels that may name a GPU's node: the one that was stated, or else the usual ones.
pub fn node_labels(stated: Option<&LabelName>) -> Vec<&str> {
    stated.map_or(vec!["node", "kubernetes_node", "Hostname", "hostname", "instance"], |label| {
        vec![label.as_str()]
    })
}

/// The names that a label's value may stand for: itself, without a port, and without a domain.
pub(super) fn host_names(value: &str) -> impl Iterator<Item = &str> {
    let host = value
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map(|(host, _)| host);
    let whole = host.unwrap_or(value);
    let short = whole
        .split_once('.')
        .filter(|_| whole.parse::<std::net::IpAddr>().is_err())
        .map(|(short, _)| short);
    [Some(value), host, short].into_iter().flatten()
}

/// One GPU or MIG instance, however many series show it.
pub(super) struct Gpu {
    /// The series with the newest sample.
    newest: Shown,
    /// Its other series that are not stale, newest first.
    copies: Vec<Shown>,
    pub(super) lost: bool,
    owned: bool,
}

/// One series of the inventory.
struct Shown {
    labels: Labels,
    /// Of its last sample, in seconds.
    age: f64,
}

impl Gpu {
    /// The age of its newest sample, in seconds.
    pub(super) fn age(&self) -> f64 {
        self.newest.age
    }

    /// A few characters that stand for this GPU in the journal and the saved state.
    pub(super) fn short_id(&self) -> String {
        format!("{:012x}", stable_hash(&identity(&self.newest.labels)) >> 16)
    }

    fn series(&self) -> impl Iterator<Item = &Shown> {
        std::iter::once(&self.newest).chain(&self.copies)
    }

    /// The position in [`Self::series`] of the exporter that gave `labels`; `None` for a stale one.
    fn rank_of(&self, labels: &Labels) -> Option<usize> {
        let Some(exporter) = labels.get(EXPORTER) else { return Some(0) };
        self.series().position(|shown| shown.labels.get(EXPORTER).is_none_or(|its| its == exporter))
    }

    /// Whether the owners in `labels` still hold. They do not once their exporter has stopped, or one
    /// of the exporters that `name_owners` has been scraped since.
    fn keeps_owners(&self, labels: &Labels, name_owners: &HashSet<Option<&str>>) -> bool {
        let Some(rank) = self.rank_of(labels) else { return false };
        let is_overruled =
            self.series().take(rank).any(|newer| name_owners.contains(&newer.labels.get(EXPORTER)));
        let has_stopped =
            self.series().nth(rank).is_some_and(|own| own.age > self.age() + OWNERS_OUTDATED_AFTER);
        !is_overruled && !has_stopped
    }
}

/// What the exporter says of one node's GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuHealth {
    pub reported: u32,
    pub lost: u32,
    /// Working GPUs that have an owner, or whose memory is in use.
    pub occupied: u32,
}

/// A GPU's position in [`Fleet::gpus`].
pub(super) type GpuIndex = usize;

#[derive(Default)]
pub struct Fleet {
    pub(super) gpus: Vec<Gpu>,
    pub(super) max_age: f64,
    pub(super) partial: Option<String>,
    pub(super) trouble: Option<String>,
    /// Its label values are in lower case, and match in any.
    ignores_case: bool,
    by_identity: HashMap<u64, GpuIndex>,
    /// By namespace and pod.
    by_pod: Index,
    /// By a label's name and each of the [`host_names`] of its value.
    by_label: Index,
}

/// One reading for each GPU of a [`Fleet`]; `None` where it is missing, stale or out of range.
pub struct GpuValues {
    pub(super) each: Vec<Option<f64>>,
    pub(super) partial: Option<String>,
}

impl Fleet {
    /// Takes every GPU with the age of its last sample, those that are lost, and one series for each owner.
    pub fn new(inventory: Answer, lost: &Answer, owners: &Answer, max_age: f64) -> Self {
        let partial = inventory.partial.or(lost.partial.clone()).or(owners.partial.clone());
        let mut fleet = Self { max_age, partial, trouble: inventory.trouble, ..Self::default() };
        fleet.add_gpus(inventory.series);
        for series in &lost.series {
            if let Some(index) = fleet.find(&series.labels) {
                let gpu = &mut fleet.gpus[index];
                gpu.lost |= gpu.rank_of(&series.labels) == Some(0);
            }
        }
        fleet.add_owners(&owners.series);
        fleet
    }

    /// For a source that ignores case, and has put every label's value in lower case.
    pub fn ignoring_case(self, ignores_case: bool) -> Self {
        Self { ignores_case, ..self }
    }

    /// A label's value, as this fleet's series would have it.
    fn spelled<'a>(&self, value: &'a str) -> Cow<'a, str> {
        if self.ignores_case { value.to_lowercase().into() } else { value.into() }
    }

    fn add_gpus(&mut self, mut inventory: Vec<Series>) {
        inventory.sort_by(|a, b| a.value.total_cmp(&b.value));
        self.gpus.reserve_exact(inventory.len());
        self.by_identity.reserve(inventory.len());
        let mut by_label = Vec::new();
        for Series { labels, value: age } in inventory {
            let index = *self.by_identity.entry(hash(identity(&labels))).or_insert(self.gpus.len());
            let is_copy = index < self.gpus.len();
            if is_copy && age > self.max_age {
                continue;
            }
            for (name, value) in
                labels.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("uuid"))
            {
                by_label.extend(host_names(value).map(|value| (hash((name, value)), index)));
            }
            let shown = Shown { labels, age };
            if is_copy {
                self.gpus[index].copies.push(shown);
            } else {
                self.gpus.push(Gpu {
                    newest: shown,
                    copies: Vec::new(),
                    lost: false,
                    owned: false,
                });
            }
        }
        self.by_label = Index::new(by_label);
    }

    fn add_owners(&mut self, owners: &[Series]) {
        // An exporter with no access to the kubelet names nobody, which says nothing against another.
        let name_owners: HashSet<_> = (owners.iter().map(|series| &series.labels))
            .filter(|labels| owners_named(labels).any(|owner| owner.is_certain))
            .map(|labels| labels.get(EXPORTER))
            .collect();
        let mut by_pod = Vec::new();
        for Series { labels, .. } in owners {
            let Some(index) = self.find(labels) else { continue };
            let gpu = &mut self.gpus[index];
            if !gpu.keeps_owners(labels, &name_owners) {
                continue;
            }
            for Owner { namespace, pod, is_certain } in owners_named(labels) {
                gpu.owned |= is_certain;
                by_pod.push((hash((namespace, pod)), index));
            }
        }
        self.by_pod = Index::new(by_pod);
    }

    fn find(&self, labels: &Labels) -> Option<GpuIndex> {
        self.by_identity.get(&hash(identity(labels))).copied()
    }

    /// The exporters that are the newest to show a live GPU, and have no series for it in `answer`.
    pub fn exporters_missing_from(&self, answer: &Answer) -> BTreeSet<&str> {
        let mut answered = vec![false; self.gpus.len()];
        for Series { labels, .. } in &answer.series {
            if let Some(index) = self.find(labels) {
                answered[index] |= self.gpus[index].rank_of(labels) == Some(0);
            }
        }
        (0..self.gpus.len())
            .filter(|&index| self.is_live(index) && !answered[index])
            .map(|index| self.gpus[index].newest.labels.get(EXPORTER).unwrap_or_default())
            .collect()
    }

    /// Lays an answer out by GPU. Of several exporters' values, the one that was scraped last counts, and of one exporter's, the first.
    pub fn values(&self, answer: Answer) -> GpuValues {
        let mut each = vec![None; self.gpus.len()];
        let mut ranks = vec![usize::MAX; self.gpus.len()];
        for Series { labels, value } in &answer.series {
            if (0.0..=1.0 + 1e-6).contains(value)
                && let Some(index) = self.find(labels).filter(|&index| self.is_live(index))
                && let Some(rank) = self.gpus[index].rank_of(labels)
                && rank < ranks[index]
            {
                each[index] = Some(value.min(1.0));
                ranks[index] = rank;
            }
        }
        GpuValues { each, partial: answer.partial }
    }

    fn is_live(&self, index: GpuIndex) -> bool {
        !self.gpus[index].lost && self.gpus[index].age() <= self.max_age
    }

    pub(super) fn of_pod(&self, namespace: &str, pod: &str) -> &[GpuIndex] {
        self.by_pod.get((namespace, pod))
    }

    /// The GPUs whose label is this value, or names this host.
    pub(super) fn with_label(&self, name: &str, value: &str) -> &[GpuIndex] {
        self.by_label.get((name, &*self.spelled(value)))
    }

    pub(super) fn matches(&self, index: GpuIndex, matchers: &Labels) -> bool {
        self.gpus[index].series().any(|Shown { labels, .. }| {
            matchers
                .iter()
                .all(|(name, value)| labels.get(name).unwrap_or_default() == self.spelled(value))
        })
    }

    pub(super) fn select(&self, matchers: &Labels) -> Vec<GpuIndex> {
        let indexed = matchers
            .iter()
            .filter(|(name, value)| !value.is_empty() && !name.eq_ignore_ascii_case("uuid"));
        let matches = |index: &GpuIndex| self.matches(*index, matchers);
        match indexed
            .map(|(name, value)| self.with_label(name, value))
            .min_by_key(|list| list.len())
        {
            Some(fewest) => fewest.iter().copied().filter(matches).collect(),
            None => (0..self.gpus.len()).filter(matches).collect(),
        }
    }

    /// What the readings say of a node's GPUs; `None` if there are none for it.
    pub fn health(
        &self,
        node: &str,
        label: Option<&LabelName>,
        memory: &GpuValues,
    ) -> Option<GpuHealth> {
        let on_node = node_labels(label)
            .into_iter()
            .map(|label| self.with_label(label, node))
            .find(|gpus| !gpus.is_empty())?;
        let mut health = GpuHealth::default();
        for &index in on_node.iter().filter(|&&index| self.gpus[index].age() <= self.max_age) {
            let gpu = &self.gpus[index];
            health.reported += 1;
            health.lost += u32::from(gpu.lost);
            health.occupied += u32::from(
                !gpu.lost
                    && (gpu.owned
                        || memory.each[index].is_some_and(|used| used > idle::FREE_MEMORY_SHARE)),
            );
        }
        Some(health)
    }
}

impl GpuValues {
    pub fn known(&self) -> impl Iterator<Item = f64> {
        self.each.iter().flatten().copied()
    }
}
