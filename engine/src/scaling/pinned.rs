//! Tells a signal that can never shrink its service, such as memory that is reserved up front.

use super::text::{Shown, percent};
use super::{Rule, Signal, SignalKind};

/// Fewer readings than this prove nothing.
const FEWEST_READINGS: usize = 12;
/// `auto` keeps headroom, so it never shrinks a service that is busier than this.
const AUTO_SHRINKS_BELOW: f64 = 0.9;

/// A warning if no past reading would have let the signal shrink the service.
///
/// `past` holds a ratio's or a value's mean over the replicas, or a total divided by the ready
/// replicas, at even steps over a day or more.
pub fn pinned(rule: &Rule, signal: &Signal, past: &[f64]) -> Option<String> {
    let margin = 1.0 - rule.scale_down.tolerance();
    let usable = || past.iter().copied().filter(|value| value.is_finite() && *value >= 0.0);
    let (lowest, highest) = (usable().reduce(f64::min)?, usable().reduce(f64::max)?);
    let shrinks_below = match &signal.kind {
        SignalKind::DutyCycle { target }
        | SignalKind::Memory { target }
        | SignalKind::Ratio { target } => target.0 * margin,
        SignalKind::Auto { .. } => AUTO_SHRINKS_BELOW,
        SignalKind::Total { per_replica: target } | SignalKind::Value { target } => target * margin,
        SignalKind::Thresholds { .. } | SignalKind::Wake { .. } => return None,
    };
    if usable().count() < FEWEST_READINGS || lowest < shrinks_below {
        return None;
    }
    let shown = |value| Shown { value, ratio: signal.kind.is_ratio() };
    let advice = match signal.kind {
        SignalKind::Memory { .. } => {
            "; an LLM server reserves its memory up front, so scale it on a preset".into()
        }
        SignalKind::DutyCycle { .. } | SignalKind::Auto { .. } => {
            format!(
                "; an LLM server reads near {} at any load, so scale it on a preset",
                percent(1.0)
            )
        }
        _ => String::new(),
    };
    Some(format!(
        "{} stayed between {} and {}, and can shrink the service only below {}{advice}",
        signal.name,
        shown(lowest),
        shown(highest),
        shown(shrinks_below),
    ))
}
