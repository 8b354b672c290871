//! Readings of unequal replicas, restated for replicas that are each worth 1.

use super::round_up;
use crate::scaling::{Reading, Sample, SignalKind};

/// How many such replicas the ready ones stand for.
pub fn ready_units(capacities: &[f64]) -> u32 {
    round_up(capacities.iter().sum())
}

/// `capacities` has an entry for each of the reading's replicas. The load in the reading is kept.
pub fn weigh(reading: Reading, kind: &SignalKind, capacities: &[f64]) -> Reading {
    let Sample::PerReplica(each) = &reading.sample else { return reading };
    let (mut sum, mut load, mut count, mut silent) = (0.0, 0.0, 0.0, 0.0);
    for (value, capacity) in each.iter().zip(capacities) {
        match value.filter(|value| value.is_finite() && *value >= 0.0) {
            Some(value) => (sum, load, count) = (sum + value, load + value * capacity, count + 1.0),
            None => silent += capacity,
        }
    }
    let units = ready_units(capacities);
    let known = units.saturating_sub(round_up(silent)).max(1);
    let value = match kind {
        _ if count == 0.0 => return reading,
        SignalKind::Value { .. } => sum / count,
        _ if kind.is_ratio() => (load / f64::from(known)).min(1.0),
        _ => sum / f64::from(known),
    };
    let each = (0..units).map(|unit| (unit < known).then_some(value)).collect();
    Reading { sample: Sample::PerReplica(each), ..reading }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Ratio;

    #[test]
    fn load_and_silence_are_kept() {
        let duty = SignalKind::DutyCycle { target: Ratio(0.6) };
        let total = SignalKind::Total { per_replica: 4.0 };
        let weighed =
            |each: [Option<f64>; 3], kind| weigh(each.to_vec().into(), kind, &[1.0, 0.5, 0.5]);
        assert_eq!(weighed([Some(0.5), Some(1.0), Some(1.0)], &duty), vec![Some(0.75); 2].into());
        assert_eq!(weighed([Some(6.0), Some(3.0), Some(1.0)], &total), vec![Some(5.0); 2].into());
        assert_eq!(weighed([Some(0.25), None, Some(0.5)], &duty), vec![Some(0.5), None].into());
    }
}
