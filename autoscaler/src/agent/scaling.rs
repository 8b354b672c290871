//! One rule's turn: read its target and signals, decide, and write.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_engine::scaling::{Decision, Observation, Reading};
use gpuscale_engine::units::Seconds;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::decider::Decider;
use super::journal::Entry;
use super::{Outcome, Permit, RuleReport, Shared};
use crate::config::{Probe, ScalingRule};
use crate::fault::{Fault, FaultKind, within};
use crate::net::Backoff;
use crate::source::history::{self, Period};
use crate::source::{Attributed, GpuMetric, Source, Survey, Window};
use crate::target::{Change, Status, Target};

/// For a whole read or write of a target, which may be several calls.
const TARGET_DEADLINE: Duration = Duration::from_secs(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const HISTORY_RETRY: Duration = Duration::from_secs(600);

/// What the rules of one tick share.
pub(super) struct Tick {
    survey: Arc<Survey>,
    guard_window: Option<Window>,
    veto: OnceCell<Option<String>>,
}

impl Tick {
    pub(super) fn new(survey: Arc<Survey>, guard_window: Option<Window>) -> Self {
        Self { survey, guard_window, veto: OnceCell::new() }
    }

    async fn fleet_veto(&self, shared: &Shared) -> Option<String> {
        let window = self.guard_window?;
        let look = || async {
            let fleet = self.survey.means(GpuMetric::DutyCycle, window).await.ok();
            shared.decider.guard(
                shared.providers.now(),
                window.0.into(),
                fleet.as_ref().map(|fleet| fleet.known()),
            )
        };
        self.veto.get_or_init(look).await.clone()
    }
}

/// Keeps calls away from a target that has just refused one.
struct Pause {
    backoff: Backoff,
    until: Option<(Instant, Fault)>,
}

impl Pause {
    fn new(interval: Seconds) -> Self {
        Self { backoff: Backoff::new(interval.duration(), LONGEST_PAUSE), until: None }
    }

    fn check(&self) -> Result<(), Fault> {
        match self
            .until
            .as_ref()
            .and_then(|(end, cause)| Some((end.checked_duration_since(Instant::now())?, cause)))
        {
            Some((left, cause)) => Err(Fault::new(
                FaultKind::Withheld,
                format!("trying again in {} after: {cause}", Seconds(left.as_secs_f64())),
            )),
            None => Ok(()),
        }
    }

    fn after<T>(&mut self, call: &Result<T, Fault>, worth_a_pause: impl Fn(FaultKind) -> bool) {
        match call {
            Err(fault) if worth_a_pause(fault.kind) => {
                self.until =
                    Some((Instant::now() + self.backoff.next(fault.retry_after), fault.clone()));
            }
            Err(_) => {}
            Ok(_) => self.backoff.reset(),
        }
    }
}

pub(super) struct RuleDriver {
    scaling: Arc<ScalingRule>,
    target: Box<dyn Target>,
    reads: Pause,
    writes: Pause,
    /// The size that the target accepted since the last observation.
    written: Option<u32>,
    /// Reads the past in the background, and is stopped with the driver.
    history: Option<JoinSet<()>>,
}

impl RuleDriver {
    pub(super) fn new(
        scaling: Arc<ScalingRule>,
        mut target: Box<dyn Target>,
        decider: &Decider,
    ) -> Self {
        if let Some(memory) = decider.target_memory(&scaling.target.key()) {
            target.restore(memory);
        }
        let pause = || Pause::new(scaling.rule.interval);
        Self { target, reads: pause(), writes: pause(), written: None, history: None, scaling }
    }

    pub(super) async fn turn(&mut self, shared: &Arc<Shared>, tick: &Tick) {
        let permit = shared.authority.permit();
        let name = self.scaling.rule.name.clone();
        let report = match self.read_target(shared).await {
            Ok(status) => self.decide_and_act(shared, tick, status, &permit).await,
            Err(fault) => {
                let report = RuleReport::blind(
                    &name,
                    shared.providers.now(),
                    format!("cannot read the target: {fault}"),
                );
                shared.decider.record(Entry::Blind(Box::new(report.clone())));
                Some(report)
            }
        };
        shared.decider.set_target_memory(&self.scaling.target.key(), self.target.memory());
        if let Some(report) = report {
            shared.metrics.count_decision(&report);
            shared.board.post_rule(report);
        }
    }

    async fn read_target(&mut self, shared: &Shared) -> Result<Status, Fault> {
        self.reads.check()?;
        let status = within(TARGET_DEADLINE, self.target.status()).await;
        self.reads.after(&status, |kind| kind == FaultKind::Throttled);
        let mut status = status.inspect_err(|fault| shared.metrics.count_error("target", fault))?;
        if self.scaling.warm_up.0 > 0.0 {
            status.discount_ready_after(shared.providers.now() - self.scaling.warm_up.0);
        }
        Ok(status)
    }

    async fn decide_and_act(
        &mut self,
        shared: &Arc<Shared>,
        tick: &Tick,
        status: Status,
        permit: &Permit,
    ) -> Option<RuleReport> {
        if shared.lasting && self.history.is_none() && self.scaling.rule.goal().is_some() {
            let (source, gpus) =
                (tick.survey.source().clone(), self.scaling.gpus.per_replica(&status));
            self.history.insert(JoinSet::new()).spawn(learn_from_history(
                shared.clone(),
                source,
                self.scaling.clone(),
                gpus,
            ));
        }
        let seen = self.observe(shared, tick, &status).await;
        let (decision, journal) = shared.decider.decide(&self.scaling.rule, &seen)?;
        let outcome = if decision.desired == status.asked {
            Outcome::Unchanged
        } else {
            self.act(shared, &decision, &status, permit).await
        };
        let _ = journal.send(outcome.clone());
        Some(RuleReport::new(&seen, &decision, outcome))
    }

    async fn observe(&mut self, shared: &Shared, tick: &Tick, status: &Status) -> Observation {
        let scaling = &self.scaling;
        let read = async |probe: &Probe| match probe {
            Probe::TierDemand(tier) => Attributed::from(match shared.board.demand(tier) {
                Ok((demand, time)) => {
                    Reading::from(f64::from(demand.used_gpus + demand.queued_gpus))
                        .aged(shared.providers.now() - time)
                }
                Err(why) => Reading::absent(why),
            }),
            _ => tick.survey.read(probe, scaling, status).await,
        };
        let readings =
            futures::future::join_all(scaling.probes.iter().map(|(_, probe)| read(probe))).await;
        // A rule with no GPU signal must not wait for the fleet's readings.
        let reads_gpus = scaling.probes.iter().any(|(_, probe)| matches!(probe, Probe::Gpu(_)));
        let veto = if reads_gpus { tick.fleet_veto(shared).await } else { None };
        let mut seen = Observation::new(
            &scaling.rule.name,
            shared.providers.now(),
            status.asked,
            status.ready,
        );
        (seen.rollout, seen.veto, seen.written) = (status.rollout, veto, self.written.take());
        for ((name, _), attributed) in scaling.probes.iter().zip(readings) {
            seen.veto = seen.veto.or(attributed.veto);
            seen.signals.insert(name.to_string(), attributed.reading);
        }
        seen
    }

    async fn act(
        &mut self,
        shared: &Shared,
        decision: &Decision,
        seen: &Status,
        permit: &Permit,
    ) -> Outcome {
        if let Err(withheld) = permit.check().and_then(|()| self.writes.check()) {
            return Outcome::Withheld(withheld.message);
        }
        let written = within(
            TARGET_DEADLINE,
            self.target.apply(&Change { size: decision.desired, seen, permit }),
        )
        .await;
        self.writes
            .after(&written, |kind| !matches!(kind, FaultKind::Conflict | FaultKind::Withheld));
        match &written {
            Ok(()) => self.written = Some(decision.desired),
            Err(fault) => shared.metrics.count_error("target", fault),
        }
        Outcome::of(&written)
    }
}

/// Teaches an `auto` rule its past. The rule runs meanwhile, cautiously.
async fn learn_from_history(
    shared: Arc<Shared>,
    source: Arc<dyn Source>,
    scaling: Arc<ScalingRule>,
    gpus_per_replica: u32,
) {
    let rule = &scaling.rule;
    while let Some((prometheus, wanted)) =
        source.history().zip(shared.decider.history_wanted(&rule.name))
    {
        let period = Period::ending(shared.providers.now(), wanted.span.0, wanted.step.0);
        match history::duty_cycle(prometheus, &scaling, gpus_per_replica, period, &|_| {}).await {
            Ok(past) if past.is_empty() => return,
            Ok(past) => {
                shared.decider.warm_up(rule, &past);
                return tracing::info!(
                    rule = rule.name,
                    points = past.len(),
                    "learned from Prometheus' history"
                );
            }
            Err(fault) => {
                tracing::warn!(rule = rule.name, %fault, "cannot read the history; starting cautiously")
            }
        }
        tokio::time::sleep(HISTORY_RETRY).await;
    }
}
