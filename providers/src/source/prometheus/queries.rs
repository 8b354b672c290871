//! The PromQL that we generate.

use std::collections::{BTreeMap, BTreeSet};

use gpuscale_engine::labels::{Labels, quoted};
use gpuscale_engine::observe::GpuMetric;
use gpuscale_engine::observe::fleet::{DCGM_OWNERS, EXPORTER, IDENTITY, OUR_OWNER, OwnerLabels};
use gpuscale_engine::units::{Bytes, Seconds};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::source::{GpuQuestion, Window};

/// Two missed scrapes at Prometheus' default interval of a minute.
const DEFAULT_MAX_AGE: Seconds = Seconds(150.0);

/// Series of one scrape can reach a remote store this many seconds apart, since they travel in batches.
const REMOTE_WRITE_SPREAD: u32 = 5;

/// The series of dcgm-exporter that show that a GPU exists. A list of fields may leave either out.
const DCGM_GPU_SERIES: [&str; 2] = ["DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"];

const VERTEX_DUTY_CYCLE: &str =
    "aiplatform_googleapis_com:prediction_online_accelerator_duty_cycle";
const VERTEX_MEMORY: &str =
    "aiplatform_googleapis_com:prediction_online_accelerator_memory_bytes_used";

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Schema {
    /// gpuscale-exporter's series.
    #[default]
    Gpuscale,
    /// dcgm-exporter's series.
    Dcgm,
    /// Vertex AI's series in Cloud Monitoring, one for each replica.
    Vertex,
}

#[derive(Clone)]
pub struct Queries {
    schema: Schema,
    /// Matchers that every selector carries.
    scope: Vec<String>,
    /// A further matcher for the selectors of GPU series, to ask about a part of the fleet.
    part: Option<String>,
    /// The labels of GPU series that rules select on.
    selected: BTreeSet<String>,
    pub(super) max_age: f64,
    /// By Vertex endpoint.
    memory_sizes: BTreeMap<String, Bytes>,
    /// Whether servers' series are asked for over a range of times.
    over_range: bool,
}

impl Queries {
    pub(super) fn new(
        schema: Schema,
        scope: &Labels,
        selected: BTreeSet<String>,
        max_age: Option<Seconds>,
    ) -> Self {
        let max_age = max_age.unwrap_or(DEFAULT_MAX_AGE).0;
        Self {
            schema,
            scope: Vec::new(),
            part: None,
            selected,
            max_age,
            memory_sizes: BTreeMap::new(),
            over_range: false,
        }
        .narrowed(scope)
    }

    pub(super) fn with_memory_sizes(self, sizes: &BTreeMap<String, Bytes>) -> Self {
        Self { memory_sizes: sizes.clone(), ..self }
    }

    /// The same queries about servers, without `timestamp`, which over a range can be 50 times as slow as the rest.
    ///
    /// The last samples of a dead copy then count for a few minutes, which is little in days of history.
    pub fn over_range(self) -> Self {
        Self { over_range: true, ..self }
    }

    /// The same queries, about only the series with these labels.
    pub fn narrowed(&self, labels: &Labels) -> Self {
        labels.iter().fold(self.clone(), |queries, (name, value)| {
            queries.with(format!("{name}={}", quoted(value)))
        })
    }

    /// The same queries, about only the series whose label matches a regular expression.
    pub fn matching(&self, label: &str, pattern: &str) -> Self {
        self.clone().with(format!("{label}=~{}", quoted(pattern)))
    }

    fn with(mut self, matcher: String) -> Self {
        self.scope.push(matcher);
        self
    }

    pub fn reads_dcgm(&self) -> bool {
        self.schema == Schema::Dcgm
    }

    /// The same queries about one of `count` parts of the fleet, which is at most [`Self::most_parts`].
    pub(super) fn part(&self, index: usize, count: usize) -> Self {
        const DIGITS: &str = "0123456789abcdef";
        let (label, each) = (self.uuid_labels()[0], DIGITS.len() / count);
        // Parts go by a UUID's last digit. The last takes all that no other does, whatever it looks like.
        let (before, rest) = DIGITS.split_at(index * each);
        let part = if count == 1 {
            None
        } else if index + 1 < count {
            Some(format!(r#"{label}=~".*[{}]""#, &rest[..each]))
        } else {
            Some(format!(r#"{label}!~".*[{before}]""#))
        };
        Self { part, ..self.clone() }
    }

    /// Into how many parts the fleet can be split. Any power of two up to that will do.
    pub(super) fn most_parts(&self) -> usize {
        if self.schema == Schema::Vertex { 1 } else { 16 }
    }

    /// Selects series of GPUs.
    pub fn select(&self, name: &str, matcher: &str) -> String {
        self.select_any(name, &[self.part.as_deref().unwrap_or_default(), matcher])
    }

    /// Selects series by those of `matchers` that are not empty.
    pub fn select_any(&self, name: &str, matchers: &[&str]) -> String {
        let all = self.scope.iter().map(String::as_str).chain(matchers.iter().copied());
        let stated: Vec<_> = all.filter(|matcher| !matcher.is_empty()).collect();
        format!("{name}{{{}}}", stated.join(","))
    }

    /// The series that each exporter has once for each GPU; `None` where there can be no copies.
    pub(super) fn one_for_each_gpu(&self) -> Option<String> {
        match self.schema {
            Schema::Gpuscale => Some(self.select("gpu_up", "")),
            // dcgm-exporter repeats a shared GPU's series for each owner.
            Schema::Dcgm => Some(format!(
                "count without ({},container,container_name,exported_container,pod_uid,vgpu,hpc_job) ({})",
                dcgm_owner_labels().join(","),
                DCGM_GPU_SERIES.map(|name| self.select(name, "")).join(" or ")
            )),
            Schema::Vertex => None,
        }
    }

    /// Keeps the series of `selector` that were in their GPU's latest scrape.
    ///
    /// A Prometheus that restarts or dies marks nothing stale. A pod that has left would keep its
    /// GPU, and the last values of a dead replica of Prometheus would stand beside the live one's.
    fn current(&self, selector: &str) -> String {
        format!("({selector} unless {})", self.outdated(selector))
    }

    /// The series of `selector` that are not [`Self::current`].
    pub(super) fn outdated(&self, selector: &str) -> String {
        self.before_latest_scrape(&format!("timestamp({selector})"))
    }

    /// Keeps those of `times` that are earlier than their GPU's latest scrape.
    fn before_latest_scrape(&self, times: &str) -> String {
        let (names, labels) = match self.schema {
            Schema::Gpuscale => (&["gpu_up"][..], "instance,uuid"),
            Schema::Dcgm | Schema::Vertex => (&DCGM_GPU_SERIES[..], "instance,uuid,UUID,GPU_I_ID"),
        };
        let scraped_at = |name: &&str| {
            format!("timestamp({} offset {REMOTE_WRITE_SPREAD}s)", self.select(name, ""))
        };
        let scrapes: Vec<_> = names.iter().map(scraped_at).collect();
        let latest = format!("max by ({labels}) ({})", scrapes.join(" or "));
        format!("({times} < on ({labels}) group_left () {latest})")
    }

    /// Leaves out the series of scrape targets that no replica of Prometheus reaches.
    ///
    /// Where nothing marks them stale, their last samples would linger.
    pub fn of_live_targets(&self, series: &str) -> String {
        let up = self.select_any("up", &[]);
        format!("(({series}) unless on (job, instance) max by (job, instance) ({up}) == 0)")
    }

    /// The newest sample of each gauge, unless that is stale or older than `max_age`.
    pub(super) fn newest(&self, selector: &str) -> String {
        format!("(last_over_time({selector}[{}s]) and {selector})", self.max_age.ceil())
    }

    /// `None` where the schema has nothing to say.
    pub(super) fn about_gpus(&self, question: GpuQuestion) -> Option<String> {
        let age = |name| format!("time() - timestamp({})", self.select(name, ""));
        let selected: Vec<_> = self.selected.iter().map(String::as_str).collect();
        let inventory = |ages: String| by("min", &selected, self.of_live_targets(&ages));
        Some(match (question, self.schema) {
            // A GPU in MIG mode is its instances.
            (GpuQuestion::Inventory, Schema::Gpuscale) => {
                let (whole, instances) = (age("gpu_up"), age("gpu_mig_info"));
                inventory(format!("{whole} unless on (uuid) ({instances}) or {instances}"))
            }
            (GpuQuestion::Inventory, Schema::Dcgm) => {
                inventory(DCGM_GPU_SERIES.map(age).join(" or "))
            }
            (GpuQuestion::Inventory, Schema::Vertex) => {
                let kept = [&selected[..], &["endpoint_id", "deployed_model_id"]].concat();
                by("min", &kept, as_one_gpu(&age(VERTEX_DUTY_CYCLE)))
            }
            (GpuQuestion::Lost | GpuQuestion::Owners, Schema::Vertex) => return None,
            (GpuQuestion::Mean(GpuMetric::Memory, _), Schema::Vertex)
                if self.memory_sizes.is_empty() =>
            {
                return None;
            }
            (GpuQuestion::Lost, Schema::Gpuscale) => {
                by("max", &[], format!("{} == 0", self.select("gpu_up", "")))
            }
            (GpuQuestion::Lost, Schema::Dcgm) => return None,
            (GpuQuestion::Owners, Schema::Gpuscale) => by(
                "count",
                &[OUR_OWNER.namespace, OUR_OWNER.pod],
                self.current(&self.select("gpu_owner_info", r#"owner_pod!="""#)),
            ),
            (GpuQuestion::Owners, Schema::Dcgm) => {
                let [duty, memory] =
                    DCGM_GPU_SERIES.map(|name| self.current(&self.select(name, "")));
                by("count", &dcgm_owner_labels(), format!("{duty} or {memory}"))
            }
            (GpuQuestion::Mean(GpuMetric::DutyCycle, window), Schema::Gpuscale) => {
                by("max", &[], self.plain_duty_cycle(window))
            }
            (GpuQuestion::Mean(metric, window), _) => by("max", &[], self.mean(metric, window)),
        })
    }

    /// The means that [`GpuQuestion::Mean`] may have left out; `None` where it gives all there are.
    pub(super) fn remaining_means(&self, metric: GpuMetric, window: Window) -> Option<String> {
        let is_in_two_steps = (metric, self.schema) == (GpuMetric::DutyCycle, Schema::Gpuscale);
        is_in_two_steps.then(|| by("max", &[], self.duty_cycle(window)))
    }

    /// From 0 to 1 for each GPU or MIG instance, with all of its labels.
    pub fn mean(&self, metric: GpuMetric, window: Window) -> String {
        let Window(seconds) = window;
        let select = |name: &str| self.select(name, "");
        // A window shorter than the scrape interval may hold no sample; the newest then stands in.
        let average = |selector: String| {
            let newest = if self.schema == Schema::Vertex {
                selector.clone()
            } else {
                self.newest(&selector)
            };
            format!("(avg_over_time({selector}[{seconds}s]) or {newest})")
        };

        match (metric, self.schema) {
            (GpuMetric::DutyCycle, Schema::Gpuscale) => self.duty_cycle(window),
            (GpuMetric::Memory, Schema::Gpuscale) => with_instances(|prefix| {
                let [used, total] =
                    ["used", "total"].map(|part| select(&format!("{prefix}_memory_{part}_bytes")));
                format!("{} / {}", average(used), self.current(&total))
            }),
            (GpuMetric::DutyCycle, Schema::Vertex) => {
                as_one_gpu(&average(select(VERTEX_DUTY_CYCLE)))
            }
            (GpuMetric::Memory, Schema::Vertex) => {
                let share = |(endpoint, size): (&String, &Bytes)| {
                    let used =
                        self.select(VERTEX_MEMORY, &format!("endpoint_id={}", quoted(endpoint)));
                    format!("{} / {}", average(used), size.0)
                };
                as_one_gpu(&self.memory_sizes.iter().map(share).collect::<Vec<_>>().join(" or "))
            }
            (GpuMetric::DutyCycle, Schema::Dcgm) => {
                let (whole, instance) = (
                    self.select("DCGM_FI_DEV_GPU_UTIL", r#"GPU_I_ID="""#),
                    self.select("DCGM_FI_PROF_GR_ENGINE_ACTIVE", r#"GPU_I_ID!="""#),
                );
                // One wild sample would poison the mean; the last clause drops series of pods that have left.
                let sane = format!(
                    "{} / 100 unless max_over_time({whole}[{seconds}s]) > 100",
                    average(whole.clone())
                );
                format!(
                    "(({sane}) and {} or {} and {})",
                    self.current(&whole),
                    average(instance.clone()),
                    self.current(&instance)
                )
            }
            (GpuMetric::Memory, Schema::Dcgm) => {
                let [used, free, reserved] = ["USED", "FREE", "RESERVED"]
                    .map(|part| select(&format!("DCGM_FI_DEV_FB_{part}")));
                format!(
                    "({} / ({used} + {free} + {reserved} or {used} + {free}) unless {})",
                    average(used.clone()),
                    self.outdated(&used)
                )
            }
        }
    }

    /// The labels that may hold a GPU's UUID, the usual one first.
    pub fn uuid_labels(&self) -> &'static [&'static str] {
        if self.schema == Schema::Dcgm { &["UUID", "uuid"] } else { &["uuid"] }
    }

    /// Keeps the series of `gpus` whose GPU is held, at that time, by a pod whose name matches `pattern`.
    pub fn held_by(&self, gpus: &str, namespace: &str, pattern: &str) -> String {
        let owners = self.owners(namespace, pattern);
        let seen_at: Vec<_> = owners.iter().map(|owner| format!("timestamp({owner})")).collect();
        let seen_at = format!("({})", seen_at.join(" or "));
        let current = format!("{seen_at} unless {}", self.before_latest_scrape(&seen_at));
        format!("({gpus}) and on ({}) ({current})", IDENTITY.join(","))
    }

    /// Selectors of the series that tie GPUs to pods whose name matches `pattern`.
    pub fn owners(&self, namespace: &str, pattern: &str) -> Vec<String> {
        let (names, spellings) = match self.schema {
            Schema::Gpuscale => (&["gpu_owner_info"][..], &[OUR_OWNER][..]),
            Schema::Dcgm | Schema::Vertex => (&DCGM_GPU_SERIES[..], DCGM_OWNERS.as_flattened()),
        };
        let (namespace, pattern) = (quoted(namespace), quoted(pattern));
        let mut selectors = Vec::new();
        for OwnerLabels { namespace: its_namespace, pod: its_pod, .. } in spellings {
            let matcher = format!("{its_namespace}={namespace},{its_pod}=~{pattern}");
            selectors.extend(names.iter().map(|name| self.select(name, &matcher)));
        }
        selectors
    }

    /// A 0 for each `replica`, which is a list of labels, whose page was empty at the last scrape.
    ///
    /// A replica with a target that is down is left out, since that may be its real page.
    pub fn empty_pages(&self, replica: &str) -> String {
        let [samples, up] = ["scrape_samples_scraped", "up"].map(|name| self.select_any(name, &[]));
        let all_up = format!("min by ({replica}) (max by ({replica}, job, instance) ({up})) == 1");
        format!("(max by ({replica}) ({} == 0 and {up} == 1) and {all_up})", self.newest(&samples))
    }

    /// A counter's rate. A window too short for two samples gives way to the last two.
    pub fn rate(&self, counter: &str, Window(seconds): Window) -> String {
        let last_two = (2.0 * self.max_age).ceil();
        format!("(rate({counter}[{seconds}s]) or irate({counter}[{last_two}s]))")
    }

    /// Those of `series` that were in the latest scrape of their target, if that is recent.
    ///
    /// A target's series, and all copies of them, agree in the labels `same`. The values mean nothing.
    pub fn latest(&self, series: &str, same: &str) -> String {
        if self.over_range {
            // They may be counters, so `newest` will not do. The server's own lookback bounds their age.
            return series.into();
        }
        let scraped =
            format!("max by ({same}) (timestamp({series} offset {REMOTE_WRITE_SPREAD}s))");
        format!(
            "(timestamp({series}) > time() - {} unless timestamp({series}) < on ({same}) group_left () {scraped})",
            self.max_age
        )
    }

    /// A gauge's mean over the window, for series that have a recent sample.
    ///
    /// Copies of a series agree in the labels `same`. An older sample stands in only if no copy has
    /// one in the window, so that a dead replica of Prometheus does not speak for a live one.
    pub fn fresh_mean(&self, series: &str, same: &str, Window(seconds): Window) -> String {
        let mean = format!("avg_over_time({series}[{seconds}s])");
        // `or on` would say the same, but VictoriaMetrics fills an empty series from any of its group.
        let mean = format!("{mean} or ({series} unless on ({same}) {mean})");
        if self.over_range {
            return format!("(({mean}) and {})", self.newest(series));
        }
        format!("(({mean}) and time() - timestamp({series}) < {})", self.max_age)
    }
}

/// Aggregates the series of each GPU and exporter, and keeps `labels` too.
fn by(function: &str, labels: &[&str], expression: String) -> String {
    let kept: BTreeSet<_> = IDENTITY.iter().chain(&[EXPORTER]).chain(labels).copied().collect();
    format!("{function} by ({}) ({expression})", Vec::from_iter(kept).join(","))
}

/// Joins the series of whole GPUs and of MIG instances. `each` is given the prefix of their names.
pub(super) fn with_instances(each: impl Fn(&str) -> String) -> String {
    format!("{} or {}", each("gpu"), each("gpu_mig"))
}

/// A regular expression that matches `value`, and little else.
pub(in crate::source) fn as_pattern(value: &str) -> String {
    value.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', ".")
}

/// Leaves one series for each GPU, however many exporters, scrape jobs or servers show it.
pub(in crate::source) fn once_each(gpus: &str) -> String {
    format!(
        r#"max by (uuid,mig) (label_join(label_replace({gpus}, "uuid", "$1", "UUID", "(.+)"), "mig", "", "mig_instance", "GPU_I_ID"))"#
    )
}

fn dcgm_owner_labels() -> Vec<&'static str> {
    DCGM_OWNERS.as_flattened().iter().flat_map(|owner| [owner.namespace, owner.pod]).collect()
}

/// Gives each Vertex replica the label that tells GPUs apart.
fn as_one_gpu(expression: &str) -> String {
    format!(
        r#"label_join({expression}, "uuid", "/", "endpoint_id", "deployed_model_id", "replica_id")"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_selector_of_every_query_carries_the_scope() {
        let scope: Labels = [("cluster", "prod")].into_iter().collect();
        let means = [GpuMetric::DutyCycle, GpuMetric::Memory]
            .map(|metric| GpuQuestion::Mean(metric, Window(60)));
        for schema in [Schema::Gpuscale, Schema::Dcgm] {
            let queries = Queries::new(schema, &scope, BTreeSet::new(), None);
            let questions = [GpuQuestion::Inventory, GpuQuestion::Lost, GpuQuestion::Owners];
            let asked = questions.into_iter().chain(means).map(|one| queries.about_gpus(one));
            let remaining = queries.remaining_means(GpuMetric::DutyCycle, Window(60));
            for query in asked.chain([remaining]).flatten() {
                let metrics = ["gpu_", "DCGM_", "(up{"]
                    .map(|name| query.matches(name).count())
                    .iter()
                    .sum::<usize>();
                assert_eq!(query.matches(r#"{cluster="prod""#).count(), metrics, "{query}");
            }
        }
    }

    #[test]
    fn the_parts_of_a_fleet_leave_no_gpu_out_and_keep_every_targets_health() {
        let whole = Queries::new(Schema::Gpuscale, &Labels::default(), BTreeSet::new(), None);
        let parts = [0, 1, 2, 3].map(|index| whole.part(index, 4).select("m", ""));
        let expected =
            [r#"=~".*[0123]""#, r#"=~".*[4567]""#, r#"=~".*[89ab]""#, r#"!~".*[0123456789ab]""#];
        assert_eq!(parts, expected.map(|matcher| format!("m{{uuid{matcher}}}")));
        assert!(whole.part(0, 4).about_gpus(GpuQuestion::Inventory).unwrap().contains("(up{})"));
    }
}
