//! Prometheus, and anything else that speaks its query API.

mod case;
mod copies;
mod duty_cycle;
mod lanes;
mod queries;
mod reply;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use case::Case;
pub(super) use copies::Counted;
use gpuscale_clients::fault::{Fault, FaultKind};
use gpuscale_clients::net::{Address, Auth, Client, Headers, Reply, Tls};
use gpuscale_engine::labels::{self, Labels};
use gpuscale_engine::observe::fleet::{EXPORTER, IDENTITY};
use gpuscale_engine::observe::{Answer, GpuMetric};
use gpuscale_engine::units::{Bytes, Seconds, Timestamp};
use lanes::Lanes;
pub(super) use queries::{Queries, as_pattern, once_each};
pub use reply::{Point, Range};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::history::Period;
use super::{Copies, GpuQuestion, Question, Window, presets};

/// Prometheus runs 20 queries at once by default, and we have four of our own.
const USERS_QUERIES_AT_ONCE: usize = 16;
/// After a reply about GPUs that is larger than this, the fleet is asked about in more parts.
const COMFORTABLE_REPLY_BYTES: usize = 8 << 20;
/// With a longer list of exporters, a query asks about them all. Each selector repeats the list, and
/// VictoriaMetrics refuses a query of over 16 KiB.
const LONGEST_EXPORTER_LIST_BYTES: usize = 500;
const RANGE_QUERIES_AT_ONCE: usize = 2;
/// Cloud Monitoring may show Vertex's samples this late.
const VERTEX_DELAY: Seconds = Seconds(360.0);
const RANGE_DEADLINE: Duration = Duration::from_secs(120);
/// Prometheus refuses more than 11,000 points in one series.
const POINTS_PER_QUERY: f64 = 10_000.0;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrometheusConfig {
    /// With any path prefix.
    url: Address,
    /// Whose GPU series it has.
    #[serde(default)]
    metrics: queries::Schema,
    /// Added to every query that we generate.
    #[serde(default, deserialize_with = "labels::matchers")]
    labels: Labels,
    /// The deadline of one query.
    timeout: Option<Seconds>,
    /// How many of the rules' own queries run at a time.
    queries_at_once: Option<NonZeroU16>,
    /// A sample older than this is no reading.
    max_age: Option<Seconds>,
    /// How long a GPU sample takes to arrive. GPUs are read as they were this long ago.
    delay: Option<Seconds>,
    /// With `metrics: vertex`: the GPU memory of one replica, by endpoint id.
    #[serde(default)]
    gpu_memory: BTreeMap<String, Bytes>,
    auth: Option<Auth>,
    #[serde(default)]
    tls: Tls,
    #[serde(default)]
    headers: Headers,
    /// Sent with every query.
    #[serde(default)]
    params: BTreeMap<String, String>,
}

impl From<Address> for PrometheusConfig {
    fn from(url: Address) -> Self {
        Self {
            url,
            metrics: Default::default(),
            labels: Labels::default(),
            timeout: None,
            queries_at_once: None,
            max_age: None,
            delay: None,
            gpu_memory: BTreeMap::new(),
            auth: None,
            tls: Tls::default(),
            headers: Headers::default(),
            params: BTreeMap::new(),
        }
    }
}

impl PrometheusConfig {
    pub fn reads_vertex(&self) -> bool {
        self.metrics == queries::Schema::Vertex
    }

    /// Whether it is Azure Monitor, to which labels that differ only in case are the same.
    fn ignores_case(&self) -> bool {
        let host = self.url.url().host_str().unwrap_or_default();
        matches!(self.auth, Some(Auth::Azure { .. })) || host.contains(".prometheus.monitor.azure.")
    }

    /// Whether the share of memory in use cannot be worked out for these series.
    pub fn lacks_memory_size(&self, series: &Labels) -> bool {
        self.reads_vertex()
            && series.get("endpoint_id").is_some_and(|id| !self.gpu_memory.contains_key(id))
    }
}

pub struct Prometheus {
    address: Address,
    client: Client,
    params: BTreeMap<String, String>,
    /// Seconds.
    delay: f64,
    deadline: Duration,
    pub(super) ignores_case: bool,
    pub queries: Queries,
    /// Into how many parts the fleet is split, so that each reply is of a size to read.
    parts: AtomicUsize,
    users_queries: Lanes,
    range_queries: Semaphore,
}

impl Prometheus {
    /// `selected` are the labels of GPU series that rules select on.
    pub fn new(config: &PrometheusConfig, selected: BTreeSet<String>) -> Self {
        Self {
            address: config.url.clone(),
            client: Client::new(&config.auth, &config.tls, &config.headers),
            params: config.params.clone(),
            delay: config
                .delay
                .or(config.reads_vertex().then_some(VERTEX_DELAY))
                .map_or(0.0, |delay| delay.0),
            deadline: config.timeout.unwrap_or(Seconds(10.0)).duration(),
            ignores_case: config.ignores_case(),
            queries: Queries::new(config.metrics, &config.labels, selected, config.max_age)
                .with_memory_sizes(&config.gpu_memory),
            parts: AtomicUsize::new(1),
            users_queries: Lanes::new(
                config.queries_at_once.map_or(USERS_QUERIES_AT_ONCE, |count| count.get().into()),
            ),
            range_queries: Semaphore::new(RANGE_QUERIES_AT_ONCE),
        }
    }

    pub(super) fn max_age(&self) -> f64 {
        self.queries.max_age + self.delay
    }

    pub async fn answer(&self, question: &Question) -> Result<Answer, Fault> {
        let answer = match question {
            Question::Gpus(question) => self.about_gpus(*question).await,
            Question::Preset { server, metric, window, label } => {
                self.instant(&presets::query(*server, *metric, label, &self.queries, *window)).await
            }
            Question::Traffic(question) => match question.promql(&self.queries, "") {
                Some(promql) => self.instant(&promql).await,
                None => Ok(Answer::default()),
            },
            // A wait for its turn is not the server's fault.
            Question::Query(promql) => {
                self.users_queries.run(promql, async || self.instant(promql).await).await?
            }
        };
        answer.map_err(|fault| self.blame(fault))
    }

    /// See [`Source::remaining_means`](super::Source::remaining_means).
    pub(super) async fn remaining_means(
        &self,
        metric: GpuMetric,
        window: Window,
        exporters: &BTreeSet<&str>,
    ) -> Result<Answer, Fault> {
        let list = exporters.iter().copied().map(as_pattern).collect::<Vec<_>>().join("|");
        let mut queries = self.queries.clone();
        if list.len() <= LONGEST_EXPORTER_LIST_BYTES {
            // The flag lets a dot match a line break too.
            queries = queries.matching(EXPORTER, &format!("(?s){list}"));
        }
        let answer = self.in_parts(&queries, |part| part.remaining_means(metric, window)).await;
        answer.map_err(|fault| self.blame(fault))
    }

    /// Looks for series behind a question that are stored more than once.
    pub(super) async fn copies(&self, question: &Question) -> Result<Option<Copies>, Fault> {
        let counted = match question {
            Question::Gpus(_) => {
                let identity = IDENTITY.join(",");
                self.queries.one_for_each_gpu().map(|series| Counted { series, identity })
            }
            Question::Preset { server, label, .. } => {
                Some(presets::queue_series(*server, label, &self.queries))
            }
            Question::Traffic(_) | Question::Query(_) => None,
        };
        let Some(counted) = counted else { return Ok(None) };
        self.copies_of(counted).await.map_err(|fault| self.blame(fault))
    }

    async fn about_gpus(&self, question: GpuQuestion) -> Result<Answer, Fault> {
        let mut answer = self.in_parts(&self.queries, |part| part.about_gpus(question)).await?;
        if question == GpuQuestion::Inventory {
            for age in &mut answer.series {
                age.value += self.delay;
            }
        }
        Ok(answer)
    }

    /// Asks about the GPUs of `whole`, in as many parts as it takes to stay under the limit of a reply.
    ///
    /// `promql_for` writes the query for one part.
    async fn in_parts(
        &self,
        whole: &Queries,
        promql_for: impl Fn(&Queries) -> Option<String>,
    ) -> Result<Answer, Fault> {
        loop {
            let parts = self.parts.load(Ordering::Relaxed);
            let queries = (0..parts).filter_map(|index| promql_for(&whole.part(index, parts)));
            match self.joined(queries.collect()).await {
                Err(fault) if fault.is_over_reply_limit() && self.split_further(parts) => {}
                answer => return answer,
            }
        }
    }

    /// Asks in twice as many `parts` from now on, and says whether that can be done.
    fn split_further(&self, parts: usize) -> bool {
        let more = (2 * parts).min(self.queries.most_parts());
        self.parts.fetch_max(more, Ordering::Relaxed);
        more > parts
    }

    /// Runs the query of each part of the fleet, one after the other.
    async fn joined(&self, parts: Vec<String>) -> Result<Answer, Fault> {
        let mut whole = Answer::default();
        for promql in &parts {
            let time = format!("{:.3}", gpuscale_clients::clock::now().0 - self.delay);
            let mut form = vec![("query", promql.as_str())];
            if self.delay > 0.0 {
                form.push(("time", &time));
            }
            let reply = self.post("query", &form, self.deadline).await?;
            if reply.body.len() > COMFORTABLE_REPLY_BYTES {
                self.split_further(parts.len());
            }
            whole.extend(reply::instant(&reply, self.case(promql))?);
        }
        Ok(whole)
    }

    async fn instant(&self, promql: &str) -> Result<Answer, Fault> {
        reply::instant(
            &self.post("query", &[("query", promql)], self.deadline).await?,
            self.case(promql),
        )
    }

    fn case<'a>(&self, query: &'a str) -> Case<'a> {
        if self.ignores_case { Case::Ignored { query } } else { Case::Exact }
    }

    /// Evaluates `promql` at one moment of the past.
    ///
    /// A range of one point will not do: VictoriaMetrics leaves out those of the last 30 seconds.
    pub async fn at(&self, promql: &str, time: Timestamp) -> Result<Answer, Fault> {
        let _turn = self.range_queries.acquire().await;
        let form = [("query", promql), ("time", &format!("{:.3}", time.0))];
        let reply = self.post("query", &form, RANGE_DEADLINE).await;
        reply
            .and_then(|reply| reply::instant(&reply, self.case(promql)))
            .map_err(|fault| self.blame(fault))
    }

    /// Reads the samples of a selector as they were stored, in the `length` of time before `end`.
    pub async fn samples(
        &self,
        selector: &str,
        end: Timestamp,
        length: Seconds,
    ) -> Result<Range, Fault> {
        let (promql, time) = (format!("{selector}[{}s]", length.0.ceil()), format!("{:.3}", end.0));
        let reply =
            self.post("query", &[("query", &promql), ("time", &time)], RANGE_DEADLINE).await;
        let mut samples = Range::default();
        reply
            .and_then(|reply| reply::extend(&mut samples, &reply, self.case(&promql)))
            .map_err(|fault| self.blame(fault))?;
        Ok(samples)
    }

    /// Evaluates `promql` at every step of `period`, in as many requests as that takes.
    /// `progress` is told the share that is done.
    pub async fn range(
        &self,
        promql: &str,
        period: Period,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Range, Fault> {
        let _turn = self.range_queries.acquire().await;
        let range = self.range_with(promql, period, &[], progress).await?;
        let is_off_step = |point: &Point| {
            let steps = (point.time - period.start).0 / period.step.0;
            (steps - steps.round()).abs() * period.step.0 > 1.0
        };
        if !range.values().filter_map(|points| points.first()).any(is_off_step) {
            return Ok(range);
        }
        // VictoriaMetrics moves the steps to suit its cache. Other servers may refuse this parameter.
        self.range_with(promql, period, &[("nocache", "1")], progress).await
    }

    async fn range_with(
        &self,
        promql: &str,
        period: Period,
        parameters: &[(&str, &str)],
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Range, Fault> {
        let (start, end, step) = (period.start.0, period.end.0, period.step.0);
        let (mut range, mut from) = (Range::default(), start);
        while from <= end {
            let to = (from + step * (POINTS_PER_QUERY - 1.0)).min(end);
            let [first, last, each] = [from, to, step].map(|seconds| format!("{seconds:.3}"));
            let form = [("query", promql), ("start", &first), ("end", &last), ("step", &each)];
            let reply =
                self.post("query_range", &[&form, parameters].concat(), RANGE_DEADLINE).await;
            reply
                .and_then(|reply| reply::extend(&mut range, &reply, self.case(promql)))
                .map_err(|fault| self.blame(fault))?;
            progress((to - start) / (end - start).max(1.0));
            from = to + step;
        }
        Ok(range)
    }

    async fn post(
        &self,
        call: &str,
        form: &[(&str, &str)],
        deadline: Duration,
    ) -> Result<Reply, Fault> {
        // The server should give up when we do, and not go on working for nobody.
        let timeout = format!("{}ms", deadline.as_millis());
        let mut form = [form, &[("timeout", timeout.as_str())]].concat();
        form.extend(self.params.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let url = self.address.join(["api", "v1", call]);
        self.client.send(|http| http.post(url).form(&form), None, deadline).await
    }

    fn blame(&self, fault: Fault) -> Fault {
        let advice = if fault.kind == FaultKind::Denied { "; check `prometheus.auth`" } else { "" };
        Fault { message: fault.message + advice, ..fault }
            .context(format_args!("Prometheus at {}", self.address))
    }
}
