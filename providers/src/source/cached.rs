//! One tick's view of a source. Each question is asked once, however many rules need the answer.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use gpuscale_clients::fault::{Fault, FaultKind};
use gpuscale_engine::labels::LabelName;
use gpuscale_engine::observe::{Answer, ByReplica, Fleet, GpuMetric, GpuValues, Quantity};
use gpuscale_engine::scaling::{Server, ServerMetric, SignalSource};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::presets::traffic::Meter;
use super::{Copies, GpuQuestion, Question, Source, Window, presets};

type Slot<V> = Arc<OnceCell<Result<Arc<V>, Fault>>>;

/// Values that are made on first use, by whoever asks first.
struct Memo<K, V>(Mutex<HashMap<K, Slot<V>>>);

impl<K: Eq + Hash, V> Memo<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// Gives the value for `key`, and makes it if nobody has.
    ///
    /// Every rule waits in here, so the large future of `make` exists only for the one that runs it.
    async fn get<Made>(&self, key: K, make: impl FnOnce() -> Made) -> Result<Arc<V>, Fault>
    where
        Made: Future<Output = Result<V, Fault>>,
    {
        let slot = self.0.lock().entry(key).or_default().clone();
        slot.get_or_init(|| async { Box::pin(make()).await.map(Arc::new) }).await.clone()
    }
}

pub struct CachedSource {
    source: Arc<dyn Source>,
    /// Told of each call that fails.
    on_fault: Box<dyn Fn(FaultKind) + Send + Sync>,
    fleet: Memo<(), Fleet>,
    means: Memo<(GpuMetric, Window), GpuValues>,
    queries: Memo<String, Answer>,
    by_replica: Memo<(Question, String), ByReplica>,
    copies: Memo<Question, Option<Copies>>,
}

impl CachedSource {
    pub fn new(
        source: Arc<dyn Source>,
        on_fault: impl Fn(FaultKind) + Send + Sync + 'static,
    ) -> Self {
        let on_fault = Box::new(on_fault);
        Self {
            source,
            on_fault,
            fleet: Memo::new(),
            means: Memo::new(),
            queries: Memo::new(),
            by_replica: Memo::new(),
            copies: Memo::new(),
        }
    }

    pub fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    async fn ask(&self, question: Question) -> Result<Answer, Fault> {
        self.source.ask(&question).await.inspect_err(|fault| (self.on_fault)(fault.kind))
    }

    /// Every GPU that the source knows of.
    pub async fn fleet(&self) -> Result<Arc<Fleet>, Fault> {
        let gather = || async {
            let ask = |question| self.ask(Question::Gpus(question));
            let (inventory, lost, owners) = tokio::join!(
                ask(GpuQuestion::Inventory),
                ask(GpuQuestion::Lost),
                ask(GpuQuestion::Owners)
            );
            let fleet = Fleet::new(inventory?, &lost?, &owners?, self.source.max_age());
            Ok(fleet.ignoring_case(self.source.ignores_case()))
        };
        self.fleet.get((), gather).await
    }

    /// Every GPU's mean over a window.
    pub async fn means(&self, metric: GpuMetric, window: Window) -> Result<Arc<GpuValues>, Fault> {
        let gather = || async {
            let (fleet, answer) = tokio::join!(
                self.fleet(),
                self.ask(Question::Gpus(GpuQuestion::Mean(metric, window)))
            );
            let (fleet, mut answer) = (fleet?, answer?);
            let exporters = fleet.exporters_missing_from(&answer);
            if !exporters.is_empty() {
                let rest = self.source.remaining_means(metric, window, &exporters).await;
                match rest.inspect_err(|fault| (self.on_fault)(fault.kind)) {
                    Ok(rest) => answer.extend(rest),
                    Err(fault) if answer.series.is_empty() => return Err(fault),
                    // The means in hand can still grow a busy service.
                    Err(fault) => answer.partial = answer.partial.or(Some(fault.to_string())),
                }
            }
            Ok(fleet.values(answer))
        };
        self.means.get((metric, window), gather).await
    }

    /// The answer to a query that should give one series.
    pub async fn query(&self, promql: &str) -> Result<Arc<Answer>, Fault> {
        self.queries.get(promql.into(), || self.ask(Question::Query(promql.into()))).await
    }

    /// A query's series, by the replica that their `label` names.
    pub async fn query_by_replica(
        &self,
        promql: &str,
        label: &LabelName,
    ) -> Result<Arc<ByReplica>, Fault> {
        self.indexed(Question::Query(promql.into()), label.as_str()).await
    }

    /// A metric of every such server, by replica.
    pub async fn preset(
        &self,
        server: Server,
        metric: ServerMetric,
        window: Window,
        replica_label: &Option<LabelName>,
    ) -> Result<Arc<ByReplica>, Fault> {
        let label = presets::replica_label(replica_label);
        self.indexed(Question::Preset { server, metric, window, label: label.into() }, label).await
    }

    /// One quantity of a latency goal, by replica.
    pub async fn traffic(
        &self,
        meter: &Meter,
        quantity: Quantity,
        window: Window,
    ) -> Result<Arc<ByReplica>, Fault> {
        self.indexed(meter.question(quantity, window), &meter.label).await
    }

    /// Looks for series behind a signal that are there more than once.
    pub async fn copies(&self, signal: &SignalSource) -> Result<Arc<Option<Copies>>, Fault> {
        let question = match signal {
            SignalSource::Gpu(_) => Question::Gpus(GpuQuestion::Inventory),
            SignalSource::Preset { server, replica_label, .. } => Question::Preset {
                server: *server,
                metric: ServerMetric::Waiting,
                window: Window(1),
                label: presets::replica_label(replica_label).into(),
            },
            SignalSource::Query { .. } | SignalSource::TierDemand(_) => return Ok(Arc::default()),
        };
        self.copies.get(question.clone(), || self.source.copies(&question)).await
    }

    async fn indexed(&self, question: Question, label: &str) -> Result<Arc<ByReplica>, Fault> {
        let index = || async { Ok(ByReplica::new(self.ask(question.clone()).await?, label)) };
        self.by_replica.get((question.clone(), label.into()), index).await
    }
}
