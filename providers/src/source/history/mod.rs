//! A service's past, from Prometheus' range queries.

mod traffic;

use std::collections::BTreeMap;

use gpuscale_clients::fault::Fault;
use gpuscale_engine::labels::LabelName;
use gpuscale_engine::observe::{Answer, GpuChoice, GpuMetric, PastBatches};
use gpuscale_engine::scaling::{PastPoint, Server, ServerMetric, SignalSource};
use gpuscale_engine::units::{Seconds, Timestamp};

use super::prometheus::{Queries, as_pattern, once_each};
use super::{Point, Prometheus, Window, presets};

const NO_SERIES: &str = "vector(0) > 0";

/// Where a query starts and ends, and its step.
#[derive(Clone, Copy)]
pub struct Period {
    pub start: Timestamp,
    pub end: Timestamp,
    pub step: Seconds,
}

impl Period {
    pub fn ending(end: Timestamp, length: Seconds, step: Seconds) -> Self {
        Self { start: end - length, end, step }
    }
}

/// How to find one service's series in the past, when its replicas are known only by the form of their names.
pub struct ServiceSeries<'a> {
    pub gpus: &'a GpuChoice,
    /// The namespace of its replicas, if they are pods.
    pub namespace: Option<&'a str>,
    /// A regular expression for the names of its replicas.
    pub replica_pattern: Option<String>,
    pub average_over: Seconds,
}

impl ServiceSeries<'_> {
    /// Reads the service's duty cycle and size. Times with no reading are left out.
    pub async fn duty_cycle(
        &self,
        prometheus: &Prometheus,
        gpus_per_replica: u32,
        period: Period,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Vec<PastPoint>, Fault> {
        let gpus = once_each(&self.own_gpus(prometheus, GpuMetric::DutyCycle, period).await?);
        let means =
            points(prometheus, &format!("avg({gpus})"), period, &|done| progress(done / 2.0))
                .await?;
        let counts = points(prometheus, &format!("count({gpus})"), period, &|done| {
            progress(0.5 + done / 2.0)
        })
        .await?;
        let counts: BTreeMap<_, _> =
            counts.into_iter().map(|count| (count.time.0.to_bits(), count.value)).collect();
        let with_size = |mean: Point| {
            let ready = counts.get(&mean.time.0.to_bits())? / f64::from(gpus_per_replica);
            Some(PastPoint { time: mean.time, ready, duty_cycle: mean.value })
        };
        Ok(means.into_iter().filter_map(with_size).collect())
    }

    /// Reads a signal's mean over the replicas; `None` for a total that is not known replica by replica.
    pub async fn per_replica(
        &self,
        prometheus: &Prometheus,
        source: &SignalSource,
        period: Period,
    ) -> Result<Option<Vec<f64>>, Fault> {
        let window = self.window(period);
        let each = match source {
            SignalSource::Gpu(metric) => {
                once_each(&self.own_gpus(prometheus, *metric, period).await?)
            }
            SignalSource::Query { promql, replica_label: Some(_) } => promql.clone(),
            SignalSource::Preset { server, metric, replica_label } => {
                let label = presets::replica_label(replica_label);
                let Some(queries) = self.own_servers(prometheus, label) else { return Ok(None) };
                presets::query(*server, *metric, label, &queries, window)
            }
            _ => return Ok(None),
        };
        // The line breaks keep a comment in a user's query from swallowing the bracket.
        let past = points(prometheus, &format!("avg(\n{each}\n)"), period, &|_| {}).await?;
        Ok(Some(past.into_iter().map(|point| point.value).collect()))
    }

    /// Reads how many requests its servers ran at once; `None` if they cannot be told from others'.
    pub async fn batches(
        &self,
        prometheus: &Prometheus,
        server: Server,
        replica_label: &Option<LabelName>,
        period: Period,
    ) -> Result<Option<PastBatches>, Fault> {
        let label = presets::replica_label(replica_label);
        let Some(queries) = self.own_servers(prometheus, label) else { return Ok(None) };
        let [running, waiting] = [ServerMetric::Running, ServerMetric::Waiting]
            .map(|metric| presets::query(server, metric, label, &queries, self.window(period)));
        let values = async |promql: String| {
            let past = points(prometheus, &promql, period, &|_| {}).await?;
            Ok::<_, Fault>(past.into_iter().map(|point| point.value).collect())
        };
        Ok(Some(PastBatches {
            running: values(format!("max({running})")).await?,
            running_beside_a_queue: values(format!("max(({running}) and ({waiting}) >= 1)"))
                .await?,
        }))
    }

    /// Narrows queries to the service's own servers; `None` if they cannot be told from others'.
    fn own_servers(&self, prometheus: &Prometheus, label: &str) -> Option<Queries> {
        let queries = match &self.replica_pattern {
            Some(pattern) => prometheus.queries.matching(label, &format!("{pattern}([.:].*)?")),
            None if self.gpus.matchers.is_empty() => return None,
            None => prometheus.queries.narrowed(&self.gpus.matchers),
        };
        let queries = queries.over_range();
        Some(match self.namespace {
            Some(namespace) => queries.matching("namespace", &format!("{namespace}|")),
            None => queries,
        })
    }

    /// The time that each point is the mean of: a whole step at the least.
    fn window(&self, period: Period) -> Window {
        Window::from(Seconds(self.average_over.0.max(period.step.0)))
    }

    /// Writes PromQL with one series for each GPU that was the service's.
    async fn own_gpus(
        &self,
        prometheus: &Prometheus,
        metric: GpuMetric,
        period: Period,
    ) -> Result<String, Fault> {
        let window = self.window(period);
        let queries = prometheus.queries.narrowed(&self.gpus.matchers);
        match (&self.gpus.replica_label, &self.replica_pattern, self.namespace) {
            _ if !self.gpus.matchers.is_empty() => Ok(queries.mean(metric, window)),
            (Some(label), Some(pattern), _) => Ok(queries
                .matching(label.as_str(), &format!("{pattern}([.:].*)?"))
                .mean(metric, window)),
            (None, Some(pattern), Some(namespace)) => {
                // Asking first which GPUs those were spares the server the whole fleet's past, for each rule.
                let held =
                    gpus_ever_held(prometheus, &queries.owners(namespace, pattern), period).await?;
                let mut each = Vec::new();
                for &label in queries.uuid_labels() {
                    let uuids: Vec<_> = held
                        .series
                        .iter()
                        .filter_map(|gpu| gpu.labels.get(label))
                        .map(as_pattern)
                        .collect();
                    if !uuids.is_empty() {
                        let of_those = queries.matching(label, &uuids.join("|"));
                        each.push(of_those.held_by(
                            &of_those.mean(metric, window),
                            namespace,
                            pattern,
                        ));
                    }
                }
                Ok(if each.is_empty() { NO_SERIES.into() } else { each.join(" or ") })
            }
            _ => Err(Fault::invalid(
                "its past GPUs cannot be told from others'; give the rule `gpus` matchers",
            )),
        }
    }
}

/// Finds the UUID of each GPU that one of the selectors `owners` matched at any time in `period`.
async fn gpus_ever_held(
    prometheus: &Prometheus,
    owners: &[String],
    period: Period,
) -> Result<Answer, Fault> {
    let seconds = (period.end - period.start).0.ceil();
    let ever: Vec<_> =
        owners.iter().map(|owner| format!("last_over_time({owner}[{seconds}s])")).collect();
    let promql = format!("count by (uuid, UUID) ({})", ever.join(" or "));
    prometheus.at(&promql, period.end).await
}

/// Reads a query that gives one series.
async fn points(
    prometheus: &Prometheus,
    promql: &str,
    period: Period,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Vec<Point>, Fault> {
    let mut range = prometheus.range(promql, period, progress).await?;
    Ok(range.pop_first().map(|(_, points)| points).unwrap_or_default())
}
