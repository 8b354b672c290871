//! The PromQL that works duty cycle out from gpuscale-exporter's counters.
//!
//! Each selector costs the server time for every GPU. So a tick first asks about the plain case,
//! and asks in full about only the exporters that this left out. Only counter functions are used on
//! the counters' ranges, since Cloud Monitoring is strongly typed.

use super::queries::{Queries, with_instances};
use crate::source::Window;

/// The selectors of whole GPUs, or of MIG instances.
struct Selectors {
    busy: String,
    observed: String,
    gauge: String,
}

impl Selectors {
    fn new(queries: &Queries, prefix: &str) -> Self {
        let select = |name| queries.select(&format!("{prefix}_{name}"), "");
        Self {
            busy: select("busy_seconds_total"),
            observed: select("observed_seconds_total"),
            gauge: select("duty_cycle_ratio"),
        }
    }

    /// Leaves out counters that began within the window, whose ratio `increase` would skew. The upper bound also drops 0 / 0.
    fn over(&self, Window(seconds): Window) -> String {
        let Self { busy, observed, .. } = self;
        format!(
            "increase({busy}[{seconds}s]) / increase({observed}[{seconds}s]) <= 1.000001 and {observed} >= {seconds}"
        )
    }
}

impl Queries {
    /// [`Self::duty_cycle`] of the GPUs that are stored once, and whose counters span the window.
    pub(super) fn plain_duty_cycle(&self, window: Window) -> String {
        let means = with_instances(|prefix| Selectors::new(self, prefix).over(window));
        let up = self.select("gpu_up", "");
        format!("({means}) unless on (instance,uuid) (count by (instance,uuid) ({up}) > 1)")
    }

    /// From 0 to 1 for each GPU or MIG instance, with all of its labels.
    ///
    /// Where the window gives no mean, the last two samples stand in, or else the exporter's own average.
    pub(super) fn duty_cycle(&self, window: Window) -> String {
        with_instances(|prefix| {
            let selectors = Selectors::new(self, prefix);
            let Selectors { busy, observed, gauge } = &selectors;
            // The newest sample may be `max_age` old, and the one before it as much older again.
            let span = (2.0 * self.max_age).ceil();
            let last_two = format!("irate({busy}[{span}s]) / (irate({observed}[{span}s]) > 0)");
            // A dead copy is told by the time of its samples: after a restart, its counter is the larger.
            format!(
                "(({} or {last_two} and {observed} or {}) unless {})",
                selectors.over(window),
                self.newest(gauge),
                self.outdated(observed)
            )
        })
    }
}
