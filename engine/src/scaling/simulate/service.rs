//! A service as a fluid queue. Work is counted in replica-seconds, so no request rate is needed.

use std::collections::VecDeque;

use super::Model;

/// What the monitoring system would record for one step.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Metrics {
    pub duty_cycle: f64,
    pub waiting: f64,
    pub in_flight: f64,
    pub latency: f64,
}

pub(super) struct Service<'a> {
    model: &'a Model,
    pub ready: u32,
    /// Batches on their way: when each will serve, and its size.
    launched: VecDeque<(f64, u32)>,
    pub replicas: u32,
    backlog: f64,
}

impl<'a> Service<'a> {
    pub(super) fn new(model: &'a Model, ready: u32) -> Self {
        Self { model, ready, launched: VecDeque::new(), replicas: ready, backlog: 0.0 }
    }

    /// A shrink cancels the newest launches first, as a Deployment does.
    pub(super) fn resize(&mut self, size: u32, serving_from: f64) {
        if size > self.replicas {
            self.launched.push_back((serving_from, size - self.replicas));
        }
        let mut surplus = self.replicas.saturating_sub(size);
        while surplus > 0
            && let Some((time, batch)) = self.launched.pop_back()
        {
            if batch > surplus {
                self.launched.push_back((time, batch - surplus));
            }
            surplus = surplus.saturating_sub(batch);
        }
        self.ready -= surplus;
        self.replicas = size;
    }

    pub(super) fn finish_launches(&mut self, now: f64) {
        while let Some((_, batch)) = self.launched.pop_front_if(|(time, _)| *time <= now) {
            self.ready += batch;
        }
    }

    /// Serves `demand` for `step` seconds, and says whether what arrived is late.
    pub(super) fn serve(&mut self, demand: f64, step: f64) -> (Metrics, bool) {
        let ready = f64::from(self.ready);
        let offered = self.backlog + demand * step;
        let busy = (offered / step).min(ready);
        // With nothing serving, callers still queue for as long as their patience lasts.
        let draining = if self.ready == 0 { demand } else { ready };
        self.backlog = (offered - busy * step).clamp(0.0, draining * self.model.patience.0);
        let wait = if self.ready == 0 { self.model.patience.0 } else { self.backlog / ready };
        let waiting = self.backlog * self.model.requests_per_second;
        let metrics = Metrics {
            duty_cycle: busy / ready.max(1.0),
            waiting,
            in_flight: busy * self.model.concurrency + waiting,
            latency: wait + self.model.concurrency / self.model.requests_per_second,
        };
        (metrics, self.ready == 0 || wait > self.model.late_after.0)
    }
}
