//! Where readings come from. A source answers questions; it knows nothing of rules.

mod cached;
mod exporters;
pub mod exposition;
pub mod history;
pub mod presets;
mod prometheus;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use cached::CachedSource;
pub use exporters::ExporterConfig;
use exporters::Exporters;
use gpuscale_clients::fault::Fault;
use gpuscale_engine::labels::Labels;
use gpuscale_engine::observe::{Answer, GpuMetric};
use gpuscale_engine::scaling::{Server, ServerMetric};
use gpuscale_engine::units::Seconds;
use presets::traffic::TrafficQuestion;
pub use prometheus::{Point, Prometheus, PrometheusConfig, Range};

/// All that a source is built from. A reload keeps the source, and what it has gathered, while this is equal.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceSettings {
    pub prometheus: Option<PrometheusConfig>,
    pub exporters: Vec<ExporterConfig>,
    /// The labels of GPU series that are selected on, and that the inventory must therefore keep.
    pub selected_labels: BTreeSet<String>,
    /// The time between ticks.
    pub interval: Duration,
    /// The longest time that any reading is averaged over.
    pub longest_average: Duration,
}

/// A time to average over, in whole seconds so that it can be a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window(pub u32);

impl From<Seconds> for Window {
    fn from(seconds: Seconds) -> Self {
        Self((seconds.0.ceil() as u32).max(1))
    }
}

/// Questions about every GPU at once, so that their number does not grow with the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GpuQuestion {
    /// Every GPU, with the labels that rules select on; the value is the age of its last sample.
    Inventory,
    /// The GPUs that are known but do not answer.
    Lost,
    /// One series for each pod that holds a GPU.
    Owners,
    Mean(GpuMetric, Window),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Gpus(GpuQuestion),
    /// One series for each replica of every such server, by namespace and `label`.
    Preset {
        server: Server,
        metric: ServerMetric,
        window: Window,
        label: String,
    },
    /// What a latency goal is measured by, for each replica.
    Traffic(TrafficQuestion),
    /// A user's own PromQL.
    Query(String),
}

/// Things that several series show.
#[derive(Debug, PartialEq)]
pub struct Copies {
    /// How many such things there are.
    pub count: usize,
    /// The labels in which the series of one of them differ.
    pub differ_in: BTreeSet<String>,
}

impl Copies {
    /// `example` has the labels of each series of one such thing.
    fn like<'a>(count: usize, example: impl Iterator<Item = &'a Labels>) -> Self {
        let example: Vec<_> = example.collect();
        let differs = |(name, value): &(&str, &str)| {
            example.iter().any(|labels| labels.get(name) != Some(value))
        };
        let pairs = example.iter().flat_map(|labels| labels.iter());
        Self { count, differ_in: pairs.filter(differs).map(|(name, _)| name.into()).collect() }
    }
}

#[async_trait]
pub trait Source: Send + Sync {
    async fn ask(&self, question: &Question) -> Result<Answer, Fault>;

    /// A closer look at these exporters, some of whose GPUs [`GpuQuestion::Mean`] left out.
    ///
    /// Most sources give every mean at once, and have no more.
    async fn remaining_means(
        &self,
        _metric: GpuMetric,
        _window: Window,
        _exporters: &BTreeSet<&str>,
    ) -> Result<Answer, Fault> {
        Ok(Answer::default())
    }

    /// The age in seconds past which a sample says nothing of the present.
    fn max_age(&self) -> f64;

    /// Whether it ignores the case of its GPU series' label values, and gives them in lower case.
    fn ignores_case(&self) -> bool {
        false
    }

    /// Looks for things behind a question that several series show. Each counts once in the answer.
    async fn copies(&self, _question: &Question) -> Result<Option<Copies>, Fault> {
        Ok(None)
    }

    /// The server that holds the past, if there is one.
    fn history(&self) -> Option<&Prometheus> {
        None
    }
}

/// Exporters answer for the GPUs where there are any; Prometheus answers the rest.
struct Configured {
    prometheus: Option<Prometheus>,
    exporters: Option<Exporters>,
}

/// Sets a source up. It does no I/O.
pub fn connect(settings: &SourceSettings) -> Arc<dyn Source> {
    let prometheus = |config| Prometheus::new(config, settings.selected_labels.clone());
    Arc::new(Configured {
        prometheus: settings.prometheus.as_ref().map(prometheus),
        exporters: (!settings.exporters.is_empty()).then(|| Exporters::new(settings)),
    })
}

#[async_trait]
impl Source for Configured {
    async fn ask(&self, question: &Question) -> Result<Answer, Fault> {
        match (question, &self.exporters, &self.prometheus) {
            (Question::Gpus(question), Some(exporters), _) => Ok(exporters.answer(*question).await),
            (_, _, Some(prometheus)) => prometheus.answer(question).await,
            _ => Err(Fault::invalid("no `prometheus` is configured")),
        }
    }

    async fn remaining_means(
        &self,
        metric: GpuMetric,
        window: Window,
        exporters: &BTreeSet<&str>,
    ) -> Result<Answer, Fault> {
        match (&self.exporters, &self.prometheus) {
            (None, Some(prometheus)) => prometheus.remaining_means(metric, window, exporters).await,
            _ => Ok(Answer::default()),
        }
    }

    async fn copies(&self, question: &Question) -> Result<Option<Copies>, Fault> {
        match (question, &self.exporters, &self.prometheus) {
            (Question::Gpus(_), Some(exporters), _) => Ok(exporters.copies().await),
            (_, _, Some(prometheus)) => prometheus.copies(question).await,
            _ => Ok(None),
        }
    }

    fn max_age(&self) -> f64 {
        match (&self.exporters, &self.prometheus) {
            (Some(exporters), _) => exporters.max_age(),
            (None, prometheus) => prometheus.as_ref().map_or(0.0, Prometheus::max_age),
        }
    }

    fn ignores_case(&self) -> bool {
        self.exporters.is_none()
            && self.prometheus.as_ref().is_some_and(|server| server.ignores_case)
    }

    fn history(&self) -> Option<&Prometheus> {
        self.prometheus.as_ref()
    }
}
