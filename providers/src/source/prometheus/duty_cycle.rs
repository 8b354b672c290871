//! The PromQL that works duty cycle out from gpuscale-exporter's counters.

use super::queries::{Queries, REMOTE_WRITE_SPREAD, with_instances};
use crate::source::Window;

/// The time that a duty cycle is taken over.
///
/// Each selector and operator costs the server time for every GPU, so a tick asks for the window
/// alone, and then for the newest samples only where that gave nothing.
#[derive(Clone, Copy)]
pub(super) enum DutyCycleOver {
    /// It leaves out the GPUs whose counters began within the window, or have one sample in it.
    Window(Window),
    /// The last two samples, or else the exporter's own average.
    Newest,
    /// Both in one query, as a range of times needs.
    WindowOrNewest(Window),
}

impl Queries {
    /// From 0 to 1 for each GPU or MIG instance, with all of its labels.
    ///
    /// Only counter functions are used on counters, since Cloud Monitoring is strongly typed.
    pub(super) fn duty_cycle(&self, over: DutyCycleOver) -> String {
        with_instances(|prefix| {
            let [busy, observed, gauge] =
                ["busy_seconds_total", "observed_seconds_total", "duty_cycle_ratio"]
                    .map(|name| self.select(&format!("{prefix}_{name}"), ""));
            // `increase` would skew the ratio of counters that began within the window. The upper bound also drops 0 / 0.
            let in_window = |Window(seconds)| {
                format!(
                    "increase({busy}[{seconds}s]) / increase({observed}[{seconds}s]) <= 1.000001 and {observed} >= {seconds}"
                )
            };
            // The newest sample may be `max_age` old, and the one before it as much older again.
            let span = (2.0 * self.max_age).ceil();
            let last_two = format!("irate({busy}[{span}s]) / (irate({observed}[{span}s]) > 0)");
            let newest = format!("{last_two} and {observed} or {}", self.newest(&gauge));
            let ratio = match over {
                DutyCycleOver::Window(window) => in_window(window),
                DutyCycleOver::Newest => newest,
                DutyCycleOver::WindowOrNewest(window) => {
                    format!("{} or {newest}", in_window(window))
                }
            };
            format!("(({ratio}) unless ({}))", lagging_copies(&observed))
        })
    }
}

/// The copies of `observed` from a scraper that has stopped.
///
/// The counter is the exporter's own clock, so it lags in those. How old the newest copy may be is judged from the inventory.
fn lagging_copies(observed: &str) -> String {
    let same = "instance,uuid,mig_instance";
    format!(
        "{observed} < on ({same}) group_left () (max by ({same}) ({observed}) - {REMOTE_WRITE_SPREAD})"
    )
}
